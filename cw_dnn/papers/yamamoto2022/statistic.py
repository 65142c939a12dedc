"""The paper's network as a statistic on SFTs: every grid point and bin of a band."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from cw_dnn.band.data import Conditioned
from cw_dnn.band.limits import PASSES
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Outcome, Scan, Statistic
from cw_dnn.band.status import Doubt, Status, gravest
from cw_dnn.band.timing import Timing
from cw_dnn.calibration.distribution import NoiseDistribution, fit_distribution
from cw_dnn.calibration.runs import simulate_runs
from cw_dnn.conditioning.line_patterns import without_line_patterns
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.errors import InputError
from cw_dnn.data.records import columns_of, doppler_of, records, unlocated
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.engine.odds import LOUD_ODDS
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ, LENGTH, SEGMENT_S, Frame
from cw_dnn.papers.yamamoto2022.network import CLASSES, signal_odds
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S, Cell, Point, SkyGrid
from cw_dnn.papers.yamamoto2022.vectors import Spectrogram, Strain, excess_odds
from cw_dnn.signal.noise import complex_noise

SHORTEST_S, LONGEST_S = 0.85 * PAPER_SPAN_S, PAPER_SPAN_S + 4 * SEGMENT_S  # shorter data are padded with zeros
SPANS_S = 2.0**22, 2.0**25  # of doublefft, with either network
COLUMNS = {**{f"p_{name}": None for name in CLASSES}, "grid_alpha": "rad", "grid_delta": "rad", "grid_f1dot": "Hz/s"}
_MOST_CPU_S = 3600e4  # a week on 64 cores
_KEPT = 20  # candidates in a band
_BATCH = 64  # vectors
_VECTOR_S = 2.6e-3  # CPU time, for each detector
_NOISE_VECTORS, _FITTED = 6000, 60
_OWN_BINS = 2  # within which a candidate may be a louder one, seen from another grid point
_LEAKAGE, _FLOOR = 0.3, 15.0  # the score that the window leaks over one bin, and how far below zero noise scores


def class_columns(logits: NDArray, points: NDArray) -> dict[str, NDArray]:
    """Return `COLUMNS`, from (candidate, class) and (candidate, 3)."""
    return dict(zip(COLUMNS, [*softmax(logits, 1).T, points[:, 0] % (2 * np.pi), *points.T[1:]], strict=True))


class Prepared(NamedTuple):
    data: Conditioned
    strain: Strain  # without lines, which would void the p-values


class PaperScan(Scan):
    """It estimates nothing beyond the bin and the grid point."""

    statistic: "PaperSearch"

    @cached_property
    def grid(self) -> SkyGrid:
        return self.statistic.grid(self.typical)

    def _strain(self, data: Conditioned, white: Whitened) -> Strain:
        return Strain(white.spectra.cut(self.bins(data.band)), self.setup.timestamps, data.weight)

    def prepare(self, data: Conditioned) -> Prepared:
        return Prepared(data, self._strain(data, without_line_patterns(data.white).white))

    def _steps(self, band: Band, cells: list[Cell]) -> range:
        """Return the vectors that answer for the band's sources in these cells."""
        drift_hz = np.array([cell.region.f1dot_hz_s for cell in cells]) * self.setup.model.lead_s
        return range(
            round((band.low_hz + drift_hz.min()) / BIN_HZ), round((band.high_hz + drift_hz.max()) / BIN_HZ) + 1
        )

    def _bin(self, found: NDArray) -> NDArray[np.float64]:
        return (found["freq"] + found["f1dot"] * self.setup.model.lead_s) / BIN_HZ

    def _separate(self, found: NDArray) -> NDArray:
        """Keep the loudest, and the vector with the most power, which may be no candidate."""
        found = found[np.argsort(-found["score"], kind="stable")]
        kept: list[NDArray] = []
        strongest = found[np.argsort(-found["excess"], kind="stable")[:1]]
        while len(found) and len(kept) < _KEPT:
            kept.append(found[:1])
            bins = np.abs(self._bin(found) - self._bin(found[:1]))
            leaks = bins**2 * np.maximum(found["score"] + _FLOOR, 3) <= _LEAKAGE * found["score"][0]
            found = found[(bins > _OWN_BINS) & ~leaks]
        best = np.concatenate([found[:0], *kept])
        strongest["score"] = -np.inf
        return np.concatenate([best, strongest[strongest["excess"] > best["excess"].max(initial=-np.inf)]])

    def _vectors(self, spectrogram: Spectrogram, data: Conditioned, cell: Cell) -> Iterator[NDArray]:
        steps = self._steps(data.band, [cell])
        variance = spectrogram.frame.variance(data.weight)
        for part in (steps[first : first + _BATCH] for first in range(0, len(steps), _BATCH)):
            samples = spectrogram.vectors(cell.point, part)
            alpha, delta, f1dot = np.tile(cell.point, (len(part), 1)).T
            yield records(
                freq=np.clip(np.array(part) * BIN_HZ - f1dot * self.setup.model.lead_s, *data.band),
                alpha=alpha,
                delta=delta,
                f1dot=f1dot,
                score=signal_odds(self.statistic.network.classify(torch.from_numpy(samples))).double().numpy(),
                excess=excess_odds(samples, variance),
            )

    def find(self, prepared: Prepared, piece: slice) -> NDArray:
        """The parts are the grid's tiles."""
        found = [records(**columns_of(unlocated([])), score=np.empty(0), excess=np.empty(0))]
        for tile in islice(self.grid, piece.start, piece.stop, piece.step):
            frame = Frame(self.setup.model, tile.point)
            steps = self._steps(prepared.data.band, tile.cells)
            spectrogram = prepared.strain.spectrogram(frame, steps)
            found += [each for cell in tile.cells for each in self._vectors(spectrogram, prepared.data, cell)]
            found = [self._separate(np.concatenate(found))]
        return found[0]

    def settle(self, prepared: Prepared, found: NDArray) -> Outcome:
        """Classify the candidates in the data as they were, and veto a band whose loud power the network denies.

        Its scores level off near 8, however loud the source. So it says only yes, at a p-value near 1e-3, or no.
        """
        data, found = prepared.data, self._separate(found)
        accepted = found["score"] > math.log(self.statistic.vectors(self.typical))
        denied = ~accepted & (found["excess"] > max(2 * found["excess"][accepted].max(initial=0), LOUD_ODDS))
        doubts = [Doubt(Status.REJECTED, slice(0, 0), doppler_of(found[[index]])) for index in np.flatnonzero(denied)]
        found = found[np.isfinite(found["score"])]
        strain = self._strain(data, data.white)
        found["alpha"] %= 2 * np.pi
        points, logits = np.column_stack([found[name] for name in ("alpha", "delta", "f1dot")]), []
        for point, step in zip(points.tolist(), np.rint(self._bin(found)).astype(int).tolist(), strict=True):
            samples = strain.spectrogram(Frame(self.setup.model, Point(*point)), range(step, step + 1)).bins
            logits.append(self.statistic.network.classify(torch.from_numpy(samples))[0].numpy())
        candidates = records(**columns_of(found), **class_columns(np.reshape(logits, (-1, len(CLASSES))), points))
        return Outcome(data.band, gravest(*(doubt.status for doubt in doubts)), data, candidates, doubts)

    def wins(self, data: Conditioned, sources: Sources, level: float) -> NDArray[np.bool_]:
        return super().wins(self.prepare(data), sources, level)

    def timed(self, raw: Spectra, band: Band) -> Timing | None:
        return self.timed_by_parts(raw, band, self.grid.tile_count, PASSES)

    def measure_noise(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        """Extend the distribution of single vectors to a band. Nearby grid points see alike, so this errs high."""
        variance = Frame(self.setup.model, next(iter(self.grid)).point).variance(self.weight)
        batch = 20

        def scores(rng: np.random.Generator) -> NDArray:
            samples = complex_noise(rng, (len(variance), batch, LENGTH)) * np.sqrt(variance[:, None].astype(np.float32))
            return signal_odds(self.statistic.network.classify(torch.from_numpy(samples))).double().numpy()

        score = np.concatenate(simulate_runs(scores, _NOISE_VECTORS // batch, pool, progress))
        return {
            "score": fit_distribution(
                score, np.full(len(score), self.statistic.vectors(self.typical) / len(score)), _FITTED
            )
        }

    def calibration_s(self, band_s: float) -> float:
        return _NOISE_VECTORS * _VECTOR_S * len(self.setup.timestamps.detectors)


class PaperSearch(Statistic):
    name = "doublefft"
    scan_type = PaperScan
    columns = COLUMNS
    sets_limits = True
    most_cpu_s = _MOST_CPU_S

    def __init__(self, setup: Setup, options: Options) -> None:
        super().__init__(setup, options)
        self.network, span_s = options.network.to(options.device), setup.timestamps.span_s
        if not SHORTEST_S <= span_s <= LONGEST_S:
            raise InputError(
                f"`model` is the 2022 paper's network, which needs a span of {SHORTEST_S:.0f} to "
                f"{PAPER_SPAN_S:.0f} s, and these SFTs span {span_s:.0f} s. "
                + ("Add more SFTs" if span_s < SHORTEST_S else "Select part of them with `time_range`")
                + ", or leave out `model`."
            )

    @cached_property
    def identity(self) -> str:
        return self.network.digest

    def grid(self, band: Band) -> SkyGrid:
        return SkyGrid(self.setup.region, band.block.high_hz)

    def vectors(self, band: Band) -> float:
        return self.grid(band).cell_count * (1 + band.width_hz / BIN_HZ)

    def cpu_s(self, band: Band) -> float:
        return self.vectors(band) * _VECTOR_S * len(self.setup.timestamps.detectors)

    def has_parts(self, band: Band) -> bool:
        return self.grid(band).tile_count > 1
