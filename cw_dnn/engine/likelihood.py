"""The likelihood of a coherent signal.

`sums` holds seven numbers for each stretch of data: the real and imaginary parts of the demodulated data summed against
the antenna functions a and b, then their noise covariances aa, bb and ab.
"""

import numpy as np
from jaxtyping import Complex, Float
from scipy.special import i0e


def _polarisations(count: int) -> Complex[np.ndarray, "2 state"]:
    """Return amplitudes of a and b, spread evenly over the Poincare sphere."""
    index = np.arange(count)
    height, azimuth = 1 - (2 * index + 1) / count, index * np.pi * (3 - np.sqrt(5))
    left, right = np.sqrt((1 + height) / 4), np.sqrt((1 - height) / 4) * np.exp(1j * azimuth)
    return np.array([left + right, 1j * (left - right)], np.complex64)


STATES = _polarisations(64)  # trained weights depend on these
_CROSS = 2 * STATES[0].conj() * STATES[1]
GRAM_WEIGHTS = np.array([*np.abs(STATES) ** 2, _CROSS.real])  # from aa, bb and ab to each state's noise


def log_likelihoods(sums: Float[np.ndarray, "batch 7"]) -> Float[np.ndarray, "batch state"]:
    """Return the log-likelihood ratio of each polarisation, at its best amplitude and averaged over its phase.

    Its mean over the polarisations is a B-statistic (Prix & Krishnan, Class. Quantum Grav. 26, 204013).
    """
    output = (sums[:, 0:4:2] + 1j * sums[:, 1:4:2]) @ STATES.conj()
    power = np.abs(output) ** 2 / np.maximum(sums[:, 4:] @ GRAM_WEIGHTS, 1e-20)
    energy = np.maximum(power - 1, 1)
    argument = 2 * np.sqrt(power * energy)
    return np.log(i0e(argument)) + argument - energy


def inverse_gram(gram: Float[np.ndarray, "*stretch 3"]) -> Float[np.ndarray, "*stretch 2 2"]:
    """Invert the covariance of Fa and Fb, given as aa, bb and ab, even where the two patterns are alike."""
    diagonal = gram[..., :2] + (1e-5 * (gram[..., :1] + gram[..., 1:2]) + 1e-15)
    determinant = diagonal[..., :1] * diagonal[..., 1:] - gram[..., 2:] ** 2
    return (np.concatenate([diagonal, -gram[..., 2:]], -1) / determinant)[..., [[1, 2], [2, 0]]]


def f_statistic(sums: Float[np.ndarray, "*stretch 7"]) -> Float[np.ndarray, "*stretch"]:
    """Return F, the log-likelihood at the best amplitudes (Jaranowski, Krolak & Schutz, Phys. Rev. D 58, 063001)."""
    amplitudes = sums[..., :4].reshape(*sums.shape[:-1], 2, 2)  # (..., pattern, real or imaginary)
    return (amplitudes * (inverse_gram(sums[..., 4:]) @ amplitudes)).sum((-2, -1))
