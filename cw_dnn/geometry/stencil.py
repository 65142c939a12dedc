"""The offsets that the block layer tries around each peak of the track layer.

An offset is a parent, which is demodulated and transformed block by block, plus a step in spin-down
that is small enough only to slide each block's spectrum along by a whole number of lanes.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.jit import compiled, inlined
from cw_dnn.core.region import Region
from cw_dnn.geometry.motion import F1DOT, NU, SKY, minimised
from cw_dnn.geometry.timeline import Timeline

LANES = 64  # frequencies in each block's spectrum, centred on the parent's
WINDOW = 32  # the middle ones, which are summed; the rest leave room to slide
LANES_PER_BIN = 3


class Stencil(NamedTuple):
    parents: NDArray[np.float64]  # (parent, 5); the first is the peak itself
    children: NDArray[np.int64]  # (parent, 2): first and last spin-down step within reach
    rotation: NDArray[np.float32]  # (parent, detector, 2, atom): cos and sin of a parent's phase
    spin_step: NDArray[np.float64]  # (5,)
    slides: NDArray[np.int64]  # (step, block): the first lane summed; the middle row is step 0
    lane_hz: float
    lane_waves: NDArray[np.float32]  # (atom in block, 2, LANES / 2): cos and sin of the positive lanes
    cell: NDArray[np.float64]  # (4, 5): half of each edge of the cell that an offset stands for


class Limits(NamedTuple):
    """A region and a band, in a form that Numba takes."""

    box: NDArray[np.float64]  # (4, 2): alpha, delta, f1dot, and source frequency less the heterodyne
    source_frequency: NDArray[np.float64]  # (5,)
    freq_hz: float


def sky_edges(metric: NDArray, step: float) -> NDArray:
    """Return three orthogonal sky offsets of length `step`, with frequency and spin-down compensating."""
    reduced, complete = minimised(metric, [NU, F1DOT])
    stiffness, axes = np.linalg.eigh(reduced[SKY, SKY])
    return (complete[:, SKY] @ (axes * step / np.sqrt(stiffness))).T


def build_stencil(
    timeline: Timeline, region: Region, coarse: NDArray, fine: NDArray, step: float, radius: float
) -> Stencil:
    """Fill the ball of `radius` in the `coarse` metric with a lattice of `step` in the `fine` one."""
    block_s = timeline.segment_s * timeline.segments_per_block
    lane_hz = 1 / (LANES_PER_BIN * block_s)
    block_times = timeline.centres_s(timeline.blocks)
    chirp_step = step * math.sqrt(180) / (math.pi * block_s**2)  # the spin-down that one block resolves
    # Spin-down may stand in for a sky offset only about as far as the region lets it vary.
    fine = fine + np.diag([0, 0, 0, 0, (step / max(np.ptp(region.f1dot_hz_s), chirp_step)) ** 2])
    reduced, complete = minimised(fine, [NU])
    spin_step = complete[:, F1DOT] * step / math.sqrt(reduced[F1DOT, F1DOT])
    slide_room = (LANES - WINDOW) / 2 * lane_hz / np.abs(block_times).max(initial=1.0)
    most = int(min(chirp_step / 2, slide_room) / spin_step[F1DOT])
    edges = np.zeros((3, 5)) if region.is_sky_point else sky_edges(fine, step)
    cell = np.vstack([edges, spin_step]) / 2

    distance, centre_frequency = minimised(coarse, [NU])
    sky_distance, centre_spin = minimised(coarse, [NU, F1DOT])
    extent = np.zeros(3)
    if not region.is_sky_point:
        extent = radius * np.sqrt(np.diag(np.linalg.inv(edges @ sky_distance @ edges.T)))
    grid = np.array(list(itertools.product(*(range(-int(n), int(n) + 1) for n in extent)))) @ edges
    mismatch = np.einsum("ij,jk,ik->i", grid, sky_distance, grid)
    spin_limit = np.ptp(region.f1dot_hz_s) + np.abs(cell[:, F1DOT]).sum()
    parents, children = [], []
    for index in np.argsort(mismatch, kind="stable")[: (mismatch <= radius**2).sum()]:
        offset = grid[index]
        half = math.sqrt((radius**2 - mismatch[index]) / distance[F1DOT, F1DOT])
        ends = np.clip((centre_spin @ offset)[F1DOT] + np.array([-half, half]), -spin_limit, spin_limit)
        if ends[0] == ends[1]:
            continue
        first, last = np.round((ends - offset[F1DOT]) / spin_step[F1DOT]).astype(int)
        middles = (first + last) // 2 if index != mismatch.argmin() else 0
        family = np.round((np.arange(first, last + 1) - middles) / (2 * most + 1)).astype(int)
        for middle in middles + (2 * most + 1) * np.array(sorted(set(family), key=abs)):
            parents.append(centre_frequency @ (offset + middle * spin_step))
            children.append((max(first - middle, -most), min(last - middle, most)))

    offsets = np.array(parents)
    phase = 2 * np.pi * np.einsum("pc,dca->pda", offsets, timeline.atom_phase)
    drift_hz = spin_step[NU] + spin_step[F1DOT] * block_times
    slides = np.round(np.outer(np.arange(-most, most + 1), drift_hz) / lane_hz).astype(np.int64)
    atom_times = timeline.centres_s(timeline.atoms)[: timeline.atoms // timeline.blocks] - block_times[0]
    waves = 2 * np.pi * lane_hz * np.outer(atom_times, np.arange(LANES // 2) + 0.5)
    return Stencil(
        parents=offsets,
        children=np.array(children, np.int64),
        rotation=np.stack([np.cos(phase), np.sin(phase)], 2).astype(np.float32),
        spin_step=spin_step,
        slides=np.clip(slides + (LANES - WINDOW) // 2, 0, LANES - WINDOW),
        lane_hz=lane_hz,
        lane_waves=np.stack([np.cos(waves), np.sin(waves)], 1).astype(np.float32),
        cell=cell,
    )


@inlined
def _nearest_direction(box: NDArray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the unit vector of the sky box that is nearest to (x, y, z), or nearly so."""
    norm = math.sqrt(x * x + y * y + z * z)
    if box[0, 1] - box[0, 0] >= 2 * math.pi and box[1, 1] - box[1, 0] >= math.pi:
        return x / norm, y / norm, z / norm
    middle, half = (box[0, 0] + box[0, 1]) / 2, (box[0, 1] - box[0, 0]) / 2
    turn = (math.atan2(y, x) - middle + math.pi) % (2 * math.pi) - math.pi
    alpha = middle + min(max(turn, -half), half)
    delta = min(max(math.atan2(z, x * math.cos(alpha) + y * math.sin(alpha)), box[1, 0]), box[1, 1])
    return math.cos(delta) * math.cos(alpha), math.cos(delta) * math.sin(alpha), math.sin(delta)


@compiled
def allowed_steps(stencil: Stencil, limits: Limits, peaks: NDArray) -> NDArray:
    """Return (peak, parent, 2): the first and last spin-down step whose cell meets the search's limits.

    Where none does, the first exceeds the last. A peak itself is always allowed.
    """
    steps = np.empty((len(peaks), len(stencil.parents), 2), np.int16)
    cell, box, spin = stencil.cell, limits.box, stencil.spin_step[4]
    spin_slack, freq_slack = 0.0, WINDOW / 2 * stencil.lane_hz
    for edge in range(len(cell)):
        spin_slack += abs(cell[edge, 4])
        along = 0.0
        for c in range(5):
            along += cell[edge, c] * limits.source_frequency[c]
        freq_slack += abs(along)
    freq_slack += abs(spin * limits.source_frequency[4]) * (len(stencil.slides) // 2)
    at = np.empty(5)
    for i in range(len(peaks)):
        for p in range(len(stencil.parents)):
            freq = 0.0
            for c in range(5):
                at[c] = peaks[i, c] + stencil.parents[p, c]
                freq += at[c] * limits.source_frequency[c]
            doppler = (at[0] + at[4] * limits.source_frequency[4] - freq) / limits.freq_hz
            own_spin = at[4] * (1 - 2 * doppler)
            first = max(stencil.children[p, 0], math.ceil((box[2, 0] - spin_slack - own_spin) / spin))
            last = min(stencil.children[p, 1], math.floor((box[2, 1] + spin_slack - own_spin) / spin))
            inside = first <= last and box[3, 0] - freq_slack <= freq <= box[3, 1] + freq_slack
            if inside and p:
                x, y, z = _nearest_direction(box, at[1], at[2], at[3])
                x, y, z = at[1] - limits.freq_hz * x, at[2] - limits.freq_hz * y, at[3] - limits.freq_hz * z
                support = 1e-6
                for edge in range(3):
                    support += abs(cell[edge, 1] * x + cell[edge, 2] * y + cell[edge, 3] * z)
                inside = x * x + y * y + z * z <= support
            if p == 0:
                first, last = min(first, 0), max(last, 0)
            elif not inside:
                first, last = 1, 0
            steps[i, p, 0], steps[i, p, 1] = first, last
    return steps
