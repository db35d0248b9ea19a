"""What the benchmarks share: running a command, and storing figures for the pages."""

import json
import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from common.device import processor_name
from shardbook.book import Book
from shardbook.files import write_whole

BOOK = Book(Path(__file__).parents[1])


def torchrun(ranks: int) -> list[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run"]
    return [*launcher, "--standalone", f"--nproc-per-node={ranks}"]


def output_of(*command: str | Path, cwd: Path) -> str:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def seconds_of(*command: str | Path, cwd: Path) -> float:
    start = time.perf_counter()
    output_of(*command, cwd=cwd)
    return time.perf_counter() - start


def hardware() -> str:
    return f"{processor_name()}, torch {version('torch')}"


def save_results(name: str, results: dict[str, Any]) -> None:
    """Pages read them with `results(name)`."""
    text = json.dumps({"hardware": hardware(), **results}, indent=1)
    write_whole(BOOK.root / f"docs/results/{name}.json", f"{text}\n".encode())
    print(text)
