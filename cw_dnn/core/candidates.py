"""What tracknet's layers pass to one another on either path, and what every statistic returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CODES_PER_UNIT = 8  # the CPU path stores compressed power in eighths, up to 255 of them
PRIOR_ENERGY = 40.0  # half the squared signal-to-noise ratio for which the block layer is optimal
NOTABLE_ODDS = 0.0  # Gaussian noise has these log-odds in about one band of 25
LOUD_ODDS = 8.0  # and these in one of 1e5; 2F is then 60 to 90
CLEAR_ODDS = 15.0  # and these in one of 1e8


class Compression(NamedTuple):
    """Segment power p counts as min(p, knee) + slope log(max(p / knee, 1)), with these moments in noise."""

    knee: float
    slope: float
    mean: float
    variance: float


@dataclass(frozen=True, eq=False)
class Candidates:
    """The best offset around each followed peak."""

    template: NDArray[np.float64]  # (candidate, 5), with the frequency counted from the heterodyne
    log_likelihood: NDArray[np.float64]
    log_volume: NDArray[np.float64]  # log of the likelihood summed over offsets, less the best one's

    def __len__(self) -> int:
        return len(self.template)

    @property
    def log_evidence(self) -> NDArray[np.float64]:
        return self.log_likelihood + self.log_volume

    def take(self, index: NDArray) -> "Candidates":
        return Candidates(self.template[index], self.log_likelihood[index], self.log_volume[index])


class LoudFit(NamedTuple):
    """A fit that stands out of Gaussian noise, whatever the head makes of it.

    The log-odds allow for the size of the band's search, so noise reaches 1 in about one band of a hundred.
    """

    gaussian_odds: float  # of a source against Gaussian noise
    odds: float  # as the trained head has them; -inf if the fit was left to another band
    power: float  # F, if the fit is a coherent one inside the band; otherwise 0
    source: NDArray[np.float64]  # freq, alpha, delta and f1dot

    @property
    def accepted(self) -> bool:
        """The head may do as it likes with what is not loud."""
        return self.gaussian_odds < LOUD_ODDS or self.odds >= min(self.gaussian_odds / 2, CLEAR_ODDS)


class Scores(NamedTuple):
    """One band's candidates, loudest first. Each statistic has its own coordinates, five or more."""

    score: NDArray[np.float64]
    coordinates: NDArray[np.float64]  # (candidate, coordinate)
    loud: Sequence[LoudFit] = ()  # a statistic that can reject a fit must list the loudest here

    @property
    def loudest(self) -> float:
        return float(self.score.max(initial=-np.inf))


def loud_fits(gaussian_odds: NDArray, odds: NDArray, power: NDArray, sources: NDArray) -> list[LoudFit]:
    rows = zip(gaussian_odds.tolist(), odds.tolist(), power.tolist(), sources, strict=True)
    return [LoudFit(*row) for row in rows if row[0] >= NOTABLE_ODDS]
