"""Antenna patterns from LAL's response tensor."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled

_TENSOR_PARTS = (0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)


@compiled
def _pattern_basis(alpha_rad: NDArray, delta_rad: NDArray) -> NDArray:
    basis = np.empty((len(alpha_rad), 2, 6))
    for point in range(len(basis)):
        cos = math.cos(alpha_rad[point])
        sin = math.sin(alpha_rad[point])
        rise = math.sin(delta_rad[point])
        west, north = (sin, -cos, 0.0), (-rise * cos, -rise * sin, math.cos(delta_rad[point]))
        for part, (i, j) in enumerate(_TENSOR_PARTS):
            times = 1 if i == j else 2  # that the part is in the tensor
            basis[point, 0, part] = times * (west[i] * west[j] - north[i] * north[j])
            basis[point, 1, part] = times * (west[i] * north[j] + west[j] * north[i])
    return basis


def pattern_basis(alpha_rad: NDArray, delta_rad: NDArray) -> NDArray:
    """Return (..., 2, 6), whose product with a response tensor is LAL's a and b.

    These are the responses to the two linear polarisations at psi = 0 (Jaranowski, Krolak & Schutz,
    Phys. Rev. D 58, 063001, Eqs. 10-13).
    """
    alpha, delta = np.broadcast_arrays(alpha_rad, delta_rad)
    return _pattern_basis(alpha.astype(float).ravel(), delta.astype(float).ravel()).reshape(*alpha.shape, 2, 6)


def angles(direction: NDArray) -> tuple[NDArray, NDArray]:
    """Return right ascension and declination of vectors of any length."""
    x, y, z = direction[..., 0], direction[..., 1], direction[..., 2]
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
