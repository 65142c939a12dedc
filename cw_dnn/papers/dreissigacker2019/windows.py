"""The network's input: windows that slide along the spectrum of the whole span."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex
from numpy.typing import NDArray
from torch import Tensor

from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries, Sampling

UNMISTAKABLE = 25.0  # noise has this much `window_energy` in fewer than one band in 1e7
_BATCH_BINS = 2**13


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


def window_energy(windows: Tensor) -> Tensor:
    """Return the most power in any half-window, as a normal deviate squared over two: the untrained baseline."""
    half = windows.shape[-1] // 2
    running = torch.nn.functional.pad(torch.view_as_real(windows).square().sum((1, 3)), (1, 0)).double().cumsum(1)
    count = half * windows.shape[1]
    ratio = (running[:, half:] - running[:, :-half]).amax(1) / count
    return (count * (ratio - 1 - ratio.log())).copysign(ratio - 1)


def floor_at_energy(score_windows: Callable[[Tensor], Tensor], windows: Tensor) -> Tensor:
    """Score windows by a network, but by their energy where that is far beyond noise and higher.

    A network may give any answer to a signal much louder than those it was trained on.
    """
    score = score_windows(windows).double()
    energy = window_energy(windows)
    return torch.where(energy > UNMISTAKABLE, torch.maximum(score, energy), score)


@dataclass(frozen=True, eq=False)
class SlidingWindows:
    """Windows overlap by half or a little more, so a signal up to half as wide is whole in one of them."""

    score_windows: Callable[[Tensor], Tensor]  # from (window, detector, bin)
    window: int
    sampling: Sampling
    device: torch.device

    @cached_property
    def _transform(self) -> SpanTransform:
        return SpanTransform(self.sampling, self.device)

    @property
    def bin_hz(self) -> float:
        return 1 / (self.sampling.length * self.sampling.step_s)

    def starts(self, heterodyne_hz: float, occupied: Band) -> np.ndarray:
        """Return the first bin of each window."""
        first, end = (round((edge - heterodyne_hz) / self.bin_hz) for edge in occupied)
        first = min(max(first, 0), self.sampling.length - self.window)
        last = max(first, min(end, self.sampling.length) - self.window)
        return np.linspace(first, last, math.ceil(2 * (last - first) / self.window) + 1).round().astype(int)

    @torch.no_grad()
    def __call__(self, series: BandSeries, occupied: Band) -> tuple[NDArray, NDArray]:
        """Return the scores of separate windows within `occupied`, loudest first, and their middles in Hz."""
        starts = self.starts(series.heterodyne_hz, occupied)
        windows = self._transform(torch.as_tensor(series.samples, device=self.device)).unfold(1, self.window, 1)
        batches = np.array_split(starts, min(len(starts), math.ceil(len(starts) * self.window / _BATCH_BINS / 4)))
        score = torch.cat([self.score_windows(windows[:, batch].transpose(0, 1)) for batch in batches])
        scores = score.double().cpu().numpy()
        kept = thin(starts[:, None].astype(float), scores, 0.9 * self.window, len(starts))
        return scores[kept], series.heterodyne_hz + (starts[kept] + self.window / 2) * self.bin_hz
