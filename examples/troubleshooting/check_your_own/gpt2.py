"""Hugging Face's GPT-2, shrunk, with its tied embedding. Under torchrun, it uses FSDP2."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2Config, GPT2LMHeadModel

rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
config = GPT2Config(n_layer=2, n_embd=64, n_head=4)  # the real one has 12, 768 and 12
torch.manual_seed(0)
model = GPT2LMHeadModel(config)
if ranks > 1:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (ranks,))
    for module in [*model.transformer.h, model]:
        fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for tokens in torch.randint(config.vocab_size, (4, 8, 16)):
    micro_batches = tokens[rank::ranks].split(2)
    for ids in micro_batches:
        (model(input_ids=ids, labels=ids).loss / len(micro_batches)).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
