"""Checkpoints that do not load, or not fully. saving.py has each fault in two forms."""

import shutil

import torch.distributed as dist

import saving
from common.faults import device_asked_for, forms_in, reproduce
from common.layout import refuse
from common.toy import start_two_ranks


def main() -> None:
    faults = forms_in(saving, on_gpus=True)
    start_two_ranks(device_asked_for())
    if saving.SCRATCH.exists():
        refuse(f"{saving.SCRATCH} would be deleted at the end. Move it away first.")
    dist.barrier()
    reproduce(faults)
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(saving.SCRATCH, ignore_errors=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
