"""The least that a distributed script does: meet the other ranks, and count them."""

import sys
from argparse import ArgumentParser

import torch
import torch.distributed as dist

parser = ArgumentParser(description=__doc__)
parser.add_argument("--local_rank", type=int, help="as in scripts from before torch 2.0")
parser.parse_args()

dist.init_process_group("gloo")
dist.all_reduce(count := torch.ones(1))
sys.stdout.write(f"rank {dist.get_rank()} met {count.item():.0f} ranks\n")
dist.destroy_process_group()
