"""Gaussian noise, and the gaps and drifts of a working detector."""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import Sampling


def complex_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.complex64]:
    """Return independent Gaussian values of unit mean power."""
    return rng.standard_normal((*shape[:-1], 2 * shape[-1]), np.float32).view(np.complex64) * np.float32(0.5**0.5)


def gaussian_noise(rng: np.random.Generator, sampling: Sampling) -> NDArray[np.complex64]:
    """Return the samples of a `BandSeries` that holds only noise."""
    return complex_noise(rng, sampling.sample_weight.shape) * np.sqrt(sampling.sample_weight)


def observing_starts(rng: np.random.Generator, span_s: float, timebase_s: float, duty: float) -> NDArray[np.int64]:
    """Return SFT starts, from zero, packed into locks that last ten hours on average."""
    starts: list[float] = []
    time = 0.0
    while time + timebase_s <= span_s:
        count = 1 + int(rng.exponential(36000) / timebase_s)
        starts.extend(time + timebase_s * np.arange(count))
        time += count * timebase_s + round(rng.exponential(36000 * (1 / duty - 1)))
    return np.array([start for start in starts if start + timebase_s <= span_s], np.int64)


def drifting_level(rng: np.random.Generator, timestamps: Timestamps, scatter: float) -> NDArray[np.float64]:
    """Return each SFT's noise amplitude, around 1. It wanders over hours to weeks, with that scatter in its log."""
    time_s = timestamps.offset_s + 1e6 * timestamps.detector_index  # so that each detector drifts by itself
    periods_s = np.array([2e4, 86400, 3e5, 1.3e6])
    waves = np.sin(2 * np.pi * (time_s[:, None] / periods_s + rng.random(len(periods_s))))
    return np.exp(scatter * waves.sum(1) * np.sqrt(2 / len(periods_s)))
