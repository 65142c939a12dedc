"""resnet as a statistic on SFTs, and the choice of its weights."""

import json
import math
import shlex
from collections.abc import Callable
from functools import cache, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from cw_dnn.band.data import Conditioned
from cw_dnn.band.engine_statistic import EngineStatistic
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Scan, Statistic
from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.conditioning.weights import are_alike
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.records import columns_of, records, unlocated
from cw_dnn.data.region import Band
from cw_dnn.data.series import Sampling, Spectra
from cw_dnn.io.text import command_words
from cw_dnn.io.weights import SHIPPED
from cw_dnn.papers.dreissigacker2019.network import ResNet, widest_signal_bins
from cw_dnn.papers.dreissigacker2019.windows import SlidingWindows, floor_at_energy, window_energy

SPAN_TOLERANCE = (0.85, 1.05)  # of the trained span; shorter data are padded with zeros
SHIPPED_SPANS, SHIPPED_FREQS_HZ = {"1e5": 1e5, "1e6": 1e6}, (20, 100, 200, 500, 1000)
_SHIPPED = (("1e5", ("H1",), ""), ("1e6", ("H1",), ""), ("1e5", ("H1", "L1"), "-H1L1"))  # with the name's ending
_OUTGROWN = 1.4  # times its training frequency, from which signals outgrow a network's window
_KEPT = 20  # candidates in a band
_SPARE_BINS = 4  # of the span's spectrum, on each side
_CLEANING_EFFORT = 0.3  # of the engine that tells lines from sources


class WindowScan(Scan):
    statistic: "WindowSearch"

    def __init__(self, statistic: "WindowSearch", band: Band, weight: NDArray) -> None:
        super().__init__(statistic, band, weight)
        (span_s, self._window), timestamps = statistic.shape(band), self.setup.timestamps
        self._score = statistic.scorer(band)
        bins = next_fast_len(len(self._needs(band.above_block)) + 1)
        samples = math.ceil(max(span_s, timestamps.span_s) / timestamps.timebase_s * bins) + 1
        self._usual = self._stages(Rebuilder(Sampling(timestamps, weight, bins, next_fast_len(samples))))

    def _stages(self, rebuild: Rebuilder) -> tuple[Rebuilder, SlidingWindows]:
        return rebuild, SlidingWindows(self._score, self._window, rebuild.sampling, self.statistic.options.device)

    def _needs(self, band: Band) -> range:
        return self.setup.sweep.with_leakage(self.statistic.occupied(band, self.typical))

    def bins(self, band: Band) -> range:
        needed, count = self._needs(band), self._usual[0].sampling.bins
        first = needed.start - (count - len(needed)) // 2
        return range(first, first + count)

    def find(self, prepared: Conditioned, piece: slice) -> NDArray:
        """A window's middle is a frequency at the detector. The nearest one within the band stands for the source's."""
        band, sweep, weight = prepared.band, self.setup.sweep, prepared.weight
        rebuild, windows = (
            self._usual if are_alike(self.weight, weight) else self._stages(self._usual[0].reweighted(weight))
        )
        series = rebuild(prepared.white.spectra, self.bins(band).start)
        score, seen_hz = windows(series, self.statistic.occupied(band, self.typical))
        freq_hz = np.clip(seen_hz * (1 - np.mean(sweep.doppler)) - np.mean(sweep.model.drift_hz(band)), *band)
        return records(**columns_of(unlocated(freq_hz)), score=score)[:_KEPT]


class WindowSearch(Statistic):
    """As it is here, the power in a window as wide as the widest signal, slid bin by bin: what resnet must beat."""

    name = "energy"
    scan_type: ClassVar[type[Scan]] = WindowScan

    def shape(self, band: Band) -> tuple[float, int]:
        """Return the span that sets the bins' width, and the bins in a window."""
        span_s = self.setup.timestamps.span_s
        return span_s, 2 * math.ceil(widest_signal_bins(span_s, band.block.low_hz))

    def scorer(self, band: Band) -> Callable[[Tensor], Tensor]:
        return window_energy

    def occupied(self, band: Band, typical: Band) -> Band:
        """Return the frequencies that a band's signals can reach, widened if need be to hold a window."""
        span_s, window = self.shape(typical)
        reach = self.setup.sweep.reach(band)
        return reach.widened(
            max(0.0, window / span_s - reach.width_hz) / 2 + _SPARE_BINS / self.setup.timestamps.span_s
        )

    def needs(self, band: Band) -> range:
        self.require_narrow(band)
        return self.setup.sweep.with_leakage(self.occupied(band, band))


def _nearest_freq_hz(band: Band) -> int:
    """A network does better below its training frequency than above."""
    return next((freq for freq in SHIPPED_FREQS_HZ if band.mid_block.low_hz < _OUTGROWN * freq), SHIPPED_FREQS_HZ[-1])


def training_command(timestamps: Timestamps, band: Band) -> str:
    """Return the command that trains a network for this search, at about the depth of the nearest case."""
    label = min(SHIPPED_SPANS, key=lambda name: abs(math.log(SHIPPED_SPANS[name] / timestamps.span_s)))
    depth = 11 * (timestamps.span_s / 1e5) ** 0.41 * math.sqrt(len(timestamps.detectors))  # fits Weave's D90
    changes = [
        f"detectors={json.dumps(timestamps.detectors, separators=(',', ':'))}",
        f"resnet.span_s={timestamps.span_s:.0f}",
        f"resnet.freq_hz=[{band.low_hz:g},{band.high_hz:g}]",
        f"training.depth={depth:.1f}",
    ]
    recipe = f"resnet-{label}s-{_nearest_freq_hz(band)}Hz"
    return shlex.join(["cwdnn_Train", *command_words(recipe=recipe, set=changes, output_file="resnet.safetensors")])


class ResNetScan(WindowScan):
    statistic: "ResNetSearch"

    def __init__(self, statistic: "ResNetSearch", band: Band, weight: NDArray) -> None:
        super().__init__(statistic, band, weight)
        self.identity = statistic.network(band).digest
        self._cleaner = statistic.cleaner.scan(band, weight)

    def condition(self, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None) -> Conditioned:
        return self._cleaner.condition(raw, whitened, band, crowd)


class ResNetSearch(WindowSearch):
    """Uses the given network, or else the shipped one for each block's frequency."""

    name, scan_type, networks = "resnet", ResNetScan, (ResNet,)
    baselines: ClassVar[dict[str, type[Statistic]]] = {WindowSearch.name: WindowSearch}

    def __init__(self, setup: Setup, options: Options) -> None:
        super().__init__(setup, options)
        self.cleaner = EngineStatistic(setup, Options(effort=_CLEANING_EFFORT))
        self._load = cache(lambda name: ResNet.load(SHIPPED / f"resnet-{name}.safetensors").to(options.device))

    def _fits(self, span_s: float, detectors: tuple[str, ...]) -> bool:
        timestamps = self.setup.timestamps
        return (
            timestamps.detectors == detectors and SPAN_TOLERANCE[0] <= timestamps.span_s / span_s <= SPAN_TOLERANCE[1]
        )

    def network(self, band: Band) -> ResNet:
        given, timestamps = self.options.network, self.setup.timestamps
        if given and self._fits(given.settings.span_s, given.detectors):
            return given.to(self.options.device)
        for label, detectors, ending in () if given else _SHIPPED:
            if self._fits(SHIPPED_SPANS[label], detectors):
                return self._load(f"{label}s-{_nearest_freq_hz(band)}Hz{ending}")
        trained = "The shipped resnet weights are for H1 over 1e5 or 1e6 s, and for H1+L1 over 1e5 s"
        if given:
            trained = f"`model` is a resnet for {'+'.join(given.detectors)} over {given.settings.span_s:.0f} s"
        raise InputError(
            f"{trained}, and these SFTs are from {'+'.join(timestamps.detectors)} over {timestamps.span_s:.0f} s. "
            f"Train one for them, and pass it as `model`:\n  {training_command(timestamps, band)}"
        )

    def shape(self, band: Band) -> tuple[float, int]:
        settings = self.network(band).settings
        return settings.span_s, settings.window

    def scorer(self, band: Band) -> Callable[[Tensor], Tensor]:
        return partial(floor_at_energy, self.network(band).log_odds)
