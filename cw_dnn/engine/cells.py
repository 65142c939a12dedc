"""Cutting a region into cells, and each cell into tracks.

Within a cell, one demodulation serves every segment well enough. A track is a semi-coherent template without its
frequency. Cells are equal boxes in the model's coordinates, so they all have the same lattice of tracks,
and each uses the part of it that touches the region.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.region import Band, unit_vectors
from cw_dnn.signal.metric import ANTENNA_MISMATCH, SegmentMetric
from cw_dnn.signal.phase import FREQ, SKY, IsolatedStar
from cw_dnn.signal.projection import within_sky

_MOST_TRACKS = 400_000  # in a cell, unless its sky alone has more
_BATCH = 2**18  # boxes that are tested together
_SPIN_RESERVES = (0.5, 1.5, 4.0, 12.0)  # see `_sheared`; the one that needs the fewest tracks is taken
_SAMPLED_BOXES = 1000
_REACH = 0.85  # in steps: how far outside a patch a track may be


@dataclass(frozen=True, eq=False)
class Cells:
    band: NDArray[np.float64]  # (cell, 2): source frequencies at the reference time
    centre: NDArray[np.float64]  # (cell, axis): of its box

    def __len__(self) -> int:
        return len(self.band)

    def take(self, index: slice | NDArray) -> "Cells":
        return Cells(self.band[index], self.centre[index])


def _in_shell(centres: list[NDArray], sides: NDArray, radii: NDArray) -> NDArray[np.bool_]:
    """Say which boxes hold a wave vector with a length between two radii. The arrays broadcast together."""
    near = far = np.zeros(())
    for centre, side in zip(centres, sides, strict=True):
        near = near + np.maximum(np.abs(centre) - side / 2, 0) ** 2
        far = far + (np.abs(centre) + side / 2) ** 2
    return (near <= radii[1] ** 2) & (far >= radii[0] ** 2)


def _ticks(count: int, step: float) -> NDArray[np.float64]:
    return (np.arange(count) - (count - 1) / 2) * step


def _region_directions(model: IsolatedStar) -> tuple[NDArray, float]:
    """Return unit vectors that cover the region evenly, edges included, and its solid angle."""
    region = model.region
    south, north = np.sin(region.delta_rad)
    delta = np.r_[np.arcsin(np.linspace(south, north, 65)), np.linspace(*region.delta_rad, 17)]
    directions = unit_vectors(*np.meshgrid(np.linspace(*region.alpha_rad, 129), delta))
    return directions.reshape(-1, 3), float(np.ptp(region.alpha_rad) * np.ptp(np.sin(region.delta_rad)))


@dataclass(frozen=True, eq=False)
class CellLattice:
    """The axes are three orthogonal directions of the wave vector, the least resolved last, then the intrinsic ones."""

    model: IsolatedStar
    axes: NDArray[np.float64]  # (coordinate, axis): offsets that keep the frequency at the reference time
    step: NDArray[np.float64]  # (axis,): between tracks
    count: NDArray[np.int64]  # (axis,): of tracks across a cell
    margin: NDArray[np.float64]  # (intrinsic axis,): what is searched beyond the region
    slack: NDArray[np.float64]  # (axis,): how far from a source its best track can be
    directions: NDArray[np.float64]  # (point, 3): of the region, along the axes
    solid_angle: float

    @classmethod
    def build(
        cls, model: IsolatedStar, metric: SegmentMetric, band: Band, cell_size: float, track_step: float
    ) -> "CellLattice":
        """The two lengths are square roots of a mismatch, and each axis loses a twelfth of the square on average."""
        axes = np.eye(model.dimensions)[:, 1:]
        axes[FREQ] = -model.to_ref_time[1:]
        between, within = metric.between(axes), metric.within(axes)
        within[:3, :3] += np.eye(3) * ANTENNA_MISMATCH / band.high_hz**2
        region, sizes = (*_region_directions(model), model.hull(band)), (cell_size, track_step)
        tried = (cls._sheared(model, axes, between, within, band, region, sizes, each) for each in _SPIN_RESERVES)
        return min(tried, key=lambda lattice: lattice.boxes(lattice.step, band))

    @classmethod
    def _sheared(
        cls,
        model: IsolatedStar,
        axes: NDArray,
        between: NDArray,
        within: NDArray,
        band: Band,
        region: tuple[NDArray, float, NDArray],
        sizes: tuple[float, float],
        reserve: float,
    ) -> "CellLattice":
        """Let spin-down take up errors on the sky, by up to its range over `reserve`, and search that much more."""
        (directions, solid_angle, hull), (cell_size, track_step), between = region, sizes, between.copy()
        spin_range = np.ptp(hull, axis=1)
        stiff = between[3:, 3:] + np.diag((reserve * track_step / np.maximum(spin_range, 1e-40)) ** 2)
        shear = np.linalg.solve(stiff, between[3:, :3])
        sky = between[:3, :3] - between[:3, 3:] @ shear
        turn = np.eye(axes.shape[1])
        turn[:3, :3] = np.linalg.eigh(sky + within[:3, :3])[1][:, ::-1]
        between[:3, :3] = sky
        step = track_step / np.sqrt(np.maximum(np.diag(turn.T @ between @ turn), 1e-100))
        side = cell_size / np.sqrt(np.diag(turn.T @ within @ turn))

        directions = directions @ turn[:3, :3]
        radius_hz = band.high_hz + np.abs(axes[FREQ, 3:]) @ np.abs(hull).max(1)
        depth_hz = band.width_hz + np.abs(axes[FREQ, 3:]) @ np.minimum(side[3:], spin_range)
        sky_range = np.ptp(directions, axis=0) * radius_hz + np.abs(directions).max(0) * depth_hz
        margin = np.abs(shear @ turn[:3, :3]) @ np.minimum(step[:3], np.minimum(side[:3], sky_range))
        extent = np.maximum(np.r_[sky_range, spin_range + margin], 1e-6 * np.minimum(step, side))

        def divided() -> tuple[NDArray, NDArray]:
            cells = np.ceil(extent / side - 0.2).clip(1)
            return cells, np.ceil(extent / cells / step - 0.3).clip(1)

        while (count := divided()[1]).prod() > _MOST_TRACKS and count[3:].max() > 8:
            side[3 + count[3:].argmax()] *= 0.9
        cells, count = divided()
        step = extent / cells / count
        slack = (step + np.r_[0, 0, 0, margin]) / 2
        return cls(model, axes @ turn, step, count.astype(int), margin, slack, directions, solid_angle)

    @property
    def side(self) -> NDArray[np.float64]:
        return self.step * self.count

    @cached_property
    def tracks(self) -> NDArray[np.float64]:
        """(track, axis): offsets from a cell's centre. The spin-down varies fastest."""
        return (np.indices(tuple(self.count)).reshape(len(self.count), -1).T - (self.count - 1) / 2) * self.step

    def _sky_boxes(self, sides: NDArray, freq_hz: float) -> float:
        """Estimate how many boxes of a grid the region touches."""
        across = np.ceil(np.ptp(self.directions, axis=0) * freq_hz / sides - 1e-6).clip(1)
        faces = np.abs(self.directions).mean(0) * sides / sides.prod()
        return float(min(self.solid_angle * freq_hz**2 * faces.sum() + across.sum() - 2, across.prod()))

    def _across(self, sides: NDArray, hull: NDArray) -> NDArray[np.int64]:
        """Return how many boxes span each intrinsic axis."""
        return np.ceil((np.ptp(hull, axis=1) + self.margin) / sides[3:] - 1e-6).clip(1).astype(int)

    def _touches(self, centres: NDArray, sides: NDArray, band: Band) -> NDArray[np.bool_]:
        """The centres are intrinsic. A plain region fills its hull."""
        if self.model.region.is_plain:
            return np.ones(centres.shape[:-1], bool)
        return self.model.touches(centres, (sides[3:] + self.margin) / 2, band)

    def boxes(self, sides: NDArray, band: Band) -> float:
        """Estimate how many boxes of a grid, such as the cells or the tracks, hold sources of one frequency."""
        across = self._across(sides, hull := self.model.hull(band))
        sample = np.random.default_rng(0).integers(across, size=(_SAMPLED_BOXES, len(across))) - (across - 1) / 2
        share = max(self._touches(hull.mean(1) + sample * sides[3:], sides, band).mean(), 1 / _SAMPLED_BOXES)
        return self._sky_boxes(sides[:3], band.high_hz) * float(across.prod(dtype=float) * share)

    def radii(self, band: Band | NDArray, spin: NDArray) -> NDArray[np.float64]:
        """Return (..., 2): the range of the frequency in the middle of the span, for the spin-downs of cells."""
        lead = self.axes[FREQ, 3:]
        return np.array(band) + (spin @ lead)[..., None] + np.array([-0.5, 0.5]) * (np.abs(lead) @ self.side[3:])

    @cached_property
    def _corners(self) -> NDArray[np.float64]:
        return np.array([self.directions.min(0), self.directions.max(0)])

    def _sky_centres(self, radii: NDArray) -> NDArray[np.float64]:
        corners = np.outer(radii, self._corners).reshape(4, 3)
        side, middle = self.side[:3], (corners.min(0) + corners.max(0)) / 2
        across = np.ceil(np.ptp(corners, axis=0) / side - 1e-3).clip(1).astype(int)
        grid = [middle[i] + _ticks(across[i], side[i]) for i in range(3)]
        parts, thickness = [], math.ceil(_BATCH / (across[1] * across[2]))
        for first in range(0, across[0], thickness):
            slab = grid[0][first : first + thickness]
            i, j, k = np.nonzero(_in_shell([slab[:, None, None], grid[1][:, None], grid[2]], side, radii))
            parts.append(np.column_stack([slab[i], grid[1][j], grid[2][k]]))
        centres = np.concatenate(parts)
        if self.model.region.is_all_sky:
            return centres
        vectors = centres @ self.axes[SKY, :3].T
        distance = np.linalg.norm(within_sky(self.model.region, vectors) * radii.mean() - vectors, axis=1)
        return centres[distance < np.linalg.norm(side) + np.ptp(radii)]

    def _intrinsic_centres(self, band: Band) -> NDArray[np.float64]:
        across, parts = self._across(self.side, hull := self.model.hull(band)), []
        for first in range(0, across.prod(), _BATCH):
            index = np.unravel_index(np.arange(first, min(first + _BATCH, across.prod())), across)
            centres = hull.mean(1) + (np.transpose(index) - (across - 1) / 2) * self.side[3:]
            parts.append(centres[self._touches(centres, self.side, band)])
        return np.concatenate(parts)

    def centres(self, band: Band, radii: Callable[[NDArray], NDArray]) -> NDArray[np.float64]:
        """Return (cell, axis), given the `radii` for some intrinsic centres. At the edges, a few may have no tracks."""
        intrinsic = self._intrinsic_centres(band)
        shells, shell = np.unique(radii(intrinsic), axis=0, return_inverse=True)
        skies = list(map(self._sky_centres, shells))
        sky = np.concatenate([skies[each] for each in shell.ravel().tolist()])
        return np.column_stack([sky, intrinsic.repeat(np.array(list(map(len, skies)))[shell.ravel()], 0)])

    def _in_region(self, points: NDArray, radii: NDArray) -> NDArray[np.bool_]:
        """Say which tracks' wave vectors, given along the axes and each with its radii, are near the region."""
        if self.model.region.is_all_sky or not len(points):
            return np.ones(len(points), bool)
        sky_axes, vectors = self.axes[SKY, :3], points @ self.axes[SKY, :3].T
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        inside = np.linalg.norm(within_sky(self.model.region, unit) - unit, axis=1) < 1e-12
        if not inside.all():
            reach = _REACH * self.step[:3] + np.ptp(radii, axis=1).max()
            start = np.zeros(((~inside).sum(), len(self.axes)))
            start[:, FREQ], start[:, SKY] = radii[~inside].mean(1), vectors[~inside]
            covariance = np.zeros((len(self.axes), len(self.axes)))
            covariance[SKY, SKY] = (sky_axes * reach**2) @ sky_axes.T
            moved = (self.model.on_sphere(start, covariance) - start)[:, SKY] @ sky_axes
            inside[~inside] = (np.abs(moved) <= reach).all(1)
        return inside

    def used(self, cells: Cells) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Return (cell, track): which are searched; and each cell's own track at the foot of its band."""
        radii = self.radii(cells.band, cells.centre[:, 3:])
        centre = cells.centre.copy()
        ticks = np.ix_(*(_ticks(count, step) for count, step in zip(self.count[:3], self.step, strict=False)))
        grid = [centre[:, i, None, None, None] + ticks[i] for i in range(3)]
        used = _in_shell(grid, self.step[:3], radii.T[..., None, None, None]).reshape(len(cells), -1)
        cell, sky = np.nonzero(used)
        spins = math.prod(self.count[3:])
        points = centre[cell, :3] + self.tracks[sky * spins, :3]
        used[used] = inside = self._in_region(points, radii[cell])
        if self.count[2] == 1:  # the tracks are then free to lie where the sphere is
            cell, points = cell[inside], points[inside]
            height = np.sqrt(np.maximum(radii.mean(1)[cell] ** 2 - (points[:, :2] ** 2).sum(1), 0))
            away = np.copysign(height, points[:, 2]) * (np.abs(points[:, 2]) > self.side[2] / 4) - points[:, 2]
            away = np.clip(away, -self.side[2] / 2, self.side[2] / 2)
            centre[:, 2] += np.bincount(cell, away, len(cells)) / np.maximum(used.sum(1), 1)
        origin = centre @ self.axes.T
        origin[:, FREQ] += cells.band[:, 0]
        band = Band(cells.band.min(), cells.band.max())
        intrinsic = self._touches(centre[:, None, 3:] + self.tracks[:spins, 3:], self.step, band)
        return (used[:, :, None] & intrinsic[:, None]).reshape(len(cells), -1), origin

    def extents(self, band: Band) -> NDArray[np.float64]:
        """Return (coordinate, axis): how far from a track's place a source that it finds can be, at most."""
        spin_range = np.ptp(self.model.hull(band), axis=1)
        frequency = np.eye(len(self.axes))[FREQ] * band.width_hz
        return np.column_stack([frequency, self.axes * np.r_[self.side[:3] / 2, np.minimum(self.side[3:], spin_range)]])
