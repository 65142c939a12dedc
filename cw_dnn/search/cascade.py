"""The cascade as a statistic on SFTs."""

from concurrent.futures import Executor
from dataclasses import dataclass

from numpy.typing import NDArray

from cw_dnn.calibration.cascade import calibration_s, measure_tails
from cw_dnn.calibration.stored import stored_tails
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.plan import Plan
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.weights import digest
from cw_dnn.search.scorer import Setup
from cw_dnn.statistics.cascade import CascadeStatistic

EFFORT_LIMITS = (0.01, 10.0)


class CascadeScorer:
    def __init__(self, network: Cascade, plan: Plan, effort: float) -> None:
        self.plan, self.statistic = plan, CascadeStatistic(network, plan)
        self.identity = f"{digest(network)}, effort {effort:g}"
        self.rebuild = Rebuilder(plan.timeline.sampling)

    def bins(self, band: Band) -> range:
        return self.plan.bins(band)

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        return self.statistic(self.rebuild(white.spectra, self.plan.first_bin(band)), band)

    def tails(self, pool: Executor, progress: bool) -> list[Tail]:
        """Return the tail of the score, then those of its two baselines."""
        plan = self.plan
        return stored_tails(
            (self.identity, self.statistic.plain, plan.region, plan.typical_band, plan.motion.ref_time_gps),
            plan.motion.timestamps,
            plan.timeline.sampling.weight,
            lambda: measure_tails(self.statistic, pool, progress),
        )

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
