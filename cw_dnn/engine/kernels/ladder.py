"""Demodulating the atoms for many candidates, and searching around each. A vector's lanes are candidates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled, inlined
from cw_dnn.compute.simd import LANES, convert, element, gather, load_lanes, maximum, minimum, rint, sqrt, store, zeros
from cw_dnn.engine.kernels.packed import unpack
from cw_dnn.engine.kernels.stokes import log_likelihood, segments_counted, stokes

_TURNS = 0.5 * np.cos(np.linspace(0, 1.57, 64))
_COS = tuple(np.polyfit(_TURNS**2, np.cos(2 * np.pi * _TURNS), 4).round(6).tolist())
_SIN = tuple(np.polyfit(_TURNS**2, np.sin(2 * np.pi * _TURNS) / _TURNS, 3, w=_TURNS).round(6).tolist())
_NEIGHBOURS = 2.1  # the squared distance, in steps, of the offsets that are averaged with the best
_FAINTEST = 5.0  # and how far below it their log-likelihood may be


class AtomTerms(NamedTuple):
    """What is known of each atom apart from the data."""

    phase: NDArray[np.float64]  # (atom, term): in cycles
    column: NDArray[np.float32]  # (atom, term)
    tensor: NDArray[np.float32]  # (atom, 6)
    turn: NDArray[np.float32]  # (atom,): the phase that the table takes off for each column


class Blocks(NamedTuple):
    """Groups of atoms that are summed."""

    atoms: NDArray[np.int64]
    start: NDArray[np.int64]  # (block + 1,): into `atoms`


class Lanes(NamedTuple):
    """Candidates, as (vector, ..., lane)."""

    coefficients: NDArray[np.float64]  # (vector, term, lane)
    patterns: NDArray[np.float32]  # (vector, 12, lane): each channel's product with the response tensor
    scramble: NDArray[np.float32]  # (vector, group of atoms, lane): cycles that calibration adds to the phase


@inlined
def _cos_sin(turns: Any) -> tuple[Any, Any]:
    """Good to 1e-3."""
    turns = turns - rint(turns)
    square = turns * turns
    cos = (((square * _COS[0] + _COS[1]) * square + _COS[2]) * square + _COS[3]) * square + _COS[4]
    return cos, (((square * _SIN[0] + _SIN[1]) * square + _SIN[2]) * square + _SIN[3]) * turns


@compiled
def demodulate(
    table: NDArray[np.uint32], columns: int, terms: AtomTerms, blocks: Blocks, group: NDArray[np.int64], lanes: Lanes
) -> NDArray[np.float32]:
    """Return (vector, block, 4, lane): the real and imaginary parts of both channels.

    `group` says which of a candidate's scrambled phases each atom gets.
    """
    vectors, count = len(lanes.coefficients), terms.phase.shape[1]
    sums = np.empty((vectors, len(blocks.start) - 1, 4, LANES), np.float32)
    rough = lanes.coefficients.astype(np.float32)
    for block in range(len(blocks.start) - 1):
        for vector in range(vectors):
            a_real = a_imag = b_real = b_imag = zeros(np.float32, LANES)
            for index in range(blocks.start[block], blocks.start[block + 1]):
                atom = element(blocks.atoms, index)
                phase, column = zeros(np.float64, LANES), zeros(np.float32, LANES)
                for term in range(count):
                    at = (vector * count + term) * LANES
                    phase += load_lanes(lanes.coefficients, at, LANES) * element(terms.phase, atom * count + term)
                    column += load_lanes(rough, at, LANES) * element(terms.column, atom * count + term)
                column = rint(minimum(maximum(column, -1), columns))
                real, imag = unpack(gather(table, atom * table.shape[1] - 1, convert(column + 1, np.int32)))
                turns = column * element(terms.turn, atom)
                turns = turns - rint(turns) - convert(phase - rint(phase), np.float32)
                at = (vector * lanes.scramble.shape[1] + element(group, atom)) * LANES
                cos, sin = _cos_sin(turns + load_lanes(lanes.scramble, at, LANES))
                real, imag = real * cos - imag * sin, real * sin + imag * cos
                a = b = zeros(np.float32, LANES)
                for part in range(6):
                    response = element(terms.tensor, 6 * atom + part)
                    a += load_lanes(lanes.patterns, (12 * vector + part) * LANES, LANES) * response
                    b += load_lanes(lanes.patterns, (12 * vector + 6 + part) * LANES, LANES) * response
                a_real += real * a
                a_imag += imag * a
                b_real += real * b
                b_imag += imag * b
            at = (vector * sums.shape[1] + block) * 4 * LANES
            store(sums, at, a_real)
            store(sums, at + LANES, a_imag)
            store(sums, at + 2 * LANES, b_real)
            store(sums, at + 3 * LANES, b_imag)
    return sums


class Grid(NamedTuple):
    """A lattice of offsets, over segments made of blocks."""

    steps: NDArray[np.float32]  # (offset, axis)
    phasors: NDArray[np.float32]  # (block, offset, 2): the cosine and sine that undo each offset's phase
    start: NDArray[np.int64]  # (segment + 1,): its first block


@inlined
def _sum_segments(sums: NDArray, vector: int, grid: Grid, totals: NDArray) -> None:
    """Fill (offset, 5, lane) with I, Q, U / 2, V / 2 and the power in the best polarisation."""
    offsets = len(grid.steps)
    totals[:] = 0
    for segment in range(len(grid.start) - 1):
        first, stop = grid.start[segment], grid.start[segment + 1]
        for offset in range(offsets):
            a_real = a_imag = b_real = b_imag = c_real = c_imag = d_real = d_imag = zeros(np.float32, LANES)
            for block in range(first, stop):
                at, turn = (vector * sums.shape[1] + block) * 4 * LANES, 2 * (block * offsets + offset)
                cos, sin = element(grid.phasors, turn), element(grid.phasors, turn + 1)
                real, imag = load_lanes(sums, at, LANES), load_lanes(sums, at + LANES, LANES)
                a_real += real * cos
                a_imag += imag * cos
                c_real += imag * sin
                c_imag += real * sin
                real, imag = load_lanes(sums, at + 2 * LANES, LANES), load_lanes(sums, at + 3 * LANES, LANES)
                b_real += real * cos
                b_imag += imag * cos
                d_real += imag * sin
                d_imag += real * sin
            i, q, u, v = stokes(a_real - c_real, a_imag + c_imag, b_real - d_real, b_imag + d_imag)
            at = 5 * LANES * offset
            store(totals, at, load_lanes(totals, at, LANES) + i)
            store(totals, at + LANES, load_lanes(totals, at + LANES, LANES) + q)
            store(totals, at + 2 * LANES, load_lanes(totals, at + 2 * LANES, LANES) + u)
            store(totals, at + 3 * LANES, load_lanes(totals, at + 3 * LANES, LANES) + v)
    for at in range(0, 5 * LANES * offsets, 5 * LANES):
        q, u = load_lanes(totals, at + LANES, LANES), load_lanes(totals, at + 2 * LANES, LANES)
        v = load_lanes(totals, at + 3 * LANES, LANES)
        store(totals, at + 4 * LANES, (load_lanes(totals, at, LANES) + sqrt(q * q + (u * u + v * v) * 4)) * 0.5)


@inlined
def _power_at(totals: NDArray, offset: int, lane: int, moments: NDArray) -> tuple[float, float]:
    """Return the power in the best polarisation, and its effective number of segments."""
    q, u, v = totals[offset, 1, lane], 2 * totals[offset, 2, lane], 2 * totals[offset, 3, lane]
    return max(totals[offset, 4, lane], 1.001), segments_counted(q, u, v, moments)


@compiled
def loudest_offsets(sums: NDArray[np.float32], grid: Grid, moments: NDArray, kept: int) -> tuple[NDArray, NDArray]:
    """Return (candidate, kept): the log-likelihoods of each one's loudest offsets, and which those are."""
    scores, offsets = np.empty((len(moments), kept)), np.empty((len(moments), kept), np.int64)
    totals = np.empty((len(grid.steps), 5, LANES), np.float32)
    for candidate in range(len(moments)):
        vector, lane = divmod(candidate, LANES)
        if lane == 0:
            _sum_segments(sums, vector, grid, totals)
        for rank in range(kept):
            best = offsets[candidate, rank] = np.argmax(totals[:, 4, lane])
            power, segments = _power_at(totals, best, lane, moments[candidate])
            scores[candidate, rank], totals[best, 4, lane] = log_likelihood(power, segments), 0
    return scores, offsets


@compiled
def best_offsets(sums: NDArray[np.float32], grid: Grid, moments: NDArray) -> tuple[NDArray, NDArray]:
    """Return each candidate's greatest log-likelihood, and where it is, in steps.

    That place is a mean over the best offset and its neighbours, weighted by likelihood.
    """
    count, (offsets, axes) = len(moments), grid.steps.shape
    scores, places = np.empty(count), np.zeros((count, axes))
    totals = np.empty((offsets, 5, LANES), np.float32)
    for candidate in range(count):
        vector, lane = divmod(candidate, LANES)
        if lane == 0:
            _sum_segments(sums, vector, grid, totals)
        best = np.argmax(totals[:, 4, lane])
        power, segments = _power_at(totals, best, lane, moments[candidate])
        scores[candidate] = log_likelihood(power, segments)
        total = 0.0
        for offset in range(offsets):
            below = (power - totals[offset, 4, lane]) * segments * (1 - 1 / power) if offset != best else 0.0
            if below < _FAINTEST:
                distance = 0.0
                for axis in range(axes):
                    distance += (grid.steps[offset, axis] - grid.steps[best, axis]) ** 2
                weight = math.exp(-below) * (distance < _NEIGHBOURS)
                total += weight
                for axis in range(axes):
                    places[candidate, axis] += weight * grid.steps[offset, axis]
        places[candidate] /= total
    return scores, places


@compiled
def exact_atoms(samples: NDArray[np.complex64], first: NDArray[np.int64], count: int, step: NDArray) -> NDArray:
    """Return each atom's Fourier amplitude at its own frequency, in cycles for each sample, from its middle."""
    amplitudes = np.empty(len(first), np.complex128)
    for atom in range(len(first)):
        turn, total = np.exp(2j * np.pi * step[atom]), 0j
        for sample in samples[first[atom] : first[atom] + count]:
            total = total * turn + sample
        amplitudes[atom] = total * np.exp(-1j * np.pi * step[atom] * (count - 1))
    return amplitudes
