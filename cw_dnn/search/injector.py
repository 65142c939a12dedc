"""Adding sources to one band's raw data, and seeing which of them beat its loudest candidate."""

import math
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.candidates import LOUD_ODDS, Scores
from cw_dnn.core.series import Sampling, Spectra, fast_length
from cw_dnn.core.sources import Sources
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import power_of, whiten
from cw_dnn.geometry.antenna import pattern_basis
from cw_dnn.lalio.windows import tapers
from cw_dnn.search.audit import ALIAS_RATIO
from cw_dnn.search.cascade import CascadeScorer
from cw_dnn.search.cleaning import Cleaned
from cw_dnn.search.scan import BandOutcome, RungScan, Scan
from cw_dnn.search.scorer import BandScorer
from cw_dnn.search.status import Status
from cw_dnn.simulate.signals import SignalGenerator

_CROWDING = 0.2  # the share of a band's power that one pass's injections may hold
_MATCH_HZ = 6e-4  # at the detector
_BATCH = 2**18  # samples that are simulated together
_UNDOUBTED = 0.9  # the least share of its Gaussian odds that the head leaves to a source on the model


class Injector:
    """A source's h0 is in units of `sqrt_sn`."""

    per_pass = 20  # the most injections that are searched for together
    apart_hz = 1.5e-3  # the least distance between them, at the detector
    capacity: float  # the most that their squared signal-to-noise ratios may add up to
    hides = False  # whether the cleaning can hide a source however loud it is, and leave its band ok

    def __init__(self, scan: Scan, outcome: BandOutcome) -> None:
        assert outcome.cleaned is not None
        self.outcome, self.cleaned = outcome, outcome.cleaned
        self.setup, band, white = scan.setup, outcome.band, outcome.cleaned.white
        timestamps, states, timebase_s = self.setup.timestamps, self.setup.motion.states, white.timestamps.timebase_s
        self.loudest = _level(outcome.scores)
        self.sqrt_sn = np.nanmean(white.sqrt_sn(band) ** -2.0) ** -0.5
        gps = timestamps.first_gps + timestamps.offset_s + timebase_s / 2
        tensor = states.tensor_at(gps)[timestamps.detector_index, np.arange(len(gps))]
        weight = np.nan_to_num(np.exp(2 * math.log(self.sqrt_sn * timebase_s) - white.log_level)) / 2
        weighted = tensor * (weight * self.setup.windows.gain**2)[:, None]
        self._exposure = np.array([weighted[own].T @ tensor[own] for own in timestamps.by_detector])

    @property
    def turn(self) -> float:
        """Guess the squared signal-to-noise ratio at which half of the sources win."""
        raise NotImplementedError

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

    def louder(self, sources: Sources) -> NDArray[np.bool_]:
        raise NotImplementedError


class BandInjector(Injector):
    """Its injections are cleaned, gated and judged afresh, as real sources are.

    Only the estimate of the noise is kept, since several injections together would raise it.
    """

    cleaned: Cleaned

    def __init__(self, scan: RungScan, outcome: BandOutcome) -> None:
        super().__init__(scan, outcome)
        self.scan, self.scorer = scan, cast(BandScorer, outcome.scorer)
        band, white, timestamps = outcome.band, self.cleaned.white, self.setup.timestamps
        states, timebase_s = self.setup.motion.states, timestamps.timebase_s
        self._before, self.hides = whiten(outcome.raw, timestamps), bool(self.cleaned.blanked().any())
        needed = self.setup.sweep.bins(band)
        count = fast_length(len(needed) + 16)
        self._first_bin = needed.start - 8
        length = math.ceil(timestamps.span_s / timebase_s * count) + 1
        sampling = Sampling(timestamps, np.ones(len(timestamps)), count, length)
        self._generator, self._rebuilder = SignalGenerator(states, sampling), Rebuilder(sampling)
        self._taper = tapers(self.setup.windows, count) * (sampling.step_s * math.sqrt(count) / 2)
        self.capacity = _CROWDING * white.usable.sum() * timebase_s * np.ptp(self.setup.sweep.reach(band))
        if isinstance(self.scorer, CascadeScorer):  # the band's own sources must not pass for the injections
            samples, statistic = self.scorer.series(white.spectra, band).samples, self.scorer.statistic
            self._own = statistic.gated(samples, band).samples - statistic.residual(samples, band)
        else:
            self.per_pass //= 2

    @property
    def turn(self) -> float:
        scores = self.outcome.scores
        if isinstance(self.scorer, CascadeScorer) and len(scores.score):
            return float(scores.coordinates[:, 4].max())
        return 2 * max(self.loudest, 0) + 60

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
