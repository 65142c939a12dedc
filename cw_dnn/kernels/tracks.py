"""The filter and track layers. Powers are stored as bytes, so one instruction handles 32 to 64 of them."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from cw_dnn.core.jit import compiled, inlined

from cw_dnn.core.candidates import CODES_PER_UNIT, Compression
from cw_dnn.geometry.wiring import Wires, Wiring, used_chirps, weigh, wire
from cw_dnn.kernels.simd import largest, load, maximum, splat, store, view

_BATCH_POINTS = 2**15  # per FFT call, so that input and output stay in cache
_TILE = 64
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
    table = np.empty((len(row) + 1, wiring.fft), np.uint8)
    table[-1] = 0  # the last tile of a track may run past its filter
    batch = max(4, _BATCH_POINTS // wiring.fft)
    padded = np.zeros((batch, wiring.fft), np.complex64)
    source, scale = wiring.rows[row], wiring.row_scale[row]
    for first in range(0, len(row), batch):
        part = slice(first, first + batch)
        _dechirp(segments, wiring.chirps, source[part], chirp[part], padded)
        spectra = torch.fft.fft(torch.from_numpy(padded[: len(source[part])])).numpy()
        _encode(spectra, scale[part], compression.knee, compression.slope, table[part])
    return table, (np.cumsum(used).reshape(used.shape) - 1) * wiring.fft


@inlined
def _sum_tile(table: NDArray, start: NDArray, weight: NDArray, offset: int, out: NDArray) -> int:
    """Sum 64 bins over the rows; bin 4 i + q goes to out[16 q + i]. Return the largest sum."""
    eight, sixteen, low_half = splat(np.uint16(8)), splat(np.uint32(16)), splat(np.uint32(0xFFFF))
    sum0 = sum1 = sum2 = sum3 = splat(np.uint32(0))
    for first in range(0, len(start), _GROUP):
        pairs = odd = splat(np.uint16(0))
        for r in range(np.uint64(first), np.uint64(min(first + _GROUP, len(start)))):
            codes, factor = view(load(table, start[r] + offset), np.uint16), splat(weight[r])
            pairs += codes * factor
            odd += (codes >> eight) * factor
        even_wide, odd_wide = view(pairs - (odd << eight), np.uint32), view(odd, np.uint32)
        sum0 += even_wide & low_half
        sum1 += odd_wide & low_half
        sum2 += even_wide >> sixteen
        sum3 += odd_wide >> sixteen
    store(out, 0, sum0)
    store(out, 16, sum1)
    store(out, 32, sum2)
    store(out, 48, sum3)
    return largest(maximum(maximum(sum0, sum1), maximum(sum2, sum3)))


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
    start, weight, sums = np.empty(rows, np.int64), np.empty(rows, np.uint16), np.empty(_TILE, np.uint32)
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
        for offset in range(0, count, _TILE):
            if _sum_tile(table, start, weight, offset, sums) <= threshold:
                continue
            size, before, here = min(_TILE, count - offset), 0, sums[0]
            for j in range(size):
                after = sums[((j + 1) & 3) * 16 + ((j + 1) >> 2)] if j + 1 < size else 0
                if here > threshold and here > before and here >= after:
                    out[found, 0], out[found, 1] = track, first + offset + j
                    out[found, 2] = ((here / mean) ** (1 / 3) - 1 + spread**2) / spread
                    found += 1
                before, here = here, after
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
