"""The ranks all-reduce tensors of different sizes."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4 + dist.get_rank()))
