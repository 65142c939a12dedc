"""What a head is told of each fit. Nothing here is learned.

The offsets and scales only bring each feature near to the range from -1 to 1. Trained weights depend on them.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from jaxtyping import Complex, Float
from torch import Tensor

from cw_dnn.engine.likelihood import STATES, f_statistic, log_likelihoods

ROW_FEATURES, SUMMARY_FEATURES, LINE_FEATURES, HINTS = 6, 20, 3, 6
_QUARTERS = 4
_ON_LINE = 0.5  # the power removed from an SFT's bin, from which it counts as a line's


class Features(NamedTuple):
    """A row is one stretch of one detector's data."""

    log_odds: Tensor  # (fit,): right for Gaussian noise
    rows: Tensor  # (fit, row, ROW_FEATURES)
    share: Tensor  # (fit, row): each row's part of the fitted signal
    summary: Tensor  # (fit, SUMMARY_FEATURES + LINE_FEATURES)
    hints: Tensor  # (fit, HINTS): what may tell signals from Gaussian noise, but is not in `log_odds`

    def take(self, index: Any) -> "Features":
        return Features(*(part[index] for part in self))


def _misfit(amplitude: Tensor, share: Tensor, total: Tensor) -> Tensor:
    """Return the power of each part's departure from its share of the total, in units of noise."""
    return (amplitude - share * total).square() / (share + 1e-4)


def _spread(sums: Tensor, power: Tensor) -> Iterator[Tensor]:
    """Compare F with that of single detectors, and then of quarters of the span."""
    quarters = torch.stack([part.sum((1, 2)) for part in sums.tensor_split(_QUARTERS, 2)], 1)
    for parts in map(f_statistic, (sums.sum(2), quarters)):
        yield torch.log1p(parts.amax(1) / power)
        yield torch.log1p((parts.sum(1) / power - 1).clamp(min=0))


def describe(
    sums: Float[Tensor, "fit detector stretch 7"],
    log_volume: Float[Tensor, " fit"],
    inset: Float[Tensor, " fit"],
    removed: Float[Tensor, "fit time"],
    exposure: float,
    states: Complex[Tensor, "state 2"],
) -> Features:
    """Fit a polarisation, and describe what the fit leaves.

    `log_volume` is that of the search which the fit's errors cover, and `inset` its distance to the nearer limit of
    f1dot, in errors. `removed` is the power taken out as lines along its track, and `exposure` the data's total weight.
    """
    per_state = log_likelihoods(sums.sum((1, 2)), states)
    marginal = per_state.logsumexp(1)
    log_odds = marginal - math.log(STATES) + log_volume
    a, b = states[per_state.argmax(1)][:, None, None].unbind(-1)
    output = a.conj() * torch.complex(sums[..., 0], sums[..., 1]) + b.conj() * torch.complex(sums[..., 2], sums[..., 3])
    noise = a.abs() ** 2 * sums[..., 4] + b.abs() ** 2 * sums[..., 5] + 2 * (a.conj() * b).real * sums[..., 6]
    whole = noise.sum((1, 2), keepdim=True).clamp(min=1e-20)
    aligned = output * output.sum((1, 2), keepdim=True).sgn().conj() * whole.rsqrt()
    share = (noise / whole).clamp(min=0)
    total = aligned.real.sum((1, 2))[:, None].clamp(min=1)  # the signal-to-noise ratio over root 2
    by_detector = _misfit(aligned.real.sum(2), share.sum(2), total).sum(1)
    detectors = 1 / share.sum(2).square().sum(1)

    aligned, share = aligned.flatten(1), share.flatten(1)
    count = 1 / share.square().sum(1, keepdim=True)
    unit = (share + 1e-4).rsqrt()
    excess, across = (aligned.real - share * total) * unit, aligned.imag.abs() * unit
    row_power = (sums[..., :4].square().sum(-1) / (sums[..., 4] + sums[..., 5]).clamp(min=1e-20)).flatten(1)
    rows = (share * count).sqrt() - 1, excess.asinh(), across.asinh(), 3 * excess / total, 3 * across / total

    misfit, energy = (excess.square() + across.square()).sum(1), total[:, 0] ** 2
    log_response, circular = (whole.flatten() / exposure).log() + 2, 2 * (a.conj() * b).imag.abs().flatten()
    power = f_statistic(sums.sum((1, 2))).clamp(min=1)
    zero = torch.zeros_like(power)  # the layers have places for the features of a semi-coherent fit
    summary = [
        *(log_response, energy.log() - 4, count[:, 0].log() - 3, zero - 1, detectors.log(), zero - 1),
        *(marginal - per_state.amax(1) - 1, circular),
        *(torch.log1p(misfit / (share > 1e-4).sum(1)), torch.log1p(misfit / energy)),
        *(torch.log1p(by_detector), torch.log1p(10 * by_detector / energy), zero, zero),
        *(torch.log1p(row_power.amax(1) / energy), torch.asinh(log_odds / 4), *_spread(sums, power)),
        *(torch.log1p(300 * removed.mean(1)) / 3, (removed > _ON_LINE).float().mean(1).sqrt()),
        torch.log1p(log_odds.clamp(min=0) / 30),
    ]
    hints = [
        *(circular - 0.5, circular**2 - 0.33, log_response.clamp(-2, 2), zero),
        *(torch.exp(-inset.clamp(min=0)) - 0.5, circular * (1 - 30 / power).clamp(-1, 1)),
    ]
    stacked = torch.stack([*rows, torch.log1p(row_power)], -1)
    return Features(log_odds, stacked, share, torch.stack(summary, -1), torch.stack(hints, -1))
