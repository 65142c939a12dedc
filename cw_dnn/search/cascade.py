"""The cascade as a statistic on SFTs."""

from concurrent.futures import Executor
from dataclasses import dataclass

from numpy.typing import NDArray

from cw_dnn.calibration.cascade import calibration_s, measure_tails
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.plan import Plan
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.weights import digest
from cw_dnn.search.planned import PlannedScorer
from cw_dnn.search.scorer import Setup
from cw_dnn.statistics.cascade import CascadeStatistic

MOST_EFFORT = 10.0  # over a few days, more gains nothing


class CascadeScorer(PlannedScorer):
    statistic: CascadeStatistic

    def __init__(self, network: Cascade, plan: Plan, effort: float) -> None:
        super().__init__(plan, f"{digest(network)}, effort {effort:g}")
        self.statistic = CascadeStatistic(network, plan)

    def near(self, samples: NDArray, band: Band, sources: Sources) -> Scores:
        """Search only around some sources. There, it finds what a search of the whole band does."""
        statistic = self.statistic
        fits = statistic.near(statistic.gated(samples, band), self.plan.templates(sources, band))
        return statistic.ranked(statistic.separate(fits))

    def tails(self, pool: Executor, progress: bool) -> list[Tail]:
        """Return the tail of the score, then those of its two baselines."""
        return self._stored(lambda: measure_tails(self.statistic, pool, progress))

    def tail(self, pool: Executor, progress: bool) -> Tail:
        return self.tails(pool, progress)[0]

    def calibration_s(self, band_s: float) -> float:
        return calibration_s(self.statistic)

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        return coordinates[:, :4]


@dataclass(eq=False)
class CascadeSearch:
    setup: Setup
    network: Cascade
    effort: float = 1.0
    name: str = "cascade"

    def needs(self, band: Band) -> range:
        return self.setup.sweep.bins(band)

    def cpu_s(self, band: Band) -> float:
        return 0.005 + 0.15 * self.setup.size(band) * self.effort**0.7

    def scorer(self, band: Band, weight: NDArray) -> CascadeScorer:
        setup = self.setup
        settings = self.network.settings.scaled(self.effort, setup.timestamps)
        return CascadeScorer(self.network, Plan.build(setup.motion, setup.region, band, weight, settings), self.effort)
