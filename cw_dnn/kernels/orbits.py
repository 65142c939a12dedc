"""The fixed layers of doublefft's network: channels, track sums, and sums along one source's phase."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.jit import compiled, inlined
from cw_dnn.geometry.orbits import ATOM, STRETCH
from cw_dnn.kernels.blocks import turn
from cw_dnn.kernels.simd import largest, load, maximum, splat, store

_LIMIT = 12.0  # the most power that one segment keeps, beside the vector's mean
_TILE = 64
ROWS = 8 * ATOM  # frequencies to which an atom can be tuned
_ANGLE = 2 * np.pi * np.outer(np.arange(ROWS), np.arange(ATOM)) / ROWS
TUNINGS = np.stack([np.cos(_ANGLE), np.sin(_ANGLE)], 1).astype(np.float32)


@compiled
def to_channels(samples: NDArray, variance: NDArray, filters: NDArray, level: bool) -> NDArray:
    """Multiply (detector, vector, segment) by two filters, giving (vector, detector, 4, segment): re, im, re, im.

    With `level`, each vector is first scaled to its expected variance, and its loudest segments are cut down.
    """
    detectors, count, size = samples.shape
    out, gain = np.empty((count, detectors, 4, size), np.float32), np.ones(size, np.float32)
    for d in range(detectors):
        expected = np.float32(variance[d].sum())
        for v in range(count):
            parts, target, scale = samples[d, v].view(np.float32), out[v, d], np.float32(1)
            if level:
                total, kept = np.float32(0), np.float32(1e-30)
                for j in range(size):
                    gain[j] = parts[2 * j] * parts[2 * j] + parts[2 * j + 1] * parts[2 * j + 1]
                    total += gain[j]
                most = np.float32(_LIMIT) * total / (expected + np.float32(1e-30))
                for j in range(size):
                    power = min(gain[j], most * variance[d, j])
                    kept += power
                    gain[j] = math.sqrt(power / (gain[j] + np.float32(1e-30)))
                scale = np.sqrt(expected / kept)
            for c in range(2):
                real, imag, factor = target[2 * c], target[2 * c + 1], filters[d, c]
                for j in range(size):
                    real[j] = parts[2 * j] * (scale * gain[j] * factor[j])
                    imag[j] = parts[2 * j + 1] * (scale * gain[j] * factor[j])
    return out


@compiled
def to_stretches(channels: NDArray, out: NDArray) -> None:
    """Copy one vector's (4, segment) to the start of each row of (2, stretch, bin)."""
    for c in range(2):
        for s in range(out.shape[1]):
            real, imag = channels[2 * c, s * STRETCH :], channels[2 * c + 1, s * STRETCH :]
            target = out[c, s].view(np.float32)
            for j in range(STRETCH):
                target[2 * j], target[2 * j + 1] = real[j], imag[j]


@inlined
def _track_peaks(power: NDArray, shifts: NDArray, count: int, level: float, height: NDArray, place: NDArray) -> int:
    """List the peaks above a level that rises when the list is full. Return how many there are."""
    sums, tops = np.zeros(count + _TILE + 2, np.float32), np.empty(count // _TILE + 1, np.float32)
    height[0], place[0], found = 0, count // 2, 1
    for track in range(len(shifts)):
        for at in range(0, count, _TILE):
            a = b = c = d = splat(np.float32(0))
            for s in range(np.uint64(len(power))):
                start = np.int64(s) * power.shape[1] + shifts[track, s] + at
                a, b = a + load(power, start), b + load(power, start + 16)
                c, d = c + load(power, start + 32), d + load(power, start + 48)
            for quarter, value in enumerate((a, b, c, d)):
                store(sums, 1 + at + 16 * quarter, value)
            tops[at // _TILE] = largest(maximum(maximum(a, b), maximum(c, d)))
        sums[count + 1] = 0
        if found + count > len(height):
            level = np.median(height[:found])
            kept = np.flatnonzero(height[:found] > level)
            found = len(kept)
            height[:found], place[:found] = height[kept], place[kept]
        for at in range(0, count, 16):
            if tops[at // _TILE] > level and largest(load(sums, 1 + at)) > level:
                for j in range(np.uint64(at + 1), np.uint64(min(at + 16, count) + 1)):
                    if sums[j] > level and sums[j] > sums[j - np.uint64(1)] and sums[j] >= sums[j + np.uint64(1)]:
                        height[found], place[found] = sums[j], track * count + np.int64(j) - 1
                        found += 1
    return found


@compiled
def track_layer(spectra: NDArray, shifts: NDArray, first: int, count: int, level: float, keep: int) -> tuple:
    """Sum one vector's (2, stretch, bin) powers along each track, at `count` bins from `first`.

    Returns the track, the bin and the polarisation of the `keep` peaks that one polarisation explains best.
    """
    stretches, size = spectra.shape[1:]
    low = shifts.min()
    power = np.zeros((stretches, count + shifts.max() - low + _TILE), np.float32)
    whole, mask = np.empty(size, np.float32), size - 1
    for s in range(stretches):
        a, b = spectra[0, s].view(np.float32), spectra[1, s].view(np.float32)
        for j in range(size):
            whole[j] = a[2 * j] ** 2 + a[2 * j + 1] ** 2 + b[2 * j] ** 2 + b[2 * j + 1] ** 2
        for j in range(power.shape[1]):
            power[s, j] = whole[np.uint64((first + low + j) & mask)]
    height = np.empty(32 * keep + 2 * count, np.float32)
    place = np.empty(len(height), np.int64)
    found = _track_peaks(power, shifts - low, count, level, height, place)

    cut = np.partition(height[:found], max(found - 3 * keep, 0))[max(found - 3 * keep, 0)]
    track, at = np.divmod(place[:found][height[:found] >= cut], count)
    principal, state = np.empty(len(track), np.float32), np.empty((len(track), 2), np.complex64)
    for i in range(len(track)):
        aa, bb, ab = np.float32(0), np.float32(0), np.complex64(0)
        for s in range(stretches):
            cell = np.uint64((first + at[i] + shifts[track[i], s]) & mask)
            x, y = spectra[0, s, cell], spectra[1, s, cell]
            aa, bb, ab = aa + x.real**2 + x.imag**2, bb + y.real**2 + y.imag**2, ab + x * np.conj(y)
        cross = ab.real**2 + ab.imag**2
        principal[i] = (aa + bb) / 2 + math.sqrt((aa - bb) ** 2 / 4 + cross)
        lead = principal[i] - min(aa, bb) + 1e-15
        norm = 1 / math.sqrt(lead**2 + cross)
        state[i, int(aa < bb)], state[i, int(aa >= bb)] = lead * norm, (ab if aa < bb else np.conj(ab)) * norm
    best = np.argsort(-principal)[np.minimum(np.arange(keep), len(track) - 1)]
    return track[best], first + at[best], state[best]


@inlined
def _tuning(cycles: NDArray, atom: int) -> tuple[int, float]:
    """Return the row of `TUNINGS` nearest to an atom's frequency, and the phase at the atom's start."""
    before, after = max(atom - 1, 0), min(atom + 1, len(cycles) - 1)
    row = math.floor((cycles[after] - cycles[before]) / (after - before) * (ROWS / ATOM) + 0.5)
    return row & (ROWS - 1), cycles[atom] - row * ((ATOM - 1) / 2 / ROWS)


@compiled
def atom_sums(channels: NDArray, vector: NDArray, cycles: NDArray, tunings: NDArray) -> NDArray:
    """Demodulate (vector, detector, 4, segment) along (source, atom) phases. Return (source, detector, 2, atom)."""
    out = np.empty((len(cycles), channels.shape[1], 2, cycles.shape[1]), np.complex64)
    for i in range(len(cycles)):
        for atom in range(cycles.shape[1]):
            row, start = _tuning(cycles[i], atom)
            cos, sin = turn(start)
            for d in range(channels.shape[1]):
                data, first = channels[vector[i], d], np.uint64(atom * ATOM)
                ar = ai = br = bi = np.float32(0)
                for m in range(np.uint64(ATOM)):
                    c, s, j = tunings[np.uint64(row), 0, m], tunings[np.uint64(row), 1, m], first + m
                    ar, ai = ar + data[0, j] * c + data[1, j] * s, ai + data[1, j] * c - data[0, j] * s
                    br, bi = br + data[2, j] * c + data[3, j] * s, bi + data[3, j] * c - data[2, j] * s
                out[i, d, 0, atom] = complex(ar * cos + ai * sin, ai * cos - ar * sin)
                out[i, d, 1, atom] = complex(br * cos + bi * sin, bi * cos - br * sin)
    return out


@compiled
def waveform(cycles: NDArray, tunings: NDArray) -> NDArray:
    """Return the unit phasors, one for each segment, that `atom_sums` undoes exactly."""
    out = np.empty((len(cycles), ATOM), np.complex64)
    for atom in range(len(cycles)):
        row, start = _tuning(cycles, atom)
        cos, sin = turn(start)
        for m in range(ATOM):
            out[atom, m] = complex(cos, sin) * complex(tunings[row, 0, m], tunings[row, 1, m])
    return out.ravel()


@compiled
def loudest(values: NDArray) -> tuple[NDArray, NDArray]:
    """Return the place and the power of the largest of each row's complex values."""
    place, top = np.empty(len(values), np.int64), np.empty(len(values), np.float32)
    power = np.empty(values.shape[1], np.float32)
    bits = power.view(np.int32)  # positive floats are in the order of their bits, whose maximum vectorises
    for i in range(len(values)):
        parts, best = values[i].view(np.float32), np.int32(0)
        for j in range(len(power)):
            power[j] = parts[2 * j] ** 2 + parts[2 * j + 1] ** 2
        for j in range(len(power)):
            best = max(best, bits[j])
        at = np.int32(0)
        for j in range(len(power)):
            at = max(at, np.int32(j) if bits[j] == best else np.int32(0))
        place[i], top[i] = at, power[at]
    return place, top
