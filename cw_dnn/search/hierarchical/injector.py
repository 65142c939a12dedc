"""Injections for an upper limit over a whole run. Each is searched for only near its own place."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.engine.fit import fit_source
from cw_dnn.engine.odds import Odds, weigh
from cw_dnn.lalio.windows import tapers
from cw_dnn.search.hierarchical.conditioning import Conditioned
from cw_dnn.search.hierarchical.evidence import Evidence
from cw_dnn.search.hierarchical.scan import HierarchicalScan
from cw_dnn.search.injector import Injector
from cw_dnn.search.scan import BandOutcome

_BINS = 32  # of each SFT, which hold all but 0.6% of a source's power
_CAPACITY = 6.0  # for one pass's squared signal-to-noise ratios, in all, for each SFT; they raise the noise by 0.5%
_MATCH = 16.0  # in the metric, which far overstates the loss of a fit that slips by a cycle at one end of the span
# Half of the sources are found at a squared signal-to-noise ratio of about the first, plus the second times the scatter
# of the first stage's sum.
_TURN = 80.0, 8.0


def recovered(data: Conditioned, sources: Sources) -> Odds:
    """Return the best candidate at each source's place. Where no source is accepted there, it scores -inf."""
    model = data.scorer.schedule.model
    truth, last = model.coordinates(model.named(sources.rows)), data.scorer.schedule.ladder[-1]
    finalists = data.hierarchy.near(data.band, truth, data.scorer.levels).finalists
    missed = Odds(truth, np.zeros(len(truth)), *np.full((3, len(truth)), -np.inf))
    odds = missed + weigh(data.hierarchy, data.scorer.head, finalists, data.band)
    near = (((truth[:, None] - odds.coordinates) @ last.whitening) ** 2).sum(2) < _MATCH
    best = np.where(near, odds.score, -np.inf).argmax(1)
    best = np.where(np.isfinite(odds.score[best]) & near[np.arange(len(best)), best], best, np.arange(len(best)))
    for row, index in enumerate(best.tolist()):
        if last.segments == 1 and index >= len(truth):
            fit = fit_source(data.hierarchy.atoms[last.grid], odds.coordinates[index])
            best[row] = index if Evidence(fit, data).is_source else row
    return odds.take(best)


class HierarchicalInjector(Injector):
    """Its injections are whitened, cleaned and judged with the band's data, as real sources are.

    They go without the scout, which can only find more.
    """

    cleaned: Conditioned
    per_pass, apart_hz = 45, 0.0

    def __init__(self, scan: HierarchicalScan, outcome: BandOutcome) -> None:
        super().__init__(scan, outcome)
        self._scan, self._taper = scan, tapers(self.setup.windows, _BINS)
        self.capacity = _CAPACITY * len(self.setup.timestamps)

    @property
    def turn(self) -> float:
        faintest = _TURN[0] + _TURN[1] * math.sqrt(2 * self._scan.scorer.schedule.first.segments)
        return max(faintest, self.outcome.scores.coordinates[:, 4].max(initial=0))

    def raw(self, sources: Sources) -> NDArray[np.complex64]:
        search, raw = self._scan.scorer.search, self.outcome.raw
        out = Spectra(np.zeros_like(raw.bins), raw.first_bin)
        amplitudes = self.sqrt_sn * sources.mixture * np.exp(1j * sources.phi0_rad)[:, None]
        for source, each in zip(search.model.coordinates(search.model.named(sources.rows)), amplitudes, strict=True):
            search.waveform.add(out, source, each, self._taper)
        return out.bins

    def louder(self, sources: Sources) -> NDArray[np.bool_]:
        raw = self.outcome.raw
        data = self.cleaned.holding(Spectra(raw.bins + self.raw(sources), raw.first_bin))
        return recovered(data, sources).score > self.loudest
