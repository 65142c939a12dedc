"""Whole searches of a sky patch over a run, in noise that drifts: false alarms, lines and upper limits."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.benchmark.cases import SQRT_SN
from cw_dnn.benchmark.false_alarms import RATES
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.trials import Bench
from cw_dnn.benchmark.whole_run_case import FOUND_AT, REGION, TIMEBASE_S, WholeRun
from cw_dnn.core.region import BAND_HZ, Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.plan import rung_of
from cw_dnn.lalio.fakedata import add_sources, write_sfts
from cw_dnn.search import search
from cw_dnn.simulate.noise import drifting_level
from cw_dnn.simulate.tones import line_tones
from cw_dnn.store.results import SearchResult

PATCH = Region((1.0, 1.5), (0.2, 0.7), REGION.f1dot_hz_s)
LINE_DEPTH = 40.0
_PER_FILE = 100  # bands, as far as a frequency block has them
_LINE_SIZES, _WANDER_HZ = (0.02, 1.0), (3e-5, 1e-3)  # in sqrt(Sn), and for every other line; even in the log
_BESIDE_HZ = 2e-3  # how far from a line a source is, at most, in the middle of the span
_LEAKAGE_HZ = 0.25  # on each side of a line
_MATCH_HZ = 1e-6
_LIMIT_SOURCES = 25  # in each band


class NoisyRun:
    """Files of bands from one frequency block. The noise level drifts by 30%, and the spectrum is not flat."""

    def __init__(self, bench: Bench, case: WholeRun) -> None:
        self.bench, self.case = bench, replace(case, region=PATCH)
        timestamps, block = case.timestamps, rung_of(case.band)
        time_s = timestamps.offset_s + 1e6 * timestamps.detector_index
        self.level = drifting_level(np.random.default_rng([0xBE7C, 14]), time_s, 0.3)
        self.per_file = min(_PER_FILE, int(block.width_hz / BAND_HZ) - 1)
        self._low_hz, self._slack_hz = block.low_hz + 0.01, block.width_hz - 0.02 - self.per_file * BAND_HZ

    def bands(self, seed: int, count: int) -> list[Band]:
        low_hz = round(self._low_hz + self._slack_hz * (0.618 * seed % 1), 3)
        return [Band(round(low_hz + i * BAND_HZ, 9), round(low_hz + (i + 1) * BAND_HZ, 9)) for i in range(count)]

    def noise(self, bands: list[Band], seed: int) -> Spectra:
        spectra = self.case.noise(Band(bands[0].low_hz, bands[-1].high_hz), seed)
        freq_hz = (spectra.first_bin + np.arange(spectra.bins.shape[1])) / TIMEBASE_S
        spectra.bins[:] *= self.level[:, None].astype(np.float32)
        spectra.bins[:] *= (1 + 0.1 * np.sin(2 * np.pi * freq_hz)).astype(np.float32)
        return spectra

    def search(self, spectra: Spectra, bands: list[Band], **options: Any) -> SearchResult:
        options |= dict(zip(("alpha", "delta", "f1dot"), map(tuple, PATCH.limits), strict=True))
        with tempfile.TemporaryDirectory(prefix="cwdnn-run-") as folder:
            write_sfts(self.case.timestamps, spectra, Path(folder))
            band, effort = (bands[0].low_hz, bands[-1].high_hz), self.bench.choices.effort
            return search(f"{folder}/*.sft", band, threads=self.bench.threads, effort=effort, **options)

    def files(self, bands: int, first_seed: int) -> Any:
        """Yield the seed and the bands of each file."""
        counts = [min(self.per_file, bands - done) for done in range(0, bands, self.per_file)]
        seeds = tqdm(list(enumerate(counts, first_seed)), self.case.name, unit="file", disable=not self.bench.progress)
        return ((seed, self.bands(seed, count)) for seed, count in seeds)

    def add_lines(self, spectra: Spectra, bands: list[Band], rng: np.random.Generator) -> NDArray[np.float64]:
        """Put one in each band, in any one detector, and return their frequencies."""
        timestamps = self.case.timestamps
        freqs_hz = np.array([rng.uniform(low + _BESIDE_HZ, high - _BESIDE_HZ) for low, high in bands])
        for index, freq_hz in enumerate(freqs_hz):
            size, wander_hz = (math.exp(rng.uniform(*np.log(limits))) for limits in (_LINE_SIZES, _WANDER_HZ))
            size, detector = size * SQRT_SN * math.sqrt(TIMEBASE_S / 2), int(rng.integers(len(timestamps.detectors)))
            line = line_tones(rng, timestamps, detector, freq_hz, size, wander_hz * (index % 2))
            near = spectra.cut(
                range(round((freq_hz - _LEAKAGE_HZ) * TIMEBASE_S), round((freq_hz + _LEAKAGE_HZ) * TIMEBASE_S))
            )
            near.bins[:] += line.in_sfts(range(near.first_bin, near.first_bin + near.bins.shape[1]), TIMEBASE_S)
        return freqs_hz


def _found(result: SearchResult, sources: Sources, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return (np.abs(sources.freq_hz[:, None] - np.array(result.toplists["cascade"]["freq"])[chosen]) < _MATCH_HZ).any(1)


def measure_false_alarms(bench: Bench, case: WholeRun, bands: int) -> dict[str, Any]:
    run = NoisyRun(bench, case)
    results = [run.search(run.noise(each, seed), each, toplist_limit=1) for seed, each in run.files(bands, 0)]
    pvalues = np.concatenate([result.bands["cascade_pvalue"] for result in results])
    ok = np.concatenate([result.statuses == "ok" for result in results])
    rates = {str(rate): proportion(pvalues[ok] <= rate) for rate in (0.5, *RATES[:2])}
    return {"data": case.name, "rates": rates, "vetoed": proportion(~ok)}


def measure_lines(bench: Bench, case: WholeRun, bands: int, sources: int) -> dict[str, Any]:
    """Every other band has a line. Further files have a source beside each line too."""
    run, flagged, vetoed, found = NoisyRun(bench, case), [], [], []
    for seed, each in run.files(bands, 10**3):
        spectra = run.noise(each, seed)
        run.add_lines(spectra, each[::2], np.random.default_rng([0xBE7C, 15, seed]))
        result = run.search(spectra, each, toplist_limit=1, false_alarm=FALSE_ALARM)
        flagged += result.bands["cascade_detected"].tolist()
        vetoed += (result.statuses != "ok").tolist()
    for seed, each in run.files(2 * sources, 10**4):
        spectra, rng = run.noise(each, seed), np.random.default_rng([0xBE7C, 15, seed])
        lines_hz = run.add_lines(spectra, each[::2], rng)
        drawn = run.case.sources(each[0], seed, len(lines_hz))
        freq_hz = lines_hz + rng.uniform(-_BESIDE_HZ, _BESIDE_HZ, len(lines_hz))
        drawn = replace(drawn, freq_hz=freq_hz, h0=drawn.h0 / LINE_DEPTH)
        add_sources(spectra, case.timestamps, drawn)
        result = run.search(spectra, each, toplist_limit=2 * len(drawn))
        found += _found(result, drawn, np.array(result.toplists["cascade"]["pvalue"]) <= FOUND_AT).tolist()
    figures = {"flagged": flagged, "vetoed": vetoed, "found": found}
    return {"data": case.name, **{name: proportion(np.array(hits)) for name, hits in figures.items()}}


def check_limits(bench: Bench, case: WholeRun, sources: int) -> dict[str, Any]:
    """Add LALSuite's sources at each band's 90% limit, a few at a time, and search the bands whole."""
    run, per_search = NoisyRun(bench, case), 5
    bands = run.bands(0, min(math.ceil(sources / _LIMIT_SOURCES), run.per_file))
    noise, louder = run.noise(bands, 10**5), []
    limits = run.search(noise, bands, toplist_limit=1, confidence=0.9).bands
    for seed in tqdm(range(math.ceil(sources / len(bands) / per_search)), case.name, disable=not bench.progress):
        spectra, drawn = Spectra(noise.bins.copy(), noise.first_bin), []
        for band, h0 in zip(bands, limits["h0_limit"], strict=True):
            drawn.append(replace(run.case.sources(band, 10**5 + seed, per_search), h0=np.full(per_search, h0)))
            add_sources(spectra, case.timestamps, drawn[-1])
        result = run.search(spectra, bands, toplist_limit=2 * per_search * len(bands))
        for each, loudest in zip(drawn, limits["cascade"], strict=True):
            louder += _found(result, each, np.array(result.toplists["cascade"]["cascade"]) > loudest).tolist()
    return {
        "data": case.name,
        "depth": float(np.mean(limits["depth"])),
        "error": float(np.mean(limits["h0_limit_error"] / limits["h0_limit"])),
        "recovered": proportion(np.array(louder)),
    }
