"""What the SFTs hold along one source's track: that source, or a line that wanders the same way?

Over a day, a line that wanders slowly often has the phase of some source. But its amplitude is constant, where a
source's follows the antenna pattern.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.records import Doppler
from cw_dnn.signal.antenna import pattern_basis
from cw_dnn.signal.sweep import LEAKAGE_BINS
from cw_dnn.signal.tones import Tones

_MEMORY_S = 2700.0  # over which a line's phase is taken to hold, beside the track's
# The energy by which a source must beat a line, at two frequencies, and the share of its own that it need not.
# Over 1e5 s, these take 0.2% of the sources at D90 for lines, and four in five of the lines that pass for sources.
_LINE_FAVOUR, _FAVOUR_HZ, _MODEL_ERROR = (1.0, 2.0), (20.0, 60.0), 0.005
_GLITCH_SHARE, _GLITCH_PRICE = 0.25, 4.0  # the most SFTs that a glitch takes, and the log of the places it may have
_ORDER_PRICES, _FIT_STEPS = {2: 1.0, 3: 2.5, 4: 3.7, 5: 4.9}, 5  # what a polynomial phase of each order gains by chance
_UNUSED_WEIGHT = 0.01  # beside the median, below which an SFT is left out
_MISFIT_SIGMAS, _MISFIT_SHARE = 3.0, 0.01
_DRIFTING = 0.85  # the least share of a line's energy that a constant amplitude fits
_CONFIRMING = 0.15  # the share of a source's energy beyond its best detector


class AlongTrack(NamedTuple):
    """Energies, in units of F."""

    source: float
    line: float  # of the best disturbance, with the benefit of the doubt: a line that wanders, or a glitch
    misfit: float  # what the source leaves, beyond noise
    error: float  # of that
    confirmed: bool  # whether a second detector holds a fair share of the source

    @property
    def favours_line(self) -> bool:
        """A line whose amplitude drifts may fit a little less well than a source, but that source leaves a misfit."""
        if self.line > self.source * (1 + _MODEL_ERROR):
            return True
        return self.line > _DRIFTING * self.source and not self.on_model and not self.confirmed

    @property
    def on_model(self) -> bool:
        return self.misfit < _MISFIT_SIGMAS * self.error + _MISFIT_SHARE * self.source


def _amplitudes(setup: Setup, white: Whitened, source: Doppler) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """Return each SFT's complex amplitude of the source's phase, in units of the noise, and that phase in radians."""
    model, timebase_s = setup.model, setup.timestamps.timebase_s
    early, middle, late = model.phase(model.coordinates(source)[0], setup.within_sfts, 0.0).reshape(3, -1)
    freq_hz = (late - early) / (timebase_s / 2)
    low, high = (round(end * timebase_s) for end in (freq_hz.min(), freq_hz.max()))
    near = white.spectra.cut(range(low - LEAKAGE_BINS, high + LEAKAGE_BINS + 1))
    bins = range(near.first_bin, near.first_bin + near.bins.shape[1])
    kernel = Tones(np.ones(len(middle)), middle, freq_hz).in_sfts(bins, timebase_s)
    kernel *= np.exp(4j * np.pi / 3 * (early + late - 2 * middle))[:, None]  # the mean of the phase's curvature
    amplitude = (kernel.conj() * near.bins).sum(1, dtype=complex) / np.maximum(np.linalg.norm(kernel, axis=1), 1e-20)
    return amplitude, 2 * np.pi * middle


def _line_energy(weighted: NDArray, weight: NDArray, place: NDArray[np.int64], memory: float) -> float:
    """Sum one detector's SFTs, each with the phase that its neighbours foretell. So noise gains nothing by it."""
    grid = np.zeros(place.max() + 1, complex)
    grid[place] = weighted
    own = gaussian_filter1d(np.ones(1), memory, mode="constant")[0]
    foretold = gaussian_filter1d(grid, memory, mode="constant")[place] - own * weighted
    phase = np.where(np.abs(foretold) > 1e-9 * np.abs(weighted), np.exp(-1j * np.angle(foretold)), 0)
    return max(float((weighted @ phase).real), 0) ** 2 / weight.sum()


def _drifting_energy(weighted: NDArray, weight: NDArray, phase_rad: NDArray, time: NDArray) -> float:
    """Fit a line whose phase is a polynomial in time, to SFTs from which the source's `phase_rad` has been taken."""
    best = 0.0
    for order, price in _ORDER_PRICES.items():
        basis = np.polynomial.legendre.legvander(time, order) * np.sqrt(weight)[:, None]
        fit = np.linalg.pinv(basis)
        left_rad = phase_rad - basis @ (fit @ (phase_rad * np.sqrt(weight))) / np.sqrt(weight)
        if np.average(left_rad**2, weights=weight) > 1:  # no such line is near the source's track
            continue
        for _ in range(_FIT_STEPS):
            turned = weighted * np.exp(1j * left_rad)
            step = fit @ (turned.imag / np.sqrt(weight)) * weight.sum() / max(abs(turned.sum()), 1e-10)
            left_rad = left_rad - basis @ np.clip(step, -0.5, 0.5) / np.sqrt(weight)
        best = max(best, abs(weighted @ np.exp(1j * left_rad)) ** 2 / weight.sum() - price)
    return best


def _glitch_energy(weighted: NDArray, weight: NDArray) -> float:
    """Return the most that one brief run of a detector's SFTs holds."""
    total, exposure = np.r_[0, np.cumsum(weighted)], np.r_[0, np.cumsum(weight)]
    lengths = np.unique(np.geomspace(1, max(_GLITCH_SHARE * len(weight), 1), 12).astype(int)).tolist()
    runs = (np.abs(total[n:] - total[:-n]) ** 2 / (exposure[n:] - exposure[:-n] + 1e-6 * exposure[-1]) for n in lengths)
    return float(max(each.max() for each in runs))


def along_track(setup: Setup, white: Whitened, source: Doppler, weight: NDArray) -> AlongTrack:
    """`source` is one record, and `weight` is each SFT's at its frequency."""
    timestamps, timebase_s = setup.timestamps, setup.timestamps.timebase_s
    used = weight > _UNUSED_WEIGHT * np.median(weight[weight > 0])
    amplitude, phase_rad = _amplitudes(setup, white, source)
    amplitude, root = amplitude * used, np.sqrt(weight)
    patterns = setup.sft_tensor @ pattern_basis(source["alpha"][0], source["delta"][0]).T
    basis = np.linalg.qr(patterns * (root * used)[:, None])[0]
    model = basis @ (basis.T @ amplitude)
    by_detector = np.bincount(timestamps.detector_index, np.abs(model) ** 2)
    power = float(by_detector.sum())
    place = (timestamps.offset_s / timebase_s + 1e-6).astype(int)
    memory = max(_MEMORY_S / timebase_s, 1.0)
    weighted = amplitude * root
    detectors = [own for own in timestamps.by_detector if used[own].any()]
    line = sum(_line_energy(weighted[own], weight[own], place[own], memory) for own in detectors)
    line = max(line, *(_glitch_energy(weighted[own], weight[own]) - _GLITCH_PRICE for own in detectors))
    if not (confirmed := by_detector.max() < (1 - _CONFIRMING) * power):
        own = np.flatnonzero(used & (timestamps.detector_index == by_detector.argmax()))
        turn_rad = np.unwrap(np.angle(model[own]))
        time = 2 * timestamps.offset_s[own] / timestamps.span_s - 1
        for each in (weight[own], np.ones(len(own))):  # a line may be steady, or come and go with the noise
            still = amplitude[own] * np.sqrt(each) * np.exp(-1j * turn_rad)
            line = max(line, _drifting_energy(still, each, phase_rad[own] + turn_rad, time))
    misfit = float((np.abs(amplitude) ** 2).sum()) - power - used.sum() + 2
    line += float(np.interp(source["freq"][0], _FAVOUR_HZ, _LINE_FAVOUR))
    return AlongTrack(power, line, misfit, math.sqrt(used.sum()), confirmed)
