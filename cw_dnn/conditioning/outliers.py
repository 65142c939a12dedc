"""Taming loud bins that do not last: long glitches, and noise with heavy tails.

A continuous wave is as loud in the SFTs before and after. What lasts is left alone here, whatever it is.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.special import gammainccinv

from cw_dnn.compute.jit import compiled
from cw_dnn.conditioning.whiten import Whitened, power_of

WIDTHS = (1, 3, 9, 27)  # in bins, over which excess power is summed. Each is three of the last
_NEIGHBOURS, _NEIGHBOUR_S = 3, 1800.0  # SFTs on each side that are compared, and their least spacing
_GLITCH_CHANCE = 1e-7  # for one sum of Gaussian noise
_DRIFT_BINS = 16  # how far a source may move between those SFTs, across a gap
_SWING = 5.0  # how much louder the antenna pattern and the noise can make it in one of them
_HEAVY_SIGMAS, _HEAVY_EXCESS = 4.0, 0.05  # in the mean squared power, which is 2 in Gaussian noise
_TAIL = 6.0  # the power from which a bin may belong to something that lasts
_TAIL_SWING = 2.5  # like _SWING, but tighter, since such noise often seems to last
_CLIP, _KNOTS = 8.0, 40


@compiled
def _lasting_power(power: NDArray, rows: NDArray, firsts: NDArray, width: int, drift: int, step: int) -> NDArray:
    """For runs of bins, return the greatest sum that half of the neighbouring SFTs reach within `drift` bins."""
    count, bins = power.shape
    lasting, best = np.empty(len(rows)), np.empty(2 * _NEIGHBOURS)
    for i in range(len(rows)):
        # At the ends of the data, all of the neighbours are on one side.
        start = max(min(rows[i] - _NEIGHBOURS * step, count - 1 - 2 * _NEIGHBOURS * step), 0)
        start += (rows[i] - start) % step
        low = max(firsts[i] - drift, 0)
        high = min(firsts[i] + width + drift, bins)
        best[:], seen = 0, 0
        for row in range(start, count, step):
            if seen == len(best):
                break
            if row == rows[i]:
                continue
            total = 0.0
            for column in range(low, high):
                total += power[row, column] - (power[row, column - width] if column - width >= low else 0)
                best[seen] = max(best[seen], total)
            seen += 1
        lasting[i] = np.sort(best)[len(best) - max(seen // 2, 1)]
    return lasting


def _quiet_bins(power: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mark the bins whose mean power is that of noise: those without lines or sources."""
    return np.abs(np.minimum(power, _CLIP).mean(0) - 1) < 3 / math.sqrt(len(power))


def _is_heavy_tailed(power: NDArray[np.float32], spread: float) -> bool:
    """Compare the scatter in the power with that of Gaussian noise."""
    quiet, clipped = _quiet_bins(power), np.minimum(power, _CLIP)
    if 2 * quiet.sum() < len(quiet):  # a strong line's leakage hides the noise
        return False
    excess = (clipped * (clipped - 4)).mean(0)[quiet] + 2  # a Laguerre polynomial, so the level hardly matters
    error = 2 * math.sqrt(spread / (len(power) * len(excess)))
    return bool(excess.mean() > max(_HEAVY_SIGMAS * error, _HEAVY_EXCESS))


def _gaussianised(power: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    """Return the power that has the same rank in Gaussian noise."""
    rows, columns = np.nonzero((power > _TAIL) & maximum_filter1d(~_quiet_bins(power), 3))
    lasting = _lasting_power(power, rows, columns, 1, 1, step)
    lasts = rows[lasting > _TAIL], columns[lasting > _TAIL]
    noise = np.ones(power.shape, bool)
    noise[lasts] = False
    gaussian = np.linspace(0, math.sqrt(math.log(noise.sum() / 3)), _KNOTS) ** 2
    measured = np.r_[0, np.quantile(power[noise], -np.expm1(-gaussian[1:]))]
    mapped = np.interp(power, measured, gaussian).astype(np.float32)
    kept = np.minimum(power[lasts], _TAIL_SWING * lasting[lasting > _TAIL])
    mapped[lasts] = kept * np.interp(_TAIL, measured, gaussian) / _TAIL
    return mapped


def _glitches(power: NDArray[np.float32], spread: float, step: int) -> NDArray[np.bool_] | None:
    """Mark the runs of bins that are far louder than noise, and than the same bins before and after."""
    sums, struck = power, None
    for width in WIDTHS:
        if third := width // 3:
            sums = sums[:, : -2 * third] + sums[:, third:-third] + sums[:, 2 * third :]
        scale = spread if width > 1 else 1.0
        limit, usual = scale * gammainccinv(width / scale, [_GLITCH_CHANCE, 1 / _DRIFT_BINS])
        if not sums.size or sums.max() <= limit:
            continue
        fresh = sums
        if struck is not None:  # a narrow glitch does not make a wide one
            fresh = sums * ~maximum_filter1d(struck, width, 1, origin=-(width // 2))[:, : sums.shape[1]]
        rows, firsts = np.nonzero(fresh > limit)
        lasting = _lasting_power(power, rows, firsts, width, _DRIFT_BINS, step)
        # The neighbours may be at a null of the antenna pattern.
        always = maximum_filter1d(np.quantile(fresh, 0.75, axis=0), 2 * _DRIFT_BINS + 1)
        brief = sums[rows, firsts] > limit + _SWING * np.maximum(np.maximum(lasting, always[firsts]) - usual, 0)
        if brief.any():
            struck = np.zeros(power.shape, bool) if struck is None else struck
            struck[rows[brief, None], firsts[brief, None] + np.arange(width)] = True
    return None if struck is None else maximum_filter1d(struck, 3, 1)


def without_outliers(white: Whitened, spread: float) -> Whitened:
    """Change the size of bins, and not their phase. `spread` is that of the SFTs' windows."""
    bins, step = white.spectra.bins, math.ceil(_NEIGHBOUR_S / white.timestamps.timebase_s)
    for detector in range(len(white.log_shape)):
        if len(rows := white.rows(detector)) < 2:
            continue
        power = tamed = power_of(bins[rows])
        if _is_heavy_tailed(power, spread):
            tamed = _gaussianised(power, step)
        if (struck := _glitches(tamed, spread, step)) is not None:
            tamed = np.where(struck, np.minimum(tamed, 1), tamed)
        if tamed is not power:
            bins = bins.copy()
            bins[rows] *= np.sqrt(tamed / np.maximum(power, 1e-20))
    return white.holding(bins)
