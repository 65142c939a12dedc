"""The first stage's loop over parts of cells: demodulate, fill the tree, and sum each peak again with polarisation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.jit import compiled
from cw_dnn.engine.kernels.ladder import AtomTerms
from cw_dnn.engine.kernels.spectra import MOST_CODE, Demodulation, Spectra, segment_spectra
from cw_dnn.engine.kernels.tree import TILE, VECTOR, Level, Tracks, needed_below, polarised_peaks, sum_level, top_peaks

MOST_LEVELS = 8  # of a tree, which is enough for two years in segments of an hour
_TURN_DOWN, _MOST_TURNS = 4.0, 16  # where a loud source fills the bytes


class Windows(NamedTuple):
    """Parts of cells."""

    origin: NDArray[np.float64]  # (window, coordinate): of the cell's own track, in the window's first bin
    bins: NDArray[np.int64]  # (window,)
    tracks: NDArray[np.int64]  # of all windows, one after another
    start: NDArray[np.int64]  # (window + 1,): into `tracks`


class Tuned(NamedTuple):
    """How the data are demodulated and judged in each window."""

    coefficients: NDArray[np.float64]  # (window, term): of the phase, in the middle of a column
    channels: NDArray[np.float32]  # (window, 2, 6)
    noise: NDArray[np.float32]  # (window, 3, segment): its mean I, Q and U
    unit: NDArray[np.float64]  # (window,): the codes for a Stokes parameter of 1
    level: NDArray[np.int64]  # (window,): the tree's threshold
    room: NDArray[np.int64]  # (window,): for the peaks of one tile


class Layout(NamedTuple):
    """All that the windows of a first stage share."""

    terms: AtomTerms
    columns: int
    slot_start: NDArray[np.int64]
    twiddle: NDArray[np.float32]
    levels: tuple[Level, ...]  # always `MOST_LEVELS`, so that one compiled kernel serves every tree
    depth: int  # how many of them are real
    buffer_start: NDArray[np.int64]  # (stored level + 1,)
    spread: NDArray[np.int64]  # (segment,): the fine bins that its spectrum needs beyond a window's
    offsets: NDArray[np.float32]  # (track, coordinate): from the cell's own
    slope: NDArray[np.float32]  # see `Tracks`
    first_fine: NDArray[np.float32]
    moves: NDArray[np.float32]  # see `polarised_peaks`
    fine_hz: float


@compiled
def _demodulation(terms: AtomTerms, tuned: Tuned, window: int, unit: float) -> Demodulation:
    coefficients, channels = tuned.coefficients[window], tuned.channels[window]
    column, factor = np.empty(len(terms.turn), np.int64), np.empty((len(terms.turn), 4), np.float32)
    root = np.float32(math.sqrt(unit))
    for atom in range(len(column)):
        seen = phase = 0.0
        for term in range(len(coefficients)):
            seen += terms.column[atom, term] * coefficients[term]
            phase += terms.phase[atom, term] * coefficients[term]
        column[atom] = np.rint(seen)
        turns = column[atom] * terms.turn[atom] - phase
        angle = np.float32(2 * np.pi * (turns - np.rint(turns)))
        cos, sin = root * math.cos(angle), root * math.sin(angle)
        for channel in range(2):
            response = np.float32(0)
            for part in range(6):
                response += channels[channel, part] * terms.tensor[atom, part]
            factor[atom, 2 * channel], factor[atom, 2 * channel + 1] = response * cos, response * sin
    mean = np.empty(tuned.noise.shape[2], np.float32)
    for segment in range(len(mean)):
        mean[segment] = tuned.noise[window, 0, segment] * unit
    return Demodulation(column, factor, mean)


@compiled
def _moments(noise: NDArray[np.float32]) -> NDArray[np.float64]:
    moments = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            for segment in range(noise.shape[1]):
                moments[i, j] += noise[i, segment] * noise[j, segment]
    return moments


@compiled
def _fill(layout: Layout, needed: list[NDArray], power: NDArray, first: int, width: int, buffer: NDArray) -> None:
    """Sum the stored levels for a tile of `width` bins from `first` on."""
    below, start = power.reshape(-1), first
    for index in range(layout.depth - 1, 0, -1):
        rows = buffer[layout.buffer_start[index - 1] : layout.buffer_start[index]]
        sum_level(layout.levels[index], needed[index], below, start, width, rows)
        below, start = rows, 0


@compiled
def _with_peaks(
    found: NDArray, count: int, layout: Layout, tracks: Tracks, peaks: NDArray, first: int, level: float
) -> tuple[NDArray, int]:
    """Add a row to the `count` that are `found` for each peak that is above a level: its score, then its offset."""
    offsets = np.empty((len(peaks), layout.offsets.shape[1]), np.float32)
    for peak in range(len(peaks)):
        for axis in range(offsets.shape[1]):
            offsets[peak, axis] = layout.offsets[peaks[peak, 0], axis]
        offsets[peak, 0] += (first + peaks[peak, 1]) * 2 * layout.fine_hz
    scores = polarised_peaks(tracks, offsets, layout.moves, layout.fine_hz, level)
    if count + len(peaks) > len(found):
        before, found = found, np.empty((2 * (count + len(peaks)), found.shape[1]))
        for row in range(count):
            for column in range(found.shape[1]):
                found[row, column] = before[row, column]
    for peak in range(len(peaks)):
        found[count, 0] = scores[peak]
        for axis in range(offsets.shape[1]):
            found[count, 1 + axis] = offsets[peak, axis]
        count += scores[peak] >= level
    return found, count


@compiled
def search_windows(
    table: NDArray, layout: Layout, windows: Windows, tuned: Tuned, spectra: Spectra, buffer: NDArray, climb: float
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the score and the offset of each peak whose log-likelihood is above `climb`, and each window's count.

    A tile in which a loud source fills the bytes is done again, with the data turned down.
    """
    found = np.empty((256, 1 + layout.offsets.shape[1]))
    count = np.int64(0)
    counts = np.zeros(len(windows.bins), np.int64)
    columns = np.empty(len(layout.spread), np.int64)
    codes = spectra.stokes[:-1].view(np.int8)
    per_column = 2 * len(layout.twiddle)
    for window in range(len(counts)):
        bins, unit, level, before = windows.bins[window], tuned.unit[window], tuned.level[window], count
        needed = [windows.tracks[windows.start[window] : windows.start[window + 1]]]
        for index in range(1, layout.depth):
            needed.append(needed_below(layout.levels[index - 1], needed[-1], len(layout.levels[index].place)))
        for segment in range(len(columns)):
            columns[segment] = -(-(2 * bins + layout.spread[segment]) // per_column)
        moments = _moments(tuned.noise[window])
        peaks = np.empty((tuned.room[window], 3), np.int32)
        size = math.ceil(bins / math.ceil(bins / TILE) / VECTOR) * VECTOR
        done = np.zeros(math.ceil(bins / size), np.bool_)
        for _ in range(_MOST_TURNS):
            if done.all() or not len(needed[0]):
                break
            mixing = _demodulation(layout.terms, tuned, window, unit)
            segment_spectra(table, layout.columns, layout.slot_start, mixing, layout.twiddle, columns, spectra)
            tracks = Tracks(codes, layout.slope, layout.first_fine, moments, unit)
            for tile in range(len(done)):
                if not done[tile]:
                    first, width = tile * size, min(size, bins - tile * size)
                    _fill(layout, needed, spectra.power, first, width, buffer)
                    above, last_level = top_peaks(layout.levels[0], needed[0], buffer, width, level, peaks)
                    done[tile] = last_level < MOST_CODE and not (peaks[:above, 2] == MOST_CODE).any()
                    found, count = _with_peaks(found, count, layout, tracks, peaks[:above], first, climb)
            unit, level = unit / _TURN_DOWN, round(0.9 * MOST_CODE / _TURN_DOWN)
        counts[window] = count - before
    return found[:count], counts
