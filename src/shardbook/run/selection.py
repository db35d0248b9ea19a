"""Which examples a run takes."""

from collections import defaultdict

from shardbook.book import Book
from shardbook.errors import BookError
from shardbook.manifest import Example, Manifest
from shardbook.records import load_records, record_name, status
from shardbook.run.attempt import Settings


def without_a_current_record(book: Book, examples: list[Example], where: Settings) -> list[Example]:
    name = record_name(where.launcher, where.device)
    return [e for e in examples if status(book, e, load_records(book, e).get(name)) != "passed"]


def why_not(manifest: Manifest, settings: Settings) -> str | None:
    """Why the example never runs on this kind of device, on any machine."""
    if settings.device == "cpu":
        return None
    if not (manifest.gpus if settings.launcher == "slurm" else manifest.devices):
        return "no GPU is used here; pass --device cpu"
    if settings.device == "sim" and manifest.framework != "PyTorch":
        return "the simulated device serves plain PyTorch only"
    return manifest.cannot_simulate if settings.device == "sim" else None


def able_to_run(examples: list[Example], settings: Settings) -> list[Example]:
    """Leave out the others, and say why."""
    names: dict[str | None, list[str]] = defaultdict(list)
    for example in examples:
        names[why_not(example.manifest, settings)].append(example.name)
    able = names.pop(None, [])
    reasons = [f"{', '.join(left_out)}: {reason}" for reason, left_out in names.items()]
    if reasons and not able:
        raise BookError("\n".join(reasons))
    for reason in reasons:
        print(f"left out {reason}")
    return [example for example in examples if example.name in able]
