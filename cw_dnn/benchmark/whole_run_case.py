"""The whole-run case: a search of an observing run's segments, with LALSuite's sources."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.setup import Setup
from cw_dnn.benchmark.cases import SQRT_SN, bin_size
from cw_dnn.benchmark.off_model import signal
from cw_dnn.benchmark.targets import ALL_SKY, TARGETS, WANDER_S, Target
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import BAND_HZ, Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.cache import digest_of
from cw_dnn.io.tensors import Format, read_tensors, write_tensors
from cw_dnn.search.data import setup_for
from cw_dnn.signal.noise import complex_noise

LINE_DEPTH = 40.0  # of their sources beside lines
SURVEY = Band(20.0, 800.0)
FOUND_AT = 1e-4  # false alarms per band
PER_BAND = 20  # sources. At depth 60 they raise the noise by 0.5%, and are otherwise found or missed alone
_MARGIN_HZ = 0.05
_SIGNALS = Format("benchmark signals", 1)


@dataclass(frozen=True, eq=False)
class WholeRun:
    timestamps: Timestamps
    freq_hz: float
    target: Target = TARGETS[ALL_SKY]

    @property
    def data(self) -> str:
        timestamps = self.timestamps
        return f"{'+'.join(timestamps.detectors)}, {len(timestamps):,} SFTs over {timestamps.span_s / 86400:.0f} days"

    @property
    def name(self) -> str:
        return f"{self.data}, {self.freq_hz:g} Hz"

    @cached_property
    def setup(self) -> Setup:
        return setup_for(self.timestamps, self.target.region(self.timestamps))

    @property
    def band(self) -> Band:
        return Band(self.freq_hz, round(self.freq_hz + BAND_HZ, 9))

    def bins(self, band: Band) -> range:
        """Return the SFT bins to simulate for a search of some frequencies."""
        return self.setup.sweep.reach(band).widened(_MARGIN_HZ).bins(self.timestamps.timebase_s)

    def noise(self, band: Band, seed: int) -> Spectra:
        bins = self.bins(band)
        rng = np.random.default_rng([0xBE7C, 12, round(band.low_hz * 1e3), seed])
        return Spectra(complex_noise(rng, (len(self.timestamps), len(bins))) * bin_size(self.timestamps), bins.start)

    def sources(self, band: Band, seed: int, count: int = PER_BAND) -> Sources:
        """They are at depth 1. Transients are kept apart, since one within 0.1 mHz of a louder one is not listed."""
        rng = np.random.default_rng([0xBE7C, 13, round(band.low_hz * 1e3), seed])
        sources = self.setup.draw(rng, count, band, SQRT_SN)
        if not self.setup.region.transient:
            return sources
        share = (np.arange(count) + rng.uniform(0.1, 0.9, count)) / count
        return replace(sources, freq_hz=band.low_hz + band.width_hz * share)

    def _wandering(self, rng: np.random.Generator) -> NDArray[np.complex64]:
        """Return (sft, 1): the phase of a frequency that steps up or down at even times, and is right on average."""
        time_s = np.arange(-rng.uniform(0, WANDER_S), self.timestamps.span_s + WANDER_S, WANDER_S)
        offset_hz = self.target.wander_hz * np.cumsum(rng.choice([-1, 1], len(time_s) - 1))
        cycles = np.r_[0, np.cumsum(offset_hz - offset_hz.mean()) * WANDER_S]
        return np.exp(2j * np.pi * np.interp(self.timestamps.offset_s[:, None], time_s, cycles)).astype(np.complex64)

    def signals(self, seed: int, folder: Path) -> NDArray[np.complex64]:
        """Return the SFTs of one band's `sources`. They are kept in a folder, since they take longer than a search."""
        sources = self.sources(self.band, seed)
        bins = self.bins(self.band)
        further = filter(None, [self.target.wander_hz, sources.transient_window])
        path = (
            folder / "signals" / f"{digest_of(self.timestamps.start_ns, sources.doppler, bins, *further)}.safetensors"
        )
        if not path.exists():
            spectra = Spectra(np.zeros((len(self.timestamps), len(bins)), np.complex64), bins.start)
            for index in range(len(sources)):
                one = signal(self.timestamps, bins, sources.take([index]))
                spectra.bins[:] += one * self._wandering(np.random.default_rng([0xBE7C, 17, seed, index]))
            path.parent.mkdir(exist_ok=True)
            write_tensors(path, _SIGNALS, {"bins": spectra.bins.view(np.float32)})
        return read_tensors(path, _SIGNALS)[0]["bins"].view(np.complex64)
