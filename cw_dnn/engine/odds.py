"""The odds that each finalist is a source."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_ndtr

from cw_dnn.core.candidates import LOUD_ODDS
from cw_dnn.core.region import Band
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import covariance, prior_widths
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.ladder import block_sums
from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.networks.cascade import CoherentHead
from cw_dnn.networks.likelihood import f_statistic
from cw_dnn.signal.phase import SKY

_STRETCHES = 24  # of each detector's data, which the head compares
_EDGE_SIGMAS = 4.0  # a source this far outside a band, in its own frequency's errors, belongs to another
_OUTSIDE = -10.0  # added to the log-odds of a fit beyond the range of spin-down, so that only a loud one counts
SPREAD = 1.0  # a hint of the head's that the ladder does not measure, at its neutral value
_BATCH = 512


@dataclass(frozen=True, eq=False)
class Odds:
    """Logarithms, which allow for the size of the band's search."""

    coordinates: NDArray[np.float64]  # (finalist, coordinate)
    power: NDArray[np.float64]  # F, or its like for a ladder that stops early
    gaussian: NDArray[np.float64]  # against Gaussian noise, wherever the source's frequency is
    trained: NDArray[np.float64]  # as the head has them
    inside: NDArray[np.float64]  # the chance that it is in the band; -inf if it is clearly not

    def __len__(self) -> int:
        return len(self.power)

    @property
    def score(self) -> NDArray[np.float64]:
        return self.trained + self.inside

    def take(self, index: NDArray | slice | list[int]) -> "Odds":
        return Odds(*(values[index] for values in vars(self).values()))

    def __add__(self, other: "Odds") -> "Odds":
        return Odds(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def _head_sums(hierarchy: Hierarchy, finalists: Candidates) -> NDArray[np.float32]:
    """Return (finalist, detector, stretch, 7): Fa and Fb, then their noise covariances."""
    stage = hierarchy.schedule.ladder[-1]
    grid, detectors = stage.grid, len(stage.grid.sampling.timestamps.detectors)
    block = grid.detector * _STRETCHES + grid.slot * _STRETCHES // (grid.slot.max() + 1)
    patterns, count = pattern_basis(*angles(finalists.coordinates[:, SKY])), detectors * _STRETCHES
    atoms, blocks = hierarchy.atoms[grid], grid.blocks(block, count)
    sums = block_sums(atoms, blocks, finalists, patterns, stage.first_segment)
    sums = sums.transpose(0, 3, 1, 2).reshape(-1, count, 4)[: len(finalists)]
    gram = patterns[:, None] @ grid.exposures(block, count) @ patterns[:, None].swapaxes(2, 3)
    middle = blocks.atoms.take((blocks.start[:-1] + blocks.start[1:]) // 2, mode="clip")
    column = grid.model.coefficients(finalists.coordinates, atoms.series.heterodyne_hz) @ grid.terms.column[middle].T
    gain, weight = (each[..., None] for each in atoms.corrections(grid.detector[middle], column))
    sums = np.concatenate([sums * gain, gram[..., [0, 1, 0], [0, 1, 1]] * weight], 2, dtype=np.float32)
    return sums.reshape(len(finalists), detectors, _STRETCHES, 7)


@torch.inference_mode()
def _weighed(hierarchy: Hierarchy, head: CoherentHead, finalists: Candidates, band: Band) -> Odds:
    model, stage = hierarchy.schedule.model, hierarchy.schedule.ladder[-1]
    doppler, is_coherent = model.doppler(finalists.coordinates), stage.segments == 1
    if is_coherent:
        sums = torch.as_tensor(_head_sums(hierarchy, finalists), device=head.states.device)
        power = f_statistic(sums.sum((1, 2))).cpu().double().numpy()
    else:
        power = finalists.score
    errors = covariance(model, doppler, 2 * np.maximum(power, 1)[:, None, None] * stage.curvature)
    error_hz = np.sqrt(errors[:, 0, 0])
    width_hz = np.maximum(band.width_hz, error_hz / 100)
    beyond = (np.abs(doppler["freq"] - np.mean(band)) - width_hz / 2) / error_hz
    near, far = log_ndtr(-beyond), log_ndtr(-beyond - width_hz / error_hz)
    inside = np.where(beyond < _EDGE_SIGMAS, near + np.log1p(-np.exp(far - near)), -np.inf)
    margin = np.ptp(model.region.f1dot_hz_s) / 2 - np.abs(doppler["f1dot"] - np.mean(model.region.f1dot_hz_s))
    inset = margin / np.sqrt(errors[:, 3, 3])
    if np.ptp(model.region.f1dot_hz_s):
        inside += np.maximum(log_ndtr(inset + _EDGE_SIGMAS / 2), _OUTSIDE)
    if not is_coherent:
        odds = power - hierarchy.loud_level(stage) + LOUD_ODDS
        return Odds(finalists.coordinates, power, odds, odds, inside)
    # The log of the share of the search that the fit's errors cover.
    widths = np.column_stack([width_hz, prior_widths(model, doppler)[:, 1:]])
    volume = np.linalg.slogdet(2 * np.pi * errors / widths[:, :, None] / widths[:, None])[1] / 2
    log_volume, spread, distance = torch.as_tensor(np.stack([volume, np.full(len(power), SPREAD), inset])).to(sums)
    evidence = head.weigh(sums, log_volume, spread, distance, float(stage.grid.weight.sum()))
    gaussian, trained = (each.cpu().double().numpy() for each in (evidence.log_odds, head(evidence)))
    return Odds(finalists.coordinates, power, gaussian, trained, inside)


def weigh(hierarchy: Hierarchy, head: CoherentHead, finalists: Candidates, band: Band) -> Odds:
    """The head needs a coherent fit, so it has no part in a ladder that stops early."""
    parts = (finalists.take(slice(first, first + _BATCH)) for first in range(0, len(finalists), _BATCH))
    none = Odds(finalists.coordinates[:0], *np.empty((4, 0)))
    return sum((_weighed(hierarchy, head, part, band) for part in parts), none)
