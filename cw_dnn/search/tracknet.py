"""tracknet as a statistic on SFTs."""

from concurrent.futures import Executor
from dataclasses import dataclass

from numpy.typing import NDArray

from cw_dnn.calibration.stored import stored_tail
from cw_dnn.calibration.tail import Tail
from cw_dnn.calibration.tracknet import measure_tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.physical import nearest_sources
from cw_dnn.geometry.plan import Plan
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.networks.weights import digest
from cw_dnn.search.scorer import Setup
from cw_dnn.statistics.tracknet import TrackNetStatistic


class TrackNetScorer:
    def __init__(self, network: TrackNet, plan: Plan) -> None:
        self.plan, self.statistic, self.identity = plan, TrackNetStatistic(network, plan), digest(network)
        self._rebuild = Rebuilder(plan.timeline.sampling)

    def bins(self, band: Band) -> range:
        return self.plan.bins(band)

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        return self.statistic(self._rebuild(white.spectra, self.plan.first_bin(band)), band)

    def tail(self, pool: Executor, progress: bool) -> Tail:
        plan = self.plan
        return stored_tail(
            (self.identity, self.statistic.plain, plan.region, plan.typical_band, plan.motion.ref_time_gps),
            plan.motion.timestamps,
            plan.timeline.sampling.weight,
            lambda: measure_tail(self.statistic, pool, progress),
        )

    def calibration_s(self, band_s: float) -> float:
        return 10 + 200 * band_s

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        return nearest_sources(self.plan, coordinates, bands)


@dataclass(eq=False)
class TrackNetSearch:
    setup: Setup
    network: TrackNet
    name: str = "tracknet"

    def needs(self, band: Band) -> range:
        return self.setup.sweep.bins(band)

    def cpu_s(self, band: Band) -> float:
        return 0.005 + 0.02 * self.setup.size(band)

    def scorer(self, band: Band, weight: NDArray) -> TrackNetScorer:
        plan = Plan.build(self.setup.motion, self.setup.region, band, weight, self.network.settings)
        return TrackNetScorer(self.network, plan)
