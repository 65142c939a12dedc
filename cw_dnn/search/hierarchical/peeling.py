"""Subtracting a band's sources from its SFTs, loudest first, whichever band each belongs to."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.series import BandSeries, Spectra, fast_length
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import fit_source
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.odds import Odds, weigh
from cw_dnn.engine.scout import around, scout
from cw_dnn.lalio.windows import window_shape
from cw_dnn.search.hierarchical.conditioning import Conditioned
from cw_dnn.search.hierarchical.evidence import Evidence

MOST_SOURCES = 8
_MOST_TRIED = 4  # of the scout's candidates, in one look
_ECHO = 0.01  # the most of its energy that a subtracted source leaves, or that the whitening spreads around it
_LEAKAGE_BINS = (64, 512)  # the fewest and the most that are subtracted around a source


def tapers(data: Conditioned, width: int) -> NDArray[np.float64]:
    """Return each SFT's window, or one for all, at `width` times."""
    windows = data.setup.windows
    return np.array([window_shape(kind, width) for kind in windows.kinds])[windows.index]


def _without(data: Conditioned, evidence: Evidence) -> Spectra:
    """Fit the source's two complex amplitudes to the whitened bins, and subtract it from the raw ones."""
    white, profile = data.with_lines, evidence.profile
    taper = tapers(data, fast_length(np.clip(profile.power / 100, *_LEAKAGE_BINS)))
    size = np.exp(np.nanmedian(white.log_level) / 2) / data.setup.timestamps.timebase_s
    strains = np.zeros((2, *data.raw.bins.shape), np.complex64)
    for strain, amplitudes in zip(strains, size * np.eye(2, dtype=complex), strict=True):
        data.usual.search.waveform.add(Spectra(strain, data.raw.first_bin), profile.coordinates, amplitudes, taper)
    templates = np.array([white.scaled(strain).ravel() for strain in strains])
    gram, products = templates.conj() @ templates.T, templates.conj() @ white.spectra.bins.ravel()
    amplitudes = np.linalg.lstsq(gram, products)[0]
    return Spectra(data.raw.bins - np.tensordot(amplitudes, strains, 1), data.raw.first_bin)


@dataclass(frozen=True, eq=False)
class Peeled:
    """What is left of a band's data, and the sources that were taken from it. Threads may share one."""

    data: Conditioned
    sources: tuple[Odds, ...] = ()  # each as it was with the louder ones gone
    energy: float = 0.0  # of all of them

    @property
    def echo(self) -> float:
        return _ECHO * self.energy

    def weighed(self, hierarchy: Hierarchy, evidence: Evidence) -> Odds:
        """Score a fit as the ladder's finalists are."""
        fit, last = Candidates.at(evidence.profile.coordinates[None]), hierarchy.schedule.ladder[-1]
        if last.segments > 1:
            fit = Candidates.at(fit.coordinates, hierarchy.refine(last, fit)[0].score)
        return weigh(hierarchy, self.data.scorer.head, fit, self.data.band)

    def without(self, hierarchy: Hierarchy, evidence: Evidence) -> "Peeled":
        """`hierarchy` has the data in which the source was found."""
        data = self.data.holding(_without(self.data, evidence))
        return Peeled(data, (*self.sources, self.weighed(hierarchy, evidence)), self.energy + evidence.profile.power)

    def _loudest_in(self, series: BandSeries) -> Evidence | None:
        scorer = self.data.scorer
        hierarchy, found = scout(scorer.scout, series, around(self.data.band, scorer.scouted_hz))
        atoms = hierarchy.atoms[scorer.scout.ladder[-1].grid]
        tried = (Evidence(fit_source(atoms, coordinates), self.data) for coordinates in found[:_MOST_TRIED])
        return next((each for each in tried if each.is_source), None)

    def _next(self) -> "Peeled | None":
        """A source that stays at one frequency may have been taken for a line, so look before the cleaning too."""
        data = self.data
        for series in (data.series_with_lines, data.series)[not data.removed.any() :]:
            if evidence := self._loudest_in(series):
                return self.without(Hierarchy(data.scorer.schedule, series), evidence)
        return None

    def scouted(self) -> "Peeled":
        """Take out every source that the scout finds."""
        peeled = self
        while len(peeled.sources) < MOST_SOURCES and (further := peeled._next()):
            peeled = further
        return peeled
