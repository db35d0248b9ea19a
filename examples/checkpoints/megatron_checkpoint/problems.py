"""What is wrong with the input, in words."""


class Problem(Exception):
    """The message names the file, the cause, and what to do."""


def printable(text: object) -> str:
    """A stranger's names could hold codes that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
