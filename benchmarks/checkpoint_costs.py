"""What a large checkpoint costs: the pause while it is saved, and the memory to convert it."""

import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import BOOK, output_of, save_results, torchrun
from shardbook.pack import unpack

# The high-water mark of this process alone; getrusage would count its parent's too.
WITH_PEAK = """
import runpy, sys
sys.argv.pop(0)
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
# 12 bytes a parameter make this a little over 2 GB.
MODEL = ["--size", "medium", "--layers", "12", "--batch", "2"]


def pause(example: Path, folder: Path, *options: str) -> float:
    steps = ["--steps", "3", "--save-every", "1", "--keep", "1", "--checkpoints", str(folder)]
    output = output_of(*torchrun(2), "train.py", *MODEL, *steps, *options, cwd=example)
    return float(re.findall(r"stood still for ([\d.]+) s", output)[0])


def convert(tool: Path, checkpoint: Path, out: Path) -> dict[str, Any]:
    def inspect(*options: str | Path) -> tuple[str, int]:
        script = ["-c", WITH_PEAK, "inspect_checkpoint.py", str(checkpoint)]
        output = output_of(sys.executable, *script, *options, cwd=tool)
        return output, int(re.findall(r"VmHWM:\s+(\d+) kB", output)[0]) * 1024

    listing, listing_peak = inspect()
    shapes = re.findall(r"\[(\d+), (\d+)\] +float32", listing)
    start = time.perf_counter()
    _, peak = inspect("--to-safetensors", out)
    return {
        "seconds": time.perf_counter() - start,
        "peak_bytes": peak,
        "listing_peak_bytes": listing_peak,
        "largest_tensor_bytes": max(4 * int(rows) * int(columns) for rows, columns in shapes),
        "bytes": out.stat().st_size,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        resume, tool = (
            unpack(BOOK, BOOK.example(n), work) for n in ("resume", "megatron_checkpoint")
        )
        results = {
            "foreground_seconds": pause(resume, work / "foreground"),
            "background_seconds": pause(resume, work / "background", "--background"),
            "convert": convert(tool, work / "foreground", work / "all.safetensors"),
        }
    save_results("checkpoint_costs", results)


if __name__ == "__main__":
    main()
