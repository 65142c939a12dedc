"""The first stage: every track of a cell through the tree, and its peaks summed again exactly, with polarisation."""

import copy
import math
import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainccinv

from cw_dnn.core.region import Band
from cw_dnn.engine.atoms import OVERSAMPLING, AtomGrid, Atoms, noise_stokes
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import Cell, CellLattice
from cw_dnn.engine.kernels.spectra import MOST_CODE, Demodulation, Spectra, segment_spectra
from cw_dnn.engine.kernels.tree import VECTOR, Tracks, polarised_peaks, top_peaks
from cw_dnn.engine.tree import TILE, Tree
from cw_dnn.kernels.simd import LANES
from cw_dnn.signal.metric import narrowed
from cw_dnn.signal.phase import FREQ

MOST_BINS = 6 * TILE  # of a cell; a wider band is cut up
_CODES_PER_SIGMA = 18.0  # of a track's sum, so that a byte holds 7 of them
_TURN_DOWN = 4.0  # where a loud source fills the bytes
_ROOM = 4  # a disturbed tile may pass on this many times the peaks of a quiet one
_CLIMB_STEP = 0.4  # in the metric
_NEAR_MISMATCH, _NEAR_BINS = 3.0, 3  # within which a search near a source looks


class Design(NamedTuple):
    """The lengths are square roots of a mismatch."""

    slots: int  # in a segment: a multiple of 16
    cell_size: float
    track_step: float
    peak_chance: float  # that noise passes the tree's threshold, in one template
    spare_peaks: int  # the room in a tile, beyond that for noise


class Window(NamedTuple):
    """A part of a cell."""

    tracks: NDArray[np.int64]
    origin: NDArray[np.float64]  # the coordinates of the cell's own track, in the window's first bin
    bins: int

    @property
    def templates(self) -> int:
        return len(self.tracks) * self.bins


def cell_bands(band: Band, bin_hz: float) -> list[Band]:
    """Cut a band into as few equal parts as the tree can hold."""
    edges = np.linspace(*band, max(1, math.ceil(band.width_hz / bin_hz / (MOST_BINS - 2))) + 1).tolist()
    return [Band(*ends) for ends in pairwise(edges)]


class FirstStage:
    """For bands like `band`, which is the highest. Threads may share one."""

    def __init__(self, grid: AtomGrid, design: Design, band: Band) -> None:
        self.grid, self.design = grid, design
        self.coherence_s = design.slots * grid.duration_s
        self.fine_hz = 1 / (OVERSAMPLING * self.coherence_s)
        self.bin_hz = 2 * self.fine_hz
        self.segment = self.first_segment = grid.slot // design.slots
        self.segments = int(self.segment.max()) + 1
        metric = grid.metric(self.segment)
        widest = Band(band.high_hz - cell_bands(band, self.bin_hz)[0].width_hz, band.high_hz)
        self.lattice = lattice = CellLattice.build(grid.model, metric, widest, design.cell_size, design.track_step)
        self._mean_slope, self._between = metric.mean_slope(), metric.between(lattice.axes * lattice.step)
        self._margin_hz = float(np.abs(self._mean_slope @ lattice.axes) @ lattice.slack + self.fine_hz)
        most_bins = min(MOST_BINS, math.ceil((band.width_hz + 2 * self._margin_hz) / self.bin_hz) + design.slots)
        self.tree = Tree(lattice, metric, self.fine_hz, design.track_step, design.slots, most_bins)
        self.metric, self.extents, self.whitening = metric, lattice.extents(band), metric.whitening()

        padding = -self.segments % LANES
        self._slope = np.pad(metric.slope.T / self.fine_hz, ((0, 0), (0, padding))).astype(np.float32, order="C")
        self._origin = np.pad(-design.slots * self.tree.first_column, (0, padding)).astype(np.float32)
        self._moves = self._climbing_moves()
        self._slot_start = np.searchsorted(grid.slot, np.arange(self.segments * design.slots + 1))
        half = np.arange(design.slots // 2) + 0.5
        angle = 2 * np.pi * np.outer(half, half) / (OVERSAMPLING * design.slots)
        self._twiddle = np.stack([np.cos(angle), np.sin(angle)], 1).astype(np.float32)
        self._exposures = grid.exposures(self.segment, self.segments)
        self._scratch = threading.local()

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

    def cells(self, band: Band) -> list[Cell]:
        parts = cell_bands(Band(band.low_hz - self._margin_hz, band.high_hz + self._margin_hz), self.bin_hz)
        return [Cell(part, centre) for part in parts for centre in self.lattice.centres(part)]

    def whole(self, cell: Cell) -> Window:
        used, origin = self.lattice.used(cell)
        return Window(np.flatnonzero(used), origin, math.floor(cell.band.width_hz / self.bin_hz) + 1)

    def windows_near(self, cells: list[Cell], sources: NDArray) -> Iterator[Window]:
        """Yield the parts of the cells in which the peaks of some sources, given by their coordinates, can be."""
        lattice, run = self.lattice, self.design.slots // 2
        centres, bands = np.array([cell.centre for cell in cells]), np.array([cell.band for cell in cells])
        reach = lattice.side / 2 + np.minimum(lattice.slack + lattice.step, lattice.side / 4)
        for source in sources:
            place, freq_hz = np.linalg.solve(lattice.axes[1:], source[1:]), source @ self.grid.model.to_ref_time
            near = (np.abs(centres - place) <= reach).all(1)
            near &= (bands[:, 0] - 2 * self._margin_hz <= freq_hz) & (freq_hz <= bands[:, 1] + 2 * self._margin_hz)
            for index in np.flatnonzero(near):
                tracks, origin, bins = self.whole(cells[index])
                offset = np.linalg.solve(lattice.axes[1:], (source - origin)[1:])
                away = (offset - lattice.tracks[tracks]) / lattice.step
                tracks = tracks[np.einsum("ta,ta->t", away @ self._between, away) < _NEAR_MISMATCH]
                at = (source - origin - lattice.tracks[tracks] @ lattice.axes.T) @ self._mean_slope / self.bin_hz
                first = max(math.floor((at.min(initial=bins) - _NEAR_BINS) / run), 0) * run
                if (count := min(math.ceil(at.max(initial=-_NEAR_BINS)) + _NEAR_BINS, bins) - first) > 0:
                    yield Window(tracks, origin + np.eye(len(origin))[FREQ] * first * self.bin_hz, count)

    def _buffers(self) -> tuple[Spectra, list[NDArray]]:
        """Each thread keeps its own, since fresh memory costs more than the sums that fill it."""
        scratch, tree = self._scratch, self.tree
        if not hasattr(scratch, "spectra"):
            shape = self.segments + 1, tree.width
            scratch.spectra = Spectra(tree.first_column, np.zeros(shape, np.uint32), np.zeros(shape, np.int8))
            scratch.levels = [_aligned(size) for size in tree.sizes]
        return scratch.spectra, scratch.levels

    def _threshold(self, noise: NDArray) -> tuple[float, float]:
        """Return the scatter of a track's sum in noise, and the threshold in units of that."""
        i, polarised = noise[0].astype(float), noise[1] ** 2 + noise[2] ** 2
        variance, third = (i**2 + polarised).sum() / 2, (i * (i**2 + 3 * polarised)).sum() / 2
        shape = 4 * variance**3 / third**2  # of the gamma distribution with the same skew
        return math.sqrt(variance), (gammainccinv(shape, self.design.peak_chance) - shape) / math.sqrt(shape)

    def _demodulation(self, origin: NDArray, heterodyne_hz: float, channels: NDArray, mean: NDArray) -> Demodulation:
        grid, middle = self.grid, origin.copy()
        middle[FREQ] += (self.design.slots - 1) / 2 * self.fine_hz
        coefficients = grid.model.coefficients(middle[None], heterodyne_hz)[0]
        column = np.rint(grid.terms.column @ coefficients.astype(np.float32))
        turns = column * grid.terms.turn - grid.terms.phase @ coefficients
        angle = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
        cos, sin = np.cos(angle), np.sin(angle)
        a, b = channels.astype(np.float32) @ grid.terms.tensor.T
        factor = np.column_stack([a * cos, a * sin, b * cos, b * sin])
        return Demodulation(column.astype(np.int64), factor, mean.astype(np.float32))

    def _spectra(self, atoms: Atoms, window: Window, channels: NDArray, noise: NDArray, unit: float) -> Tracks:
        """Fill this thread's spectra, with `unit` codes for a Stokes parameter of 1."""
        heterodyne_hz, spectra = atoms.series.heterodyne_hz, self._buffers()[0]
        mixing = self._demodulation(window.origin, heterodyne_hz, channels * unit**0.5, noise[0] * unit)
        counts = self.tree.columns(window.bins)
        segment_spectra(atoms.table, self.grid.columns, self._slot_start, mixing, self._twiddle, counts, spectra)
        moments = (noise @ noise.T).astype(float)
        return Tracks(spectra.stokes[:-1].view(np.int8), self._slope, self._origin, moments, unit)

    def _polarised(self, tracks: Tracks, window: Window, peaks: NDArray, first: int, level: float) -> Candidates:
        """Sum again the peaks of the tile that starts at bin `first`."""
        offsets = self.lattice.tracks[peaks[:, 0]] @ self.lattice.axes.T
        offsets[:, FREQ] += (first + peaks[:, 1]) * self.bin_hz
        offsets = offsets.astype(np.float32)
        score = polarised_peaks(tracks, offsets, self._moves, self.fine_hz, level)
        return Candidates.at(window.origin + offsets[score >= level], score[score >= level])

    def search(self, atoms: Atoms, window: Window, climb_level: float) -> Candidates:
        """Return the peaks whose log-likelihood is above a level, each moved to the best place near it.

        A tile in which a loud source fills the bytes is done again, with the data turned down.
        """
        tree, (spectra, buffers) = self.tree, self._buffers()
        channels = self.grid.channels(window.origin[None])
        noise = noise_stokes(channels, self._exposures)[0]
        sigma, threshold = self._threshold(noise)
        unit = _CODES_PER_SIGMA / (sigma * tree.gain)
        level = min(round(threshold * _CODES_PER_SIGMA), MOST_CODE - 8)
        needed = tree.needed(window.tracks)
        room = math.ceil(_ROOM * self.design.peak_chance * len(window.tracks) * TILE) + self.design.spare_peaks
        peaks, found = np.empty((room, 3), np.int32), [Candidates.at(np.empty((0, len(window.origin))))]
        size = math.ceil(window.bins / math.ceil(window.bins / TILE) / VECTOR) * VECTOR
        tiles = list(range(0, window.bins, size)) if len(window.tracks) else []
        while tiles:
            tracks, filled = self._spectra(atoms, window, channels[0], noise, unit), []
            for first in tiles:
                width = min(size, window.bins - first)
                tree.fill(needed, spectra.power, first, width, buffers)
                count, last_level = top_peaks(tree.levels[0], window.tracks, buffers[0], width, level, peaks)
                if last_level == MOST_CODE:
                    filled.append(first)
                found.append(self._polarised(tracks, window, peaks[:count], first, climb_level))
            tiles, unit, level = filled, unit / _TURN_DOWN, round(0.9 * MOST_CODE / _TURN_DOWN)
        return Candidates.joined(found)


def _aligned(size: int) -> NDArray[np.int8]:
    buffer = np.zeros(size + VECTOR, np.int8)
    return buffer[-buffer.ctypes.data % VECTOR :][:size]
