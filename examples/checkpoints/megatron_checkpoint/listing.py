"""Describe a checkpoint, in lines of text."""

import re
from collections.abc import Iterator
from typing import Any

from archives import damage_in, opened, stored_tensor
from index import Checkpoint, Tensor, edges
from pickles import Placeholder, name_of

# Nothing in the format tells a parameter from another tensor, so this goes by the usual names.
OPTIMIZER = re.compile(r"(^|[._])(optim|optimizers?)([._]|$)|\.exp_avg(_sq)?$")
OTHER = re.compile(r"(^|[._])(rng|random|scheduler|extra_state)([._/]|$)")
SHOWN = 20  # lines of state, unless all are asked for


def kind_of(tensor: Tensor) -> str:
    if OPTIMIZER.search(tensor.name):
        return "optimizer state"
    return "other" if OTHER.search(tensor.name) else "parameters"


def in_words(value: Any, depth: int = 0) -> str:
    if stored := stored_tensor(value):
        return f"<tensor {list(stored.shape)} {stored.dtype}>"
    if name := name_of(value):
        arguments = value.arguments[:3] if isinstance(value, Placeholder) and depth < 2 else ()
        return "<" + " ".join([name, *(in_words(a, depth + 1) for a in arguments)]) + ">"
    if isinstance(value, list | tuple | set | frozenset | dict):
        if depth > 1 or len(value) > 8 or (value and isinstance(value, dict)):
            return f"<{type(value).__name__} of {len(value)}>"
        return "[" + ", ".join(in_words(item, depth + 1) for item in value) + "]"
    if isinstance(value, int) and value.bit_length() > 200:
        return "<a large number>"
    return text if len(text := repr(value)) <= 100 else f"{text[:100]}..."


def sharding(tensor: Tensor) -> str:
    if len(tensor.pieces) <= 1:
        return "one piece" if tensor.pieces else "no piece"
    cuts = [f"{len(at) - 1} on axis {axis}" for axis, at in enumerate(edges(tensor)) if len(at) > 2]
    files = len({piece.span.file for piece in tensor.pieces})
    return f"{len(tensor.pieces)} pieces ({', '.join(cuts)}) in {files} file{'s' * (files > 1)}"


def state_lines(checkpoint: Checkpoint, everything: bool) -> Iterator[str]:
    # Shallow names first: the iteration matters more than one of several hundred arguments.
    state = sorted(checkpoint.state.items(), key=lambda item: "." in item[0])
    objects = [name for name in checkpoint.objects if not name.startswith("common_state/")]
    total = len(state) + len(objects)
    shown = state if everything else state[:SHOWN]
    # Megatron's objects are each layer's bookkeeping. In torch's own, they are all the state.
    room = len(objects) if everything else 0 if state else SHOWN
    for name in objects[: 0 if checkpoint.faults else room]:
        with opened(checkpoint.objects[name]) as archive:
            shown.append((name, archive.contents()))
    for name, value in shown:
        with damage_in(checkpoint.path):
            yield f"  {name} = {in_words(value)}"
    if left := total - len(shown):
        yield f"  and {left:,} more: see --all-state"


def describe(checkpoint: Checkpoint, tensors: list[Tensor], all_state: bool) -> Iterator[str]:
    yield f"Checkpoint: {checkpoint.path}"
    yield f"Format: {checkpoint.format}"
    if state := list(state_lines(checkpoint, all_state)):
        yield from ["State:", *state]

    yield "Tensors:"
    rows = [(t.name, str(list(t.shape)), t.dtype, sharding(t)) for t in tensors]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    for kind in ("parameters", "optimizer state", "other"):
        if (chosen := [t for t in tensors if kind_of(t) == kind]) or kind == "parameters":
            count, nbytes = sum(t.size for t in chosen), sum(t.nbytes for t in chosen)
            yield f"{kind.capitalize()}: {count:,} in {len(chosen):,} tensors, {nbytes:,} bytes"
