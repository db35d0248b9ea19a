"""Add the device "sim" to torch. `import torch` calls `add`, through an entry point."""

import os
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import torch

NAME = "simulated device"


def properties(device: torch.device) -> SimpleNamespace:
    return SimpleNamespace(name=NAME, uuid=f"sim-{device.index}")


def add() -> None:
    torch.ops.load_library(os.environ["SIM_LIBRARY"])
    torch.utils.rename_privateuse1_backend("sim")
    torch.utils.generate_methods_for_privateuse1_backend()
    generator = torch.ops.sim.generator_state()  # the seed and the offset, laid out as CUDA's

    def manual_seed(seed: int) -> None:
        generator.copy_(torch.tensor([seed % 2**63, 0], device="cpu"))

    # What torch.cuda is to CUDA. The scripts, FSDP, DeviceMesh and autocast look these names up.
    module = ModuleType("torch.sim")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: int(os.environ["SIM_DEVICES"]),
        current_device=torch._C._accelerator_getDeviceIndex,
        set_device=torch.accelerator.set_device_index,
        device=lambda device: torch.accelerator.device_index(getattr(device, "index", device)),
        get_device_name=lambda device=None: NAME,
        get_device_properties=properties,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        is_bf16_supported=lambda: True,
        # Work is done by the time that a call returns.
        current_stream=torch.accelerator.current_stream,
        synchronize=lambda device=None: None,
        Stream=torch.Stream,
        Event=torch.Event,
        stream=lambda stream: nullcontext(),
        # It has no memory of its own.
        memory_allocated=lambda device=None: 0,
        max_memory_allocated=lambda device=None: 0,
        reset_peak_memory_stats=lambda device=None: None,
        empty_cache=lambda: None,
        manual_seed=manual_seed,
        manual_seed_all=manual_seed,
        get_rng_state=lambda device=None: generator.view(torch.uint8).clone(),
        set_rng_state=lambda state, device=None: generator.view(torch.uint8).copy_(state),
        _is_in_bad_fork=lambda: False,
    )
    torch._register_device_module("sim", module)

    import simccl  # only now does torch know the device that it serves

    simccl.add()
