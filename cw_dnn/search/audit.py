"""The rule that a band is ok and quiet only if nothing loud in it is unexplained.

Something loud is explained if it is accepted as a source of this band or another, or shown to be instrumental.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import CLEAR_ODDS, LOUD_ODDS, NOTABLE_ODDS, LoudFit, Scores
from cw_dnn.core.region import Band
from cw_dnn.features.narrowband import overlap, widened
from cw_dnn.features.weights import weight_mismatch
from cw_dnn.search.along_track import along_track
from cw_dnn.search.cleaning import Cleaned, Doubt
from cw_dnn.search.judge import Judge
from cw_dnn.search.scorer import BandScorer, Setup
from cw_dnn.search.status import Status, gravest

ALIAS_RATIO = 2.0  # how much louder than its best accepted fit another view of the same source may be
_UNLIKE = 0.01  # a mismatch of weights for which the head might reject a loud source
_FOUND = LOUD_ODDS / 2  # the least log-odds of a loud fit that is accepted
_MOST_LOOKS = 3
OUTWEIGHS = 30.0  # log-odds from which a detection stands beside something unexplained; no line's remains reach them
_REMAINS = 0.05  # the most of a subtracted line's energy that is left, if its amplitude drifts by 20%
_UNSURE = 3.0  # how far the F of a source that is off the model may mislead, in units of its misfit

Look = Callable[[BandScorer], Scores]  # searches the band's cleaned data


class Verdict(NamedTuple):
    status: Status
    scores: Scores
    doubts: list[Doubt]  # an ok band has them only beside a clear detection


class Audit:
    """Settles the status of one band."""

    def __init__(self, setup: Setup, judge: Judge, cleaned: Cleaned, band: Band) -> None:
        self.setup, self.judge, self.cleaned, self.band = setup, judge, cleaned, band

    def _bins(self, fit: LoudFit) -> slice:
        """Return the bins around a fit's mean frequency at the detector."""
        seen_hz = float(self.setup.motion.mean_hz(fit.source[None])[0])
        return widened(self.cleaned.white.columns(Band(seen_hz, seen_hz)), 1)

    def _weights(self, bins: slice) -> NDArray:
        return self.setup.weights(self.cleaned.log_noise(bins))

    def _is_inside(self, fit: LoudFit) -> bool:
        return self.band.low_hz <= fit.source[0] <= self.band.high_hz

    def is_line(self, fit: LoudFit) -> bool:
        """Say whether a disturbance, or what is left of one, explains a fit as well as its source does."""
        bins = self._bins(fit)
        leave_remains = (each.feature for each in self.cleaned.removed if _REMAINS * each.feature.energy > LOUD_ODDS)
        if fit.odds < OUTWEIGHS and any(overlap(bins, feature.bins, 1) for feature in leave_remains):
            return True
        if not fit.power:  # only a coherent fit can tell
            return False
        return along_track(self.setup, self.cleaned.white, fit.source, self._weights(bins)).favours_line

    @staticmethod
    def _rejected(scores: Scores) -> list[LoudFit]:
        """Return the fits that are not accepted, and are too loud to be aliases or remains of one that is."""
        loudest = max((fit.gaussian_odds for fit in scores.loud if fit.odds >= _FOUND and fit.accepted), default=0.0)
        louder = (fit for fit in scores.loud if not fit.accepted and fit.gaussian_odds > ALIAS_RATIO * loudest)
        return sorted(louder, key=lambda fit: -fit.gaussian_odds)

    def _places_of_other_noise(self, scores: Scores) -> Iterator[slice]:
        """Yield the bins in which the band's weights may have cost a source its place."""
        yield from map(self._bins, self._rejected(scores))
        reach = self.setup.reach(self.cleaned.white, self.band)
        blanked = (widened(each.feature.bins, 1) for each in self.cleaned.removed if each.blanks)
        yield from (bins for bins in blanked if overlap(bins, reach))

    def _looked_again(self, scorer: BandScorer, scores: Scores, look: Look) -> Scores:
        """Search with the weights of single places: on the flank of a bump, or where one detector is blanked."""
        tried = [scorer.weight]
        for bins in list(self._places_of_other_noise(scores)):
            weight = self._weights(bins)
            if len(tried) > _MOST_LOOKS or any(weight_mismatch(weight, each) < _UNLIKE for each in tried):
                continue
            tried.append(weight)
            again = look(scorer.reweighted(weight))
            there = [fit for fit in again.loud if weight_mismatch(self._weights(self._bins(fit)), weight) < _UNLIKE]
            own_odds = max((fit.odds for fit in there if fit.accepted), default=-np.inf)
            best = max(again.loud, key=lambda fit: fit.odds, default=None)
            if best and best.odds == own_odds > LOUD_ODDS and again.loudest > scores.loudest:
                elsewhere = [fit for fit in scores.loud if not overlap(self._bins(fit), self._bins(best), 2)]
                scores = again._replace(loud=[*there, *elsewhere])
            else:
                scores = scores._replace(loud=[*scores.loud, *(fit for fit in there if not fit.accepted)])
        return scores

    def _doubt(self, fit: LoudFit) -> Doubt | None:
        """Return None if a source of another band accounts for a rejected fit."""
        bins = self._bins(fit)
        account = self.judge(self.cleaned.white, self.band, bins, self._weights(bins)) if self.judge.able else None
        if not account or account.fit.gaussian_odds < _FOUND:
            return Doubt(Status.REJECTED, bins, fit.source)
        best = account.fit
        if not (account.complete and best.accepted) or self._is_inside(best):
            return Doubt(Status.REJECTED, bins, best.source if best.power > fit.power else fit.source)
        # The fit in this band is ruled out if the other is far better, and by more than what that one leaves.
        doubt = LOUD_ODDS + (0 if account.along.on_model else _UNSURE * account.along.misfit)
        return Doubt(Status.EDGE, bins, fit.source) if best.power < fit.power + doubt else None

    def _overlooked(self, scorer: BandScorer, scores: Scores) -> list[Doubt]:
        """Return the loud sources that the cleaner left in this band, if the statistic has found none."""
        if not scorer.fits_sources or any(fit.odds >= _FOUND for fit in scores.loud):
            return []
        fits = (account.fit for account in self.cleaned.sources if account.fit.gaussian_odds >= CLEAR_ODDS)
        return [Doubt(Status.REJECTED, self._bins(fit), fit.source) for fit in fits if self._is_inside(fit)]

    def __call__(self, scorer: BandScorer, look: Look) -> Verdict:
        scores, doubts = look(scorer), list(self.cleaned.doubts)
        if self.cleaned.status is not Status.OK:
            return Verdict(self.cleaned.status, scores, doubts)
        scores = self._looked_again(scorer, scores, look)
        best = max(scores.loud, key=lambda fit: fit.odds, default=None)
        if best and best.odds > NOTABLE_ODDS and best.accepted and self.is_line(best):
            return Verdict(Status.AMBIGUOUS, scores, [*doubts, Doubt(Status.AMBIGUOUS, self._bins(best), best.source)])
        judged: list[slice] = []
        for fit in self._rejected(scores):
            if not any(overlap(self._bins(fit), bins) for bins in judged):
                judged.append(self._bins(fit))
                doubts += filter(None, [self._doubt(fit)])
        doubts = doubts or self._overlooked(scorer, scores)
        clear = [self._bins(fit) for fit in scores.loud if fit.odds >= OUTWEIGHS]
        if any(not any(overlap(bins, doubt.bins, 2) for doubt in doubts) for bins in clear):
            return Verdict(Status.OK, scores, doubts)
        return Verdict(gravest(*(doubt.status for doubt in doubts)), scores, doubts)
