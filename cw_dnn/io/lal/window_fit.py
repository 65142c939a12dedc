"""Measuring the window of SFTs that record none.

A window w(t) correlates the noise in neighbouring bins, by the first Fourier coefficient of w(t)^2: 0 for a
rectangular window and -2/3 for Hann's. Only the phase between the bins is used, so that neither the noise's level nor
its slope matters, and nothing loud outweighs the rest.
"""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.special import hyp2f1
from scipy.stats import median_abs_deviation

from cw_dnn.data.window import Window
from cw_dnn.io.lal.windows import named_window, window_shape

_PROBES = 4  # stretches of frequency that are read
_BINS_PER_SFT, _BINS_IN_ALL = (128, 2048), 2**22
_FEWEST_PAIRS = 8  # of bins, for an SFT to count
_FEWEST_SFTS = 5  # for a file to be measured alone; a smaller one is measured with those around it in time
_SIGMAS = 4.0  # what counts as significant
_UNSTEADY = 0.05  # the sine that is allowed for a level which drifts by a tenth or so within an SFT
_SAME = 0.04  # files whose cosines are this close share a window; their gains are within about 2%
_PLAIN = 0.015  # a cosine this close to a rectangular or Hann window's stands for it; the gain is within 1%


def probe_bins(runs: list[range], sfts: int) -> list[range]:
    """Return the bins to measure on, spread evenly through the runs that the SFTs hold."""
    size = int(np.clip(_BINS_IN_ALL // sfts, *_BINS_PER_SFT)) // _PROBES
    stretches = [run[start : start + size] for run in runs for start in range(0, len(run), size)]
    chosen = np.unique((len(stretches) * (np.arange(_PROBES) + 0.5) / _PROBES).astype(int))
    return [stretches[index] for index in chosen] if stretches else []


def _expected_cosine(window: Window) -> float:
    """Return the mean cosine of the phase between neighbouring bins of Gaussian noise."""
    power = window_shape(window, 1024) ** 2
    correlation = np.mean(power * np.cos(2 * np.pi * (np.arange(len(power)) + 0.5) / len(power)))
    return float(np.pi / 4 * correlation * hyp2f1(0.5, 0.5, 2, correlation**2))


@cache
def _candidates() -> dict[Window, float]:
    """Return windows from the widest to the narrowest, with their cosines. Any other is like one of them."""
    tukey = [named_window("tukey", step / 20) for step in range(1, 20)]
    kaiser = [named_window("kaiser", float(beta)) for beta in (9, 12, 16)]
    windows = [named_window("rectangular"), *tukey, named_window("hann"), *kaiser]
    return {window: _expected_cosine(window) for window in windows}


def _nearest_window(cosine: float, error: float) -> Window:
    """Prefer the two usual windows, wherever the measurement allows one."""
    distance = {window: abs(expected - cosine) for window, expected in _candidates().items()}
    usual = min((window for window in distance if not window.parameter), key=distance.__getitem__)
    return usual if distance[usual] < max(_PLAIN, _SIGMAS * error) else min(distance, key=distance.__getitem__)


def _phase_steps(bins: NDArray[np.complex64]) -> NDArray[np.complex128]:
    """Return exp(i phase) from each bin to the next, or 0 where a bin is blank or holds a line."""
    values = np.nan_to_num(bins.astype(complex), posinf=0, neginf=0)
    amplitude = np.abs(values)
    phase = np.divide(values, amplitude, out=np.zeros_like(values), where=amplitude > 0)
    steps = phase[:, 1:] * phase[:, :-1].conj()
    level = np.median(amplitude, axis=1)
    if (usable := level > 0).any():
        spectrum = np.median(amplitude[usable] / level[usable, None], axis=0)
        is_line = spectrum > np.quantile(spectrum, 0.25) * (1.2 + _SIGMAS / math.sqrt(usable.sum()))
        steps[:, maximum_filter1d(is_line, 3)[1:] | is_line[:-1]] = 0
    return steps


def _file_cosines(cosine: NDArray, steady: NDArray[np.bool_], file_index: NDArray) -> NDArray[np.float64]:
    """Return, for each SFT, the typical cosine of its file's steady SFTs."""
    running = median_filter(cosine[steady], 2 * _FEWEST_SFTS + 1, mode="mirror")
    nearest = np.round(np.interp(np.arange(len(cosine)), np.flatnonzero(steady), np.arange(len(running))))
    typical = running[nearest.astype(int)]
    order = np.argsort(file_index, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(file_index[order])) + 1):
        own = cosine[rows][steady[rows]]
        typical[rows] = np.median(own if len(own) >= _FEWEST_SFTS else typical[rows])
    return typical


def fit_windows(probes: Iterable[NDArray[np.complex64]], file_index: NDArray) -> list[Window] | None:
    """Return the window of each of one detector's SFTs, which are in order of time, or None if they hold no noise.

    Each probe is (sft, bin). `file_index` says which SFTs share a file, and so a window.
    """
    total, pairs = np.zeros(len(file_index), complex), np.zeros(len(file_index))
    for steps in map(_phase_steps, probes):
        total += steps.sum(1)
        pairs += np.count_nonzero(steps, axis=1)
    mean = total / pairs.clip(1)
    error = 1 / np.sqrt(2 * pairs.clip(1))
    # A window is symmetric in time, and gives no sine. A glitch does, unless it is in the SFT's very middle.
    steady = (pairs >= _FEWEST_PAIRS) & (np.abs(mean.imag) < _UNSTEADY + _SIGMAS * error)
    if not steady.any():
        return None
    cosine = mean.real
    typical = _file_cosines(cosine, steady, file_index)
    scatter = max(np.median(error[steady]), median_abs_deviation((cosine - typical)[steady], scale="normal"))
    levels = np.unique(typical)
    apart = np.diff(levels) > _SAME + _SIGMAS * scatter / math.sqrt(_FEWEST_SFTS)
    group = np.searchsorted(levels[1:][apart], typical, side="right")
    windows = []
    for members in (group == index for index in range(group.max() + 1)):
        sample = cosine[members & steady] if (members & steady).any() else typical[members]
        windows.append(_nearest_window(float(np.median(sample)), scatter * math.sqrt(math.pi / 2 / len(sample))))
    return [windows[index] for index in group]
