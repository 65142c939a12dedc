"""From what the stages found to a band's candidates and status.

A band is ok and quiet only if nothing loud in it is unexplained. Something loud is explained if it is a source, goes
with the subtraction of one, or is shown to be instrumental.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.along_track import along_track
from cw_dnn.band.best_source import is_complete
from cw_dnn.band.data import BEYOND_REMAINS, EngineData
from cw_dnn.band.evidence import Evidence
from cw_dnn.band.setup import Setup
from cw_dnn.band.status import Doubt, Status, gravest
from cw_dnn.band.subtraction import MOST_SOURCES, Residual
from cw_dnn.conditioning.narrowband import overlap
from cw_dnn.data.records import unlocated
from cw_dnn.data.region import Band
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.hierarchy import Found, distinct
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.odds import LOUD_ODDS, NOTABLE_ODDS, Odds, odds_at, separate, weigh
from cw_dnn.engine.schedule import Schedule

KEPT = 10  # candidates in a band, besides its sources
_EXAMINED = NOTABLE_ODDS, 3.0  # the log-odds from which a finalist is tested: over days, and over months
_MOST_EXAMINED, _MOST_GLANCED, _MOST_JUDGED = 24, 200, 6
_BEYOND_HZ = 5e-4  # outside its band, up to which something unexplained over months may still be the band's own
_WHOLE = 0.8  # of a finalist's power: what its coherent fit must have to stand for it
_WANDERING = 0.5  # of a source's energy: what a ladder that stops early must keep, for it to be accepted
_PATIENCE = 0.3  # a stage is preferred to the one before unless it loses a fifth of the energy
ALIAS = 1.5  # the most energy that an alias of something unexplained, or of a wandering source, has beside it
_ALIAS_HZ = 3e-3  # at the detector, within which a louder alias of a finalist is sought over days
_OWN_BAND = 3.0  # the log-odds by which one from another band must be better
_UNSURE = 3.0  # how far the F of a source that is off the model may mislead, in units of its misfit
_NO_PEAK = -20.0  # what a template loses for being no peak, which gives it a p-value of 1
_REMAINS = 2.0  # how much greater odds than an accepted source a rejected view of it may have


def examined_odds(setup: Setup) -> float:
    return _EXAMINED[not setup.model.is_days]


class Verdict(NamedTuple):
    status: Status
    odds: Odds  # of the band's candidates, loudest first
    doubts: list[Doubt]  # an ok band has them only beside a clear detection
    data: EngineData  # without the sources that were subtracted


class _Settling:
    """One band on its way to a verdict."""

    def __init__(self, residual: Residual, found: Found) -> None:
        self.residual, self.band, self.setup = residual, residual.data.band, residual.data.setup
        self.is_days, self.cleaning_status = self.setup.model.is_days, residual.data.status
        self.kept: list[Odds] = []  # loud candidates that are not subtracted
        self.partial: list[Evidence] = []  # loud fits that keep only some of the power along their tracks
        self.doubts: list[Doubt] = []
        self.known: list[Evidence] = []  # what is still in the data, and has been dealt with
        self.elsewhere: list[Evidence] = []  # the same, but placed in another band, too unsurely to explain anything
        self._take(found)

    @property
    def data(self) -> EngineData:
        return self.residual.data

    @property
    def schedule(self) -> Schedule:
        """A subtraction may change the band's weights, and with them its stages."""
        return self.data.stages.schedule

    def _take(self, found: Found) -> None:
        finalists = distinct(found.finalists, self.schedule.ladder[-1], 0, len(found.finalists))
        leads = [Candidates.at(each) for each in self.data.leads() if self.schedule.is_coherent]
        self.loud, self.odds = found.loud, self._weighed(Candidates.joined([finalists, *leads]))
        is_narrow = self.band.width_hz * self.setup.timestamps.span_s < 1
        if is_narrow and self.schedule.is_coherent and np.isinf(sum(self.residual.sources, self.odds).inside).all():
            self.odds += self._in_band()

    def _in_band(self) -> Odds:
        """A band can be too narrow to hold a peak. Then any of its templates stands for it."""
        source = self.setup.draw(np.random.default_rng(0), 1, self.band, 1.0).doppler
        return replace(self._odds_at(self.setup.model.coordinates(source)), inside=np.array([_NO_PEAK]))

    def _odds_at(self, coordinates: NDArray) -> Odds:
        return odds_at(self.data.hierarchy, self.data.engine.head, coordinates, self.band)

    def _weighed(self, finalists: Candidates) -> Odds:
        odds = weigh(self.data.hierarchy, self.data.engine.head, finalists, self.band)
        return odds.take(separate(odds, self.schedule))

    def _explained(self, bins: slice) -> float:
        """Return the energy in some bins that what is known, and still in the data, could account for."""
        return ALIAS * max((each.energy for each in self.known if overlap(each.bins, bins)), default=0.0)

    def _is_alias(self, evidence: Evidence) -> bool:
        return evidence.energy < max(self._explained(evidence.bins), self.residual.echo_along(evidence))

    def _doubt(self, status: Status, evidence: Evidence) -> None:
        """Over days, the frequency of something that is off the model is known only to the Doppler range."""
        low_hz, high_hz = self.band.widened(_BEYOND_HZ)
        if self.is_days or low_hz <= evidence.source["freq"][0] <= high_hz:
            self.doubts.append(Doubt(status, evidence.bins, evidence.source, evidence.energy, evidence.coherence_s))
            self.known.append(evidence)
        else:
            self.elsewhere.append(evidence)

    def _subtract(self, evidence: Evidence) -> None:
        self.residual = self.residual.without(evidence)
        if self.data.engine.plan.is_light:
            self._take(self.residual.search())
        else:
            rest = Candidates.at(self.odds.coordinates)
            self.odds = self._weighed(self.data.hierarchy.refine(self.schedule.ladder[-1], rest))

    def _loudest_alias(self, best: Odds) -> Odds:
        """Over days, a source of any band and part of the sky can pass for one with its frequency at the detector."""
        if not self.data.engine.plan.is_light:  # the scout has looked around the band
            return best
        seen_hz = float(best.coordinates[0] @ self.setup.model.to_mean_hz)
        aliases = self.data.hierarchy.crossing(Band(seen_hz, seen_hz).widened(_ALIAS_HZ))
        both = best + weigh(self.data.hierarchy, self.data.engine.head, aliases, self.band)
        return both.take([int(np.argmax(both.gaussian - _OWN_BAND * np.isinf(both.inside)))])

    def _doubt_other_band(self, own: Odds, other: Odds, evidence: Evidence) -> None:
        """A loud fit is another band's only if a source there accounts for its bins, and is clearly the better."""
        white = self.data.white
        weight = self.data.weight_in(evidence.bins)
        power = evidence.profile.power
        along = along_track(self.setup, white, evidence.source, weight)
        margin = LOUD_ODDS + (0 if along.on_model else _UNSURE * along.misfit)
        doubt = partial(Doubt, bins=evidence.bins, source=self.setup.model.doppler(own.coordinates))
        if not (other.accepted[0] and is_complete(self.setup, white, weight, evidence.bins, power)):
            self.doubts.append(doubt(Status.REJECTED))
        elif power < max(own.power[0] + own.inside[0], 0) + margin:
            self.doubts.append(doubt(Status.EDGE))

    def _examine(self, own: Odds) -> None:
        """Subtract a finalist, keep it as it is, doubt it, or drop it as an alias or as instrumental."""
        best, is_coherent = self._loudest_alias(own), self.schedule.is_coherent
        evidence = Evidence.fitted(self.data, self.data.hierarchy, best.coordinates[0])
        if self.residual.is_echo(evidence) or any(map(evidence.is_part_of, self.known + self.elsewhere)):
            return
        is_source = evidence.is_source and evidence.profile.power > _WHOLE * best.power[0]
        if is_source and len(self.residual.taken) < MOST_SOURCES:
            if self.is_days and np.isinf(best.inside[0]) and own.gaussian[0] >= LOUD_ODDS:
                self._doubt_other_band(own, best, evidence)
            self._subtract(evidence)
            return
        if is_source and any(evidence.is_sideband_of(each) for each in self.known if each.is_source):
            return
        if not is_coherent:
            evidence = Evidence(self.data, self.data.hierarchy, best.coordinates[0])
        if not is_source and (self._is_alias(evidence) or evidence.is_local(self.schedule.ladder[-1])):
            return
        if not is_source and is_coherent and not evidence.in_all_detectors:
            self._doubt(Status.REJECTED, evidence)
        elif not is_source and is_coherent and evidence.may_be_line:
            self._doubt(Status.AMBIGUOUS, evidence)
        elif is_source or not is_coherent or best.gaussian[0] < LOUD_ODDS:
            self.kept.append(best)
            self.known.append(evidence)
        else:
            self.partial.append(evidence)

    def examine_lost(self) -> None:
        """Deal with what lost its phase in the scout's ladder. A ladder that stops early may take it for a source."""
        if not (lost := self.residual.lost):
            return
        if not self.schedule.is_coherent and lost.status is Status.LOST_PHASE:
            hierarchy = self.data.bound(self.schedule, lost.evidence.series)
            every = np.ones(len(self.loud), int)
            start = Candidates.at(lost.evidence.profile.coordinates[None])
            finalist = hierarchy.climb(start, 0.0 * every, every).finalists
            if finalist.score[0] > _WANDERING * lost.evidence.common_energy:
                self.kept.append(weigh(hierarchy, self.data.engine.head, finalist, self.band))
                self.known.append(lost.evidence)
                return
        self._doubt(lost.status, lost.evidence)

    def _notable(self) -> NDArray[np.bool_]:
        return (self.odds.score > examined_odds(self.setup)) | (self.odds.gaussian >= LOUD_ODDS)

    def examine_finalists(self) -> None:
        for _ in range(_MOST_EXAMINED):
            if not (notable := self._notable()).any():
                return
            is_best = np.arange(len(notable)) == np.where(notable, self.odds.gaussian, -np.inf).argmax()
            best, self.odds = self.odds.take(is_best), self.odds.take(~is_best)
            self._examine(best)
        left, self.odds = self.odds.take(self._notable()), self.odds.take(~self._notable())
        if len(left) > _MOST_GLANCED or not all(map(self._is_accounted_for, left.coordinates)):
            self.doubts.append(Doubt(Status.DISTURBED, slice(0, 0), unlocated(np.mean(self.band))))

    def _is_accounted_for(self, coordinates: NDArray) -> bool:
        """Glance at a finalist, without fitting it."""
        evidence = Evidence(self.data, self.data.hierarchy, coordinates)
        return (
            self.residual.is_echo(evidence) or self._is_alias(evidence) or evidence.is_local(self.schedule.ladder[-1])
        )

    def _still_loud(self) -> list[tuple[float, LadderStage, NDArray]]:
        """Return the log-likelihood, stage and coordinates of what is loud with the sources gone, loudest first."""
        hierarchy, loud = self.data.hierarchy, []
        for stage, candidates in zip(self.schedule.ladder, self.loud, strict=True):
            if len(candidates):
                candidates = hierarchy.refine(stage, distinct(candidates, stage, 0, 4 * _MOST_JUDGED))
                candidates = distinct(candidates, stage, hierarchy.loud_level(stage), _MOST_JUDGED)
                loud += [(score, stage, at) for score, at in zip(candidates.score, candidates.coordinates, strict=True)]
        return sorted(loud, key=lambda each: -each[1].energy(each[0]) * each[1].coherence_s ** _PATIENCE)

    def examine_stages(self) -> None:
        """Report what stood out of the noise at some coherence time, and is not accounted for."""
        for _, stage, coordinates in self._still_loud()[: 3 * _MOST_JUDGED]:
            evidence = Evidence(self.data, self.data.hierarchy, coordinates)
            if not self._is_alias(evidence) and not evidence.is_local(stage):
                self._doubt(Status.LOST_PHASE, evidence)
        for evidence in self.partial:
            if not self._is_alias(evidence):
                self._doubt(Status.LOST_PHASE, evidence)

    def _rejected(self, odds: Odds) -> list[Doubt]:
        """Return the loud fits that the head rejects, if they are too loud to be views of one that it accepts."""
        accepted = odds.gaussian[odds.accepted & (odds.score >= LOUD_ODDS / 2)].max(initial=0)
        rejected = odds.coordinates[
            ~odds.accepted & (odds.gaussian + odds.inside > max(_REMAINS * accepted, LOUD_ODDS))
        ]
        return [Doubt(Status.REJECTED, slice(0, 0), self.setup.model.doppler(each[None])) for each in rejected]

    def _has_clear_source(self, doubts: list[Doubt]) -> bool:
        """Over days, one that shares its bins with something louder and unexplained may be a part of that."""
        clear = [each for each in self.residual.taken if each.odds.score[0] >= BEYOND_REMAINS]
        if not self.is_days:
            return bool(clear) or any(each.score[0] >= BEYOND_REMAINS for each in self.kept)
        return any(
            not any(overlap(each.bins, doubt.bins, 1) and doubt.energy > each.odds.power[0] for doubt in doubts)
            for each in clear
        )

    def verdict(self) -> Verdict:
        if self.cleaning_status is Status.OK:
            self.examine_lost()
            self.examine_finalists()
            self.examine_stages()
        faint = self.odds.take(np.argsort(-self.odds.score, kind="stable")[:KEPT])
        odds = sum([*self.residual.sources, *self.kept], faint)
        odds = odds.take(np.argsort(-odds.score, kind="stable")[: np.isfinite(odds.inside).sum()])
        if self.residual.taken and np.isfinite(odds.line).any():  # part of a loud source is taken for a line
            odds = replace(odds, line=self._odds_at(odds.coordinates).line)
        doubts = self._rejected(odds) + self.doubts
        doubts += self.data.doubts(lambda bins: max(self._explained(bins), self.residual.echo_in(bins)))
        status = Status.OK if self._has_clear_source(doubts) else gravest(*(doubt.status for doubt in doubts))
        return Verdict(gravest(status, self.cleaning_status), odds, doubts, self.data)


def reach_verdict(residual: Residual, found: Found) -> Verdict:
    """What is left in doubt may be an alias of a loud source beyond the band, so the scout then looks there."""
    settling = _Settling(residual, found)
    verdict, settled = settling.verdict(), settling.residual
    if verdict.doubts and (further := settled.scouted(around=True)).taken is not settled.taken:
        return _Settling(further, found).verdict()
    return verdict
