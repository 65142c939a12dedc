"""Strain in GWF frames and GWOSC's HDF5 files: where there is any, and reading a stretch of it."""

import bisect
import glob
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import h5py
import numpy as np
from gwpy.io.gwf import data_segments, get_channel_names
from gwpy.segments import Segment, SegmentList
from gwpy.timeseries import StateVector, TimeSeries
from numpy.typing import NDArray

from cw_dnn.core.errors import InputError
from cw_dnn.core.text import content_lines
from cw_dnn.lalio.calls import capture

_HDF5, _CACHE = (".hdf5", ".h5", ".hdf"), (".lcf", ".cache", ".ffl", ".txt", ".lst")
_FLAGS = 0b11  # of GWOSC's quality mask: there are data, and they pass category 1
_SHOWN = 30
_KEPT_BYTES = 150 * 2**20  # of a file whose strain is kept between SFTs: 4096 s at 4096 Hz


class _File(NamedTuple):
    start: float
    end: float
    path: Path


def _listed(cache: Path) -> Iterator[Path]:
    """Read LAL's cache format, Virgo's frame lists, or one path a line."""
    for line in content_lines(cache, "--frame-files"):
        match = re.fullmatch(r"\w+\s+\S+\s+[\d.]+\s+[\d.]+\s+(.+)|(.+?)(?:\s+[\d.]+){2,4}|(.+)", line)
        name = next(filter(None, match.groups() if match else ())).strip("\"'")
        path = Path(unquote(re.sub(r"^file://(localhost)?", "", name)) if name.startswith("file:") else name)
        yield path if path.exists() else cache.parent / path


def find_frames(pattern: str) -> list[Path]:
    """Expand globs and cache files, joined by semicolons."""
    paths: list[Path] = []
    for part in filter(None, map(str.strip, pattern.split(";"))):
        name = str(Path(part.removeprefix("list:")).expanduser())
        if not (found := [name] if Path(name).exists() else sorted(glob.glob(name))):  # noqa: PTH207
            raise InputError(f"--frame-files: no file matches '{part}'. Check the folder and pattern.")
        for path in map(Path, found):
            paths += _listed(path) if part.startswith("list:") or path.suffix.lower() in _CACHE else [path]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"--frame-files: {path} is not a file. Give a pattern such as 'frames/*.gwf', or a cache file."
            )
    if not paths:
        raise InputError(f"--frame-files: '{pattern}' names no file. Give a pattern such as 'frames/*.gwf'.")
    return list(dict.fromkeys(path.resolve() for path in paths))


def _read(path: Path, function: Callable[[], Any]) -> Any:
    try:
        return capture(function)[0]
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(
            f"--frame-files: {path} is damaged, or is neither GWF nor GWOSC's HDF5 ({error}). Copy it again, or "
            "leave it out."
        ) from error


def _channel_names(path: Path) -> list[str]:
    """LALFrame crashes on a file that was cut short. A whole one ends in a record that starts with its own length."""
    with path.open("rb") as file:
        header = file.read(14)
        file.seek(max(path.stat().st_size - 46, 0))
        end = file.read()
    order: Literal["little", "big"] = "little" if header[12:] == b"\x34\x12" else "big"
    if not header.startswith(b"IGWD") or all(int.from_bytes(end[-size:][:8], order) != size for size in (42, 46)):
        raise ValueError("it lacks the start or the end of a frame file")
    return get_channel_names(str(path), backend="lalframe")


def _passing(mask: StateVector) -> SegmentList:
    good = np.r_[0, (mask.value.astype(np.int64) & _FLAGS) == _FLAGS, 0]
    edges = mask.t0.value + np.flatnonzero(np.diff(good)) * mask.dt.value
    return SegmentList(map(Segment, edges[::2], edges[1::2]))


def _hdf5_detector(path: Path) -> str:
    with h5py.File(path) as file:
        return file["meta/Detector"].asstr()[()]


def _hdf5_span(path: Path) -> Segment:
    with h5py.File(path) as file:
        strain = file["strain/Strain"]
        return Segment(
            float(strain.attrs["Xstart"]), float(strain.attrs["Xstart"] + len(strain) * strain.attrs["Xspacing"])
        )


def _hdf5_strain(path: Path, start: float, end: float) -> tuple[NDArray, float]:
    """gwpy would read the whole file, for each SFT in it."""
    with h5py.File(path) as file:
        strain = file["strain/Strain"]
        first, rate = strain.attrs["Xstart"], 1 / strain.attrs["Xspacing"]
        return strain[round((start - first) * rate) : round((end - first) * rate)], float(rate)


def _gwf_strain(file: _File, channel: str) -> tuple[NDArray, float]:
    options = {"start": file.start, "end": file.end, "format": "gwf", "backend": "lalframe"}
    series = _read(file.path, lambda: TimeSeries.read(str(file.path), channel, **options))
    return series.value, series.sample_rate.value


class Frames:
    """One channel in many files. Where files overlap in time, the later one is read."""

    def __init__(self, pattern: str, channel: str, use_quality: bool = True) -> None:
        self.channel, self._files, self.available = channel, [], SegmentList()
        self._whole = lru_cache(1)(_gwf_strain)
        lacking: dict[str, None] = {}
        for path in find_frames(pattern):
            spans, mask = self._index(path, lacking)
            self._files += [_File(float(start), float(end), path) for start, end in spans]
            self.available += spans & _passing(mask) if use_quality and mask is not None else spans
        if not self._files:
            names = ", ".join(sorted(lacking)[:_SHOWN]) + (
                f" and {len(lacking) - _SHOWN} more" * (len(lacking) > _SHOWN)
            )
            raise InputError(f"--channel: the files have no {channel}. They hold: {names}.")
        self._files.sort()
        self.available.coalesce()
        self._reach = np.maximum.accumulate([file.end for file in self._files]).tolist()
        first = self._files[0]
        self.rate_hz = self._strain(first, first.start, min(first.start + 1, first.end))[1]

    def _index(self, path: Path, lacking: dict[str, None]) -> tuple[SegmentList, StateVector | None]:
        if path.suffix.lower() in _HDF5:
            if (detector := _read(path, lambda: _hdf5_detector(path))) != self.channel[:2]:
                lacking[f"{detector}:Strain"] = None
                return SegmentList(), None
            mask = _read(path, lambda: StateVector.read(path, format="hdf5.gwosc"))
            return SegmentList([_read(path, lambda: _hdf5_span(path))]), mask
        names = _read(path, lambda: _channel_names(path))
        if self.channel not in names:
            lacking |= dict.fromkeys(names)
            return SegmentList(), None
        spans = _read(path, lambda: data_segments([str(path)], self.channel, backend="lalframe"))
        spans, quality = (
            SegmentList(Segment(float(a), float(b)) for a, b in spans),
            re.sub("STRAIN$", "DQMASK", self.channel),
        )
        if quality == self.channel or quality not in names:
            return spans, None
        return spans, _read(path, lambda: StateVector.read(str(path), quality, format="gwf", backend="lalframe"))

    def _strain(self, file: _File, start: float, end: float) -> tuple[NDArray, float]:
        if file.path.suffix.lower() in _HDF5:
            return _read(file.path, lambda: _hdf5_strain(file.path, start, end))
        if file.path.stat().st_size > _KEPT_BYTES:
            return _gwf_strain(file._replace(start=start, end=end), self.channel)
        values, rate_hz = self._whole(file, self.channel)  # a frame is unpacked in full, however little is read
        return values[round((start - file.start) * rate_hz) : round((end - file.start) * rate_hz)], rate_hz

    def read_into(self, out: NDArray[np.float64], start: float) -> None:
        """Fill `out` from that GPS time on. What no file holds is NaN.

        Unpacking a long frame takes over 1 GB, so `out` is touched as late as can be.
        """
        end, filled = start + len(out) / self.rate_hz, 0
        for index in range(bisect.bisect_right(self._reach, start), len(self._files)):
            file = self._files[index]
            if file.start >= end:
                break
            if (first := max(start, file.start)) < (last := min(end, file.end)):
                values, rate_hz = self._strain(file, first, last)
                if rate_hz != self.rate_hz:
                    raise InputError(
                        f"--frame-files: {file.path} is sampled at {rate_hz:g} Hz, and {self._files[0].path} at "
                        f"{self.rate_hz:g} Hz. Select files of one rate."
                    )
                at = round((first - start) * rate_hz)
                count = min(len(values), len(out) - at)
                out[filled:at], out[at : at + count], filled = np.nan, values[:count], max(filled, at + count)
                del values
        out[filled:] = np.nan
