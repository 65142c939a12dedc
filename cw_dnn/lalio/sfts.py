"""Finding, checking and reading SFT files."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lal
import lalpulsar
import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import Range
from cw_dnn.core.series import Spectra
from cw_dnn.core.text import content_lines
from cw_dnn.core.window import Window
from cw_dnn.lalio.calls import LALError, capture


def stack_bins(vectors: Any) -> Spectra:
    """Copy each detector's `SFTVector` into one array."""
    first = vectors[0].data[0]
    bins = np.stack([sft.data.data for vector in vectors for sft in vector.data])
    return Spectra(bins, round(first.f0 / first.deltaF))


def window_shape(window: Window, count: int) -> NDArray[np.float64]:
    """Return the window in the middles of `count` equal parts of an SFT. Like LAL's SFTs, it has unit mean square."""
    shape = np.array(lal.CreateNamedREAL8Window(window.name, window.parameter, 2 * count + 1).data.data[1::2])
    return shape / np.sqrt(np.mean(shape**2))


def named_window(name: str, parameter: float = 0.0) -> Window:
    return Window(name, parameter, float(window_shape(Window(name, parameter), 4096).mean()))


def expand(pattern: str, option: str) -> Iterator[str]:
    for part in filter(None, map(str.strip, pattern.split(";"))):
        if part.startswith("list:"):
            for line in content_lines(Path(part.removeprefix("list:")), option):
                yield line.strip("\"'").removeprefix("file://localhost").removeprefix("file://")
            continue
        try:
            yield from map(str, capture(lalpulsar.FindFiles, str(Path(part).expanduser()))[0].data)
        except LALError as error:
            raise InputError(f"{option}: no file matches '{part}'. Check the folder and pattern.") from error


def find_files(pattern: str) -> list[Path]:
    """Expand LAL's pattern syntax: globs and `list:FILE`, joined by semicolons."""
    paths = [Path(name) for name in expand(pattern, "--sft-files")]
    if not paths:
        raise InputError(f"--sft-files: '{pattern}' names no file. Give a pattern such as 'data/*.sft'.")
    for path in paths:
        if path.is_dir():
            raise InputError(f"--sft-files: {path} is a folder. Give a pattern such as '{path}/*.sft'.")
        if not path.exists():
            raise InputError(f"--sft-files: no file matches '{path}'. Check the folder and the name.")
    return paths


def _validate(path: Path) -> None:
    """Check the format and every checksum, which LAL's loader does not."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
    code, _ = capture(lalpulsar.ValidateSFTFile, str(path))
    if code == lalpulsar.SFTNOTFINITE:  # not fatal, but LAL stopped before the later checksums
        intact = capture(lalpulsar.CheckCRCSFTCatalog, catalogue_of([path], None))[0]
        code = 0 if intact else lalpulsar.SFTEBADCRC64
    if code or not path.stat().st_size:
        cut_short = code in (0, lalpulsar.SFTENONE, lalpulsar.SFTEREAD, lalpulsar.SFTESIZEWRONG)
        cause = "it is truncated, or is not an SFT file" if cut_short else lalpulsar.SFTErrorMessage(code)
        raise InputError(
            f"{path} is not a valid SFT file: {cause}. Copy or make it again, or leave it out of --sft-files."
        )


def catalogue_of(paths: list[Path], time_range_gps: Range | None) -> Any:
    limits = lalpulsar.SFTConstraints()
    if time_range_gps:
        start, end = map(lal.LIGOTimeGPS, time_range_gps)
        limits.minStartTime, limits.maxStartTime = start, end
    # A list keeps LAL from globbing the names again, but in one it takes # and % to start comments.
    direct = dict.fromkeys(path for path in paths if re.search("[#%]", str(path)))
    parts = [str(path.with_name(re.sub(r"[*?[]", r"\\\g<0>", path.name))) for path in paths if path in direct]
    with tempfile.NamedTemporaryFile("w") as listing:
        listing.writelines(f"{path}\n" for path in paths if path not in direct)
        listing.flush()
        parts += [f"list:{listing.name}"] * (len(parts) < len(paths))
        try:
            return capture(lalpulsar.SFTdataFind, ";".join(parts), limits)[0]
        except LALError as error:
            raise InputError(
                f"--sft-files: LAL cannot read these files together ({error}). "
                "Select SFTs of one length, made with one window."
            ) from error


def _files_holding(paths: list[Path], detector: str, starts_ns: set[int]) -> str:
    """Name the files behind a faulty SFT. A catalogue knows them, but asking leaks memory noisily."""
    return " and ".join(
        str(path)
        for path in paths
        if any(
            sft.header.name[:2] == detector and sft.header.epoch.ns() in starts_ns
            for sft in catalogue_of([path], None).data
        )
    )


def _common_bins(pieces: NDArray[np.int64], count: int) -> list[range]:
    """Return the runs of bins that all `count` SFTs hold, from the (first, end) of their disjoint pieces."""
    edges, inverse = np.unique(pieces, return_inverse=True)
    change = np.bincount(inverse.ravel(), np.tile([1, -1], len(pieces)))
    complete = np.concatenate([[0], np.cumsum(change) == count]).astype(int)
    starts, ends = edges[np.diff(complete) == 1], edges[np.diff(complete) == -1]
    return [range(start, end) for start, end in zip(starts, ends, strict=True)]


@dataclass(frozen=True, eq=False)
class SFTFiles:
    """A checked set of SFT files. One SFT may be split by frequency over several of them."""

    paths: list[Path]
    timestamps: Timestamps
    covered: list[range]  # runs of bins that every SFT holds
    catalogue: Any

    @classmethod
    def open(cls, pattern: str, time_range_gps: Range | None = None) -> "SFTFiles":
        """Index the SFTs that match, and that start within the time range if one is given."""
        return cls.index(find_files(pattern), time_range_gps)

    @classmethod
    def index(cls, paths: list[Path], time_range_gps: Range | None = None, validate: bool = True) -> "SFTFiles":
        """Validating reads every file in full, so a worker leaves it to the command that it works for."""
        for path in paths if validate else ():
            _validate(path)
        catalogue = catalogue_of(paths, time_range_gps)
        if not catalogue.length:
            raise InputError("--time-range: no SFT starts within it. Widen it, or leave it out.")
        entries = [(sft.header, sft.numBins) for sft in catalogue.data]
        lengths = sorted({round(1 / header.deltaF, 6) for header, _ in entries})
        if len(lengths) > 1:
            listed = " and ".join(f"{length:g}" for length in lengths)
            raise InputError(f"--sft-files mixes SFTs of {listed} s. Select SFTs of one length.")
        names = tuple(sorted({header.name[:2] for header, _ in entries}))
        table = np.array(
            sorted(
                (names.index(header.name[:2]), header.epoch.ns(), round(header.f0 * lengths[0]), size)
                for header, size in entries
            )
        )
        table[:, 3] += table[:, 2]

        same_detector, gap_ns = np.diff(table[:, 0]) == 0, np.diff(table[:, 1])
        same_sft = same_detector & (gap_ns == 0)
        repeated = same_sft & (table[1:, 2] < table[:-1, 3])
        overlapping = same_detector & ~same_sft & (gap_ns < round(lengths[0] * 1e9))
        for fault, wording, cure in (
            (repeated, "is a duplicate of another", "Name each SFT once."),
            (overlapping, "overlaps the next", "Use SFTs made without overlap, or every other one."),
        ):
            if fault.any():
                pair = table[fault.argmax() :][:2]
                detector = names[pair[0, 0]]
                raise InputError(
                    f"--sft-files: the {detector} SFT at GPS {pair[0, 1] // 10**9} {wording}, in "
                    f"{_files_holding(paths, detector, set(pair[:, 1].tolist()))}. {cure}"
                )
        first_piece = table[np.concatenate([[True], ~same_sft])]
        timestamps = Timestamps(names, first_piece[:, 0], first_piece[:, 1], lengths[0])
        return cls(paths, timestamps, _common_bins(table[:, 2:], len(timestamps)), catalogue)

    @cached_property
    def digest(self) -> str:
        """A hash of the SFTs' checksums, which is the same wherever the files are."""
        checksums = np.sort(np.array([sft.crc64 for sft in self.catalogue.data], np.uint64))
        return hashlib.sha256(checksums.tobytes()).hexdigest()[:32]

    @property
    def window(self) -> Window:
        first = self.catalogue.data[0]
        return (
            Window() if first.window_type in (None, "unknown") else named_window(first.window_type, first.window_param)
        )

    def read(self, bins: range) -> Spectra:
        """Read bins from within one covered run."""
        low, high = (edge / self.timestamps.timebase_s for edge in (bins.start, bins.stop))
        try:
            return stack_bins(capture(lalpulsar.LoadMultiSFTs, self.catalogue, low, high)[0].data)
        except LALError as error:
            raise InputError(
                f"--sft-files: LAL could not read {low:.4f} to {high:.4f} Hz ({error}). "
                "Check that the files are still in place and unchanged."
            ) from error
