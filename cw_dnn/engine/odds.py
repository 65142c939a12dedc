"""The odds that each finalist is a source.

They allow for the size of the band's search, so one value means about the same in any search.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_ndtr

from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.errors import FIXED, covariance_of, stated_errors
from cw_dnn.engine.features import Features, describe
from cw_dnn.engine.fit import Fits, Fitter
from cw_dnn.engine.head import Head
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.schedule import Schedule
from cw_dnn.signal.phase import IsolatedStar

NOTABLE_ODDS = 0.0  # Gaussian noise has these log-odds in about one band of 25
LOUD_ODDS = 8.0  # and these in one of 1e5; 2F is then 60 to 90
CLEAR_ODDS = 15.0  # and these in one of 1e8
_EDGE_SIGMAS = 4.0  # a source this far outside a band, in its own frequency's errors, belongs to another
_ALIAS_BINS = 3.0, 0.01  # of the first stage: how far apart the aliases of a peak can be, over days and over months
_OUTSIDE = -3.0  # the most that a fit loses, beside its aliases, for being outside the band
_BATCH = 2**15  # blocks, in all of the fits that are made together


@dataclass(frozen=True, eq=False)
class Odds:
    """All but the first three are logarithms."""

    coordinates: NDArray[np.float64]  # (finalist, coordinate)
    errors: NDArray[np.float64]  # (finalist, parameter): see `stated_errors`
    power: NDArray[np.float64]  # F, or its like for a ladder that stops early
    gaussian: NDArray[np.float64]  # against Gaussian noise, wherever the source's frequency is
    trained: NDArray[np.float64]  # as the head has them
    line: NDArray[np.float64]  # see `Head.line_odds`
    inside: NDArray[np.float64]  # the chance that it is in the band; -inf if it is clearly not

    @classmethod
    def missed(cls, model: IsolatedStar, coordinates: NDArray) -> "Odds":
        count = len(coordinates)
        return cls(
            coordinates, np.zeros((count, len(model.parameters))), np.zeros(count), *np.full((4, count), -np.inf)
        )

    def __len__(self) -> int:
        return len(self.power)

    @property
    def score(self) -> NDArray[np.float64]:
        return self.trained + self.inside

    @property
    def scores(self) -> dict[str, NDArray[np.float64]]:
        """The score, and the two baselines beside which it is benchmarked."""
        return {"score": self.score, "untrained": self.gaussian + self.inside, "maxF": self.power + self.inside}

    @property
    def accepted(self) -> NDArray[np.bool_]:
        """Whether the head leaves enough to a loud fit. It may do as it likes with the others."""
        return (self.gaussian < LOUD_ODDS) | (self.trained >= np.minimum(self.gaussian / 2, CLEAR_ODDS))

    def take(self, index: NDArray | slice | list[int]) -> "Odds":
        return Odds(*(values[index] for values in vars(self).values()))

    def __add__(self, other: "Odds") -> "Odds":
        return Odds(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


class Placed(NamedTuple):
    """Where some fits are within their search."""

    errors: NDArray[np.float64]  # see `Odds`
    inside: NDArray[np.float64]
    log_volume: NDArray[np.float64]  # the share of the search that those errors cover, by Laplace's approximation
    inset: NDArray[np.float64]  # the distance to the nearer limit of f1dot, in its errors


def placed(model: IsolatedStar, coordinates: NDArray, curvature: NDArray, band: Band) -> Placed:
    doppler, freq, f1dot = model.doppler(coordinates), *map(model.parameters.index, ("freq", "f1dot"))
    covariance, widths = covariance_of(model, doppler, curvature), np.maximum(model.prior_widths(doppler), FIXED)
    error = np.sqrt(np.einsum("sii->si", covariance))
    widths[:, freq] = width_hz = np.maximum(band.width_hz, error[:, freq] / 100)
    log_volume = np.linalg.slogdet(2 * np.pi * covariance / widths[:, :, None] / widths[:, None])[1] / 2
    beyond = (np.abs(doppler["freq"] - sum(band) / 2) - width_hz / 2) / error[:, freq]
    near, far = log_ndtr(-beyond), log_ndtr(-beyond - width_hz / error[:, freq])
    inside = np.where(beyond < _EDGE_SIGMAS, near + np.log1p(-np.exp(far - near)), -np.inf)
    lowest, highest = model.region.ranges(doppler["freq"])["f1dot"]
    inset = (
        np.minimum(doppler["f1dot"] - lowest, highest - doppler["f1dot"]) / error[:, f1dot] * (widths[:, f1dot] > FIXED)
    )
    return Placed(stated_errors(model, doppler, covariance), inside, log_volume, inset)


def features_of(
    fitter: Fitter, head: Head, fits: Fits, band: Band, log_volume: NDArray | None = None
) -> tuple[Features, Placed]:
    """A `log_volume` stands for the band's own, where the fits were picked by another search."""
    place = placed(fitter.grid.model, fits.coordinates, fits.curvature, band)
    place = place if log_volume is None else place._replace(log_volume=log_volume)
    sums = fits.sums.reshape(
        len(fits.power), *fitter.shape[:2], fits.sums.shape[1] // math.prod(fitter.shape[:2]), 7
    ).sum(3)
    exposure = float(fitter.grid.weight.sum())
    return describe(sums, place.log_volume, place.inset, fits.removed, exposure, head.device), place


@torch.inference_mode()
def scored(head: Head, fits: Fits, features: Features, place: Placed) -> Odds:
    outputs = features.log_odds, head(features), head.line_odds(features)
    gaussian, trained, line = torch.stack(outputs).cpu().double().numpy()
    return Odds(fits.coordinates, place.errors, fits.power, gaussian, trained, line, place.inside)


def odds_of(fitter: Fitter, head: Head, fits: Fits, band: Band) -> Odds:
    return scored(head, fits, *features_of(fitter, head, fits, band))


def odds_at(hierarchy: Hierarchy, head: Head, coordinates: NDArray, band: Band) -> Odds:
    """Score some sources coherently, without moving them."""
    fitter = hierarchy.schedule.fitter
    return odds_of(fitter, head, fitter.at(hierarchy.atoms[fitter.grid], Candidates.at(coordinates)), band)


def _semi_coherent(hierarchy: Hierarchy, finalists: Candidates, band: Band) -> Odds:
    last, power = hierarchy.schedule.ladder[-1], finalists.score
    curvature = 2 * np.maximum(power, 1)[:, None, None] * last.curvature
    place = placed(hierarchy.schedule.model, finalists.coordinates, curvature, band)
    odds = power - hierarchy.loud_level(last) + LOUD_ODDS
    return Odds(finalists.coordinates, place.errors, power, odds, odds, np.full(len(odds), np.nan), place.inside)


def weigh(hierarchy: Hierarchy, head: Head, finalists: Candidates, band: Band) -> Odds:
    """Fit and score each finalist. A ladder that stops early has no fit, and so no part for the head."""
    if not hierarchy.schedule.is_coherent:
        return _semi_coherent(hierarchy, finalists, band)
    fitter, odds = hierarchy.schedule.fitter, Odds.missed(hierarchy.schedule.model, finalists.coordinates[:0])
    size = math.ceil(_BATCH / math.prod(fitter.shape))
    for first in range(0, len(finalists), size):
        fits = fitter(hierarchy.atoms[fitter.grid], finalists.take(slice(first, first + size)))
        odds += odds_of(fitter, head, fits, band)
    return odds


def separate(odds: Odds, schedule: Schedule, group: NDArray | float = 0.0) -> NDArray[np.int64]:
    """Return the best of the fits of one `group` that share a frequency at the detectors, and so are aliases."""
    seen = odds.coordinates @ schedule.model.to_mean_hz * schedule.first.coherence_s
    places = np.column_stack([seen, np.broadcast_to(2 * max(_ALIAS_BINS) * group, len(seen))])
    radius = _ALIAS_BINS[not schedule.model.is_days]
    return thin(places, odds.gaussian + np.maximum(odds.inside, _OUTSIDE), radius, len(odds))
