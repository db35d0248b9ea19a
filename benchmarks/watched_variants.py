"""The ranks' side of check_training_trials.py: many trainings in one launch, each with a watcher.

It runs beside watch.py and the `silent` example's gradients.py. Its argument is a folder.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DistributedSampler, TensorDataset

from common import toy
from common.model import SIZES, Transformer, next_token_loss
from common.stages import keep_stage
from common.tensor_plan import split_tensors

FOLDER, STEPS = Path(sys.argv[1]), 3
ROWS = torch.randint(64, (16, 17), generator=torch.Generator().manual_seed(1))


@dataclass(frozen=True)
class Variant:
    layout: str = "ddp"
    precision: str = "float32"
    micro_batches: int = 1
    extra: str = ""  # done by both sides
    fault: str = ""  # done by the ranks alone


RIGHT = {
    "float64": Variant(precision="float64"),
    "float32": Variant(),
    "bfloat16": Variant(precision="autocast"),
    "fsdp": Variant("fsdp", extra="tied"),
    "fsdp_bfloat16": Variant("fsdp", precision="policy"),
    "tensor": Variant("tensor"),
    "pipeline": Variant("pipeline"),
    "compiled": Variant(extra="compiled"),
    "frozen": Variant(extra="frozen"),
    "accumulated": Variant(micro_batches=2),
}
FAULTS = [
    "seed", "one_tensor", "doubled", "one_token", "not_a_number", "fast_schedule", "same_order",
    "whole_stream", "same_noise", "whole_batch", "momentum",
]  # fmt: skip
VARIANTS = {
    **RIGHT,
    **{fault: Variant(fault=fault) for fault in FAULTS},
    "doubled_bfloat16": Variant(precision="autocast", fault="doubled"),
    "dropout": Variant(extra="dropout"),
}
CURVES = ("float32", "doubled", "one_tensor", "one_token")  # their losses on all rows are kept


def watcher(model: nn.Module, name: str, is_alone: bool) -> Any:
    folder = FOLDER / name / ("alone" if is_alone else "ranks")
    watching = import_module("watch").Watcher((model,), folder, STEPS)
    if is_alone:  # it runs inside rank 0, and must not pass for a member of the group
        watching.index.update(rank=0, ranks=1)
        watching.note_rank = lambda: None
    return watching


def build(variant: Variant, is_alone: bool) -> tuple[nn.Module, PipelineStage | None]:
    torch.manual_seed(variant.fault == "seed")
    model: Any = Transformer(replace(SIZES["tiny"], layers=2))
    model = model.double() if variant.precision == "float64" else model
    if variant.extra == "tied":
        model.head.weight = model.embed.weight
    if variant.extra == "dropout":
        model.norm = nn.Sequential(model.norm, nn.Dropout(0.1))
    model.embed.requires_grad_(variant.extra != "frozen")
    if is_alone:
        return model, None
    mesh = init_device_mesh("cpu", (2,))
    if variant.layout == "fsdp":
        policy = MixedPrecisionPolicy(torch.bfloat16 if variant.precision == "policy" else None)
        for module in [*model.blocks.values(), model]:
            fully_shard(module, mesh=mesh, mp_policy=policy)
    elif variant.layout == "tensor":
        split_tensors(model, mesh)
    elif variant.layout == "pipeline":
        rank = dist.get_rank()
        return model, PipelineStage(keep_stage(model, rank, 2), rank, 2, torch.device("cpu"))
    else:
        model = torch.compile(DDP(model)) if variant.extra == "compiled" else DDP(model)
    return model, None


def rows_of(step: int, variant: Variant, rank: int, ranks: int) -> torch.Tensor:
    """Each step is the first batch of an epoch, with noise that is drawn for each half."""
    sampler: DistributedSampler[int] = DistributedSampler(TensorDataset(ROWS), 1, 0)
    sampler.set_epoch(0 if variant.fault == "same_order" else step)
    halves = ROWS[list(sampler)[:8]].chunk(2)
    for number, half in enumerate(halves):
        seed = 0 if variant.fault == "same_noise" else number
        half *= torch.rand(half.shape, generator=torch.Generator().manual_seed(seed)) > 0.1
    if variant.layout in ("tensor", "pipeline") or variant.fault == "whole_batch":
        return torch.cat(halves)
    return torch.cat(halves).chunk(ranks)[0 if variant.fault == "whole_stream" else rank]


def train(name: str, variant: Variant, is_alone: bool) -> None:
    rank, ranks = (0, 1) if is_alone else (dist.get_rank(), 2)
    variant = replace(variant, fault="", micro_batches=1) if is_alone else variant
    model, stage = build(variant, is_alone)
    watcher(model, name, is_alone)
    betas = (0.5 if variant.fault == "momentum" else 0.9, 0.999)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=betas)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, total_iters=10)
    use_autocast = variant.precision == "autocast" or (variant.precision == "policy" and is_alone)

    def loss_fn(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = logits.float() if logits.dtype == torch.bfloat16 else logits
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        losses = losses[: -1 if (variant.fault, rank) == ("one_token", 1) else None]
        factors = {"doubled": 2, "not_a_number": torch.nan}
        return losses.mean() * factors.get(variant.fault, 1)

    schedule = ScheduleGPipe(stage, 2, loss_fn=loss_fn) if stage else None
    curve = []
    for step in range(STEPS):
        for rows in rows_of(step, variant, rank, ranks).chunk(variant.micro_batches):
            inputs, targets = rows[:, :-1].contiguous(), rows[:, 1:]
            if schedule:
                schedule.step(*[inputs] * (rank == 0), target=targets if rank else None)
                continue
            with torch.autocast("cpu", enabled=use_autocast):
                loss = loss_fn(model(inputs), targets)
            (loss / variant.micro_batches).backward()
        if variant.fault == "one_tensor":
            cast(torch.Tensor, model.get_parameter("module.norm.weight").grad).mul_(4)
        optimizer.step()
        optimizer.zero_grad()
        for _ in range(ranks if variant.fault == "fast_schedule" else 1):
            scheduler.step()
        if name in CURVES and not is_alone:
            with torch.no_grad():
                curve.append(next_token_loss(model, ROWS).item())
    if curve and rank == 0:
        (FOLDER / name / "losses.json").write_text(json.dumps(curve))


def train_entry(name: str, form: Callable[[], tuple[nn.Module, nn.Module]]) -> None:
    """One form of a Troubleshooting entry. It builds the ranks' network, and then one process's."""
    watchers: list[Any] = []

    def watched_network(*arguments: Any, **options: Any) -> nn.Module:
        model, is_alone = toy.network(*arguments, **options), bool(watchers)
        if not is_alone or dist.get_rank() == 0:
            watchers.append(watcher(model, name, is_alone))
        return model

    vars(sys.modules[form.__module__])["network"] = watched_network
    for model in form():
        torch.optim.SGD(model.parameters()).step()
    for watching in watchers:
        watching.finish()


def main() -> None:
    dist.init_process_group("gloo")
    for name, variant in VARIANTS.items():
        train(name, variant, is_alone=False)
        if dist.get_rank() == 0:
            train(name, variant, is_alone=True)
    for name, form in list(vars(import_module("gradients")).items()):
        if name.endswith(("_broken", "_mended")):
            train_entry(name, form)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
