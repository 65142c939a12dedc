"""Single vectors of the 2022 paper's populations, made from LALSuite's signals, and what each network says of them."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.benchmark.cases import SQRT_SN, START_GPS
from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.core.region import Region
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.features.lines import Cleaned, without_lines
from cw_dnn.features.whiten import whiten
from cw_dnn.geometry.frame import BIN_HZ, WINDOW_POWER, Frame
from cw_dnn.geometry.orbits import Orbits
from cw_dnn.geometry.skygrid import PAPER_SPAN_S, Cell, Point, Tile
from cw_dnn.lalio.fakedata import simulate
from cw_dnn.lalio.states import states_for
from cw_dnn.networks.doublefft import DoubleFFT
from cw_dnn.networks.fourclass import LENGTH, FourClass
from cw_dnn.simulate.noise import complex_noise
from cw_dnn.simulate.populations import BIN, GRID, VECTOR_HZ, paper_sources
from cw_dnn.simulate.tones import line_tones
from cw_dnn.statistics.doublefft import CellSearch
from cw_dnn.statistics.vectors import Strain

TIMEBASE_S = 1800.0
TIMESTAMPS = Timestamps.from_gps({"H1": START_GPS + TIMEBASE_S * np.arange(PAPER_SPAN_S // TIMEBASE_S)}, TIMEBASE_S)
UNIT = SQRT_SN * math.sqrt(TIMEBASE_S / 2)  # the amplitude of noise in an SFT's bin
_BINS = range(round(VECTOR_HZ * TIMEBASE_S) - 48, round(VECTOR_HZ * TIMEBASE_S) + 48)
_STEPS = range(round(VECTOR_HZ / BIN_HZ), round(VECTOR_HZ / BIN_HZ) + 1)
_WEIGHT = np.ones(len(TIMESTAMPS))

Networks = dict[str, DoubleFFT | FourClass]
Logits = dict[str, NDArray]  # (vector, 4) for each network


@cache
def _states() -> DetectorStates:
    return states_for(TIMESTAMPS)


def stacked(trials: list[Logits]) -> dict[str, torch.Tensor]:
    """Return each network's logits as (trial, vector, 4)."""
    return {name: torch.from_numpy(np.stack([trial[name] for trial in trials])) for name in trials[0]}


@dataclass(frozen=True, eq=False)
class VectorTrial:
    """One source and its grid point, over 2^24 s of H1 without gaps. No training draws these random numbers."""

    networks: Networks
    index: int
    f1dot_hz_s: float = 0.0
    stepped: bool = False  # whether the grid has steps in spin-down

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([0xBE7C, 2022, self.index])

    @cached_property
    def source(self) -> Sources:
        rng, region = np.random.default_rng([0xBE7C, 2021, self.index]), Region(f1dot_hz_s=(self.f1dot_hz_s,) * 2)
        return paper_sources(rng, 1, region, TIMESTAMPS.middle_gps)

    @cached_property
    def _place(self) -> tuple[Tile, Cell]:
        if not self.stepped:
            return GRID.around(Point(self.source.alpha_rad[0], self.source.delta_rad[0], 0.0))
        low = self.f1dot_hz_s - GRID.step_hz_s * self.rng.uniform(0, 3)
        grid = replace(GRID, region=Region(f1dot_hz_s=(low, low + 2.999 * GRID.step_hz_s)))
        return grid.around(Point(*self.source.rows[0, 1:]))

    @cached_property
    def _frame(self) -> Frame:
        return Frame(_states(), TIMESTAMPS, self._place[0].point, LENGTH)

    @cached_property
    def _search(self) -> CellSearch:
        settings = next(each.settings for each in self.networks.values() if isinstance(each, DoubleFFT))
        orbits = Orbits(self._frame, self._place[1], VECTOR_HZ, settings)
        return CellSearch(orbits, self._frame.variance(_WEIGHT), BIN, self._place[1].region, 0.0)

    @cached_property
    def signal(self) -> NDArray[np.complex64]:
        """(sft, bin) for h0 = sqrt(Sn), where noise has unit power."""
        return simulate(TIMESTAMPS, _BINS, replace(self.source, h0=np.array([SQRT_SN]))).bins / np.float32(UNIT)

    def _vector(self, bins: NDArray) -> NDArray[np.complex64]:
        spectrogram = Strain(Spectra(bins, _BINS.start), TIMESTAMPS, _WEIGHT).spectrogram(self._frame, _STEPS)
        return spectrogram.vectors(self._place[1].point, _STEPS)

    @torch.no_grad()
    def _logits(self, samples: NDArray, without: tuple[NDArray, Cleaned] | None = None) -> Logits:
        """cw_dnn's networks see the vectors `without` their lines, if those are given. They share one search."""
        logits, found, (own, cleaned) = {}, None, without or (samples, None)
        for name, network in self.networks.items():
            if isinstance(network, FourClass):
                logits[name] = network.classify(torch.from_numpy(samples)).numpy()
            else:
                found = found or self._search(own, np.full(own.shape[1], VECTOR_HZ))
                logits[name] = network(self._search.evidence(network, found, cleaned)).cpu().numpy()
        return logits

    def in_noise(self, h0: NDArray) -> Logits:
        """Add the source's vector, at each amplitude, to its own vector of white noise, as the paper does."""
        samples = complex_noise(self.rng, (1, len(h0), LENGTH)) * math.sqrt(WINDOW_POWER)
        return self._logits(
            samples + self._vector(self.signal) * h0[:, None].astype(np.float32) if h0.any() else samples
        )

    def beside_line(self, h0: NDArray, amplitude: float) -> Logits:
        """Make SFTs of noise, a steady line in the source's bin, and the source at each amplitude."""
        line = line_tones(self.rng, TIMESTAMPS, 0, self.rng.uniform(*BIN), amplitude, 0.0).in_sfts(_BINS, TIMEBASE_S)
        background, rows = line + complex_noise(self.rng, line.shape), []
        plain = self._vector(background), self._vector(self.signal)
        for size in h0.tolist():
            white = whiten(Spectra(background + size * self.signal, _BINS.start), TIMESTAMPS)
            cleaned = without_lines(white)
            rows.append(self._logits(plain[0] + size * plain[1], (self._vector(cleaned.spectra.bins), cleaned)))
        return {name: np.concatenate([row[name] for row in rows]) for name in self.networks}
