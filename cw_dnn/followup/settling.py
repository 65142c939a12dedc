"""From the candidates of one band to their groups and verdicts.

Sources are accepted loudest first, and subtracted. A candidate whose power goes with one belongs to it, and one whose
power goes with the lines is a line. Whatever is still loud then is unclear.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.evidence import Evidence, Track
from cw_dnn.band.status import Status
from cw_dnn.band.subtraction import Residual, Taken, fitted_strain
from cw_dnn.compute.thinning import grouped, thin
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.records import records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import Fits
from cw_dnn.engine.hierarchy import Levels
from cw_dnn.engine.ladder import SAME
from cw_dnn.followup.climbing import LOUD, Climber, Reached, batches, track_bins
from cw_dnn.followup.evidence import Surroundings, growth, parameters
from cw_dnn.followup.ladders import Ladders
from cw_dnn.followup.reasons import Reason, codes_of
from cw_dnn.followup.trials import pvalue_of

_ROUNDS, _CLIMBED_FIRST = 16, 64  # of subtraction; and the seeds that are climbed in one
_LEFT_SIGMAS = 3.0  # of power after a subtraction, from which a seed may have a source of its own
_MOST_EXAMINED, _MOST_FURTHER, _MOST_UNDER_LINES, _MOST_GLANCED = 60, 8, 6, 400  # in a round; the last, in all
_PROMISING = 5.0  # in F: how far below the threshold a fit may be, and still be climbed to the very top
_WHOLE = 0.5  # of what is loud at any stage: what a coherent fit must have to stand for it
_GONE, _GONE_SIGMAS = 0.4, (1.5, 2.5)  # of a row's power, which goes with what explains it: a source, and lines
_ON_KNOWN_LINE = 0.2  # the share of the time from which a track stays on one


class Asked(NamedTuple):
    false_alarm: float
    known_lines_hz: NDArray[np.float64]
    ref_time_gps: float  # at which parameters are stated


class Settled(NamedTuple):
    groups: NDArray  # records
    group: NDArray[np.int64]  # of each seed
    reason: NDArray[np.int64]
    expected: NDArray[
        np.float64
    ]  # the 2F of a source with all the power that the seed has in the first search's segments


class Settling:
    def __init__(
        self, ladders: Ladders, raw: Spectra, band: Band, seeds: NDArray, rivals: NDArray, asked: Asked
    ) -> None:
        """`seeds` are the coordinates of the boxes' middles. See `Trials` for the `rivals`."""
        self.ladders, self.band, self.seeds, self.rivals, self.asked = ladders, band, seeds, rivals, asked
        self.model, self.level = ladders.setup.model, math.log(-math.log1p(-asked.false_alarm))
        self.taken: tuple[Taken, ...] = ()
        self.sources: list[NDArray] = []  # their records
        self.source, self.reason = np.full(len(seeds), -1), np.full(len(seeds), Reason.NOISE.code)
        self._condition(raw)
        self.status, self.given_energy = self.data.status, self.raw_energy
        self.surroundings = Surroundings(self.data, self.data.tones_in(self._uncleaned), asked.known_lines_hz)
        self.reached, self.waiting = Reached.nothing(seeds), np.ones(len(seeds), bool)

    def _condition(self, raw: Spectra) -> None:
        whitened = whiten(raw, self.model.timestamps)
        self.data = data = self.ladders.scan.condition(raw, whitened, self.band)
        self.cleaned = Climber(self.ladders, data, data.series)
        self.raw_energy = self.energy = self.cleaned.energies(self.seeds)
        self._uncleaned, self._has_looked_under = data.series, False
        if data.series_with_lines or not np.array_equal(whitened.spectra.bins, data.white.spectra.bins):
            self._uncleaned = data.series_of(whitened)
            self.raw_energy = self.cleaned.energies(self.seeds, self._uncleaned)

    def _climb(self, most: int | None) -> None:
        """Climb from the loudest of the seeds that are waiting. A source's subtraction may spare the others."""
        index = np.flatnonzero(self.waiting)
        if len(index := index[np.argsort(-self._sigmas(self.energy[index]), kind="stable")[:most]]):
            self.reached.put(index, self.cleaned.reach(self.ladders.usual, self.seeds[index], self.rivals[index]))
            self.waiting[index] = False

    def _sigmas(self, energy: NDArray) -> NDArray[np.float64]:
        return (energy / np.sqrt([probe.segments + 2 for probe in self.ladders.probes])).max(1)

    @property
    def _residual(self) -> Residual:
        return Residual(self.data, Levels(0.0, np.empty(0)), taken=self.taken)

    def _is_gone(self, before: NDArray, after: NDArray, sigmas: float) -> NDArray[np.bool_]:
        return self._sigmas((before - after) * (before - after > _GONE * before)) > sigmas

    @property
    def _cleaned_away(self) -> NDArray[np.bool_]:
        return self._is_gone(self.raw_energy, self.energy, _GONE_SIGMAS[1])

    def _notable(self, margin: float) -> NDArray[np.int64]:
        """Return the seeds that have reached something above the noise, loudest first."""
        reached = self.reached
        index = np.flatnonzero((reached.log_count < self.level + margin) | (reached.energy > 0))
        return index[np.argsort(-np.maximum(reached.power, reached.energy)[index], kind="stable")]

    def _apart(self, coordinates: NDArray, loudness: NDArray, limit: int) -> NDArray[np.int64]:
        return thin(coordinates @ self.ladders.usual[0].stages[-1].whitening, loudness, SAME, limit)

    def _pooled(
        self, climber: Climber, seeds: NDArray, fits: NDArray, limit: int
    ) -> Iterator[tuple[float, Climber, NDArray]]:
        """Yield the loudest separate peaks among some seeds' fits, and whatever louder may be behind those."""
        few = seeds[:_MOST_FURTHER]
        further = climber.reach(self.ladders.further, self.seeds[few], self.rivals[few]).fit
        leads = Candidates.at(np.vstack([further, climber.leads(fits[:_MOST_EXAMINED])]))
        places = np.vstack([fits, further, climber.fitter(climber.fit_atoms, leads).coordinates])
        power = np.concatenate(
            [climber.fitter.power(climber.fit_atoms, Candidates.at(places[own])) for own in batches(len(places))]
        )
        return ((power[index], climber, places[index]) for index in self._apart(places, power, limit))

    def _pool(self) -> list[tuple[float, Climber, NDArray]]:
        """A source that stays at one frequency may have been taken for a line, so the data as they were count too."""
        pool: list[tuple[float, Climber, NDArray]] = []
        if len(notable := self._notable(_PROMISING)):
            pool += self._pooled(self.cleaned, notable, self.reached.fit[notable], len(notable) + _MOST_EXAMINED)
        if (
            self.data.series_with_lines
            and not self._has_looked_under
            and len(lost := np.flatnonzero(self._cleaned_away))
        ):
            self._has_looked_under = True
            lost = lost[np.argsort(-self.raw_energy[lost].max(1))[:_CLIMBED_FIRST]]
            climber = Climber(self.ladders, self.data, self.data.series_with_lines)
            fits = climber.reach(self.ladders.usual, self.seeds[lost], self.rivals[lost]).fit
            pool += self._pooled(climber, lost, fits, _MOST_UNDER_LINES)
        return sorted(pool, key=lambda each: -each[0])

    def _described(self, climber: Climber, fits: Fits, seed: NDArray) -> NDArray:
        odds, count = climber.odds(fits, climber.log_trials(fits, self.seeds[seed], self.rivals[seed]))
        return records(
            **parameters(replace(self.model, ref_time_gps=self.asked.ref_time_gps), fits),
            mean2F=2 * fits.power,
            cascade=odds.trained,
            pvalue=pvalue_of(count),
            coherence=np.full(len(seed), np.nan),
            accepted=odds.accepted,
            **self.surroundings(track_bins(self.model, fits.coordinates)),
            **growth(climber.fitter, fits),
        )

    def _wandering(self) -> list[Evidence]:
        """Return the loudest things that no fit stands for. Parts of them may keep their phase by chance."""
        notable, reached = self._notable(0.0), self.reached
        places = reached.place[notable[reached.power[notable] < _WHOLE * reached.energy[notable]][:_MOST_FURTHER]]
        return [Evidence(self.data, self.cleaned.hierarchy, each) for each in places]

    def _accepted(self) -> list[Evidence]:
        """Return the sources of one round. One that could be a part of something louder waits for that to go."""
        sources: list[Evidence] = []
        louder: list[Evidence] = []
        examined, residual, wandering = 0, self._residual, self._wandering()
        for power, climber, coordinates in self._pool():
            track = Track(track_bins(self.model, coordinates[None])[0], power)
            borrowed = sum(each.common_energy * track.shared(each.track) for each in louder)
            if borrowed > power / 4:
                continue
            if (examined := examined + 1) > _MOST_EXAMINED:
                break
            fit = climber.top(coordinates)
            seed = np.linalg.norm((self.seeds - fit.coordinates) @ self.ladders.whitening, axis=1).argmin(keepdims=True)
            record = self._described(climber, fit, seed)
            evidence = Evidence(self.data, climber.hierarchy, fit.coordinates[0])
            if record["pvalue"][0] > self.asked.false_alarm or residual.is_echo(evidence):
                continue
            if any(map(evidence.is_part_of, wandering)):
                continue
            if evidence.is_source and record["accepted"][0]:
                sources.append(evidence)
                self.sources.append(record)
            if evidence.is_source or evidence.over_tones > 1:
                louder.append(evidence)
        return sources

    def _attribute(self, index: NDArray, coordinates: NDArray, reason: Reason) -> None:
        """Give seeds to the sources that can lend the most to some of their tracks."""
        for own in batches(len(index)):
            tracks = Track(track_bins(self.model, coordinates[index[own]]), 0.0)
            lent = [each.track.energy * tracks.shared(each.track) for each in self.taken]
            self.source[index[own]], self.reason[index[own]] = np.argmax(lent, 0), reason.code

    def _subtract(self, sources: list[Evidence]) -> None:
        data, before, reached, count = self.data, self.raw_energy, self.reached, len(self.taken)
        self.taken += tuple(Taken(self._residual.weighed(each), each.track, each.bins) for each in sources)
        self._condition(Spectra(data.raw.bins - sum(fitted_strain(data, each) for each in sources), data.raw.first_bin))
        gone = np.flatnonzero(
            self._is_gone(before, self.raw_energy, _GONE_SIGMAS[0]) & (self.reason != Reason.SOURCE.code)
        )
        self._attribute(gone, self.seeds, Reason.SIDELOBE)
        notable, fitter = self._notable(_PROMISING), self.cleaned.fitter
        left = [
            fitter.power(self.cleaned.fit_atoms, Candidates.at(reached.fit[notable[own]]))
            for own in batches(len(notable))
        ]
        led = notable[np.concatenate([[], *left]) < (1 - _GONE) * reached.power[notable]]
        self._attribute(led, reached.fit, Reason.SIDELOBE)
        whole = np.array([each.profile.power for each in sources])
        is_whole = (self.source[led] >= count) & (
            reached.power[led] > _WHOLE * whole.take(self.source[led] - count, mode="clip")
        )
        self.reason[led[is_whole]] = Reason.SOURCE.code
        again = np.union1d(gone, np.union1d(led, notable[reached.energy[notable] > 0]))
        reached.put(again, Reached.nothing(self.seeds[again]))
        self.waiting[again] = (self.source[again] < 0) | (self._sigmas(self.energy[again]) > _LEFT_SIGMAS)

    def _glance(self, seed: int, was_line: bool) -> tuple[Reason, float]:
        """Say what something loud is that was not accepted, and for how long it keeps its phase."""
        reached = self.reached
        is_whole = reached.power[seed] > _WHOLE * reached.energy[seed]
        evidence = Evidence(self.data, self.cleaned.hierarchy, (reached.fit if is_whole else reached.place)[seed])
        if evidence.energy < self._residual.echo_along(evidence) or self._residual.is_echo(evidence):
            return Reason.SIDELOBE, math.nan
        if evidence.is_local(reached.stage[seed] if reached.energy[seed] else self.ladders.usual[0].stages[-1]):
            return Reason.REMOVED if was_line else Reason.LOCAL, math.nan
        if not evidence.keeps_phase or not is_whole:
            reason = Reason.LOST_PHASE
        elif not evidence.in_all_detectors:
            reason = Reason.UNEVEN
        else:
            reason = Reason.AMBIGUOUS if evidence.may_be_line else Reason.REJECTED
        return reason, evidence.coherence_s

    def _judge(self, groups: NDArray, heads: NDArray, member: NDArray) -> NDArray[np.int64]:
        """Return the reason of each group of the seeds that have no source. `heads` are their loudest seeds."""
        reached, away = self.reached, self._cleaned_away
        reason = np.where(away[heads], Reason.REMOVED.code, Reason.NOISE.code)
        for own in batches(len(heads)) if (doubts := self.data.doubts(self._residual.echo_in)) else ():
            track = track_bins(self.model, self.seeds[heads[own]]) - self.data.raw.first_bin
            for doubt in doubts:
                crosses = (track.max(1) > doubt.bins.start - 2) & (track.min(1) < doubt.bins.stop + 1)
                reason[own][crosses & away[heads[own]]] = Reason.AMBIGUOUS.code
        is_loud = (
            (groups["pvalue"] <= self.asked.false_alarm)
            | (reached.log_count[heads] < LOUD)
            | (reached.energy[heads] > 0)
        )
        loud = np.flatnonzero(is_loud)
        loud = loud[np.argsort(-np.maximum(reached.power, reached.energy)[heads[loud]], kind="stable")]
        for index in loud[:_MOST_GLANCED].tolist():
            found, groups["coherence"][index] = self._glance(heads[index], reason[index] == Reason.REMOVED.code)
            reason[index] = found.code if reason[index] != Reason.AMBIGUOUS.code else reason[index]
        left = loud[_MOST_GLANCED:]
        reason[left[reason[left] == Reason.NOISE.code]] = Reason.DISTURBED.code
        reason[np.isin(reason, codes_of("unclear")) & (groups["known_line"] > _ON_KNOWN_LINE)] = Reason.KNOWN_LINE.code
        return reason

    def settled(self) -> Settled:
        self._climb(_CLIMBED_FIRST)
        for _ in range(_ROUNDS if self.status is Status.OK else 0):
            if sources := self._accepted():
                self._subtract(sources)
            elif not self.waiting.any():
                break
            self._climb(_CLIMBED_FIRST if sources else None)
        self._climb(None)
        reached, climber, rest = self.reached, self.cleaned, np.flatnonzero(self.source < 0)
        kept, member = grouped(
            reached.fit[rest] @ self.ladders.usual[0].stages[-1].whitening, reached.power[rest], SAME
        )
        heads, group = rest[kept], self.source.copy()
        parts = [
            self._described(
                climber, climber.fitter.at(climber.fit_atoms, Candidates.at(reached.fit[heads[own]])), heads[own]
            )
            for own in batches(len(heads))
        ]
        groups = np.concatenate([*self.sources, *parts])
        group[rest], self.reason[rest] = (
            member + len(self.sources),
            self._judge(groups[len(self.sources) :], heads, member)[member],
        )
        echoes = rest[self.reason[rest] == Reason.SIDELOBE.code]
        self._attribute(echoes, reached.fit, Reason.SIDELOBE)
        group[echoes] = self.source[echoes]
        on_line = np.isin(self.reason, codes_of("signal")) & (groups["known_line"][group] > _ON_KNOWN_LINE)
        self.reason[on_line] = Reason.ON_KNOWN_LINE.code
        if self.status is not Status.OK:
            self.reason[:] = Reason.DISTURBED.code
        return Settled(groups, group, self.reason, 4 + 2 * self.given_energy[:, 0])
