"""Subtracting a band's sources from its SFTs, loudest first, whichever band each belongs to."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.band.evidence import Evidence, Track
from cw_dnn.band.status import Status
from cw_dnn.data.series import BandSeries, Spectra
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.hierarchy import Found, Hierarchy, Levels
from cw_dnn.engine.odds import NOTABLE_ODDS, Odds, odds_at, weigh
from cw_dnn.engine.scout import apart, scout

MOST_SOURCES = 8
_MOST_TRIED = 4  # of the scout's candidates, in one look
_TONE_LIKE_S = 7e6  # the span up to which more than a few sources in a thousand stay within a line's width
_NO_SIDEBAND = 400.0  # F. A fainter fit may be only part of a source whose spin wanders, if those are sought
_ECHO = 0.015  # the most of its energy that a subtracted source leaves, or that the whitening spreads around it
_CROSSING = 0.03  # the share of that which any track may pick up
_LEAKAGE_BINS = (64, 512)  # the fewest and the most that are subtracted around a source
_POWER_PER_BIN = 100.0  # the F for which one more is


def fitted_strain(data: EngineData, evidence: Evidence) -> NDArray[np.complex64]:
    """Fit the source's two complex amplitudes to the whitened bins, and return its part of the raw ones."""
    white, profile = data.with_lines, evidence.profile
    taper = data.setup.tapers(np.clip(profile.power / _POWER_PER_BIN, *_LEAKAGE_BINS), data.band)
    size = np.exp(np.nanmedian(white.log_level) / 2) / data.setup.timestamps.timebase_s
    strains = np.zeros((2, *data.raw.bins.shape), np.complex64)
    for strain, amplitudes in zip(strains, size * np.eye(2, dtype=complex), strict=True):
        data.setup.waveform.add(Spectra(strain, data.raw.first_bin), profile.coordinates, amplitudes, taper)
        strain[:] = white.scaled(strain)
    gram = np.array([[np.vdot(left, right) for right in strains] for left in strains])
    amplitudes = np.linalg.lstsq(gram, [np.vdot(strain, white.spectra.bins) for strain in strains])[0]
    return white.holding(np.tensordot(amplitudes.astype(np.complex64), strains, 1)).unscaled()


class Taken(NamedTuple):
    """A source that was subtracted."""

    odds: Odds  # with the louder ones gone
    track: Track
    bins: slice  # of the window, which it crosses


class Lost(NamedTuple):
    """Something that the scout finds in all detectors, but that does not keep its phase or could be a line."""

    status: Status
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Residual:
    """What is left of a band's data, and what was taken from it. Threads may share one."""

    data: EngineData
    levels: Levels
    near: NDArray | None = None  # the coordinates of the only places that are searched
    taken: tuple[Taken, ...] = ()
    lost: Lost | None = None

    @property
    def sources(self) -> list[Odds]:
        return [each.odds for each in self.taken]

    def echo_in(self, bins: slice) -> float:
        """Return the most energy that the subtractions leave in some bins of the window."""
        low, high = (self.data.raw.first_bin + edge for edge in (bins.start - 2, bins.stop + 2))
        return _ECHO * sum(each.track.energy for each in self.taken if each.track.crosses(low, high))

    def echo_along(self, evidence: Evidence) -> float:
        """Return the same along a track. Some is left wherever the two cross."""
        return _ECHO * sum(each.track.energy * max(each.track.shared(evidence.track), _CROSSING) for each in self.taken)

    def is_echo(self, evidence: Evidence) -> bool:
        """Say whether even a coherent fit could be what a subtraction has left."""
        left = sum(each.track.energy * each.track.shared(evidence.track) for each in self.taken)
        return evidence.profile.power < _ECHO * left

    def search(self, series: BandSeries | None = None) -> Found:
        """Search the whole band at once, by default without its lines."""
        data = self.data
        hierarchy = data.hierarchy if series is None else data.bound(data.stages.schedule, series)
        if self.near is not None:
            return hierarchy.near(data.band, self.near, self.levels)
        return hierarchy.search(hierarchy.schedule.first.cells(data.band), self.levels, 1.0)

    def weighed(self, evidence: Evidence) -> Odds:
        """Score a fit as the ladder's finalists are, in the data in which it was found."""
        data = self.data
        fit = Candidates.at(evidence.profile.coordinates[None])
        schedule = self.data.stages.schedule
        hierarchy = data.hierarchy if evidence.series is data.series else data.bound(schedule, evidence.series)
        if schedule.is_coherent:
            return odds_at(hierarchy, data.engine.head, fit.coordinates, data.band)
        fit = Candidates.at(fit.coordinates, hierarchy.refine(schedule.ladder[-1], fit).score)
        return weigh(hierarchy, data.engine.head, fit, data.band)

    def without(self, evidence: Evidence) -> "Residual":
        taken = Taken(self.weighed(evidence), evidence.track, evidence.bins)
        if not self.data.engine.plan.is_light:
            self.data.hierarchy.release()
        left = Spectra(self.data.raw.bins - fitted_strain(self.data, evidence), self.data.raw.first_bin)
        return replace(self, data=self.data.holding(left), taken=(*self.taken, taken), lost=None)

    def _look(self, series: BandSeries, around: bool) -> tuple[Hierarchy, Found]:
        """Over a few weeks even a faint source can pass for a line, so there the whole search looks under the lines."""
        data, schedule = self.data, self.data.stages.schedule
        if series is data.series or data.setup.timestamps.span_s > _TONE_LIKE_S:
            hierarchy = data.bound(data.stages.scout, series)
            return hierarchy, scout(hierarchy, data.band, data.engine.scouted_hz, around)
        hierarchy = data.bound(schedule, series)
        finalists, loud = self.search(series)
        notable = weigh(hierarchy, data.engine.head, finalists, data.band).gaussian > NOTABLE_ODDS
        return hierarchy, Found(apart(finalists.take(notable), schedule.first), loud)

    def _loudest_in(self, series: BandSeries, around: bool, lost: Lost | None) -> tuple[Evidence | None, Lost | None]:
        """Return any source, and the loudest thing that is neither that nor a line, unless one is known."""
        hierarchy, found = self._look(series, around)
        data, ladder, ambiguous = self.data, hierarchy.schedule.ladder, None
        lasting = found.lasting(ladder)
        stage, loud = ladder[lasting], found.loud[lasting]
        if len(loud) and not lost:
            loudest = Evidence(data, hierarchy, loud.coordinates[0])
            if loudest.energy > self.echo_along(loudest) and loudest.over_tones > 1 and not loudest.is_local(stage):
                lost = Lost(Status.LOST_PHASE, loudest)
        for coordinates in found.finalists.coordinates[:_MOST_TRIED]:
            fit = Evidence.fitted(data, hierarchy, coordinates)
            if self.is_echo(fit) or (lost and fit.is_part_of(lost.evidence)):
                continue
            left_to_search = series is data.series and not data.stages.schedule.is_coherent
            if fit.is_source and not (left_to_search and fit.profile.power < _NO_SIDEBAND):
                return fit, lost
            if fit.keeps_phase and fit.in_all_detectors and abs(fit.over_tones) <= 1:
                ambiguous = ambiguous or Lost(Status.AMBIGUOUS, fit)
        return None, lost or ambiguous

    def scouted(self, around: bool = False) -> "Residual":
        """Take out every source that the scout finds. It looks `around` the band even if that seems quiet.

        A source that stays at one frequency may have been taken for a line, so it looks before the cleaning too.
        """
        data, lost = self.data, None
        if len(self.taken) == MOST_SOURCES or data.engine.plan.is_light:
            return self
        for series in filter(None, (data.series_with_lines, data.series)):
            source, lost = self._loudest_in(series, around, lost)
            if source:
                return self.without(source).scouted(around)
        return replace(self, lost=lost)
