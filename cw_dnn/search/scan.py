"""Running one statistic on the bands of one rung."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import Whitened, whiten
from cw_dnn.search.cleaning import Cleaned, LineCleaner
from cw_dnn.search.data import mostly_usable
from cw_dnn.search.doublefft import GridScorer
from cw_dnn.search.scorer import Scorer, Setup, Statistic
from cw_dnn.search.status import Status

_UNCLEANED = ("mean2F", "energy", "doublefft")  # two are references, and doublefft fits lines over months itself


class Searcher:
    """A scorer, and the cleaning that its bands get first."""

    def __init__(self, setup: Setup, statistic: Statistic, band: Band, weight: NDArray) -> None:
        self.setup, self.weight, self.scorer = setup, weight, statistic.scorer(band, weight)
        self._cleaner = None if statistic.name in _UNCLEANED else LineCleaner(setup, band, weight, self.scorer)

    def clean(self, white: Whitened, band: Band) -> Cleaned:
        return self._cleaner(white, band) if self._cleaner else Cleaned.untouched(white)

    def loudest(self, raw: Spectra, band: Band) -> float:
        """Score a band in which all SFTs are usable. A vetoed one detects nothing."""
        cleaned = self.clean(whiten(raw, self.setup.timestamps.timebase_s), band)
        if cleaned.status is not Status.OK:
            return -np.inf
        return float(self.scorer(raw, cleaned.white, band).score.max(initial=-np.inf))


class BandOutcome(NamedTuple):
    """One band's candidates, loudest first. A band that could not be searched has none."""

    band: Band
    status: Status
    searcher: Searcher
    raw: Spectra
    cleaned: Cleaned
    scores: Scores


class RungScan:
    """Searches bands of one width within one rung. Threads may share one."""

    def __init__(self, setup: Setup, statistic: Statistic, band: Band, weight: NDArray) -> None:
        self.setup, self.statistic = setup, statistic
        self.usual = self._reduced = Searcher(setup, statistic, band, weight)
        self._lock = threading.Lock()

    @property
    def scorer(self) -> Scorer:
        return self.usual.scorer

    def _searcher(self, band: Band, usable: NDArray[np.bool_]) -> Searcher:
        """SFTs that are bad only in some bands change the noise distribution there."""
        if np.array_equal(usable, self.usual.weight > 0):
            return self.usual
        with self._lock:
            if not np.array_equal(usable, self._reduced.weight > 0):
                self._reduced = Searcher(self.setup, self.statistic, band, self.usual.weight * usable)
            return self._reduced

    def __call__(
        self, raw: Spectra, band: Band, piece: slice = slice(None), found: NDArray | None = None
    ) -> BandOutcome:
        """For doublefft, search only a `piece` of the sky's tiles, or sum up what the pieces have `found`."""
        cleaned = Cleaned.untouched(whiten(raw, self.setup.timestamps.timebase_s))
        usable = cleaned.white.usable & (self.usual.weight > 0)
        if not mostly_usable(usable):
            return BandOutcome(band, Status.BAD_SFTS, self.usual, raw, cleaned, Scores(np.empty(0), np.empty((0, 5))))
        searcher = self._searcher(band, usable)
        cleaned, scorer = searcher.clean(cleaned.white, band), searcher.scorer
        if isinstance(scorer, GridScorer) and found is not None:
            scores = scorer.joined(found)
        elif isinstance(scorer, GridScorer):
            scores = scorer(raw, cleaned.white, band, piece)
        else:
            scores = scorer(raw, cleaned.white, band)
        return BandOutcome(band, cleaned.status, searcher, raw, cleaned, scores)

    def own_pvalues(self, outcome: BandOutcome) -> NDArray[np.float64]:
        """Return the candidates' p-values if the band needs a tail of its own. NaN stands for the rung's."""
        if outcome.searcher is self.usual:
            return np.full(len(outcome.scores.score), np.nan)
        with self._lock, ThreadPoolExecutor(1) as pool:
            return outcome.searcher.scorer.tail(pool, False).pvalue(outcome.scores.score)
