"""Rank 1 fails. Rank 0 is healthy, and fails as a result."""

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record


@record  # puts the traceback into torchrun's summary
def main() -> None:
    dist.init_process_group("gloo")
    shards = ["part-0.bin"]
    print("reading", shards[dist.get_rank()], flush=True)
    dist.all_reduce(torch.ones(1))


if __name__ == "__main__":
    main()
