"""Whole searches of SFT files: false alarms, lines and upper limits, over days and over whole runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.band.setup import Setup
from cw_dnn.band.status import Status
from cw_dnn.benchmark.bench import Bench, are_found
from cw_dnn.benchmark.cases import SQRT_SN
from cw_dnn.benchmark.figures import CONFIDENCE, FALSE_ALARM, proportion
from cw_dnn.benchmark.noise import LINE_AMPLITUDE, WANDER_HZ, NoiseStudy
from cw_dnn.data.region import BAND_HZ, Band, Region, split_bands
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.handover import TWO_F
from cw_dnn.io.lal.fakedata import add_sources
from cw_dnn.search.data import setup_for
from cw_dnn.search.result import SearchResult
from cw_dnn.signal.disturbances import log_uniform

RATES = (0.5, 0.1, 0.01, 0.001)
_PER_FILE = 240, 100  # the most bands, over days and over months
_MARGIN_HZ, _MARGIN_BINS = (0.2, 0.05), 70  # beyond the bands' reach, in the same way
_WEAVE_BANDS, _WEAVE_ROWS = 40, 20_000  # in one file with lines
_BESIDE_HZ = 2e-3  # over months, how far from a line a source is, at most
_LIMIT_SOURCES, _PER_SEARCH = 25, 5  # in each band


@dataclass(frozen=True, eq=False)
class Files:
    """Files of bands from one frequency block."""

    bench: Bench
    noise: NoiseStudy
    region: Region
    statistic: str

    @cached_property
    def setup(self) -> Setup:
        return setup_for(self.noise.timestamps, self.region)

    def bands(self, count: int, first_seed: int, most: int = 10**6) -> Iterator[tuple[int, list[Band]]]:
        """Yield the seed and the bands of each file."""
        block = self.noise.band.block
        each = min(most, _PER_FILE[not self.setup.timestamps.is_days], int(block.width_hz / BAND_HZ) - 1)
        for seed, done in enumerate(
            tqdm(range(0, count, each), unit="file", disable=not self.bench.progress), first_seed
        ):
            low_hz = round(block.low_hz + 0.01 + (block.width_hz - 0.02 - each * BAND_HZ) * (0.618 * seed % 1), 3)
            yield seed, split_bands((low_hz, low_hz + min(each, count - done) * BAND_HZ))

    def spectra(self, bands: list[Band], seed: int) -> Spectra:
        is_days = self.setup.timestamps.is_days
        reach = self.setup.sweep.reach(Band(bands[0].low_hz, bands[-1].high_hz))
        for_weave_hz = is_days * (_MARGIN_BINS / self.noise.timebase_s + 2.5e-4 * reach.high_hz)
        return self.noise.spectra(reach.widened(_MARGIN_HZ[not is_days] + for_weave_hz), seed)

    def search(self, spectra: Spectra, bands: list[Band], rows: int = 1, **options: Any) -> SearchResult:
        band, window = Band(bands[0].low_hz, bands[-1].high_hz), self.noise.window
        return self.bench.search(
            self.setup, spectra, band, window, statistics=self.statistic, toplist_limit=rows, **options
        )

    def found(self, result: SearchResult, sources: Sources, false_alarm: float) -> NDArray[np.bool_]:
        toplist = result.toplists[self.statistic]
        return are_found(self.setup, sources, toplist[toplist["pvalue"] <= false_alarm])

    def false_alarms(
        self, count: int, disturb: Callable[[Spectra, list[Band], int], Any] | None = None
    ) -> dict[str, Any]:
        pvalues, ok = [], []
        for seed, bands in self.bands(count, 0):
            spectra = self.spectra(bands, seed)
            if disturb:
                disturb(spectra, bands, seed)
            result = self.search(spectra, bands)
            pvalues += result.bands[f"{self.statistic}_pvalue"][result.statuses == Status.OK].tolist()
            ok += (result.statuses == Status.OK).tolist()
        rates = {str(rate): proportion(np.array(pvalues) <= rate) for rate in RATES}
        return {"statistic": self.statistic, "rates": rates, "vetoed": proportion(~np.array(ok))}

    def _with_lines(self, bands: list[Band], seed: int) -> tuple[Spectra, NDArray[np.float64], np.random.Generator]:
        """Put a line in every other band, and return their frequencies."""
        spectra = self.spectra(bands, seed)
        rng = np.random.default_rng([0xBE7C, 15, seed])
        lines_hz = np.array([rng.uniform(*band.widened(-_BESIDE_HZ)) for band in bands[::2]])
        for index, freq_hz in enumerate(lines_hz):
            self.noise.add_line(
                spectra, rng, freq_hz, log_uniform(rng, LINE_AMPLITUDE), log_uniform(rng, WANDER_HZ) * (index % 2)
            )
        return spectra, lines_hz, rng

    def lines(self, count: int, sources: int, depth: float, found_at: float) -> dict[str, Any]:
        """Search files with lines alone, and others with a source in each line's band. Over months it is beside it."""
        hits: dict[str, list[bool]] = defaultdict(list)
        is_weave = self.statistic == TWO_F
        for seed, bands in self.bands(count, 10**3, _WEAVE_BANDS if is_weave else count):
            result = self.search(self._with_lines(bands, seed)[0], bands, false_alarm=FALSE_ALARM)
            hits["flagged"] += result.bands[f"{self.statistic}_detected"].tolist()
            hits["vetoed"] += (result.statuses != Status.OK).tolist()
        for seed, bands in self.bands(2 * sources, 10**4, _WEAVE_BANDS if is_weave else 2 * sources):
            spectra, lines_hz, rng = self._with_lines(bands, seed)
            beside = [Band(each, each).widened(_BESIDE_HZ) for each in lines_hz]
            places = bands[::2] if self.setup.timestamps.is_days else beside
            drawn = [self.setup.draw(rng, 1, band, SQRT_SN / depth) for band in places]
            for each in drawn:
                add_sources(spectra, self.setup.timestamps, each)
            result = self.search(spectra, bands, _WEAVE_ROWS if is_weave else 2 * len(bands))
            hits["found"] += [self.found(result, each, found_at)[0] for each in drawn]
        figures = {name: proportion(np.array(each)) for name, each in hits.items()}
        return {"statistic": self.statistic, "sky_point": self.region.is_sky_point, "depth": depth, **figures}

    def limits(self, sources: int) -> dict[str, Any]:
        """Add LALSuite's sources at each band's limit, a few at a time, and search the bands whole."""
        (_, bands), louder = next(self.bands(math.ceil(sources / _LIMIT_SOURCES), 0)), []
        noise = self.spectra(bands, 10**5)
        rng = np.random.default_rng([0xBE7C, 16])
        limits = self.search(noise, bands, confidence=CONFIDENCE).bands
        for _ in tqdm(range(math.ceil(sources / len(bands) / _PER_SEARCH)), disable=not self.bench.progress):
            spectra = Spectra(noise.bins.copy(), noise.first_bin)
            drawn = [self.setup.draw(rng, _PER_SEARCH, *each) for each in zip(bands, limits["h0_limit"], strict=True)]
            for each in drawn:
                add_sources(spectra, self.setup.timestamps, each)
            toplist = self.search(spectra, bands, 2 * _PER_SEARCH * len(bands)).toplists[self.statistic]
            for each, loudest in zip(drawn, limits[self.statistic], strict=True):
                louder += are_found(self.setup, each, toplist[toplist[self.statistic] > loudest]).tolist()
        return {
            "depth": float(np.mean(limits["depth"])),
            "error": float(np.mean(limits["h0_limit_error"] / limits["h0_limit"])),
            "recovered": proportion(np.array(louder)),
        }
