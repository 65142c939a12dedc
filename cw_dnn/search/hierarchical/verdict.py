"""From what the stages found to a band's candidates and status.

A band is ok and quiet only if nothing loud in it is unexplained. Something loud is explained if it is a source, goes
with the subtraction of one, or is shown to be instrumental.
"""

import numpy as np

from cw_dnn.core.candidates import CLEAR_ODDS, LOUD_ODDS, Scores, loud_fits
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import fit_source, profile
from cw_dnn.engine.hierarchy import Found, distinct
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.odds import Odds, weigh
from cw_dnn.features.narrowband import overlap
from cw_dnn.search.audit import OUTWEIGHS, Verdict
from cw_dnn.search.cleaning import Doubt
from cw_dnn.search.hierarchical.evidence import Evidence
from cw_dnn.search.hierarchical.peeling import MOST_SOURCES, Peeled
from cw_dnn.search.status import Status, gravest

_KEPT = 10  # candidates in a band, besides its sources
_EXAMINED = 3.0  # the log-odds from which a finalist is fitted exactly and tested
_MOST_EXAMINED, _MOST_GLANCED, _MOST_JUDGED = 24, 200, 6
_BEYOND_HZ = 5e-4  # outside its band, up to which something unexplained may still be the band's own
_WHOLE = 0.8  # of a finalist's power: what its coherent fit must have to stand for it
_WANDERING = 0.5  # of a source's energy: what a ladder that stops early must keep, for it to be accepted
_PATIENCE = 0.3  # a stage is preferred to the one before unless it loses a fifth of the energy
_ALIAS = 1.5  # the most energy that an alias of something unexplained, or of a wandering source, has beside it


class _Settling:
    """One band on its way to a verdict."""

    def __init__(self, peeled: Peeled, found: Found) -> None:
        self.peeled, self.loud, self.band = peeled, found.loud, peeled.data.band
        self.odds = self._weighed(distinct(found.finalists, self.last, 0, len(found.finalists)))
        self.kept: list[Odds] = []  # loud candidates that are not subtracted
        self.partial: list[Evidence] = []  # loud fits that keep only some of the power along their tracks
        self.doubts: list[Doubt] = []
        self.known: list[Evidence] = []  # what is still in the data, and has been dealt with
        self.elsewhere: list[Evidence] = []  # the same, but placed in another band, too unsurely to explain anything

    @property
    def last(self) -> LadderStage:
        """A subtraction may change the band's weights, and with them its stages."""
        return self.peeled.data.scorer.schedule.ladder[-1]

    def _weighed(self, finalists: Candidates) -> Odds:
        return weigh(self.peeled.data.hierarchy, self.peeled.data.scorer.head, finalists, self.band)

    def _explained(self, bins: slice) -> float:
        """Return the energy in some bins that what is known, and still in the data, could account for."""
        return _ALIAS * max((each.energy for each in self.known if overlap(each.bins, bins)), default=0.0)

    def _is_alias(self, evidence: Evidence) -> bool:
        return evidence.energy < max(self._explained(evidence.bins), self.peeled.echo_along(evidence))

    def _doubt(self, status: Status, evidence: Evidence) -> None:
        source = evidence.source
        if self.band.low_hz - _BEYOND_HZ <= source[0] <= self.band.high_hz + _BEYOND_HZ:
            self.doubts.append(Doubt(status, evidence.bins, source, evidence.coherence_s))
            self.known.append(evidence)
        else:
            self.elsewhere.append(evidence)

    def _examine(self, best: Odds) -> None:
        """Subtract a finalist, keep it as it is, or drop it as an alias or as instrumental."""
        data, is_coherent = self.peeled.data, self.last.segments == 1
        atoms = data.hierarchy.atoms[self.last.grid]
        evidence = Evidence(fit_source(atoms, best.coordinates[0]), data)
        is_source = evidence.is_source and evidence.profile.power > _WHOLE * best.power[0]
        if self.peeled.is_echo(evidence) or any(map(evidence.is_part_of, self.known + self.elsewhere)):
            return
        if is_source and len(self.peeled.sources) < MOST_SOURCES:
            self.peeled = self.peeled.without(data.series, evidence)
            rest = self.peeled.data.hierarchy.refine(self.last, Candidates.at(self.odds.coordinates))[0]
            self.odds = self._weighed(rest)
            return
        if not is_coherent:
            evidence = Evidence(profile(atoms, best.coordinates[0]), data)
        if is_source:
            self.kept.append(best)
            self.known.append(evidence)
        elif self._is_alias(evidence) or evidence.is_local(self.last):
            pass
        elif is_coherent and not evidence.in_all_detectors:
            self._doubt(Status.REJECTED, evidence)
        elif not is_coherent or best.gaussian[0] < LOUD_ODDS:
            self.kept.append(best)
            self.known.append(evidence)
        else:
            self.partial.append(evidence)

    def examine_lost(self) -> None:
        """Deal with what lost its phase in the scout's ladder. A ladder that stops early may take it for a source."""
        if not (lost := self.peeled.lost):
            return
        if self.last.segments > 1 and lost.status is Status.LOST_PHASE:
            data = self.peeled.data
            hierarchy, every = data.bound(data.scorer.schedule, lost.series), np.ones(len(self.loud), int)
            start = Candidates.at(lost.evidence.profile.coordinates[None])
            finalist = hierarchy.climb(start, 0.0 * every, every).finalists
            if finalist.score[0] > _WANDERING * lost.evidence.common_energy:
                self.kept.append(weigh(hierarchy, data.scorer.head, finalist, self.band))
                self.known.append(lost.evidence)
                return
        self._doubt(lost.status, lost.evidence)

    def examine_finalists(self) -> None:
        for _ in range(_MOST_EXAMINED):
            order = np.argsort(-self.odds.gaussian, kind="stable")
            if not len(order) or self.odds.gaussian[order[0]] < _EXAMINED:
                return
            best, self.odds = self.odds.take(order[:1]), self.odds.take(order[1:])
            self._examine(best)
        loud = self.odds.take(self.odds.gaussian >= _EXAMINED)
        self.odds = self.odds.take(self.odds.gaussian < _EXAMINED)
        if len(loud) > _MOST_GLANCED or not all(map(self._is_accounted_for, loud.coordinates)):
            self.doubts.append(Doubt(Status.DISTURBED, slice(0, 0), np.array([np.mean(self.band), *[np.nan] * 3])))

    def _is_accounted_for(self, coordinates: np.ndarray) -> bool:
        """Glance at a finalist, without fitting it."""
        data = self.peeled.data
        evidence = Evidence(profile(data.hierarchy.atoms[self.last.grid], coordinates), data)
        return self.peeled.is_echo(evidence) or self._is_alias(evidence) or evidence.is_local(self.last)

    def _still_loud(self) -> list[tuple[float, LadderStage, np.ndarray]]:
        """Return the log-likelihood, stage and coordinates of what is loud with the sources gone, loudest first."""
        hierarchy, loud = self.peeled.data.hierarchy, []
        for stage, candidates in zip(hierarchy.schedule.ladder, self.loud, strict=True):
            candidates = hierarchy.refine(stage, distinct(candidates, stage, 0, 4 * _MOST_JUDGED))[0]
            candidates = distinct(candidates, stage, hierarchy.loud_level(stage), _MOST_JUDGED)
            loud += [
                (score, stage, at) for score, at in zip(candidates.score.tolist(), candidates.coordinates, strict=True)
            ]
        return sorted(loud, key=lambda each: -each[1].energy(each[0]) * each[1].coherence_s ** _PATIENCE)

    def examine_stages(self) -> None:
        """Report what stood out of the noise at some coherence time, and is not accounted for."""
        data = self.peeled.data
        for _, stage, coordinates in self._still_loud()[: 3 * _MOST_JUDGED]:
            evidence = Evidence(profile(data.hierarchy.atoms[stage.grid], coordinates), data)
            if not self._is_alias(evidence) and not evidence.is_local(stage):
                self._doubt(Status.LOST_PHASE, evidence)
        for evidence in self.partial:
            if not self._is_alias(evidence):
                self._doubt(Status.LOST_PHASE, evidence)

    def settled(self) -> tuple[Verdict, Peeled]:
        self.examine_lost()
        self.examine_finalists()
        self.examine_stages()
        model = self.peeled.data.scorer.schedule.model
        faint = self.odds.take(np.argsort(-self.odds.score, kind="stable")[:_KEPT])
        odds = sum([*self.peeled.sources, *self.kept], faint)
        odds = odds.take(np.argsort(-odds.score, kind="stable")[: np.isfinite(odds.inside).sum()])
        sources = np.array(model.doppler(odds.coordinates).tolist()).reshape(-1, len(model.names))
        loud = loud_fits(odds.gaussian + odds.inside, odds.score, odds.power, sources)
        doubts = [Doubt(Status.REJECTED, slice(0, 0), fit.source) for fit in loud if not fit.accepted]
        doubts += self.doubts + self.peeled.data.doubts(
            lambda bins: max(self._explained(bins), self.peeled.echo_in(bins))
        )
        clear = any(fit.odds >= (OUTWEIGHS if doubts else CLEAR_ODDS) for fit in loud)
        coordinates = np.column_stack([sources, 2 * odds.power, odds.gaussian + odds.inside])
        status = Status.OK if clear else gravest(*(doubt.status for doubt in doubts))
        return Verdict(status, Scores(odds.score, coordinates, loud), doubts), self.peeled


def settle(peeled: Peeled, found: Found) -> tuple[Verdict, Peeled]:
    """Also return the data without the sources that were found."""
    verdict, settled = _Settling(peeled, found).settled()
    if verdict.doubts and (further := settled.scouted(around=True)).taken is not settled.taken:
        return _Settling(further, found).settled()
    return verdict, settled
