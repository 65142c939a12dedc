"""A band's upper limit on h0, from injections into its own data.

Whether a source comes out louder than the band's loudest candidate hangs on its signal-to-noise ratio, and hardly on
anything else. So injections measure that one curve, where it turns, and the population is then summed over it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, log_expit, softmax

from cw_dnn.core.series import Sampling, Spectra, fast_length
from cw_dnn.core.sources import Sources
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.geometry.antenna import pattern_basis
from cw_dnn.lalio.windows import window_shape
from cw_dnn.search.cascade import CascadeScorer
from cw_dnn.search.scan import BandOutcome
from cw_dnn.simulate.signals import SignalGenerator

INJECTIONS, PASSES = 180, 12  # it stops at whichever comes first
_PER_PASS = 20
_CROWDING = 0.2  # the share of a band's power that one pass's injections may hold
_SPREAD = (-0.25, 0.5)  # of the log of their signal-to-noise ratio, around the turn
_APART_HZ, _MATCH_HZ = 1.5e-3, 6e-4  # at the detector
_POPULATION, _BATCH = 4000, 2**18  # sources; and samples that are simulated together
_WIDTHS = np.geomspace(0.01, 0.25, 12)  # of the turn, in that log
_CEILINGS = np.array([1, 0.98, 0.96, 0.93, 0.9, 0.85, 0.8, 0.7])


class Limit(NamedTuple):
    h0_limit: float
    h0_limit_error: float
    depth: float
    injections: np.int32


NO_LIMIT = Limit(math.nan, math.nan, math.nan, np.int32(0))


class Injector:
    """Adds sources to one band as it was cleaned, and says which of them beat its loudest candidate."""

    def __init__(self, outcome: BandOutcome) -> None:
        self.outcome, self.setup, self.scorer = outcome, outcome.searcher.setup, outcome.searcher.scorer
        timestamps, states, band = self.setup.timestamps, self.setup.motion.states, outcome.band
        self.loudest = outcome.scores.score.max(initial=-np.inf)
        used, timebase_s = outcome.searcher.weight > 0, timestamps.timebase_s
        inverse = np.where(used, outcome.cleaned.white.sqrt_sn(band, timebase_s) ** -2.0, 0)
        self.sqrt_sn = inverse[used].mean() ** -0.5
        gps = timestamps.first_gps + timestamps.offset_s + timebase_s / 2
        tensor = states.tensor_at(gps)[timestamps.detector_index, np.arange(len(gps))]
        self._exposure = (tensor.T * inverse * self.sqrt_sn**2 * timebase_s) @ tensor

        needed = self.setup.sweep.bins(band)
        count = fast_length(len(needed) + 16)
        self._first_bin = needed.start - 8
        length = math.ceil(timestamps.span_s / timebase_s * count) + 1
        sampling = Sampling(timestamps, np.ones(len(timestamps)), count, length)
        self._generator, self._rebuilder = SignalGenerator(states, sampling), Rebuilder(sampling)
        shapes = np.array([window_shape(kind, count) for kind in self.setup.windows.kinds])
        self._taper = shapes[self.setup.windows.index] * (sampling.step_s * math.sqrt(count) / 2)
        self.capacity = _CROWDING * used.sum() * timebase_s * np.ptp(self.setup.sweep.reach(band))
        if isinstance(self.scorer, CascadeScorer):  # the band's own sources must not pass for the injections
            self._quiet = self.scorer.statistic.residual(self._samples(outcome.cleaned.white.spectra), band)

    def draw(self, rng: np.random.Generator, count: int) -> Sources:
        return Sources.draw(rng, count, self.outcome.band, self.setup.region, 1.0, self.setup.ref_time_gps)

    def snr(self, sources: Sources) -> NDArray:
        """Return the signal-to-noise ratio of sources whose h0 is in units of `sqrt_sn`."""
        weights = np.einsum("sp,spc->sc", sources.mixture, pattern_basis(sources.alpha_rad, sources.delta_rad))
        return np.sqrt(np.einsum("sc,cd,sd->s", weights, self._exposure, weights.conj()).real)

    def raw(self, sources: Sources) -> NDArray[np.complex64]:
        """Return what the sources would add to the band's raw bins."""
        heterodyne_hz, raw = self._first_bin / self.setup.timestamps.timebase_s, self.outcome.raw
        strain = np.zeros(self._rebuilder.sampling.sample_weight.shape, np.complex64)
        batch = max(1, _BATCH // strain.size)
        for first in range(0, len(sources), batch):
            strain += self._generator(sources.take(slice(first, first + batch)), heterodyne_hz).sum(0).numpy()
        own = self._rebuilder.inverse(strain, self._first_bin, self._taper)
        out = Spectra(np.zeros_like(raw.bins), raw.first_bin)
        part = own.cut(range(raw.first_bin, raw.first_bin + raw.bins.shape[1]))
        out.cut(range(part.first_bin, part.first_bin + part.bins.shape[1])).bins[:] = part.bins * self.sqrt_sn
        return out.bins

    def _samples(self, white: Spectra) -> NDArray:
        assert isinstance(self.scorer, CascadeScorer)
        return self.scorer.series(white, self.outcome.band).samples

    def louder(self, sources: Sources) -> NDArray[np.bool_]:
        band, white, scorer = self.outcome.band, self.outcome.cleaned.white, self.scorer
        signal = replace(white.spectra, bins=self.outcome.cleaned.applied_to(self.raw(sources)))
        if isinstance(scorer, CascadeScorer):
            statistic, louder = scorer.statistic, np.zeros(len(sources), bool)
            run = statistic.open(self._quiet + self._samples(signal), band)
            fits, found = statistic.recover(run, scorer.plan.templates(sources, band))
            louder[found] = statistic.scores(fits)[:, 0] > self.loudest
            return louder
        both = replace(white, spectra=replace(signal, bins=signal.bins + white.spectra.bins))
        score, coordinates = scorer(self.outcome.raw, both, band)
        if not (count := int((score > self.loudest).sum())):
            return np.zeros(len(sources), bool)
        found_hz = self.setup.motion.mean_hz(scorer.locate(coordinates[:count], [band] * count))
        return (np.abs(self.setup.motion.mean_hz(sources.rows)[:, None] - found_hz) < _MATCH_HZ).any(1)


def _apart(injector: Injector, rng: np.random.Generator, count: int) -> Sources:
    """Draw up to `count` sources that do not overlap at the detector."""
    sources = injector.draw(rng, 4 * count)
    kept: list[int] = []
    seen_hz = injector.setup.motion.mean_hz(sources.rows)
    for index, freq_hz in enumerate(seen_hz):
        if len(kept) < count and (np.abs(seen_hz[kept] - freq_hz) > _APART_HZ).all():
            kept.append(index)
    return sources.take(kept)


def _trials(injector: Injector, rng: np.random.Generator) -> tuple[NDArray, NDArray, float]:
    """Return each injection's log of its signal-to-noise ratio, whether it won, and about where that turns."""
    scores, is_cascade = injector.outcome.scores, isinstance(injector.scorer, CascadeScorer)
    two_f = scores.coordinates[0, 4] if is_cascade and len(scores.score) else 2 * max(injector.loudest, 0) + 60
    turn, log_snr, won = (
        math.log(max(two_f, 9)) / 2 - math.log(injector.setup.windows.gain.mean()),
        np.empty(0),
        np.empty(0, bool),
    )
    for index in range(PASSES):
        count = int(np.clip(injector.capacity / math.exp(2 * turn), 1, _PER_PASS if is_cascade else _PER_PASS // 2))
        sources = _apart(injector, rng, count)
        wanted = turn + np.interp((rng.permutation(len(sources)) + rng.random()) / len(sources), (0, 1), _SPREAD)
        hits = injector.louder(replace(sources, h0=np.exp(wanted) / injector.snr(sources)))
        log_snr, won = np.append(log_snr, wanted), np.append(won, hits)
        if len(won) >= INJECTIONS:
            break
        aim = _SPREAD[1] / np.ptp(_SPREAD)
        turn += np.ptp(_SPREAD) * (aim - hits.mean()) * min(1, len(hits) / 4) / math.sqrt(1 + index)
    return log_snr, won, turn


def upper_limit(outcome: BandOutcome, confidence: float) -> Limit:
    injector, rng = Injector(outcome), np.random.default_rng([0x11417, round(outcome.band.low_hz * 1e4)])
    log_snr, won, turn = _trials(injector, rng)
    # Only the removal of a wandering line can hide a source however loud it is.
    blanked = any(not removal.is_tone for _, removal in outcome.cleaned.removed)
    grid = np.meshgrid(turn + np.linspace(-0.4, 0.4, 65), _WIDTHS, _CEILINGS[: None if blanked else 1])
    middle, width, ceiling = (values.ravel() for values in grid)
    above = (log_snr - middle[:, None]) / width[:, None]
    with np.errstate(divide="ignore"):
        lost = np.logaddexp(np.log1p(-ceiling)[:, None], np.log(ceiling)[:, None] + log_expit(-above[:, ~won]))
    log_likelihood = log_expit(above[:, won]).sum(1) + won.sum() * np.log(ceiling) + lost.sum(1)
    drawn = rng.choice(len(middle), 24, p=softmax(log_likelihood))

    unit = np.log(injector.snr(injector.draw(np.random.default_rng(0x11417), _POPULATION)))
    unit = np.sort(unit).reshape(-1, 20).mean(1)

    def log_h0(chosen: NDArray) -> float:
        def excess(value: float) -> float:
            found = ceiling[chosen] * expit((value + unit[:, None] - middle[chosen]) / width[chosen])
            return float(found.mean()) - confidence

        return (
            brentq(excess, turn - unit.max() - 3, turn - unit.min() + 3, xtol=1e-4) if excess(1e3) > 1e-3 else math.inf
        )

    best, each = log_h0(drawn), np.array([log_h0(drawn[i : i + 1]) for i in range(len(drawn))])
    if not math.isfinite(best) or not 0 < won.mean() < 1:
        return NO_LIMIT._replace(injections=np.int32(len(won)))
    h0 = injector.sqrt_sn * math.exp(best)
    return Limit(h0, h0 * float(np.std(np.minimum(each, best + 1))), math.exp(-best), np.int32(len(won)))
