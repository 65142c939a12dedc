"""The cascade over days: the engine's finalists are fitted and scored, and loud ones are subtracted."""

import copy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.candidates import LOUD_ODDS, Scores, loud_fits
from cw_dnn.core.region import Band, unit_vectors
from cw_dnn.core.series import BandSeries
from cw_dnn.engine.atoms import sampling_for
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.days import days_schedule
from cw_dnn.engine.hierarchy import Hierarchy, distinct
from cw_dnn.engine.odds import SPREAD
from cw_dnn.engine.schedule import Planner, Tuning
from cw_dnn.engine.splitting import measure_levels
from cw_dnn.geometry.antenna import angles
from cw_dnn.geometry.motion import F1DOT, NU, SKY
from cw_dnn.geometry.plan import BandGeometry, top_of
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.layers import atom_spectra
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.statistics.cleaning import without_glitches, without_source
from cw_dnn.statistics.fits import BandAtoms, Fits, Fitter, prior_widths

SCORES = ("cascade", "cascade-untrained", "cascade-maxF")
ALARM = 0.5  # log-odds from which a source is subtracted and the band searched again; 1 noise band in 15 has one
MOST_SOURCES = 8
_RIVAL_HZ, _RIVAL_PEAKS = 3e-3, 300  # how far from a source, in nu, and how hard, to look for a better one
_RIVAL_MARGIN = 3.0
_ORBIT_PER_S = 2e-11  # the Earth's acceleration over c
_ROTATION = 1.6e-6  # and the speed of its equator
_ECHO, _ECHO_HZ = 4e-3, 1.2e-3  # the most of its power that a subtracted source leaves, and how far around it
_FIXED_S = 0.008  # for the gate, the fits and the head
_SHARP_PADDING = 11  # with which the fit's atoms lose 0.4% of a signal's power


class CascadeStatistic:
    """A network bound to the bands of one width in one rung. Threads may share one."""

    def __init__(self, network: Cascade, geometry: BandGeometry, effort: float) -> None:
        self.network, self.device, self._gate = network, network.head.states.device, geometry.timeline
        atoms = geometry.timeline.atoms_per_segment * network.settings.atom_split
        self.plan = replace(geometry, timeline=replace(self._gate, atoms_per_segment=atoms, padding=_SHARP_PADDING))
        self.fitter = Fitter(self.plan)
        motion, sampling, band = geometry.motion, geometry.timeline.sampling, geometry.typical_band
        model = IsolatedStar(motion.states, motion.timestamps.middle_gps, motion.ref_time_gps, geometry.region)
        sampling = sampling_for(motion.timestamps, sampling.weight, sampling.bins)
        self.schedule = days_schedule(Planner(model, sampling, top_of(band), Tuning()), network.settings, effort)
        self.levels = measure_levels(self.schedule, band, geometry.heterodyne_hz(band))

    def reweighted(self, weight: NDArray) -> "CascadeStatistic":
        """Return the statistic for other noise weights. The levels hardly depend on those, and stay."""
        other = copy.copy(self)
        other.plan = replace(self.plan, timeline=self.plan.timeline.reweighted(weight))
        other._gate = self._gate.reweighted(weight)
        other.schedule = self.schedule.reweighted(replace(self.schedule.first.grid.sampling, weight=weight))
        return other

    @property
    def cpu_s(self) -> float:
        """Estimate the cost of a band of noise. It is counted, not timed, so that it repeats."""
        return _FIXED_S + self.schedule.cpu_s

    def open(self, samples: NDArray, band: Band) -> BandAtoms:
        return BandAtoms(self.plan, band, samples)

    def gated(self, samples: NDArray, band: Band) -> BandAtoms:
        spectra = atom_spectra(torch.from_numpy(samples), self._gate).numpy()
        return self.open(without_glitches(samples, spectra, self._gate), band)

    def hierarchy(self, run: BandAtoms) -> Hierarchy:
        samples = np.zeros((len(run.samples), self.schedule.first.grid.sampling.length), np.complex64)
        samples[:, : run.samples.shape[1]] = run.samples[:, : samples.shape[1]]
        return Hierarchy(self.schedule, BandSeries(samples, self.plan.heterodyne_hz(run.band)))

    def fit(self, run: BandAtoms, finalists: Candidates, in_band: bool = True) -> Fits:
        """A band can be narrower than a lattice's step in frequency, so its nearest edge is tried too."""
        model = self.schedule.model
        doppler = model.doppler(finalists.coordinates)
        starts = self.plan.motion.templates(*(doppler[name] for name in model.names))
        starts[:, NU] -= self.plan.heterodyne_hz(run.band)
        shift_hz = (np.clip(doppler["freq"], *run.band) - doppler["freq"]) * in_band
        moved = starts[shift_hz != 0]
        moved[:, NU] += shift_hz[shift_hz != 0]
        return self.fitter(run, np.concatenate([starts, moved]))

    def search(self, run: BandAtoms) -> Fits:
        cells = self.schedule.first.cells(run.band)
        return self.fit(run, self.hierarchy(run).search(cells, self.levels, 1.0).finalists)

    def near(self, run: BandAtoms, templates: NDArray) -> Fits:
        """Search only around some templates. There, it finds what a search of the whole band does."""
        model, motion = self.schedule.model, self.plan.motion
        alpha, delta = angles(templates[:, SKY])
        f1dot = templates[:, F1DOT] / motion.rate(unit_vectors(alpha, delta)) ** 2
        freq_hz = motion.source_hz(templates[:, NU] + self.plan.heterodyne_hz(run.band), alpha, delta, f1dot)
        sources = model.coordinates(model.named(np.column_stack([freq_hz, alpha, delta, f1dot])))
        return self.fit(run, self.hierarchy(run).near(run.band, sources, self.levels).finalists)

    def recover(self, run: BandAtoms, templates: NDArray) -> tuple[Fits, NDArray[np.int64]]:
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

    def _rivals(self, run: BandAtoms, nu_hz: float, reach_hz: float) -> Fits:
        """Search the whole region around one frequency at the detector, without regard to the band's edges."""
        schedule, hierarchy = self.schedule, self.hierarchy(run)
        seen_hz = nu_hz + self.plan.heterodyne_hz(run.band)
        cells = schedule.first.cells_seen_in(Band(seen_hz - reach_hz, seen_hz + reach_hz))
        peaks = distinct(hierarchy.peaks(cells, self.levels.climb), schedule.first, 0.0, _RIVAL_PEAKS)
        limits = np.minimum(schedule.counts[1:], _RIVAL_PEAKS).astype(int)
        return self.fit(run, hierarchy.climb(peaks, self.levels.passing[1:], limits).finalists, in_band=False)

    def behind(self, samples: NDArray, band: Band, seen: Band) -> Fits:
        """Return the sources whose tracks may cross some frequencies, which are counted from the heterodyne."""
        spin_hz_s = _ORBIT_PER_S * band.high_hz + np.abs(self.plan.region.f1dot_hz_s).max()
        sweep_hz = spin_hz_s * self.plan.motion.timestamps.span_s / 2 + _ROTATION * band.high_hz
        return self._rivals(self.open(samples, band), sum(seen) / 2, seen.width_hz / 2 + sweep_hz)

    def _culprit(self, run: BandAtoms, fit: Fits) -> Fits:
        """Return the source behind a loud fit, which may be a louder one from another band and part of the sky."""
        both = fit + self._rivals(run, fit.source[0, NU], _RIVAL_HZ)
        return both.take([int(np.argmax(both.strength - _RIVAL_MARGIN * np.isinf(both.log_inside)))])

    def _without_echoes(self, fits: Fits, sources: Fits) -> Fits:
        """Drop what is faint enough, and near enough to a subtracted source, to be the subtraction's own error."""
        reach_hz = max(_ECHO_HZ, 2 / self.plan.sweep.timebase_s)
        distance = np.maximum(np.abs(fits.source[:, :1] - sources.source[:, NU]) / reach_hz, 1)
        return fits.take(fits.power > _ECHO * (sources.power / distance**4).max(1))

    def _peeled(self, samples: NDArray, band: Band, most_sources: int) -> tuple[Fits, Fits, BandAtoms]:
        """Subtract a band's sources, loudest first.

        Return them and the other candidates, then the fits that were left to other bands, then what is left.
        """
        run = self.gated(samples, band)
        fits = self.search(run)
        sources = displaced = fits.take(slice(0))
        while len(sources) < most_sources and fits.log_odds.max(initial=-np.inf) > ALARM:
            best = fits.take([int(np.argmax(fits.log_odds))])
            sources += self._culprit(run, best)
            if np.isinf(sources.log_inside[-1]):
                displaced += best
            run = self.open(without_source(run.samples, self._gate, sources.template[-1]), band)
            fits = self._without_echoes(self.search(run), sources)
        outside = fits.take(np.isinf(fits.log_inside) & (fits.strength > LOUD_ODDS))
        displaced += outside.take(thin(outside.source[:, :1], outside.strength, _RIVAL_HZ, most_sources))
        return sources.take(np.isfinite(sources.log_inside)) + self.separate(fits), displaced, run

    def fits(self, samples: NDArray, band: Band, most_sources: int = MOST_SOURCES) -> Fits:
        """Return a band's sources, each fitted with the louder ones subtracted, then its other candidates."""
        return self._peeled(samples, band, most_sources)[0]

    def residual(self, samples: NDArray, band: Band) -> NDArray:
        """Return a band's samples without their glitches and sources."""
        return self._peeled(samples, band, MOST_SOURCES)[2].samples

    def evidence(self, fits: Fits) -> Evidence:
        spin = np.abs(fits.source[:, 3] - np.mean(self.plan.region.f1dot_hz_s))
        inset = (prior_widths(self.plan.region)[2] / 2 - spin) / np.sqrt(fits.covariance[:, 3, 3])
        sums, volume, spread, margin = (
            torch.as_tensor(values, dtype=torch.float32, device=self.device)
            for values in (fits.sums, fits.log_volume + fits.log_inside, np.full(len(fits), SPREAD), inset)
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
