"""Running one statistic over the bands of one rung."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import Whitened, noise_window, whiten
from cw_dnn.search.data import SearchData, mostly_usable
from cw_dnn.search.scorer import Statistic

T = TypeVar("T")
_BINS_WAITING = 2**23  # in all SFTs


class BandOutcome(NamedTuple):
    """One band's candidates, loudest first. A band that could not be searched has no `scores`."""

    band: Band
    left_out: NDArray[np.bool_]  # (sft,)
    scores: Scores | None
    pvalue: NDArray[np.float64]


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
    statistic: Statistic
    bands: list[Band]
    weight: NDArray
    pool: Executor
    threads: int
    progress: bool

    def __post_init__(self) -> None:
        self.scorer = self.statistic.scorer(self.bands[0], self.weight)

    def _score(self, band: Band, raw: Spectra) -> tuple[Band, Spectra, Whitened, Scores | None]:
        white = whiten(raw, self.data.files.timestamps.timebase_s)
        return (
            band,
            raw,
            white,
            self.scorer(raw, white, band) if white.usable[self.weight > 0].all() else None,
        )

    @property
    def _ahead(self) -> int:
        """How many bands may wait. doublefft's are large, and it shares each one among the threads itself."""
        if self.statistic.name != "doublefft":
            return 4 * self.threads
        window = noise_window(self.scorer.bins(self.bands[-1]), self.data.files.timestamps.timebase_s)
        return min(self.threads - 1, _BINS_WAITING // (len(self.weight) * len(window)))

    def __iter__(self) -> Iterator[BandOutcome]:
        tail, reduced, reduced_to = self.scorer.tail(self.pool, self.progress), self.scorer, self.weight > 0
        jobs = zip(self.bands, self.data.read([self.scorer.bins(band) for band in self.bands]), strict=True)
        for band, raw, white, scores in in_order(self.pool, self._score, jobs, self._ahead):
            usable = white.usable & (self.weight > 0)
            if scores is not None:
                yield BandOutcome(band, ~usable, scores, tail.pvalue(scores.score))
            elif not mostly_usable(usable):
                yield BandOutcome(band, ~usable, None, np.empty(0))
            else:  # SFTs that are bad only here change the noise distribution, which needs its own tail
                if not np.array_equal(reduced_to, usable):
                    reduced, reduced_to = self.statistic.scorer(band, self.weight * usable), usable
                scores = reduced(raw, white, band)
                yield BandOutcome(band, ~usable, scores, reduced.tail(self.pool, self.progress).pvalue(scores.score))
