"""A right training of a chosen size, for check_training_trials.py to time and to weigh.

sized_training.py ddp|fsdp WIDTH BLOCKS SAMPLES STEPS
"""

import atexit
import os
import re
import sys
from pathlib import Path


@atexit.register  # before torch is imported, so that it runs after the checker's last work
def note_use() -> None:
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    files = Path(os.environ["TMPDIR"]).glob("check-training-*/*/process-*/*")
    with Path(os.environ["USE"]).open("a") as file:
        print(int(peak) * 1024, sum(path.stat().st_size for path in files), file=file)


def main() -> None:
    import torch
    import torch.distributed as dist
    from torch import nn

    layout, (width, blocks, samples, steps) = sys.argv[1], map(int, sys.argv[2:])
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo")

    def placed(module: nn.Module) -> nn.Module:
        if ranks > 1 and layout == "fsdp":
            from torch.distributed.fsdp import fully_shard

            fully_shard(module, mesh=dist.init_device_mesh("cpu", (ranks,)))
        return module

    torch.manual_seed(0)
    options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
    layers = (nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(blocks))  # type: ignore[arg-type]
    model = placed(nn.Sequential(*map(placed, layers)))
    if ranks > 1 and layout == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    # Adam's state would not fit beside the largest model.
    optimizer = (torch.optim.SGD if layout == "fsdp" else torch.optim.AdamW)(model.parameters())
    for batch in torch.randn(steps, samples, 32 if layout == "ddp" else 4, width):
        model(batch[rank::ranks]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    if ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
