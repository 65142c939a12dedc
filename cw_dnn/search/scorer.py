"""What every statistic offers, so that one search and one benchmark can run them all."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.core.window import Windows
from cw_dnn.features.weights import ALIKE, exact_weights, weight_mismatch
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.motion import Motion, Sweep
from cw_dnn.lalio.states import states_for


@dataclass(frozen=True, eq=False)
class Setup:
    """A search, apart from its frequencies and the values in its SFTs."""

    timestamps: Timestamps
    region: Region
    ref_time_gps: float
    windows: Windows = field(default_factory=Windows)

    @cached_property
    def motion(self) -> Motion:
        return Motion(states_for(self.timestamps), self.timestamps, self.ref_time_gps)

    @cached_property
    def sweep(self) -> Sweep:
        return self.motion.sweep(self.region)

    def reach(self, white: Whitened, band: Band) -> slice:
        """Return the bins of a window in which a band's signals can be."""
        return white.columns(self.sweep.reach(band))

    def weights(self, log_noise: NDArray) -> NDArray[np.float64]:
        """Return the best weights for SFTs with that noise."""
        return exact_weights(log_noise - 2 * np.log(self.windows.gain))

    def size(self, band: Band) -> float:
        """Roughly how a network's work on a band grows. It is 1 for one detector over 1e6 s at low frequencies."""
        region, timestamps = self.region, self.timestamps
        sky = np.ptp(region.alpha_rad) * np.ptp(np.sin(region.delta_rad)) / (4 * np.pi)
        tracks = sky * (band.high_hz / 250) ** 2 * (1 + np.ptp(region.f1dot_hz_s) * timestamps.span_s / 1e-3)
        return float(timestamps.span_s / 1e6 * len(timestamps.detectors) * (1 + tracks))


class Scorer(Protocol):
    """A statistic made ready for the bands of one width in one rung, with fixed noise weights."""

    @property
    def identity(self) -> str:
        """Changes whenever the scores would."""

    @property
    def weight(self) -> NDArray:
        """Each SFT's."""

    def reweighted(self, weight: NDArray) -> Self:
        """Return the scorer for a band whose noise is unlike the rung's. This is quick, and gives no tail."""

    def bins(self, band: Band) -> range:
        """Return the SFT bins to read, as far as the files have them."""

    def tail(self, pool: Executor, progress: bool) -> Tail:
        """Return the distribution of the loudest score in Gaussian noise."""

    def calibration_s(self, band_s: float) -> float:
        """Predict the CPU time of measuring that, from the time of one band."""

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        """Turn candidates' coordinates into (freq, alpha, delta, f1dot, ...), with NaN for what is not estimated."""


class BandScorer(Scorer, Protocol):
    """One that takes a band's whitened and cleaned SFTs, and leaves what it rejects to be audited."""

    @property
    def fits_sources(self) -> bool:
        """Whether it lists its loud fits."""

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        """Score a band. Several threads call this at once."""


S = TypeVar("S", bound=Scorer)


def suited(scorer: S, weight: NDArray) -> S:
    """Return a scorer that loses next to nothing in noise with these weights: if it can, the one given."""
    same_sfts = np.array_equal(scorer.weight > 0, weight > 0)
    return scorer if same_sfts and weight_mismatch(scorer.weight, weight) < ALIKE else scorer.reweighted(weight)


class Statistic(Protocol):
    """A statistic bound to a setup. Building one refuses a setup that it cannot search."""

    name: str

    def needs(self, band: Band) -> range:
        """Return the SFT bins without which a band cannot be searched."""

    def cpu_s(self, band: Band) -> float:
        """Guess a band's CPU time to a factor of a few, from a formula."""

    def scorer(self, band: Band, weight: NDArray) -> Scorer:
        """Get ready for `band` and its neighbours. An SFT of zero weight is left out."""
