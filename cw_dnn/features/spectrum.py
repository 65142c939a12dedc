"""The Fourier transform of a whole span, which is resnet's input."""

import numpy as np
import torch
from jaxtyping import Complex
from torch import Tensor

from cw_dnn.core.series import Sampling


class SpanTransform:
    """Bin k is at k / (length x step) above the heterodyne, with its phase taken in the middle of the span.

    Each detector's noise gets unit mean power.
    """

    def __init__(self, sampling: Sampling, device: torch.device | str = "cpu") -> None:
        cycles = np.arange(sampling.length) * sampling.time_s[0] / (sampling.length * sampling.step_s)
        variance = sampling.sample_weight.sum(1, keepdims=True, dtype=float) + 1e-30
        self._factor = torch.as_tensor(
            (np.exp(-2j * np.pi * cycles) / np.sqrt(variance)).astype(np.complex64), device=device
        )

    def __call__(self, samples: Complex[Tensor, "*batch detector sample"]) -> Complex[Tensor, "*batch detector bin"]:
        return torch.fft.fft(samples) * self._factor
