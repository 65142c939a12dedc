"""What a head is told of each fit. Nothing here is learned.

The offsets and scales only bring each feature near to the range from -1 to 1. Trained weights depend on them.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from cw_dnn.engine.likelihood import GRAM_WEIGHTS, STATES, f_statistic, log_likelihoods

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


def _spread(sums: NDArray, power: NDArray) -> Iterator[NDArray]:
    """Compare F with that of single detectors, and then of quarters of the span."""
    quarters = np.stack([part.sum(1) for part in np.array_split(sums.sum(1), _QUARTERS, 1)], 1)
    for parts in map(f_statistic, (sums.sum(2), quarters)):
        yield np.log1p(parts.max(1) / power)
        yield np.log1p(np.maximum(parts.sum(1) / power - 1, 0))


def describe(
    sums: Float[np.ndarray, "fit detector stretch 7"],
    log_volume: Float[np.ndarray, " fit"],
    inset: Float[np.ndarray, " fit"],
    removed: Float[np.ndarray, "fit time"],
    exposure: float | Float[np.ndarray, " fit"],
    device: torch.device,
) -> Features:
    """Fit a polarisation, and describe what the fit leaves.

    `log_volume` is that of the search which the fit's errors cover, and `inset` its distance to the nearer limit of
    f1dot, in errors. `removed` is the power taken out as lines along its track, and `exposure` the data's total weight.
    """
    by_row = sums.reshape(len(sums), sums.shape[1] * sums.shape[2], 7)
    overall = sums.sum((1, 2))
    per_state = log_likelihoods(overall)
    best, peak = per_state.argmax(1), per_state.max(1)
    breadth = np.log(np.exp(per_state - peak[:, None]).sum(1))
    log_odds = peak + breadth - np.log(STATES.shape[1]) + log_volume
    a, b = state = STATES[:, best]
    output = np.einsum("frp,pf->fr", by_row[..., 0:4:2] + 1j * by_row[..., 1:4:2], state.conj())
    noise = np.einsum("frp,pf->fr", by_row[..., 4:], GRAM_WEIGHTS[:, best])
    whole = np.maximum(noise.sum(1, keepdims=True), 1e-20)
    aligned = output * np.exp(-1j * np.angle(output.sum(1, keepdims=True))) / np.sqrt(whole)
    share = np.maximum(noise / whole, 0)
    total = np.maximum(aligned.real.sum(1, keepdims=True), 1)  # the signal-to-noise ratio over root 2

    departure, unit = aligned.real - share * total, (share + 1e-4) ** -0.5
    excess, across = departure * unit, np.abs(aligned.imag) * unit
    row_power = (by_row[..., :4] ** 2).sum(-1) / np.maximum(by_row[..., 4] + by_row[..., 5], 1e-20)
    count = 1 / (share**2).sum(1, keepdims=True)
    rows = np.sqrt(share * count) - 1, np.arcsinh(excess), np.arcsinh(across), 3 * excess / total, 3 * across / total

    detector_departure, detector_share = (each.reshape(sums.shape[:3]).sum(2) for each in (departure, share))
    by_detector = (detector_departure**2 / (detector_share + 1e-4)).sum(1)
    misfit, energy = (excess**2 + across**2).sum(1), total[:, 0] ** 2
    log_response = np.log(whole[:, 0] / exposure) + 2
    circular = 2 * np.abs((a.conj() * b).imag)
    power = np.maximum(f_statistic(overall), 1)
    zero = np.zeros_like(power)  # the layers have places for the features of a semi-coherent fit
    summary = [
        *(log_response, np.log(energy) - 4, np.log(count[:, 0]) - 3, zero - 1),
        *(-np.log((detector_share**2).sum(1)), zero - 1, breadth - 1, circular),
        *(np.log1p(misfit / (share > 1e-4).sum(1)), np.log1p(misfit / energy)),
        *(np.log1p(by_detector), np.log1p(10 * by_detector / energy), zero, zero),
        *(np.log1p(row_power.max(1) / energy), np.arcsinh(log_odds / 4), *_spread(sums, power)),
        *(np.log1p(300 * removed.mean(1)) / 3, np.sqrt((removed > _ON_LINE).mean(1))),
        np.log1p(np.maximum(log_odds, 0) / 30),
    ]
    hints = [
        *(circular - 0.5, circular**2 - 0.33, log_response.clip(-2, 2), zero),
        *(np.exp(-np.maximum(inset, 0)) - 0.5, circular * (1 - 30 / power).clip(-1, 1)),
    ]
    parts = log_odds, np.stack([*rows, np.log1p(row_power)], -1), share, np.array(summary).T, np.array(hints).T
    return Features(*(torch.as_tensor(part, dtype=torch.float32, device=device) for part in parts))
