"""doublefft as a statistic on SFTs: every grid point and bin of a band, with cw_dnn's network or the paper's."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from cw_dnn.calibration.doublefft import measure_paper_tail, measure_tail
from cw_dnn.calibration.stored import stored_tail
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.candidates import CLEAR_ODDS, LOUD_ODDS, Scores, loud_fits
from cw_dnn.core.compute import in_order
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.lines import Cleaned, without_lines
from cw_dnn.features.whiten import Whitened
from cw_dnn.geometry.frame import BIN_HZ, SEGMENT_S, Frame, segment_count
from cw_dnn.geometry.orbits import Orbits
from cw_dnn.geometry.plan import middle_of, rung_of
from cw_dnn.geometry.skygrid import PAPER_SPAN_S, Cell, Point, SkyGrid, Tile
from cw_dnn.networks.doublefft import DoubleFFT
from cw_dnn.networks.fourclass import CLASSES, LENGTH, FourClass, signal_odds
from cw_dnn.networks.weights import digest
from cw_dnn.search.scorer import Setup
from cw_dnn.statistics.doublefft import CellSearch, middle_band
from cw_dnn.statistics.vectors import Spectrogram, Strain, excess_odds

PAPER_SHORTEST_S = 0.85 * PAPER_SPAN_S  # shorter data are padded with zeros
MOST_BINS = 5e7  # in all SFTs, for one band
COLUMNS = {
    **{f"p_{name}": None for name in CLASSES},
    "grid_alpha": "rad",
    "grid_delta": "rad",
    "grid_f1dot": "Hz/s",
}
KEPT = 20  # candidates per band
ROW = 6 + len(COLUMNS)  # numbers for each candidate
_BATCH = 2**19  # samples of the vectors that are searched together
_CPU_S = 1.3e-3  # for one bin of one cell, over the paper's span
_CALIBRATION_S = 40.0


@dataclass(frozen=True, eq=False)
class GridScorer:
    """What the two networks share. A candidate is a row: its score, its source, `COLUMNS`, and its Gaussian odds."""

    search: "DoubleFFTSearch"
    typical: Band
    weight: NDArray
    per_bin: int  # vectors in each bin
    fits_sources = True

    @property
    def setup(self) -> Setup:
        return self.search.setup

    @property
    def identity(self) -> str:
        return self.search.identity

    @cached_property
    def grid(self) -> SkyGrid:
        return self.search.grid(self.typical)

    def _odds(self, score: NDArray) -> NDArray:
        """Return the log-odds of a source in the whole band."""
        return score

    def reweighted(self, weight: NDArray) -> Self:
        return replace(self, weight=weight)

    def frame(self, point: Point) -> Frame:
        return Frame(self.setup.motion.states, self.setup.timestamps, point, self.search.segments)

    def bins(self, band: Band) -> range:
        return self.setup.sweep.bins(band)

    def _steps(self, band: Band, cells: list[Cell]) -> range:
        """Return the vectors that answer for the band's sources in these cells."""
        ends = [middle_band(band, cell.region, self.setup.motion.lead_s) for cell in cells]
        return range(round(np.min(ends) * self.per_bin / BIN_HZ), round(np.max(ends) * self.per_bin / BIN_HZ) + 1)

    def _batches(self, spectrogram: Spectrogram, band: Band, cell: Cell) -> Iterator[tuple[NDArray, NDArray]]:
        steps, size = self._steps(band, [cell]), _BATCH // self.search.segments
        for first in range(0, len(steps), size):
            part = steps[first : first + size]
            yield spectrogram.vectors(cell.point, part), np.array(part) * spectrogram.step_hz

    def _cell(self, spectrogram: Spectrogram, cleaned: Cleaned, band: Band, cell: Cell) -> Iterator[NDArray]:
        """Yield (vector, 9): each one's source, its logits, and the log-odds that it is not Gaussian noise."""
        raise NotImplementedError

    def _measure_tail(self, pool: Executor, progress: bool) -> Tail:
        raise NotImplementedError

    def _separate(self, rows: NDArray) -> NDArray:
        """Keep the loudest, and drop what could be a louder one seen from another cell, or through the window."""
        rows = rows[np.argsort(-rows[:, 0], kind="stable")]
        loudest = [rows[rows[:, -1].argmax()]] if rows[:, -1].max(initial=0) >= LOUD_ODDS else []
        kept: list[NDArray] = []
        while len(rows) and len(kept) < KEPT:
            kept.append(rows[0])
            bins = np.abs((rows[:, [1, 4]] - rows[0, [1, 4]]) @ [1, self.setup.motion.lead_s]) / BIN_HZ
            rows = rows[(bins > 2) & (bins**2 * np.maximum(rows[:, 0] + 15, 3) > 0.3 * rows[0, 0])]
        if loudest and loudest[0][-1] > max(row[-1] for row in kept):
            kept.append(np.r_[-np.inf, loudest[0][1:]])  # no candidate, but it must not be forgotten
        return np.reshape(kept, (-1, ROW))

    @torch.no_grad()
    def _tile(self, strain: Strain, cleaned: Cleaned, band: Band, tile: Tile) -> NDArray:
        spectrogram = strain.spectrogram(self.frame(tile.point), self._steps(band, tile.cells), self.per_bin)
        parts = []
        for cell in tile.cells:
            found = np.concatenate(list(self._cell(spectrogram, cleaned, band, cell)))
            source, logits, gaussian_odds = np.hsplit(found, [4, 8])
            score, point = signal_odds(torch.from_numpy(logits)).numpy(), np.tile(cell.point, (len(source), 1))
            parts.append(np.column_stack([score, source, softmax(logits, 1), point, gaussian_odds]))
        return self._separate(np.concatenate(parts))

    def strain(self, white: Spectra, band: Band) -> Strain:
        return Strain(white.cut(self.bins(band)), self.setup.timestamps, self.weight)

    def joined(self, rows: NDArray) -> Scores:
        """Return a band's candidates, from the rows that its pieces gave."""
        rows = self._separate(rows)
        loud = loud_fits(rows[:, -1], self._odds(rows[:, 0]), np.zeros(len(rows)), rows[:, 1:5])
        rows = rows[np.isfinite(rows[:, 0])]
        return Scores(rows[:, 0], rows[:, 1:-1], loud)

    def rows(self, white: Whitened, band: Band, piece: slice = slice(None)) -> NDArray:
        """Search the grid's tiles, or a slice of them."""
        cleaned = without_lines(white)
        strain, rows = self.strain(cleaned.spectra, band), np.empty((0, ROW))
        jobs = ((strain, cleaned, band, tile) for tile in islice(self.grid, piece.start, piece.stop, piece.step))
        for part in in_order(self.search.pool, self._tile, jobs, self.search.threads):
            rows = self._separate(np.concatenate([rows, part]))
        return rows

    def __call__(self, raw: Spectra, white: Whitened, band: Band) -> Scores:
        return self.joined(self.rows(white, band))

    def tail(self, pool: Executor, progress: bool) -> Tail:
        key = self.identity, self.setup.region, self.typical, self.setup.ref_time_gps
        return stored_tail(key, self.setup.timestamps, self.weight, lambda: self._measure_tail(pool, progress))

    def calibration_s(self, band_s: float) -> float:
        return _CALIBRATION_S * (self.search.segments / LENGTH) ** 1.5

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        located = coordinates.copy()
        located[:, [1, 8]] %= 2 * np.pi
        return located


class OrbitScorer(GridScorer):
    """With two vectors in a bin, a source is never near the edge of its own, where half of its power is lost."""

    @cached_property
    def network(self) -> DoubleFFT:
        assert isinstance(self.search.network, DoubleFFT)
        return self.search.network

    def _cell_search(self, frame: Frame, band: Band, cell: Cell) -> CellSearch:
        settings, lead_s = self.network.settings, self.setup.motion.lead_s
        settings = replace(settings, peaks=max(2, round(settings.peaks * self.search.effort)))
        orbits = Orbits(frame, cell, float(np.mean(middle_band(band, cell.region, lead_s))), settings)
        return CellSearch(orbits, frame.variance(self.weight), band, self.setup.region, lead_s, BIN_HZ / self.per_bin)

    def _cell(self, spectrogram: Spectrogram, cleaned: Cleaned, band: Band, cell: Cell) -> Iterator[NDArray]:
        search = self._cell_search(spectrogram.frame, band, cell)
        for samples, vector_hz in self._batches(spectrogram, band, cell):
            found = search(samples, vector_hz)
            evidence = search.evidence(self.network, found, cleaned)
            gaussian_odds = np.maximum(evidence.log_odds.cpu().numpy(), excess_odds(samples, search.variance))
            yield np.column_stack([found.source, self.network(evidence).cpu().numpy(), gaussian_odds])

    def _measure_tail(self, pool: Executor, progress: bool) -> Tail:
        def around(point: Point) -> CellSearch:
            tile, cell = self.grid.around(point)
            return self._cell_search(self.frame(tile.point), self.typical, cell)

        return measure_tail(around, self.setup.region, self.network, pool, progress)


class PaperScorer(GridScorer):
    """It estimates nothing beyond the bin and the grid point."""

    @cached_property
    def network(self) -> FourClass:
        assert isinstance(self.search.network, FourClass)
        return self.search.network

    def _cell(self, spectrogram: Spectrogram, cleaned: Cleaned, band: Band, cell: Cell) -> Iterator[NDArray]:
        variance = spectrogram.frame.variance(self.weight)
        for samples, vector_hz in self._batches(spectrogram, band, cell):
            freq_hz = np.clip(vector_hz - cell.point.f1dot_hz_s * self.setup.motion.lead_s, *band)
            point = np.tile(cell.point, (len(freq_hz), 1))
            logits = self.network.classify(torch.from_numpy(samples)).numpy()
            yield np.column_stack([freq_hz, point, logits, excess_odds(samples, variance)])

    def _odds(self, score: NDArray) -> NDArray:
        """Its scores level off near 8, however loud the source. So it says only yes, at a p-value near 1e-3, or no."""
        vectors = self.grid.cell_count * (1 + self.typical.width_hz / BIN_HZ)
        return np.where(score > math.log(vectors), CLEAR_ODDS, -np.inf)

    def rows(self, white: Whitened, band: Band, piece: slice = slice(None)) -> NDArray:
        """Score the data without their lines, which would void the p-values, but classify them as they were."""
        rows, strain = super().rows(white, band, piece), self.strain(white.spectra, band)
        for row in rows:
            step, point = round((row[1] + row[4] * self.setup.motion.lead_s) / BIN_HZ), Point(*row[9:12])
            samples = strain.spectrogram(self.frame(point), range(step, step + 1)).bins
            row[5:9] = self.network.classify(torch.from_numpy(samples)).softmax(1)[0].numpy()
        return rows

    def _measure_tail(self, pool: Executor, progress: bool) -> Tail:
        tile = next(iter(self.grid))
        vectors = self.grid.cell_count * len(self._steps(self.typical, tile.cells[:1]))
        return measure_paper_tail(self.frame(tile.point).variance(self.weight), vectors, self.network, pool, progress)


class DoubleFFTSearch:
    name = "doublefft"

    def __init__(self, setup: Setup, network: DoubleFFT | FourClass, effort: float = 1.0, threads: int = 1) -> None:
        self.setup, self.network, self.effort, self.threads = setup, network, effort, threads
        self.identity = f"{digest(network)}, effort {effort:g}"
        self.is_papers, span_s = isinstance(network, FourClass), setup.timestamps.span_s
        self.segments = LENGTH if self.is_papers else segment_count(span_s)
        if self.is_papers and (span_s < PAPER_SHORTEST_S or segment_count(span_s) > LENGTH):
            raise InputError(
                f"--model is the 2022 paper's network, which needs a span of {PAPER_SHORTEST_S:.0f} to "
                f"{PAPER_SPAN_S:.0f} s, and these SFTs span {span_s:.0f} s. "
                + ("Add more SFTs" if span_s < PAPER_SHORTEST_S else "Select part of them with --time-range")
                + ", or leave out --model."
            )
        # One band's tiles are shared out here, while the search's own pool waits for the bands.
        self.pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))

    def grid(self, band: Band) -> SkyGrid:
        return SkyGrid(self.setup.region, rung_of(band).high_hz, self.segments * SEGMENT_S)

    def needs(self, band: Band) -> range:
        bins, timestamps = self.setup.sweep.bins(band), self.setup.timestamps
        if len(bins) * len(timestamps) > MOST_BINS:
            raise InputError(
                f"At {band.low_hz:g} Hz one band's signals spread over {len(bins)} bins of {len(timestamps)} SFTs, and "
                f"doublefft holds at most {MOST_BINS:.0e} in all. Narrow --f1dot, move --ref-time nearer to the data, "
                "or shorten the span with --time-range."
            )
        return bins

    def cpu_s(self, band: Band) -> float:
        """Predict a band's cost, to a factor of two or three."""
        grid, length = self.grid(band), self.segments / LENGTH
        if self.is_papers:
            each = 2.0 * len(self.setup.timestamps.detectors)
        else:
            thickness = min(1.0, float(np.ptp(grid.region.f1dot_hz_s)) / grid.step_hz_s)
            each = (0.4 * length + 0.6 * self.effort * max(length, length**3)) * (1 + 1.5 * thickness)
        return grid.cell_count * (1 + math.ceil(band.width_hz / BIN_HZ)) * _CPU_S * each

    def scorer(self, band: Band, weight: NDArray) -> GridScorer:
        if self.is_papers:
            return PaperScorer(self, middle_of(band), weight, 1)
        return OrbitScorer(self, middle_of(band), weight, 2)
