"""Antenna patterns from LAL's response tensor."""

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import unit_vectors

QUARTICS = np.array([(i, j, 4 - i - j) for i in range(5) for j in range(5 - i)])


def _contraction(u: NDArray, v: NDArray) -> NDArray:
    """Return the six numbers whose product with a symmetric tensor D is u D v."""
    i, j = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]
    return (u[..., i] * v[..., j] + u[..., j] * v[..., i]) * [0.5, 0.5, 0.5, 1, 1, 1]


def pattern_basis(alpha_rad: NDArray, delta_rad: NDArray) -> NDArray:
    """Return (..., 2, 6), whose product with a response tensor is LAL's a and b.

    These are the responses to the two linear polarisations at psi = 0 (Jaranowski, Krolak & Schutz,
    Phys. Rev. D 58, 063001, Eqs. 10-13).
    """
    west = np.stack([np.sin(alpha_rad), -np.cos(alpha_rad), np.zeros_like(alpha_rad)], -1)
    north = unit_vectors(alpha_rad, delta_rad + np.pi / 2)
    return np.stack([_contraction(west, west) - _contraction(north, north), 2 * _contraction(west, north)], -2)


def angles(direction: NDArray) -> tuple[NDArray, NDArray]:
    """Return right ascension and declination of vectors of any length."""
    x, y, z = direction[..., 0], direction[..., 1], direction[..., 2]
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def quartics(direction: NDArray) -> NDArray:
    """Return the 15 monomials of degree four, in which a^2 + b^2 is linear."""
    powers = (direction / np.linalg.norm(direction, axis=-1, keepdims=True))[..., None] ** np.arange(5)
    return powers[..., 0, QUARTICS[:, 0]] * powers[..., 1, QUARTICS[:, 1]] * powers[..., 2, QUARTICS[:, 2]]


def power_coefficients(tensor: NDArray, weight: NDArray) -> NDArray:
    """Return (15, row): the weighted sum of a^2 + b^2 over each row's (row, time, 6) tensors, in `quartics`."""
    direction = np.random.default_rng(0).standard_normal((60, 3))
    patterns = np.einsum("npc,rtc->nprt", pattern_basis(*angles(direction)), tensor)
    return np.linalg.lstsq(quartics(direction), (patterns**2 * weight).sum((1, 3)), rcond=None)[0]
