"""Put tensors together from their pieces, and write them as safetensors, one at a time.

The safetensors library wants all tensors in memory at once. The format is simple enough to do
without it: the header's length in 8 bytes, the header in JSON, and then each tensor's bytes.
"""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from archives import TYPES, opened, stored_tensor
from index import Tensor
from problems import Problem


def assemble(tensor: Tensor) -> np.ndarray:
    """The whole tensor's bytes."""
    if tensor.dtype not in TYPES:
        raise Problem(f"{tensor.name} has the type {tensor.dtype}: leave it out with --exclude.")
    width = TYPES[tensor.dtype][0]
    try:
        whole = np.empty(tensor.shape, dtype=f"u{width}")
    except (MemoryError, ValueError):
        raise Problem(f"{tensor.name} needs {tensor.nbytes:,} bytes of memory: too many.") from None
    for piece in tensor.pieces:
        with opened(piece.span) as archive:
            stored = piece.stored or stored_tensor(archive.contents())
            if stored is None or stored.dtype != tensor.dtype:
                raise ValueError(f"a piece of {tensor.name} is no {tensor.dtype} tensor")
            ranges = zip(piece.offset, piece.shape, strict=True)
            region: tuple[Any, ...] = (*(slice(at, at + length) for at, length in ranges), ...)
            archive.copy(stored, whole[region])
    return whole


def header(tensors: list[Tensor]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    start = 0
    for tensor in tensors:
        entries[tensor.name] = {
            "dtype": TYPES[tensor.dtype][1],
            "shape": tensor.shape,
            "data_offsets": [start, start + tensor.nbytes],
        }
        start += tensor.nbytes
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_safetensors(tensors: list[Tensor], out: Path) -> None:
    """`out` appears only when it is whole."""
    if os.path.lexists(out):
        raise Problem(f"{out} exists already. Remove it, or choose another name.")
    if not out.parent.is_dir():
        raise Problem(f"{out.parent} is not a folder. Make it first.")
    names = Counter(["__metadata__", *(tensor.name for tensor in tensors)])
    for tensor in tensors:
        if tensor.dtype not in TYPES or names[tensor.name] > 1:
            cause = "is not unique" if tensor.dtype in TYPES else f"has the type {tensor.dtype}"
            raise Problem(f"{tensor.name} {cause}, so safetensors cannot hold it. Use --exclude.")
    tensors = sorted(tensors, key=lambda tensor: -TYPES[tensor.dtype][0])  # keeps each aligned

    partial = out.with_name(f".{out.name}.{os.getpid()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(header(tensors))
            for tensor in tensors:
                file.write(assemble(tensor).reshape(-1).data)
            file.flush()
            os.fsync(file.fileno())
        partial.rename(out)
    except OSError as error:
        where = out if error.filename in (None, str(partial)) else error.filename
        raise Problem(f"{where}: {error.strerror}. Nothing was written.") from None
    finally:
        partial.unlink(missing_ok=True)
