"""Estimating the noise level of each SFT and bin from the data themselves."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.clicks import subtract_clicks

WINDOW_HZ, WINDOW_BINS = 0.14, 256  # each SFT's level comes from the wider of these, if the files have it
SHAPE_HZ = 0.056  # narrower features are left in the data, since they may be signals
_CLIP = 6.0  # power above this many times the level counts as only this much
_CLIPPED_MEAN = 1 - math.exp(-_CLIP)  # of unit exponential power


@dataclass(frozen=True, eq=False)
class Whitened:
    spectra: Spectra  # unit mean noise power; zero in unusable SFTs
    log_level: NDArray[np.float64]  # (sft,): log of the noise power divided out; NaN in unusable SFTs
    log_shape: NDArray[np.float64]  # (bin,): added to that

    @property
    def usable(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.log_level)

    def scaled(self, raw: NDArray[np.complex64]) -> NDArray[np.complex64]:
        """Divide other bins by the same noise."""
        return (raw * np.nan_to_num(np.exp(-(self.log_level[:, None] + self.log_shape) / 2))).astype(np.complex64)

    def sqrt_sn(self, band: Band, timebase_s: float) -> NDArray[np.float64]:
        """Return each SFT's amplitude spectral density in a band."""
        low, high = np.clip(np.array(band) * timebase_s - self.spectra.first_bin, 0, len(self.log_shape) - 1).astype(
            int
        )
        return np.exp((self.log_level + self.log_shape[low : high + 1].mean()) / 2) * math.sqrt(2 / timebase_s)

    def after(self, first: "Whitened") -> "Whitened":
        """Return a second whitening, with the noise that both divided out."""
        return Whitened(self.spectra, first.log_level + self.log_level, first.log_shape + self.log_shape)


def noise_window(bins: range, timebase_s: float) -> range:
    """Return the bins whose noise is estimated together with `bins`."""
    extra = max(WINDOW_BINS, round(WINDOW_HZ * timebase_s), len(bins)) - len(bins)
    return range(bins.start - extra // 2, bins.stop + extra - extra // 2)


def _clipped_mean(power: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    return np.minimum(power, _CLIP).mean(axis) / _CLIPPED_MEAN


def _log_shape(power: NDArray[np.float32], width: int) -> tuple[NDArray[np.float64], float]:
    """Return the spectrum that all SFTs share, and its statistical error.

    It is a slope, plus whatever else stands clear of that error: a threshold of 50 turns an error of
    1% in power into 40% in false alarms, so noise must not pass for structure.
    """
    log_mean = np.log(_clipped_mean(power, 0), dtype=float)
    x = np.linspace(-1, 1, len(log_mean))
    smooth = median_filter(log_mean, width, mode="reflect")
    slope = x * (x @ smooth) / (x @ x)
    rest = median_filter(log_mean - slope, width, mode="reflect")
    rest -= np.median(rest)
    error = 1.25 / math.sqrt(len(power) * width)
    return slope + rest * np.maximum(0, 1 - (2.5 * error) ** 2 / (rest**2 + 1e-30)), error


def _flattened(spectra: Spectra, timebase_s: float) -> Whitened:
    with np.errstate(all="ignore"):
        scale = np.abs(spectra.bins.view(np.float32)).mean(1)  # raw strain underflows when squared
        bins = (spectra.bins.view(np.float32) * (1 / scale)[:, None]).view(np.complex64)
        squares = np.square(bins.view(np.float32))
        power = squares[:, ::2] + squares[:, 1::2]
        log_level = np.log(power).mean(1) + np.float32(np.euler_gamma)
    usable = np.isfinite(log_level)
    if not usable.all():
        bins[~usable], power = 0, power[usable]
    level, shape = np.exp(log_level[usable]), np.ones(bins.shape[1], np.float32)
    if usable.any():
        power /= level[:, None]
        width = min(max(15, round(SHAPE_HZ * timebase_s)), bins.shape[1] - 1) | 1
        for _ in range(6):  # clipping hides part of a steep spectrum from each pass
            log_shape, error = _log_shape(power, width)
            factor = np.exp(log_shape).astype(np.float32)
            power /= factor
            correction = _clipped_mean(power, 1)
            power /= correction[:, None]
            level, shape = level * correction, shape * factor
            if np.abs(log_shape).max() < max(0.1, 4 * error) and abs(np.log(correction).mean()) < 0.03:
                break
    levels = np.full(len(bins), np.nan)
    levels[usable] = level
    bins.view(np.float32)[:] *= np.nan_to_num(levels**-0.5).astype(np.float32)[:, None] * shape.repeat(2) ** -0.5
    with np.errstate(all="ignore"):
        log_levels = np.log(levels * scale.astype(float) ** 2 * np.median(shape))
    return Whitened(Spectra(bins, spectra.first_bin), log_levels, np.log(shape / np.median(shape), dtype=float))


def whiten(spectra: Spectra, timebase_s: float) -> Whitened:
    """Subtract clicks, and divide out a level for each SFT times a smooth spectrum.

    An SFT with a NaN or zero bin is unusable.
    """
    white = _flattened(spectra, timebase_s)
    return _flattened(white.spectra, timebase_s).after(white) if subtract_clicks(white.spectra.bins) else white


def noise_weights(log_level: NDArray[np.float64], detector_index: NDArray, bins: int) -> NDArray[np.float64]:
    """Turn noise levels, each estimated from `bins` bins, into weights. NaN gives zero.

    The weights are rounded, more coarsely than the estimates scatter. That costs under 1% of the
    signal power, and lets data sets with steady noise share one calibration.
    """
    step = math.log(2) / (2 if bins > 900 else 1)
    usable = np.isfinite(log_level)
    detectors = np.unique(detector_index[usable])
    typical = np.zeros(detector_index.max() + 1)
    typical[detectors] = [np.median(log_level[usable & (detector_index == index)]) for index in detectors]
    steps = np.round((log_level - typical[detector_index]) / step) * step
    steps += np.round((typical - typical[detectors].min())[detector_index] / (step / 2)) * (step / 2)
    return np.where(usable, np.exp(-np.clip(steps, -20, 40)), 0.0)
