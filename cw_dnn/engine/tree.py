"""The tree of partial sums for one cell's tracks.

Over a part of the span, many tracks are the same track. So the span is cut into 3, 9, 27, ... stretches, each with
a lattice in its own metric, and a track over a stretch is the sum of the nearest one over each of its thirds.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.engine.cells import CellLattice
from cw_dnn.engine.kernels.tree import GAIN_BITS, TILE, VECTOR, Level
from cw_dnn.signal.metric import SegmentMetric

FAN = 3
STEPS = (0.85, 0.7, 0.6)  # of each level's lattice, from the top, as shares of the step between tracks
_LEAF_SEGMENTS = 24
_CLIMB_BINS = 12  # beyond any track's, in which a peak may be refined


class _Rows(NamedTuple):
    """The rows of one stretch."""

    segments: slice
    offset: NDArray[np.float64]  # (row, axis): of its track
    origin: NDArray[np.int64]  # (row,): the fine bin, counted from the tile's first, at which it starts
    extra: NDArray[np.int64]  # (row,): the bins that it has beyond a tile's
    mean_slope: NDArray[np.float64]  # (axis,): a row's bins are at this mean of its track's frequency


class _Links(NamedTuple):
    """How the rows of one stretch read those of one child."""

    row: NDArray[np.int64]  # within the child's level
    start: NDArray[np.int64]  # within that row


@dataclass(frozen=True, eq=False)
class _Builder:
    lattice: CellLattice
    metric: SegmentMetric
    fine_hz: float

    def _wanted(self, parent: _Rows, slope: NDArray) -> NDArray[np.int64]:
        """Return the fine bin of a child at which each of the parent's rows starts."""
        return parent.origin + np.rint(parent.offset @ (slope - parent.mean_slope) / self.fine_hz).astype(int)

    def child(self, parent: _Rows, segments: slice, step: float, first_row: int) -> tuple[_Rows, _Links]:
        lattice, slope = self.lattice, self.metric.mean_slope(segments) @ self.lattice.axes
        scaled = self.metric.between(lattice.axes * lattice.side, segments)
        stiffness, turn = np.linalg.eigh(scaled)
        place = np.rint(parent.offset / lattice.side @ turn * np.sqrt(stiffness.clip(0)) / step).astype(int)
        place -= place.min(0)
        _, point = np.unique(np.ravel_multi_index(tuple(place.T[::-1]), place.max(0)[::-1] + 1), return_inverse=True)
        offset = np.column_stack([np.bincount(point, each) for each in parent.offset.T]) / np.bincount(point)[:, None]
        wanted = self._wanted(parent, slope)
        kinds, row = np.unique(2 * point + wanted % 2, return_inverse=True)  # even and odd bins have a row each
        origin = np.full(len(kinds), wanted.max())
        extra = np.zeros(len(kinds), int)
        np.minimum.at(origin, row, wanted)
        start = (wanted - origin[row]) // 2
        np.maximum.at(extra, row, start + parent.extra)
        return _Rows(segments, offset[kinds // 2], origin, extra, slope), _Links(first_row + row, start)

    def variance(self, stretches: list[_Rows]) -> float:
        """Return the greatest that noise has in the sum over any of some stretches."""
        return max(float(np.square(self.metric.exposure[rows.segments]).sum()) for rows in stretches)

    def in_segments(self, leaf: _Rows) -> NDArray[np.int64]:
        """Return (row, segment): the fine bin at which each row starts."""
        slopes = self.metric.slope[leaf.segments] @ self.lattice.axes
        return np.array([self._wanted(leaf, slope) for slope in slopes], int).reshape(-1, len(leaf.origin)).T


def _thirds(segments: slice) -> list[slice]:
    edges = np.rint(np.linspace(segments.start, segments.stop, FAN + 1)).astype(int).tolist()
    return [slice(*ends) for ends in pairwise(edges)]


def _places(stretches: list[_Rows]) -> NDArray[np.int64]:
    """Return where each row starts in its level's buffer, and where the last ends."""
    lengths = -(-(TILE + np.concatenate([rows.extra for rows in stretches])) // VECTOR) * VECTOR
    return np.r_[0, np.cumsum(lengths)]


def _level(stretches: list[_Rows], children: NDArray, sources: NDArray, ratio: float) -> Level:
    """`ratio` is the greatest variance of a child's noise over that of a stretch's."""
    gain = round(2 ** (GAIN_BITS - 1) * math.sqrt(ratio)) * 2 - 1  # odd, so that rounding has no bias
    extra = np.concatenate([rows.extra for rows in stretches])
    place = _places(stretches)[:-1] if len(stretches) > 1 else extra
    return Level._make([*(np.ascontiguousarray(each, np.int32) for each in (children, sources, place, extra)), gain])


class Tree:
    """`levels` starts with the cell's own tracks, which are compared with a threshold and never stored."""

    def __init__(
        self, lattice: CellLattice, metric: SegmentMetric, fine_hz: float, step: float, per_column: int, bins: int
    ) -> None:
        """The spectra have `per_column` fine bins in a column, and are to serve bands of up to `bins` of the tree's."""
        builder = _Builder(lattice, metric, fine_hz)
        segments = len(metric.exposure)
        tracks = lattice.tracks
        zeros = np.zeros(len(tracks), int)
        stretches = [_Rows(slice(0, segments), tracks, zeros, zeros, np.zeros(tracks.shape[1]))]
        self.levels: list[Level] = []
        self.sizes: list[int] = []  # of each stored level's buffer
        while not self.levels or segments / len(stretches) > _LEAF_SEGMENTS:
            child_step = step * STEPS[min(len(self.levels), len(STEPS) - 1)]
            children: list[_Rows] = []
            links = []
            for parent in stretches:
                for part in _thirds(parent.segments):
                    rows, link = builder.child(parent, part, child_step, sum(len(each.origin) for each in children))
                    children.append(rows)
                    links.append(link)
            row, start = np.concatenate([np.stack(links[i : i + FAN], 2) for i in range(0, len(links), FAN)], 1)
            places = _places(children)
            ratio = builder.variance(children) / builder.variance(stretches)
            self.levels.append(_level(stretches, row, places[row] + start, ratio))
            self.sizes.append(int(places[-1]) + VECTOR)
            stretches = children
        self._join_spectra(builder, stretches, per_column, bins)

    def _join_spectra(self, builder: _Builder, leaves: list[_Rows], per_column: int, bins: int) -> None:
        segments, starts = leaves[-1].segments.stop, [builder.in_segments(leaf) for leaf in leaves]
        low = np.concatenate([each.min(0) for each in starts]) - _CLIMB_BINS
        high = np.concatenate(
            [(each + 2 * leaf.extra[:, None]).max(0) for each, leaf in zip(starts, leaves, strict=True)]
        )
        self.first_column = low // per_column
        self.spread = high + _CLIMB_BINS - per_column * self.first_column  # fine bins, beyond a band's
        columns = math.ceil((2 * bins + self.spread.max()) / per_column)
        self.width = columns * per_column + 2 * VECTOR  # fine bins in a segment's row
        fan = max(each.shape[1] for each in starts)
        children, sources = [], []
        for leaf, start in zip(leaves, starts, strict=True):
            segment = np.arange(segments)[leaf.segments]
            fine = start - per_column * self.first_column[segment]
            padding = ((0, 0), (0, fan - len(segment)))
            children.append(np.pad(np.broadcast_to(segment, fine.shape), padding, constant_values=-1))
            sources.append(np.pad(segment * self.width + fine % 2 * (self.width // 2) + fine // 2, padding))
        ratio = builder.metric.exposure.max() ** 2 / builder.variance(leaves)
        self.levels.append(_level(leaves, np.concatenate(children), np.concatenate(sources), ratio))

    @property
    def gain(self) -> float:
        """From the sum of the segments' codes to a track's."""
        return math.prod(level.gain / 2**GAIN_BITS for level in self.levels[1:])
