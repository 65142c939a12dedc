"""One band's data, whitened and cleaned."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.engine import Engine, Stages
from cw_dnn.band.setup import Setup
from cw_dnn.band.status import Doubt, Status
from cw_dnn.conditioning.fine_lines import steady_energies
from cw_dnn.conditioning.outliers import without_outliers
from cw_dnn.conditioning.whiten import Whitened, whiten
from cw_dnn.data.records import Doppler
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries, Spectra
from cw_dnn.engine.atoms import Colour
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.schedule import Schedule

_BRIEF_S = 6 * 3600.0  # a shorter transient could be taken for a glitch, so a search for one takes out none
BEYOND_REMAINS = 30.0  # log-odds that the remains of a subtracted line never reach


def mostly_usable(usable: NDArray[np.bool_]) -> bool:
    return 2 * usable.sum() > len(usable)


class Conditioned:
    """As it is here, it has had no lines removed."""

    status = Status.OK  # any other means that no candidate can be trusted

    def __init__(self, setup: Setup, raw: Spectra, white: Whitened, band: Band) -> None:
        self.setup, self.raw, self.white, self.band = setup, raw, white, band
        self.reach = white.columns(setup.sweep.reach(band))  # the bins in which the band's signals can be

    def weight_in(self, bins: slice) -> NDArray[np.float64]:
        """Return each SFT's weight for a source in some bins."""
        return self.setup.weights(self.white.log_noise(bins))

    @property
    def weight(self) -> NDArray[np.float64]:
        return self.setup.weights(self.white.log_noise(self.reach))

    @property
    def lines(self) -> int:
        """How many separate places in frequency and detector were cleaned."""
        return 0

    @property
    def hides_sources(self) -> bool:
        """Whether the cleaning can hide a source however loud it is, and leave its band ok."""
        return False

    def doubts(self, explained: Callable[[slice], float]) -> list[Doubt]:
        """Return what was taken out of the band's reach and could be a source, beyond an energy `explained` there."""
        return []


class EngineData(Conditioned):
    """With the time series that the engine searches. Its subclasses remove the lines."""

    series_with_lines: BandSeries | None = None  # if what was removed may hold sources
    kept: NDArray[np.float64] | float = 1.0  # see `Colour`

    def __init__(self, engine: Engine, raw: Spectra, whitened: Whitened, band: Band) -> None:
        transient = engine.setup.region.transient
        is_gated = not transient or transient.duration_s[0] >= _BRIEF_S
        white = without_outliers(whitened, engine.setup.windows.spread) if is_gated else whitened
        super().__init__(engine.setup, raw, white, band)
        self.engine, self.with_lines = engine, self.white
        self.removed = np.zeros(whitened.log_shape.shape)  # (detector, bin): the energy of lines taken out unasked

    def holding(self, raw: Spectra) -> Self:
        """Condition the same band afresh, from other values."""
        return type(self)(self.engine, raw, whiten(raw, self.setup.timestamps), self.band)

    @cached_property
    def stages(self) -> Stages:
        return self.engine.stages.suited(self.weight)

    def series_of(self, white: Whitened) -> BandSeries:
        return self.stages.rebuild(white.spectra, self.engine.bins(self.band).start)

    @cached_property
    def series(self) -> BandSeries:
        return self.series_of(self.white)

    @property
    def log_shape(self) -> NDArray[np.float64]:
        """(detector, bin): the log of the noise, which is as if far greater where a detector is blanked."""
        return self.white.log_shape

    def bound(self, schedule: Schedule, series: BandSeries) -> Hierarchy:
        """Bind a schedule to the series with lines, or to that without."""
        shape, kept = (self.log_shape, self.kept) if series is self.series else (self.with_lines.log_shape, 1.0)
        shape = shape - self.white.log_shape[:, self.reach].mean(1, keepdims=True)
        sfts = np.maximum(np.bincount(self.setup.timestamps.detector_index, self.white.usable), 1)
        columns = np.array(self.engine.bins(self.band)) - self.raw.first_bin
        gain, removed = (
            each.take(columns, 1, mode="clip") for each in (np.exp(-shape / 2), self.removed / sfts[:, None])
        )
        return Hierarchy(schedule, series, Colour(gain, np.broadcast_to(kept, gain.shape), removed))

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return self.bound(self.stages.schedule, self.series)

    def _in_window(self, by_series_bin: NDArray) -> NDArray[np.float64]:
        index = np.arange(self.white.width) + self.raw.first_bin - self.engine.bins(self.band).start
        return by_series_bin.take(index, 1, mode="clip") * ((index >= 0) & (index < by_series_bin.shape[1]))

    def tones_in(self, series: BandSeries) -> NDArray[np.float64]:
        """Return (detector, bin): the energy of the strongest pure tone."""
        return self._in_window(steady_energies(series.samples, self.stages.sampling))

    def removed_lines(self) -> list[tuple[int, slice, float]]:
        """Return the detector, the bins and the energy of each line that was taken out."""
        return []

    @property
    def lines(self) -> int:
        return len(self.removed_lines())

    def leads(self) -> list[NDArray]:
        """Return the coordinates of sources that the cleaning came upon."""
        return []

    def may_be_line(self, source: Doppler, bins: slice, odds: float) -> bool:
        """Say whether a line that is still in some bins explains a fit as well as its source does."""
        return False

    def is_deaf(self, detector: NDArray[np.int64], column: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Say where a loud source may have been taken out with a line, so that its absence shows nothing."""
        return np.zeros(len(column), bool)

    def is_near_line(
        self, detector: NDArray[np.int64], column: NDArray[np.int64], energy: float = 0.0
    ) -> NDArray[np.bool_]:
        """Say where a line that was taken out unasked, and has more than some energy in a bin, may have strayed."""
        return np.zeros(len(column), bool)

    def tone_energy(self, stays: NDArray) -> float:
        """Return what steady tones could lend to a track that `stays` in each bin for that share of the time."""
        return -math.inf
