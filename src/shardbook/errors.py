"""The errors that users see, and help with misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches


class BookError(Exception):
    """Bad input. The message names the file and the cause, and is shown without a traceback."""


class CouldNotRun(BookError):
    """This machine cannot run one example, which says nothing against it. The others go on."""


class NotInstalled(CouldNotRun):
    """The first line is the reason, and any others are a program's output."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"could not run here: {reason}")


def nearest(name: str, valid: Iterable[str]) -> str:
    """A clause to end an error with, naming the valid name that is most like `name`."""
    matches = get_close_matches(name, list(valid), n=1, cutoff=0)
    return f"; the nearest is {matches[0]!r}" if matches else ""
