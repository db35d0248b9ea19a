"""For checks of a training that takes several launches. Each launch is a leg, and a named run."""

import sys
from collections.abc import Sequence
from pathlib import Path

from common.checking import Run, launched
from common.compare import Bounds, Dump, Mismatch, Share, compare_tensors


def torchrun(ranks: int, script: str, options: Sequence[str] = ()) -> list[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return [*launcher, f"--nproc-per-node={ranks}", *options, script]


def is_finished_job() -> bool:
    """Whether check.py was given --dumps, and so must not launch anything."""
    return any(word.partition("=")[0] == "--dumps" for word in sys.argv)


def launch_leg(run: Run, *arguments: str | Path, ranks: int = 0) -> None:
    """Start train.py again once the last leg has ended, unless a job script has done that."""
    run.wait()
    if not is_finished_job():
        script = str(Path(sys.argv[0]).with_name("train.py"))
        command = [*torchrun(ranks or run.ranks, script), *run.arguments, *map(str, arguments)]
        with launched(command, run.folder, time_limit=900) as wait:
            wait()
        vars(run).pop("figures", None)  # they are read anew, with this leg's


def ends_as(run: Run, reference: Path, leg: str, model_share: Share) -> None:
    """Require the weights at the end of `leg` to be those of one process that never stopped."""
    folder = run.folder / f"run-{leg}"
    dumps = [Dump(folder / f"rank-{rank}", rank) for rank in range(len(list(folder.glob("*"))))]
    if not dumps:
        raise Mismatch(f"{leg}: no rank recorded anything")
    try:
        error = compare_tensors(dumps, Dump(reference), "final", model_share, Bounds().weights)
    except Mismatch as mismatch:
        raise Mismatch(f"{leg}: {str(mismatch).partition('): ')[0]}): was all restored?") from None
    run.claims += 1
    run.summary.setdefault("final_errors", {})[leg] = error
    print(f"{leg}: error against one process that never stopped: final weights {error:.0e}")
