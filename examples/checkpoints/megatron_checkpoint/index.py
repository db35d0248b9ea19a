"""What a checkpoint holds, and where each piece of each tensor lies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from archives import TYPES, Span, Stored, damage_in, opened, stored_tensor
from folders import Folder, find_checkpoint, real_file, recognise, unfinished_megatron
from pickles import Placeholder, Reader, fields, name_of, sizes
from problems import Problem

MOST_VALUES = 200_000  # a small pickle can describe an endless tree


@dataclass(frozen=True)
class Piece:
    offset: tuple[int, ...]
    shape: tuple[int, ...]
    span: Span
    stored: Stored | None = None  # if the archive holds more than this piece


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    pieces: list[Piece]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * TYPES[self.dtype][0] if self.dtype in TYPES else 0


@dataclass
class Checkpoint:
    path: Path
    format: str
    tensors: list[Tensor] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)  # training arguments and the like
    objects: dict[str, Span] = field(default_factory=dict)  # pickles among the shards
    faults: list[str] = field(default_factory=list)  # why it is not whole


def leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    """The values in nested dicts, lists and objects, under dotted names."""
    waiting: list[tuple[tuple[Any, ...], Any]] = [((), tree)]
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        path, value = waiting.pop()
        children = {} if stored_tensor(value) else fields(value)
        is_list = isinstance(value, list | tuple)
        if is_list and any(isinstance(item, dict | list | Placeholder) for item in value):
            children = dict(enumerate(value))
        if len(path) > 20 or not children:
            yield ".".join(path), value
            continue
        if name_of(value) and not value.entries:  # say which class these attributes belong to
            yield ".".join(path), value
        for key, child in reversed(children.items()):
            waiting.append(((*path, str(key) if isinstance(key, str | int) else "?"), child))
    raise ValueError(f"it holds over {MOST_VALUES:,} values")


def add_archive(checkpoint: Checkpoint, span: Span, is_wrapped: bool = False) -> None:
    """Its tensors are whole, and the rest is state."""
    with opened(span) as archive:
        contents = archive.contents()
        for name, value in leaves(
            contents[0] if is_wrapped and type(contents) is list else contents
        ):
            if stored := stored_tensor(value):
                piece = Piece((0,) * len(stored.shape), stored.shape, span, stored)
                checkpoint.tensors.append(
                    Tensor(name or "tensor", stored.dtype, stored.shape, [piece])
                )
            else:
                checkpoint.state[name] = value


def whole_file(path: Path) -> Span:
    return Span(path, 0, path.stat().st_size)


def read_checkpoint(path: Path, follow_links: bool = False) -> Checkpoint:
    if not path.exists():
        raise Problem(f"{path} does not exist.")
    if not path.is_dir() and (
        path.suffix == ".distcp" or path.name in (".metadata", "metadata.json")
    ):
        path = path.parent
    if not path.is_dir():
        with real_file(path).open("rb") as file:
            if file.read(2) != b"PK":
                raise Problem(f"{path} is no folder, and no file from torch.save of 1.6 or later.")
        checkpoint = Checkpoint(path, "torch.save")
        add_archive(checkpoint, whole_file(path))
        return checkpoint

    folder = find_checkpoint(Folder(path, follow_links))
    checkpoint = Checkpoint(folder.path, recognise(folder))
    with damage_in(index := folder.file(".metadata")), index.open("rb") as file:
        add_index(checkpoint, folder, fields(Reader(file).load()))
    common = [span for name, span in checkpoint.objects.items() if name.startswith("common_state/")]
    if common and not checkpoint.format.startswith("Megatron"):
        raise unfinished_megatron(folder.path)
    try:
        if folder.has("common.pt") or ("common_backend" in checkpoint.format and not common):
            add_archive(checkpoint, whole_file(folder.file("common.pt")))
        for span in common if not checkpoint.faults else []:
            add_archive(checkpoint, span, is_wrapped=True)
    except Problem as problem:
        checkpoint.faults.append(str(problem))
    return checkpoint


def add_index(checkpoint: Checkpoint, folder: Folder, index: dict[str, Any]) -> None:
    where = folder.path / ".metadata"
    if (version := index.get("version")) not in (None, "1.0.0"):
        raise Problem(
            f"{where} has the version {version!r}, and this tool knows only 1.0.0."
            " Open it with the torch that wrote it."
        )
    spans, files = {}, dict[str, Path]()
    for key, place in index["storage_data"].items():
        key, place = fields(key), fields(place)
        if place.get("transform_descriptors"):
            raise Problem(f"{where} says that the shards are compressed. Load them with torch.")
        if (name := place["relative_path"]) not in files:
            files[name] = folder.inside(name)
        offset = None if key.get("offset") is None else sizes(key["offset"])
        spans[key["fqn"], offset] = Span(files[name], *sizes([place["offset"], place["length"]]))
    checkpoint.faults += file_faults(list(spans.values()))

    for name, entry in index["state_dict_metadata"].items():
        if name_of(entry).endswith(".BytesStorageMetadata"):
            checkpoint.objects[str(name)] = spans[name, None]
            continue
        entry = fields(entry)
        properties = entry["properties"].state  # a tuple; in early versions, a dict
        dtype = name_of(properties["dtype"] if isinstance(properties, dict) else properties[0])
        boxes = {(sizes(fields(c)["offsets"]), sizes(fields(c)["sizes"])) for c in entry["chunks"]}
        pieces = [Piece(at, shape, spans[name, at]) for at, shape in sorted(boxes) if all(shape)]
        tensor = Tensor(str(name), dtype.removeprefix("torch."), sizes(entry["size"]), pieces)
        checkpoint.tensors.append(tensor)
        if not is_covered(tensor):
            checkpoint.faults.append(
                f"{where}: the pieces of {name} do not make up the tensor. Did all ranks save?"
            )


def file_faults(spans: list[Span]) -> Iterator[str]:
    by_file: dict[Path, list[Span]] = {}
    for span in spans:
        by_file.setdefault(span.file, []).append(span)
    for path, inside in sorted(by_file.items()):
        try:
            has, needs = real_file(path).stat().st_size, max(s.start + s.length for s in inside)
        except Problem as problem:
            yield str(problem)
            continue
        if has < needs:
            yield f"{path} is cut off: it has {has:,} bytes and needs {needs:,}. Copy it again."
            continue
        with path.open("rb") as file:  # a download may have its full size, and holes in it
            marks = (span.start + at for span in inside for at in (0, max(0, span.length - 22)))
            if not all(file.seek(mark) >= 0 and file.read(2) == b"PK" for mark in marks):
                yield f"{path} is damaged, or was not written by torch.save. Copy it again."


def edges(tensor: Tensor) -> list[list[int]]:
    """For each axis, the places at which some piece starts or ends."""
    return [
        sorted({0, length}.union(*({p.offset[a], p.offset[a] + p.shape[a]} for p in tensor.pieces)))
        for a, length in enumerate(tensor.shape)
    ]


def is_covered(tensor: Tensor) -> bool:
    """Whether each element is in exactly one piece. It counts on the grid that their edges make."""
    if sum(math.prod(piece.shape) for piece in tensor.pieces) != tensor.size:
        return False
    cuts = [{edge: number for number, edge in enumerate(axis)} for axis in edges(tensor)]
    if any(max(axis) > length for axis, length in zip(cuts, tensor.shape, strict=True)):
        return False
    covered = np.zeros([len(axis) - 1 for axis in cuts], dtype=bool)
    for piece in tensor.pieces:
        ranges = zip(cuts, piece.offset, piece.shape, strict=True)
        covered[tuple(slice(cut[at], cut[at + length]) for cut, at, length in ranges)] = True
    return bool(covered.all())
