"""Writing a detector's SFTs one at a time into a file that appears whole, and never beside older ones."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import lal
import lalpulsar

from cw_dnn.data.errors import InputError
from cw_dnn.data.series import Spectra
from cw_dnn.data.window import Window
from cw_dnn.io.atomic import atomic_write, require_folder
from cw_dnn.io.lal.calls import LALError, capture

_LABEL = "cwdnn"

SFTs = Iterable[tuple[int, Spectra]]  # in order: the start in GPS nanoseconds, and one SFT
Written = tuple[Path, int]  # a file, and the number of its SFTs


def _earlier(folder: Path, detector: str) -> list[Path]:
    return sorted(folder.glob(f"{detector[0]}-*_{detector}_*.sft"))


def require_room(folder: Path, detectors: Sequence[str], overwrite: bool) -> None:
    """Refuse a folder that has SFTs of these detectors, unless they are cw_dnn's own and may be replaced."""
    require_folder(folder, "`output_dir`")
    for path in (path for detector in detectors for path in _earlier(folder, detector)):
        ours = f"SFT_{_LABEL}-" in path.name
        if not (ours and overwrite):
            cure = "Choose another folder" + (", or replace it with `overwrite`." if ours else ".")
            raise InputError(f"`output_dir` already holds {path}, which a search would mix with the new SFTs. {cure}")


def _write_draft(draft: Path, detector: str, sfts: SFTs, timebase_s: float, window: Window, comment: str) -> Written:
    """Write a file under a hidden name. Return the name that LAL would give it, and the number of its SFTs."""
    folder, starts_ns = draft.parent, []
    with atomic_write(draft) as file, tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".part") as one:
        for start_ns, spectra in sfts:
            sft = lalpulsar.CreateSFT(spectra.bins.size)
            sft.name, sft.epoch = detector, lal.LIGOTimeGPS(*divmod(int(start_ns), 10**9))
            sft.f0, sft.deltaF = spectra.first_bin / timebase_s, 1 / timebase_s
            sft.data.data[:] = spectra.bins.ravel()
            try:
                capture(lalpulsar.WriteSFT2NamedFile, sft, one.name, *window[:2], comment)
            except LALError as error:
                raise InputError(f"LAL cannot write an SFT in {folder} ({error}). Free some space.") from error
            file.write(Path(one.name).read_bytes())
            starts_ns.append(int(start_ns))
    name = lalpulsar.SFTFilenameSpec()
    lalpulsar.FillSFTFilenameSpecStrings(name, ".", "sft", detector, window.name, _LABEL, None, None)
    name.window_param = window.parameter
    name.numSFTs = len(starts_ns)
    name.SFTtimebase = round(timebase_s)
    name.gpsStart = starts_ns[0] // 10**9
    name.SFTspan = -(-starts_ns[-1] // 10**9) + name.SFTtimebase - name.gpsStart
    return folder / Path(lalpulsar.BuildSFTFilenameFromSpec(name)).name, len(starts_ns)


def write_by_window(
    folder: Path, detector: str, sfts: dict[Window, SFTs], timebase_s: float, comment: str
) -> list[Written]:
    """Write one file for each window, as the format asks. Earlier files go only once all of these are complete."""
    drafts = {window: folder / f".{detector}.{index}.whole" for index, window in enumerate(sfts)}
    try:
        written = [_write_draft(drafts[window], detector, sfts[window], timebase_s, window, comment) for window in sfts]
        for earlier in _earlier(folder, detector):
            if f"SFT_{_LABEL}-" in earlier.name:
                earlier.unlink()
        for draft, (path, _) in zip(drafts.values(), written, strict=True):
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    return written


def write_detector(folder: Path, detector: str, sfts: SFTs, timebase_s: float, window: Window, comment: str) -> Written:
    """Write SFTs that share a window into one file."""
    return write_by_window(folder, detector, {window: sfts}, timebase_s, comment)[0]
