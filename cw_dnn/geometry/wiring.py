"""The wiring of the filter and track layers: which filter and frequency a track reads in each segment.

A row is one detector's segment. Within it a signal's phase is a straight line plus a quadratic and a
cubic, so one small bank of chirps serves every row.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import eval_legendre

from cw_dnn.core.jit import compiled
from cw_dnn.core.series import fast_length
from cw_dnn.geometry.antenna import QUARTICS, power_coefficients
from cw_dnn.geometry.bank import Bank
from cw_dnn.geometry.timeline import Timeline

MAX_WEIGHT = 15  # weights are small whole numbers, so that the CPU path can sum in 16 bits


class Wires(NamedTuple):
    """What `wire` needs, in a form that Numba takes."""

    linear: NDArray[np.float32]  # (3, 4, row): frequency bin and two chirp indices, per unit k and f1dot
    antenna: NDArray[np.float32]  # (15, row)
    quadratic: int  # chirp indices run from minus this to plus this
    cubic: int


@dataclass(frozen=True, eq=False)
class Wiring:
    rows: NDArray[np.int64]  # detector * segments + segment, of the segments that hold data
    row_scale: NDArray[np.float32]  # brings a row's filtered noise power to a mean of 1
    chirps: NDArray[np.complex64]  # (chirp, sample)
    fft: int
    bin_hz: float
    wires: Wires

    @classmethod
    def build(cls, timeline: Timeline, bank: Bank, freq_hz: float, step: float) -> "Wiring":
        weight = timeline.atom_weight.reshape(-1, timeline.atoms_per_segment).astype(float)
        rows = np.flatnonzero(weight.sum(1) > 1e-4 * weight.sum(1).mean())
        tensor = timeline.atom_tensor.transpose(0, 2, 1).reshape(*weight.shape, 6)
        fft = fast_length(1.9 * timeline.segment_samples)
        bin_hz = 1 / (fft * timeline.sampling.step_s)

        cycles = [step * math.sqrt(2 * order + 1) / (2 * math.pi) for order in (2, 3)]  # per chirp index
        units = np.array([bin_hz * timeline.segment_s / 2, *cycles])
        legendre = timeline.motion.legendre(timeline.centres_s(timeline.segments), timeline.segment_s)
        linear = (legendre.reshape(-1, 4, 5)[rows, 1:, 1:] / units[:, None]).transpose(1, 2, 0)
        spin = np.abs(bank.centre[:, 3]).max()
        reach = freq_hz * np.linalg.norm(linear[1:, :3], axis=1) + spin * np.abs(linear[1:, 3])
        quadratic, cubic = (math.ceil(most) for most in reach.max(1))

        x = (np.arange(timeline.segment_samples) + 0.5) * 2 / timeline.segment_samples - 1
        second, third = (
            np.exp(-2j * np.pi * np.outer(np.arange(-most, most + 1) * unit, eval_legendre(order, x)))
            for order, most, unit in zip((2, 3), (quadratic, cubic), cycles, strict=True)
        )
        chirps = (second[:, None].astype(np.complex64) * third.astype(np.complex64)).reshape(-1, len(x))
        antenna = power_coefficients(tensor[rows], weight[rows] / weight.max())
        wires = Wires(np.ascontiguousarray(linear, np.float32), antenna.astype(np.float32), quadratic, cubic)
        return cls(rows, (1 / weight[rows].sum(1)).astype(np.float32), chirps, fft, bin_hz, wires)


@compiled
def wire(wires: Wires, track: NDArray, freq_hz: float, chirp: NDArray, shift: NDArray) -> None:
    """Fill in a track's chirp, and its frequency offset in bins, for each row."""
    x, y, z = np.float32(freq_hz * track[0]), np.float32(freq_hz * track[1]), np.float32(freq_hz * track[2])
    spin, c, half = np.float32(track[3]), wires.linear, np.float32(0.5)
    for r in range(len(chirp)):
        line = c[0, 0, r] * x + c[0, 1, r] * y + c[0, 2, r] * z + c[0, 3, r] * spin
        second = c[1, 0, r] * x + c[1, 1, r] * y + c[1, 2, r] * z + c[1, 3, r] * spin
        third = c[2, 0, r] * x + c[2, 1, r] * y + c[2, 2, r] * z + c[2, 3, r] * spin
        shift[r] = np.floor(line + half)
        second = np.floor(second + half) + np.float32(wires.quadratic)
        chirp[r] = second * np.float32(2 * wires.cubic + 1) + np.floor(third + half) + np.float32(wires.cubic)


@compiled
def weigh(wires: Wires, track: NDArray, weight: NDArray) -> None:
    """Fill in each row's weight: its share of a signal's power, rounded to 0..MAX_WEIGHT."""
    weight[:] = 0
    for term in range(len(QUARTICS)):
        monomial = 1.0
        for axis in range(3):
            for _ in range(QUARTICS[term, axis]):
                monomial *= track[axis]
        for r in range(len(weight)):
            weight[r] += np.float32(monomial) * wires.antenna[term, r]
    most = np.float32(1e-30)
    for r in range(len(weight)):
        most = max(most, weight[r])
    for r in range(len(weight)):
        weight[r] = np.floor(max(weight[r], np.float32(0)) * (np.float32(MAX_WEIGHT) / most) + np.float32(0.5))


@compiled
def wire_all(wires: Wires, tracks: NDArray, freq_hz: float) -> tuple[NDArray, NDArray, NDArray]:
    """Return chirps, offsets and weights as (track, row) tables."""
    shape = len(tracks), wires.antenna.shape[1]
    chirp, shift, weight = np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape, np.float32)
    for i in range(len(tracks)):
        wire(wires, tracks[i], freq_hz, chirp[i], shift[i])
        weigh(wires, tracks[i], weight[i])
    return chirp, shift, weight


@compiled
def used_chirps(wires: Wires, tracks: NDArray, freq_hz: float) -> NDArray:
    """Return a (row, chirp) mask of the filters that some track reads."""
    rows = wires.antenna.shape[1]
    used = np.zeros((rows, (2 * wires.quadratic + 1) * (2 * wires.cubic + 1)), np.bool_)
    chirp, shift = np.empty(rows, np.int32), np.empty(rows, np.int32)
    for i in range(len(tracks)):
        wire(wires, tracks[i], freq_hz, chirp, shift)
        for r in range(rows):
            used[r, chirp[r]] = True
    return used
