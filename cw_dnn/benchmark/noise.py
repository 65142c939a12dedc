"""Noise for whole searches of SFT files, with real gaps, a drifting level and lines."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cw_dnn.benchmark.cases import SQRT_SN, START_GPS, bin_size
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import BAND_HZ, Band
from cw_dnn.data.series import Spectra
from cw_dnn.datasets.realistic import find_asd
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.segments import pack_sfts
from cw_dnn.signal.noise import complex_noise, drifting_level
from cw_dnn.signal.tones import line_tones

LINE_AMPLITUDE, WANDER_HZ = (0.02, 1.0), (3e-5, 1e-3)  # in sqrt(Sn), and for every other line; even in the log
_DRIFT = 0.3
_RIPPLE = 0.3, 0.1  # in the amplitude, once every Hz: over days, and over months
_LEAKAGE_HZ = 0.25  # on each side of a line


@dataclass(frozen=True, eq=False)
class NoiseStudy:
    span_s: float  # from the start of any segments
    freq_hz: float
    detectors: tuple[str, ...] = ("H1",)
    segments: tuple[np.ndarray, ...] = ()  # for each detector; with them, the noise level drifts too
    timebase_s: float = 1800.0
    window: str = "rectangular"
    asd: str | None = None

    @property
    def name(self) -> str:
        noise = "gaps and a drifting level" if self.segments else "no gaps"
        noise += f", coloured as {Path(self.asd).name}" if self.asd else ""
        search = f"{'+'.join(self.detectors)}, {self.span_s:.2g} s, {self.freq_hz:g} Hz".replace("e+0", "e")
        return f"{search}, {self.timebase_s:g} s {self.window} SFTs, {noise}"

    @property
    def band(self) -> Band:
        return Band(self.freq_hz, round(self.freq_hz + BAND_HZ, 9))

    @cached_property
    def timestamps(self) -> Timestamps:
        start = max(segments[0, 0] for segments in self.segments) if self.segments else START_GPS
        lists = self.segments or [np.array([[start, start + self.span_s]])] * len(self.detectors)
        lists = lists if math.isinf(self.span_s) else [np.clip(each, start, start + self.span_s) for each in lists]
        starts = (pack_sfts(each, self.timebase_s) for each in lists)
        return Timestamps.from_gps(dict(zip(self.detectors, starts, strict=True)), self.timebase_s)

    def spectra(self, band: Band, seed: int) -> Spectra:
        """Over days the noise is LALSuite's."""
        timestamps = self.timestamps
        bins = band.bins(self.timebase_s)
        rng = np.random.default_rng([0xBE7C, seed])
        if timestamps.is_days:
            spectra = simulate(timestamps, bins, None, SQRT_SN, 250_000_000 + seed, self.window)
        else:
            spectra = Spectra(complex_noise(rng, (len(timestamps), len(bins))) * bin_size(timestamps), bins.start)
        freq_hz = np.array(bins) / self.timebase_s
        if self.segments:
            spectra.bins[:] *= drifting_level(rng, timestamps, _DRIFT)[:, None].astype(np.float32)
            spectra.bins[:] *= (1 + _RIPPLE[not timestamps.is_days] * np.sin(2 * np.pi * freq_hz)).astype(np.float32)
        if self.asd:
            spectra.bins[:] *= (find_asd(self.asd, freq_hz) / SQRT_SN).astype(np.float32)
        return spectra

    def add_line(
        self, spectra: Spectra, rng: np.random.Generator, freq_hz: float, size: float, wander_hz: float
    ) -> None:
        """Put it in any one detector."""
        timestamps = self.timestamps
        near = spectra.cut(Band(freq_hz, freq_hz).widened(_LEAKAGE_HZ).bins(self.timebase_s))
        line = line_tones(
            rng, timestamps, int(rng.integers(len(self.detectors))), freq_hz, size * bin_size(timestamps), wander_hz
        )
        near.bins[:] += line.in_sfts(range(near.first_bin, near.first_bin + near.bins.shape[1]), self.timebase_s)
