"""The state of every random generator that a training script is likely to use."""

import random
from typing import Any

import numpy as np
import torch


class RandomState:
    """torch.distributed.checkpoint saves and restores any object with these two methods."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def state_dict(self) -> dict[str, Any]:
        # Plain numbers and tensors, so that loading has to unpickle no class.
        kind, keys, *rest = np.random.get_state(legacy=True)
        state = {
            "python": random.getstate(),
            "numpy": (kind, np.asarray(keys).tolist(), *rest),
            "torch": torch.get_rng_state(),
        }
        if self.device.type == "cuda":  # dropout on a GPU draws on this one
            state["cuda"] = torch.cuda.get_rng_state(self.device)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda"], self.device)
