"""SFT files with injections, in simulated noise or in copies of a user's: the job of `cwdnn_Simulate`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cw_dnn import __version__
from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.series import Spectra
from cw_dnn.core.window import Window
from cw_dnn.datasets.realistic import Noise
from cw_dnn.datasets.writer import require_room, write_detector
from cw_dnn.lalio.injections import Injections
from cw_dnn.lalio.sfts import SFTFiles

MOST_BYTES = 2**40
_READ_BYTES = 2**27

Rows = Iterator[tuple[int, Spectra]]


def _write(
    folder: Path, timestamps: Timestamps, bins: range, window: Window, rows: Callable[[int], Rows], items: Sequence[str]
) -> list[Path]:
    if (size := 8 * len(timestamps) * len(bins)) > MOST_BYTES:
        raise InputError(f"These SFTs would take {size / 2**40:.1f} TB, and the limit is 1 TB. Narrow --freq.")
    injections = Injections(items, timestamps, window, None, kept=None) if items else None
    if injections:
        injections.require_within(bins)

    def sfts(detector: int) -> Rows:
        for row, spectra in rows(detector):
            if injections:
                injections.add_to(spectra, slice(row, row + 1))
            yield int(timestamps.start_ns[row]), spectra

    comment = f"cwdnn_Simulate {__version__}" + ", with injections" * bool(items)
    return [
        write_detector(folder, name, sfts(index), timestamps.timebase_s, window, comment)[0]
        for index, name in enumerate(timestamps.detectors)
    ]


def write_simulation(
    folder: Path,
    timestamps: Timestamps,
    bins: range,
    noise: Noise,
    seed: int,
    injections: Sequence[str] = (),
    overwrite: bool = False,
) -> list[Path]:
    require_room(folder, timestamps.detectors, overwrite)
    for detector in range(len(timestamps.detectors)):  # refuse a bad ASD before any file is replaced
        next(noise.sfts(timestamps, bins, seed, detector))
    return _write(
        folder, timestamps, bins, Window(), lambda index: noise.sfts(timestamps, bins, seed, index), injections
    )


def write_copies(
    folder: Path, files: SFTFiles, bins: range, injections: Sequence[str], overwrite: bool = False
) -> list[Path]:
    timestamps = files.timestamps
    if any(folder.resolve() in (path.parent.resolve(), path.resolve().parent) for path in files.paths):
        raise InputError(f"--output-dir: {folder} holds the SFTs that are to be copied. Choose another folder.")
    if not any(run.start <= bins.start and bins.stop <= run.stop for run in files.covered):
        raise InputError("--freq is not within the SFTs' frequencies. Narrow it, or leave it out.")
    require_room(folder, timestamps.detectors, overwrite)

    def rows(detector: int) -> Rows:
        own, size = (
            np.flatnonzero(timestamps.detector_index == detector),
            max(1, _READ_BYTES // (8 * len(bins) * len(timestamps.detectors))),
        )
        for first in range(0, len(own), size):
            chosen = own[first : first + size]
            starts_gps = timestamps.start_ns[chosen[[0, -1]]] / 1e9
            part = SFTFiles.index(files.paths, (starts_gps[0] - 1e-3, starts_gps[1] + 1e-3), validate=False)
            mine = part.timestamps.detector_index == part.timestamps.detectors.index(timestamps.detectors[detector])
            for row, values in zip(chosen.tolist(), part.read(bins).bins[mine], strict=True):
                yield row, Spectra(values[None], bins.start)

    return _write(folder, timestamps, bins, files.window, rows, injections)
