"""False-alarm rates of whole searches of LALSuite's noise, from files to p-values."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from cw_dnn.benchmark.cases import SQRT_SN, START_GPS
from cw_dnn.benchmark.figures import proportion
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import BAND_HZ, Band
from cw_dnn.core.segments import pack_sfts
from cw_dnn.core.series import Spectra
from cw_dnn.datasets.realistic import find_asd
from cw_dnn.geometry.plan import rung_of
from cw_dnn.lalio.fakedata import simulate, write_sfts
from cw_dnn.search import search
from cw_dnn.simulate.noise import drifting_level

RATES = (0.1, 0.01, 0.001)
_WIDEST_HZ = 12.0


@dataclass(frozen=True)
class NoiseStudy:
    span_s: float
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

    def timestamps(self) -> Timestamps:
        start = max(segments[0, 0] for segments in self.segments) if self.segments else START_GPS
        lists = self.segments or [np.array([[start, start + self.span_s]])] * len(self.detectors)
        starts = [pack_sfts(np.clip(segments, start, start + self.span_s), self.timebase_s) for segments in lists]
        return Timestamps.from_gps(dict(zip(self.detectors, starts, strict=True)), self.timebase_s)


def noise_spectra(study: NoiseStudy, band: Band, seed: int, margin_hz: float) -> Spectra:
    timestamps = study.timestamps()
    bins = range(*(round(edge * study.timebase_s) for edge in (band.low_hz - margin_hz, band.high_hz + margin_hz)))
    spectra = simulate(timestamps, bins, None, SQRT_SN, seed, study.window)
    if study.segments:
        time_s = timestamps.offset_s + 1e6 * timestamps.detector_index
        level = drifting_level(np.random.default_rng([0xBE7C, seed]), time_s, 0.3)
        spectra.bins[:] *= np.outer(level, 1 + 0.3 * np.sin(np.array(bins) / study.timebase_s * 2 * np.pi)).astype(
            np.float32
        )
    if study.asd:
        spectra.bins[:] *= (find_asd(study.asd, np.array(bins) / study.timebase_s) / SQRT_SN).astype(np.float32)
    return spectra


def measure_false_alarms(study: NoiseStudy, statistic: str, bands: int, threads: int, progress: bool) -> dict[str, Any]:
    """Search fresh files across one rung until that many bands are done."""
    rung, pvalues = rung_of(Band(study.freq_hz, study.freq_hz)), np.empty(0)
    per_file = min(bands, int(min(rung.width_hz, _WIDEST_HZ) / BAND_HZ) - 1)
    with tqdm(desc=study.name, total=bands, unit="band", disable=not progress) as bar:
        for seed in range(math.ceil(bands / per_file)):
            low_hz = round(rung.low_hz + 0.01 + (rung.width_hz - 0.02 - per_file * BAND_HZ) * (0.618 * seed % 1), 3)
            band = Band(low_hz, low_hz + per_file * BAND_HZ)
            with tempfile.TemporaryDirectory(prefix="cwdnn-noise-") as folder:
                margin_hz = 0.2 + 2.5e-4 * band.high_hz + 130 / study.timebase_s
                spectra = noise_spectra(study, band, 250_000_000 + seed, margin_hz)
                write_sfts(study.timestamps(), spectra, Path(folder), study.window)
                result = search(f"{folder}/*.sft", band, statistics=statistic, toplist_limit=1, threads=threads)
            pvalues = np.append(pvalues, result.bands[f"{statistic}_pvalue"])
            bar.update(per_file)
    return {
        "statistic": statistic,
        "data": study.name,
        "rates": {str(rate): proportion(pvalues <= rate) for rate in RATES},
    }
