"""What every statistic offers, so that one search and one benchmark can run them all."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from numpy.typing import NDArray

from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.motion import Motion, Sweep
from cw_dnn.lalio.states import states_for


@dataclass(frozen=True, eq=False)
class Setup:
    """A search, apart from its frequencies and the values in its SFTs."""

    timestamps: Timestamps
    region: Region
    ref_time_gps: float

    @cached_property
    def motion(self) -> Motion:
        return Motion(states_for(self.timestamps), self.timestamps, self.ref_time_gps)

    @cached_property
    def sweep(self) -> Sweep:
        return self.motion.sweep(self.region)


class Scorer(Protocol):
    """A statistic made ready for the bands of one width in one rung, with fixed noise weights."""

    identity: str  # changes whenever the scores would

    def bins(self, band: Band) -> range:
        """Return the SFT bins to read, as far as the files have them."""

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        """Score a band. Several threads call this at once."""

    def tail(self, pool: Executor, progress: bool) -> Tail:
        """Return the distribution of the loudest score in Gaussian noise."""

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        """Turn candidates' coordinates into (freq, alpha, delta, f1dot, ...), with NaN for what is not estimated."""


class Statistic(Protocol):
    """A statistic bound to a setup. Building one refuses a setup that it cannot search."""

    name: str

    def needs(self, band: Band) -> range:
        """Return the SFT bins without which a band cannot be searched."""

    def scorer(self, band: Band, weight: NDArray) -> Scorer:
        """Get ready for `band` and its neighbours. An SFT of zero weight is left out."""
