"""Running one statistic on the bands of one rung: whiten, clean, weigh, score and audit."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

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
from cw_dnn.search.doublefft import ROW, GridScorer
from cw_dnn.search.judge import Judge
from cw_dnn.search.scorer import BandScorer, Scorer, Setup, Statistic, suited
from cw_dnn.search.status import Status

_REFERENCES = ("mean2F", "energy")  # which take the data as they are
_OWN_LINES = ("doublefft",)  # which fits lines over months itself
_NO_SCORES = Scores(np.empty(0), np.empty((0, 5)))

Scoring = Callable[[BandScorer, Whitened], Scores]


class BandData(Protocol):
    """What a statistic was given, once it was cleaned."""

    @property
    def white(self) -> Whitened: ...

    @property
    def lines(self) -> int:
        """How many were taken out."""


class BandOutcome(NamedTuple):
    """One band's candidates, loudest first. A band that could not be searched has none."""

    band: Band
    status: Status
    scorer: Scorer  # with the band's weights
    raw: Spectra  # without any sources that were subtracted from the SFTs
    cleaned: BandData | None = None
    scores: Scores = _NO_SCORES
    doubts: Sequence[Doubt] = ()

    @property
    def trusted_score(self) -> float:
        """The loudest. A vetoed band detects nothing."""
        return self.scores.loudest if self.status is Status.OK else -np.inf


class Scan:
    """Searches bands of one width within one rung, whose usual weights are `weight`. Threads may share one."""

    def __init__(self, setup: Setup, statistic: Statistic, band: Band, weight: NDArray) -> None:
        self.setup, self.statistic, self.scorer = setup, statistic, statistic.scorer(band, weight)
        self._band, self._lock = band, threading.Lock()
        self._tails: dict[bytes, Tail] = {}

    def piece(self, raw: Spectra, band: Band, piece: slice) -> NDArray:
        """Return the rows that some of the parts of a band's search give, if it has parts."""
        raise NotImplementedError

    def outcome(self, raw: Spectra, band: Band, found: NDArray | None = None) -> BandOutcome:
        """Search a band, or finish a search from the rows of all of its pieces."""
        raise NotImplementedError

    def _calibrated(self, weight: NDArray) -> Scorer:
        return self.statistic.scorer(self._band, weight)

    def own_pvalues(self, outcome: BandOutcome) -> NDArray[np.float64]:
        """Return the candidates' p-values if the band needs another tail than the rung's. NaN stands for the rung's."""
        weight = calibration_weights(outcome.scorer.weight, self.scorer.weight, self.setup.timestamps)
        if weight is self.scorer.weight or outcome.status is not Status.OK:
            return np.full(len(outcome.scores.score), np.nan)
        with self._lock, ThreadPoolExecutor(1) as pool:
            if (key := weight.tobytes()) not in self._tails:
                self._tails[key] = self._calibrated(weight).tail(pool, False)
        return self._tails[key].pvalue(outcome.scores.score)


class RungScan(Scan):
    """For a `BandScorer`."""

    scorer: BandScorer

    def __init__(self, setup: Setup, statistic: Statistic, band: Band, weight: NDArray) -> None:
        super().__init__(setup, statistic, band, weight)
        self._judge = Judge(setup, band, self.scorer)
        self._cleaner = None if statistic.name in _REFERENCES + _OWN_LINES else LineCleaner(setup, band, self._judge)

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

    def scorer_for(self, white: Whitened, band: Band) -> BandScorer:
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

    def piece(self, raw: Spectra, band: Band, piece: slice) -> NDArray:
        """Return the rows that doublefft finds in some tiles of the sky."""
        cleaned = self.clean(raw, band)
        if not cleaned.status.searched:
            return np.empty((0, ROW))
        scorer = self.scorer_for(cleaned.white, band)
        assert isinstance(scorer, GridScorer)
        return scorer.rows(cleaned.white, band, piece)

    def outcome(self, raw: Spectra, band: Band, found: NDArray | None = None) -> BandOutcome:
        return self(raw, band, None if found is None else lambda scorer, _: scorer.joined(found))  # type: ignore[attr-defined]
