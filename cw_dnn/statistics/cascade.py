"""The cascade statistic: track sums, blocks, a coherent search and a fit, each on what the last passed on."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.candidates import LOUD_ODDS, Candidates, Scores, loud_fits
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.core.settings import CascadeSettings
from cw_dnn.geometry.motion import NU, whitening
from cw_dnn.geometry.plan import Plan
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.compressor import Compressor
from cw_dnn.networks.head import Evidence
from cw_dnn.simulate.noise import gaussian_noise
from cw_dnn.statistics.bandpass import BandPass
from cw_dnn.statistics.cleaning import without_glitches, without_source
from cw_dnn.statistics.fits import Fits, Fitter, prior_widths

SCORES = ("cascade", "cascade-untrained", "cascade-maxF")
ALARM = 0.5  # log-odds from which a source is subtracted and the band searched again; 1 noise band in 15 has one
MOST_SOURCES = 8
_RIVAL_HZ, _RIVAL_PEAKS = 3e-3, 300  # how far from a source, in nu, and how hard, to look for a better one
_RIVAL_MARGIN = 3.0
_ORBIT_PER_S = 2e-11  # the Earth's acceleration over c
_ROTATION = 1.6e-6  # and the speed of its equator
_ECHO, _ECHO_HZ = 4e-3, 1.2e-3  # the most of its power that a subtracted source leaves, and how far around it
_ROOM = 4  # a disturbed band may pass on this many times what a quiet one does
_SAME = 0.7  # results nearer than this, in the metric of the lattice that gave them, lead to the same place


class CascadeStatistic:
    """A network bound to a plan. Threads may share one.

    Each stage passes on what exceeds a fixed level, so a candidate's fate does not depend on the rest of its
    band. The levels are those at which one simulated band of noise yields the counts in the settings.
    """

    def __init__(self, network: Cascade, plan: Plan, plain: bool = False) -> None:
        assert isinstance(plan.settings, CascadeSettings)
        self.network, self.plan, self.settings = network, plan, plan.settings
        self.device = network.head.states.device
        self.plain = plain or self.device.type != "cpu"
        self.compression = Compressor().frozen(len(plan.wiring.rows))
        self.coherent = plan
        if plan.timeline.blocks > 1:
            self.coherent = plan.coherent(self.settings.coherent_step, self.settings.coherent_radius)
        self.sharp = self.coherent.sharpened()
        self._fitter = Fitter(self.sharp)

        noise = gaussian_noise(np.random.default_rng(0x1E7E1), plan.timeline.sampling)
        run = self.open(noise, plan.typical_band)
        found = run.refine(run.peaks()[0])
        self._block_level = self._level(found, plan, self.settings.survivors)
        found = self.coherent_search(run, found)
        self._final_level = self._level(found, self.coherent, self.settings.shortlist)

    def reweighted(self, weight: NDArray) -> "CascadeStatistic":
        """Return the statistic for other noise weights. The levels hardly depend on those, and stay."""
        other, plan = copy.copy(self), self.plan.reweighted(weight)
        other.plan, other.compression = plan, Compressor().frozen(len(plan.wiring.rows))
        weights = plan.timeline.sampling, plan.wiring
        other.coherent = plan if self.coherent is self.plan else self.coherent.with_weights(*weights)
        other.sharp = self.sharp.with_weights(*weights)
        return other

    @property
    def cpu_s(self) -> float:
        """Estimate the cost of a band of noise on a 2023 server. It is counted, not timed, so that it repeats."""
        plan, atoms = self.plan, self.plan.timeline.atom_weight.size + 150
        offsets = plan.expected_peaks * len(plan.stencil.parents)
        offsets += self.settings.survivors * len(self.coherent.stencil.parents) * (self.coherent is not plan)
        return 0.008 + 1.8e-9 * offsets * atoms + 4e-11 * math.exp(plan.log_cells) * (len(plan.wiring.rows) + 8)

    @staticmethod
    def _distinct(found: Candidates, plan: Plan, level: float, limit: int) -> Candidates:
        found = found.take(found.log_evidence >= level)
        return found.take(thin(found.template @ whitening(plan.fine), found.log_evidence, _SAME, limit))

    def _level(self, found: Candidates, plan: Plan, count: int) -> float:
        best = self._distinct(found, plan, -np.inf, count)
        return float(best.log_evidence[-1]) if len(best) == count else -np.inf

    def open(self, samples: NDArray, band: Band) -> BandPass:
        return BandPass.open(
            self.plan, self.compression, self.plain, band, torch.as_tensor(samples, device=self.device)
        )

    def gated(self, samples: NDArray, band: Band) -> BandPass:
        run = self.open(samples, band)
        clean = without_glitches(samples, run.atoms.spectra, self.plan.timeline)
        return run if clean is samples else self.open(clean, band)

    def coherent_search(self, run: BandPass, found: Candidates, room: int = _ROOM) -> Candidates:
        """Search the whole span around the block layer's best results, with `room` for that many bands' worth."""
        if self.coherent is self.plan:
            return found
        survivors = self._distinct(found, self.plan, self._block_level, room * self.settings.survivors)
        return replace(run, plan=self.coherent).best_offsets(self.plan.within_spin_limits(survivors.template))

    def fit(self, run: BandPass, found: Candidates, room: int = _ROOM) -> Fits:
        found = self._distinct(found, self.coherent, self._final_level, room * self.settings.shortlist)
        # A band can be narrower than a lattice's reach in frequency, so try its nearest edge too.
        freq_hz = found.template @ run.limits.source_frequency
        shift_hz = np.clip(freq_hz, *run.limits.box[3]) - freq_hz
        moved = found.take(np.concatenate([np.arange(len(found)), np.flatnonzero(shift_hz)]))
        moved.template[len(found) :, NU] += shift_hz[shift_hz != 0]
        return self._fitter(run.under(self.sharp), moved)

    def follow(self, run: BandPass, peaks: NDArray, room: int = _ROOM) -> Fits:
        """Take the track layer's peaks through every later stage."""
        return self.fit(run, self.coherent_search(run, run.refine(peaks), room), room)

    def near(self, run: BandPass, templates: NDArray) -> Fits:
        """Search only around some templates. There, it finds what a search of the whole band does."""
        peaks = run.peaks_in(*self.plan.windows_near(run.band, templates), 200 * len(templates))[0]
        return self.follow(run, peaks, _ROOM + len(templates))

    def recover(self, run: BandPass, templates: NDArray) -> tuple[Fits, NDArray[np.int64]]:
        """Return the best fit near each injected template that has one, and which template that is."""
        fits = self.near(run, templates)
        nearest = np.abs(fits.source[:, :1] - templates[:, NU]).argmin(1)
        ranked = np.argsort(-fits.log_odds, kind="stable")[: np.isfinite(fits.log_inside).sum()]
        found, first = np.unique(nearest[ranked], return_index=True)
        return fits.take(ranked[first]), found

    def separate(self, fits: Fits) -> Fits:
        """Keep the best of each group of fits that lie in the band and share a frequency at the detector."""
        fits = fits.take(np.isfinite(fits.log_inside))
        return fits.take(thin(fits.source[:, :1], fits.log_odds, self.plan.separation_hz, len(fits)))

    def _rivals(self, run: BandPass, nu_hz: float, reach_hz: float, energy: float) -> Fits:
        """Search the whole region around one frequency at the detector, without regard to the band's edges.

        A source of that energy may fill the track layer's bytes on thousands of tracks. It is then turned down first.
        """
        wiring, box = self.plan.wiring, run.limits.box.copy()
        ends = np.clip((nu_hz + np.array([-reach_hz, reach_hz])) // wiring.bin_hz, 0, wiring.fft - 1)
        windows = np.tile(np.array([ends[0], ends[1] - ends[0] + 1], np.int64), (len(self.plan.bank), 1))
        box[3] = -1e9, 1e9
        quiet, enough = run, 100 + 10 * len(wiring.rows)
        if energy > 3 * enough:
            quiet = self.open(run.samples.cpu().numpy() * np.float32(math.sqrt(enough / energy)), run.band)
        peaks = quiet.peaks_in(slice(None), windows, _RIVAL_PEAKS)[0]
        if not len(peaks) and quiet is not run:  # the energy is in too few segments to pass when turned down
            peaks = run.peaks_in(slice(None), windows, _RIVAL_PEAKS)[0]
        return self.follow(replace(run, limits=run.limits._replace(box=box)), peaks, 1)

    def behind(self, samples: NDArray, band: Band, seen: Band, energy: float) -> Fits:
        """Return the sources whose tracks may cross some frequencies, which are counted from the heterodyne."""
        spin_hz_s = _ORBIT_PER_S * band.high_hz + np.abs(self.plan.region.f1dot_hz_s).max()
        sweep_hz = spin_hz_s * self.plan.motion.timestamps.span_s / 2 + _ROTATION * band.high_hz
        return self._rivals(self.open(samples, band), sum(seen) / 2, seen.width_hz / 2 + sweep_hz, energy)

    def _culprit(self, run: BandPass, fit: Fits) -> Fits:
        """Return the source behind a loud fit, which may be a louder one from another band and part of the sky."""
        both = fit + self._rivals(run, fit.source[0, NU], _RIVAL_HZ, fit.power[0])
        return both.take([int(np.argmax(both.strength - _RIVAL_MARGIN * np.isinf(both.log_inside)))])

    def _without_echoes(self, fits: Fits, sources: Fits) -> Fits:
        """Drop what is faint enough, and near enough to a subtracted source, to be the subtraction's own error."""
        reach_hz = max(_ECHO_HZ, 2 / self.plan.sweep.timebase_s)
        distance = np.maximum(np.abs(fits.source[:, :1] - sources.source[:, NU]) / reach_hz, 1)
        return fits.take(fits.power > _ECHO * (sources.power / distance**4).max(1))

    def _peeled(self, samples: NDArray, band: Band, most_sources: int) -> tuple[Fits, Fits, BandPass]:
        """Subtract a band's sources, loudest first.

        Return them and the other candidates, then the fits that were left to other bands, then what is left.
        """
        run = self.gated(samples, band)
        fits = self.follow(run, run.peaks()[0])
        sources = displaced = fits.take(slice(0))
        while len(sources) < most_sources and fits.log_odds.max(initial=-np.inf) > ALARM:
            best = fits.take([int(np.argmax(fits.log_odds))])
            sources += self._culprit(run, best)
            if np.isinf(sources.log_inside[-1]):
                displaced += best
            run = self.open(without_source(run.samples.cpu().numpy(), self.plan.timeline, sources.template[-1]), band)
            fits = self._without_echoes(self.follow(run, run.peaks()[0]), sources)
        outside = fits.take(np.isinf(fits.log_inside) & (fits.strength > LOUD_ODDS))
        displaced += outside.take(thin(outside.source[:, :1], outside.strength, _RIVAL_HZ, most_sources))
        return sources.take(np.isfinite(sources.log_inside)) + self.separate(fits), displaced, run

    def fits(self, samples: NDArray, band: Band, most_sources: int = MOST_SOURCES) -> Fits:
        """Return a band's sources, each fitted with the louder ones subtracted, then its other candidates."""
        return self._peeled(samples, band, most_sources)[0]

    def residual(self, samples: NDArray, band: Band) -> NDArray:
        """Return a band's samples without their glitches and sources."""
        return self._peeled(samples, band, MOST_SOURCES)[2].samples.cpu().numpy()

    def evidence(self, fits: Fits) -> Evidence:
        spin = np.abs(fits.source[:, 3] - np.mean(self.plan.region.f1dot_hz_s))
        inset = (prior_widths(self.plan.region)[2] / 2 - spin) / np.sqrt(fits.covariance[:, 3, 3])
        sums, volume, spread, margin = (
            torch.as_tensor(values, dtype=torch.float32, device=self.device)
            for values in (fits.sums, fits.log_volume + fits.log_inside, fits.spread, inset)
        )
        return self.network.head.weigh(sums, volume, spread, margin, float(self.plan.timeline.atom_weight.sum()))

    @torch.inference_mode()
    def scores(self, fits: Fits) -> NDArray[np.float64]:
        """Return (fit, 3): each of `SCORES`."""
        if not len(fits):
            return np.empty((0, len(SCORES)))
        evidence = self.evidence(fits)
        return np.column_stack([self.network.head(evidence).cpu(), evidence.log_odds.cpu(), fits.power])

    def ranked(self, fits: Fits) -> Scores:
        """A candidate's coordinates are its freq, alpha, delta, f1dot, 2F and untrained score."""
        (score, untrained, power), rows = self.scores(fits).T, fits.rows
        order = np.argsort(-score, kind="stable")
        loud = loud_fits(untrained, score, power + fits.log_inside, rows)
        return Scores(score[order], np.column_stack([rows, 2 * power, untrained])[order], loud)

    def __call__(self, series: BandSeries, band: Band) -> Scores:
        fits, displaced, _ = self._peeled(series.samples, band, MOST_SOURCES)
        inside = np.maximum(displaced.power + displaced.log_inside, 0)
        others = loud_fits(displaced.strength, np.full(len(displaced), -np.inf), inside, displaced.rows)
        scores = self.ranked(fits)
        return scores._replace(loud=[*scores.loud, *others])
