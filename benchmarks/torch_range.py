"""Run the PyTorch zips on the oldest torch that they ask for, and on the newest release.

Each install is several GB. To use Pythons that have a torch already, give their paths. A zip that
has passed on a version, and has not changed since, is not run on it again.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from measuring import BOOK, output_of
from shardbook.files import write_whole
from shardbook.pack import fingerprint

RESULTS = BOOK.root / "docs/results/torch_range.json"
EXAMPLES = [e for e in BOOK.examples.values() if e.manifest.framework == "PyTorch"]


def install(torch: str, folder: Path) -> Path:
    requirements = {line for example in EXAMPLES for line in example.manifest.requirements}
    output_of(sys.executable, "-m", "venv", folder, cwd=BOOK.root)
    output_of(folder / "bin/pip", "install", torch, *requirements, cwd=BOOK.root)
    return folder / "bin/python"


def run_on(python: Path, earlier: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    ask = "import torch; print(torch.__version__.partition('+')[0])"
    version = output_of(python, "-c", ask, cwd=BOOK.root).strip()
    now = {example.name: fingerprint(BOOK, example, "local") for example in EXAMPLES}
    passed = earlier.get(version, {}).get("passed", {})
    results: dict[str, Any] = {"passed": {n: f for n, f in passed.items() if now.get(n) == f}}
    results["failed"] = {}
    if names := [name for name in now if name not in results["passed"]]:
        with tempfile.TemporaryDirectory() as work:
            report = Path(work, "report.xml")
            run = ["bash", "tests/offline.sh", sys.executable, "-m", "shardbook", "run", *names]
            subprocess.run([*run, "--python", python, "--junit", report], cwd=BOOK.root)
            for case in ElementTree.parse(report).iter("testcase"):
                name, failure = case.attrib["name"], next(iter(case), None)  # or a skip
                if failure is None:
                    results["passed"][name] = now[name]
                else:
                    results["failed"][name] = failure.attrib["message"]
    return version, results


def main() -> None:
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(2) as pool:
        pythons = [Path(path) for path in sys.argv[1:]] or [
            install("torch==2.11.*", Path(work, "oldest")),
            install("torch", Path(work, "newest")),
        ]
        results = dict(pool.map(lambda python: run_on(python, earlier), pythons))
    write_whole(RESULTS, f"{json.dumps(results, indent=1, sort_keys=True)}\n".encode())


if __name__ == "__main__":
    main()
