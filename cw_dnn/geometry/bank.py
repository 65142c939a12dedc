"""The bank of tracks: a covering of the search region in the track layer's metric."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.errors import InputError
from cw_dnn.core.jit import compiled
from cw_dnn.core.region import Region, unit_vectors
from cw_dnn.geometry.motion import NU, Motion, minimised, whitening

MAX_TRACKS = 3_000_000
_POINTS_PER_TRACK = 16  # with fewer, boxes shrink around their points and leave gaps
_MANY_POINTS = 16_000_000  # from here on half as many will do, to save memory


@dataclass(frozen=True, eq=False)
class Bank:
    """Tracks, ordered so that neighbours on the sky are mostly neighbours in memory."""

    centre: NDArray[np.float64]  # (track, 4): the mean direction (a little short of unit length) and f1dot
    doppler: NDArray[np.float64]  # (track, 2): least and greatest mean Doppler factor that it stands for
    f1dot_hz_s: NDArray[np.float64]  # (track, 2): least and greatest

    def __len__(self) -> int:
        return len(self.centre)


@compiled
def _split(points: NDArray, order: NDArray, step: float) -> NDArray:
    """Cut boxes along their longest side until none exceeds `step`. Reorders in place; marks box starts."""
    starts = np.zeros(len(points), np.bool_)
    pending = [(0, len(points))]
    while len(pending):
        first, end = pending.pop()
        starts[first] = True
        axis, low, width = 0, 0.0, 0.0
        for column in range(points.shape[1]):
            least = most = points[first, column]
            for i in range(first, end):
                least, most = min(least, points[i, column]), max(most, points[i, column])
            if most - least > width:
                axis, low, width = column, least, most - least
        if width <= step:
            continue
        cells = np.ceil(width / step)
        cut, middle = low + width * (cells // 2) / cells, first
        for i in range(first, end):
            if points[i, axis] < cut:
                for column in range(points.shape[1]):
                    points[i, column], points[middle, column] = points[middle, column], points[i, column]
                order[i], order[middle] = order[middle], order[i]
                middle += 1
        pending.append((middle, end))
        pending.append((first, middle))
    return starts


def _points(region: Region, index: NDArray) -> NDArray:
    """Return (direction, f1dot) for members of a low-discrepancy sequence over the region."""
    ratio = 1.2207440846057596  # the real root of x^4 = x + 1, which spreads three coordinates evenly
    alpha, delta, f1dot = region.place((0.5 + index[:, None] / ratio ** np.arange(1, 4)) % 1)
    return np.column_stack([unit_vectors(alpha, delta), f1dot])


def build_bank(motion: Motion, region: Region, metric: NDArray, freq_hz: float, step: float) -> Bank:
    """Cover the region for frequencies up to `freq_hz`.

    The region is a curved sheet in the flat space of templates, of one to three dimensions depending on
    the search. Boxing a dense sample of it serves every shape, where a lattice would serve one.
    """
    to_flat = np.array([freq_hz] * 3 + [1])[:, None] * whitening(minimised(metric, [NU])[0][1:, 1:])
    sample = _points(region, np.arange(4096))
    origin = sample.mean(0)
    to_flat = to_flat @ np.linalg.svd((sample - origin) @ to_flat, full_matrices=False)[2].T
    count = len(sample)
    while True:
        order = np.arange(count, dtype=np.int32)
        parts = np.array_split(order, count // 2**18 + 1)
        flat = np.concatenate([((_points(region, part) - origin) @ to_flat).astype(np.float32) for part in parts])
        starts = np.flatnonzero(_split(flat, order, step))
        if len(starts) > MAX_TRACKS:
            raise InputError(
                f"At {freq_hz:.0f} Hz this search needs more than the supported {MAX_TRACKS:,} tracks a band. "
                "Split --f1dot or the sky over several searches."
            )
        wanted = max(min(_POINTS_PER_TRACK * len(starts), _MANY_POINTS), _POINTS_PER_TRACK // 2 * len(starts))
        if count >= wanted:
            break
        count = round(1.4 * wanted)
    del flat
    bounds = np.append(starts, count)
    pieces = [
        _summarise(_points(region, order[cells[0] : cells[-1]]), cells - cells[0], motion.mean_velocity)
        for cells in (bounds[first : first + 2**14 + 1] for first in range(0, len(starts), 2**14))
    ]
    return Bank(*map(np.concatenate, zip(*pieces, strict=True)))


def _summarise(points: NDArray, bounds: NDArray, velocity: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    def ends(values: NDArray) -> NDArray:
        return np.column_stack([extreme.reduceat(values, bounds[:-1]) for extreme in (np.minimum, np.maximum)])

    centre = np.add.reduceat(points, bounds[:-1]) / np.diff(bounds)[:, None]
    return centre, ends(points[:, :3] @ velocity), ends(points[:, 3])
