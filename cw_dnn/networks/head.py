"""The head: from a candidate's complex segment amplitudes to log-odds."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from cw_dnn.networks.likelihood import STATES, fitted_energy, log_likelihood, polarisations, project

ROW_FEATURES, SUMMARY_FEATURES = 6, 15
MOST_BONUS = 1.5  # calibration samples signals without regard to it, and would grow noisy if it were larger


class Evidence(NamedTuple):
    """What the fixed physics makes of some candidates. Nothing in it is learned."""

    log_odds: Tensor  # (candidate,): right for Gaussian noise
    rows: Tensor  # (candidate, row, ROW_FEATURES)
    share: Tensor  # (candidate, row): each row's part of the fitted signal
    summary: Tensor  # (candidate, SUMMARY_FEATURES)
    hints: Tensor  # (candidate, hint): what may tell signals from Gaussian noise, but is not in `log_odds`


class Fitted(NamedTuple):
    """The signal that best fits each candidate."""

    amplitude: Tensor  # (candidate, block): complex, scaled so that the whole span has unit noise
    energy: Tensor  # (candidate, 1)
    circular: Tensor  # (candidate,): the share of the power that is circularly polarised
    log_response: Tensor  # (candidate,): of the detectors to that polarisation, beside a typical one


def _misfit(amplitude: Tensor, share: Tensor, total: Tensor) -> Tensor:
    """Return the power of each part's departure from its share of the total, in units of noise."""
    return (amplitude - share * total).square() / (share + 1e-4)


class Head(nn.Module):
    """Corrects the Gaussian log-odds by how evenly the rows and detectors support the fitted signal.

    The rows are pooled, so their number is free. The correction is a factor from 0 to 1, which can
    cancel a disturbance of any loudness, plus bounded terms, one of them a bonus from the
    hints. Untrained, it changes nothing.
    """

    states: Tensor

    def __init__(self, hidden: int, extra_features: int = 0) -> None:
        super().__init__()
        self.register_buffer("states", polarisations(), persistent=False)
        pooled = hidden // 2
        self.per_row = nn.Sequential(nn.Linear(ROW_FEATURES, pooled), nn.SiLU(), nn.Linear(pooled, pooled))
        output = nn.Linear(hidden, 2)
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.overall = nn.Sequential(
            nn.Linear(2 * pooled + SUMMARY_FEATURES + extra_features, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            output,
        )

    def describe(
        self,
        sums: Float[Tensor, "batch detector block segment 7"],
        log_volume: Float[Tensor, " batch"],
        exposure: float,
    ) -> tuple[Evidence, Fitted]:
        """Fit a polarisation, an amplitude and each block's phase, and describe what the fit leaves.

        `exposure` is the total weight of the data. The evidence has no hints yet.
        """
        square, variance = project(sums.sum((1, 3)), self.states)
        energies = fitted_energy(square, variance)
        per_state = log_likelihood(square, variance, energies)
        marginal, best = per_state.logsumexp(1), per_state.argmax(1)
        state = self.states[best][:, None, None, None]
        a, b = state[..., 0], state[..., 1]
        output = a.conj() * torch.complex(sums[..., 0], sums[..., 1])
        output += b.conj() * torch.complex(sums[..., 2], sums[..., 3])
        noise = a.abs() ** 2 * sums[..., 4] + b.abs() ** 2 * sums[..., 5] + 2 * (a.conj() * b).real * sums[..., 6]
        whole = noise.sum((1, 2, 3), keepdim=True).clamp(min=1e-20)
        aligned = output * output.sum((1, 3), keepdim=True).sgn().conj() * whole.rsqrt()
        share = (noise / whole).clamp(min=0)
        total = aligned.real.sum((1, 2, 3))[:, None].clamp(min=1)  # the signal-to-noise ratio over root 2

        by_detector = _misfit(aligned.real.sum((2, 3)), share.sum((2, 3)), total).sum(1)
        by_block = _misfit(aligned.real.sum((1, 3)), share.sum((1, 3)), total).sum(1)
        blocks, detectors = (1 / share.sum(others).square().sum(1) for others in ((1, 3), (2, 3)))
        aligned, share, sums = aligned.flatten(1), share.flatten(1), sums.flatten(1, 3)
        count = 1 / share.square().sum(1, keepdim=True)
        unit = (share + 1e-4).rsqrt()
        excess, across = (aligned.real - share * total) * unit, aligned.imag * unit
        power = sums[..., :4].square().sum(-1) / (sums[..., 4] + sums[..., 5]).clamp(min=1e-20)
        rows = [
            (share * count).sqrt() - 1,
            torch.asinh(excess),
            torch.asinh(across.abs()),
            3 * excess / total,
            3 * across.abs() / total,
            torch.log1p(power),
        ]
        misfit, energy = (excess.square() + across.square()).sum(1), total[:, 0] ** 2
        log_response, circular = (whole.flatten() / exposure).log() + 2, 2 * (a.conj() * b).imag.abs().flatten()
        summary = [
            log_response,
            energy.log() - 4,
            count[:, 0].log() - 3,
            blocks.log() - 1,
            detectors.log(),
            log_volume - 2,
            marginal - per_state.amax(1) - 1,
            circular,
            torch.log1p(misfit / (share > 1e-4).sum(1)),
            torch.log1p(misfit / energy),
            torch.log1p(by_detector),
            torch.log1p(10 * by_detector / energy),
            torch.log1p(by_block / blocks),
            torch.log1p(10 * by_block / energy),
            torch.log1p(power.amax(1) / energy),
        ]
        log_odds = marginal - math.log(STATES) + log_volume
        amplitude = output.sum((1, 3)) * whole[:, 0, 0].rsqrt()
        return (
            Evidence(log_odds, torch.stack(rows, -1), share, torch.stack(summary, -1), share[:, :0]),
            Fitted(amplitude, energies.gather(1, best[:, None]), circular, log_response),
        )

    @property
    def hint_weights(self) -> Tensor:
        """One for each hint, then a constant."""
        raise NotImplementedError

    def bonus(self, evidence: Evidence) -> Float[Tensor, " batch"]:
        return MOST_BONUS * torch.tanh(evidence.hints @ self.hint_weights[:-1] + self.hint_weights[-1])

    def forward(self, evidence: Evidence) -> Float[Tensor, " batch"]:
        hidden = self.per_row(evidence.rows)
        mean = (hidden * evidence.share[..., None]).sum(1)
        peak = hidden.masked_fill(evidence.share[..., None] < 1e-4, -10.0).amax(1)
        doubt, shift = self.overall(torch.cat([mean, peak, evidence.summary], 1)).unbind(1)
        kept = torch.sigmoid(6 - 4 * doubt) * (1 + math.exp(-6))
        return (
            evidence.log_odds
            - (1 - kept) * evidence.log_odds.clamp(min=0)
            + 4 * torch.tanh(shift / 2)
            + self.bonus(evidence)
        )
