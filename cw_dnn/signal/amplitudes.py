"""The posterior of a source's h0, cos(iota), psi and phi0.

The likelihood is Gaussian in the complex amplitudes of the two circular polarisations. The prior is isotropic and flat
in h0, which is flat in the square roots of their sizes (Whelan et al., Class. Quantum Grav. 31, 065002).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

AMPLITUDES = "h0", "cosi", "psi", "phi0"
_TO_CIRCULAR = np.array([[1, 1j], [1, -1j]])  # from the amplitudes of the antenna functions a and b
_WIDER, _NEAR_ZERO = 1.3, 0.4  # the variance of the draws beside the likelihood's; the most that go to the prior's peak


class Draws(NamedTuple):
    circular: NDArray[np.complex128]  # (source, draw, 2)
    weight: NDArray[np.float64]  # (source, draw): summing to one


def circular_of(h0: NDArray, cosi: NDArray, psi: NDArray, phi0: NDArray) -> NDArray[np.complex128]:
    sign = np.array([1, -1])
    return (
        h0[..., None]
        * (1 + sign * cosi[..., None]) ** 2
        / 2
        * np.exp(1j * (phi0[..., None] + 2 * sign * psi[..., None]))
    )


def to_circular(mixture: NDArray) -> NDArray[np.complex128]:
    return mixture @ _TO_CIRCULAR.T


def parameters_of(circular: NDArray) -> dict[str, NDArray[np.float64]]:
    """As in LAL, psi is within pi/4 of zero."""
    right, left = np.moveaxis(np.sqrt(np.abs(circular)), -1, 0)
    psi = np.angle(circular[..., 0] / circular[..., 1]) / 4
    phi0 = (np.angle(circular[..., 0]) - 2 * psi) % (2 * np.pi)
    return dict(zip(AMPLITUDES, ((right + left) ** 2 / 2, (right - left) / (right + left), psi, phi0), strict=True))


def draw_amplitudes(rng: np.random.Generator, best: NDArray, gram: NDArray, power: NDArray, count: int) -> Draws:
    """Sample by importance around each source's `best` circular amplitudes, at which its F is `power`.

    `gram` holds the noise covariances aa, bb and ab, in any unit.
    """
    back = np.linalg.inv(_TO_CIRCULAR)
    precision = (
        back.conj().T @ (gram[:, [[0, 2], [2, 1]]] + 1e-5 * gram[:, :2].sum(1)[:, None, None] * np.eye(2)) @ back
    )
    unit = np.sqrt(np.einsum("si,sij,sj->s", best.conj(), precision, best).real / power)
    unit /= np.sqrt(precision[:, 0, 0].real)
    precision, best = precision / precision[:, :1, :1].real, best[:, None] / unit[:, None, None]
    variance, shape = _WIDER * np.linalg.inv(precision)[:, :1, :1].real, (len(best), count, 2)
    share, radius = _NEAR_ZERO * np.exp(-(np.abs(best) ** 2) / (6 * variance)), np.sqrt(variance)
    around = best + np.sqrt(-variance * np.log1p(-rng.random(shape))) * np.exp(2j * np.pi * rng.random(shape))
    near_zero = radius * (1 - rng.random(shape)) ** 2 * np.exp(2j * np.pi * rng.random(shape))
    drawn = np.where(rng.random(shape) < share, near_zero, around)
    offset, prior = drawn - best, np.abs(drawn) ** -1.5
    density = (1 - share) * np.exp(-(np.abs(offset) ** 2) / variance) / (np.pi * variance)
    density += share * (np.abs(drawn) <= radius) * prior / (4 * np.pi * np.sqrt(radius))
    log_weight = np.log(prior / density).sum(2) - ((offset.conj() @ precision) * offset).sum(2).real
    return Draws(drawn * unit[:, None, None], softmax(log_weight, 1))


def amplitude_errors(best: NDArray, draws: Draws) -> dict[str, NDArray[np.float64]]:
    """Return the root mean square distance of each parameter from its value at the `best` amplitudes."""
    drawn, stated = parameters_of(draws.circular), parameters_of(best[:, None])
    right, left = np.moveaxis(np.angle(draws.circular / best[:, None]), -1, 0)
    turn = np.angle(np.exp(1j * (right - left)))
    offsets = (
        drawn["h0"] - stated["h0"],
        drawn["cosi"] - stated["cosi"],
        turn / 4,
        np.angle(np.exp(1j * (right - turn / 2))),
    )
    return {name: np.sqrt((draws.weight * each**2).sum(1)) for name, each in zip(AMPLITUDES, offsets, strict=True)}
