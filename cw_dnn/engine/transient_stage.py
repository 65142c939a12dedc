"""The first stage for transients: coherent spectra of overlapping windows, of a few durations.

A longer window resolves more, so it may need more cells. The data are demodulated once for each.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import fft, ifft, next_fast_len
from scipy.special import gammainccinv

from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.engine.atoms import AtomGrid, Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import CellLattice, Cells
from cw_dnn.engine.first_stage import cell_bands
from cw_dnn.engine.kernels.packed import unpacked
from cw_dnn.engine.kernels.running_sums import window_powers
from cw_dnn.signal.antenna import angles, pattern_basis
from cw_dnn.signal.phase import FREQ, SKY

_RATIO = 1.7  # between durations. With these three, a source keeps three quarters of its F on average
_STARTS, _PADDING = 3.0, 2.0  # in one duration; and of each spectrum
_CELL_SIZE, _ONE_TRACK = 0.8, 1e6  # square roots of a mismatch
_EXP_LENGTH = 1.8  # the durations of an exponential window that hold 97% of its energy
_EXP_COHERENCE = 1.5  # and those of a rectangular one that resolves as much
_SHARED = 1.6  # a duration takes the cells of a longer one, unless those are this many times its own
_WIDEST_HZ, _SLIP_CYCLES = 0.0135, 0.15  # of a cell; and what a delay that no coordinate follows may do across it
_EDGE_BINS = 2.0  # of a window, by which it searches beyond a band
_AROUND_HZ, _AROUND_ODDS = 1e-3, 12.0  # beyond a band, where only what is so much louder is followed
_SAME_BINS = 1.1  # within which peaks are one
_BATCH = 2**17  # values that are transformed together
_VALUE_S, _COLUMN_S = 2.5e-8, 5e-8  # CPU time for a bin of a window, and for a column of an atom


class Duration(NamedTuple):
    duration_s: float
    length: int  # of the window, in slots
    starts: NDArray[np.int64]  # its first slots
    window_s: float


class Bank(NamedTuple):
    """Cells, and the durations that they serve."""

    lattice: CellLattice
    durations: list[Duration]
    cells: float  # about how many there are at one frequency
    drift_hz: float  # by which a source's frequency can differ from that of its cell

    @property
    def margin_hz(self) -> float:
        return self.drift_hz + _EDGE_BINS / self.durations[-1].window_s


class Tile(NamedTuple):
    """One cell, for a part of a band."""

    bank: Bank
    band: Band
    origin: NDArray[np.float64]  # its coordinates at the foot of that band


class TransientStage:
    """For bands like `band`, which is the highest. Threads may share one."""

    def __init__(self, grid: AtomGrid, band: Band, effort: float) -> None:
        model = grid.model
        assert model.region.transient
        self.grid, self.transient, self._slots = grid, model.region.transient, int(grid.slot.max()) + 1
        self._widest_hz = min(_WIDEST_HZ, _SLIP_CYCLES / np.ptp(model.hourly.clock_s))
        shortest_s, longest_s = self.transient.duration_s
        longest_s = max(min(longest_s, 2 * model.timestamps.span_s), shortest_s)
        count = max(math.ceil(math.log(longest_s / shortest_s, _RATIO)), 1)
        durations_s = np.geomspace(shortest_s, longest_s, 2 * count + 1)[1::2].tolist()
        top, size = Band(band.high_hz - self._widest_hz, band.high_hz), _CELL_SIZE * effort**-0.1
        self.banks: list[Bank] = []
        for duration_s in reversed(durations_s):
            own = self._bank(duration_s, top, size)
            if self.banks and self.banks[-1].cells < _SHARED * own.cells:
                self.banks[-1].durations.extend(own.durations)
            else:
                self.banks.append(own)
        self.samples = sum(
            bank.cells * len(each.starts) * _PADDING * (band.width_hz * each.window_s + 2 * _EDGE_BINS)
            for bank in self.banks
            for each in bank.durations
        )
        searched = (band.width_hz + 2 * _AROUND_HZ) / (band.width_hz + 2 * _EDGE_BINS / shortest_s)
        columns = (band.width_hz + 2 * _AROUND_HZ) / grid.column_hz * len(grid.slot)
        self.cpu_s = self.samples * searched * _VALUE_S + sum(bank.cells for bank in self.banks) * columns * _COLUMN_S

    def _bank(self, duration_s: float, band: Band, cell_size: float) -> Bank:
        grid, slots = self.grid, duration_s / self.grid.duration_s
        length = max(round(slots * min(self.transient.extent, _EXP_LENGTH)), 1)
        first, last = (np.array(self.transient.start_gps) - grid.model.timestamps.first_gps) / grid.duration_s
        starts = np.linspace(first, last, 2 * max(math.ceil((last - first) * _STARTS / slots), 1) + 1)[1::2].round()
        starts = np.unique(starts.clip(1 - length, self._slots - 1)).astype(int)
        coherent = length if self.transient.window == "rect" else max(round(_EXP_COHERENCE * slots), 1)
        lattice = CellLattice.build(grid.model, grid.metric(grid.slot // coherent), band, cell_size, _ONE_TRACK)
        drift_hz = np.abs(grid.model.basis(grid.model.hourly)[1] @ lattice.axes).max(0) @ lattice.side / 2
        duration = Duration(duration_s, length, starts, length * grid.duration_s)
        return Bank(lattice, [duration], lattice.boxes(lattice.side, band), drift_hz)

    def level(self, count: float) -> float:
        """Return the F that noise passes in so many of a band's bins."""
        return float(gammainccinv(2, min(count / self.samples, 0.99)))

    def tiles(self, band: Band) -> list[Tile]:
        tiles = []
        for bank in self.banks:
            lattice = bank.lattice
            for part in cell_bands(band.widened(_AROUND_HZ + bank.margin_hz), self._widest_hz, 3):
                centres = lattice.centres(part, partial(lattice.radii, part))
                used, origins = lattice.used(Cells(np.tile(part, (len(centres), 1)), centres))
                tiles += [Tile(bank, part, origin) for origin in origins[used.any(1)]]
        return tiles

    def _demodulated(self, atoms: Atoms, tile: Tile, columns: int) -> tuple[NDArray, NDArray]:
        """Return (channel, sample): the data's products with a and b, from half a column below the tile up.

        Also return (slot, 3): the noise covariances.
        """
        grid, terms = self.grid, atoms.grid.terms
        coefficients = grid.model.coefficients(tile.origin[None], atoms.series.heterodyne_hz)[0]
        column = np.rint(terms.column @ coefficients).astype(int)
        turn = np.exp(2j * np.pi * ((column * terms.turn - terms.phase @ coefficients) % 1))
        a, b = patterns = pattern_basis(*angles(tile.origin[SKY])) @ grid.positions.tensor.T
        values = unpacked(atoms.table, column, columns)
        slots = grid.oversampling * next_fast_len(math.ceil(self._slots / grid.oversampling))
        by_slot = np.zeros((2, slots, columns), np.complex64)
        for own in (grid.detector == each for each in np.unique(grid.detector)):
            by_slot[:, grid.slot[own]] += (patterns * turn).astype(np.complex64)[:, own, None] * values[own]
        fine = slots // grid.oversampling
        spectrum = fft(by_slot, axis=1, overwrite_x=True)[:, np.arange(fine) - fine // 2].transpose(0, 2, 1)
        series = ifft(spectrum.reshape(2, -1), overwrite_x=True)
        gram = np.column_stack(
            [np.bincount(grid.slot, atoms.grid.weight * each, slots) for each in (a * a, b * b, a * b)]
        )
        return series, gram

    def _spectra(self, series: NDArray, gram: NDArray, duration: Duration) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield some windows' (window, channel, bin), and their noise covariances."""
        per_slot, length = series.shape[1] // len(gram), duration.length
        time = (np.arange(length * per_slot) + 0.5) / per_slot * self.grid.duration_s / duration.duration_s
        envelope = (np.ones(len(time)) if self.transient.window == "rect" else np.exp(-time)).astype(np.float32)
        padded = np.pad(series, ((0, 0), (length * per_slot + per_slot // 2, length * per_slot)))
        windows = sliding_window_view(padded, len(time), 1)[:, ::per_slot]
        grams = sliding_window_view(np.pad(gram, ((length, length), (0, 0))), length, 0)[duration.starts + length]
        grams = (grams @ (envelope**2).reshape(length, -1).mean(1)).astype(np.float32)
        size = next_fast_len(math.ceil(_PADDING * len(time)))
        for first in range(0, len(grams), batch := math.ceil(_BATCH / size)):
            own = slice(first, first + batch)
            spectra = fft(windows[:, duration.starts[own] + length].swapaxes(0, 1) * envelope, size, overwrite_x=True)
            yield spectra, grams[own]

    def _peaks(self, series: NDArray, gram: NDArray, duration: Duration, level: float) -> tuple[NDArray, NDArray]:
        """Return the frequency, in cycles for each sample, and the greatest F of each bin that passes a level."""
        greatest = np.max([window_powers(*each).max(0) for each in self._spectra(series, gram, duration)], 0)
        loud = np.flatnonzero(greatest > level)
        return loud / len(greatest), greatest[loud].astype(float)

    def peaks(self, atoms: Atoms, tile: Tile, band: Band, level: float, limit: int) -> Candidates:
        """Each duration gives up to `limit` frequencies. The fit then finds the best window at each."""
        grid, found = self.grid, []
        least = math.ceil((tile.band.width_hz / grid.column_hz + 1) / grid.oversampling)
        series, gram = self._demodulated(atoms, tile, columns := grid.oversampling * next_fast_len(least))
        fine = len(gram) // grid.oversampling
        for duration in tile.bank.durations:
            cycles, power = self._peaks(series, gram, duration, level)
            offset_hz = (cycles * columns - fine // 2 / fine) * grid.column_hz
            beyond_hz = np.abs(tile.band.low_hz + offset_hz - np.mean(band)) - band.width_hz / 2 - tile.bank.drift_hz
            power *= (beyond_hz * duration.window_s < _EDGE_BINS) | (power > level + _AROUND_ODDS)
            kept = thin(offset_hz[:, None] * duration.window_s, power, _SAME_BINS, limit)
            kept = kept[power[kept] > 0]
            offsets = np.outer(offset_hz[kept], np.eye(len(tile.origin))[FREQ])
            found.append(Candidates.at(tile.origin + offsets, power[kept]))
        return Candidates.joined(found)
