"""Run a command under a time limit, and leave none of its processes behind."""

import os
import subprocess
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

MARK = "SHARDBOOK_RUN"


def supervise(
    command: Sequence[str],
    folder: Path,
    log: Path,
    seconds: float,
    environment: Mapping[str, str] | None = None,
    stop: threading.Event | None = None,
) -> int | None:
    """Append the command's output to `log`. Return its status, or None if it was ended."""
    mark = uuid.uuid4().hex
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**(environment or os.environ), MARK: mark},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches us alone, and the log keeps the ranks' lines
        )
    try:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (stop and stop.is_set()):
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
        return None
    finally:
        process.kill()
        process.wait()
        kill_marked(mark)


def kill_marked(mark: str) -> None:
    """torchrun gives each rank its own session, and orphans lose their parent, but the
    environment that they inherited still shows that they are ours."""
    while ours := [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(MARK) == mark
    ]:
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(ours, timeout=0.2)
