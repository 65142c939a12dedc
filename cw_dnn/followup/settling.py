"""Finding the sources behind the candidates of one band.

They are accepted loudest first, and subtracted. A candidate whose power goes with one belongs to it.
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
from cw_dnn.compute.thinning import thin
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.records import records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import Fits
from cw_dnn.engine.hierarchy import Levels
from cw_dnn.engine.ladder import SAME
from cw_dnn.followup.climbing import WHOLE, Climber, Reached, batches, track_bins
from cw_dnn.followup.evidence import Surroundings, growth, parameters
from cw_dnn.followup.ladders import Ladders
from cw_dnn.followup.reasons import Reason
from cw_dnn.followup.trials import pvalue_of

_ROUNDS, _CLIMBED_FIRST = 16, 64  # of subtraction; and the seeds that are climbed in one
_LEFT_SIGMAS = 3.0  # of power after a subtraction, from which a seed may have a source of its own
_MOST_EXAMINED, _MOST_FURTHER, _MOST_UNDER_LINES = 60, 8, 6  # in a round
_MOST_IN_FULL = (
    2000  # seeds of a band that climb the usual ladders, at the default effort; the fainter take a quick one
)
_PROMISING = 5.0  # in F: how far below the threshold a fit may be, and still be climbed to the very top
_GONE, _GONE_SIGMAS = 0.4, (1.5, 2.5)  # of a row's power, which goes with what explains it: a source, and lines


class Asked(NamedTuple):
    false_alarm: float
    known_lines_hz: NDArray[np.float64]
    ref_time_gps: float  # at which parameters are stated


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
        self.status, best = self.data.status, (self.raw_energy / self._scatter).argmax(1)
        self.given_energy = self.raw_energy[np.arange(len(seeds)), best]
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
        index, ladders = np.flatnonzero(self.waiting), self.ladders
        index = index[np.argsort(-self._sigmas(self.energy[index]), kind="stable")[:most]]
        for own, climbed in zip(
            np.split(index, [math.ceil(_MOST_IN_FULL * ladders.effort)]), (ladders.usual, ladders.quick), strict=True
        ):
            if len(own):
                self.reached.put(own, self.cleaned.reach(climbed, self.seeds[own], self.rivals[own]))
        self.waiting[index] = False

    @property
    def _scatter(self) -> NDArray[np.float64]:
        """Of the energy in each probe, in noise."""
        return np.sqrt([probe.segments + 2 for probe in self.ladders.probes])

    def _sigmas(self, energy: NDArray) -> NDArray[np.float64]:
        return (energy / self._scatter).max(1)

    @property
    def residual(self) -> Residual:
        return Residual(self.data, Levels(0.0, np.empty(0)), taken=self.taken)

    def _is_gone(self, before: NDArray, after: NDArray, sigmas: float) -> NDArray[np.bool_]:
        return self._sigmas((before - after) * (before - after > _GONE * before)) > sigmas

    @property
    def cleaned_away(self) -> NDArray[np.bool_]:
        return self._is_gone(self.raw_energy, self.energy, _GONE_SIGMAS[1])

    def _notable(self, margin: float) -> NDArray[np.int64]:
        """Return the seeds that have reached something above the noise, loudest first."""
        reached = self.reached
        index = np.flatnonzero((reached.log_count < self.level + margin) | (reached.energy > 0))
        return index[np.argsort(-reached.loudness[index], kind="stable")]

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
        apart = thin(places @ self.ladders.coherent.whitening, power, SAME, limit)
        return ((power[index], climber, places[index]) for index in apart)

    def _pool(self) -> list[tuple[float, Climber, NDArray]]:
        """A source that stays at one frequency may have been taken for a line, so the data as they were count too."""
        pool: list[tuple[float, Climber, NDArray]] = []
        if len(notable := self._notable(_PROMISING)):
            pool += self._pooled(self.cleaned, notable, self.reached.fit[notable], len(notable) + _MOST_EXAMINED)
        if (
            self.data.series_with_lines
            and not self._has_looked_under
            and len(lost := np.flatnonzero(self.cleaned_away))
        ):
            self._has_looked_under = True
            lost = lost[np.argsort(-self.raw_energy[lost].max(1))[:_CLIMBED_FIRST]]
            climber = Climber(self.ladders, self.data, self.data.series_with_lines)
            fits = climber.reach(self.ladders.usual, self.seeds[lost], self.rivals[lost]).fit
            pool += self._pooled(climber, lost, fits, _MOST_UNDER_LINES)
        return sorted(pool, key=lambda each: -each[0])

    def described(self, climber: Climber, fits: Fits, seed: NDArray) -> NDArray:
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
        places = reached.place[notable[~reached.is_whole[notable]][:_MOST_FURTHER]]
        return [Evidence(self.data, self.cleaned.hierarchy, each) for each in places]

    def _accepted(self) -> list[Evidence]:
        """Return the sources of one round. One that could be a part of something louder waits for that to go."""
        sources: list[Evidence] = []
        louder: list[Evidence] = []
        examined, residual, wandering = 0, self.residual, self._wandering()
        for power, climber, coordinates in self._pool():
            track = Track(track_bins(self.model, coordinates[None])[0], power)
            borrowed = sum(each.common_energy * track.shared(each.track) for each in louder)
            if borrowed > power / 4:
                continue
            if (examined := examined + 1) > _MOST_EXAMINED:
                break
            fit = climber.top(coordinates)
            seed = np.linalg.norm((self.seeds - fit.coordinates) @ self.ladders.whitening, axis=1).argmin(keepdims=True)
            record = self.described(climber, fit, seed)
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

    def attribute(self, index: NDArray, coordinates: NDArray) -> None:
        """Give seeds to the sources that can lend the most to some of their tracks."""
        for own in batches(len(index)):
            tracks = Track(track_bins(self.model, coordinates[index[own]]), 0.0)
            lent = [each.track.energy * tracks.shared(each.track) for each in self.taken]
            self.source[index[own]], self.reason[index[own]] = np.argmax(lent, 0), Reason.SIDELOBE.code

    def _subtract(self, sources: list[Evidence]) -> None:
        data, before, reached, count = self.data, self.raw_energy, self.reached, len(self.taken)
        self.taken += tuple(Taken(self.residual.weighed(each), each.track, each.bins) for each in sources)
        self._condition(Spectra(data.raw.bins - sum(fitted_strain(data, each) for each in sources), data.raw.first_bin))
        gone = np.flatnonzero(
            self._is_gone(before, self.raw_energy, _GONE_SIGMAS[0]) & (self.reason != Reason.SOURCE.code)
        )
        self.attribute(gone, self.seeds)
        notable, fitter = self._notable(_PROMISING), self.cleaned.fitter
        left = [
            fitter.power(self.cleaned.fit_atoms, Candidates.at(reached.fit[notable[own]]))
            for own in batches(len(notable))
        ]
        led = notable[np.concatenate([[], *left]) < (1 - _GONE) * reached.power[notable]]
        self.attribute(led, reached.fit)
        whole = np.array([each.profile.power for each in sources])
        is_whole = (self.source[led] >= count) & (
            reached.power[led] > WHOLE * whole.take(self.source[led] - count, mode="clip")
        )
        self.reason[led[is_whole]] = Reason.SOURCE.code
        again = np.union1d(gone, np.union1d(led, notable[reached.energy[notable] > 0]))
        reached.put(again, Reached.nothing(self.seeds[again]))
        self.waiting[again] = (self.source[again] < 0) | (self._sigmas(self.energy[again]) > _LEFT_SIGMAS)

    def settle(self) -> None:
        self._climb(_CLIMBED_FIRST)
        for _ in range(_ROUNDS if self.status is Status.OK else 0):
            if sources := self._accepted():
                self._subtract(sources)
            elif not self.waiting.any():
                break
            self._climb(_CLIMBED_FIRST if sources else None)
        self._climb(None)
