"""LAL's catalogues of SFT files: checking a file, reading its headers, and loading bins."""

import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lal
import lalpulsar
import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import Range
from cw_dnn.data.window import Window
from cw_dnn.io.lal.calls import LALError, capture
from cw_dnn.io.lal.windows import named_window


def stack_bins(vectors: Any) -> Spectra:
    """Copy each detector's `SFTVector` into one array."""
    first = vectors[0].data[0]
    bins = np.stack([sft.data.data for vector in vectors for sft in vector.data])
    return Spectra(bins, round(first.f0 / first.deltaF))


def validate_file(path: Path) -> None:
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
            f"{path} is not a valid SFT file: {cause}. Copy or make it again, or leave it out of `sft_files`."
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
                f"`sft_files`: LAL cannot read these files together ({error}). Select SFTs of one length."
            ) from error


@dataclass(frozen=True, eq=False)
class SFTFile:
    """The headers in one file. The format has its SFTs share a detector, a length, their bins and a window."""

    path: Path
    detector: str
    timebase_s: float
    bins: range
    window: Window | None  # version 2 of the format records none
    start_ns: NDArray[np.int64]
    checksums: NDArray[np.uint64]

    @classmethod
    def read(cls, path: Path, time_range_gps: Range | None) -> "SFTFile | None":
        """Return None if no SFT starts within the time range."""
        catalogue = catalogue_of([path], time_range_gps)
        if not catalogue.length:
            return None
        sfts = catalogue.data
        first, header = sfts[0], sfts[0].header
        first_bin = round(header.f0 / header.deltaF)
        recorded = first.window_type not in (None, "unknown")
        return cls(
            path=path,
            detector=header.name[:2],
            timebase_s=round(1 / header.deltaF, 6),
            bins=range(first_bin, first_bin + first.numBins),
            window=named_window(first.window_type, first.window_param) if recorded else None,
            start_ns=np.array([sft.header.epoch.ns() for sft in sfts], np.int64),
            checksums=np.array([sft.crc64 for sft in sfts], np.uint64),
        )


@dataclass(frozen=True, eq=False)
class Slab:
    """All the files of a set that hold one range of bins. LAL can load these together, whatever the others hold."""

    bins: range
    files: list[SFTFile]
    rows: NDArray[np.int64]  # which of the set's SFTs they hold, in order
    time_range_gps: Range | None

    @cached_property
    def _catalogue(self) -> Any:
        return catalogue_of([file.path for file in self.files], self.time_range_gps)

    def read(self, bins: range) -> NDArray[np.complex64]:
        low, high = (edge / self.files[0].timebase_s for edge in (bins.start, bins.stop))
        try:
            return stack_bins(capture(lalpulsar.LoadMultiSFTs, self._catalogue, low, high)[0].data).cut(bins).bins
        except LALError as error:
            raise InputError(
                f"`sft_files`: LAL could not read {low:.4f} to {high:.4f} Hz ({error}). "
                "Check that the files are still in place and unchanged."
            ) from error
