"""The book's transformer in the shapes of Llama 3, and the ways to cut it."""

from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn import functional as F
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from common.model import Attention, Size, Transformer, rotate


@dataclass(frozen=True)
class Shape(Size):
    key_heads: int  # several query heads share each


def shape(width: int, hidden: int, heads: int, layers: int) -> Shape:
    return Shape(128_256, width, hidden, heads, layers, sequence=0, key_heads=8)


SHAPES = {
    "1B": shape(2048, 8192, heads=32, layers=16),
    "8B": shape(4096, 14336, heads=32, layers=32),
    "70B": shape(8192, 28672, heads=64, layers=80),
}


class GroupedAttention(Attention):
    def __init__(self, size: Shape) -> None:
        super().__init__(size)
        self.key = nn.Linear(size.width, size.key_heads * self.head_width, bias=False)
        self.value = nn.Linear(size.width, size.key_heads * self.head_width, bias=False)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key = rotate(query), rotate(key)
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def llama(size: Shape) -> Transformer:
    model = Transformer(size)
    for block in model.blocks.values():
        block.attention = GroupedAttention(size)
    return model


def split_tensors(model: Transformer, mesh: DeviceMesh) -> None:
    """The last plan of the `sequence` example: the stream and the logits are cut too."""
    gather = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
    plan: dict[str, Any] = {"blocks.*.attention": gather, "blocks.*.mlp": gather}
    for name in ("attention.query", "attention.key", "attention.value", "mlp.gate", "mlp.up"):
        plan[f"blocks.*.{name}"] = ColwiseParallel()
    for name in ("attention.out", "mlp.down"):
        plan[f"blocks.*.{name}"] = RowwiseParallel(output_layouts=Shard(1))
    plan["blocks.*.*_norm"] = SequenceParallel()
    if isinstance(model.embed, nn.Embedding):
        plan["embed"] = RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1))
    if isinstance(model.head, nn.Linear):
        plan["norm"] = SequenceParallel()
        plan["head"] = ColwiseParallel(input_layouts=Shard(1), use_local_output=False)
    parallelize_module(model, mesh, plan)


def keep_the_costly() -> Any:
    """Keep what attention returns, and every second matrix product."""
    products = {False: count(), True: count()}

    def policy(context: Any, operation: Any, *_: Any, **__: Any) -> CheckpointPolicy:
        is_product = operation == torch.ops.aten.mm.default
        is_kept = is_product and next(products[context.is_recompute]) % 2 == 0
        if is_kept or "scaled_dot_product" in str(operation):
            return CheckpointPolicy.MUST_SAVE
        return CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def recompute(model: Transformer, how: str) -> None:
    options: dict[str, Any] = {"context_fn": keep_the_costly} if how == "selective" else {}
    for block in model.blocks.values() if how != "none" else []:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False, **options)
