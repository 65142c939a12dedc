"""The likelihood of a signal whose polarisation is fixed and whose phase is free in each block.

`sums` holds seven numbers for each stretch of data: the real and imaginary parts of the demodulated
data summed against the antenna functions a and b, then their noise covariances aa, bb and ab.
"""

import math

import torch
from jaxtyping import Complex, Float
from torch import Tensor

STATES = 64


def polarisations() -> Complex[Tensor, "state 2"]:
    """Return amplitudes of a and b, spread evenly over the Poincare sphere by a Fibonacci lattice."""
    index = torch.arange(STATES, dtype=torch.float64)
    height, azimuth = 1 - (2 * index + 1) / STATES, index * math.pi * (3 - math.sqrt(5))
    left, right = ((1 + height) / 4).sqrt(), ((1 - height) / 4).sqrt() * torch.exp(1j * azimuth)
    return torch.stack([left + right, 1j * (left - right)], 1).to(torch.complex64)


def project(
    sums: Float[Tensor, "*stretch 7"], states: Complex[Tensor, "state 2"]
) -> tuple[Float[Tensor, "*stretch state"], Float[Tensor, "*stretch state"]]:
    """Return the squared matched-filter output for each polarisation, and its mean in noise."""
    cross = states[:, 0].conj() * states[:, 1]
    stokes = torch.stack([states[:, 0].abs() ** 2, states[:, 1].abs() ** 2, 2 * cross.real, 2 * cross.imag])
    ar, ai, br, bi = sums[..., :4].unbind(-1)
    products = torch.stack([ar * ar + ai * ai, br * br + bi * bi, ar * br + ai * bi, ar * bi - ai * br], -1)
    return (products @ stokes).clamp(min=0), (sums[..., 4:] @ stokes[:3]).clamp(min=1e-20)


def f_statistic(sums: Float[Tensor, "*stretch 7"]) -> Float[Tensor, "*stretch"]:
    """Return F, the log-likelihood at the best amplitudes."""
    ar, ai, br, bi, aa, bb, ab = sums.unbind(-1)
    ridge = 1e-5 * (aa + bb) + 1e-15
    aa, bb = aa + ridge, bb + ridge
    return (bb * (ar * ar + ai * ai) + aa * (br * br + bi * bi) - 2 * ab * (ar * br + ai * bi)) / (aa * bb - ab * ab)


def fitted_energy(
    square: Float[Tensor, "batch block state"], variance: Float[Tensor, "batch block state"]
) -> Float[Tensor, "batch state"]:
    """Estimate half the squared signal-to-noise ratio from the power in excess of noise."""
    total = variance.sum(1)
    share_squared = (variance / total[:, None]).square().sum(1)
    return ((square.sum(1) / total - 1) / share_squared).clamp(min=1)


def log_likelihood(
    square: Float[Tensor, "batch block state"],
    variance: Float[Tensor, "batch block state"],
    energy: Float[Tensor, "batch state"] | float,
) -> Float[Tensor, "batch state"]:
    """Return the log of the likelihood ratio against noise, averaged over each block's phase."""
    argument = 2 * (square * (energy / variance.sum(1))[:, None]).sqrt()
    return (torch.special.i0e(argument).log() + argument).sum(1) - energy
