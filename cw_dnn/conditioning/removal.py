"""Subtracting lines from one band of SFTs over days.

A line adds the same pattern of bins to every SFT, each time with its own amplitude. It is taken out by projecting the
bins off that series of amplitudes, which needs no knowledge of the SFTs' window. A steady line's series is a pure tone,
whose removal costs a source next to nothing. A wandering line's few series are found from the data, and take with them
whatever else is in those bins of that detector.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, median_filter

from cw_dnn.conditioning.narrowband import Feature, widened
from cw_dnn.conditioning.whiten import Whitened, polynomials, power_of, whiten
from cw_dnn.data.series import Spectra

_OWN_BINS = 4  # on each side of a line; beyond them its leakage falls smoothly
_LOUD = 3.0  # energy for each SFT from which a line's leakage is seen far around it
_BRIEF_SHARE, _BRIEF_S = 0.4, 86400.0  # the most of a detector's SFTs, and of time, that a transient takes
_BRIEF_SIGMAS = 5.0
_DRIFTING_TONE, _AMPLITUDE_S = 500.0, 1800.0  # energy from which a drift in amplitude is fitted, and how smoothly
_LEAKAGE_TERMS, _LEAKAGE_SIGMAS = 6, 5.0  # of a polynomial over the bins
_PRECISE_TONE = 1e4  # energy from which the error in a tone's frequency would leave something to be found


class Removal(NamedTuple):
    feature: Feature
    series: NDArray[np.complex128]  # (sft, component): amplitudes before whitening; zero in other detectors
    is_tone: bool
    fitted: slice = slice(0, 0)  # the bins in which its series were found. Anything loud there may be among them

    @property
    def blanks(self) -> bool:
        """Whether a source in the same bins is lost from this detector."""
        return not self.is_tone and self.series.size > 0


def _in_all_rows(white: Whitened, rows: NDArray, series: NDArray) -> NDArray[np.complex128]:
    whole = np.zeros((len(white.log_level), series.shape[1]), complex)
    whole[rows] = series
    return whole


def _amplitude(white: Whitened, feature: Feature, tone: NDArray) -> NDArray[np.float64]:
    """Return how the size of a line of steady phase changes over hours."""
    rows, timebase_s = white.rows(feature.detector), white.timestamps.timebase_s
    root = np.exp((white.log_level[rows].min() - white.log_level[rows]) / 2)
    at = round(feature.tone_hz * timebase_s) - white.spectra.first_bin
    near = white.spectra.bins[rows, widened(slice(at, at + 1), 1)] * (root * tone.conj())[:, None]
    weighted, memory = (near @ near.sum(0).conj()).real, _AMPLITUDE_S / timebase_s
    size = gaussian_filter1d(weighted, memory) / gaussian_filter1d(root**2, memory)
    return size / np.abs(size).mean()


def steady_line(white: Whitened, feature: Feature) -> Removal:
    rows, timestamps = white.rows(feature.detector), white.timestamps
    tone = np.exp(2j * np.pi * feature.tone_hz * timestamps.offset_s[rows])
    if feature.tone_energy > _DRIFTING_TONE:
        tone = tone * _amplitude(white, feature, tone)
    series = [tone, tone * timestamps.offset_s[rows] / timestamps.span_s][: 1 + (feature.tone_energy > _PRECISE_TONE)]
    return Removal(feature, _in_all_rows(white, rows, np.column_stack(series)), True)


def wandering_line(white: Whitened, feature: Feature, spread: float) -> Removal:
    """A low, broad bump in the noise has no series at all."""
    rows = white.rows(feature.detector)
    fitted = widened(feature.bins, 8 if feature.energy > _LOUD * len(rows) else 1)
    near = white.spectra.bins[rows, fitted]
    series, sizes, _ = np.linalg.svd(near, full_matrices=False)
    noise = 1.1 * spread * sum(np.sqrt(near.shape)) ** 2  # the greatest squared singular value that it has
    if len(sizes) > 8:  # the noise itself may be higher in these bins
        noise *= max(np.median(sizes) ** 2 / max(near.shape), 1)
    count = int((sizes**2 > max(noise, 1e-3 * sizes[0] ** 2)).sum())
    if count or feature.bins.stop - feature.bins.start <= 3:
        count += 1  # the next may be lost in the noise here, and still be coherent
    level = np.exp((white.log_level[rows] - white.log_level[rows].min()) / 2)
    return Removal(feature, _in_all_rows(white, rows, series[:, :count] * level[:, None]), False, fitted)


def without_transient(white: Whitened, feature: Feature) -> tuple[Whitened, float] | None:
    """Turn a feature down to the level of the noise while it lasts. Return None unless that is briefly.

    The number is the F that it would give a lasting source of typical antenna pattern, if its phase were matched.
    """
    rows = white.rows(feature.detector)
    power = power_of(white.spectra.bins)
    near = power[rows, widened(feature.bins, 2)]
    excess = (near - 1).sum(1, dtype=float)
    error = math.sqrt(near.shape[1])
    running = np.r_[0, np.cumsum(excess - error)]
    end = int((running - np.minimum.accumulate(running)).argmax())
    run = slice(int(running[: end + 1].argmin()), end)  # the one with the most beyond the noise's scatter
    if not (0 < len(rows[run]) < _BRIEF_SHARE * len(rows)) or np.ptp(white.timestamps.offset_s[rows[run]]) > _BRIEF_S:
        return None
    if excess[run].sum() < max(
        0.6 * excess.sum(), 0.5 * feature.energy, _BRIEF_SIGMAS * error * math.sqrt(len(rows[run]))
    ):
        return None
    cells = rows[run], widened(feature.bins, 2 + round(math.sqrt(excess[run].max()) / np.pi))
    bins = white.spectra.bins.copy()
    bins[cells] /= np.sqrt(np.maximum(power[cells], 1))
    weight = np.exp(white.log_level[rows].min() - white.log_level[rows])
    return white.holding(bins), float(np.sqrt(weight * np.maximum(excess, 0))[run].sum() ** 2 / weight.sum())


def without_leakage(white: Whitened) -> Whitened | None:
    """Turn down to the noise what leaks in from strong lines beyond the window, if any. It is smooth over the bins."""
    bins, basis = white.spectra.bins, polynomials(white.width, _LEAKAGE_TERMS).astype(np.complex64)
    for rows in filter(len, map(white.rows, range(len(white.log_shape)))):
        terms = bins[rows] @ basis
        mean = power_of(terms).mean(0)
        if mean.max() > 1 + _LEAKAGE_SIGMAS / math.sqrt(len(rows)) + _LEAKAGE_SIGMAS**2 / (3 * len(rows)):
            bins = bins.copy()
            bins[rows] -= terms * (1 - np.maximum(mean, 1) ** -0.5) @ basis.T
    if bins is white.spectra.bins:
        return None
    return whiten(Spectra(white.holding(bins).unscaled(), white.spectra.first_bin), white.timestamps)


def _fitted(data: NDArray[np.complex64], noise: Whitened, removals: list[Removal]) -> NDArray[np.complex64]:
    """Fit all of a detector's lines at once, weighting the SFTs by that estimate of their noise.

    Away from the lines only their smooth leakage is taken, so a source there keeps its power.
    """
    lines = np.zeros_like(data)
    for detector in {each.feature.detector for each in removals if each.series.size}:
        rows = noise.rows(detector)
        own = [each for each in removals if each.feature.detector == detector]
        level = np.exp(noise.log_level[rows] / 2)[:, None]
        series = np.hstack([each.series[rows] for each in own]) * (level.min() / level)
        basis = np.linalg.qr(series)[0]
        pattern = basis.conj().T @ (data[rows] / level)
        real, imaginary = (
            np.array([median_filter(row, 2 * _OWN_BINS + 1, mode="nearest") for row in part])
            for part in (pattern.real, pattern.imag)
        )
        fitted = real + 1j * imaginary
        for each in own:
            near = widened(each.feature.bins, _OWN_BINS)
            fitted[:, near] = pattern[:, near]
        lines[rows] = basis @ fitted * level
    return lines


def refitted(white: Whitened, lines: NDArray | float, removals: list[Removal]) -> tuple[Whitened, NDArray]:
    """Put back the `lines` subtracted so far, subtract them all, and estimate afresh the noise that they had raised.

    Return the data without them, and the lines in units of strain.
    """
    data = white.unscaled() + lines
    lines = _fitted(data, white, removals)
    white = whiten(Spectra(data - lines, white.spectra.first_bin), white.timestamps)
    raised = np.zeros_like(white.log_shape)
    for feature in (each.feature for each in removals if not each.series.size):
        cells = len(white.rows(feature.detector)) * (feature.bins.stop - feature.bins.start)
        raised[feature.detector, feature.bins] += np.log1p(feature.energy / cells)
    white.spectra.bins[:] *= np.exp(-raised / 2).astype(np.float32)[white.timestamps.detector_index]
    return replace(white, log_shape=white.log_shape + raised), lines
