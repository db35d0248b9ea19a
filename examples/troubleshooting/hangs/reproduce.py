"""Hangs, cut short by a timeout. hangs.py has each in two forms."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist

import hangs
from common.device import TIMEOUT, backend_for, pick_device
from common.faults import device_asked_for, forms_in, reproduce

SHORT = timedelta(seconds=2)


def main() -> None:
    faults = forms_in(hangs, on_gpus=True)
    backend = backend_for(pick_device(device_asked_for()))
    store, rank, ranks = next(dist.rendezvous("env://", timeout=TIMEOUT))
    if ranks != 2:
        sys.exit("these faults are written for two ranks: pass --nproc-per-node=2.")

    @contextmanager
    def new_process_group(fault: str, form: str) -> Iterator[None]:
        """A timeout ruins a group, so each form has its own."""
        keys = dist.PrefixStore(f"{fault}/{form}", store)

        def meet(moment: str) -> None:
            keys.set(f"{moment} {rank}", "")
            keys.wait([f"{moment} {1 - rank}"], TIMEOUT)

        meet("start")
        timeout = SHORT if form == "broken" else TIMEOUT
        dist.init_process_group(backend, store=keys, rank=rank, world_size=2, timeout=timeout)
        yield
        meet("end")  # leaving early would turn the other's hang into an error
        dist.destroy_process_group()

    # The mended form goes first, so that no slow import falls within the short timeout.
    faults = {fault: dict(reversed(forms.items())) for fault, forms in faults.items()}
    reproduce(faults, around=new_process_group, say_where=True)


if __name__ == "__main__":
    main()
