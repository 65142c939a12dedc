"""Non-Gaussian disturbances: tones with a Gaussian envelope, from a click to many hours long."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import Sampling

DURATION_S = (10.0, 1e4)  # the envelope's standard deviation, drawn uniformly in its log
SNR = (5.0, 100.0)  # matched-filter signal-to-noise ratio, drawn uniformly in its log
BURST_S = (0.005, 0.2)  # like DURATION_S, for the short bursts of real detectors
RATE_PER_DAY = 1.0  # in each detector and 50 mHz


def log_uniform(rng: np.random.Generator, limits: tuple[float, float], count: int | None = None) -> Any:
    return np.exp(rng.uniform(math.log(limits[0]), math.log(limits[1]), count))


def bursts(
    rng: np.random.Generator, bins: range, timebase_s: float, per_hour: float, snr: float
) -> NDArray[np.complex64]:
    """Return what sine-Gaussians of under a second, each centred in these bins, add to one SFT of unit noise."""
    out = np.zeros(len(bins), np.complex64)
    index = np.arange(len(bins))
    for _ in range(rng.poisson(per_hour * timebase_s / 3600)):
        width = timebase_s / (2 * np.pi * log_uniform(rng, BURST_S))
        envelope = np.exp(-0.5 * ((index - rng.uniform(0, len(bins))) / width) ** 2)
        out += (
            snr
            / np.sqrt(2 * np.sqrt(np.pi) * width)
            * envelope
            * np.exp(2j * np.pi * (rng.random() * index + rng.random()))
        )
    return out


def glitches(
    rng: np.random.Generator, timestamps: Timestamps, bins: int, rate_per_day: float = RATE_PER_DAY
) -> NDArray[np.complex64]:
    """Return (sft, bin), to add to SFTs of unit noise."""
    length = math.ceil(timestamps.span_s / timestamps.timebase_s * bins - 1e-6)
    sampling = Sampling(timestamps, np.ones(len(timestamps)), bins, length)
    time_s, step_s = sampling.time_s, sampling.step_s
    out = np.zeros(sampling.sample_weight.shape, np.complex64)
    for _ in range(rng.poisson(rate_per_day * len(out) * len(time_s) / (86400 * 0.05))):
        width = max(log_uniform(rng, DURATION_S) / step_s, 0.3)
        centre = int(rng.integers(len(time_s)))
        index = np.arange(max(0, centre - int(4 * width)), min(len(time_s), centre + int(4 * width) + 1))
        envelope = np.exp(-0.5 * ((index - centre) / width) ** 2)
        amplitude = log_uniform(rng, SNR) / np.sqrt(2 * (envelope**2).sum())
        wave = np.exp(2j * np.pi * (rng.random() * index + rng.random()))
        out[rng.integers(len(out)), index] += amplitude * envelope * wave
    where = timestamps.detector_index[:, None], sampling.first_sample[:, None] + np.arange(bins)
    return np.fft.fft(out[where], norm="ortho").astype(np.complex64)
