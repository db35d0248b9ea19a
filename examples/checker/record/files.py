"""Checkpoints: a check must not overwrite the user's, or resume one run from the other's."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .patching import around
from .session import Session

Original = Callable[..., Any]


def began(folder: Path) -> float:
    return (folder / "running").stat().st_mtime


class Files:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.from_the_ranks: Path | None = None

    def install(self) -> None:
        around(torch, "save", self.save)
        around(torch, "load", self.load)
        around(nn.Module, "load_state_dict", self.load_weights)

    def stand_in(self, path: Path) -> Path:
        return self.session.folder / f"saved-{hashlib.sha256(bytes(path.resolve())).hexdigest()}"

    def save(self, original: Original, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        """A file from before this command stays as it is. The script gets back what it saved."""
        self.session.close_if_last()
        is_named = isinstance(f, str | os.PathLike) and Path(f).is_file()
        if is_named and Path(f).stat().st_mtime < began(self.session.folder):
            f = self.stand_in(Path(f))
        # A run that was cut short saves nothing: it would be killed half-way through the file.
        if not (self.session.is_over and self.session.pace.is_last(self.session.written)):
            original(obj, f, *args, **kwargs)

    def load(self, original: Original, f: Any, *args: Any, **kwargs: Any) -> Any:
        name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
        if isinstance(name, str | os.PathLike) and (path := Path(name)).is_file():
            follower = self.session.follower
            if self.stand_in(path).exists():
                f = self.stand_in(path)
            elif follower and began(follower.folder) <= path.stat().st_mtime:
                is_own = path.stat().st_mtime >= began(self.session.folder)
                self.from_the_ranks = self.from_the_ranks if is_own else path
        return original(f, *args, **kwargs)

    def load_weights(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        if self.from_the_ranks and not self.session.taken:
            self.session.refuse(
                f"the first command resumes from {self.from_the_ranks}, which the second has just"
                " written. Give each command a folder of its own, or check again: both will then"
                " start from that file."
            )
        # Weights that are loaded, such as the best so far, are not the last step's doing.
        if not self.session.depth:
            self.session.close_step()
        return original(*args, **kwargs)
