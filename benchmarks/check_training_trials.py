"""What the checker says of a corpus of faults, how long it takes, and the memory that it needs.

With names of parts as arguments, it measures only those, and keeps the other figures.
"""

import json
import os
import re
import shlex
import sys
import tempfile
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from measuring import BOOK, hardware, output_of, save_results, seconds_of, torchrun

HERE, CORPUS = Path(__file__).parent, BOOK.root / "tests/checker_corpus"
KINDS = tomllib.loads((CORPUS / "kinds.toml").read_text())
MUTATIONS = range(len(KINDS["mutations"]))
SIZES = {  # layout, width, blocks, samples, steps
    "small": ("ddp", 64, 2, 16, 200),
    "medium": ("ddp", 512, 4, 16, 10),
    "large": ("fsdp", 2048, 20, 2, 2),
}
WITH_PEAK = (
    "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read()));"
    " runpy.run_module('checker.cli')['main']()"
)


def rounding() -> Any:
    return json.loads(output_of(*torchrun(2), HERE / "rounding_errors.py", cwd=BOOK.root))


def corpus(mutation: int) -> dict[str, Any]:
    """For each training, the verdicts. The first mutation's words are quoted on the pages."""
    output, found = output_of(sys.executable, "trials.py", str(mutation), cwd=CORPUS), {}
    for result in map(json.loads, output.splitlines()):
        found[result["name"]] = entry = {"right": result["right"]["word"]}
        if faulty := result.get("faulty"):
            cause, text = [*faulty["findings"], (None, faulty["summary"])][0]
            entry.update(faulty=faulty["word"], cause=cause, step=faulty["figures"].get("steps"))
            entry.update({"says": text} if mutation == 0 else {})
    return found


def totals(results: dict[str, Any]) -> dict[str, Any]:
    trials = [item for n in MUTATIONS for item in results.get(f"corpus_{n}", {}).items()]
    faults = [(KINDS["faults"][name], trial) for name, trial in trials if "faulty" in trial]
    rights = {  # kinds with the same set-up share their twin
        (n, KINDS["faults"][name]["setup"] if "faulty" in trial else name): trial["right"]
        for n in MUTATIONS
        for name, trial in results.get(f"corpus_{n}", {}).items()
    }
    named = [trial["cause"] == kind["cause"] for kind, trial in faults]
    unnamed = [trial["cause"] in ("unknown", None) for _, trial in faults]
    return {
        "kinds": len(KINDS["faults"]),
        "reported_kinds": sum("report" in kind for kind in KINDS["faults"].values()),
        "mutations": sum(f"corpus_{n}" in results for n in MUTATIONS),
        "faulty": len(faults),
        "caught": sum(trial["faulty"] == "DIFFERENT" for _, trial in faults),
        "false_same": sum(trial["faulty"] == "SAME" for _, trial in faults),
        "right_cause": sum(named),
        "no_cause": sum(unnamed),
        "wrong_cause": len(faults) - sum(named) - sum(unnamed),
        "right": len(rights),
        "passed": sum(word == "SAME" for word in rights.values()),
        "false_different": sum(word == "DIFFERENT" for word in rights.values()),
    }


def cost(size: str) -> dict[str, Any]:
    """The script ends by itself, so both ways take the same steps."""
    _, width, blocks, _, steps = SIZES[size]
    words = [str(word) for word in (HERE / "sized_training.py", *SIZES[size])]
    commands = [[sys.executable, *words], [*torchrun(2), *words]]
    with tempfile.TemporaryDirectory() as name:
        use, peak = Path(name, "use"), Path(name, "peak")
        os.environ.update(TMPDIR=name, USE=str(use))
        plain = sum(seconds_of(*command, cwd=BOOK.root) for command in commands)
        check = [sys.executable, "-c", WITH_PEAK, *map(shlex.join, commands)]
        line = f"{shlex.join(check)} --steps {steps + 1} --time-limit 900 > {peak}"
        checked = seconds_of("sh", "-c", line, cwd=BOOK.root)  # it fails unless they are the same
        rows = [list(map(int, row.split())) for row in use.read_text().splitlines()]
        comparing = int(re.findall(r"VmHWM:\s+(\d+)", peak.read_text())[0]) * 1024
        del os.environ["TMPDIR"]
    peaks = [row[0] for row in rows]  # one process, two ranks; then two ranks, one process
    parameters = blocks * (12 * width**2 + 13 * width)
    extra = max(peaks[5] - peaks[0], max(peaks[3:5]) - max(peaks[1:3]))
    return {
        "parameters": parameters,
        "steps": steps,
        "plain_seconds": round(plain, 1),
        "checked_seconds": round(checked, 1),
        "ratio": round(checked / plain, 2),
        "plain_bytes": peaks[0],
        "watched_bytes": peaks[5],
        "extra_bytes": extra,
        "comparing_bytes": comparing,
        "disk_bytes": rows[5][1],
    }


PARTS: dict[str, Callable[[], Any]] = {
    "rounding": rounding,
    **{f"corpus_{number}": partial(corpus, number) for number in MUTATIONS},
    **{size: partial(cost, size) for size in SIZES},
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()}: choose from {', '.join(PARTS)}")
    os.environ["PYTHONPATH"] = str(BOOK.root / "examples")
    results = json.loads((BOOK.root / "docs/results/check_training.json").read_text())
    if sys.argv[1:] and results["hardware"] != hardware():
        sys.exit(f"the other parts were measured on {results['hardware']}: measure them all")
    results |= {name: PARTS[name]() for name in sys.argv[1:] or PARTS}
    results = {name: results[name] for name in PARTS if name in results}
    reports = {name: kind["report"] for name, kind in KINDS["faults"].items() if "report" in kind}
    save_results("check_training", {"totals": totals(results), **results, "reports": reports})


if __name__ == "__main__":
    main()
