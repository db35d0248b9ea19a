"""Let check_training.py see what your script trains. In an ordinary run, this does nothing.

    from watch import watch
    watch(model)  # anywhere between building the model and the first step

It listens to the model and to torch's optimizers, so your loop stays as it is.
From Shardbook (MIT licence).
"""

import atexit
import faulthandler
import hashlib
import json
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._pytree import tree_leaves

# What DDP, torch.compile, FSDP and activation checkpointing put into a parameter's name.
WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def watch(*models: nn.Module, rename: Callable[[str], str] = str) -> None:
    """Give it all that this rank trains: the model, or its pipeline stages.

    Parameters are matched by name. If yours differ between the two scripts, `rename` maps them.
    """
    if not models or not all(isinstance(model, nn.Module) for model in models):
        raise TypeError("watch() takes one or more torch.nn.Module")
    if settings := os.environ.get("CHECK_TRAINING"):
        folder, steps, deadline = json.loads(settings)
        watcher = Watcher(models, Path(folder), steps, rename)
        atexit.register(watcher.finish)  # for a script that takes fewer steps
        watcher.when_done = watcher.leave
        # If the script hangs, this says where, just before check_training.py gives up.
        stacks = (watcher.folder / "stacks.txt").open("w")
        faulthandler.dump_traceback_later(max(0.1, deadline - time.time()), file=stacks)


def local(tensor: Any) -> Tensor:
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor.detach()


def as_array(tensor: Tensor) -> np.ndarray:
    tensor = local(tensor).cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def row_digests(tensor: Tensor) -> list[str]:
    rows = [np.atleast_1d(row) for row in np.atleast_1d(as_array(tensor))]
    for number, row in enumerate(rows):
        if row.ndim == 1 and row.dtype.kind == "i" and row.size:  # tokens: leave the padding out
            rows[number] = row[: np.flatnonzero(row != row[-1]).max(initial=0) + 1]
    return [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in rows]


def random_state() -> list[Tensor]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpu]


def is_rehearsal() -> bool:
    """Before its first step, a pipeline calls each stage once more, to learn the shapes."""
    callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
    return any("pipelining" in c.co_filename and "inference" in c.co_name for c in callers)


def unwrapped(model: nn.Module) -> nn.Module:
    inner = [child for name, child in model.named_children() if name in WRAPPERS]
    return unwrapped(inner[0]) if inner else model


class Watcher:
    """Writes each tensor to disk as it comes to it, so that it never holds a copy of the model."""

    def __init__(
        self,
        models: tuple[nn.Module, ...],
        folder: Path,
        steps: int,
        rename: Callable[[str], str] = str,
    ) -> None:
        self.models, self.steps, self.rename = [unwrapped(m) for m in models], steps, rename
        self.folder = folder / f"process-{os.getpid()}-{id(self)}"
        self.folder.mkdir(parents=True)
        self.when_done: Callable[[], None] = self.finish
        self.taken: Counter[int] = Counter()  # steps, by optimizer
        self.foreign_steps = 0
        self.index: dict[str, Any] = {
            "start": {}, "gradient": {}, "final": {}, "rows": [[]], "rates": [], "types": [],
            "random": False,
        }  # fmt: skip
        self.note_rank()
        # TF32 is too coarse to compare, and compiling would take longer than the check.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.compiler.set_stance("force_eager")

        self.hooks = [
            register_optimizer_step_pre_hook(self.before_step),
            register_optimizer_step_post_hook(self.after_step),
        ]
        for model in self.models:
            self.hooks += [
                model.register_forward_pre_hook(
                    self.before_forward, prepend=True, with_kwargs=True
                ),
                model.register_forward_hook(self.after_forward),
                *(module.register_forward_hook(self.note_type) for module in model.modules()),
            ]

    def note_rank(self) -> None:
        if dist.is_available() and dist.is_initialized():
            self.index.update(rank=dist.get_rank(), ranks=dist.get_world_size())
        elif "rank" not in self.index:
            rank, ranks = os.environ.get("RANK", 0), os.environ.get("WORLD_SIZE", 1)
            self.index.update(rank=int(rank), ranks=int(ranks))
        (self.folder / "rank.txt").write_text(str(self.index["rank"]))

    def parameters(self) -> dict[str, nn.Parameter]:
        return {
            self.rename(".".join(part for part in name.split(".") if part not in WRAPPERS)): value
            for model in self.models
            for name, value in model.named_parameters(remove_duplicate=False)
        }

    def before_forward(self, model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self.random_before = random_state()
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        # Evaluation is not training, and a later stage's input is not data.
        if tensors and torch.is_grad_enabled() and model is self.models[0] and not is_rehearsal():
            self.index["rows"][-1] += row_digests(tensors[0])

    def after_forward(self, *_: Any) -> None:
        if torch.is_grad_enabled():
            self.index["random"] |= not all(map(torch.equal, self.random_before, random_state()))

    def note_type(self, module: nn.Module, _: Any, output: Any) -> None:
        """Autocast and FSDP's mixed precision show only in what the layers return."""
        if isinstance(output, Tensor) and output.is_floating_point() and torch.is_grad_enabled():
            self.index["types"] = sorted({*self.index["types"], str(output.dtype)})
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training:
            self.index["batch_norm"] = not isinstance(module, nn.SyncBatchNorm)

    def trained_by(self, optimizer: torch.optim.Optimizer) -> dict[str, nn.Parameter]:
        held = {id(p) for group in optimizer.param_groups for p in group["params"]}
        return {name: p for name, p in self.parameters().items() if id(p) in held}

    def before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """By now the gradients are accumulated, averaged and clipped."""
        if not (trained := self.trained_by(optimizer)) or self.taken[id(optimizer)]:
            return
        self.note_rank()
        for name, parameter in self.parameters().items():
            self.write("start", name, parameter)
        for name, parameter in trained.items():
            gradient: Any = parameter.grad
            if hasattr(gradient, "redistribute"):  # it may still be a partial sum
                gradient = gradient.redistribute(placements=parameter.placements)  # type: ignore[attr-defined]
            if gradient is not None:
                scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer unscales later
                self.write("gradient", name, gradient if scale is None else gradient / scale)

    def after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self.trained_by(optimizer):
            self.taken[id(optimizer)] += 1
            if self.taken[id(optimizer)] > len(self.index["rates"]):
                self.index["rates"].append([float(group["lr"]) for group in optimizer.param_groups])
                self.index["rows"].append([])
        else:
            self.foreign_steps += 1
        if min(self.taken.values(), default=self.foreign_steps // 2) >= self.steps:
            self.when_done()

    def write(self, moment: str, name: str, tensor: Any) -> None:
        if name not in (written := self.index[moment]):
            is_cut = hasattr(tensor, "__create_chunk_list__")
            offset = tensor.__create_chunk_list__()[0].offsets if is_cut else [0] * tensor.dim()
            file = f"{moment}-{len(written)}.npy"
            np.save(self.folder / file, as_array(tensor))
            written[name] = {"file": file, "shape": [*tensor.shape], "offset": [*offset]}

    def finish(self) -> None:
        if not self.hooks:
            return
        while self.hooks:
            self.hooks.pop().remove()
        owners: dict[int, list[str]] = {}
        for name, parameter in self.parameters().items():
            owners.setdefault(id(parameter), []).append(name)
            if self.taken:
                self.write("final", name, parameter)
        self.index["tied"] = [name for names in owners.values() if names[1:] for name in names]
        self.index["foreign_steps"] = self.foreign_steps
        (self.folder / "index.partial").write_text(json.dumps(self.index))
        (self.folder / "index.partial").rename(self.folder / "index.json")

    def leave(self) -> None:
        """End the process at once, so that the script's own ending overwrites no file."""
        self.finish()
        while len(list(self.folder.parent.glob("*/index.json"))) < self.index["ranks"]:
            time.sleep(0.05)  # the others may still need this rank's end of a connection
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
