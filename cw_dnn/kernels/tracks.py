"""The filter and track layers. Powers are stored as bytes, so one instruction handles 32 to 64 of them."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.candidates import CODES_PER_UNIT, Compression
from cw_dnn.core.jit import compiled, inlined
from cw_dnn.geometry.wiring import Wires, Wiring, used_chirps, weigh, wire
from cw_dnn.kernels.simd import largest, load, maximum, splat, store, view

_BATCH_POINTS = 2**16  # per FFT call, so that input and output stay in cache
_TILE = 128
_GROUP = 16  # rows whose sum fits in 16 bits: 16 x 255 x MAX_WEIGHT < 2^16


@compiled
def _dechirp(segments: NDArray, chirps: NDArray, rows: NDArray, chirp: NDArray, out: NDArray) -> None:
    for i in range(len(rows)):
        data, wave, target = segments[rows[i]], chirps[chirp[i]], out[i]
        for j in range(len(data)):
            target[j] = data[j] * wave[j]


@compiled
def _encode(spectra: NDArray, scale: NDArray, knee: float, slope: float, out: NDArray) -> None:
    """Write the compressed power of each bin as a byte."""
    size = spectra.shape[1]
    ratio = np.empty(size, np.float32)
    bits = ratio.view(np.int32)
    one = np.float32(1)
    linear, log = np.float32(knee * CODES_PER_UNIT), np.float32(slope * CODES_PER_UNIT * math.log(2))
    for i in range(len(spectra)):
        row, target, unit = spectra[i], out[i], np.float32(scale[i] / knee)
        for j in range(size):
            ratio[j] = (row[j].real * row[j].real + row[j].imag * row[j].imag) * unit
        for j in range(size):
            # A float's bits are a broken line through its log2; a parabola removes the rest to 0.01.
            line = np.float32(max(np.int32(bits[j] - np.int32(0x3F800000)), np.int32(0))) * np.float32(2**-23)
            part = line - np.floor(line)
            code = linear * min(ratio[j], one) + log * (line + np.float32(0.3466) * part * (one - part))
            target[j] = np.int32(min(code + np.float32(0.5), np.float32(255)))


def filter_layer(
    segments: NDArray, wiring: Wiring, tracks: NDArray, freq_hz: float, compression: Compression
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the bytes of every filter in use, and where each (row, chirp) starts among them."""
    used = used_chirps(wiring.wires, tracks, freq_hz)
    row, chirp = np.nonzero(used)
    row, chirp = np.ascontiguousarray(row), np.ascontiguousarray(chirp)
    table = np.empty((len(row) + _TILE // wiring.fft + 1, wiring.fft), np.uint8)
    table[len(row) :] = 0  # the last tile of a track may run past its filter
    batch = max(4, _BATCH_POINTS // wiring.fft)
    padded = np.zeros((batch, wiring.fft), np.complex64)
    source, scale = wiring.rows[row], wiring.row_scale[row]
    for first in range(0, len(row), batch):
        part = slice(first, first + batch)
        _dechirp(segments, wiring.chirps, source[part], chirp[part], padded)
        spectra = torch.fft.fft(torch.from_numpy(padded[: len(source[part])])).numpy()
        _encode(spectra, scale[part], compression.knee, compression.slope, table[: len(row)][part])
    return table, (np.cumsum(used).reshape(used.shape) - 1) * wiring.fft


@inlined
def _accumulate(pairs: Any, odd: Any, sums: NDArray, at: int, first: bool) -> Any:
    """Widen one group's 64 sums and add them in: bin 4 i + q is at sums[at + 16 q + i]. Return lane maxima."""
    sixteen, low_half = splat(np.uint32(16)), splat(np.uint32(0xFFFF))
    even_wide, odd_wide = view(pairs - (odd << splat(np.uint16(8))), np.uint32), view(odd, np.uint32)
    a, b, c, d = even_wide & low_half, odd_wide & low_half, even_wide >> sixteen, odd_wide >> sixteen
    if not first:
        a, b, c, d = (
            a + load(sums, at),
            b + load(sums, at + 16),
            c + load(sums, at + 32),
            d + load(sums, at + 48),
        )
    store(sums, at, a)
    store(sums, at + 16, b)
    store(sums, at + 32, c)
    store(sums, at + 48, d)
    return maximum(maximum(a, b), maximum(c, d))


@inlined
def _sum_track(table: NDArray, start: NDArray, weight: NDArray, count: int, sums: NDArray, tops: NDArray) -> None:
    """Sum one track's rows at `count` frequencies, and note the largest sum in each tile.

    A 16-bit lane holds two bins. Multiplying it whole and its upper byte alone gives both, modulo 2^16.
    A group's rows are few enough for the processor to prefetch each as a stream.
    """
    eight = splat(np.uint16(8))
    for first in range(0, len(start), _GROUP):
        end = min(first + _GROUP, len(start))
        for offset in range(0, count, _TILE):
            pairs0 = odd0 = pairs1 = odd1 = splat(np.uint16(0))
            for r in range(np.uint64(first), np.uint64(end)):
                at, factor = start[r] + offset, splat(weight[r])
                low, high = view(load(table, at), np.uint16), view(load(table, at + 64), np.uint16)
                pairs0, odd0 = pairs0 + low * factor, odd0 + (low >> eight) * factor
                pairs1, odd1 = pairs1 + high * factor, odd1 + (high >> eight) * factor
            top = maximum(
                _accumulate(pairs0, odd0, sums, offset, first == 0),
                _accumulate(pairs1, odd1, sums, offset + 64, first == 0),
            )
            if end == len(start):
                tops[offset // _TILE] = largest(top)


@inlined
def _sum_at(sums: NDArray, j: int) -> int:
    return sums[(j & ~63) + (j & 3) * 16 + ((j & 63) >> 2)]


@compiled
def _sum_tracks(
    table: NDArray,
    origin: NDArray,
    wires: Wires,
    tracks: NDArray,
    windows: NDArray,
    freq_hz: float,
    compression: Compression,
    level: float,
    out: NDArray,
) -> tuple[int, int]:
    """Write (track, bin, significance) of each peak, until `out` is nearly full. Return tracks and peaks done."""
    rows, found = len(origin), 0
    chirp, shift, share = np.empty(rows, np.int32), np.empty(rows, np.int32), np.empty(rows, np.float32)
    start, weight = np.empty(rows, np.int64), np.empty(rows, np.uint16)
    sums, tops = np.empty(table.shape[1] + _TILE, np.uint32), np.empty(table.shape[1] // _TILE + 1, np.uint32)
    for track in range(len(tracks)):
        first, count = windows[track, 0], windows[track, 1]
        if found + count > len(out):
            return track, found
        wire(wires, tracks[track], freq_hz, chirp, shift)
        weigh(wires, tracks[track], share)
        total = squares = 0.0
        for r in range(rows):
            start[r] = origin[r, chirp[r]] + max(0, min(first + shift[r], table.shape[1] - count))
            weight[r] = share[r]
            total += share[r]
            squares += share[r] * share[r]
        mean = total * compression.mean * CODES_PER_UNIT
        spread = math.sqrt(squares * compression.variance) / (3 * total * compression.mean)
        threshold = mean * (1 - spread**2 + level * spread) ** 3
        _sum_track(table, start, weight, count, sums, tops)
        for offset in range(0, count, _TILE):
            if tops[offset // _TILE] <= threshold:
                continue
            for j in range(offset, min(offset + _TILE, count)):
                here = _sum_at(sums, j)
                if (
                    here > threshold
                    and (j == 0 or here > _sum_at(sums, j - 1))
                    and (j == count - 1 or here >= _sum_at(sums, j + 1))
                ):
                    out[found, 0], out[found, 1] = track, first + j
                    out[found, 2] = ((here / mean) ** (1 / 3) - 1 + spread**2) / spread
                    found += 1
    return len(tracks), found


def track_layer(
    filters: tuple[NDArray, NDArray],
    wiring: Wiring,
    tracks: NDArray,
    windows: NDArray,
    freq_hz: float,
    compression: Compression,
    level: float,
    limit: int,
) -> NDArray[np.float64]:
    """Return (track, bin, significance) of the peaks above `level`: at most the `limit` highest."""
    buffer = np.empty((2 * limit + windows[:, 1].max(), 3))
    peaks, done = buffer[:0].copy(), 0
    while done < len(tracks):
        advanced, found = _sum_tracks(
            *filters, wiring.wires, tracks[done:], windows[done:], freq_hz, compression, level, buffer
        )
        peaks = np.concatenate([peaks, buffer[:found] + np.array([done, 0, 0])])
        done += advanced
        if len(peaks) > limit:
            peaks = peaks[np.argsort(-peaks[:, 2], kind="stable")[:limit]]
            level = float(peaks[-1, 2])
    return peaks
