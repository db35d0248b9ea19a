"""Read what torch.save wrote: a zip of one pickle, and of each tensor's bytes.

A .distcp file is many of these, end to end. NumPy lacks bfloat16 and float8, so elements are
moved as so many bytes, and never as numbers.
"""

import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from pickles import Placeholder, Reader, name_of, sizes
from problems import Problem

BLOCK = 2**24  # bytes read at a time

# torch's name: bytes an element, the name in safetensors, and the name of torch's storage class.
TYPES = {
    "float64": (8, "F64", "Double"),
    "float32": (4, "F32", "Float"),
    "float16": (2, "F16", "Half"),
    "bfloat16": (2, "BF16", "BFloat16"),
    "float8_e4m3fn": (1, "F8_E4M3", None),
    "float8_e5m2": (1, "F8_E5M2", None),
    "float8_e8m0fnu": (1, "F8_E8M0", None),
    "int64": (8, "I64", "Long"),
    "int32": (4, "I32", "Int"),
    "int16": (2, "I16", "Short"),
    "int8": (1, "I8", "Char"),
    "uint64": (8, "U64", None),
    "uint32": (4, "U32", None),
    "uint16": (2, "U16", None),
    "uint8": (1, "U8", "Byte"),
    "bool": (1, "BOOL", "Bool"),
    "complex64": (8, "C64", "ComplexFloat"),
}
STORAGES = {f"torch.{storage}Storage": name for name, (_, _, storage) in TYPES.items()}


@dataclass(frozen=True)
class Span:
    """Where one archive lies."""

    file: Path
    start: int
    length: int


@dataclass(frozen=True)
class Stored:
    """One tensor in an archive. The offset and strides count elements."""

    key: str
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Window(io.RawIOBase):
    """A span of a file, which zipfile can take for a whole file."""

    def __init__(self, file: io.BufferedReader, span: Span) -> None:
        self.file, self.span, self.position = file, span, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, self.span.length)[whence])
        return self.position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self.span.length - self.position)
        self.file.seek(self.span.start + self.position)
        data = self.file.read(left if size < 0 else min(size, left))
        self.position += len(data)
        return data


def stored_tensor(value: Any) -> Stored | None:
    """What a placeholder says about a tensor; None if it stands for something else."""
    name = name_of(value) if isinstance(value, Placeholder) else ""
    if name.startswith("torch._utils._rebuild_parameter"):
        return stored_tensor(value.arguments[0])
    if name == "torch._tensor._rebuild_from_type_v2":  # a tensor with attributes of its own
        rebuild, _, arguments, _ = value.arguments
        return stored_tensor(rebuild(*arguments))
    if name not in ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3"):
        return None
    (_, storage, key, _, _), offset, shape, strides = value.arguments[:4]
    dtype = name_of(value.arguments[6] if name.endswith("3") else storage)
    dtype = STORAGES.get(dtype, dtype.removeprefix("torch."))
    return Stored(str(key), dtype, sizes([offset])[0], sizes(shape), sizes(strides))


class Archive:
    def __init__(self, file: Window) -> None:
        self.zip = zipfile.ZipFile(file)
        self.members = {entry.filename.partition("/")[2]: entry for entry in self.zip.infolist()}
        if "byteorder" in self.members and self.open("byteorder").read(6) != b"little":
            raise ValueError("it was written on a big-endian machine")

    def open(self, name: str) -> IO[bytes]:
        if self.members[name].compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed, which torch.save never does")
        return self.zip.open(self.members[name])

    def contents(self) -> Any:
        return Reader(self.open("data.pkl")).load()

    def copy(self, tensor: Stored, target: np.ndarray) -> None:
        """Fill `target`, with no second copy in memory unless the tensor was stored transposed."""
        width, axes = target.itemsize, range(len(tensor.shape))
        if math.prod(tensor.shape) != target.size:
            raise ValueError(f"a piece has the shape {tensor.shape}, not {target.shape}")
        in_order = all(
            tensor.shape[axis] == 1 or tensor.strides[axis] == math.prod(tensor.shape[axis + 1 :])
            for axis in axes
        )
        with self.open(f"data/{tensor.key}") as stream:
            if in_order:
                stream.seek(tensor.offset * width)
                fill(target, stream)  # at the member's end, zipfile tests its checksum
            else:
                strides = [stride * width for stride in tensor.strides]
                start = tensor.offset * width
                view = np.ndarray(tensor.shape, target.dtype, stream.read(), start, strides)
                target[...] = view.reshape(target.shape)


def fill(target: np.ndarray, stream: IO[bytes]) -> None:
    if target.nbytes <= BLOCK:
        target[...] = np.frombuffer(stream.read(target.nbytes), target.dtype).reshape(target.shape)
    elif len(target) == 1:
        fill(target[0], stream)
    else:
        for half in np.array_split(target, 2):
            fill(half, stream)


@contextmanager
def damage_in(file: Path) -> Iterator[None]:
    """A damaged or crafted pickle can raise nearly anything, and it all means the same."""
    try:
        yield
    except (Problem, OSError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:200]
        raise Problem(
            f"{file} is damaged, or in a form that this tool does not know ({cause})."
            " Copy it again, and compare its checksum with the source's."
        ) from None


@contextmanager
def opened(span: Span) -> Iterator[Archive]:
    with span.file.open("rb") as file, damage_in(span.file):
        yield Archive(Window(file, span))
