"""What tracknet's layers pass to one another on either path, and what every statistic returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CODES_PER_UNIT = 8  # the CPU path stores compressed power in eighths, up to 255 of them
PRIOR_ENERGY = 40.0  # half the squared signal-to-noise ratio for which the block layer is optimal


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


class Scores(NamedTuple):
    """One band's candidates, loudest first. Each statistic has its own coordinates, five or more."""

    score: NDArray[np.float64]
    coordinates: NDArray[np.float64]  # (candidate, coordinate)
