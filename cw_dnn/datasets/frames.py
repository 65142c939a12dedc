"""Strain in GWF frames and GWOSC's HDF5 files: where there is any, and reading a stretch of it."""

import bisect
import re
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np
from gwpy.io.gwf import get_channel_names
from gwpy.segments import Segment, SegmentList
from gwpy.timeseries import TimeSeries
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.datasets.framelist import HDF5_SUFFIXES, find_frames
from cw_dnn.datasets.quality import gwf_good_times, gwf_spans, hdf5_good_times
from cw_dnn.io.lal.calls import capture

_SHOWN = 30
_KEPT_BYTES = 150 * 2**20  # of a file whose strain is kept between SFTs: 4096 s at 4096 Hz
# GWOSC's technical details give these limits for its downsampled strain, which is low-pass filtered.
_GWOSC_LOW_RATE_HZ = 4096
_GWOSC_VALID_HZ = 1700
_GWOSC_KAGRA_VALID_HZ = 1500


class _File(NamedTuple):
    start: float
    end: float
    path: Path


def _read(path: Path, function: Callable[[], Any]) -> Any:
    try:
        return capture(function)[0]
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(
            f"`frame_files`: {path} is damaged, or is neither GWF nor GWOSC's HDF5 ({error}). Copy it again, or "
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


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES


def _some(names: list[str]) -> str:
    shown = ", ".join(sorted(names)[:_SHOWN])
    return f"{shown} and {len(names) - _SHOWN} more" if len(names) > _SHOWN else shown


class Frames:
    """One channel in many files. Where files overlap in time, the later one is read.

    `available` holds the times with good strain, and `unchecked` those of them that no mask or state vector judged.
    """

    def __init__(self, pattern: str, channel: str, use_quality: bool = True) -> None:
        self.channel = channel
        self.available = SegmentList()
        self.unchecked = SegmentList()
        self._files: list[_File] = []
        self._lacking: dict[Path, list[str]] = {}  # the channels of each file that lacks this one
        self._whole = lru_cache(1)(_gwf_strain)
        for path in find_frames(pattern):
            spans, good = _read(path, partial(self._index, path, use_quality))
            self._files += [_File(start, end, path) for start, end in spans]
            if good is None:
                self.unchecked.extend(spans)
            self.available.extend(spans if good is None else spans & good)
        self._require_channel()
        self._files.sort()
        self.available.coalesce()
        self.unchecked.coalesce()
        self._reach = np.maximum.accumulate([file.end for file in self._files]).tolist()
        first = self._files[0]
        self.rate_hz = self._strain(first, first.start, min(first.start + 1, first.end))[1]

    def _index(self, path: Path, use_quality: bool) -> tuple[SegmentList, SegmentList | None]:
        """Return when the file holds the channel, and the times that it marks as good."""
        if _is_hdf5(path):
            if (detector := _hdf5_detector(path)) == self.channel[:2]:
                return SegmentList([_hdf5_span(path)]), hdf5_good_times(path) if use_quality else None
            names = [f"{detector}:Strain"]
        else:
            names = _channel_names(path)
            if self.channel in names:
                return gwf_spans(path, self.channel), gwf_good_times(path, self.channel, names) if use_quality else None
        self._lacking[path] = names
        return SegmentList(), None

    def _require_channel(self) -> None:
        """A file may lack the channel only if it is another detector's, or if other files cover its time."""
        if not self._files:
            names = list({name for names in self._lacking.values() for name in names})
            raise InputError(f"`channel`: the files have no {self.channel}. They hold: {_some(names)}.")
        held = SegmentList(Segment(file.start, file.end) for file in self._files).coalesce()
        for path, names in self._lacking.items():
            own = [name for name in names if name.startswith(self.channel[:2])]
            if own and _read(path, partial(gwf_spans, path, own[0])) - held:
                raise InputError(
                    f"`frame_files`: {path} has no {self.channel}, and no other file covers its time. It holds: "
                    f"{_some(names)}. Leave it out, or convert it in another run, with its own `channel` and folder."
                )

    def require_valid(self, highest_hz: float) -> None:
        """Refuse frequencies that the strain does not hold."""
        if self.rate_hz % 1 or highest_hz > self.rate_hz / 2:
            raise InputError(
                f"`freq` reaches {highest_hz:g} Hz, and {self.channel} is sampled at {self.rate_hz:g} Hz. "
                "Stay below half of that, in frames with a whole number of samples a second."
            )
        gwosc = re.match(r"\w\d:(GW|L)OSC-", self.channel) or any(_is_hdf5(file.path) for file in self._files)
        valid_hz = _GWOSC_KAGRA_VALID_HZ if self.channel.startswith("K1") else _GWOSC_VALID_HZ
        if gwosc and self.rate_hz == _GWOSC_LOW_RATE_HZ and highest_hz > valid_hz:
            raise InputError(
                f"`freq` reaches {highest_hz:g} Hz, and above {valid_hz} Hz the anti-aliasing filter of GWOSC's 4 kHz "
                f"strain has removed signals. Use GWOSC's 16 kHz files, or stay below {valid_hz} Hz."
            )

    def _strain(self, file: _File, start: float, end: float) -> tuple[NDArray, float]:
        if _is_hdf5(file.path):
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
                        f"`frame_files`: {file.path} is sampled at {rate_hz:g} Hz, and {self._files[0].path} at "
                        f"{self.rate_hz:g} Hz. Select files of one rate."
                    )
                at = round((first - start) * rate_hz)
                count = min(len(values), len(out) - at)
                out[filled:at], out[at : at + count], filled = np.nan, values[:count], max(filled, at + count)
                del values
        out[filled:] = np.nan
