"""What the scorers of tracknet and the cascade share."""

import copy
from collections.abc import Callable
from typing import Self

from numpy.typing import NDArray

from cw_dnn.calibration.stored import stored_tails
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries, Spectra
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.plan import BandGeometry
from cw_dnn.statistics.cascade import CascadeStatistic
from cw_dnn.statistics.tracknet import TrackNetStatistic


class PlannedScorer:
    fits_sources = True

    def __init__(self, statistic: CascadeStatistic | TrackNetStatistic, identity: str) -> None:
        self.statistic, self.identity = statistic, identity
        self._rebuild = Rebuilder(self.plan.timeline.sampling)

    @property
    def plan(self) -> BandGeometry:
        return self.statistic.plan

    @property
    def weight(self) -> NDArray:
        return self.plan.timeline.sampling.weight

    def reweighted(self, weight: NDArray) -> Self:
        other = copy.copy(self)
        other.statistic = self.statistic.reweighted(weight)
        other._rebuild = self._rebuild.reweighted(weight)
        return other

    def bins(self, band: Band) -> range:
        return self.plan.bins(band)

    def series(self, white: Spectra, band: Band) -> BandSeries:
        return self._rebuild(white, self.plan.first_bin(band))

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        return self.statistic(self.series(white.spectra, band), band)

    def _stored(self, measure: Callable[[], list[Tail]]) -> list[Tail]:
        plan = self.plan
        search = self.identity, str(self.statistic.device), plan.region, plan.typical_band, plan.motion.ref_time_gps
        return stored_tails(search, plan.motion.timestamps, plan.timeline.sampling.weight, measure)
