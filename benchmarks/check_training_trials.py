"""What check_training.py says of many right and wrong trainings, and the memory that it takes."""

import json
import os
import re
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from measuring import BOOK, output_of, save_results, torchrun
from shardbook.pack import unpack

LARGE = """
import os, torch, torch.distributed as dist, watch
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, bias=False) for _ in range(26)))
for layer in model:
    torch.nn.init.normal_(layer.weight, std=2048**-0.5)
if ranks > 1:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)

def note_peak(*_):
    with open(os.environ["PEAKS"], "a") as file:
        file.write(next(line for line in open("/proc/self/status") if "VmHWM" in line))

leave = os._exit
os._exit = lambda status: (note_peak(), leave(status))
watch.watch(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for rows in torch.randn(3, 4, 2048):
    model(rows[rank::ranks]).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
note_peak()
"""
LARGE_PARAMETERS = 26 * 2048**2


def run_variants() -> dict[str, Any]:
    """For each training, the tool's findings, and its errors against one process."""
    with tempfile.TemporaryDirectory() as name, np.errstate(all="ignore"):
        work = Path(name)
        tool, silent = (unpack(BOOK, BOOK.example(n), work) for n in ("check_your_own", "silent"))
        for file in (tool / "watch.py", silent / "gradients.py"):
            shutil.copy(file, work)
        shutil.copytree(BOOK.root / "examples/common", work / "common")
        script = shutil.copy(Path(__file__).with_name("watched_variants.py"), work)
        output_of(*torchrun(2), script, work / "seen", cwd=work)

        sys.path.append(str(tool))
        checker, results = import_module("check_training"), {}
        for folder in sorted((work / "seen").iterdir()):
            sides = (checker.Recording(folder / side, side) for side in ("alone", "ranks"))
            comparison = checker.Comparison(*sides)
            findings = comparison.findings()
            moves = [d.error for d in comparison.differences("final").values()]
            results[folder.name] = {
                "findings": dict(findings),
                "precision": comparison.precision,
                "gradient_error": min(comparison.worst, 1e9),  # JSON has no infinity
                "movement_error": min(max(moves), 1e9),
            }
            if (curve := folder / "losses.json").exists():
                results[folder.name]["losses"] = json.loads(curve.read_text())
        return results


def large_model() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        tool = unpack(BOOK, BOOK.example("check_your_own"), Path(name))
        (tool / "large.py").write_text(LARGE)
        os.environ["PEAKS"] = str(peaks := tool / "peaks")
        output_of(sys.executable, "large.py", cwd=tool)
        commands = [f"{sys.executable} large.py", " ".join([*torchrun(2), "large.py"])]
        with_peak = (
            "import atexit, runpy;"
            " atexit.register(lambda: print(open('/proc/self/status').read()));"
            " runpy.run_path('check_training.py', run_name='__main__')"
        )
        output = output_of(sys.executable, "-c", with_peak, *commands, cwd=tool)
        plain, watched, *_, comparing = (
            int(kilobytes) * 1024
            for kilobytes in re.findall(r"VmHWM:\s+(\d+)", peaks.read_text() + output)
        )
    return {
        "parameters": LARGE_PARAMETERS,
        "plain_bytes": plain,
        "watched_bytes": watched,
        "comparing_bytes": comparing,
    }


def main() -> None:
    """With --variants, it prints those as JSON, and records nothing."""
    if sys.argv[1:] == ["--variants"]:
        print(json.dumps(run_variants()))
    else:
        save_results("check_training", {"variants": run_variants(), "large": large_model()})


if __name__ == "__main__":
    main()
