"""Writing a detector's SFTs one at a time into a file that appears whole, and never beside older ones."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import lal
import lalpulsar

from cw_dnn.core.errors import InputError
from cw_dnn.core.series import Spectra
from cw_dnn.core.window import Window
from cw_dnn.lalio.calls import LALError, capture
from cw_dnn.store.atomic import atomic_write, require_folder

_LABEL = "cwdnn"


def _earlier(folder: Path, detector: str) -> list[Path]:
    return sorted(folder.glob(f"{detector[0]}-*_{detector}_*.sft"))


def require_room(folder: Path, detectors: Sequence[str], overwrite: bool) -> None:
    """Refuse a folder that has SFTs of these detectors, unless they are cw_dnn's own and may be replaced."""
    require_folder(folder, "--output-dir")
    for path in (path for detector in detectors for path in _earlier(folder, detector)):
        ours = f"SFT_{_LABEL}-" in path.name
        if not (ours and overwrite):
            cure = "Choose another folder" + (", or replace it with --overwrite." if ours else ".")
            raise InputError(f"--output-dir already holds {path}, which a search would mix with the new SFTs. {cure}")


def write_detector(
    folder: Path, detector: str, sfts: Iterable[tuple[int, Spectra]], timebase_s: float, window: Window, comment: str
) -> tuple[Path, int]:
    """Write (start in GPS nanoseconds, one SFT) pairs in order. Return the file, with LAL's name, and their number."""
    starts_ns, whole = [], folder / f".{detector}.whole"
    with atomic_write(whole) as file, tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".part") as one:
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
    name.window_param, name.numSFTs, name.SFTtimebase = window.parameter, len(starts_ns), round(timebase_s)
    name.gpsStart = starts_ns[0] // 10**9
    name.SFTspan = -(-starts_ns[-1] // 10**9) + name.SFTtimebase - name.gpsStart
    path = folder / Path(lalpulsar.BuildSFTFilenameFromSpec(name)).name
    for earlier in _earlier(folder, detector):
        if f"SFT_{_LABEL}-" in earlier.name:
            earlier.unlink()
    return whole.replace(path), len(starts_ns)
