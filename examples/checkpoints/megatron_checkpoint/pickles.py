"""Read a pickle without running it.

A pickle names classes and functions, and an ordinary reader imports and calls them. This one
imports nothing, not even from torch: every name becomes a placeholder that keeps its arguments.
"""

import pickle
from collections.abc import Iterable
from typing import IO, Any


class Placeholder:
    """Stands for the result of calling `name(*arguments)`, and for what was then put into it."""

    name = "?"
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]  # if it was a kind of dict
    elements: list[Any]  # if it was a kind of list or set

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Placeholder":
        self = super().__new__(cls)
        self.arguments, self.state, self.entries, self.elements = arguments, None, {}, []
        return self

    def __call__(self, *arguments: Any) -> "Placeholder":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.elements.append(value)

    add = append

    def extend(self, values: Iterable[Any]) -> None:
        self.elements.extend(values)


class Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.classes: dict[str, type] = {}

    def find_class(self, module: str, name: str) -> type:
        whole_name = f"{module}.{name}"
        if whole_name not in self.classes:
            self.classes[whole_name] = type("Placeholder", (Placeholder,), {"name": whole_name})
        return self.classes[whole_name]

    def persistent_load(self, reference: Any) -> Any:
        return reference  # torch's pointer to a tensor's bytes


def name_of(value: Any) -> str:
    """The name that a placeholder, or its class, stands for."""
    kind = value if isinstance(value, type) else type(value)
    return kind.name if issubclass(kind, Placeholder) else ""


def fields(value: Any) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of an object."""
    if isinstance(value, Placeholder):
        return value.entries or (value.state if isinstance(value.state, dict) else {})
    return value if isinstance(value, dict) else {}


def sizes(value: Any) -> tuple[int, ...]:
    """A torch.Size, or a tuple of lengths."""
    numbers = tuple(value.arguments[0] if isinstance(value, Placeholder) else value)
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError("a size is not a list of whole numbers")
    return numbers
