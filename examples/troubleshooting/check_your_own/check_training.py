"""Does your distributed script train the model that your one-process script trains?

    python check_training.py "python train.py" "torchrun --standalone --nproc-per-node=2 train.py"

Both scripts must call watch(model), from watch.py. Each is stopped after a few steps. The status is
0 if they agree, 1 if they differ, and 2 if nothing could be compared. From Shardbook (MIT).
"""

import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# By the coarsest type in use, the largest relative errors that count as rounding:
# of a first gradient, and of how far a weight has moved by the end.
BOUNDS = {
    "bfloat16": (5e-2, 0.5),
    "float16": (1e-2, 0.25),
    "float32": (1e-4, 2e-2),
    "float64": (1e-10, 1e-6),
}
ENTRIES = {  # the Troubleshooting chapter's entry for each cause
    "start": "check-your-own/#the-starting-weights-differ",
    "dropout": "check-your-own/#turn-dropout-off",
    "data": "check-your-own/#give-both-the-same-rows",
    "same rows": "data/#every-rank-reads-the-whole-stream",
    "batch": "gradients/#the-batch-grew-with-the-ranks",
    "disagree": "gradients/#the-forward-pass-goes-through-module",
    "too large": "gradients/#summed-not-averaged",
    "too small": "gradients/#all_gather-carries-no-gradient",
    "clipped": "gradients/#clipping-by-the-local-norm",
    "tied": "gradients/#tied-weights-on-two-stages",
    "tensor": "check-your-own/#one-tensor-is-off",
    "batch norm": "gradients/#batchnorm-on-small-local-batches",
    "weighting": "gradients/#a-mean-of-means",
    "rate": "frameworks/#accelerate-the-learning-rate-falls-too-fast",
    "later": "check-your-own/#the-later-steps-differ",
}


class CannotCompare(Exception):
    """A run gave nothing to compare. The message says why."""


class Finding(NamedTuple):
    cause: str  # a key of ENTRIES
    text: str


@dataclass(frozen=True)
class Piece:
    """The part of a tensor that one rank holds. It is read from disk when it is needed."""

    rank: int
    file: Path
    shape: tuple[int, ...]  # of the whole tensor
    offset: tuple[int, ...]

    def values(self) -> np.ndarray:
        return np.load(self.file)

    def region(self) -> tuple[slice, ...]:
        lengths = np.load(self.file, mmap_mode="r").shape
        return tuple(slice(at, at + n) for at, n in zip(self.offset, lengths, strict=True))

    def size(self) -> int:
        return math.prod(part.stop - part.start for part in self.region())


class Recording:
    """What the processes of one command wrote."""

    def __init__(self, folder: Path, label: str) -> None:
        processes = list(folder.glob("process-*"))
        if not processes:
            raise CannotCompare(f"{label} recorded nothing. Does it call watch(model)?")
        if not all((path / "index.json").exists() for path in processes):
            raise CannotCompare(f"a process of {label} ended before it had recorded its steps.")
        found = [json.loads((p / "index.json").read_text()) | {"folder": p} for p in processes]
        self.ranks: list[dict[str, Any]] = sorted(found, key=lambda index: index["rank"])
        if (numbers := [r["rank"] for r in self.ranks]) != list(range(found[0]["ranks"])):
            raise CannotCompare(
                f"{label} has a group of {found[0]['ranks']}, but these ranks recorded: {numbers}."
                " Call watch() once on every rank, and start the ranks as one group."
            )
        for rank in self.ranks:
            if not rank["rates"] and rank["foreign_steps"]:
                raise CannotCompare(
                    f"the optimizer of {label} holds none of the watched model's parameters."
                    " Make it after the model is sharded, from model.parameters()."
                )
            if not rank["rates"]:
                raise CannotCompare(f"{label} never called step() on a torch optimizer.")
        if not self.pieces("gradient"):
            raise CannotCompare(f"{label} had no gradients at its first step.")

    def pieces(self, moment: str) -> dict[str, list[Piece]]:
        by_name: dict[str, list[Piece]] = {}
        for rank in self.ranks:
            for name, entry in rank[moment].items():
                place = tuple(entry["shape"]), tuple(entry["offset"])
                piece = Piece(rank["rank"], rank["folder"] / entry["file"], *place)
                by_name.setdefault(name, []).append(piece)
        return by_name


def dot(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.einsum("i,i", one.ravel(), other.ravel(), dtype=np.float64))


@dataclass
class Difference:
    """Sums over a tensor's pieces, from which its error follows, and its error after scaling."""

    expected: float = 0  # each is a squared length
    found: float = 0
    apart: float = 0
    floor: float = 0  # a gradient that should be zero is all rounding, so measure it against this

    def add(self, found: np.ndarray, expected: np.ndarray) -> None:
        self.expected += dot(expected, expected)
        self.found += dot(found, found)
        self.apart += dot(*[np.subtract(found, expected)] * 2)

    @property
    def error(self) -> float:
        error = math.sqrt(self.apart / max(self.expected, self.floor, 1e-300))
        return math.inf if math.isnan(error) else error

    @property
    def scale(self) -> float:
        return (self.found + self.expected - self.apart) / max(2 * self.expected, 1e-300)

    def is_scaled(self, bound: float) -> bool:
        rest = self.found - self.scale**2 * self.expected
        return self.scale > 0 and rest <= max(bound, 1e-6) ** 2 * self.found


def few(names: Any) -> str:
    names = list(names)
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


class Comparison:
    def __init__(self, alone: Recording, ranks: Recording, bound: float | None = None) -> None:
        if len(alone.ranks) != 1:
            raise CannotCompare(f"the first command must be one process, not {len(alone.ranks)}.")
        if len(ranks.ranks) == 1:
            raise CannotCompare("the second command started one process: nothing is distributed.")
        self.alone, self.ranks, self.truth = alone, ranks, alone.ranks[0]
        self.everyone = [self.truth, *ranks.ranks]
        if len(steps := {len(rank["rates"]) for rank in self.everyone}) > 1:
            raise CannotCompare(
                f"the processes took {sorted(steps)} steps: pass --steps {min(steps)}."
            )
        types = {name.removeprefix("torch.") for r in self.everyone for name in r["types"]}
        self.precision = next((name for name in BOUNDS if name in types), "float32")
        self.bound, self.drift_bound = BOUNDS[self.precision]
        if bound is not None:
            self.bound, self.drift_bound = bound, max(self.drift_bound, min(0.5, 200 * bound))
        self.require_same_parameters()
        self.worst = 0.0

    def require_same_parameters(self) -> None:
        wanted, found = self.alone.pieces("start"), self.ranks.pieces("start")
        if wanted.keys() != found.keys():
            missing, extra = sorted(wanted.keys() - found), sorted(found.keys() - wanted)
            raise CannotCompare(
                f"the parameters' names differ. Only in one process: {few(missing) or 'none'}."
                f" Only in the ranks: {few(extra) or 'none'}."
                " Watch every stage, or pass rename= to watch()."
            )
        for name, (whole,) in wanted.items():
            if wrong := {piece.shape for piece in found[name]} - {whole.shape}:
                raise CannotCompare(
                    f"{name} has the shape {list(whole.shape)} in one process, and"
                    f" {list(wrong.pop())} on a rank. A slice must be a DTensor, to be placed."
                )
            if sum({piece.offset: piece.size() for piece in found[name]}.values()) != whole.size():
                raise CannotCompare(f"the ranks' shards of {name} do not make up the whole tensor.")

    def differences(self, moment: str) -> dict[str, Difference]:
        """For each tensor. A missing gradient is zero, and a final weight counts from its start."""
        expected, found, result = self.alone.pieces(moment), self.ranks.pieces(moment), {}
        starts = self.alone.pieces("start")
        for name, places in self.ranks.pieces("start").items():
            if name not in expected and name not in found:
                continue  # frozen in both
            whole = expected[name][0].values() if name in expected else np.zeros(places[0].shape)
            start = starts[name][0].values() if moment == "final" else np.zeros((), whole.dtype)
            start = np.broadcast_to(start, whole.shape)
            by_rank, result[name] = {p.rank: p for p in found.get(name, [])}, Difference()
            for place in places:
                region, piece = place.region(), by_rank.get(place.rank)
                values = piece.values() if piece else np.zeros_like(whole[region])
                result[name].add(values - start[region], whole[region] - start[region])
        if moment == "gradient":
            sizes = {n: sum(p.size() for p in ps) for n, ps in self.ranks.pieces("start").items()}
            typical = sum(d.expected for d in result.values()) / sum(sizes[n] for n in result)
            if not 0 < typical < math.inf:
                raise CannotCompare("the gradients of the one process are zero, or not finite.")
            for name, difference in result.items():
                difference.floor = typical * sizes[name] / 100
        return result

    def disagreements(self, moment: str, names: list[str]) -> Iterator[str]:
        """The tensors of which two ranks hold the same part, with different values."""
        found = self.ranks.pieces(moment)
        for name in names:
            firsts: dict[tuple[int, ...], Piece] = {}
            for piece in (piece for piece in found.get(name, []) if piece.size()):
                if (first := firsts.setdefault(piece.offset, piece)) is not piece:
                    (difference := Difference()).add(piece.values(), first.values())
                    if math.inf > difference.error > self.bound:
                        yield name
                        break

    def rows(self, step: int) -> tuple[Counter[str], list[Counter[str]]]:
        """Those of one process, and of each rank that has the start of the model."""
        first = next(iter(self.truth["start"]))
        readers = [rank for rank in self.ranks.ranks if first in rank["start"]]
        return Counter(self.truth["rows"][step]), [Counter(r["rows"][step]) for r in readers]

    def data_findings(self, step: int) -> Iterator[Finding]:
        wanted, by_rank = self.rows(step)
        distinct = [rows for n, rows in enumerate(by_rank) if rows not in by_rank[:n]]
        read, when = sum(distinct, Counter()), f"at step {step + 1}"
        if read == wanted or not wanted or not read:
            return
        if len(distinct) == 1 < len(by_rank) and read.total() < wanted.total():
            yield Finding("same rows", f"the data differs: {when}, all ranks read the same rows")
        elif read.total() != wanted.total():
            sizes = f"the ranks read {read.total()} rows together, and one process {wanted.total()}"
            yield Finding("batch", f"the global batch differs: {when}, {sizes}")
        else:
            shared = f"{(read & wanted).total()} of their {read.total()} rows are one process's"
            yield Finding(
                "data", f"the data differs: {when}, {shared}. Is it shuffled or augmented?"
            )

    def gradient_findings(
        self, differences: dict[str, Difference], wrong: list[str]
    ) -> Iterator[Finding]:
        causes = list(self.data_findings(0))
        if any(rank["random"] for rank in self.everyone):
            causes.append(
                Finding("dropout", "the forward pass draws random numbers: is dropout on?")
            )
        if apart := list(self.disagreements("gradient", wrong)):
            causes.append(
                Finding("disagree", f"the ranks disagree on the gradient of {few(apart)}")
            )
        if causes:  # each of these alone would spoil all that is tested below
            yield from causes
            return

        mattering = [d for d in differences.values() if d.expected > d.floor / 1e4]
        total = Difference(
            *(sum(getattr(d, k) for d in mattering) for k in ("expected", "found", "apart"))
        )
        if math.isinf(total.error):
            yield Finding("tensor", f"the gradient of {few(wrong)} is not finite")
        elif total.is_scaled(self.bound):
            ratio = total.scale if total.scale > 1 else 1 / total.scale
            is_whole = abs(ratio - round(ratio)) < 10 * self.bound * ratio
            cause = "clipped" if not is_whole else "too large" if total.scale > 1 else "too small"
            yield Finding(cause, f"all gradients are scaled: {total.scale:.3g} x one process's")
        elif set(wrong) <= set(self.truth["tied"]) and not any(r["tied"] for r in self.ranks.ranks):
            yield Finding(
                "tied", f"{few(wrong)} are one tensor in one process, and apart on the ranks"
            )
        elif len(wrong) <= max(1, len(differences) // 4):
            first = differences[wrong[0]]
            how = f": {first.scale:.3g} x one process's" if first.is_scaled(self.bound) else ""
            yield Finding("tensor", f"only {few(wrong)} is off{how}")
        elif any(rank.get("batch_norm") for rank in self.ranks.ranks):
            yield Finding(
                "batch norm", "BatchNorm takes its statistics from each rank's rows alone"
            )
        elif self.is_scaled_by_rank():
            yield Finding("clipped", "each rank's gradients are scaled by a factor of its own")
        else:
            yield Finding(
                "weighting", "the rows are the same, but the loss weights them differently"
            )

    def is_scaled_by_rank(self) -> bool:
        wholes, totals = self.alone.pieces("gradient"), dict[int, Difference]()
        for name, pieces in self.ranks.pieces("gradient").items():
            for piece in pieces if name in wholes else []:
                expected = wholes[name][0].values()[piece.region()]
                totals.setdefault(piece.rank, Difference()).add(piece.values(), expected)
        return all(total.is_scaled(self.bound) for total in totals.values())

    def later_findings(self, gradients: dict[str, Difference]) -> Iterator[Finding]:
        for step, rates in enumerate(self.truth["rates"]):
            for rank in self.ranks.ranks:  # a stage may lack some of the parameter groups
                for rate in rank["rates"][step]:
                    if not any(math.isclose(rate, other, rel_tol=1e-6) for other in rates):
                        text = (
                            f"step {step + 1} has the learning rate {rate:.3g}, not {rates[0]:.3g}"
                        )
                        yield Finding("rate", text)
                        return
        # Adam turns the rounding in a gradient that should be zero into steps of full size.
        noise = [name for name, d in gradients.items() if 0 < d.expected < d.floor * self.bound]
        moves = self.differences("final")
        if wrong := [n for n, d in moves.items() if n not in noise and d.error > self.drift_bound]:
            steps = range(1, len(self.truth["rates"]))
            data = [finding for step in steps for finding in self.data_findings(step)]
            apart = list(self.disagreements("final", wrong))
            text = f"the first gradients agree, but then {few(apart or wrong)} moved otherwise"
            yield data[0] if data else Finding("later", text + ", on each rank" * bool(apart))

    def findings(self) -> list[Finding]:
        """In the order of cause and effect, so that the first is the one to mend."""
        starts = self.differences("start")
        if wrong := [name for name, d in starts.items() if d.error > min(self.bound, 1e-2)]:
            apart = ", and between the ranks" * any(self.disagreements("start", wrong))
            return [Finding("start", f"the starting weights differ{apart}: {few(wrong)}")]
        gradients = self.differences("gradient")
        self.worst = max(difference.error for difference in gradients.values())
        if wrong := [name for name, d in gradients.items() if d.error > self.bound]:
            return list(self.gradient_findings(gradients, wrong))
        rows, weights = self.shares()
        if rows == weights == 1:
            return [
                Finding("same rows", "every rank has all rows and all weights: nothing is split")
            ]
        return list(self.later_findings(gradients))

    def shares(self) -> tuple[float | None, float]:
        """The most that any rank has of the batch, where that is known, and of the weights."""
        wanted, by_rank = self.rows(0)
        held: Counter[int] = Counter()
        for piece in (piece for pieces in self.ranks.pieces("start").values() for piece in pieces):
            held[piece.rank] += piece.size()
        total = sum(whole.size() for (whole,) in self.alone.pieces("start").values())
        rows = max(rows.total() for rows in by_rank) / wanted.total() if wanted else None
        return rows, max(held.values()) / total


def record(command: str, label: str, folder: Path, steps: int, seconds: float) -> Recording:
    folder.mkdir()
    log, settings = folder / "log", json.dumps([str(folder), steps, time.time() + seconds])
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "CHECK_TRAINING": settings}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, shell=True, env=environment, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=output, stderr=output,
        )  # fmt: skip
    try:
        status = process.wait(seconds + 1)
    except subprocess.TimeoutExpired:
        places = "".join(sorted(map(where_it_stands, folder.glob("process-*"))))
        raise CannotCompare(
            f"{label} had not taken {steps} steps after {seconds:g} s. It hangs, or it needs a"
            f" longer --time-limit.{places or ' It has not called watch(model).'}"
        ) from None
    finally:
        stop(process)
    if status:
        lines = log.read_text(errors="replace").splitlines()
        errors = [n for n, line in enumerate(lines) if re.search(r"(Error|error|Exception):", line)]
        end = errors[0] + 1 if errors else len(lines)  # the first error is the one that matters
        raise CannotCompare(
            "\n    ".join([f"{label} ended with status {status}:", *lines[:end][-12:]])
        )
    return Recording(folder, label)


def stop(process: subprocess.Popen[bytes]) -> None:
    """End all that the command started. torchrun needs a moment to end its ranks."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        for _ in range(400 if process.poll() is None or process.returncode < 0 else 0):
            process.poll()
            os.killpg(process.pid, 0)
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def where_it_stands(folder: Path) -> str:
    text = (folder / "stacks.txt").read_text().rpartition("most recent call first")[2]
    frames = re.findall(r'File "(.*)", line (\d+)', text)
    own = [f"{Path(file).name}:{line}" for file, line in frames if "/lib/python" not in file]
    place = "has finished" if (folder / "index.json").exists() else f"is at {few(own) or '?'}"
    return f"\n    rank {(folder / 'rank.txt').read_text()} {place}"


def report(comparison: Comparison, book: str) -> int:
    findings = comparison.findings()
    limit = f"the bound for {comparison.precision} is {comparison.bound:.0e}"
    if not findings:
        rows, weights = comparison.shares()
        print(
            f"SAME: {len(comparison.ranks.ranks)} ranks train what one process does. The first"
            f" gradients agree to {comparison.worst:.0e} ({limit}).\nA rank has at most"
            f" {'an unknown share' if rows is None else f'{rows:.0%}'} of the batch,"
            f" and {weights:.0%} of the weights."
        )
        return 0
    is_off = comparison.worst > comparison.bound
    print("DIFFERENT:" + f" a first gradient is off by {comparison.worst:.0e} ({limit})." * is_off)
    for cause, text in findings:
        print(f"- {text}\n  See {book}troubleshooting/{ENTRIES[cause]}")
    return 1


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("alone", help="the command for one process, in quotes")
    parser.add_argument("distributed", help="the command for several, in quotes")
    parser.add_argument("--steps", type=int, default=3, help="of the optimizer; at least 2 (3)")
    parser.add_argument("--time-limit", type=float, default=120, help="seconds for each (120)")
    parser.add_argument("--bound", type=float, help="for the gradients (by the number type)")
    parser.add_argument("--book", default="", help="the address of your Shardbook, for the links")
    options = parser.parse_args()
    if options.steps < 2 or not 0 < options.time_limit < 1e7:
        parser.error("--steps must be at least 2, and --time-limit a positive number of seconds")
    if options.bound is not None and not 0 < options.bound < 0.5:
        parser.error("--bound must be between 0 and 0.5")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the commands are stopped
    limits = options.steps, options.time_limit
    try:
        with (
            tempfile.TemporaryDirectory(prefix="check-training-") as name,
            np.errstate(all="ignore"),
        ):
            alone = record(options.alone, "the first command", Path(name, "alone"), *limits)
            ranks = record(options.distributed, "the second command", Path(name, "ranks"), *limits)
            book = options.book and options.book.rstrip("/") + "/"
            sys.exit(report(Comparison(alone, ranks, options.bound), book))
    except CannotCompare as reason:
        print(f"NOT CHECKED: {reason}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
