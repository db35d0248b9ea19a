"""Play a merge request that adds an example, and run its CPU jobs with gitlab-ci-local.

It takes the last commit, not the working tree. Each job installs what it needs, as on a runner.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from measuring import BOOK, output_of

VERSION = "4.75.1"
JOBS = ["check", "site", "tooling", "cpu examples", "simulated device"]


def main() -> None:
    os.environ.pop("PYTHONPATH", None)  # a runner has only its own checkout
    with tempfile.TemporaryDirectory() as work:
        clone = Path(work, "book")
        output_of("git", "clone", BOOK.root, clone, cwd=BOOK.root)
        base = output_of("git", "rev-parse", "HEAD", cwd=clone).strip()
        shardbook = ["bash", "tests/offline.sh", sys.executable, "-m", "shardbook"]
        output_of(*shardbook, "new", "my_idea", cwd=clone)
        output_of(*shardbook, "run", "my_idea", "--record", cwd=clone)
        output_of("git", "add", "--all", cwd=clone)
        author = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
        output_of("git", *author, "commit", "--message=Add my idea", cwd=clone)

        variables = {
            "CI_PIPELINE_SOURCE": "merge_request_event",
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "preview",
            "CI_COMMIT_BRANCH": "my-idea",
        }
        command = ["npx", "--yes", f"gitlab-ci-local@{VERSION}", "--concurrency=2"]
        command += ["--force-shell-executor", "--shell-isolation", "--no-cleanup"]
        command += [f"--variable={name}={value}" for name, value in variables.items()]
        subprocess.run(command, cwd=clone, check=True)  # all jobs that the rules choose

        ran = list(clone.glob(".gitlab-ci-local/output/*.log"))
        # It copies the jobs' artifacts into the clone.
        reports = [ElementTree.parse(clone / name) for name in ("report.xml", "sim-report.xml")]
        examples = [case.get("name") for report in reports for case in report.iter("testcase")]
        if len(ran) != len(JOBS) or examples != ["my_idea"] * 2:
            raise RuntimeError(f"the jobs were {ran}, and the reports have {examples}")
        if not (clone / "site/data/my-idea.html").exists():
            raise RuntimeError("the built site lacks the new page")
    print(f"passed: {', '.join(JOBS)}")


if __name__ == "__main__":
    main()
