"""Accelerate steps a prepared scheduler once for each process. Here it is in two forms."""

import sys

import torch
from accelerate import Accelerator
from torch.optim.lr_scheduler import LinearLR

from common.device import pick_device
from common.faults import Findings, forms_in, reproduce
from common.toy import batch, loss_of, mine, network
from common.versions import note_version

STEPS = 4


def rates_under(accelerator: Accelerator) -> Findings:
    """The learning rate should fall from 1 in four equal steps."""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = LinearLR(optimizer, start_factor=1, end_factor=0, total_iters=STEPS)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    rates = []
    for _ in range(STEPS):
        rates.append(round(optimizer.param_groups[0]["lr"], 6))
        accelerator.backward(loss_of(model, mine(batch())))
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return {"learning rates": rates}


def fast_schedule_broken() -> Findings:
    return rates_under(Accelerator(cpu=True))


def fast_schedule_mended() -> Findings:
    return rates_under(Accelerator(cpu=True, step_scheduler_with_optimizer=False))


def main() -> None:
    faults = forms_in(sys.modules[__name__])
    pick_device("cpu")
    note_version("accelerate")
    reproduce(faults)
    Accelerator(cpu=True).end_training()


if __name__ == "__main__":
    main()
