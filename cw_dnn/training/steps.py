"""What the papers' networks need of a device for a training step."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def for_steps(forward: Callable[[Tensor], Tensor], device: torch.device, bfloat16: bool) -> Callable[[Tensor], Tensor]:
    """Return a network's function in the precision to train in. On a GPU it is compiled, as memory limits it there."""
    forward = torch.compile(forward, dynamic=False) if device.type == "cuda" else forward
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16)(forward)


def noise_on(device: torch.device, rng: np.random.Generator, *shape: int) -> Tensor:
    """Return complex Gaussian noise of unit power."""
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    return torch.view_as_complex(torch.empty(*shape, 2, device=device).normal_(0, math.sqrt(0.5), generator=generator))
