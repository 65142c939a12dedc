"""Estimating the noise level of each SFT and bin from the data themselves."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from cw_dnn.conditioning.clicks import subtract_clicks
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra

WINDOW_HZ, WINDOW_BINS = 0.14, 256  # each SFT's level comes from the wider of these, if the files have it
SHAPE_HZ = 0.056  # narrower features are left in the data, since they may be signals
_CLIP = 6.0  # power above this many times the level counts as only this much
_CLIPPED_MEAN = 1 - math.exp(-_CLIP)  # of unit exponential power
_ALWAYS_FITTED, _MOST_FITTED = 2, 4  # orders of the polynomial in the log of the spectrum
_CLEAR_SIGMAS = 2.5  # from which anything else is taken for structure
_POOR_FIT = 0.5  # in chi-squared for each bin
_MOST_PASSES = 6  # clipping hides part of an error from each


@dataclass(frozen=True, eq=False)
class Whitened:
    spectra: Spectra  # unit mean noise power; zero in unusable SFTs
    timestamps: Timestamps
    log_level: NDArray[np.float64]  # (sft,): log of the noise power divided out; NaN in unusable SFTs
    log_shape: NDArray[np.float64]  # (detector, bin): added to that

    @property
    def usable(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.log_level)

    @property
    def width(self) -> int:
        return self.log_shape.shape[1]

    def rows(self, detector: int) -> NDArray[np.int64]:
        """Return a detector's usable SFTs."""
        return np.flatnonzero((self.timestamps.detector_index == detector) & self.usable)

    def holding(self, bins: NDArray[np.complex64]) -> "Whitened":
        """Return other whitened bins, with the same estimate of the noise."""
        return replace(self, spectra=Spectra(bins, self.spectra.first_bin))

    def after(self, first: "Whitened") -> "Whitened":
        """For data that had been whitened before, count the noise that was divided out then."""
        return replace(self, log_level=first.log_level + self.log_level, log_shape=first.log_shape + self.log_shape)

    def _noise_to(self, exponent: float) -> NDArray[np.float32]:
        by_sft = np.nan_to_num(np.exp(exponent * self.log_level))[:, None]
        return (by_sft * np.exp(exponent * self.log_shape)[self.timestamps.detector_index]).astype(np.float32)

    def scaled(self, raw: NDArray[np.complex64]) -> NDArray[np.complex64]:
        """Divide other bins by the same noise."""
        return raw * self._noise_to(-0.5)

    def unscaled(self) -> NDArray[np.complex64]:
        """Return these bins in units of strain."""
        return self.spectra.bins * self._noise_to(0.5)

    def columns(self, band: Band) -> slice:
        """Return the bins that hold some frequencies, or else the nearest."""
        ends = np.rint(np.array(band) * self.timestamps.timebase_s) - self.spectra.first_bin
        low, high = np.clip(ends, 0, self.width - 1).astype(int).tolist()
        return slice(low, high + 1)

    def log_noise(self, columns: slice) -> NDArray[np.float64]:
        """Return the log of each SFT's noise power in some bins."""
        return self.log_level + self.log_shape[:, columns].mean(1)[self.timestamps.detector_index]

    def sqrt_sn(self, band: Band) -> NDArray[np.float64]:
        """Return each SFT's amplitude spectral density in a band."""
        return np.exp(self.log_noise(self.columns(band)) / 2) * math.sqrt(2 / self.timestamps.timebase_s)


def noise_window(bins: range, timebase_s: float) -> range:
    """Return the bins whose noise is estimated together with `bins`."""
    extra = max(WINDOW_BINS, round(WINDOW_HZ * timebase_s), len(bins)) - len(bins)
    return range(bins.start - extra // 2, bins.stop + extra - extra // 2)


def power_of(bins: NDArray[np.complex64]) -> NDArray[np.float32]:
    return bins.real**2 + bins.imag**2


def _clipped_mean(power: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    return np.minimum(power, _CLIP).mean(axis) / _CLIPPED_MEAN


@lru_cache(8)
def polynomials(count: int, terms: int) -> NDArray[np.float64]:
    """Return (bin, order), orthonormal."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, count), terms, increasing=True))[0]


def _log_shape(log_mean: NDArray[np.float64], count: int, width: int) -> NDArray[np.float64]:
    """Smooth the log of the mean power of `count` SFTs, over `width` bins.

    A threshold of 50 turns an error of 1% in power into 30% in false alarms. So a curvature too slight to be seen
    is fitted all the same, while finer structure must stand clear of the error, lest noise pass for it.
    """
    scatter, basis = count**-0.5, polynomials(len(log_mean), _MOST_FITTED + 1)
    median = median_filter(log_mean, width, mode="nearest")  # noisy, but it follows the steepest flank
    terms = (median + np.clip(log_mean - median, -3 * scatter, 3 * scatter)) @ basis
    terms[_ALWAYS_FITTED + 1 :] *= np.abs(terms[_ALWAYS_FITTED + 1 :]) > _CLEAR_SIGMAS * scatter
    curve = basis @ terms
    rest = median_filter(log_mean - curve, width, mode="reflect")
    error = 1.25 * scatter / math.sqrt(width)
    smooth = curve + rest * np.maximum(0, 1 - (_CLEAR_SIGMAS * error) ** 2 / (rest**2 + 1e-30))
    misfit, median_misfit = (np.minimum((log_mean - each) ** 2 * count, 9).mean() for each in (smooth, median))
    return median if misfit > median_misfit + _POOR_FIT else smooth


def _level_and_shape(power: NDArray[np.float32], width: int) -> tuple[NDArray, NDArray]:
    """Fit one detector's power as a level for each SFT times a spectrum."""
    log_power = np.log(power) + np.float32(np.euler_gamma)
    level = np.exp(log_power.mean(1))
    log_shape = median_filter(log_power.mean(0, dtype=float) - log_power.mean(), width, mode="reflect")
    power = (power / level[:, None] / np.exp(log_shape).astype(np.float32)).astype(np.float32, copy=False)
    for _ in range(_MOST_PASSES):
        change = _log_shape(log_shape + np.log(_clipped_mean(power, 0)), len(power), width) - log_shape
        power /= np.exp(change).astype(np.float32)
        correction = _clipped_mean(power, 1)
        power /= correction[:, None]
        level, log_shape = level * correction, log_shape + change
        if np.abs(change).max() < max(0.2, 1.5 / math.sqrt(len(power))) and abs(np.log(correction).mean()) < 0.03:
            break
    typical = np.median(log_shape)
    return level * np.exp(typical), np.exp(log_shape - typical)


def _flattened(spectra: Spectra, timestamps: Timestamps) -> Whitened:
    with np.errstate(all="ignore"):
        scale = np.abs(spectra.bins.view(np.float32)).mean(1)  # raw strain underflows when squared
        bins = (spectra.bins.view(np.float32) * (1 / scale)[:, None]).view(np.complex64)
        power = power_of(bins)
    usable = power.min(1) > 0
    level = np.full(len(bins), np.nan, np.float32)
    bins[~usable] = 0
    width = min(max(15, round(SHAPE_HZ * timestamps.timebase_s)), bins.shape[1] - 1) | 1
    shape = np.ones((len(timestamps.detectors), bins.shape[1]), np.float32)
    for detector, own in enumerate(timestamps.by_detector):
        if len(rows := own.start + np.flatnonzero(usable[own])):
            level[rows], shape[detector] = _level_and_shape(power[rows], width)
            bins[own].view(np.float32)[:] *= np.outer(
                np.nan_to_num(level[own] ** -0.5), shape[detector].repeat(2) ** -0.5
            )
    log_level = np.log(level * scale.astype(float) ** 2)
    return Whitened(Spectra(bins, spectra.first_bin), timestamps, log_level, np.log(shape, dtype=float))


def whiten(spectra: Spectra, timestamps: Timestamps) -> Whitened:
    """Subtract clicks, and divide out a level for each SFT times a smooth spectrum for each detector.

    An SFT with a NaN or zero bin is unusable.
    """
    first = _flattened(spectra, timestamps)
    if not subtract_clicks(first.spectra.bins):
        return first
    return _flattened(first.spectra, timestamps).after(first)
