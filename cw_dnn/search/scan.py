"""Running tracknet over the bands of one rung."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.calibrate import calibrate
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import Whitened, whiten
from cw_dnn.geometry.plan import Plan, rung_of
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.search.data import SearchData, mostly_usable
from cw_dnn.statistics.tracknet import Scores, TrackNetStatistic

T = TypeVar("T")


class BandOutcome(NamedTuple):
    """One band's candidates, loudest first. A band that could not be searched has no `scores`."""

    band: Band
    left_out: NDArray[np.bool_]  # (sft,)
    scores: Scores | None
    pvalue: NDArray[np.float64]


class BandScorer:
    """From SFT bins to scores, for the bands that share a plan."""

    def __init__(self, network: TrackNet, plan: Plan) -> None:
        self.plan, self.statistic = plan, TrackNetStatistic(network, plan)
        self._rebuild = Rebuilder(plan.timeline.sampling)

    def bins(self, band: Band) -> range:
        first = self.plan.first_bin(band)
        return range(first, first + self.plan.timeline.sampling.bins)

    def __call__(self, white: Whitened, band: Band) -> Scores:
        return self.statistic(self._rebuild(white.spectra, self.plan.first_bin(band)), band)


def in_order(pool: Executor, function: Callable[..., T], jobs: Iterable[tuple], ahead: int) -> Iterator[T]:
    """Like `pool.map`, but take only `ahead` jobs in advance, so that their data need not all be in memory."""
    running: deque[Future[T]] = deque()
    for job in jobs:
        running.append(pool.submit(function, *job))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@dataclass(eq=False)
class RungScan:
    """Searches bands of one width within one rung."""

    data: SearchData
    network: TrackNet
    bands: list[Band]
    pool: Executor
    threads: int
    progress: bool

    def __post_init__(self) -> None:
        self.weight = self.data.weights(rung_of(self.bands[0]))
        self.scorer = self._scorer(self.weight)

    def _scorer(self, weight: NDArray) -> BandScorer:
        plan = Plan.build(self.data.motion, self.data.region, self.bands[0], weight, self.network.settings)
        return BandScorer(self.network, plan)

    def _score(self, band: Band, spectra: Spectra) -> tuple[Band, Whitened, Scores | None]:
        white = whiten(spectra, self.data.sweep.timebase_s)
        return band, white, self.scorer(white, band) if white.usable[self.weight > 0].all() else None

    def __iter__(self) -> Iterator[BandOutcome]:
        tail, reduced = calibrate(self.scorer.statistic, self.pool, self.progress), None
        jobs = zip(self.bands, self.data.read([self.scorer.bins(band) for band in self.bands]), strict=True)
        for band, white, scores in in_order(self.pool, self._score, jobs, 4 * self.threads):
            usable = white.usable & (self.weight > 0)
            if scores is not None:
                yield BandOutcome(band, ~usable, scores, tail.pvalue(scores.score))
            elif not mostly_usable(usable):
                yield BandOutcome(band, ~usable, None, np.empty(0))
            else:  # SFTs that are bad only here change the noise distribution, which needs its own tail
                if reduced is None or not np.array_equal(reduced.plan.timeline.sampling.weight > 0, usable):
                    reduced = self._scorer(self.weight * usable)
                scores = reduced(white, band)
                yield BandOutcome(band, ~usable, scores, calibrate(reduced.statistic, self.pool, self.progress).pvalue(scores.score))
