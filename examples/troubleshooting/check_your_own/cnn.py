"""An image classifier that knows nothing of the book. Under torchrun, it uses DDP.

With --batch-norm, it has a fault.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

if distributed := "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)

torch.manual_seed(42)
images, labels = torch.randn(640, 3, 16, 16), torch.randint(10, (640,))
norm = nn.BatchNorm2d(16) if "--batch-norm" in sys.argv else nn.GroupNorm(4, 16)
net: nn.Module = nn.Sequential(
    *(nn.Conv2d(3, 16, 3), norm, nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(800, 10)),
)
if distributed:
    net = nn.parallel.DistributedDataParallel(net)
sgd = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)

for x, y in zip(images.split(32), labels.split(32), strict=True):
    sgd.zero_grad()
    nn.functional.cross_entropy(net(x[rank::ranks]), y[rank::ranks]).backward()
    sgd.step()
