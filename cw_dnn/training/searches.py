"""What a head learns from: searches drawn at random, and the fits that the engine itself finds in them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.band.engine_scan import EngineScan
from cw_dnn.band.engine_statistic import EngineStatistic
from cw_dnn.band.lines_over_months import MonthsData
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options
from cw_dnn.band.subtraction import Residual
from cw_dnn.compute.thinning import thin
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.settings import within
from cw_dnn.data.sources import Sources
from cw_dnn.data.targets import Range
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.features import Features
from cw_dnn.engine.fit import Fits, Fitter
from cw_dnn.engine.network import HeadNetwork
from cw_dnn.engine.odds import features_of
from cw_dnn.signal.antenna import angles
from cw_dnn.signal.disturbances import glitches, log_uniform
from cw_dnn.signal.noise import complex_noise, drifting_level, observing_starts
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.tones import Tones, line_tones
from cw_dnn.training.loop import Training
from cw_dnn.training.recorded import RecordedNoise

TIMEBASE_S = 1800.0
_EFFORT = 0.15  # cheap searches, whose candidates look much like those of dear ones
_MEAN_ENERGY = 2 / 25  # of an isotropic source with h0 = sqrt(Sn), for each second of data
_AT_D90 = 3.6  # the mean energy of sources at D90, beside the F of a typical band's loudest noise
_FAINT, _LOUD, _LOUD_SHARE = (0.6, 1.2), (3.0, 1e7), 0.25  # times that energy; and how often one source is loud
_CROWDING, _APART_HZ = 0.04, 2.5e-4  # the share of a band's power that its sources may hold, and their spacing
_DETECTOR_COUNTS, _DUTY, _DRIFT = (1, 1, 1, 2, 2, 3), (0.55, 0.9), 0.3
_PATCH_RAD, _PATCH_SHARE, _POINT_SHARE = 1.5, 0.1, 0.2
_SPIN_DOWN_HZ_S, _OTHER_SPIN_SHARE = (1e-12, 1e-9), 0.25
_MONTHS_PATCH_RAD, _MONTHS_SPIN_HZ_S, _MONTHS_BAND_HZ = 1e-3, 1e-12, 4e-3
_ECLIPTIC_POLE, _POLE_RAD, _POLE_SHARE = np.array([0, -0.3978, 0.9175]), (1e-4, 0.1), 1 / 3
_LINE_SNR, _LINE_SHARE = (10.0, 300.0), 0.4  # over days
_WANDER_HZ, _COMB_HZ = (1e-7, 5e-4), (2e-3, 2e-2)
_MARGIN_BINS, _SIGNAL_BINS = 16, 32


class HeadTraining(Training, frozen=True):
    scenes: Annotated[int, within(1, 2000)] = 120
    validation_scenes: Annotated[int, within(1, 2000)] = 24
    span_s: tuple[Annotated[float, within(5e4, 2e6)], Annotated[float, within(5e4, 2e6)]] = (5e4, 2e6)
    freq_hz: tuple[Annotated[float, within(10, 2000)], Annotated[float, within(10, 2000)]] = (15.0, 1500.0)
    all_sky_below_hz: Annotated[float, within(10, 2000)] = 120.0  # above it, sky patches of about the same cost
    glitchy_share: Annotated[float, within(0, 1)] = 0.25
    glitches_per_day: tuple[Annotated[float, within(1e-3, 100)], Annotated[float, within(1e-3, 100)]] = (0.1, 3.0)
    signals_per_band: Annotated[int, within(1, 256)] = 16
    bands_per_round: Annotated[int, within(1, 10**4)] = 200
    validation_bands: Annotated[int, within(1, 10**4)] = 400
    passes: Annotated[int, within(1, 100)] = 3
    batch: Annotated[int, within(1, 10**4)] = 6
    false_alarm_cost: Annotated[float, within(1e-3, 1e3)] = (
        0.8  # of a flagged noise band, beside a band of missed signals
    )
    meddling_cost: Annotated[float, within(0, 1e3)] = (
        0.6  # per unit that the head moves a signal's score in Gaussian noise
    )


class MonthsTraining(HeadTraining, frozen=True):
    """Its disturbed bands hold lines, and it has no use for `all_sky_below_hz` or `glitches_per_day`."""

    span_s: tuple[Annotated[float, within(2.0**22, 2.0**25)], Annotated[float, within(2.0**22, 2.0**25)]] = (
        2.0**22,
        2.0**25,
    )
    freq_hz: tuple[Annotated[float, within(10, 2000)], Annotated[float, within(10, 2000)]] = (15.0, 150.0)
    line_amplitude: tuple[Annotated[float, within(1e-3, 1e3)], Annotated[float, within(1e-3, 1e3)]] = (
        0.02,
        10.0,
    )  # in sqrt(Sn)


class Example(NamedTuple):
    """A band with signals and a band without, both Gaussian or both disturbed."""

    disturbed: bool
    injected: int
    signal: Features  # of the best fit to each injection that is found
    noise: Features


def _observation(rng: np.random.Generator, states: DetectorStates, spans_s: Range) -> tuple[Timestamps, NDArray]:
    """Draw a span and detectors, half of the time with gaps and drifting noise weights."""
    names = rng.choice(states.detectors, min(len(states.detectors), rng.choice(_DETECTOR_COUNTS)), replace=False)
    span_s, ideal = log_uniform(rng, spans_s), rng.random() < 0.5
    duty = 1.0 if ideal else rng.uniform(*_DUTY)
    first = math.ceil(states.gps[3])
    starts = {name: first + observing_starts(rng, span_s, TIMEBASE_S, duty) for name in names.tolist()}
    timestamps = Timestamps.from_gps(starts, TIMEBASE_S)
    return timestamps, drifting_level(rng, timestamps, 0.0 if ideal else _DRIFT) ** -2


def _patch(direction: NDArray, size_rad: float, f1dot_hz_s: float) -> Region:
    alpha, delta = map(float, angles(direction))
    south, north = np.clip([delta - size_rad / 2, delta + size_rad / 2], -np.pi / 2, np.pi / 2)
    return Region((alpha, alpha + size_rad), (south, north), (f1dot_hz_s, 0.0))


def _region(rng: np.random.Generator, timestamps: Timestamps, freq_hz: float, recipe: HeadTraining) -> Region:
    """Over months, a third of the patches are near an ecliptic pole, where sources look most like lines."""
    direction = rng.standard_normal(3)
    if not timestamps.is_days:
        if rng.random() < _POLE_SHARE:
            direction = (log_uniform(rng, _POLE_RAD) * direction + _ECLIPTIC_POLE) * rng.choice([-1, 1])
        return _patch(direction, _MONTHS_PATCH_RAD, -_MONTHS_SPIN_HZ_S * (rng.random() < _OTHER_SPIN_SHARE))
    f1dot = -log_uniform(rng, _SPIN_DOWN_HZ_S) if rng.random() < _OTHER_SPIN_SHARE else Region().f1dot_hz_s[0]
    if freq_hz <= recipe.all_sky_below_hz and rng.random() > _PATCH_SHARE:
        return Region(f1dot_hz_s=(f1dot, 0.0))
    size_rad = _PATCH_RAD * min(1, recipe.all_sky_below_hz / freq_hz)
    return _patch(direction, size_rad * (rng.random() > _POINT_SHARE), f1dot)


class TrainingSearch:
    """One search, drawn at random: its epoch, span, detectors, gaps, noise drift, frequency and sky."""

    def __init__(
        self,
        rng: np.random.Generator,
        states: DetectorStates,
        recipe: HeadTraining,
        kind: type[EngineStatistic],
        untrained: HeadNetwork,
        recorded: RecordedNoise | None,
    ) -> None:
        if recorded:
            timestamps, ((freq_hz, _), _, self.weight) = recorded.timestamps, recorded.stretches[0]
        else:
            timestamps, self.weight = _observation(rng, states, recipe.span_s)
            freq_hz = log_uniform(rng, recipe.freq_hz)
        self.recipe: Any = recipe
        self.recorded = recorded
        self.band = Band(freq_hz, freq_hz + (BAND_HZ if timestamps.is_days else _MONTHS_BAND_HZ))
        region = _region(rng, timestamps, freq_hz, recipe)
        self.setup = Setup(IsolatedStar(states.select(timestamps.detectors), timestamps, timestamps.middle_gps, region))
        options = Options(untrained, untrained.head.device, _EFFORT)
        self.scan = EngineScan(kind(self.setup, options), self.band, self.weight)
        bins = self.scan.bins(self.band)
        self.bins = range(bins.start - _MARGIN_BINS, bins.stop + _MARGIN_BINS)
        self.typical_power = float(self._fits(self._noise(rng, False))[0].power.max(initial=8))

    def _lines(self, rng: np.random.Generator) -> Iterator[Tones]:
        """Over days, a steady line in one of several detectors. Over months, one that may wander, or a comb."""
        timestamps, freq_hz = self.setup.timestamps, rng.uniform(*self.setup.sweep.reach(self.band))
        line = partial(line_tones, rng, timestamps, int(rng.integers(len(timestamps.detectors))))
        if timestamps.is_days:
            if len(timestamps.detectors) > 1 and rng.random() < _LINE_SHARE:
                yield line(freq_hz, log_uniform(rng, _LINE_SNR) / math.sqrt(timestamps.span_s), 0.0)
            return
        kind = rng.choice(["steady", "wandering", "comb"])
        amplitude = log_uniform(rng, self.recipe.line_amplitude)
        for offset_hz in log_uniform(rng, _COMB_HZ) * np.arange(-2, 3) if kind == "comb" else [0]:
            yield line(freq_hz + offset_hz, amplitude, log_uniform(rng, _WANDER_HZ) * (kind == "wandering"))

    def _noise(self, rng: np.random.Generator, disturbed: bool) -> NDArray[np.complex64]:
        """Return (sft, bin), in units of each SFT's own noise."""
        timestamps, count = self.setup.timestamps, len(self.bins)
        noise = self.recorded.bins(rng, count) if self.recorded else complex_noise(rng, (len(timestamps), count))
        if disturbed and timestamps.is_days:
            noise += glitches(rng, timestamps, count, log_uniform(rng, self.recipe.glitches_per_day))
        for line in self._lines(rng) if disturbed else ():
            noise += line.in_sfts(self.bins, timestamps.timebase_s)
        return noise

    def _sources(self, rng: np.random.Generator) -> Sources:
        """Draw sources near D90, or a single loud one. Their h0 is in units of the typical sqrt(Sn)."""
        loud = rng.random() < _LOUD_SHARE
        data_s = self.weight.sum() * self.setup.timestamps.timebase_s
        energy = _AT_D90 * self.typical_power * log_uniform(rng, _LOUD if loud else _FAINT)
        room = _CROWDING * data_s * self.band.width_hz / energy
        count = 1 if loud else int(np.clip(room, 1, self.recipe.signals_per_band))
        sources = self.setup.draw(rng, count, self.band, math.sqrt(energy / (_MEAN_ENERGY * data_s)))
        return sources.take(
            thin(self.setup.model.mean_hz(sources.doppler)[:, None], rng.random(count), _APART_HZ, count)
        )

    def _fits(self, noise: NDArray, sources: Sources | None = None) -> tuple[Fits, Fitter]:
        """Search a band, or only near its sources. Over days its lines stay, so that the head meets some."""
        timestamps, engine = self.setup.timestamps, self.scan.engine
        size = np.sqrt(timestamps.timebase_s / 2 / np.maximum(self.weight, 1e-30))[:, None]
        raw = Spectra((noise * size * (self.weight > 0)[:, None]).astype(np.complex64), self.bins.start)
        if sources:
            self.setup.waveform.add_sources(raw, sources, self.setup.windows.tapers(_SIGNAL_BINS))
        data = (EngineData if timestamps.is_days else MonthsData)(engine, raw, whiten(raw, timestamps), self.band)
        near = self.setup.model.coordinates(sources.doppler) if sources else None
        finalists = Residual(data, self.scan.levels, near).search().finalists
        fitter = data.stages.schedule.fitter
        if not len(finalists):
            finalists = Candidates.at(
                self.setup.model.coordinates(self.setup.draw(np.random.default_rng(0), 1, self.band, 1).doppler)
            )
        return fitter(data.hierarchy.atoms[fitter.grid], finalists), fitter

    def _features(self, fits: Fits, fitter: Fitter) -> tuple[Features, NDArray[np.bool_]]:
        features, place = features_of(fitter, self.scan.engine.head, fits, self.band)
        return features, np.isfinite(place.inside)

    @torch.no_grad()
    def example(self, rng: np.random.Generator) -> Example:
        disturbed = rng.random() < self.recipe.glitchy_share
        sources = self._sources(rng)
        noise, in_band = self._features(*self._fits(self._noise(rng, disturbed)))
        fits, fitter = self._fits(self._noise(rng, disturbed), sources)
        signal, found = self._features(fits, fitter)
        matches = self.scan.matches(sources, self.setup.model.doppler(fits.coordinates))
        odds = np.where(matches & found, signal.log_odds.cpu().numpy(), -np.inf)
        source = np.flatnonzero(np.isfinite(odds.max(1)))
        signal = signal.take(odds.argmax(1)[source])
        return Example(disturbed, len(sources), signal, noise.take(in_band))
