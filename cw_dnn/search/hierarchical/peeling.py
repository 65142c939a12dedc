"""Subtracting a band's sources from its SFTs, loudest first, whichever band each belongs to."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cw_dnn.core.candidates import NOTABLE_ODDS
from cw_dnn.core.series import BandSeries, Spectra, fast_length
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import fit_source, profile
from cw_dnn.engine.hierarchy import Found, Hierarchy
from cw_dnn.engine.odds import Odds, weigh
from cw_dnn.engine.scout import apart, scout
from cw_dnn.lalio.windows import tapers
from cw_dnn.search.hierarchical.conditioning import Conditioned
from cw_dnn.search.hierarchical.evidence import Evidence, Track
from cw_dnn.search.status import Status

MOST_SOURCES = 8
_MOST_TRIED = 4  # of the scout's candidates, in one look
_TONE_LIKE_S = 7e6  # the span up to which more than a few sources in a thousand stay within a line's width
_NO_SIDEBAND = 400.0  # F. A fainter fit may be only part of a source whose spin wanders, if those are sought
_ECHO = 0.015  # the most of its energy that a subtracted source leaves, or that the whitening spreads around it
_CROSSING = 0.03  # the share of that which any track may pick up
_LEAKAGE_BINS = (64, 512)  # the fewest and the most that are subtracted around a source


def _without(data: Conditioned, evidence: Evidence) -> Spectra:
    """Fit the source's two complex amplitudes to the whitened bins, and subtract it from the raw ones."""
    white, profile = data.with_lines, evidence.profile
    taper = tapers(data.setup.windows, fast_length(np.clip(profile.power / 100, *_LEAKAGE_BINS)))
    size = np.exp(np.nanmedian(white.log_level) / 2) / data.setup.timestamps.timebase_s
    strains = np.zeros((2, *data.raw.bins.shape), np.complex64)
    for strain, amplitudes in zip(strains, size * np.eye(2, dtype=complex), strict=True):
        data.usual.search.waveform.add(Spectra(strain, data.raw.first_bin), profile.coordinates, amplitudes, taper)
        strain[:] = white.scaled(strain)
    gram = np.array([[np.vdot(left, right) for right in strains] for left in strains])
    amplitudes = np.linalg.lstsq(gram, [np.vdot(strain, white.spectra.bins) for strain in strains])[0]
    fitted = white.holding(np.tensordot(amplitudes.astype(np.complex64), strains, 1))
    return Spectra(data.raw.bins - fitted.unscaled(), data.raw.first_bin)


class Taken(NamedTuple):
    """A source that was subtracted."""

    odds: Odds  # with the louder ones gone
    track: Track


class Lost(NamedTuple):
    """Something that the scout finds in all detectors, but that does not keep its phase or could be a line."""

    status: Status
    evidence: Evidence
    series: BandSeries  # in which it was found


@dataclass(frozen=True, eq=False)
class Peeled:
    """What is left of a band's data, and what was taken from it. Threads may share one."""

    data: Conditioned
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

    def weighed(self, series: BandSeries, evidence: Evidence) -> Odds:
        """Score a fit as the ladder's finalists are, in the data in which it was found."""
        data, fit = self.data, Candidates.at(evidence.profile.coordinates[None])
        hierarchy = data.hierarchy if series is data.series else data.bound(data.scorer.schedule, series)
        if (last := hierarchy.schedule.ladder[-1]).segments > 1:
            fit = Candidates.at(fit.coordinates, hierarchy.refine(last, fit)[0].score)
        return weigh(hierarchy, data.scorer.head, fit, data.band)

    def without(self, series: BandSeries, evidence: Evidence) -> "Peeled":
        taken = Taken(self.weighed(series, evidence), evidence.track)
        self.data.hierarchy.release()
        return Peeled(self.data.holding(_without(self.data, evidence)), (*self.taken, taken))

    def _look(self, series: BandSeries, around: bool) -> tuple[Hierarchy, Found]:
        """Over a few weeks even a faint source can pass for a line, so there the whole search looks under the lines."""
        data, scorer = self.data, self.data.scorer
        if series is data.series or data.setup.timestamps.span_s > _TONE_LIKE_S:
            hierarchy = data.bound(scorer.scout, series)
            return hierarchy, scout(hierarchy, data.band, scorer.scouted_hz, around)
        hierarchy, first = data.bound(scorer.schedule, series), scorer.schedule.first
        finalists, loud = hierarchy.search(first.cells(data.band), scorer.levels, 1.0)
        notable = weigh(hierarchy, scorer.head, finalists, data.band).gaussian > NOTABLE_ODDS
        return hierarchy, Found(apart(finalists.take(notable), first), loud)

    def _loudest_in(self, series: BandSeries, around: bool, lost: Lost | None) -> tuple[Evidence | None, Lost | None]:
        """Return any source, and the loudest thing that is neither that nor a line, unless one is known."""
        hierarchy, found = self._look(series, around)
        data, ladder = self.data, hierarchy.schedule.ladder
        atoms, ambiguous = hierarchy.atoms[ladder[-1].grid], None
        with_lines = series is not data.series
        lasting = found.lasting(ladder)
        stage, loud = ladder[lasting], found.loud[lasting]
        if len(loud) and not lost:
            loudest = Evidence(profile(atoms, loud.coordinates[0]), data, with_lines)
            if loudest.energy > self.echo_along(loudest) and loudest.over_tones > 1 and not loudest.is_local(stage):
                lost = Lost(Status.LOST_PHASE, loudest, series)
        for coordinates in found.finalists.coordinates[:_MOST_TRIED]:
            fit = Evidence(fit_source(atoms, coordinates), data, with_lines)
            if self.is_echo(fit) or (lost and fit.is_part_of(lost.evidence)):
                continue
            left_to_search = not with_lines and data.scorer.schedule.ladder[-1].segments > 1
            if fit.is_source and not (left_to_search and fit.profile.power < _NO_SIDEBAND):
                return fit, lost
            if fit.keeps_phase and fit.in_all_detectors and abs(fit.over_tones) <= 1:
                ambiguous = ambiguous or Lost(Status.AMBIGUOUS, fit, series)
        return None, lost or ambiguous

    def scouted(self, around: bool = False) -> "Peeled":
        """Take out every source that the scout finds. It looks `around` the band even if that seems quiet.

        A source that stays at one frequency may have been taken for a line, so it looks before the cleaning too.
        """
        if len(self.taken) == MOST_SOURCES:
            return self
        data, lost = self.data, None
        for series in (data.series_with_lines, data.series) if data.removed.any() else (data.series,):
            source, lost = self._loudest_in(series, around, lost)
            if source:
                return self.without(series, source).scouted(around)
        return replace(self, lost=lost)
