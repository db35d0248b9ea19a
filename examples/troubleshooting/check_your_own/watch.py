"""Optional: tell the checker what your tensors are called. In an ordinary run, this does nothing.

    from watch import watch
    watch(stage, rename=lambda name: f"layers.{name}")

The checker finds your models without it. From Shardbook (MIT licence).
"""

from collections.abc import Callable

from torch import nn


def watch(*models: nn.Module, rename: Callable[[str], str] = str) -> None:
    """`rename` maps these models' names to the other run's. In a check, the checker answers."""
    if not models or not all(isinstance(model, nn.Module) for model in models):
        raise TypeError("watch() takes one or more torch.nn.Module")
