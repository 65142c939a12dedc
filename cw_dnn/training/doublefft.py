"""What doublefft's head learns from: its own candidates, in SFTs with and without lines."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from cw_dnn.core.observation import DetectorStates
from cw_dnn.core.region import Band, Region, unit_vectors
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.features.lines import without_lines
from cw_dnn.features.whiten import whiten
from cw_dnn.geometry.antenna import angles
from cw_dnn.geometry.frame import BIN_HZ, SEGMENT_S, Frame, segment_count
from cw_dnn.geometry.orbits import Orbits
from cw_dnn.geometry.skygrid import Point, SkyGrid
from cw_dnn.networks.doublefft import DoubleFFT
from cw_dnn.networks.head import Evidence
from cw_dnn.simulate.glitches import log_uniform
from cw_dnn.simulate.noise import complex_noise
from cw_dnn.simulate.tones import Tones, line_tones, source_tones
from cw_dnn.statistics.doublefft import CellSearch, Found
from cw_dnn.statistics.vectors import Strain
from cw_dnn.training.judging import JudgingTask
from cw_dnn.training.recipe import DoubleFFTTraining
from cw_dnn.training.scenes import MEAN_ENERGY, TIMEBASE_S, Example, draw_observation

THRESHOLD = -2.0
_ECLIPTIC_POLE = 1.5 * math.pi, 1.1617
_APART = 4  # vectors between sources, two to a bin
_MARGIN_BINS = 24
_WANDER_HZ, _COMB_HZ = (1e-7, 5e-4), (2e-3, 2e-2)


def _direction(rng: np.random.Generator) -> tuple[float, float]:
    """Draw a third of the sources near an ecliptic pole, where they look most like lines."""
    direction = rng.standard_normal(3)
    if rng.random() < 1 / 3:
        direction = log_uniform(rng, (1e-4, 0.1)) * direction + unit_vectors(*np.array(_ECLIPTIC_POLE))
    alpha, delta = angles(direction * rng.choice([-1, 1]))
    return float(alpha % (2 * np.pi)), float(delta)


@dataclass(frozen=True, eq=False)
class LineScene:
    search: CellSearch
    weight: NDArray
    steps: range  # of the vectors
    seen_hz: NDArray  # the band's middle at the detector, in each segment

    @classmethod
    def draw(
        cls, rng: np.random.Generator, states: DetectorStates, recipe: DoubleFFTTraining, untrained: DoubleFFT
    ) -> "LineScene":
        timestamps, weight = draw_observation(rng, states, recipe.span_s)
        first, segments = round(2 * log_uniform(rng, recipe.freq_hz) / BIN_HZ), segment_count(timestamps.span_s)
        steps = range(first, first + _APART * recipe.signals_per_band)
        band = Band((steps.start - 0.5) * BIN_HZ / 2, (steps.stop - 0.5) * BIN_HZ / 2)
        grid = SkyGrid(Region(f1dot_hz_s=(-1e-10 * (rng.random() < 0.3), 0.0)), band.high_hz, segments * SEGMENT_S)
        _, cell = grid.around(Point(*_direction(rng), 0.0))
        frame = Frame(states.select(timestamps.detectors), timestamps, cell.point, segments)
        orbits = Orbits(frame, cell, band.low_hz, untrained.settings)
        search = CellSearch(orbits, frame.variance(weight), band, cell.region, 0.0, BIN_HZ / 2)
        return cls(search, weight, steps, np.mean(band) * SEGMENT_S / np.diff(frame.detector_s[0, ::2]))

    def _lines(self, rng: np.random.Generator, recipe: DoubleFFTTraining) -> Iterator[Tones]:
        """Yield a steady line, a wandering one or a comb. Half lie where the sources' frequency turns."""
        timestamps, kind = self.search.orbits.frame.timestamps, rng.choice(["steady", "wandering", "comb"])
        still = np.abs(np.gradient(self.seen_hz.reshape(-1, 128).mean(1))).argmin() * 128 + rng.integers(128)
        freq_hz = self.seen_hz[still] if rng.random() < 0.5 else rng.choice(self.seen_hz)
        freq_hz += rng.uniform(-0.4, 0.4) * self.search.band.width_hz
        detector, amplitude = int(rng.integers(len(timestamps.detectors))), log_uniform(rng, recipe.line_amplitude)
        wander_hz = log_uniform(rng, _WANDER_HZ) * (kind == "wandering")
        for offset_hz in log_uniform(rng, _COMB_HZ) * np.arange(-2, 3) if kind == "comb" else [0]:
            yield line_tones(rng, timestamps, detector, freq_hz + offset_hz, amplitude, wander_hz)

    def _sources(self, rng: np.random.Generator) -> Sources:
        """Draw sources near the limit of detection, or a single loud one."""
        search, loud = self.search, rng.random() < 0.25
        energy = log_uniform(rng, (300.0, 1e7) if loud else (50.0, 130.0))
        h0 = math.sqrt(energy / (MEAN_ENERGY * self.weight.sum() * TIMEBASE_S))
        steps, middle_gps = self.steps[_APART // 2 :: _APART], search.orbits.frame.timestamps.middle_gps
        sources = Sources.draw(rng, 1 if loud else len(steps), Band(-0.5, 0.5), search.region, h0, middle_gps)
        return replace(sources, freq_hz=(sources.freq_hz + rng.choice(steps, len(sources), False)) * BIN_HZ / 2)

    def _searched(self, spectra: Spectra, network: DoubleFFT, steps: NDArray) -> tuple[Found, Evidence]:
        frame = self.search.orbits.frame
        cleaned = without_lines(whiten(spectra, frame.timestamps))
        spectrogram = Strain(cleaned.spectra, frame.timestamps, self.weight).spectrogram(frame, self.steps, 2)
        samples = spectrogram.vectors(frame.point, self.steps).take(steps - self.steps.start, 1)
        found = self.search(samples, steps * BIN_HZ / 2)
        return found, self.search.evidence(network, found, cleaned)

    @torch.no_grad()
    def example(self, rng: np.random.Generator, network: DoubleFFT, recipe: DoubleFFTTraining) -> Example:
        frame, disturbed = self.search.orbits.frame, rng.random() < recipe.glitchy_share
        low, high = (round(freq_hz * TIMEBASE_S) for freq_hz in (self.seen_hz.min(), self.seen_hz.max()))
        bins, root = range(low - _MARGIN_BINS, high + _MARGIN_BINS), np.sqrt(self.weight)
        data = complex_noise(rng, (len(root), len(bins)))

        def add(tones: Tones) -> None:
            np.add(data, tones._replace(amplitude=tones.amplitude * root).in_sfts(bins, TIMEBASE_S), out=data)

        for line in self._lines(rng, recipe) if disturbed else ():
            add(line)
        _, noise = self._searched(Spectra(data, bins.start), network, np.array(self.steps))
        sources = self._sources(rng)
        for index in range(len(sources)):
            add(source_tones(frame.states, frame.timestamps, sources.take([index])))
        found, signal = self._searched(
            Spectra(data, bins.start), network, np.rint(2 * sources.freq_hz / BIN_HZ).astype(int)
        )
        error = found.source - sources.rows
        real = torch.as_tensor(np.einsum("ni,nij,nj->n", error, found.curvature, error) < 20 + found.power / 10)
        real = real.to(signal.log_odds.device)
        return Example(
            disturbed, THRESHOLD, len(sources), Evidence(*(part[real] for part in signal)), real.nonzero()[:, 0], noise
        )


class DoubleFFTTask(JudgingTask):
    def __init__(
        self, network: DoubleFFT, recipe: DoubleFFTTraining, epochs: list[DetectorStates], pool: Executor
    ) -> None:
        super().__init__(network, recipe, epochs, pool, lambda *given, validation: LineScene.draw(*given))

    def loss(self, example: Example) -> Tensor:
        both = Evidence(*map(torch.cat, zip(example.signal, example.noise, strict=True)))
        odds = self.network.head.line_odds(both)
        return super().loss(example) + 0.2 * softplus(-odds if example.glitchy else odds).mean()
