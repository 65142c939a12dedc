"""Turning down lines in the spectrum of a whole run, which resolves them thousands of times more finely than an SFT.

A line stays put at the detector, while a source sweeps across it in hours or days. So a source loses next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import fft, ifft, next_fast_len
from scipy.special import gammainccinv

from cw_dnn.conditioning.whiten import power_of
from cw_dnn.data.series import Sampling

_CHANCE = 1e-4  # that Gaussian noise passes for a line, at one width in one detector
_WIDEST_BINS = 32  # of the SFTs. The whitening follows anything wider
_MOST_PASSES = 5  # the gaps hide a part of a line from each
_STEADY_HZ = 1e-6  # no source keeps half of its power within this, unless it is within a degree of the ecliptic's pole
_PADDING = 4  # with which a tone's peak is at most 5% low
_OVERSHOOT = 1.5  # the most of its estimate that is subtracted from a sample, however great its weight
_LEVEL_SIGMAS, _FURTHEST_LEVEL = 4.0, 0.05


class FineLines(NamedTuple):
    samples: NDArray[np.complex64]  # without the lines
    removed: NDArray[np.float64]  # (detector, SFT bin): the energy, in units of F, of those no wider than a bin
    noise: NDArray[np.float64]  # (detector, SFT bin): the power that is left, where that is clearly below 1


def _spectrum(samples: NDArray[np.complex64], weight: NDArray, padding: int = 1) -> NDArray[np.complex64]:
    """Noise has unit power in it."""
    scale = np.float32(weight.sum(dtype=float) ** -0.5)
    return fft(samples * scale, next_fast_len(padding * len(samples), real=True))


def _by_bin(values: NDArray, bins: int, combine: np.ufunc = np.add) -> NDArray[np.float64]:
    """Gather a fine spectrum into the nearest of the SFTs' bins."""
    edges = np.ceil(np.maximum(np.arange(bins) - 0.5, 0) * len(values) / bins).astype(int)
    return combine.reduceat(values, edges).astype(float)


def _in_pairs(values: NDArray) -> NDArray:
    return values[:-1:2] + values[1::2]


def _gain(power: NDArray[np.float32], per_bin: float, correlated: float) -> tuple[NDArray, NDArray] | None:
    """Return a gain of one over the power wherever a run of that is beyond noise, and the same for narrow runs.

    `correlated` is how many neighbouring values the gaps tie together.
    """
    gain, narrow, sums, width = None, None, power.copy(), 1
    while width <= _WIDEST_BINS * per_bin / 2 and len(sums) > 4:
        for step in (1, 2) if width == 1 else (2,):  # runs of single values, then of overlapping pairs
            terms = max(step * width / correlated, 1)
            runs = sums if step == 1 else sums[:-1] + sums[1:]
            limit = gammainccinv(terms, _CHANCE / len(runs)) / terms * step * width
            if len(loud := np.flatnonzero(runs > limit)):
                loud = np.unique(loud[:, None] + np.arange(step))
                gain = np.ones(len(power), np.float32) if gain is None else gain
                factor = np.minimum(width / sums[loud], 1)
                gain[: len(sums) * width].reshape(-1, width)[loud] *= factor[:, None]
                sums[loud] *= factor
        if narrow is None and 4 * width > per_bin:
            narrow = np.ones(len(power), np.float32) if gain is None else gain.copy()
        sums, width = _in_pairs(sums), 2 * width
    return None if gain is None else (gain, gain if narrow is None else narrow)


def _level(mean: NDArray[np.float64], error: float) -> float:
    """Return the mean power of the bins, leaving out those that are empty or that have lost a line."""
    usual = mean[np.abs(mean - 1) < _FURTHEST_LEVEL + _LEVEL_SIGMAS * error]
    if not len(usual):
        return 1.0
    middle = np.quantile(usual, 0.5, method="nearest")
    return float(usual[np.abs(usual - middle) < _LEVEL_SIGMAS * error].mean())


def without_fine_lines(samples: NDArray[np.complex64], sampling: Sampling, spread: float) -> FineLines:
    """Also scale each detector so that its noise has just the power that its weights say.

    A sum over a thousand segments would mistake an error of 3% in that for a standard deviation of signal.
    `spread` is that of the SFTs' windows.
    """
    samples, removed = samples.copy(), np.zeros((len(samples), sampling.bins))
    noise = np.ones_like(removed)
    for own, weight, taken, left in zip(samples, sampling.sample_weight, removed, noise, strict=True):
        if not weight.any():
            continue
        typical = float(np.square(weight).sum(dtype=float) / weight.sum(dtype=float))
        for _ in range(_MOST_PASSES):
            spectrum = _spectrum(own, weight)
            power = power_of(spectrum)
            correlated = spread * typical * len(spectrum) / weight.sum(dtype=float)
            mean = _by_bin(power, sampling.bins) / _by_bin(np.ones_like(power), sampling.bins)
            level = _level(mean, error := math.sqrt(correlated * sampling.bins / len(power)))
            left[:] = np.where(mean / level < 1 - _LEVEL_SIGMAS * error, mean / level, 1)
            own *= np.float32(level**-0.5)
            power /= np.float32(level)
            if (gains := _gain(power, len(power) / sampling.bins, correlated)) is None:
                break
            taken += _by_bin((power - 1) * (gains[1] < 1), sampling.bins) * spread / correlated
            lines = ifft(spectrum * (1 - gains[0]))[: len(own)]
            own -= (
                lines * np.minimum(weight / typical, _OVERSHOOT) * np.float32((weight.sum(dtype=float) / level) ** 0.5)
            )
    return FineLines(samples, removed, noise)


def steady_energies(samples: NDArray[np.complex64], sampling: Sampling) -> NDArray[np.float64]:
    """Return (detector, SFT bin): the most energy that is as good as a pure tone."""
    energies = np.zeros((len(samples), sampling.bins))
    for own, weight, out in zip(samples, sampling.sample_weight, energies, strict=True):
        if weight.any():
            power = power_of(_spectrum(own, weight)).astype(float)
            width = max(round(_STEADY_HZ * len(power) * sampling.step_s), 3)
            running = np.cumsum(np.pad(power - 1, (width // 2 + 1, (width - 1) // 2)))
            within = _by_bin(running[width:] - running[:-width], sampling.bins, np.maximum) * len(own) / len(power)
            peak = _by_bin(power_of(_spectrum(own, weight, _PADDING)), sampling.bins, np.maximum)
            out[:] = np.maximum(
                within * weight.sum(dtype=float) ** 2 / (np.square(weight).sum(dtype=float) * len(own)), peak
            )
    return energies
