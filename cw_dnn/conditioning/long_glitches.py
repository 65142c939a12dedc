"""Finding and subtracting long glitches over days: tones of one frequency that swell and fade once, in one detector.

A source comes back every day, and a transient one starts sharply. So neither has the shape of a lone bell.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import fft
from scipy.special import gammainccinv

from cw_dnn.conditioning.narrowband import excess_energy, widened
from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.conditioning.whiten import Whitened, power_of
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import BandSeries, Sampling, Spectra, fast_length

_WIDTHS_S = (100.0, 1.4e4)  # the least and the greatest standard deviation of a bell
_TRIED_S, _STEP, _FRAME = (400.0, 1600.0, 6400.0), 1.5, 4.5  # the last two are in widths
_NOTICED, _LEAST = 5.0, 8.0  # a bell's energy before and after its fit, beyond the log of the trials
_FIT_BINS, _FIT_STEPS, _OWN_BINS = 64, 10, 3
_PIECES, _MISFIT_CHANCE, _MISFIT_SHARE = 12, 0.003, 0.01  # of the chi-squared test of its shape
_AROUND_S, _SIGMAS = 1.3e5, 3.5  # within which its bins must hold nothing else
_ELSEWHERE = 7.0  # the most energy that another detector may have in the same bell
_MARGIN_BINS, _MOST_REFUSED, _MOST_PASSES = 20, 4, 3

IsSource = Callable[[Whitened, slice, float], bool]  # whether one accounts for some bins better than a bell's energy


class Bell(NamedTuple):
    time_s: float  # from the middle of the span
    width_s: float
    freq_hz: float

    def in_widths(self, time_s: NDArray) -> NDArray[np.float64]:
        return (time_s - self.time_s) / self.width_s

    def at(self, time_s: NDArray, heterodyne_hz: float) -> NDArray[np.complex128]:
        return np.exp(-(self.in_widths(time_s) ** 2) / 2 + 2j * np.pi * (self.freq_hz - heterodyne_hz) * time_s)


def _fitted(bell: Bell, series: BandSeries, sampling: Sampling, detector: int) -> Bell:
    """Take Gauss-Newton steps in the first two terms of its exponent."""
    times_s, variances = sampling.time_s, sampling.sample_weight[detector]
    for _ in range(_FIT_STEPS):
        near = slice(*np.searchsorted(times_s, bell.time_s + 4 * bell.width_s * np.array([-1, 1])))
        shape, powers = bell.at(times_s[near], series.heterodyne_hz), np.vander(bell.in_widths(times_s[near]), 3)
        gram = powers.T * (variances[near] * np.abs(shape) ** 2) @ powers
        square, slope, size = np.linalg.lstsq(gram, series.samples[detector, near] * shape.conj() @ powers)[0]
        if not size:
            break
        narrowing, shift = 1 - 2 * np.clip((square / size).real, -0.7, 0.25), slope / max(abs(slope), abs(size))
        shift *= abs(size) / size
        bell = Bell(
            np.clip(bell.time_s + bell.width_s * shift.real / narrowing, times_s[0], times_s[-1]),
            np.clip(bell.width_s / math.sqrt(narrowing), *_WIDTHS_S),
            bell.freq_hz + shift.imag / (2 * np.pi * bell.width_s),
        )
    return bell


def _keeps_its_shape(
    bell: Bell, left: NDArray, series: BandSeries, sampling: Sampling, detector: int, energy: float
) -> bool:
    """Say whether what a fit has left is noise, at its frequency, in each of some pieces of it."""
    time_s = sampling.time_s
    piece = np.floor((bell.in_widths(time_s) / 6 + 0.5) * _PIECES).astype(int).clip(-1, _PIECES) + 1
    still = left * np.exp(-2j * np.pi * (bell.freq_hz - series.heterodyne_hz) * time_s)
    real, imaginary, variance = (
        np.bincount(piece, each, _PIECES + 2) for each in (still.real, still.imag, sampling.sample_weight[detector])
    )
    misfit = ((real**2 + imaginary**2)[variance > 0] / variance[variance > 0]).sum()
    return bool(misfit < gammainccinv(max((variance > 0).sum() - 2, 1), _MISFIT_CHANCE) + _MISFIT_SHARE * energy)


def _rebuilder(timestamps: Timestamps, bins: int) -> Rebuilder:
    length = math.ceil(timestamps.span_s / timestamps.timebase_s * bins) + 1
    return Rebuilder(Sampling(timestamps, np.ones(len(timestamps)), bins, length))


class LongGlitches:
    """For bands whose signals reach over at most `count` bins. Threads may share one."""

    def __init__(self, timestamps: Timestamps, spread: float, count: int) -> None:
        """`spread` is that of the SFTs' windows."""
        self.timestamps, self._spread = timestamps, spread
        self._wide = _rebuilder(timestamps, fast_length(count + 2 * _MARGIN_BINS))
        self._narrow = _rebuilder(timestamps, _FIT_BINS)
        # A faint bell matters less to a longer span, and trying it against a source costs more.
        self._trials = math.log(self._wide.sampling.length * max(timestamps.span_s / _AROUND_S, 1) ** 2)

    def _noticed(self, white: Whitened, reach: slice) -> Iterator[tuple[float, int, Bell]]:
        """Yield the energy, the detector and the place of the loudest bell at each width and frequency."""
        series = self._wide(white.spectra, white.spectra.first_bin + reach.start - _MARGIN_BINS)
        step_s, start_s = self._wide.sampling.step_s, self._wide.sampling.time_s[0]
        for width_s in _TRIED_S:
            size, hop = fast_length(_FRAME * width_s / step_s), math.ceil(_STEP * width_s / step_s)
            envelope = np.exp(-(((np.arange(size) - size // 2) * step_s / width_s) ** 2) / 2).astype(np.float32)
            frames = sliding_window_view(np.pad(series.samples, ((0, 0), (size // 2, size))), size, 1)[:, ::hop]
            energy = power_of(fft(frames * (envelope / np.linalg.norm(envelope)), overwrite_x=True))
            loudest = energy.max(1)
            for detector, at in zip(*np.nonzero(loudest > (self._trials + _NOTICED) * self._spread), strict=True):
                time_s = start_s + energy[detector, :, at].argmax() * hop * step_s
                yield loudest[detector, at], detector, Bell(time_s, width_s, series.heterodyne_hz + at / size / step_s)

    def _bins(self, bell: Bell, white: Whitened) -> slice:
        timebase_s = self.timestamps.timebase_s
        at = round(bell.freq_hz * timebase_s) - white.spectra.first_bin
        return widened(slice(at, at + 1), _OWN_BINS + round(timebase_s / bell.width_s / 2))

    def _is_alone(self, bell: Bell, without: Whitened, detector: int, energy: float) -> bool:
        rows = without.rows(detector)
        rows = rows[np.abs(self.timestamps.offset_s[rows] - self.timestamps.span_s / 2 - bell.time_s) < _AROUND_S]
        left, error = excess_energy(without, rows, self._bins(bell, without), self._spread)
        return left < _SIGMAS * error + _MISFIT_SHARE * energy

    def _subtracted(self, white: Whitened, detector: int, bell: Bell) -> tuple[Whitened, Bell, float] | None:
        """Return the data without a bell, its fit and its energy, unless it is faint or fails a test."""
        first_bin = round(bell.freq_hz * self.timestamps.timebase_s) - _FIT_BINS // 2
        weight = np.nan_to_num(np.exp(np.nanmedian(white.log_level) - white.log_level))
        rebuild = self._narrow.reweighted(weight)
        series, sampling = rebuild(white.spectra, first_bin), rebuild.sampling
        bell = _fitted(bell, series, sampling, detector)
        shape, variance = bell.at(sampling.time_s, series.heterodyne_hz), sampling.sample_weight
        output, norm = series.samples @ shape.conj(), np.maximum(variance @ np.abs(shape) ** 2, 1e-30)
        energies, samples = np.abs(output) ** 2 / norm / self._spread, np.zeros_like(series.samples)
        samples[detector], energy = output[detector] / norm[detector] * shape, float(energies[detector])
        is_shared = np.delete(energies, detector).max(initial=0) > _ELSEWHERE
        if is_shared or energy < self._trials + _LEAST or bell.width_s == _WIDTHS_S[0]:
            return None
        left = series.samples[detector] - variance[detector] * samples[detector]
        without = Spectra(white.spectra.bins.copy(), white.spectra.first_bin)
        part = without.cut(range(first_bin, first_bin + _FIT_BINS))
        glitch = self._narrow.inverse(samples, first_bin, np.sqrt(weight)[:, None])
        part.bins[:] -= glitch.cut(range(part.first_bin, part.first_bin + part.bins.shape[1])).bins
        cleaned = white.holding(without.bins)
        is_bell = _keeps_its_shape(bell, left, series, sampling, detector, energy)
        return (cleaned, bell, energy) if is_bell and self._is_alone(bell, cleaned, detector, energy) else None

    def without(self, white: Whitened, reach: slice, is_source: IsSource) -> Whitened:
        """A bell hides fainter ones at its frequency, so they are sought again once it is gone."""
        for _ in range(_MOST_PASSES):
            before, white = white, self._pass(white, reach, is_source)
            if white is before:
                break
        return white

    def _pass(self, white: Whitened, reach: slice, is_source: IsSource) -> Whitened:
        done, refusals = np.zeros(white.log_shape.shape, bool), 0  # (detector, bin)
        for _, detector, bell in sorted(self._noticed(white, reach), reverse=True):
            if done[detector, widened(self._bins(bell, white), -_OWN_BINS)].any():
                continue
            taken = self._subtracted(white, detector, bell)
            done[detector, self._bins(taken[1] if taken else bell, white)] = True
            if taken and not is_source(white, self._bins(taken[1], white), taken[2]):
                white = taken[0]
            elif (refusals := refusals + 1) == _MOST_REFUSED:
                break
        return white
