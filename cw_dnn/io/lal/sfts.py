"""A set of SFT files as one data set: its times, its frequencies, its windows and its bins."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import Range
from cw_dnn.data.window import Window, Windows
from cw_dnn.io.lal.catalogue import SFTFile, Slab, validate_file
from cw_dnn.io.lal.patterns import find_files
from cw_dnn.io.lal.window_fit import fit_windows, probe_bins
from cw_dnn.io.lal.windows import parse_window, same_shape

_COMPARED_BINS = 64  # of each overlap, on opening; the rest are compared as they are read
_AGREEMENT = 0.05  # of the amplitude: pieces made from one strain with other filters differ by far less


def _shared(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _differing(first: NDArray[np.complex64], second: NDArray[np.complex64]) -> NDArray[np.bool_]:
    """Return which SFTs are not the same data in two copies of their bins."""
    one, other = (np.nan_to_num(bins.astype(complex), posinf=0, neginf=0) for bins in (first, second))
    return np.linalg.norm(one - other, axis=1) > _AGREEMENT * np.linalg.norm(one, axis=1)


def _timestamps(files: list[SFTFile]) -> Timestamps:
    lengths = sorted({file.timebase_s for file in files})
    if len(lengths) > 1:
        listed = " and ".join(f"{length:g}" for length in lengths)
        raise InputError(f"`sft_files` mixes SFTs of {listed} s. Select SFTs of one length.")
    names = tuple(sorted({file.detector for file in files}))
    starts = [np.unique(np.concatenate([file.start_ns for file in files if file.detector == name])) for name in names]
    return Timestamps(
        names, np.repeat(np.arange(len(names)), list(map(len, starts))), np.concatenate(starts), lengths[0]
    )


def _rows_of(file: SFTFile, timestamps: Timestamps) -> NDArray[np.int64]:
    index = timestamps.detectors.index(file.detector)
    first, end = np.searchsorted(timestamps.detector_index, [index, index + 1])
    return first + np.searchsorted(timestamps.start_ns[first:end], file.start_ns)


def _named(timestamps: Timestamps, row: int) -> str:
    detector = timestamps.detectors[timestamps.detector_index[row]]
    return f"the {detector} SFT at GPS {timestamps.start_ns[row] // 10**9}"


def _holding(files: list[SFTFile], timestamps: Timestamps, *rows: int) -> str:
    return " and ".join(str(file.path) for file in files if np.isin(rows, _rows_of(file, timestamps)).any())


def _require_apart(files: list[SFTFile], timestamps: Timestamps) -> None:
    too_soon = np.diff(timestamps.start_ns) < round(timestamps.timebase_s * 1e9)
    if (overlapping := too_soon & (np.diff(timestamps.detector_index) == 0)).any():
        row = int(overlapping.argmax())
        raise InputError(
            f"`sft_files`: {_named(timestamps, row)} overlaps the next, in "
            f"{_holding(files, timestamps, row, row + 1)}. Use SFTs made without overlap, or every other one."
        )


def _slabs(files: list[SFTFile], timestamps: Timestamps, time_range_gps: Range | None) -> Iterator[Slab]:
    by_bins = defaultdict(list)
    for file in files:
        by_bins[file.bins.start, file.bins.stop].append(file)
    for ends, alike in sorted(by_bins.items()):
        rows = np.sort(np.concatenate([_rows_of(file, timestamps) for file in alike]))
        if (repeated := np.diff(rows) == 0).any():
            row = rows[repeated.argmax()]
            raise InputError(
                f"`sft_files`: {_named(timestamps, row)} is a duplicate of another, in "
                f"{_holding(alike, timestamps, row)}. Name each SFT once."
            )
        yield Slab(range(*ends), alike, rows, time_range_gps)


def _overlapping(slabs: list[Slab]) -> Iterator[tuple[Slab, Slab]]:
    for index, lower in enumerate(slabs):
        for upper in slabs[index + 1 :]:
            if upper.bins.start >= lower.bins.stop:
                break
            yield lower, upper


@dataclass(frozen=True, eq=False)
class SFTFiles:
    """A checked set of SFT files. One SFT may be split by frequency over several of them, whose bins may overlap."""

    paths: list[Path]
    timestamps: Timestamps
    slabs: list[Slab]  # in order of frequency
    stated_window: Window | None  # of the SFTs that record none

    @classmethod
    def open(cls, pattern: str, time_range_gps: Range | None = None, window: str | None = None) -> "SFTFiles":
        """Index the SFTs that match, and that start within the time range if one is given."""
        return cls.index(find_files(pattern), time_range_gps, window=window)

    @classmethod
    def index(
        cls, paths: list[Path], time_range_gps: Range | None = None, validate: bool = True, window: str | None = None
    ) -> "SFTFiles":
        """Validating reads every file in full, so a worker leaves it to the command that it works for."""
        stated = None if window is None else parse_window(window)
        for path in paths if validate else ():
            validate_file(path)
        files = [file for path in paths if (file := SFTFile.read(path, time_range_gps))]
        if not files:
            raise InputError("`time_range`: no SFT starts within it. Widen it, or leave it out.")
        timestamps = _timestamps(files)
        slabs = list(_slabs(files, timestamps, time_range_gps))
        _require_apart(files, timestamps)
        return cls(paths, timestamps, slabs, stated)

    @property
    def _files(self) -> list[SFTFile]:
        return [file for slab in self.slabs for file in slab.files]

    def between(self, first: int, last: int) -> "SFTFiles":
        """Return one detector's SFTs from row `first` to row `last`, which can then be read without the rest."""
        detector = self.timestamps.detectors[self.timestamps.detector_index[first]]
        start_ns, end_ns = self.timestamps.start_ns[[first, last]].tolist()
        paths = [
            file.path
            for file in self._files
            if file.detector == detector and file.start_ns[0] <= end_ns and start_ns <= file.start_ns[-1]
        ]
        return SFTFiles.index(paths, (start_ns / 1e9 - 1e-3, end_ns / 1e9 + 1e-3), validate=False)

    @cached_property
    def digest(self) -> str:
        """A hash of the SFTs' checksums, which is the same wherever the files are."""
        checksums = np.sort(np.concatenate([file.checksums for file in self._files]))
        return hashlib.sha256(checksums.tobytes()).hexdigest()[:32]

    def _disagreement(self, row: int, bins: range) -> InputError:
        files = [file for file in self._files if _shared(file.bins, bins)]
        return InputError(
            f"`sft_files`: the pieces of {_named(self.timestamps, row)} overlap within {self.in_hz([bins])}, and hold "
            f"different data there, in {_holding(files, self.timestamps, row)}. Name only one of them, or pieces that "
            "were made from the same strain."
        )

    @cached_property
    def _disputed(self) -> dict[range, int]:
        """The overlaps in which pieces disagree, each with the first SFT that shows it."""
        disputed = {}
        for lower, upper in _overlapping(self.slabs):
            overlap = _shared(lower.bins, upper.bins)
            rows, in_lower, in_upper = np.intersect1d(lower.rows, upper.rows, return_indices=True)
            if not len(rows):
                continue
            sample = overlap[:_COMPARED_BINS]
            if (differing := _differing(lower.read(sample)[in_lower], upper.read(sample)[in_upper])).any():
                disputed[overlap] = int(rows[differing.argmax()])
        return disputed

    @cached_property
    def covered(self) -> list[range]:
        """The runs of bins that every SFT holds, and on which its pieces agree."""
        edges = np.unique([(slab.bins.start, slab.bins.stop) for slab in self.slabs])
        held = np.zeros((len(edges) - 1, len(self.timestamps)), bool)
        for slab in self.slabs:
            held[slice(*np.searchsorted(edges, [slab.bins.start, slab.bins.stop])), slab.rows] = True
        complete = np.array(held.all(1))
        for bins in self._disputed:
            complete[slice(*np.searchsorted(edges, [bins.start, bins.stop]))] = False
        change = np.diff(complete.astype(int), prepend=0, append=0)
        return [range(start, end) for start, end in zip(edges[change == 1], edges[change == -1], strict=True)]

    def in_hz(self, runs: list[range]) -> str:
        timebase_s = self.timestamps.timebase_s
        listed = " and ".join(f"{run.start / timebase_s:.4f} to {run.stop / timebase_s:.4f} Hz" for run in runs)
        return listed or "no common band"

    def run_holding(self, bins: range) -> range | None:
        """Return the covered run that holds some bins, if any. Bins on which pieces disagree are refused."""
        for overlap, row in self._disputed.items():
            if _shared(overlap, bins):
                raise self._disagreement(row, overlap)
        return next((run for run in self.covered if run.start <= bins.start and bins.stop <= run.stop), None)

    def read(self, bins: range) -> Spectra:
        """Read bins from within one covered run. Where pieces overlap, the lowest is used."""
        if not (bins and self.run_holding(bins)):
            raise InputError(
                f"{self.in_hz([bins])} cannot be read: the SFTs cover {self.in_hz(self.covered)}. "
                "Choose a range within that."
            )
        slabs = [slab for slab in self.slabs if _shared(slab.bins, bins)]
        if len(slabs) == 1:
            return Spectra(slabs[0].read(bins), bins.start)
        values = np.empty((len(self.timestamps), len(bins)), np.complex64)
        filled = np.zeros(values.shape, bool)
        for slab in slabs:
            part = _shared(slab.bins, bins)
            place = slab.rows, slice(part.start - bins.start, part.stop - bins.start)
            piece, again = slab.read(part), filled[place]
            if again.any():
                merged = np.where(again, values[place], piece)
                if (differing := _differing(np.where(again, merged, 0), np.where(again, piece, 0))).any():
                    raise self._disagreement(slab.rows[differing.argmax()], part)
                piece = merged
            values[place] = piece
            filled[place] = True
        return Spectra(values, bins.start)

    @cached_property
    def _recorded_windows(self) -> list[Window | None]:
        windows: list[Window | None] = [None] * len(self.timestamps)
        for file in self._files:
            if (window := file.window) is None:
                continue
            for row in _rows_of(file, self.timestamps).tolist():
                earlier = windows[row] or window
                windows[row] = earlier
                if earlier != window and not same_shape(earlier, window):
                    raise InputError(
                        f"`sft_files`: the pieces of {_named(self.timestamps, row)} have {earlier} and {window} "
                        f"windows, in {_holding(self._files, self.timestamps, row)}. Search the two sets apart."
                    )
        return windows

    def _measured_windows(self, unknown: NDArray[np.bool_]) -> Iterator[Window]:
        """Yield the window of each of some SFTs. The bins that are read depend on nothing but the files."""
        timestamps = self.timestamps
        probes = [self.read(bins).bins for bins in probe_bins(self.covered, len(timestamps))]
        file_index = np.zeros(len(timestamps), int)
        for index, file in enumerate(self._files):
            file_index[_rows_of(file, timestamps)] = index
        for index in np.unique(timestamps.detector_index[unknown]):
            rows = unknown & (timestamps.detector_index == index)
            windows = fit_windows((probe[rows] for probe in probes), file_index[rows])
            if windows is None:
                raise InputError(
                    f"`sft_files`: the {timestamps.detectors[index]} SFTs record no window, and have too little noise "
                    f"to measure it on, in {self.in_hz(self.covered)}. Check the files, or give `sft_window`."
                )
            yield from windows

    @property
    def unrecorded(self) -> NDArray[np.bool_]:
        """Which SFTs record no window."""
        return np.array([window is None for window in self._recorded_windows])

    @cached_property
    def windows(self) -> Windows:
        """Each SFT's window: as its file records it, or else as stated, or else as measured."""
        recorded, stated = self._recorded_windows, self.stated_window
        if stated and not self.unrecorded.any():
            for window in filter(None, dict.fromkeys(recorded)):
                if not same_shape(stated, window):
                    raise InputError(
                        f"`sft_window` is {stated}, but these SFTs record {window}. "
                        "It is for SFTs that record none, so leave it out."
                    )
        others = repeat(stated) if stated else self._measured_windows(self.unrecorded)
        return Windows.of([window or next(others) for window in recorded])
