"""The paper's grid in sky and spin-down, made a tile at a time.

Yamamoto, Miller, Sieniawska & Tanaka, Phys. Rev. D 106, 024025 (2022), Eqs. 14-21: at the nearest point, the Earth's
rotation leaves at most 0.01 rad of phase. That is a distance in the sky's projection on the equatorial plane.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.region import Region
from cw_dnn.data.targets import Range

PHASE_BOUND_RAD = 0.01
EARTH_RADIUS_S = 0.021275
PAPER_SPAN_S = 2.0**24
F1DOT_STEP_HZ_S = 1e-12  # over the paper's span
# By that bound alone, a cell on the equator is 70 steps long, and the orbit smears its sources over most of a bin.
LONGEST_CELL = 3.0  # in steps
_SIDE = 3  # cells along each side of a tile
_KNEE_RAD = math.asin(1 / LONGEST_CELL)


class Point(NamedTuple):
    alpha_rad: float
    delta_rad: float
    f1dot_hz_s: float


class Cell(NamedTuple):
    """A grid point, and the sources that it stands for."""

    point: Point
    region: Region


class Tile(NamedTuple):
    """Neighbouring cells, which share the spectrogram of their middle."""

    point: Point
    cells: list[Cell]


def _height(delta_rad: NDArray) -> NDArray:
    """Return the distance from the equator in which rings are evenly spaced."""
    size = np.abs(delta_rad)
    flat = np.minimum(size, _KNEE_RAD) / LONGEST_CELL
    return np.sign(delta_rad) * (flat + math.cos(_KNEE_RAD) - np.cos(np.maximum(size, _KNEE_RAD)))


def _declination(height: NDArray) -> NDArray:
    beyond = np.abs(height) - _KNEE_RAD / LONGEST_CELL
    steep = np.sign(height) * np.arccos(np.clip(math.cos(_KNEE_RAD) - beyond, 0, 1))
    return np.where(beyond > 0, steep, height * LONGEST_CELL)


def _split(steps: NDArray | float) -> tuple[NDArray, NDArray]:
    """Return the tiles, and the cells in each, that cover a length in steps."""
    tiles = np.maximum(np.ceil(np.divide(steps, _SIDE)), 1)
    return tiles.astype(int), np.maximum(np.ceil(steps / tiles), 1).astype(int)


def _marks(limits: Range | NDArray, tiles: int, index: int, cells: int) -> NDArray:
    """Return the edges and middles of one tile's cells, in turn."""
    return np.interp((index + np.linspace(0, 1, 2 * cells + 1)) / tiles, (0, 1), limits)


def _index(value: float, limits: Range | NDArray, count: int) -> int:
    return int(np.clip(count * (value - limits[0]) / (limits[1] - limits[0] or 1), 0, count - 1))


@dataclass(frozen=True)
class SkyGrid:
    """Cells that fill a region without overlap, for frequencies up to `freq_hz`."""

    region: Region
    freq_hz: float
    span_s: float = PAPER_SPAN_S

    @property
    def step_rad(self) -> float:
        return math.sqrt(2) * PHASE_BOUND_RAD / (2 * math.pi * self.freq_hz * EARTH_RADIUS_S)

    @property
    def step_hz_s(self) -> float:
        return F1DOT_STEP_HZ_S * (PAPER_SPAN_S / self.span_s) ** 2

    @cached_property
    def _heights(self) -> NDArray:
        return _height(np.array(self.region.delta_rad))

    @cached_property
    def _rings(self) -> tuple[int, int]:
        belts, each = _split(np.ptp(self._heights) / self.step_rad)
        return int(belts), int(each)

    @cached_property
    def _columns(self) -> tuple[NDArray, NDArray]:
        """For each belt of rings, spaced by its widest."""
        edges = _declination(np.linspace(self._heights[0], self._heights[1], self._rings[0] + 1))
        return _split(np.ptp(self.region.alpha_rad) * np.cos(np.clip(0, edges[:-1], edges[1:])) / self.step_rad)

    @cached_property
    def _steps(self) -> tuple[int, int]:
        tiles, each = _split(np.ptp(self.region.f1dot_hz_s) / self.step_hz_s)
        return int(tiles), int(each)

    @property
    def cell_count(self) -> int:
        return int(np.dot(*self._columns)) * math.prod(self._steps) * self._rings[1]

    @property
    def tile_count(self) -> int:
        return int(self._columns[0].sum()) * self._steps[0]

    def _tile(self, belt: int, column: int, step: int) -> Tile:
        (belts, rings), (steps, spins) = self._rings, self._steps
        axes = (
            _marks(self.region.alpha_rad, self._columns[0][belt], column, self._columns[1][belt]),
            np.clip(_declination(_marks(self._heights, belts, belt, rings)), *self.region.delta_rad),
            _marks(self.region.f1dot_hz_s, steps, step, spins),
        )
        points = product(*(marks[1::2].tolist() for marks in axes))
        boxes = product(*(pairwise(marks[::2].tolist()) for marks in axes))
        cells = [Cell(Point(*point), Region(box[0], box[1], box[2])) for point, box in zip(points, boxes, strict=True)]
        return Tile(Point(*(float(marks[len(marks) // 2]) for marks in axes)), cells)

    def __iter__(self) -> Iterator[Tile]:
        for belt, columns in enumerate(self._columns[0]):
            for column in range(columns):
                for step in range(self._steps[0]):
                    yield self._tile(belt, column, step)

    def around(self, source: Point) -> tuple[Tile, Cell]:
        """Return the tile and the cell that hold a source of the region."""
        belt = _index(float(_height(np.array(source.delta_rad))), self._heights, self._rings[0])
        column = _index(source.alpha_rad, self.region.alpha_rad, self._columns[0][belt])
        tile = self._tile(belt, column, _index(source.f1dot_hz_s, self.region.f1dot_hz_s, self._steps[0]))
        below = (cell for cell in reversed(tile.cells) if (cell.region.limits[:, 0] <= source).all())
        return tile, next(below, tile.cells[0])
