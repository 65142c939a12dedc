"""The ladder's stages: each searches around every candidate with longer segments than the stage before."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.simd import LANES
from cw_dnn.engine.atoms import AtomGrid, Atoms, noise_stokes
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.kernels.ladder import Blocks, Grid, Lanes, best_offsets, demodulate, loudest_offsets
from cw_dnn.signal.metric import SegmentMetric, group_means, narrowed, principal_axes
from cw_dnn.signal.phase import FREQ

SAME = 0.7  # candidates nearer than this, in their stage's metric, lead to the same place
_MOST_OFFSETS = 4000  # data in a few far-apart stretches would ask for more, and get a coarser lattice
_SUMS_BYTES = 2**21  # for the candidates that are demodulated together


def _in_lanes(values: NDArray, dtype: type) -> NDArray:
    """Turn (candidate, number) into (vector, number, lane). The last candidate fills the last vector."""
    padded = values[np.minimum(np.arange(-(-len(values) // LANES) * LANES), len(values) - 1)]
    return np.ascontiguousarray(padded.reshape(-1, LANES, values.shape[1]).transpose(0, 2, 1), dtype)


def block_sums(
    atoms: Atoms, blocks: Blocks, candidates: Candidates, patterns: NDArray, first_segment: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Demodulate for each candidate's own phase, against its (2, 6) `patterns`. See `demodulate`.

    `first_segment` is each atom's in the first stage.
    """
    grid, scrambled = atoms.grid, candidates.scramble.shape[1] > 0
    lanes = Lanes(
        _in_lanes(grid.model.coefficients(candidates.coordinates, atoms.series.heterodyne_hz), np.float64),
        _in_lanes(patterns.reshape(-1, 12), np.float32),
        _in_lanes(candidates.scramble if scrambled else np.zeros((len(candidates), 1)), np.float32),
    )
    return demodulate(atoms.table, grid.columns, grid.terms, blocks, first_segment * scrambled, lanes)


def lattice_in(lengths: NDArray, step: float) -> NDArray[np.float64]:
    """Return the points of a cubic lattice that serve an ellipsoid, in steps."""
    reach = lengths / step + 0.3
    half = np.floor(reach).astype(int)
    points = np.indices(tuple(2 * half + 1)).reshape(len(half), -1).T - half
    return points[((points / reach) ** 2).sum(1) <= 1].astype(float)


class Reach(NamedTuple):
    """How finely a stage searches, and how well that locates a faint source."""

    step: float  # of its lattice: the square root of a mismatch
    mismatch: float  # from its best place to the source's, at most
    freq_hz: float


class LadderStage:
    """Its segments, and the blocks that make them up, are runs of the first stage's segments or of parts of those.

    Threads may share one.
    """

    same = SAME

    def __init__(
        self, grid: AtomGrid, first_segment: NDArray, block: NDArray, start: NDArray, errors: NDArray, reach: Reach
    ) -> None:
        """`first_segment` and `block` are each atom's, and `start` is each segment's first block, then their number.

        `errors` are the axes of the ellipsoid around a candidate that holds its source.
        """
        self.grid, self.first_segment, self.reach = grid, first_segment, reach
        self.segments, count = len(start) - 1, int(start[-1])
        self.coherence_s = grid.sampling.timestamps.span_s / self.segments
        of_block = np.repeat(np.arange(self.segments), np.diff(start))
        self.segment, self._blocks = of_block[block], grid.blocks(block, count)
        weight = np.bincount(block, grid.weight, count).astype(float)
        basis = grid.model.basis(grid.positions)[0]
        self.metric = SegmentMetric(group_means(basis, grid.weight, block, count), weight, of_block)
        self.whitening = self.metric.whitening(reach.freq_hz)
        axes, lengths = principal_axes(errors, self.metric.full(errors))
        step = max(reach.step, lengths.max() / 200)
        while np.prod(2 * np.floor(lengths / step + 0.3) + 1) > 5 * _MOST_OFFSETS:
            step *= 1.1
        self._steps, self._axes = lattice_in(lengths, step).astype(np.float32), axes * step / lengths
        self._start = np.asarray(start, np.int64)
        self._phasors: list[NDArray[np.float32]] = []  # shared with reweighted copies
        self.errors = narrowed(errors, self.metric.full(errors), reach.mismatch * (step / reach.step) ** 2)
        self._exposures = grid.exposures(self.segment, self.segments)

    def reweighted(self, grid: AtomGrid) -> "LadderStage":
        other = copy.copy(self)
        other.grid, other._exposures = grid, grid.exposures(self.segment, self.segments)
        return other

    @property
    def _lattice(self) -> Grid:
        """It is large for a scout's short segments, and seldom needed, so it is made when first asked for."""
        if not self._phasors:
            angle = (-2 * np.pi * self.metric.centred @ self._axes).astype(np.float32) @ self._steps.T
            self._phasors[:] = [np.stack([np.cos(angle), np.sin(angle)], -1)]
        return Grid(self._steps, self._phasors[0], self._start)

    @cached_property
    def curvature(self) -> NDArray[np.float64]:
        """The metric in the coordinates, with what the blocks average out."""
        return self.grid.metric(self.segment).full(np.eye(len(self.whitening)))

    @property
    def work(self) -> int:
        """The products of a block and an offset, for one candidate."""
        return int(self._start[-1]) * len(self._steps)

    def energy(self, score: Any) -> Any:
        """Return about the F that a signal with some log-likelihood ratio here would have, if it kept its phase."""
        energy = score + np.sqrt(2 * self.segments * score)
        for _ in range(10):  # which inverts `log_likelihood`
            energy = score + self.segments * np.log1p(energy / self.segments)
        return energy

    def _batches(self, atoms: Atoms, candidates: Candidates) -> Iterator[tuple[NDArray[np.int64], NDArray, NDArray]]:
        """Yield some candidates' indices, their blocks' sums, and the moments of their noise."""
        batch = LANES * max(math.floor(_SUMS_BYTES / (16 * LANES * self._start[-1])), 1)
        order = np.argsort(
            candidates.coordinates[:, FREQ], kind="stable"
        )  # neighbours read the same parts of the table
        for first in range(0, len(candidates), batch):
            own = order[first : first + batch]
            channels = self.grid.channels(candidates.coordinates[own])
            noise = noise_stokes(channels, self._exposures)
            sums = block_sums(atoms, self._blocks, candidates.take(own), channels, self.first_segment)
            yield own, sums, noise @ noise.transpose(0, 2, 1)

    def onto_sky(self, coordinates: NDArray) -> NDArray[np.float64]:
        return self.grid.model.on_sphere(coordinates, self.errors @ self.errors.T)

    def refine(self, atoms: Atoms, candidates: Candidates) -> Candidates:
        """Return the best source near each candidate."""
        coordinates, score = candidates.coordinates.copy(), np.empty(len(candidates))
        for own, sums, moments in self._batches(atoms, candidates):
            score[own], steps = best_offsets(sums, self._lattice, moments)
            coordinates[own] += steps @ self._axes.T
        return Candidates(self.onto_sky(coordinates), score, candidates.scramble)

    def branches(self, atoms: Atoms, candidates: Candidates, most: int) -> Candidates:
        """Return equally many of the loudest points near each candidate, in turn. They need not be sources."""
        count = min(most, len(self._steps))
        score, offset = np.empty((len(candidates), count)), np.empty((len(candidates), count), int)
        for own, sums, moments in self._batches(atoms, candidates):
            score[own], offset[own] = loudest_offsets(sums, self._lattice, moments, count)
        coordinates = candidates.coordinates[:, None] + (self._steps @ self._axes.T)[offset]
        return Candidates.at(coordinates.reshape(score.size, -1), score.ravel())
