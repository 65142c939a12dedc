"""Single vectors of the 2022 paper's populations, made from LALSuite's signals, and what each network says of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options
from cw_dnn.benchmark.cases import SQRT_SN, START_GPS, bin_size
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.region import Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.network import HeadNetwork
from cw_dnn.engine.odds import weigh
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.states import states_for
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ, LENGTH, WINDOW_POWER, Frame
from cw_dnn.papers.yamamoto2022.network import FourClass
from cw_dnn.papers.yamamoto2022.populations import BIN, GRID, VECTOR_HZ, paper_sources
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S, Cell, Point, Tile
from cw_dnn.papers.yamamoto2022.statistic import PaperSearch
from cw_dnn.papers.yamamoto2022.vectors import Strain
from cw_dnn.registry import statistics
from cw_dnn.signal.noise import complex_noise, gaussian_noise
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.tones import line_tones

TIMEBASE_S = 1800.0
TIMESTAMPS = Timestamps.from_gps({"H1": START_GPS + TIMEBASE_S * np.arange(PAPER_SPAN_S // TIMEBASE_S)}, TIMEBASE_S)
_BINS = range(round(VECTOR_HZ * TIMEBASE_S) - 48, round(VECTOR_HZ * TIMEBASE_S) + 48)
_STEPS = range(round(VECTOR_HZ / BIN_HZ), round(VECTOR_HZ / BIN_HZ) + 1)
_WEIGHT = np.ones(len(TIMESTAMPS))

_EFFORT = 0.01  # with which the engine spends about as much on one vector as it does in a patch
_NOTHING = -50.0  # the log-odds where it has no candidate

Networks = dict[str, Any]  # the paper's, and heads of the engine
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
        rng = np.random.default_rng([0xBE7C, 2021, self.index])
        region = Region(f1dot_hz_s=(self.f1dot_hz_s,) * 2)
        return paper_sources(rng, 1, region, TIMESTAMPS.middle_gps)

    @cached_property
    def _place(self) -> tuple[Tile, Cell]:
        if not self.stepped:
            return GRID.around(Point(self.source.alpha_rad[0], self.source.delta_rad[0], 0.0))
        low = self.f1dot_hz_s - GRID.step_hz_s * self.rng.uniform(0, 3)
        grid = replace(GRID, region=Region(f1dot_hz_s=(low, low + 2.999 * GRID.step_hz_s)))
        return grid.around(Point(self.source.alpha_rad[0], self.source.delta_rad[0], self.f1dot_hz_s))

    @cached_property
    def _setup(self) -> Setup:
        return Setup(IsolatedStar(_states(), TIMESTAMPS, TIMESTAMPS.middle_gps, self._place[1].region))

    @cached_property
    def _frame(self) -> Frame:
        return Frame(self._setup.model, self._place[0].point)

    @cached_property
    def _scan(self) -> Any:
        head = next(each for each in self.networks.values() if isinstance(each, HeadNetwork))
        return statistics()[PaperSearch.name](self._setup, Options(head, head.head.device, _EFFORT)).scan(BIN, _WEIGHT)

    @cached_property
    def signal(self) -> NDArray[np.complex64]:
        """(sft, bin) for h0 = sqrt(Sn), where noise has unit power."""
        return simulate(TIMESTAMPS, _BINS, replace(self.source, h0=np.array([SQRT_SN]))).bins / bin_size(TIMESTAMPS)

    def _vector(self, bins: NDArray) -> NDArray[np.complex64]:
        spectrogram = Strain(Spectra(bins, _BINS.start), TIMESTAMPS, _WEIGHT).spectrogram(self._frame, _STEPS)
        return spectrogram.vectors(self._place[1].point, _STEPS)

    def _by_engine(self, hierarchy: Hierarchy) -> Logits:
        """The heads share one search."""
        first, logits = hierarchy.schedule.first, {}
        finalists = hierarchy.search(first.cells(BIN), self._scan.levels, 1.0).finalists
        for name, network in self.networks.items():
            if isinstance(network, HeadNetwork):
                odds = weigh(hierarchy, network.head, finalists, BIN)
                signal, line = max(zip(odds.score, odds.line, strict=True), default=(_NOTHING, 0.0))
                logits[name] = np.array([[0, max(signal, _NOTHING), line, max(signal, _NOTHING) + line]], np.float32)
        return logits

    def _logits(self, vectors: NDArray, hierarchies: Iterable[Hierarchy]) -> Logits:
        rows = list(map(self._by_engine, hierarchies))
        papers = {name: each for name, each in self.networks.items() if isinstance(each, FourClass)}
        logits = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        return logits | {name: network.classify(torch.from_numpy(vectors)).numpy() for name, network in papers.items()}

    def in_noise(self, h0: NDArray) -> Logits:
        """Add the source, at each amplitude, to its own white noise of known level, as the paper does."""
        signal = self.signal if h0.any() else np.zeros((len(TIMESTAMPS), len(_BINS)), np.complex64)
        stages = self._scan.engine.stages
        vectors = complex_noise(self.rng, (1, len(h0), LENGTH)) * math.sqrt(WINDOW_POWER)
        series = stages.rebuild(Spectra(signal, _BINS.start), self._scan.bins(BIN).start)
        noisy = (gaussian_noise(self.rng, stages.sampling) + size * series.samples for size in h0.tolist())
        hierarchies = (Hierarchy(stages.schedule, replace(series, samples=samples)) for samples in noisy)
        return self._logits(vectors + self._vector(signal) * h0[:, None].astype(np.float32), hierarchies)

    def beside_line(self, h0: NDArray, amplitude: float) -> Logits:
        """Make SFTs of noise, a steady line in the source's bin, and the source. The engine sees them cleaned."""
        line = line_tones(self.rng, TIMESTAMPS, 0, self.rng.uniform(*BIN), amplitude, 0.0).in_sfts(_BINS, TIMEBASE_S)
        background = line + complex_noise(self.rng, line.shape)
        raws = (Spectra(background + size * self.signal, _BINS.start) for size in h0.tolist())
        hierarchies = (self._scan.condition(raw, whiten(raw, TIMESTAMPS), BIN).hierarchy for raw in raws)
        return self._logits(
            self._vector(background) + self._vector(self.signal) * h0[:, None].astype(np.float32), hierarchies
        )
