"""SFT files with injections, in simulated noise or in copies of a user's: the job of `cwdnn_Simulate`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn import __version__
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import Spectra
from cw_dnn.data.window import Window, Windows
from cw_dnn.datasets.realistic import Noise
from cw_dnn.datasets.writer import SFTs, require_room, write_by_window
from cw_dnn.io.lal.injections import Injections
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.io.lal.source_files import source_items

MOST_BYTES = 2**40
_READ_BYTES = 2**27

Rows = Iterator[tuple[int, Spectra]]


def _injections(
    values: Sequence[str], timestamps: Timestamps, windows: Windows, held: list[range]
) -> Injections | None:
    if not values:
        return None
    injections = Injections(source_items(values), timestamps, windows, None, kept=None)
    injections.require_within(held)
    return injections


def _write(
    folder: Path,
    timestamps: Timestamps,
    bins: range,
    windows: Windows,
    data: Callable[[int, NDArray[np.int64]], Rows],
    injections: Injections | None,
) -> list[Path]:
    """`data` yields the SFTs in some rows of one detector."""
    if (size := 8 * len(timestamps) * len(bins)) > MOST_BYTES:
        raise InputError(f"These SFTs would take {size / 2**40:.1f} TB, and the limit is 1 TB. Narrow `freq`.")

    def sfts(detector: int, rows: NDArray[np.int64]) -> Rows:
        for row, spectra in data(detector, rows):
            if injections:
                injections.add_to(spectra, slice(row, row + 1))
            yield int(timestamps.start_ns[row]), spectra

    comment = f"cwdnn_Simulate {__version__}" + (", with injections" if injections else "")
    paths = []
    for index, name in enumerate(timestamps.detectors):
        by_window: dict[Window, SFTs] = {}
        for window, windowed in windows.rows(len(timestamps)).items():
            if len(rows := np.flatnonzero(windowed & (timestamps.detector_index == index))):
                by_window[window] = sfts(index, rows)
        paths += [path for path, _ in write_by_window(folder, name, by_window, timestamps.timebase_s, comment)]
    return paths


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
    sources = _injections(injections, timestamps, Windows(), [bins])
    return _write(
        folder, timestamps, bins, Windows(), lambda index, _: noise.sfts(timestamps, bins, seed, index), sources
    )


def write_copies(
    folder: Path, files: SFTFiles, bins: range, injections: Sequence[str], overwrite: bool = False
) -> list[Path]:
    timestamps = files.timestamps
    if any(folder.resolve() in (path.parent.resolve(), path.resolve().parent) for path in files.paths):
        raise InputError(f"`output_dir`: {folder} holds the SFTs that are to be copied. Choose another folder.")
    if not files.run_holding(bins):
        raise InputError(f"`freq` is not within the SFTs' {files.in_hz(files.covered)}. Narrow it, or leave it out.")
    sources = _injections(injections, timestamps, files.windows, files.covered)
    if sources and not sources.reach(bins):
        raise InputError(f"`injections`: no source lies within the {files.in_hz([bins])} to be copied. Check Freq.")
    require_room(folder, timestamps.detectors, overwrite)

    def copied(detector: int, wanted: NDArray[np.int64]) -> Rows:
        own = np.flatnonzero(timestamps.detector_index == detector)
        size = max(1, _READ_BYTES // (8 * len(bins)))
        for first in range(0, len(own), size):
            chosen = own[first : first + size]
            if not (kept := np.isin(chosen, wanted)).any():
                continue
            part = files.between(chosen[0], chosen[-1]).read(bins)
            for row, values in zip(chosen[kept].tolist(), part.bins[kept], strict=True):
                yield row, Spectra(values[None], bins.start)

    return _write(folder, timestamps, bins, files.windows, copied, sources)
