"""Keeping one of each group of near neighbours."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from cw_dnn.compute.jit import compiled


@compiled
def _thin(points: NDArray, by_rank: NDArray, radius: float, limit: int) -> NDArray:
    dropped = np.zeros(len(points), np.bool_)
    kept = np.empty(len(points), np.int64)
    count = 0
    for i in by_rank:
        if count == limit:
            break
        if dropped[i]:
            continue
        kept[count] = i
        count += 1
        for direction in (-1, 1):
            j = i + direction
            while 0 <= j < len(points) and abs(points[j, 0] - points[i, 0]) < radius:
                square = 0.0
                for c in range(points.shape[1]):
                    square += (points[j, c] - points[i, c]) ** 2
                dropped[j] |= square < radius**2
                j += direction
    return kept[:count]


def thin(points: NDArray, loudness: NDArray, radius: float, limit: int) -> NDArray[np.int64]:
    """Return up to `limit` indices, loudest first, skipping points within `radius` of one already taken.

    It is quick when the first coordinate alone separates most points.
    """
    order = np.argsort(points[:, 0], kind="stable")
    return order[_thin(points[order], np.argsort(-loudness[order], kind="stable"), radius, limit)]


def grouped(points: NDArray, loudness: NDArray, radius: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return all that `thin` keeps, and for each point which of those is nearest."""
    kept = thin(points, loudness, radius, len(points))
    return kept, KDTree(points[kept]).query(points)[1] if len(kept) else kept
