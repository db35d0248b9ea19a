"""The one place that chooses between CPU and GPU."""

import atexit
import os
import platform
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch

from common.report import note, say

# How long a rank waits for the others before it gives up with an error.
TIMEOUT = timedelta(minutes=3)


def pick_devices(kind: str, count: int) -> list[torch.device]:
    """Return `count` devices for this process. Too few GPUs is an error, never a fall-back."""
    if kind == "cpu":
        devices = [torch.device("cpu")] * count
        if "RANK" in os.environ:
            atexit.register(let_gloo_finish)
    else:
        first = int(os.environ.get("LOCAL_RANK", "0")) * count
        needed = max(int(os.environ.get("LOCAL_WORLD_SIZE", "1")) * count, first + count)
        if sharing_a_gpu():
            first, needed = 0, count
            pose_as_a_host()
        require_gpus(needed, could_share=count == 1)
        devices = [torch.device("cuda", first + index) for index in range(count)]
        torch.cuda.set_device(devices[0])  # or every rank would also allocate on GPU 0
    say("running on " + " and ".join(map(str, devices)))
    note(
        "machine",
        host=socket.gethostname(),
        device=kind,
        devices=count,
        hardware=torch.cuda.get_device_name(devices[0]) if kind == "cuda" else processor_name(),
        backend=backend_for(devices[0]) if "RANK" in os.environ else None,
        versions={"torch": str(torch.__version__), "python": platform.python_version()},
    )
    return devices


def require_gpus(needed: int, could_share: bool) -> None:
    if (found := torch.cuda.device_count()) < needed:
        advice = "Check that this is a CUDA build of torch and that the job asked for GPUs"
        if found and could_share:
            advice = "Start fewer ranks, set SHARE_GPU=1 to let them share one GPU"
        sys.stderr.write(  # in one write, so that the ranks' lines do not mix
            f"--device cuda needs {needed} GPU{'s' * (needed > 1)} on {socket.gethostname()},"
            f" but torch {torch.__version__} sees {found}. {advice}, or pass --device cpu.\n"
        )
        sys.exit(1)


def sharing_a_gpu() -> bool:
    return os.environ.get("SHARE_GPU") == "1"


def pose_as_a_host() -> None:
    """NCCL refuses two ranks on one GPU of one host, so each rank claims a host of its own."""
    os.environ["NCCL_HOSTID"] = f"shardbook-{os.environ.get('RANK', '0')}"
    # Between hosts NCCL takes a network. Here that is this machine's own loopback.
    os.environ.update(NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo", NCCL_MNNVL_ENABLE="0")


def pick_device(kind: str) -> torch.device:
    """Return this rank's device: its own GPU, or the CPU."""
    return pick_devices(kind, count=1)[0]


def backend_for(device: torch.device) -> str:
    return "nccl" if device.type == "cuda" else "gloo"


def let_gloo_finish() -> None:
    """Prevent "terminate called without an active exception" at exit.

    A gloo thread frees a collective's tensors just after it ends, and needs the GIL for that.
    If Python is shutting down by then, the process aborts. destroy_process_group() does not
    join the thread while a DeviceMesh or a model still refers to the group, so hand it the GIL.
    """
    time.sleep(0.2)


def processor_name() -> str:
    name = platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        models = [line for line in cpuinfo.read_text().splitlines() if "model name" in line]
        name = models[0].partition(":")[2].strip() if models else name
    return f"{name}, {os.cpu_count()} cores"
