"""`shardbook run`: go through the examples, show progress, and sum up."""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from shardbook.book import Book
from shardbook.errors import BookError
from shardbook.job import plan_job
from shardbook.manifest import Example
from shardbook.pack import repack, unpack
from shardbook.records import load_records, record_name, save_record, status
from shardbook.render import counted
from shardbook.run import environments
from shardbook.run.attempt import Settings, attempt, prepare, read_lines
from shardbook.run.junit import FAILED, NOT_RUN, PASSED, Outcome, write_report
from shardbook.run.output import last_words
from shardbook.run.slurm import require_slurm


def without_a_current_record(book: Book, examples: list[Example], where: Settings) -> list[Example]:
    name = record_name(where.launcher, where.device)
    return [e for e in examples if status(book, e, load_records(book, e).get(name)) != "passed"]


def able_to_use(device: str, examples: list[Example]) -> list[Example]:
    """Some examples never use a GPU. A run on GPUs leaves them out, and says so."""
    without = [example.name for example in examples if not example.manifest.gpus]
    if device == "cpu" or not without:
        return examples
    if len(without) == len(examples):
        raise BookError(f"{', '.join(without)}: no GPU is used here; pass --device cpu")
    print(f"left out, as they use no GPU (run them with --device cpu): {', '.join(without)}")
    return [example for example in examples if example.manifest.gpus]


def print_plan(book: Book, examples: list[Example], settings: Settings) -> None:
    """What `--dry-run` shows."""
    hours, jobs = 0.0, 0
    for example in examples:
        job = plan_job(example.manifest, book.profile)
        if settings.launcher == "local":
            plan = counted(example.manifest.ranks, "rank")
        elif job.too_large:
            plan = f"too large: {job.too_large}"
        else:
            hours, jobs = hours + job.gpu_hours, jobs + 1
            shape = f"{counted(job.nodes, 'node')} x {counted(job.gpus, 'GPU')}"
            plan = f"{shape:<18}{job.minutes:>3} min  {job.gpu_hours:.2f} GPU-hours"
        print(f"{example.name:<20}{plan}")
    if settings.launcher == "slurm":
        print(f"{counted(jobs, 'job')}, at most {hours:.2f} GPU-hours; nothing was submitted")


def prepare_all(book: Book, examples: list[Example], settings: Settings, *, install: bool) -> None:
    """What `--prepare-only` does. Afterwards the examples run without a network."""
    for example in examples:
        print(example.name, flush=True)
        if install:
            python = environments.python_for(book, example, settings.device)
            settings = replace(settings, python=python)
        with tempfile.TemporaryDirectory() as work:
            folder, log = unpack(book, example, Path(work)), Path(work, "log")
            if failure := prepare(example, settings, folder, log):
                raise BookError("\n".join([f"{example.name}: {failure}", *read_lines(log)[-20:]]))
    print(f"{counted(len(examples), 'example')} prepared")


def run_one(
    book: Book, example: Example, settings: Settings, record: bool, gpus_of: Callable[[Path], int]
) -> Outcome:
    manifest, shortage = example.manifest, None
    if settings.launcher == "slurm":
        if reason := plan_job(manifest, book.profile).too_large:
            return Outcome(NOT_RUN, f"too large for this cluster: {reason}")
    elif settings.device == "cuda" and (gpus := gpus_of(settings.python)) < manifest.gpus:
        shortage = (
            f"needs {counted(manifest.gpus, 'GPU')}, and there {'are' if gpus > 1 else 'is'} {gpus}"
        )
        if not manifest.runs_on_one_gpu or manifest.gpus_per_rank > 1:
            return Outcome(NOT_RUN, shortage)
        settings = replace(settings, stand_in=True)

    result = attempt(book, example, settings)
    if record:
        save_record(book, example, result)
    if not result.passed:
        print(*(f"    {line}" for line in last_words(result.output)), sep="\n")
        return Outcome(FAILED, result.verdict, result.seconds, "\n".join(last_words(result.output)))
    if shortage:
        return Outcome(NOT_RUN, f"{shortage}; as one rank on one GPU, {result.verdict}")
    return Outcome(PASSED, f"{result.verdict} ({result.seconds:.0f} s)", result.seconds)


def run_all(
    book: Book,
    examples: list[Example],
    settings: Settings,
    *,
    record: bool,
    install: bool,
    junit: Path | None = None,
) -> int:
    """Return the exit status: 0 if all passed, 1 if one failed, 3 if some could not run here."""
    if settings.launcher == "slurm":
        require_slurm()
    if record and not book.cluster:
        book.require_checkout("--record without --cluster")
        for example in examples:
            repack(book, example)

    gpus_of = cache(environments.count_gpus)
    outcomes: dict[str, Outcome] = {}
    for number, example in enumerate(examples, start=1):
        print(f"[{number}/{len(examples)}] {example.name}", flush=True)
        try:
            if install:
                python = environments.python_for(book, example, settings.device)
                settings = replace(settings, python=python)
            outcome = run_one(book, example, settings, record, gpus_of)
        except environments.InstallFailed as error:
            print(error)
            outcome = Outcome(FAILED, "its requirements could not be installed", 0, str(error))
        outcomes[example.name] = outcome
        print(f"  {outcome.state}: {outcome.detail}", flush=True)

    if junit:
        write_report(junit, record_name(settings.launcher, settings.device), outcomes)
    states = Counter(outcome.state for outcome in outcomes.values())
    print()
    for name, outcome in outcomes.items():
        if outcome.state != PASSED:
            print(f"{name}: {outcome.state}: {outcome.detail}")
    print(", ".join(f"{states[state]} {state}" for state in (PASSED, FAILED, NOT_RUN)))
    return 1 if states[FAILED] else 3 if states[NOT_RUN] else 0
