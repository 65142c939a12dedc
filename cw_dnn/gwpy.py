"""Importing this module teaches gwpy's `Spectrogram.read` the format `sft`."""

from os import fspath
from typing import Any

import numpy as np
from gwpy.io.registry import default_registry
from gwpy.spectrogram import Spectrogram

from cw_dnn.data.errors import InputError
from cw_dnn.io.lal.sfts import SFTFiles


class SFTs(Spectrogram):
    xindex: Any

    def append(self, other: Any, **options: Any) -> Spectrogram:
        """Keep each SFT's own time when gwpy joins a list of files, which it would otherwise refuse at a gap."""
        if not isinstance(other, SFTs) or not options.get("inplace", True):
            return super().append(other, **options)
        times, order = np.unique(np.concatenate([self.xindex.value, other.xindex.value]), return_index=True)
        alike = self.name == other.name and np.array_equal(self.frequencies, other.frequencies)
        if not alike or len(times) < len(self) + len(other):
            raise InputError("These files differ in detector or frequencies, or repeat an SFT. Read them apart.")
        values = np.concatenate([self.value, other.value])[order]
        self.resize(values.shape, refcheck=False)
        self.value[:] = values
        self.xindex = times
        return self


def read_sfts(
    source: Any,
    start: float | None = None,
    end: float | None = None,
    detector: str | None = None,
    freq: tuple[float, float] | None = None,
) -> Spectrogram:
    """Return the complex bins of one detector's SFTs that start from `start` and before `end`.

    `times` holds their GPS starts, with any gaps. `source` is a file, or if called directly a pattern.
    """
    limits = None if start is None and end is None else (float(start or 1), float(end or 2**31 - 1))
    files = SFTFiles.open(fspath(source) if hasattr(source, "__fspath__") else getattr(source, "name", source), limits)
    timestamps = files.timestamps
    if detector not in timestamps.detectors and (detector or len(timestamps.detectors) > 1):
        raise InputError(f"These SFTs are from {' and '.join(timestamps.detectors)}. Choose one with detector=.")
    if freq is None and len(files.covered) != 1:
        raise InputError("These SFTs do not share one range of frequencies. Choose one with freq=(low, high).")
    bins = files.covered[0] if freq is None else range(*(round(edge * timestamps.timebase_s) for edge in freq))
    name = detector or timestamps.detectors[0]
    rows = timestamps.detector_index == timestamps.detectors.index(name)
    starts = timestamps.start_ns[rows] / 1e9
    return SFTs(
        files.read(bins).bins[rows].astype(np.complex128),  # squared strain underflows in single precision
        unit="s",
        times=starts,
        f0=bins.start / timestamps.timebase_s,
        df=1 / timestamps.timebase_s,
        name=name,
    ).copy()


def _is_sft(origin: str, path: Any, *_: Any, **__: Any) -> bool:
    return origin == "read" and str(path).endswith(".sft")


default_registry.register_reader("sft", Spectrogram, read_sfts, force=True)
default_registry.register_identifier("sft", Spectrogram, _is_sft, force=True)
