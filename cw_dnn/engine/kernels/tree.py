"""Summing segments' spectra along tracks, through a tree of shared partial sums.

A row holds one track's power over a stretch of the span, in signed bytes, at every second fine bin. A parent's row is
the sum of a row from each child, shifted in frequency, as in the tree algorithm for dedispersion (Taylor, Astron.
Astrophys. Suppl. 15, 367).
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled, inlined
from cw_dnn.compute.simd import (
    LANES,
    above,
    add_saturated,
    convert,
    element,
    load,
    load_lanes,
    maximum,
    minimum,
    prefetch,
    store,
    zeros,
)
from cw_dnn.engine.kernels.spectra import MOST_CODE
from cw_dnn.engine.kernels.stokes import log_likelihood, segments_counted

VECTOR = 64  # bytes
TILE = 1024  # bins that go through the tree together
GAIN_BITS = 7
_AHEAD = 1  # rows. They are too short for the processor to see them coming
_BINS = 4  # fine bins that are summed along an exact track
_CODES = 4 * _BINS


class Level(NamedTuple):
    """The rows of all stretches of one length. Places count bytes in a level's buffer."""

    children: NDArray[np.int32]  # (row, child): rows of the level below, or -1
    sources: NDArray[np.int32]  # (row, child): where each is read from
    place: NDArray[np.int32]  # (row,)
    extra: NDArray[np.int32]  # (row,): how much longer it is than a tile
    gain: int  # which keeps the sums within a byte, in units of 2^-GAIN_BITS


@compiled
def needed_below(level: Level, rows: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Return which of the `count` rows below feed some of this level's."""
    needed = np.zeros(count + 1, np.bool_)
    for row in rows:
        for child in level.children[row]:
            needed[child] = True
    return np.flatnonzero(needed[:count])


@compiled
def sum_level(level: Level, rows: NDArray[np.int64], below: NDArray, start: int, width: int, out: NDArray) -> None:
    """Fill some rows for a tile of `width` bins, which lies `start` bins into the rows below."""
    fan, limit = level.sources.shape[1], (MOST_CODE << GAIN_BITS) // level.gain
    for place, row in enumerate(rows):
        count, ahead = fan, rows[min(place + _AHEAD, len(rows) - 1)]
        while count and level.children[row, count - 1] < 0:
            count -= 1
        for at in range(0, width + level.extra[row], VECTOR):
            total = zeros(np.int16, VECTOR)
            for first in range(row * fan, row * fan + count, 3):  # three at a time still fit in a byte
                some = load(below, element(level.sources, first) + start + at)
                if first + 1 < row * fan + count:
                    some = add_saturated(some, load(below, element(level.sources, first + 1) + start + at))
                if first + 2 < row * fan + count:
                    some = add_saturated(some, load(below, element(level.sources, first + 2) + start + at))
                total += convert(some, np.int16)
            if fan <= 3:
                for child in range(fan):
                    prefetch(below, element(level.sources, ahead * fan + child) + at)
            prefetch(out, element(level.place, ahead) + at)
            total = maximum(minimum(total, limit), -limit) * level.gain + (1 << (GAIN_BITS - 1))
            store(out, element(level.place, row) + at, convert(total >> GAIN_BITS, np.int8))


@inlined
def _sources(top: Level, track: int) -> tuple[int, int, int]:
    return element(top.sources, 3 * track), element(top.sources, 3 * track + 1), element(top.sources, 3 * track + 2)


@compiled
def top_peaks(top: Level, tracks: NDArray[np.int64], below: NDArray, width: int, level: int, out: NDArray) -> tuple:
    """Sum the three children of some tracks, and list each (track, bin, sum) above a level.

    If `out` fills up, the level is raised. Return the number of peaks, and the last level.
    """
    count = 0
    for place, track in enumerate(tracks):
        a, b, c = _sources(top, track)
        next_a, next_b, next_c = _sources(top, tracks[min(place + _AHEAD, len(tracks) - 1)])
        for at in range(0, width, VECTOR):
            prefetch(below, next_a + at)
            prefetch(below, next_b + at)
            prefetch(below, next_c + at)
            pair = add_saturated(load(below, a + at), load(below, b + at))
            loud = above(add_saturated(pair, load(below, c + at)), level)
            while loud:
                index = at + np.int64(trailing_zeros(loud))  # type: ignore[call-arg]
                loud &= loud - np.uint64(1)
                if index < width:
                    out[count, 0], out[count, 1] = track, index
                    out[count, 2] = min(below[a + index] + below[b + index] + below[c + index], MOST_CODE)
                    count += 1
                while count == len(out):
                    level, count = level + 1, 0
                    for peak in range(len(out)):
                        out[count, 0], out[count, 1], out[count, 2] = out[peak, 0], out[peak, 1], out[peak, 2]
                        count += out[peak, 2] > level
                    if level == MOST_CODE:
                        return 0, level
    return count, level


class Tracks(NamedTuple):
    """What is needed to sum a cell's Stokes spectra along any track."""

    stokes: NDArray[np.int8]  # (segment, 4 x fine bin)
    slope: NDArray[np.float32]  # (coordinate, segment): in fine bins, and padded to whole vectors
    origin: NDArray[np.float32]  # (segment,): the fine bin of the cell's own track, padded alike
    moments: NDArray[np.float64]  # see `segments_counted`
    unit: float  # the sum of codes for a Stokes parameter of 1


@inlined
def _exact_sum(tracks: Tracks, offset: NDArray, bins: NDArray, sums: NDArray) -> tuple[float, float]:
    """Return the best log-likelihood within a fine bin or two of a track, and how many bins away it is."""
    count, width = tracks.stokes.shape
    padded = len(tracks.origin)
    for first in range(0, padded, LANES):
        fine = load_lanes(tracks.origin, first, LANES) + (1 - _BINS / 2)
        for axis in range(len(offset)):
            fine += load_lanes(tracks.slope, axis * padded + first, LANES) * element(offset, axis)
        store(bins, first, convert(minimum(maximum(fine, 0), width // 4 - _BINS), np.int32) << 2)
    total = zeros(np.int16, _CODES)
    for segment in range(count):
        codes = load_lanes(tracks.stokes, segment * width + element(bins, segment), _CODES)
        total = add_saturated(total, convert(codes, np.int16))
    store(sums, 0, convert(total, np.float32))
    best, at = -1e30, 0
    for i in range(0, _CODES, 4):
        excess = sums[i] + math.sqrt(sums[i + 1] ** 2 + sums[i + 2] ** 2 + sums[i + 3] ** 2)
        if excess > best:
            best, at = excess, i
    segments = segments_counted(sums[at + 1], sums[at + 2], sums[at + 3], tracks.moments)
    return log_likelihood(1 + best / (2 * tracks.unit), segments), at / 4 - (_BINS - 1) / 2


@compiled
def polarised_peaks(tracks: Tracks, offsets: NDArray, moves: NDArray, fine_hz: float, level: float) -> NDArray:
    """Return the log-likelihood at each of some offsets from the cell's track, with the polarisation fitted.

    Those above a level take each of the `moves`, either way, that raises it. The offsets are changed in place.
    """
    bins, sums = np.empty(len(tracks.origin), np.int32), np.empty(_CODES, np.float32)
    scores, tried = np.empty(len(offsets)), np.empty(offsets.shape[1], np.float32)
    for peak in range(len(offsets)):
        offset, best = offsets[peak], -1.0
        attempt = -1
        while attempt < 2 * len(moves):
            sign = 0 if attempt < 0 else 1 - 2 * (attempt & 1)
            for axis in range(len(offset)):
                tried[axis] = offset[axis] + (sign * moves[attempt // 2, axis] if sign else 0)
            score, shift = _exact_sum(tracks, tried, bins, sums)
            if score > best:
                best = score
                tried[0] += shift * fine_hz
                for axis in range(len(offset)):
                    offset[axis] = tried[axis]
                attempt |= 1
            if best < level:
                break
            attempt += 1
        scores[peak] = best
    return scores
