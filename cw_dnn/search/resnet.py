"""resnet as a statistic on SFTs, and the choice of its weights."""

import copy
import math
import shlex
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from cw_dnn.calibration.stored import simulate_runs, stored_tail
from cw_dnn.calibration.tail import Tail, maxima_tail
from cw_dnn.core.candidates import Scores
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries, Sampling, Spectra
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.plan import middle_of, rung_of
from cw_dnn.networks.resnet import ResNet, widest_signal_bins
from cw_dnn.networks.weights import SHIPPED, digest
from cw_dnn.search.scorer import Setup
from cw_dnn.simulate.noise import gaussian_noise
from cw_dnn.statistics.sliding import SlidingStatistic, never_deaf, window_energy

SPAN_TOLERANCE = (0.85, 1.05)  # of the trained span; shorter data are padded with zeros
SHIPPED_SPANS, SHIPPED_FREQS_HZ = {"1e5": 1e5, "1e6": 1e6}, (20, 100, 200, 500, 1000)
NOISE_RUNS, FITTED = 2000, 160
KEPT = 20  # candidates per band


def _occupied(setup: Setup, band: Band, window_hz: float) -> Band:
    """Return the frequencies that a band's signals can reach, widened if need be to hold a window."""
    low, high = setup.sweep.reach(band)
    extra = max(0.0, window_hz - (high - low)) / 2 + 4 / setup.timestamps.span_s
    return Band(low - extra, high + extra)


class SlidingScorer:
    fits_sources = False

    def __init__(
        self,
        setup: Setup,
        band: Band,
        weight: NDArray,
        score_windows: Callable[[Tensor], Tensor],
        shape: tuple[float, int],
        identity: str,
        device: torch.device,
    ) -> None:
        """`shape` is the span that sets the bins' width, and the bins in a window."""
        self.setup, self.identity, self._typical = setup, identity, middle_of(band)
        (span_s, window), timestamps, top = shape, setup.timestamps, rung_of(band).high_hz
        self._window_hz = window / span_s
        bins = next_fast_len(len(self._needs(Band(top, top + band.width_hz))) + 1)
        samples = math.ceil(max(span_s, timestamps.span_s) / timestamps.timebase_s * bins) + 1
        sampling = Sampling(timestamps, weight, bins, next_fast_len(samples))
        self._rebuild, self._statistic = (
            Rebuilder(sampling),
            SlidingStatistic(score_windows, window, sampling, device),
        )

    @property
    def weight(self) -> NDArray:
        return self._statistic.sampling.weight

    def reweighted(self, weight: NDArray) -> Self:
        other = copy.copy(self)
        other._rebuild = self._rebuild.reweighted(weight)
        other._statistic = replace(self._statistic, sampling=other._rebuild.sampling)
        return other

    def _needs(self, band: Band) -> range:
        return self.setup.sweep.with_leakage(_occupied(self.setup, band, self._window_hz))

    def bins(self, band: Band) -> range:
        needed, count = self._needs(band), self._statistic.sampling.bins
        first = needed.start - (count - len(needed)) // 2
        return range(first, first + count)

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        series = self._rebuild(white.spectra, self.bins(band).start)
        score, coordinates, _ = self._statistic(series, _occupied(self.setup, band, self._window_hz))
        return Scores(score[:KEPT], coordinates[:KEPT])

    def tail(self, pool: Executor, progress: bool) -> Tail:
        band, setup, sampling = self._typical, self.setup, self._statistic.sampling
        occupied, heterodyne_hz = (
            _occupied(setup, band, self._window_hz),
            self.bins(band).start / setup.timestamps.timebase_s,
        )

        def loudest(rng: np.random.Generator) -> float:
            return self._statistic(BandSeries(gaussian_noise(rng, sampling), heterodyne_hz), occupied).score[0]

        def measure() -> Tail:
            return maxima_tail(np.array(simulate_runs(loudest, NOISE_RUNS, (), pool, progress)), FITTED)

        return stored_tail(
            (self.identity, setup.region, band, setup.ref_time_gps),
            setup.timestamps,
            sampling.weight,
            measure,
        )

    def calibration_s(self, band_s: float) -> float:
        return 0.7 * NOISE_RUNS * band_s

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        """A window's middle is a frequency at the detector. The nearest one within the band stands for the source's."""
        setup, located = self.setup, coordinates[:, :4].copy()
        located[:, 0] -= located[:, 0] * np.mean(setup.sweep.doppler) + np.mean(setup.sweep.drift_hz)
        located[:, 0] = np.clip(located[:, 0], *np.array(bands).T)
        return located


def _fits(setup: Setup, span_s: float, detectors: tuple[str, ...]) -> bool:
    timestamps = setup.timestamps
    return timestamps.detectors == detectors and SPAN_TOLERANCE[0] <= timestamps.span_s / span_s <= SPAN_TOLERANCE[1]


def _nearest_freq_hz(band: Band) -> int:
    """A network does better below its training frequency than above, where signals outgrow its window."""
    return next((freq for freq in SHIPPED_FREQS_HZ if middle_of(band).low_hz < 1.4 * freq), SHIPPED_FREQS_HZ[-1])


def training_command(setup: Setup, band: Band) -> str:
    """Return the command that trains a network for this search, at about the depth of the nearest case."""
    timestamps, freq_hz = setup.timestamps, _nearest_freq_hz(band)
    label = min(SHIPPED_SPANS, key=lambda name: abs(math.log(SHIPPED_SPANS[name] / timestamps.span_s)))
    depth = 11 * (timestamps.span_s / 1e5) ** 0.41 * math.sqrt(len(timestamps.detectors))
    changes = [
        f"detectors={list(timestamps.detectors)}".replace("'", '"').replace(" ", ""),
        f"resnet.span_s={timestamps.span_s:.0f}",
        f"resnet.freq_hz=[{band.low_hz:g},{band.high_hz:g}]",
        f"training.depth={depth:.1f}",
    ]
    words = [f"--recipe=resnet-{label}s-{freq_hz}Hz", *(f"--set={change}" for change in changes)]
    return shlex.join(["cwdnn_Train", *words, "--output-file=resnet.safetensors"])


class ResNetSearch:
    """Uses the given network, or else the shipped one for each rung's frequency."""

    name = "resnet"

    def __init__(self, setup: Setup, band: Band, network: ResNet | None, device: torch.device) -> None:
        self.setup, self.network, self.device = setup, network, device
        self._shipped: dict[Path, ResNet] = {}
        self._label = next((label for label, span_s in SHIPPED_SPANS.items() if _fits(setup, span_s, ("H1",))), None)
        if not (_fits(setup, network.settings.span_s, network.detectors) if network else self._label):
            trained = "The shipped resnet weights are for H1 over 1e5 or 1e6 s"
            if network:
                trained = f"--model is a resnet for {'+'.join(network.detectors)} over {network.settings.span_s:.0f} s"
            raise InputError(
                f"{trained}, and these SFTs are from {'+'.join(setup.timestamps.detectors)} over "
                f"{setup.timestamps.span_s:.0f} s. Train one for them, and pass it with "
                f"--model=resnet.safetensors:\n  {training_command(setup, band)}"
            )

    def _network(self, band: Band) -> ResNet:
        if self.network:
            return self.network.to(self.device)
        path = SHIPPED / f"resnet-{self._label}s-{_nearest_freq_hz(band)}Hz.safetensors"
        if path not in self._shipped:
            self._shipped[path] = ResNet.load(path).to(self.device)
        return self._shipped[path]

    def needs(self, band: Band) -> range:
        settings = self._network(band).settings
        return self.setup.sweep.with_leakage(_occupied(self.setup, band, settings.window / settings.span_s))

    def cpu_s(self, band: Band) -> float:
        return 0.005 + 3e-8 * self.setup.timestamps.span_s

    def scorer(self, band: Band, weight: NDArray) -> SlidingScorer:
        network = self._network(band)
        shape = network.settings.span_s, network.settings.window
        return SlidingScorer(
            self.setup, band, weight, partial(never_deaf, network.log_odds), shape, digest(network), self.device
        )


class EnergySearch:
    """The power in a window as wide as the widest signal, slid bin by bin. It is what resnet must beat."""

    name = "energy"

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def _shape(self, band: Band) -> tuple[float, int]:
        span_s = self.setup.timestamps.span_s
        return span_s, 2 * math.ceil(widest_signal_bins(span_s, rung_of(band).low_hz))

    def needs(self, band: Band) -> range:
        span_s, window = self._shape(band)
        return self.setup.sweep.with_leakage(_occupied(self.setup, band, window / span_s))

    def cpu_s(self, band: Band) -> float:
        return 0.005

    def scorer(self, band: Band, weight: NDArray) -> SlidingScorer:
        return SlidingScorer(self.setup, band, weight, window_energy, self._shape(band), "energy", torch.device("cpu"))
