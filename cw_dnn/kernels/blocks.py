"""The block layer: demodulating along a template, and trying the stencil's offsets around it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import PRIOR_ENERGY
from cw_dnn.core.jit import compiled, inlined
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
        return cls(
            spectra,
            timeline.atom_phase,
            timeline.atom_bin,
            timeline.atom_tensor,
            timeline.atom_weight,
            centre,
        )


@inlined
def turn(cycles: float) -> tuple[np.float32, np.float32]:
    """Return cos and sin of 2 pi `cycles` to 1e-5, by Taylor series of half the angle, which vectorise."""
    x = np.float32(math.pi * (cycles - np.floor(cycles + 0.5)))
    square, one = x * x, np.float32(1)
    sin = one - square * np.float32(1 / 42) * (one - square * np.float32(1 / 72))
    sin = x * (one - square * np.float32(1 / 6) * (one - square * np.float32(1 / 20) * sin))
    cos = one - square * np.float32(1 / 56) * (one - square * np.float32(1 / 90))
    cos = one - square * np.float32(1 / 12) * (one - square * np.float32(1 / 30) * cos)
    cos = one - square * np.float32(0.5) * cos
    return cos * cos - sin * sin, np.float32(2) * sin * cos


@compiled
def demodulate(atoms: Atoms, template: NDArray, index: NDArray, out: NDArray) -> None:
    """Fill out[detector, :, atom] with the real and imaginary parts of the atom along a template."""
    nu, kx, ky, kz, spin = template[0], template[1], template[2], template[3], template[4]
    for d in range(len(out)):
        f, p, real, imag = atoms.bin[d], atoms.phase[d], out[d, 0], out[d, 1]
        spectra, last = atoms.spectra[d], atoms.spectra.shape[2] - 1
        for s in range(len(index)):
            at = np.floor(f[0, s] * nu + f[1, s] * kx + f[2, s] * ky + f[3, s] * kz + f[4, s] * spin + 0.5)
            at = min(max(at, 0.0), last)
            phase = p[0, s] * nu + p[1, s] * kx + p[2, s] * ky + p[3, s] * kz + p[4, s] * spin
            index[s] = at
            real[s], imag[s] = turn(at * atoms.centre - phase)
        for s in range(len(index)):
            value, cos, sin = spectra[s, np.uint32(index[s])], real[s], imag[s]
            real[s], imag[s] = value.real * cos - value.imag * sin, value.real * sin + value.imag * cos


@inlined
def patterns(tensor: NDArray, kx: float, ky: float, kz: float, out: NDArray) -> None:
    """Fill out[detector, :, atom] with a and b for a direction: `pattern_basis` times the tensor."""
    flat = math.sqrt(kx * kx + ky * ky) + 1e-30
    whole = math.sqrt(flat * flat + kz * kz)
    wx, wy = np.float32(ky / flat), np.float32(-kx / flat)
    nx, ny, nz = np.float32(wy * kz / whole), np.float32(-wx * kz / whole), np.float32(flat / whole)
    two = np.float32(2)
    for d in range(len(out)):
        for s in range(out.shape[2]):
            xx, yy, zz = tensor[d, 0, s], tensor[d, 1, s], tensor[d, 2, s]
            xy, xz, yz = tensor[d, 3, s], tensor[d, 4, s], tensor[d, 5, s]
            x, y, z = xx * nx + xy * ny + xz * nz, xy * nx + yy * ny + yz * nz, xz * nx + yz * ny + zz * nz
            out[d, 0, s] = xx * wx * wx + two * xy * wx * wy + yy * wy * wy - x * nx - y * ny - z * nz
            out[d, 1, s] = two * (x * wx + y * wy)


@compiled
def segment_sums(atoms: Atoms, templates: NDArray, segments: int) -> NDArray:
    """Return (template, detector, segment, 7): complex amplitudes in a and b, then the sums aa, bb and ab."""
    detectors, count = atoms.weight.shape
    out, index = np.zeros((len(templates), detectors, segments, 7), np.float32), np.empty(count, np.int32)
    data, pattern = np.empty((detectors, 2, count), np.float32), np.empty((detectors, 2, count), np.float32)
    for i in range(len(templates)):
        demodulate(atoms, templates[i], index, data)
        patterns(atoms.tensor, templates[i, 1], templates[i, 2], templates[i, 3], pattern)
        for d in range(detectors):
            for segment in range(segments):
                sums = out[i, d, segment]
                for s in range(segment * (count // segments), (segment + 1) * (count // segments)):
                    real, imag, a, b = data[d, 0, s], data[d, 1, s], pattern[d, 0, s], pattern[d, 1, s]
                    sums[0] += a * real
                    sums[1] += a * imag
                    sums[2] += b * real
                    sums[3] += b * imag
                    sums[4] += atoms.weight[d, s] * a * a
                    sums[5] += atoms.weight[d, s] * b * b
                    sums[6] += atoms.weight[d, s] * a * b
    return out


@inlined
def _orthonormalise(pattern: NDArray, weight: NDArray, sums: NDArray) -> float:
    """Mix a and b into two channels whose power is each block's log-likelihood, plus the constant returned."""
    blocks, size = len(sums), pattern.shape[2] // len(sums)
    total = 1e-30
    for block in range(blocks):
        aa = bb = ab = np.float32(0)
        for d in range(len(pattern)):
            for s in range(np.uint64(block * size), np.uint64((block + 1) * size)):
                a, b = pattern[d, 0, s], pattern[d, 1, s]
                aa, bb, ab = aa + weight[d, s] * a * a, bb + weight[d, s] * b * b, ab + weight[d, s] * a * b
        sums[block, 0], sums[block, 1], sums[block, 2] = aa, bb, ab
        total += float(aa + bb)
    ridge, determinant = total / PRIOR_ENERGY, 1.0
    for block in range(blocks):
        first = sums[block, 0] + ridge
        second = sums[block, 1] + ridge - sums[block, 2] ** 2 / first
        determinant *= first * second / ridge**2
        scale_a, scale_b = np.float32(1 / math.sqrt(first)), np.float32(1 / math.sqrt(second))
        overlap = np.float32(sums[block, 2] / first)
        for d in range(len(pattern)):
            for s in range(np.uint64(block * size), np.uint64((block + 1) * size)):
                a, b = pattern[d, 0, s], pattern[d, 1, s]
                pattern[d, 0, s], pattern[d, 1, s] = a * scale_a, (b - overlap * a) * scale_b
    return math.log(determinant)


@inlined
def _four_sums(folded: NDArray, row: int, waves: NDArray, lane: int) -> Any:
    """Multiply four rows by sixteen waves. Eight rows at once would not fit in the registers of AVX2."""
    first = second = third = fourth = splat(np.float32(0))
    for j in range(np.uint64(len(waves) // 2)):
        wave = load(waves, np.int64(j) * LANES + lane)
        first, second = first + splat(folded[row, j]) * wave, second + splat(folded[row + 1, j]) * wave
        third, fourth = third + splat(folded[row + 2, j]) * wave, fourth + splat(folded[row + 3, j]) * wave
    return first, second, third, fourth


@inlined
def _block_powers(
    data: NDArray,
    pattern: NDArray,
    rotation: NDArray,
    parent: int,
    waves: NDArray,
    turned: NDArray,
    folded: NDArray,
    out: NDArray,
) -> None:
    """Fill out[block, lane] with the power at a parent offset.

    Lanes of either sign share their products, and so do atoms on either side of a block's middle.
    """
    for c in range(4):
        for s in range(turned.shape[1]):
            turned[c, s] = 0
    for d in range(len(data)):
        for c in range(2):
            for s in range(turned.shape[1]):
                real, imag, cos, sin = (
                    data[d, 0, s],
                    data[d, 1, s],
                    rotation[parent, d, 0, s],
                    rotation[parent, d, 1, s],
                )
                turned[2 * c, s] += pattern[d, c, s] * (real * cos + imag * sin)
                turned[2 * c + 1, s] += pattern[d, c, s] * (imag * cos - real * sin)
    size = len(waves)
    for block in range(len(out)):
        for c in range(4):
            first = c * turned.shape[1] + block * size
            for j in range(0, size // 2, 16):
                early, late = load(turned, first + j), reverse(load(turned, first + size - 16 - j))
                store(folded, c * folded.shape[1] + j, early + late)
                store(folded, (4 + c) * folded.shape[1] + j, early - late)
        for lane in range(0, LANES // 2, 16):
            arc, aic, brc, bic = _four_sums(folded, 0, waves, lane)
            ars, ais, brs, bis = _four_sums(folded, 4, waves, lane + LANES // 2)
            even = arc * arc + ars * ars + aic * aic + ais * ais + brc * brc + brs * brs + bic * bic + bis * bis
            odd = arc * ais - aic * ars + brc * bis - bic * brs
            store(out, block * LANES + LANES // 2 + lane, even + odd + odd)
            store(out, block * LANES + LANES // 2 - 16 - lane, reverse(even - odd - odd))


@compiled
def block_layer(atoms: Atoms, stencil: Stencil, peaks: NDArray, steps: NDArray) -> NDArray:
    """Return (peak, 5): the best parent, spin-down step and lane, its log-likelihood, and the log-volume."""
    (detectors, count), (choices, blocks) = atoms.weight.shape, stencil.slides.shape
    data, pattern = np.empty((detectors, 2, count), np.float32), np.empty((detectors, 2, count), np.float32)
    turned, power = np.empty((4, count), np.float32), np.empty((blocks, LANES), np.float32)
    folded = np.empty((8, count // blocks), np.float32)
    index, sums, out = np.empty(count, np.int32), np.empty((blocks, 3)), np.empty((len(peaks), 5))
    kept = np.empty((len(stencil.parents) * choices, WINDOW), np.float32)
    for i in range(len(peaks)):
        demodulate(atoms, peaks[i], index, data)
        best, best_row, rows = np.float32(-1e9), 0, 0
        for parent in range(len(stencil.parents)):
            if steps[i, parent, 0] > steps[i, parent, 1]:
                continue
            kx, ky, kz = stencil.parents[parent, 1], stencil.parents[parent, 2], stencil.parents[parent, 3]
            patterns(atoms.tensor, peaks[i, 1] + kx, peaks[i, 2] + ky, peaks[i, 3] + kz, pattern)
            constant = _orthonormalise(pattern, atoms.weight, sums)
            _block_powers(data, pattern, stencil.rotation, parent, stencil.lane_waves, turned, folded, power)
            for step in range(steps[i, parent, 0], steps[i, parent, 1] + 1):
                low = high = splat(np.float32(-constant))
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
        out[i, 2], out[i, 3], out[i, 4] = lane, best, math.log(volume)
        if 0 < lane < WINDOW - 1 and line[lane - 1] + line[lane + 1] < 2 * best:
            out[i, 2] += (line[lane + 1] - line[lane - 1]) / (4 * best - 2 * (line[lane - 1] + line[lane + 1]))
    return out


@compiled
def add_tones(samples: NDArray, weight: NDArray, amplitude: NDArray, legendre: NDArray) -> None:
    """Add a weighted chirp to each (detector, atom, sample), from its amplitude and Legendre phase terms."""
    size = samples.shape[2]
    for d in range(samples.shape[0]):
        for s in range(samples.shape[1]):
            target, scale, value = samples[d, s], weight[d, s], amplitude[d, s]
            mean, slope, bend = legendre[d, s, 0], legendre[d, s, 1], legendre[d, s, 2]
            for j in range(size):
                x = (2 * j + 1) / size - 1
                cos, sin = turn(mean + slope * x + bend * (1.5 * x * x - 0.5))
                target[j] += value * np.complex64(complex(scale[j] * cos, scale[j] * sin))
