"""The cascade as a statistic on SFTs."""

from concurrent.futures import Executor
from dataclasses import dataclass

from numpy.typing import NDArray

from cw_dnn.calibration.cascade import calibration_s, measure_tails
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.observation import SPAN_LIMITS_S
from cw_dnn.core.region import Band
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.plan import MAX_F1DOT_HZ_S, MAX_SWEEP_HZ, BandGeometry
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.weights import digest
from cw_dnn.search.planned import PlannedScorer
from cw_dnn.search.scorer import Setup
from cw_dnn.statistics.cascade import CascadeStatistic

MOST_EFFORT = 10.0  # over a few days, more gains nothing


class CascadeScorer(PlannedScorer):
    statistic: CascadeStatistic

    def __init__(self, network: Cascade, geometry: BandGeometry, effort: float) -> None:
        super().__init__(CascadeStatistic(network, geometry, effort), f"{digest(network)}, effort {effort:g}")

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

    def holds(self, band: Band) -> bool:
        """Say whether a band is within the fit's phase model, and narrow enough for its atoms."""
        setup = self.setup
        steepest = MAX_F1DOT_HZ_S * max(SPAN_LIMITS_S[1] / setup.timestamps.span_s, 1) ** 3
        narrow = len(self.needs(band)) <= MAX_SWEEP_HZ * setup.timestamps.timebase_s
        return narrow and max(map(abs, setup.region.f1dot_hz_s)) <= steepest

    def cpu_s(self, band: Band) -> float:
        return 0.008 + 0.11 * self.setup.size(band) * self.effort**0.7

    def scorer(self, band: Band, weight: NDArray) -> CascadeScorer:
        setup = self.setup
        geometry = BandGeometry.of(setup.motion, setup.region, band, weight, self.network.settings)
        return CascadeScorer(self.network, geometry, self.effort)
