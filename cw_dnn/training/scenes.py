"""Training data for tracknet: varied searches, and the candidates that the network itself finds in them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.core.region import BAND_HZ, Band, Range, Region
from cw_dnn.core.series import BandSeries, Sampling
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.motion import Motion
from cw_dnn.geometry.plan import Plan
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.layers import demodulate
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.simulate.glitches import glitches, log_uniform
from cw_dnn.simulate.noise import drifting_level, gaussian_noise, observing_starts
from cw_dnn.simulate.signals import SignalGenerator
from cw_dnn.statistics.bandpass import BandPass
from cw_dnn.statistics.tracknet import TrackNetStatistic, energy_for
from cw_dnn.training.recipe import TrackNetTraining
from cw_dnn.training.recorded import RecordedNoise

TIMEBASE_S = 1800.0
MEAN_ENERGY = 2 / 25  # of an isotropic source with h0 = sqrt(Sn), per second of data


class Rows(NamedTuple):
    """What the track layer sums for some templates, each (template, row)."""

    power: Tensor
    weight: Tensor


class Example(NamedTuple):
    """A band with signals and a band without, both Gaussian or both with glitches."""

    glitchy: bool
    threshold: float  # a score that Gaussian noise passes in about one band of twenty
    injected: int
    signal: Evidence
    source: Tensor  # which injection each of `signal` belongs to
    noise: Evidence
    signal_rows: Rows | None = None
    marginal_rows: Rows | None = None  # of the noise peaks that were only just followed up


def draw_observation(rng: np.random.Generator, states: DetectorStates, spans_s: Range) -> tuple[Timestamps, NDArray]:
    """Draw a span, detectors, gaps, and drifting noise weights."""
    names = rng.choice(
        states.detectors, min(len(states.detectors), rng.choice([1, 1, 1, 2, 2, 3])), replace=False
    ).tolist()
    span_s, ideal = log_uniform(rng, spans_s), rng.random() < 0.5
    duty = 1.0 if ideal else rng.uniform(0.55, 0.9)
    first = math.ceil(states.gps[3])
    timestamps = Timestamps.from_gps(
        {name: first + observing_starts(rng, span_s, TIMEBASE_S, duty) for name in names}, TIMEBASE_S
    )
    level = drifting_level(rng, timestamps.offset_s + 1e6 * timestamps.detector_index, 0.0 if ideal else 0.3)
    return timestamps, level**-2


def draw_search(
    rng: np.random.Generator, states: DetectorStates, recipe: TrackNetTraining, noise: RecordedNoise | None
) -> tuple[Motion, Region, Band, NDArray]:
    """Draw a sky region, and an observation and a band unless the noise is recorded."""
    if noise:
        motion, ((freq_hz, _), _, weight) = noise.motion, noise.stretches[0]
    else:
        timestamps, weight = draw_observation(rng, states, recipe.span_s)
        motion = Motion(states.select(timestamps.detectors), timestamps, timestamps.middle_gps)
        freq_hz = log_uniform(rng, recipe.freq_hz)
    region = Region()
    if freq_hz > recipe.all_sky_below_hz or rng.random() < 0.1:
        size = 0.0 if rng.random() < 0.2 else min(1.5, 1.5 * recipe.all_sky_below_hz / freq_hz)
        alpha, delta, _ = Region().place(rng.random(3))
        south, north = np.clip([delta - size / 2, delta + size / 2], -np.pi / 2, np.pi / 2)
        region = Region((float(alpha), float(alpha) + size), (south, north))
    return motion, region, Band(freq_hz, freq_hz + BAND_HZ), weight


def background(rng: np.random.Generator, sampling: Sampling, noise: RecordedNoise | None) -> NDArray:
    return noise.samples(rng, sampling) if noise else gaussian_noise(rng, sampling)


def h0_for(sampling: Sampling, energy: float) -> float:
    """Return the h0, in sqrt(Sn), of isotropic sources with that mean energy."""
    return math.sqrt(energy / (MEAN_ENERGY * sampling.weight.sum() * sampling.timestamps.timebase_s))


def _rows(run: BandPass, templates: NDArray) -> Rows:
    timeline, wiring = run.plan.timeline, run.plan.wiring
    amplitude = demodulate(run.spectra, timeline, templates).unflatten(2, (timeline.segments, -1)).sum(3)
    power = amplitude.flatten(1)[:, wiring.rows].abs().square() * torch.as_tensor(wiring.row_scale).to(amplitude.device)
    return Rows(power, run.sums(templates)[..., 4:6].sum(-1).flatten(1)[:, wiring.rows])


@dataclass(frozen=True, eq=False)
class Scene:
    """One search, drawn at random: its epoch, span, detectors, gaps, noise drift, frequency and sky."""

    plan: Plan
    generator: SignalGenerator
    threshold: float
    quiet_peaks: int
    noise: RecordedNoise | None

    @classmethod
    @torch.no_grad()
    def draw(
        cls,
        rng: np.random.Generator,
        states: DetectorStates,
        recipe: TrackNetTraining,
        untrained: TrackNet,
        noise: RecordedNoise | None,
    ) -> "Scene":
        plan = Plan.build(*draw_search(rng, states, recipe, noise), untrained.settings)
        statistic, band = TrackNetStatistic(untrained, plan), plan.typical_band
        noises = [BandSeries(gaussian_noise(rng, plan.timeline.sampling), plan.heterodyne_hz(band)) for _ in range(8)]
        threshold = np.median([statistic(series, band).score.max(initial=0) for series in noises]) + 2.9
        quiet_peaks = round(np.mean([len(statistic.open(series, band).peaks()[0]) for series in noises]))
        generator = SignalGenerator(plan.motion.states, plan.timeline.sampling, statistic.device)
        return cls(plan, generator, float(threshold), quiet_peaks, noise)

    def _noise(self, rng: np.random.Generator, glitch_rate: float) -> NDArray:
        sampling = self.plan.timeline.sampling
        return background(rng, sampling, self.noise) + glitches(rng, sampling, glitch_rate) * np.sqrt(
            sampling.sample_weight
        )

    def _sources(self, rng: np.random.Generator, most: int) -> Sources:
        """Draw sources near the limit of detection, or now and then a single loud one."""
        plan, loud = self.plan, rng.random() < 0.15
        energy = float(energy_for(plan, self.threshold)) * log_uniform(rng, (4.0, 3e4) if loud else (1.0, 3.0))
        h0 = h0_for(plan.timeline.sampling, energy)
        count = 1 if loud else int(np.clip(0.04 * plan.independent_samples / energy, 1, most))
        sources = Sources.draw(rng, count, plan.typical_band, plan.region, h0, plan.motion.ref_time_gps)
        frequency = plan.templates(sources, plan.typical_band)[:, :1]
        return sources.take(thin(frequency, rng.random(count), 5 / plan.timeline.segment_s, count))

    @torch.no_grad()
    def example(self, rng: np.random.Generator, network: TrackNet, recipe: TrackNetTraining) -> Example:
        plan, band = self.plan, self.plan.typical_band
        statistic, sampling = TrackNetStatistic(network, plan), plan.timeline.sampling
        rate = log_uniform(rng, recipe.glitches_per_day) if rng.random() < recipe.glitchy_share else 0.0

        series = BandSeries(self._noise(rng, rate), plan.heterodyne_hz(band))
        quiet = statistic.open(series, band)
        peaks = quiet.peaks()[0]
        last = min(len(peaks), self.quiet_peaks)

        sources = self._sources(rng, recipe.signals_per_band)
        strain = self.generator(sources, series.heterodyne_hz).sum(0).cpu().numpy()
        samples = self._noise(rng, rate) + strain * sampling.sample_weight * np.float32(math.sqrt(sampling.step_s / 2))
        loud, templates = (
            statistic.open(replace(series, samples=samples), band),
            plan.templates(sources, band),
        )
        found, source = loud.recover(loud.peaks(len(sources))[0], templates)
        off_centre = rng.normal(0, 0.15, templates.shape) @ np.linalg.inv(plan.to_flat)  # as a track would be
        return Example(
            glitchy=rate > 0,
            threshold=self.threshold,
            injected=len(sources),
            signal=statistic.evidence(loud, found),
            source=torch.as_tensor(source, device=statistic.device),
            noise=statistic.evidence(quiet, quiet.shortlist(quiet.refine(peaks))),
            signal_rows=_rows(loud, templates + off_centre),
            marginal_rows=_rows(quiet, peaks[max(last // 2, last - 40) : last]),
        )
