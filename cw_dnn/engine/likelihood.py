"""The likelihood of a coherent signal.

`sums` holds seven numbers for each stretch of data: the real and imaginary parts of the demodulated data summed against
the antenna functions a and b, then their noise covariances aa, bb and ab.
"""

import math

import torch
from jaxtyping import Complex, Float
from torch import Tensor

STATES = 64


def polarisations() -> Complex[Tensor, "state 2"]:
    """Return amplitudes of a and b, spread evenly over the Poincare sphere. Trained weights depend on these."""
    index = torch.arange(STATES, dtype=torch.float64)
    height, azimuth = 1 - (2 * index + 1) / STATES, index * math.pi * (3 - math.sqrt(5))
    left, right = ((1 + height) / 4).sqrt(), ((1 - height) / 4).sqrt() * torch.exp(1j * azimuth)
    return torch.stack([left + right, 1j * (left - right)], 1).to(torch.complex64)


def log_likelihoods(sums: Float[Tensor, "batch 7"], states: Complex[Tensor, "state 2"]) -> Float[Tensor, "batch state"]:
    """Return the log-likelihood ratio of each polarisation, at its best amplitude and averaged over its phase.

    Its mean over the polarisations is a B-statistic (Prix & Krishnan, Class. Quantum Grav. 26, 204013).
    """
    cross = states[:, 0].conj() * states[:, 1]
    stokes = torch.stack([states[:, 0].abs() ** 2, states[:, 1].abs() ** 2, 2 * cross.real, 2 * cross.imag])
    ar, ai, br, bi = sums[..., :4].unbind(-1)
    products = torch.stack([ar * ar + ai * ai, br * br + bi * bi, ar * br + ai * bi, ar * bi - ai * br], -1)
    power = (products @ stokes).clamp(min=0) / (sums[..., 4:] @ stokes[:3]).clamp(min=1e-20)
    energy = (power - 1).clamp(min=1)
    argument = 2 * (power * energy).sqrt()
    return torch.special.i0e(argument).log() + argument - energy


def f_statistic(sums: Float[Tensor, "*stretch 7"]) -> Float[Tensor, "*stretch"]:
    """Return F, the log-likelihood at the best amplitudes (Jaranowski, Krolak & Schutz, Phys. Rev. D 58, 063001)."""
    ar, ai, br, bi, aa, bb, ab = sums.unbind(-1)
    ridge = 1e-5 * (aa + bb) + 1e-15
    aa, bb = aa + ridge, bb + ridge
    return (bb * (ar * ar + ai * ai) + aa * (br * br + bi * bi) - 2 * ab * (ar * br + ai * bi)) / (aa * bb - ab * ab)
