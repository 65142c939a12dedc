"""The block layer: demodulating along a template, and trying the stencil's offsets around it."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from cw_dnn.core.candidates import PRIOR_ENERGY
from cw_dnn.geometry.stencil import LANES, WINDOW, Stencil
from cw_dnn.geometry.timeline import Timeline
from cw_dnn.kernels.simd import largest, load, maximum, reverse, splat, store

_NEGLIGIBLE = 9.0  # offsets this far below the best in log-likelihood are left out of the volume


class Atoms(NamedTuple):
    """One band's short spectra, with the tables of `Timeline` that locate a template in them."""

    spectra: NDArray[np.complex64]  # (detector, atom, bin)
    phase: NDArray[np.float64]
    bin: NDArray[np.float64]
    tensor: NDArray[np.float32]
    weight: NDArray[np.float32]
    centre: float  # cycles per bin, from an atom's first sample to its middle

    @classmethod
    def of(cls, spectra: NDArray, timeline: Timeline) -> "Atoms":
        centre = (timeline.atom_samples - 1) / (2 * timeline.atom_fft)
        return cls(spectra, timeline.atom_phase, timeline.atom_bin, timeline.atom_tensor, timeline.atom_weight, centre)


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _turn(cycles: float) -> tuple[float, float]:
    """Return cos and sin of 2 pi `cycles` to 1e-5, by Taylor series of half the angle, which vectorise."""
    x = np.float32(math.pi * (cycles - np.floor(cycles + 0.5)))
    square, one = x * x, np.float32(1)
    sin = one - square * np.float32(1 / 42) * (one - square * np.float32(1 / 72))
    sin = x * (one - square * np.float32(1 / 6) * (one - square * np.float32(1 / 20) * sin))
    cos = one - square * np.float32(1 / 56) * (one - square * np.float32(1 / 90))
    cos = one - square * np.float32(1 / 12) * (one - square * np.float32(1 / 30) * cos)
    cos = one - square * np.float32(0.5) * cos
    return cos * cos - sin * sin, np.float32(2) * sin * cos


@njit(cache=True, nogil=True, fastmath=True)
def _demodulate(atoms: Atoms, template: NDArray, basis: NDArray, index: NDArray, out: NDArray) -> None:
    """Fill out[detector, :, atom] with the demodulated atom's real and imaginary parts, then a and b."""
    nu, kx, ky, kz, spin = template[0], template[1], template[2], template[3], template[4]
    for d in range(len(out)):
        f, p, tensor, real, imag = atoms.bin[d], atoms.phase[d], atoms.tensor[d], out[d, 0], out[d, 1]
        spectra, last = atoms.spectra[d], atoms.spectra.shape[2] - 1
        for s in range(len(index)):
            at = np.floor(f[0, s] * nu + f[1, s] * kx + f[2, s] * ky + f[3, s] * kz + f[4, s] * spin + 0.5)
            at = min(max(at, 0.0), last)
            phase = p[0, s] * nu + p[1, s] * kx + p[2, s] * ky + p[3, s] * kz + p[4, s] * spin
            index[s] = at
            real[s], imag[s] = _turn(at * atoms.centre - phase)
        for s in range(len(index)):
            value = spectra[s, np.uint32(index[s])]
            real[s], imag[s] = value.real * real[s] - value.imag * imag[s], value.real * imag[s] + value.imag * real[s]
        for channel in range(2):
            pattern = out[d, 2 + channel]
            pattern[:] = 0
            for c in range(6):
                factor = basis[channel, c]
                for s in range(len(index)):
                    pattern[s] += factor * tensor[c, s]


@njit(cache=True, nogil=True, fastmath=True)
def segment_sums(atoms: Atoms, templates: NDArray, bases: NDArray, segments: int) -> NDArray:
    """Return (template, detector, segment, 7): complex amplitudes in a and b, then the sums aa, bb and ab."""
    detectors, count = atoms.weight.shape
    out = np.zeros((len(templates), detectors, segments, 7), np.float32)
    work, index = np.empty((detectors, 4, count), np.float32), np.empty(count, np.int32)
    for i in range(len(templates)):
        _demodulate(atoms, templates[i], bases[i], index, work)
        for d in range(detectors):
            for segment in range(segments):
                sums = out[i, d, segment]
                for s in range(segment * (count // segments), (segment + 1) * (count // segments)):
                    real, imag, a, b = work[d, 0, s], work[d, 1, s], work[d, 2, s], work[d, 3, s]
                    sums[0] += a * real
                    sums[1] += a * imag
                    sums[2] += b * real
                    sums[3] += b * imag
                    sums[4] += atoms.weight[d, s] * a * a
                    sums[5] += atoms.weight[d, s] * b * b
                    sums[6] += atoms.weight[d, s] * a * b
    return out


@njit(cache=True, nogil=True, fastmath=True)
def _channels(work: NDArray, weight: NDArray, sums: NDArray) -> float:
    """Turn `_demodulate`'s output into two complex channels whose power is each block's log-likelihood.

    Returns the constant to subtract from that power.
    """
    blocks, size = len(sums), work.shape[2] // len(sums)
    total = 1e-30
    for block in range(blocks):
        aa = bb = ab = np.float32(0)
        for d in range(len(work)):
            for s in range(np.uint64(block * size), np.uint64((block + 1) * size)):
                aa += weight[d, s] * work[d, 2, s] * work[d, 2, s]
                bb += weight[d, s] * work[d, 3, s] * work[d, 3, s]
                ab += weight[d, s] * work[d, 2, s] * work[d, 3, s]
        sums[block, 0], sums[block, 1], sums[block, 2] = aa, bb, ab
        total += aa + bb
    ridge, penalty = total / PRIOR_ENERGY, 0.0
    for block in range(blocks):
        first = sums[block, 0] + ridge
        second = sums[block, 1] + ridge - sums[block, 2] ** 2 / first
        penalty += math.log(first * second / ridge**2)
        scale_a, scale_b = np.float32(1 / math.sqrt(first)), np.float32(1 / math.sqrt(second))
        overlap = np.float32(sums[block, 2] / first)
        for d in range(len(work)):
            w0, w1, w2, w3 = work[d, 0], work[d, 1], work[d, 2], work[d, 3]
            for s in range(np.uint64(block * size), np.uint64((block + 1) * size)):
                real, imag, a, b = w0[s], w1[s], w2[s] * scale_a, (w3[s] - overlap * w2[s]) * scale_b
                w0[s], w1[s], w2[s], w3[s] = a * real, a * imag, b * real, b * imag
    return penalty


@njit(cache=True, nogil=True, fastmath=True)
def _block_powers(channels: NDArray, rotation: NDArray, waves: NDArray, turned: NDArray, out: NDArray) -> None:
    """Fill out[block, lane] with the power at a parent offset. Lanes of either sign share their products."""
    turned[:] = 0
    for d in range(len(channels)):
        for c in range(0, 4, 2):
            real, imag, cos, sin = channels[d, c], channels[d, c + 1], rotation[d, 0], rotation[d, 1]
            new_real, new_imag = turned[c], turned[c + 1]
            for s in range(len(real)):
                new_real[s] += real[s] * cos[s] + imag[s] * sin[s]
                new_imag[s] += imag[s] * cos[s] - real[s] * sin[s]
    size = len(waves)
    for block in range(len(out)):
        for lane in range(0, LANES // 2, 16):
            arc = ars = aic = ais = brc = brs = bic = bis = splat(np.float32(0))
            for j in range(size):
                s = np.uint64(block * size + j)
                cosine, sine = load(waves, j * LANES + lane), load(waves, j * LANES + LANES // 2 + lane)
                ar, ai, br, bi = splat(turned[0, s]), splat(turned[1, s]), splat(turned[2, s]), splat(turned[3, s])
                arc, ars, aic, ais = arc + ar * cosine, ars + ar * sine, aic + ai * cosine, ais + ai * sine
                brc, brs, bic, bis = brc + br * cosine, brs + br * sine, bic + bi * cosine, bis + bi * sine
            even = arc * arc + ars * ars + aic * aic + ais * ais + brc * brc + brs * brs + bic * bic + bis * bis
            odd = arc * ais - aic * ars + brc * bis - bic * brs
            store(out, block * LANES + LANES // 2 + lane, even + odd + odd)
            store(out, block * LANES + LANES // 2 - 16 - lane, reverse(even - odd - odd))


@njit(cache=True, nogil=True, fastmath=True)
def block_layer(atoms: Atoms, stencil: Stencil, peaks: NDArray, bases: NDArray, steps: NDArray) -> NDArray:
    """Return (peak, 5): the best parent, spin-down step and lane, its log-likelihood, and the log-volume."""
    (detectors, count), (choices, blocks) = atoms.weight.shape, stencil.slides.shape
    work, index = np.empty((detectors, 4, count), np.float32), np.empty(count, np.int32)
    turned, power = np.empty((4, count), np.float32), np.empty((blocks, LANES), np.float32)
    sums, out = np.empty((blocks, 3)), np.empty((len(peaks), 5))
    kept = np.empty((len(stencil.parents) * choices, WINDOW), np.float32)
    for i in range(len(peaks)):
        _demodulate(atoms, peaks[i], bases[i], index, work)
        penalty = _channels(work, atoms.weight, sums)
        best, best_row, rows = np.float32(-1), 0, 0
        for parent in range(len(stencil.parents)):
            if steps[i, parent, 0] > steps[i, parent, 1]:
                continue
            _block_powers(work, stencil.rotation[parent], stencil.lane_waves, turned, power)
            for step in range(steps[i, parent, 0], steps[i, parent, 1] + 1):
                low = high = splat(np.float32(0))
                for block in range(blocks):
                    start = block * LANES + stencil.slides[step + choices // 2, block]
                    low, high = low + load(power, start), high + load(power, start + 16)
                top = largest(maximum(low, high))
                if top > best:
                    best, best_row, out[i, 0], out[i, 1] = top, rows, parent, step
                if top >= best - _NEGLIGIBLE:
                    store(kept, rows * WINDOW, low)
                    store(kept, rows * WINDOW + 16, high)
                    rows += 1
        volume, one = np.float32(0), np.float32(1)
        values = kept.reshape(-1)
        for j in range(rows * WINDOW):
            term = max(one + (values[j] - best) * np.float32(1 / 256), np.float32(0))
            for _ in range(8):  # (1 + x / 256)^256 stands for exp(x), and vectorises
                term *= term
            volume += term if term > np.float32(math.exp(-_NEGLIGIBLE)) else np.float32(0)
        line, lane = kept[best_row], 0
        for j in range(WINDOW):
            lane = j if line[j] > line[lane] else lane
        out[i, 2], out[i, 3], out[i, 4] = lane, best - penalty, math.log(volume)
        if 0 < lane < WINDOW - 1 and line[lane - 1] + line[lane + 1] < 2 * best:
            out[i, 2] += (line[lane + 1] - line[lane - 1]) / (2 * (2 * best - line[lane - 1] - line[lane + 1]))
    return out


@njit(cache=True, nogil=True, fastmath=True)
def add_tones(samples: NDArray, weight: NDArray, amplitude: NDArray, legendre: NDArray) -> None:
    """Add a weighted chirp to each (detector, atom, sample), from its amplitude and Legendre phase terms."""
    size = samples.shape[2]
    for d in range(samples.shape[0]):
        for s in range(samples.shape[1]):
            target, scale, value = samples[d, s], weight[d, s], amplitude[d, s]
            mean, slope, bend = legendre[d, s, 0], legendre[d, s, 1], legendre[d, s, 2]
            for j in range(size):
                x = (2 * j + 1) / size - 1
                cos, sin = _turn(mean + slope * x + bend * (1.5 * x * x - 0.5))
                target[j] += value * np.complex64(complex(scale[j] * cos, scale[j] * sin))
