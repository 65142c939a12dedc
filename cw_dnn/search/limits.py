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

from cw_dnn.core.candidates import LOUD_ODDS, Scores
from cw_dnn.core.series import Sampling, Spectra, fast_length
from cw_dnn.core.sources import Sources
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import power_of, whiten
from cw_dnn.geometry.antenna import pattern_basis
from cw_dnn.lalio.windows import window_shape
from cw_dnn.search.audit import ALIAS_RATIO
from cw_dnn.search.cascade import CascadeScorer
from cw_dnn.search.scan import BandOutcome, RungScan
from cw_dnn.search.status import Status
from cw_dnn.simulate.signals import SignalGenerator

INJECTIONS, PASSES = 180, 12  # it stops at whichever comes first
_PER_PASS = 20
_CROWDING = 0.2  # the share of a band's power that one pass's injections may hold
_SPREAD = (-0.25, 0.5)  # of the log of their signal-to-noise ratio, around the turn
_APART_HZ, _MATCH_HZ = 1.5e-3, 6e-4  # at the detector
_POPULATION, _BATCH = 4000, 2**18  # sources; and samples that are simulated together
_WIDTHS = np.geomspace(0.01, 0.25, 12)  # of the turn, in that log
_CEILINGS = np.array([1, 0.98, 0.96, 0.93, 0.9, 0.85, 0.8, 0.7])  # the share that wins however loud it is
_UNDOUBTED = 0.9  # the least share of its Gaussian odds that the head leaves to a source on the model


class Limit(NamedTuple):
    h0_limit: float
    h0_limit_error: float
    depth: float
    injections: np.int32


NO_LIMIT = Limit(math.nan, math.nan, math.nan, np.int32(0))


class Injector:
    """Adds sources to one band's raw data, and says which of them beat its loudest candidate.

    They are cleaned, gated and judged afresh, as real sources are. Only the estimate of the noise is kept, since
    several injections together would raise it.
    """

    def __init__(self, scan: RungScan, outcome: BandOutcome) -> None:
        assert outcome.cleaned is not None
        self.scan, self.outcome, self.cleaned = scan, outcome, outcome.cleaned
        self.setup, self.scorer, band, white = scan.setup, outcome.scorer, outcome.band, outcome.cleaned.white
        timestamps, states, timebase_s = self.setup.timestamps, self.setup.motion.states, white.timestamps.timebase_s
        self.loudest = _level(outcome.scores)
        self.sqrt_sn = np.nanmean(white.sqrt_sn(band) ** -2.0) ** -0.5
        self._before = whiten(outcome.raw, timestamps)
        gps = timestamps.first_gps + timestamps.offset_s + timebase_s / 2
        tensor = states.tensor_at(gps)[timestamps.detector_index, np.arange(len(gps))]
        weight = np.nan_to_num(np.exp(2 * math.log(self.sqrt_sn * timebase_s) - white.log_level)) / 2
        weighted = tensor * (weight * self.setup.windows.gain**2)[:, None]
        self._exposure = np.array([weighted[own].T @ tensor[own] for own in timestamps.by_detector])

        needed = self.setup.sweep.bins(band)
        count = fast_length(len(needed) + 16)
        self._first_bin = needed.start - 8
        length = math.ceil(timestamps.span_s / timebase_s * count) + 1
        sampling = Sampling(timestamps, np.ones(len(timestamps)), count, length)
        self._generator, self._rebuilder = SignalGenerator(states, sampling), Rebuilder(sampling)
        shapes = np.array([window_shape(kind, count) for kind in self.setup.windows.kinds])
        self._taper = shapes[self.setup.windows.index] * (sampling.step_s * math.sqrt(count) / 2)
        self.capacity = _CROWDING * white.usable.sum() * timebase_s * np.ptp(self.setup.sweep.reach(band))
        if isinstance(self.scorer, CascadeScorer):  # the band's own sources must not pass for the injections
            samples, statistic = self.scorer.series(white.spectra, band).samples, self.scorer.statistic
            self._own = statistic.gated(samples, band).samples.cpu().numpy() - statistic.residual(samples, band)

    def draw(self, rng: np.random.Generator, count: int) -> Sources:
        return Sources.draw(rng, count, self.outcome.band, self.setup.region, 1.0, self.setup.ref_time_gps)

    def snr(self, sources: Sources) -> NDArray:
        """Return the signal-to-noise ratio of sources whose h0 is in units of `sqrt_sn`, in their own bins' noise."""
        white = self.cleaned.white
        seen_bin = self.setup.motion.mean_hz(sources.rows) * white.timestamps.timebase_s - white.spectra.first_bin
        inverse_shape = np.exp(-white.log_shape.take(np.rint(seen_bin).astype(int), 1, mode="clip"))
        weights = np.einsum("sp,spc->sc", sources.mixture, pattern_basis(sources.alpha_rad, sources.delta_rad))
        by_detector = ((weights @ self._exposure) * weights.conj()).real.sum(2)
        return np.sqrt((by_detector * inverse_shape).sum(0))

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

    def louder(self, sources: Sources) -> NDArray[np.bool_]:
        band, before, motion = self.outcome.band, self._before, self.setup.motion
        added = self.raw(sources)
        power = power_of(self.cleaned.white.scaled(added))
        crowd = np.array([power[own].sum(0) for own in self.setup.timestamps.by_detector]) if len(sources) > 1 else None
        cleaned = self.scan.clean_whitened(before.holding(before.spectra.bins + before.scaled(added)), band, crowd)
        if cleaned.status is not Status.OK:
            return np.zeros(len(sources), bool)
        if isinstance(self.scorer, CascadeScorer):
            scores = self.scorer.near(
                self.scorer.series(cleaned.white.spectra, band).samples - self._own, band, sources
            )
        else:
            scores = self.scorer(self.outcome.raw, cleaned.white, band)
        if not (count := int((scores.score > self.loudest).sum())):
            return np.zeros(len(sources), bool)
        true_hz = motion.mean_hz(sources.rows)[:, None]
        found_hz = motion.mean_hz(self.scorer.locate(scores.coordinates[:count], [band] * count))
        won = (np.abs(true_hz - found_hz) < _MATCH_HZ).any(1)
        near = np.abs(true_hz - motion.mean_hz(np.reshape([fit.source for fit in scores.loud], (-1, 4)))) < _MATCH_HZ
        audit = self.scan.audit(cleaned, band)
        stands = np.array([fit.accepted and not audit.is_line(fit) for fit in scores.loud], bool)
        return won & (~near.any(1) | (near & stands).any(1))


def _level(scores: Scores) -> float:
    """Return the score to beat: the loudest, with whatever the head took from a loud source given back."""
    if not (accepted := [fit for fit in scores.loud if fit.accepted and fit.gaussian_odds >= LOUD_ODDS]):
        return scores.loudest
    bound = ALIAS_RATIO * max(fit.gaussian_odds for fit in accepted)
    loudest = max(fit.gaussian_odds for fit in scores.loud if fit.gaussian_odds <= bound)
    return scores.loudest + max(_UNDOUBTED * loudest - LOUD_ODDS - max(fit.odds for fit in accepted), 0.0)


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
    two_f = scores.coordinates[:, 4].max() if is_cascade and len(scores.score) else 2 * max(injector.loudest, 0) + 60
    turn, log_snr, won = math.log(max(two_f, 9)) / 2, np.empty(0), np.empty(0, bool)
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


def upper_limit(scan: RungScan, outcome: BandOutcome, confidence: float) -> Limit:
    """A band that is vetoed, or that holds anything unexplained, has none."""
    if outcome.status is not Status.OK or outcome.doubts:
        return NO_LIMIT
    injector, rng = Injector(scan, outcome), np.random.default_rng([0x11417, round(outcome.band.low_hz * 1e4)])
    log_snr, won, turn = _trials(injector, rng)
    # Only the removal of a wandering line hides a source however loud it is, and leaves its band ok.
    blanked = injector.cleaned.blanked().any()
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
