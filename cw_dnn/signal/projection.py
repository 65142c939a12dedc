"""The nearest point of a region's sky to a wave vector, in the metric of that vector's errors."""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled
from cw_dnn.data.region import Region, unit_vectors
from cw_dnn.signal.antenna import angles

_BISECTIONS, _EDGE_STEPS = 40, 3
_ON_EDGE_RAD = 1e-8
_LONGEST_STEP_RAD = 0.3


@compiled
def _onto_spheres(start: NDArray, variance: NDArray, radius: NDArray) -> NDArray:
    """Return the nearest point of each one's sphere, for errors along the axes of which the last and largest is 1.

    It is start / (1 + m variance), for the Lagrange multiplier m that puts it on the sphere. Arrays are (axis, point).
    """
    low, high = np.full(len(radius), 1e-11), np.full(len(radius), 1e7)  # of 1 + m
    moved = np.empty_like(start)
    for _ in range(_BISECTIONS):
        for point in range(len(low)):  # innermost, so that it runs in vectors
            middle, square = np.sqrt(low[point] * high[point]), 0.0
            for axis in range(3):
                moved[axis, point] = start[axis, point] / (1 - variance[axis, point] + middle * variance[axis, point])
                square += moved[axis, point] ** 2
            outside = square > radius[point] ** 2
            low[point], high[point] = middle if outside else low[point], high[point] if outside else middle
    return moved.T


def times(vectors: NDArray, matrices: NDArray) -> NDArray[np.float64]:
    """Multiply each row by its own matrix, or all rows by one."""
    return vectors @ matrices if matrices.ndim == 2 else (vectors[:, None] @ matrices)[:, 0]


def within_sky(region: Region, direction: NDArray) -> NDArray[np.float64]:
    """Return unit vectors, with those outside the region moved to its edge."""
    alpha, delta = angles(direction)
    middle = np.mean(region.alpha_rad)
    alpha = np.clip(middle + (alpha - middle + np.pi) % (2 * np.pi) - np.pi, *region.alpha_rad)
    return unit_vectors(alpha, np.clip(delta, *region.delta_rad))


def _along_edge(region: Region, direction: NDArray, whitening: NDArray, target: NDArray) -> NDArray[np.float64]:
    """Bring directions inside the region, to the places on its edge that are nearest to a target in some metric."""
    if region.is_all_sky:
        return direction / np.linalg.norm(direction, axis=1, keepdims=True)
    inside = within_sky(region, direction)
    outside = np.flatnonzero(np.linalg.norm(inside - direction, axis=1) > _ON_EDGE_RAD)
    at_meridian = np.abs(inside[outside, 2] - direction[outside, 2]) < _ON_EDGE_RAD
    whitening = whitening if whitening.ndim == 2 else whitening[outside]
    for _ in range(_EDGE_STEPS if len(outside) and not region.is_sky_point else 0):
        alpha, delta = angles(inside[outside])
        north, east = unit_vectors(alpha, delta + np.pi / 2), unit_vectors(alpha + np.pi / 2, 0 * delta)
        along = times(np.where(at_meridian[:, None], north, east), whitening)
        away = times((target - inside)[outside], whitening)
        step = np.clip((along * away).sum(1) / (along * along).sum(1), -_LONGEST_STEP_RAD, _LONGEST_STEP_RAD)
        alpha += step * ~at_meridian / np.maximum(np.cos(delta), _LONGEST_STEP_RAD)
        inside[outside] = within_sky(region, unit_vectors(alpha, delta + step * at_meridian))
    return inside


def onto_sky(region: Region, vectors: NDArray, radius: NDArray, covariance: NDArray) -> tuple[NDArray, NDArray]:
    """Return the nearest vectors of those lengths that point into the region, and the move over the covariance."""
    variance, axes = np.linalg.eigh(covariance)
    variance = np.maximum(variance, 1e-14 * variance[..., -1:] + 1e-100)
    start = times(vectors, axes)
    start[:, -1] += np.copysign(1e-9 * radius, start[:, -1])
    relative = np.broadcast_to(variance / variance[..., -1:], start.shape)
    moved = times(_onto_spheres(start.T.copy(), relative.T.copy(), radius.copy()), axes.mT)
    whitening = axes / np.sqrt(variance)[..., None, :]
    nearest = radius[:, None] * _along_edge(region, moved / radius[:, None], whitening, vectors / radius[:, None])
    return nearest, times(times(nearest - vectors, axes) / variance, axes.mT)
