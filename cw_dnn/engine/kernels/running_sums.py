"""F for every start and duration of a transient, from running sums over blocks of time."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled, inlined

_NEGLIGIBLE = 12.0  # how far below the best a window's F may be, and still be counted


@inlined
def _power(ar: float, ai: float, br: float, bi: float, aa: float, bb: float, ab: float) -> float:
    """See `f_statistic`. Over a few hours the two patterns are alike, so this has a wider ridge."""
    ridge = 1e-3 * (aa + bb) + 1e-6
    aa, bb = aa + ridge, bb + ridge
    return (bb * (ar * ar + ai * ai) + aa * (br * br + bi * bi) - 2 * ab * (ar * br + ai * bi)) / (aa * bb - ab * ab)


@compiled
def _fill(sums: NDArray, first: int, stop: int, duration: float, stride: int, decays: bool, power: NDArray) -> None:
    """Give `power` the F of one duration at a range of starts, from the last one down."""
    kept = math.exp(-1 / duration) if decays else 1.0
    length, due = int(duration), stop - 1
    ar = ai = br = bi = aa = bb = ab = 0.0
    for start in range(len(sums) - 1, first - 1, -1):
        new, squared = sums[start], kept * kept
        ar, ai, br, bi = ar * kept + new[0], ai * kept + new[1], br * kept + new[2], bi * kept + new[3]
        aa, bb, ab = aa * squared + new[4], bb * squared + new[5], ab * squared + new[6]
        if not decays and start + length < len(sums):
            old = sums[start + length]
            ar, ai, br, bi = ar - old[0], ai - old[1], br - old[2], bi - old[3]
            aa, bb, ab = aa - old[4], bb - old[5], ab - old[6]
        if start == due:
            power[start - first] = _power(ar, ai, br, bi, aa, bb, ab)
            due -= stride


@compiled
def best_windows(
    sums: NDArray, starts: NDArray, durations: NDArray, strides: NDArray, prior: NDArray, decays: bool
) -> tuple[NDArray, NDArray]:
    """Return each candidate's best start and duration, and the sum and second moments of exp(F - that greatest F).

    `sums` is (candidate, block, 7), and times are in blocks. `starts` is a range. A duration has the `prior` weight at
    each start, of which it tries one in its `strides`. If it `decays`, the window is exponential.
    """
    best, moments = np.zeros((len(sums), 2), np.int64), np.zeros((len(sums), 3))
    power = np.empty((len(durations), starts[1] - starts[0]))
    for candidate in range(len(sums)):
        row, column = 0, power.shape[1] - 1
        for index in range(len(durations)):
            _fill(sums[candidate], starts[0], starts[1], durations[index], strides[index], decays, power[index])
            for start in range(power.shape[1] - 1, -1, -strides[index]):
                if power[index, start] > power[row, column]:
                    row, column = index, start
        best[candidate, 0], best[candidate, 1] = starts[0] + column, row
        for index in range(len(durations)):
            for start in range(power.shape[1] - 1, -1, -strides[index]):
                below = power[row, column] - power[index, start]
                if below < _NEGLIGIBLE:
                    weight = math.exp(-below) * prior[index] * strides[index]
                    moments[candidate, 0] += weight
                    moments[candidate, 1] += weight * (start - column) ** 2
                    moments[candidate, 2] += weight * (durations[index] - durations[row]) ** 2
    return best, moments


@compiled
def window_powers(spectra: NDArray, gram: NDArray) -> NDArray[np.float32]:
    """Return F as (window, bin), from Fa and Fb as (window, channel, bin)."""
    power = np.empty((len(spectra), spectra.shape[2]), np.float32)
    for window in range(len(spectra)):
        a, b, (aa, bb, ab) = spectra[window, 0], spectra[window, 1], gram[window]
        for index in range(len(a)):
            power[window, index] = _power(a[index].real, a[index].imag, b[index].real, b[index].imag, aa, bb, ab)
    return power
