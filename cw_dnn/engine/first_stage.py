"""The first stage: every track of a cell through the tree, and its peaks summed again exactly, with polarisation."""

import copy
import math
import threading
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import ndtri

from cw_dnn.compute.simd import LANES
from cw_dnn.data.region import Band
from cw_dnn.engine.atoms import OVERSAMPLING, AtomGrid, Atoms, noise_stokes
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import CellLattice, Cells
from cw_dnn.engine.kernels.spectra import MOST_CODE, Spectra
from cw_dnn.engine.kernels.tree import TILE, VECTOR
from cw_dnn.engine.kernels.windows import MOST_LEVELS, Layout, Tuned, Windows, search_windows
from cw_dnn.engine.tree import Tree
from cw_dnn.signal.metric import narrowed
from cw_dnn.signal.phase import FREQ, INTRINSIC, SKY, IsolatedStar

MOST_BINS = 6 * TILE  # of a cell; a wider band is cut up
_SLIP_BINS = 0.5
_CODES_PER_SIGMA = 18.0  # of a track's sum, so that a byte holds 7 of them
_FEW_TERMS = 24.0  # a sum of fewer powers has fewer codes, or a faint source would fill the bytes of a segment
_ROOM = 4  # a disturbed tile may pass on this many times the peaks of a quiet one
_CLIMB_STEP = 0.4  # in the metric
_NEAR_MISMATCH, _NEAR_BINS = 3.0, 3  # within which a search near a source looks
_BATCH = 2**19  # tracks or segments, in all of the cells that are prepared together


class Design(NamedTuple):
    """The lengths are square roots of a mismatch."""

    slots: int  # in a segment: a multiple of 16
    cell_size: float
    track_step: float
    same_peak: float  # peaks nearer than this lead to the same place
    peak_chance: float  # that noise passes the tree's threshold, in one template
    spare_peaks: int  # the room in a tile, beyond that for noise
    near_cells: float  # how far from a source a cell may start, in its own sides, and be searched as near it


def widest_cell(model: IsolatedStar) -> int:
    """Return the most bins in a cell. They share any Doppler shift that no coordinate follows."""
    return int(np.clip(_SLIP_BINS / (np.ptp(model.hourly.clock_rate) + 1e-20), TILE // 4, MOST_BINS))


def cell_bands(band: Band, bin_hz: float, most_bins: int) -> list[Band]:
    """Cut a band into as few equal parts as the tree can hold."""
    edges = np.linspace(*band, max(1, math.ceil(band.width_hz / bin_hz / (most_bins - 2))) + 1).tolist()
    return [Band(*ends) for ends in pairwise(edges)]


class FirstStage:
    """For bands like `band`, which is the highest. Threads may share one."""

    def __init__(self, grid: AtomGrid, design: Design, band: Band) -> None:
        self.grid, self.design, self.band = grid, design, band
        self.same, self.coherence_s = design.same_peak, design.slots * grid.duration_s
        self.fine_hz = 1 / (OVERSAMPLING * self.coherence_s)
        self.bin_hz = 2 * self.fine_hz
        self.segment = self.first_segment = grid.slot // design.slots
        self.segments = int(self.segment.max()) + 1
        metric = grid.metric(self.segment)
        self._widest = widest_cell(grid.model)
        widest = Band(band.high_hz - cell_bands(band, self.bin_hz, self._widest)[0].width_hz, band.high_hz)
        self.lattice = lattice = CellLattice.build(grid.model, metric, widest, design.cell_size, design.track_step)
        self._mean_slope = metric.mean_slope()
        self._between = metric.between(lattice.axes * lattice.step)
        self._margin_hz = float(np.abs(self._mean_slope @ lattice.axes) @ lattice.slack + self.fine_hz)
        self._bins = min(self._widest, math.ceil((band.width_hz + 2 * self._margin_hz) / self.bin_hz) + design.slots)
        self.tree = Tree(lattice, metric, self.fine_hz, design.track_step, design.slots, self._bins)
        self.metric = metric
        self.extents = lattice.extents(band)
        self.whitening = metric.whitening(band.high_hz)
        self._layout = self._laid_out()
        self._exposures = grid.exposures(self.segment, self.segments)
        self._scratch = threading.local()

    def _laid_out(self) -> Layout:
        grid, tree, slots, padding = self.grid, self.tree, self.design.slots, -self.segments % LANES
        half = np.arange(slots // 2) + 0.5
        angle = 2 * np.pi * np.outer(half, half) / (OVERSAMPLING * slots)
        return Layout(
            terms=grid.terms,
            columns=grid.columns,
            slot_start=np.searchsorted(grid.slot, np.arange(self.segments * slots + 1)),
            twiddle=np.stack([np.cos(angle), np.sin(angle)], 1).astype(np.float32),
            levels=(*tree.levels, *tree.levels[-1:] * (MOST_LEVELS - len(tree.levels))),
            depth=len(tree.levels),
            buffer_start=np.r_[0, np.cumsum(tree.sizes)],
            spread=tree.spread,
            offsets=(self.lattice.tracks @ self.lattice.axes.T).astype(np.float32),
            slope=np.pad(self.metric.slope.T / self.fine_hz, ((0, 0), (0, padding))).astype(np.float32, order="C"),
            first_fine=np.pad(-slots * tree.first_column, (0, padding)).astype(np.float32),
            moves=self._climbing_moves(),
            fine_hz=self.fine_hz,
        )

    def _climbing_moves(self) -> NDArray[np.float32]:
        """Return offsets of equal mismatch along the axes that the segments resolve. They keep the mean frequency."""
        axes = self.extents[:, 1:]
        stiffness, turn = np.linalg.eigh(self.metric.between(axes))
        resolved = stiffness > _CLIMB_STEP**2
        moves = (axes @ turn[:, resolved] * _CLIMB_STEP / np.sqrt(stiffness[resolved])).T
        moves[:, FREQ] -= moves @ self._mean_slope
        return np.ascontiguousarray(moves, np.float32)

    def errors(self, mismatch: float) -> NDArray[np.float64]:
        """Return the axes of the ellipsoid that holds a candidate's source, if that is within some mismatch."""
        return narrowed(self.extents, self.metric.full(self.extents), mismatch)

    def reweighted(self, grid: AtomGrid) -> "FirstStage":
        other = copy.copy(self)
        other.grid, other._exposures = grid, grid.exposures(self.segment, self.segments)
        return other

    def cells(self, band: Band) -> Cells:
        parts = cell_bands(
            Band(band.low_hz - self._margin_hz, band.high_hz + self._margin_hz), self.bin_hz, self._widest
        )
        centres = [self.lattice.centres(part, partial(self.lattice.radii, part)) for part in parts]
        return Cells(np.repeat(parts, list(map(len, centres)), 0), np.concatenate(centres))

    def cells_seen_in(self, seen: Band) -> Cells:
        """Return cells for the sources, of any band, that have some mean frequencies at the detectors."""
        lattice = self.lattice
        slope = self._mean_slope @ lattice.axes
        rate = self._mean_slope[FREQ] + lattice.directions @ lattice.axes[SKY, :3].T @ self._mean_slope[SKY]
        rates = np.array([rate.max(), rate.min()])
        centres = lattice.centres(
            seen, lambda each: (np.mean(seen) - each @ self._mean_slope[INTRINSIC])[:, None] / rates
        )
        spread_hz = np.abs(slope) @ (lattice.side - lattice.step) / 2 + self._margin_hz
        around = Band(seen.low_hz - spread_hz, seen.high_hz + spread_hz)
        parts = np.array(cell_bands(around, self.bin_hz, self._bins))
        band = (parts[:, None] - (centres @ slope)[:, None]) / self._mean_slope[FREQ]
        return Cells(band.reshape(-1, 2), np.tile(centres, (len(parts), 1)))

    def _batches(self, count: int) -> Iterator[slice]:
        size = math.ceil(_BATCH / max(len(self.lattice.tracks), self.segments))
        return (slice(first, first + size) for first in range(0, count, size))

    def _whole(self, cells: Cells) -> Windows:
        used, origin = self.lattice.used(cells)
        bins = (np.ptp(cells.band, axis=1) / self.bin_hz).astype(int) + 1
        return Windows(origin, bins, np.flatnonzero(used) % used.shape[1], np.r_[0, np.cumsum(used.sum(1))])

    def whole(self, cells: Cells) -> Iterator[Windows]:
        return (self._whole(cells.take(batch)) for batch in self._batches(len(cells)))

    def templates(self, cells: Cells) -> NDArray[np.int64]:
        """Return how many each cell has."""
        return np.concatenate([np.diff(windows.start) * windows.bins for windows in self.whole(cells)])

    def _around(self, whole: Windows, sources: NDArray) -> Windows:
        """Narrow each window to where one source's peaks can be. It moves by whole columns, so its sums stay."""
        lattice, run, count = self.lattice, self.design.slots // 2, len(sources)
        window, offset = np.repeat(np.arange(count), np.diff(whole.start)), sources - whole.origin
        away = np.linalg.solve(lattice.axes[1:], offset[:, 1:].T).T[window] - lattice.tracks[whole.tracks]
        away /= lattice.step
        near = np.einsum("ta,ta->t", away @ self._between, away) < _NEAR_MISMATCH
        window, tracks = window[near], whole.tracks[near]
        at = ((offset @ self._mean_slope)[window] - self._layout.offsets[tracks] @ self._mean_slope) / self.bin_hz
        low = whole.bins.astype(float)
        high = np.full(count, -float(_NEAR_BINS))
        np.minimum.at(low, window, at)
        np.maximum.at(high, window, at)
        first = np.maximum((low - _NEAR_BINS) // run, 0).astype(int) * run
        bins = np.minimum(np.ceil(high).astype(int) + _NEAR_BINS, whole.bins) - first
        origin = whole.origin.copy()
        origin[:, FREQ] += first * self.bin_hz
        kept = bins[window] > 0
        return Windows(origin, bins.clip(1), tracks[kept], np.searchsorted(window[kept], np.arange(count + 1)))

    def near(self, cells: Cells, sources: NDArray) -> Iterator[tuple[Windows, NDArray[np.int64]]]:
        """Yield the parts of cells that can hold the peaks of sources, given by coordinates, and whose each is."""
        lattice, share = self.lattice, self.design.near_cells
        reach = lattice.side / 2 + np.minimum(lattice.slack + 4 * share * lattice.step, share * lattice.side)
        place = np.linalg.solve(lattice.axes[1:], sources[:, 1:].T).T
        freq_hz = sources @ self.grid.model.to_ref_time
        pairs = KDTree(place / reach).sparse_distance_matrix(KDTree(cells.centre / reach), 1, np.inf, "ndarray")
        source, cell = (pairs[name][np.lexsort([pairs["j"], pairs["i"]])] for name in "ij")
        band = cells.band[cell]
        inside = np.abs(freq_hz[source] - band.mean(1)) <= np.ptp(band, axis=1) / 2 + 2 * self._margin_hz
        source, cell = source[inside], cell[inside]
        for batch in self._batches(len(cell)):
            yield self._around(self._whole(cells.take(cell[batch])), sources[source[batch]]), source[batch]

    def _buffers(self) -> tuple[Spectra, NDArray[np.int8]]:
        """Each thread keeps its own, since fresh memory costs more than the sums that fill it."""
        scratch, tree = self._scratch, self.tree
        if not hasattr(scratch, "spectra"):
            shape = self.segments + 1, tree.width
            scratch.spectra = Spectra(tree.first_column, np.zeros(shape, np.uint32), np.zeros(shape, np.int8))
            scratch.levels = _aligned(sum(tree.sizes))
        return scratch.spectra, scratch.levels

    def release(self) -> None:
        vars(self._scratch).clear()

    def _tuned(self, windows: Windows, heterodyne_hz: float) -> Tuned:
        """A track's sum is taken to have a gamma distribution, whose cube root is nearly normal (Wilson & Hilferty)."""
        design, channels = self.design, self.grid.channels(windows.origin)
        noise = noise_stokes(channels, self._exposures)
        i, polarised = noise[:, 0].astype(float), noise[:, 1] ** 2 + noise[:, 2] ** 2
        variance = (i**2 + polarised).sum(1) / 2
        third = (i * (i**2 + 3 * polarised)).sum(1) / 2
        terms = 4 * variance**3 / third**2  # the shape that has the same skew
        sigmas = ((1 - 1 / (9 * terms) - ndtri(design.peak_chance) / np.sqrt(9 * terms)) ** 3 - 1) * np.sqrt(terms)
        codes = _CODES_PER_SIGMA * np.sqrt(np.minimum(terms / _FEW_TERMS, 1))
        middle = windows.origin.copy()
        middle[:, FREQ] += (design.slots - 1) / 2 * self.fine_hz
        return Tuned(
            coefficients=self.grid.model.coefficients(middle, heterodyne_hz),
            channels=channels.astype(np.float32),
            noise=noise,
            unit=codes / (np.sqrt(variance) * self.tree.gain),
            level=np.minimum(np.rint(sigmas * codes), MOST_CODE - 8).astype(int),
            room=np.ceil(_ROOM * design.peak_chance * np.diff(windows.start) * TILE).astype(int) + design.spare_peaks,
        )

    def search(self, atoms: Atoms, windows: Windows, climb_level: float) -> tuple[Candidates, NDArray[np.int64]]:
        """Return the peaks above a log-likelihood, each moved to the best place near it, and which window has each."""
        tuned = self._tuned(windows, atoms.series.heterodyne_hz)
        rows, counts = search_windows(atoms.table, self._layout, windows, tuned, *self._buffers(), float(climb_level))
        window = np.repeat(np.arange(len(counts)), counts)
        return Candidates.at(windows.origin[window] + rows[:, 1:], rows[:, 0]), window


def _aligned(size: int) -> NDArray[np.int8]:
    buffer = np.zeros(size + VECTOR, np.int8)
    return buffer[-buffer.ctypes.data % VECTOR :][:size]
