"""Each segment's coherent spectrum for one cell, as bytes.

A segment has n atoms in each detector. Each of their frequency columns is resolved into n fine bins by a small DFT
over time. Its cost is quartered by pairing times, and fine bins, on either side of the middle.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled, inlined
from cw_dnn.compute.simd import (
    LANES,
    convert,
    element,
    load_lanes,
    maximum,
    prefetch,
    reverse,
    store,
    strided,
    view,
    zeros,
)
from cw_dnn.engine.kernels.packed import unpack
from cw_dnn.engine.kernels.stokes import stokes

MOST_CODE = 127
_ROUNDER = 1.5 * 2**23  # added to a float32, it leaves the nearest integer in the last bits
_SIDE = 8  # fine bins on each side of a column's middle that are found together
_RUN = 64  # fine bins


class Demodulation(NamedTuple):
    """How each atom enters one cell's spectra."""

    column: NDArray[np.int64]  # (atom,): the one on the cell's own track
    factor: NDArray[np.float32]  # (atom, 4): real and imaginary parts, for each channel
    mean: NDArray[np.float32]  # (segment,): of I in noise


class Spectra(NamedTuple):
    """A row starts at `first` columns from the cell's track. Where the data end, it holds the mean of noise."""

    first: NDArray[np.int64]  # (segment,)
    stokes: NDArray[np.uint32]  # (segment, fine bin): I less its mean, Q, U and V, in a signed byte each
    power: NDArray[np.int8]  # (segment, 2, fine bin / 2): that I, in the even bins and the odd ones


@inlined
def _slot(table: NDArray, mixing: Demodulation, first: int, stop: int, column: int) -> tuple[Any, Any, Any, Any]:
    """Add the detectors' atoms of one time, for a vector of columns."""
    a_real = a_imag = b_real = b_imag = zeros(np.float32, LANES)
    factor = mixing.factor
    for atom in range(first, stop):
        at = atom * table.shape[1] + element(mixing.column, atom) + column
        prefetch(table, at + 4 * table.shape[1])  # about where the next time's atoms are read
        real, imag = unpack(load_lanes(table, at, LANES))
        a_real = a_real + real * element(factor, 4 * atom) - imag * element(factor, 4 * atom + 1)
        a_imag = a_imag + imag * element(factor, 4 * atom) + real * element(factor, 4 * atom + 1)
        b_real = b_real + real * element(factor, 4 * atom + 2) - imag * element(factor, 4 * atom + 3)
        b_imag = b_imag + imag * element(factor, 4 * atom + 2) + real * element(factor, 4 * atom + 3)
    return a_real, a_imag, b_real, b_imag


@inlined
def _code(value: Any) -> Any:
    return view(value + _ROUNDER, np.uint32)


@inlined
def _codes(a_real: Any, a_imag: Any, b_real: Any, b_imag: Any, mean: float) -> Any:
    """A loud bin is turned down as a whole, so that it keeps its polarisation."""
    i, q, u, v = stokes(a_real, a_imag, b_real, b_imag)
    gain = (zeros(np.float32, _SIDE) + MOST_CODE) / maximum(i, MOST_CODE)
    double = gain + gain
    low = (_code(i * gain - mean) & 255) + ((_code(q * gain) & 255) << 8)
    return low + ((_code(u * double) & 255) << 16) + (_code(v * double) << 24)


@inlined
def _resolve(pairs: NDArray, start: int, twiddle: NDArray, mean: float, out: NDArray, middle: int) -> None:
    """Write the fine bins of one column, on both sides of `middle`."""
    half = len(twiddle)
    for j in range(0, half, _SIDE):
        c0 = c1 = c2 = c3 = s0 = s1 = s2 = s3 = zeros(np.float32, _SIDE)
        for t in range(half):
            cos, sin = load_lanes(twiddle, 2 * half * t + j, _SIDE), load_lanes(twiddle, (2 * t + 1) * half + j, _SIDE)
            at = start + 8 * LANES * t
            c0 += cos * element(pairs, at)
            c1 += cos * element(pairs, at + LANES)
            c2 += cos * element(pairs, at + 2 * LANES)
            c3 += cos * element(pairs, at + 3 * LANES)
            s0 += sin * element(pairs, at + 4 * LANES)
            s1 += sin * element(pairs, at + 5 * LANES)
            s2 += sin * element(pairs, at + 6 * LANES)
            s3 += sin * element(pairs, at + 7 * LANES)
        store(out, middle + j, _codes(c0 + s1, c1 - s0, c2 + s3, c3 - s2, mean))
        store(out, middle - j - _SIDE, reverse(_codes(c0 - s1, c1 + s0, c2 - s3, c3 + s2, mean)))


@compiled
def segment_spectra(
    table: NDArray[np.uint32],
    columns: int,
    slot_start: NDArray[np.int64],
    mixing: Demodulation,
    twiddle: NDArray[np.float32],
    counts: NDArray[np.int64],
    out: Spectra,
) -> None:
    """Fill `counts` columns' worth of each row.

    `table` holds that many `columns` of each atom, and room for a vector more. `slot_start` is the first atom of each
    time, and `twiddle` is (time, cosine or sine, fine bin), for the later half of each.
    """
    half, width = len(twiddle), out.stokes.shape[1]
    pairs = np.empty((counts.max() // LANES + 1) * half * 8 * LANES, np.float32)
    for segment in range(len(counts)):
        middle, row, first = (2 * segment + 1) * half, segment * width, out.first[segment]
        own = mixing.column[slot_start[middle - half] : slot_start[middle + half]]
        low = high = 0
        if len(own):
            high = min(max(columns - own.max() - first, 0), counts[segment])
            low = min(max(-own.min() - first, 0), high)
        out.stokes[segment, : 2 * half * low] = 0
        out.stokes[segment, 2 * half * high : 2 * half * counts[segment]] = 0
        for t in range(half):
            late, late_end = slot_start[middle + t], slot_start[middle + t + 1]
            early, early_end = slot_start[middle - t - 1], slot_start[middle - t]
            for column in range(low, high, LANES):
                at = ((column - low) * half + t * LANES) * 8
                l0, l1, l2, l3 = _slot(table, mixing, late, late_end, first + column)
                e0, e1, e2, e3 = _slot(table, mixing, early, early_end, first + column)
                store(pairs, at, l0 + e0)
                store(pairs, at + LANES, l1 + e1)
                store(pairs, at + 2 * LANES, l2 + e2)
                store(pairs, at + 3 * LANES, l3 + e3)
                store(pairs, at + 4 * LANES, l0 - e0)
                store(pairs, at + 5 * LANES, l1 - e1)
                store(pairs, at + 6 * LANES, l2 - e2)
                store(pairs, at + 7 * LANES, l3 - e3)
        for index in range(high - low):
            lane = index & (LANES - 1)
            start, centre = (index - lane) * half * 8 + lane, row + (2 * (low + index) + 1) * half
            _resolve(pairs, start, twiddle, mixing.mean[segment], out.stokes, centre)
        for fine in range(0, 2 * half * counts[segment], _RUN):
            power = convert(load_lanes(out.stokes, row + fine, _RUN), np.int8)
            store(out.power, row + fine // 2, strided(power, 0, 2))
            store(out.power, row + (width + fine) // 2, strided(power, 1, 2))
