"""What the cascade learns from: its own candidates, in searches drawn at random."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.core.observation import DetectorStates
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.features.whiten import whiten
from cw_dnn.geometry.motion import whitening
from cw_dnn.geometry.plan import BandGeometry
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.cascade import Cascade
from cw_dnn.simulate.glitches import glitches, lines, log_uniform
from cw_dnn.simulate.noise import gaussian_noise
from cw_dnn.simulate.signals import SignalGenerator
from cw_dnn.statistics.cascade import CascadeStatistic
from cw_dnn.training.judging import JudgingTask, on_noise
from cw_dnn.training.recipe import TrackNetTraining
from cw_dnn.training.recorded import RecordedNoise
from cw_dnn.training.scenes import Example, background, draw_search, h0_for

EFFORT = 0.15  # cheap searches, whose candidates look much like those of dear ones
THRESHOLD = -2.0  # in any search, noise passes these log-odds in about one band of six
_AT_D90 = 3.6  # the mean energy of sources at D90, beside the F of a typical band's loudest noise


@dataclass(frozen=True, eq=False)
class CascadeScene:
    statistic: CascadeStatistic
    generator: SignalGenerator
    typical_power: float
    noise: RecordedNoise | None

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        states: DetectorStates,
        recipe: TrackNetTraining,
        untrained: Cascade,
        noise: RecordedNoise | None,
    ) -> "CascadeScene":
        motion, region, band, weight = draw_search(rng, states, recipe, noise)
        if rng.random() < 0.25:
            region = replace(region, f1dot_hz_s=(-log_uniform(rng, (1e-12, 1e-9)), 0.0))
        statistic = CascadeStatistic(
            untrained, BandGeometry.of(motion, region, band, weight, untrained.settings), EFFORT
        )
        plan = statistic.plan
        power = statistic.fits(gaussian_noise(rng, plan.timeline.sampling), plan.typical_band).power.max(initial=8)
        return cls(
            statistic, SignalGenerator(motion.states, plan.timeline.sampling, statistic.device), float(power), noise
        )

    def _noise(self, rng: np.random.Generator, glitch_rate: float, line_count: int) -> NDArray:
        sampling = self.statistic.plan.timeline.sampling
        extra = glitches(rng, sampling, glitch_rate) + lines(rng, sampling, line_count)
        return background(rng, sampling, self.noise) + extra * np.sqrt(sampling.sample_weight)

    def _whitened(self, samples: NDArray) -> NDArray:
        """Whiten each SFT again, as a search would. A very loud source's leakage then distorts its own amplitude."""
        sampling = self.statistic.plan.timeline.sampling
        index = sampling.timestamps.detector_index[:, None], sampling.first_sample[:, None] + np.arange(sampling.bins)
        root = np.sqrt(np.maximum(sampling.weight[:, None], 1e-30)).astype(np.float32)
        bins = np.fft.fft(samples[index] / root, norm="ortho").astype(np.complex64)
        white = whiten(Spectra(bins, 0), sampling.timestamps).spectra.bins
        return sampling.spread(np.fft.ifft(white, norm="ortho").astype(np.complex64) * root)

    def _signals(self, rng: np.random.Generator, most: int, loud: bool) -> tuple[NDArray, NDArray]:
        """Return the samples and templates of sources near D90, or of a single loud one."""
        plan = self.statistic.plan
        sampling, band = plan.timeline.sampling, plan.typical_band
        energy = _AT_D90 * self.typical_power * log_uniform(rng, (3.0, 1e7) if loud else (0.6, 1.2))
        h0 = h0_for(sampling, energy)
        count = 1 if loud else int(np.clip(0.04 * plan.independent_samples / energy, 1, most))
        sources = Sources.draw(rng, count, band, plan.region, h0, plan.motion.ref_time_gps)
        sources = sources.take(thin(plan.templates(sources, band)[:, :1], rng.random(count), 2.5e-4, count))
        strain = self.generator(sources, plan.heterodyne_hz(band)).sum(0).cpu().numpy()
        if rng.random() < 0.15:  # as a Hann window shapes each SFT
            strain *= sampling.spread(np.float32(math.sqrt(8 / 3)) * np.hanning(sampling.bins).astype(np.float32)[None])
        return strain * sampling.sample_weight * np.float32(math.sqrt(sampling.step_s / 2)), plan.templates(
            sources, band
        )

    @torch.no_grad()
    def example(self, rng: np.random.Generator, _: Cascade, recipe: TrackNetTraining) -> Example:
        statistic, band, rate, line_count = self.statistic, self.statistic.plan.typical_band, 0.0, 0
        if disturbed := rng.random() < recipe.glitchy_share:
            rate = log_uniform(rng, recipe.glitches_per_day)
            line_count = int(len(statistic.plan.motion.states.detectors) > 1 and rng.random() < 0.4)
        noise = statistic.fits(self._noise(rng, rate, line_count), band, most_sources=int(disturbed))
        loud = rng.random() < 0.25
        signals, templates = self._signals(rng, recipe.signals_per_band, loud)
        samples = self._noise(rng, rate, 0) + signals
        found, source = statistic.recover(
            statistic.gated(self._whitened(samples) if loud else samples, band), templates
        )
        by_segment = statistic.plan.motion.metric(statistic.plan.timeline.segments, False, band.high_hz)
        offsets = (found.template - templates[source]) @ whitening(by_segment)
        real = np.linalg.norm(offsets, axis=1) < 1.5
        real |= found.log_odds > 4  # found at an alias
        return Example(
            glitchy=disturbed,
            threshold=THRESHOLD,
            injected=len(templates),
            signal=statistic.evidence(found.take(real)),
            source=torch.as_tensor(source[real], device=statistic.device),
            noise=statistic.evidence(noise),
        )


class CascadeTask(JudgingTask):
    def __init__(
        self,
        network: Cascade,
        recipe: TrackNetTraining,
        epochs: list[DetectorStates],
        pool: Executor,
        noise: RecordedNoise | None = None,
    ) -> None:
        super().__init__(network, recipe, epochs, pool, on_noise(CascadeScene.draw, noise))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The few weights of the hints have far to go, on weak gradients."""
        (group,), hints = super().parameter_groups(), self.network.head.population
        rest = [parameter for parameter in group["params"] if parameter is not hints]
        return [group | {"params": rest}, {"params": [hints], "lr": 2 * group["lr"], "weight_decay": 0.0}]
