"""Running one statistic on the bands of one rung: whiten, clean, weigh, score and audit."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.outliers import without_outliers
from cw_dnn.features.weights import calibration_weights
from cw_dnn.features.whiten import Whitened, whiten
from cw_dnn.search.audit import Audit
from cw_dnn.search.cleaning import Cleaned, Doubt, LineCleaner
from cw_dnn.search.data import mostly_usable
from cw_dnn.search.judge import Judge
from cw_dnn.search.scorer import Scorer, Setup, Statistic, suited
from cw_dnn.search.status import Status

_REFERENCES = ("mean2F", "energy")  # which take the data as they are
_OWN_LINES = ("doublefft",)  # which fits lines over months itself
_NO_SCORES = Scores(np.empty(0), np.empty((0, 5)))

Scoring = Callable[[Scorer, Whitened], Scores]


class BandOutcome(NamedTuple):
    """One band's candidates, loudest first. A band that could not be searched has none."""

    band: Band
    status: Status
    scorer: Scorer  # with the band's weights
    raw: Spectra
    cleaned: Cleaned | None = None
    scores: Scores = _NO_SCORES
    doubts: Sequence[Doubt] = ()

    @property
    def trusted_score(self) -> float:
        """The loudest. A vetoed band detects nothing."""
        return self.scores.loudest if self.status is Status.OK else -np.inf


class RungScan:
    """Searches bands of one width within one rung, whose usual weights are `weight`. Threads may share one."""

    def __init__(self, setup: Setup, statistic: Statistic, band: Band, weight: NDArray) -> None:
        self.setup, self.statistic, self.scorer = setup, statistic, statistic.scorer(band, weight)
        self._band, self._judge, self._lock = band, Judge(setup, band, self.scorer), threading.Lock()
        self._cleaner = None if statistic.name in _REFERENCES + _OWN_LINES else LineCleaner(setup, band, self._judge)
        self._tails: dict[bytes, Tail] = {}

    def clean(self, raw: Spectra, band: Band) -> Cleaned:
        return self.clean_whitened(whiten(raw, self.setup.timestamps), band)

    def clean_whitened(self, white: Whitened, band: Band, crowd: NDArray | None = None) -> Cleaned:
        if not mostly_usable(white.usable):
            return Cleaned(white, Status.BAD_SFTS)
        if self._cleaner:
            return self._cleaner(white, band, crowd)
        return Cleaned(
            white if self.statistic.name in _REFERENCES else without_outliers(white, self.setup.windows.spread)
        )

    def scorer_for(self, white: Whitened, band: Band) -> Scorer:
        """Return the scorer whose weights follow a band's own noise."""
        return suited(self.scorer, self.setup.weights(white.log_noise(self.setup.reach(white, band))))

    def audit(self, cleaned: Cleaned, band: Band) -> Audit:
        return Audit(self.setup, self._judge, cleaned, band)

    def __call__(self, raw: Spectra, band: Band, scoring: Scoring | None = None) -> BandOutcome:
        """`scoring` takes the place of the scorer's own search of the whole band."""
        cleaned = self.clean(raw, band)
        if not cleaned.status.searched:
            return BandOutcome(band, cleaned.status, self.scorer, raw)
        white = cleaned.white
        scorer, audit = self.scorer_for(white, band), self.audit(cleaned, band)
        status, scores, doubts = audit(scorer, lambda each: scoring(each, white) if scoring else each(raw, white, band))
        return BandOutcome(band, status, scorer, raw, cleaned, scores, doubts)

    def own_pvalues(self, outcome: BandOutcome) -> NDArray[np.float64]:
        """Return the candidates' p-values if the band needs another tail than the rung's. NaN stands for the rung's."""
        weight = calibration_weights(outcome.scorer.weight, self.scorer.weight, self.setup.timestamps)
        if weight is self.scorer.weight or outcome.status is not Status.OK:
            return np.full(len(outcome.scores.score), np.nan)
        with self._lock, ThreadPoolExecutor(1) as pool:
            if (key := weight.tobytes()) not in self._tails:
                self._tails[key] = self.statistic.scorer(self._band, weight).tail(pool, False)
        return self._tails[key].pvalue(outcome.scores.score)
