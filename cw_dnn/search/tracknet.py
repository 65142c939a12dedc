"""tracknet as a statistic on SFTs."""

from concurrent.futures import Executor
from dataclasses import dataclass

from numpy.typing import NDArray

from cw_dnn.calibration.tail import Tail
from cw_dnn.calibration.tracknet import measure_tail
from cw_dnn.core.region import Band
from cw_dnn.geometry.physical import nearest_sources
from cw_dnn.geometry.plan import Plan
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.networks.weights import digest
from cw_dnn.search.planned import PlannedScorer
from cw_dnn.search.scorer import Setup
from cw_dnn.statistics.tracknet import TrackNetStatistic


class TrackNetScorer(PlannedScorer):
    statistic: TrackNetStatistic

    def __init__(self, network: TrackNet, plan: Plan) -> None:
        super().__init__(TrackNetStatistic(network, plan), digest(network))

    def tail(self, pool: Executor, progress: bool) -> Tail:
        return self._stored(lambda: [measure_tail(self.statistic, pool, progress)])[0]

    def calibration_s(self, band_s: float) -> float:
        return 10 + 200 * band_s

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        return nearest_sources(self.statistic.plan, coordinates, bands)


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
