"""The times that a frame file itself marks as good: by GWOSC's quality mask, or by a detector's state vector."""

import re
from pathlib import Path

import h5py
import lalframe
import numpy as np
from gwpy.io.gwf import data_segments
from gwpy.segments import Segment, SegmentList
from gwpy.timeseries import TimeSeries
from numpy.typing import NDArray

# Bits of the state vectors, as GWCelery's detchar module defines them.
_HOFT_OK = 1 << 0
_OBSERVATION_INTENT = 1 << 1
_VIRGO_CATEGORY_1 = 1 << 10
_VIRGO_STATE = "V1:DQ_ANALYSIS_STATE_VECTOR"
_LIGO_STRAIN = re.compile(r"(?P<pipeline>[HL]1:\w+-CALIB)_STRAIN(?P<version>.*)")
_UNNAMED_BITS = {"DATA": 0, "CBC_CAT1": 1}  # where GWOSC has put them since O1


def _passing(values: NDArray, start_gps: float, step_s: float, required: int) -> SegmentList:
    states = np.nan_to_num(values).astype(np.int64)  # Virgo stores floats
    good = np.r_[0, (states & required) == required, 0]
    edges = start_gps + np.flatnonzero(np.diff(good)) * step_s
    return SegmentList(map(Segment, edges[::2], edges[1::2]))


def _gwosc_required(bits: dict[str, int]) -> int:
    """Require data, and category 1: that of the continuous-wave searches if the mask has it."""
    bits = bits or _UNNAMED_BITS
    names = ("DATA", "CW_CAT1" if "CW_CAT1" in bits else "CBC_CAT1")
    return sum(1 << bits[name] for name in names if name in bits)


def hdf5_good_times(path: Path) -> SegmentList | None:
    """Return None if the file has no mask."""
    with h5py.File(path) as file:
        if (mask := file.get("quality/simple/DQmask")) is None:
            return None
        names = file.get("quality/simple/DQShortnames")
        bits = {} if names is None else {name: bit for bit, name in enumerate(names.asstr())}
        step_s = float(mask.attrs.get("Xspacing", 1))
        return _passing(mask[()], float(mask.attrs["Xstart"]), step_s, _gwosc_required(bits))


def _gwf_bits(path: Path, mask: str) -> dict[str, int]:
    """GWOSC writes '0:DATA 1:CBC_CAT1 ...' as the mask's unit, which gwpy drops when it reads with LALFrame."""
    file = lalframe.FrameUFrFileOpen(str(path), "r")
    channel = lalframe.FrameUFrChanRead(file, mask, 0)
    unit = lalframe.FrameUFrChanVectorQueryUnitY(channel) or ""
    return {name: int(bit) for bit, name in re.findall(r"(\d+):(\w+)", unit)}


def _state_channel(path: Path, strain: str, channels: list[str]) -> tuple[str, int] | None:
    """Return the channel that says when the strain is good, and the bits that must be set in it."""
    mask = re.sub("STRAIN$", "DQMASK", strain)
    if mask != strain and mask in channels:
        return mask, _gwosc_required(_gwf_bits(path, mask))
    if ligo := _LIGO_STRAIN.fullmatch(strain):
        # DCS-CALIB_STRAIN_CLEAN_C01 goes with DCS-CALIB_STATE_VECTOR_C01.
        version = set(ligo["version"].split("_"))
        vectors = sorted(name for name in channels if name.startswith(f"{ligo['pipeline']}_STATE_VECTOR"))
        if vectors:
            return max(vectors, key=lambda name: len(version & set(name.split("_")))), _HOFT_OK | _OBSERVATION_INTENT
    if strain.startswith("V1:") and (vectors := sorted(name for name in channels if name.startswith(_VIRGO_STATE))):
        return vectors[0], _HOFT_OK | _OBSERVATION_INTENT | _VIRGO_CATEGORY_1
    return None


def gwf_spans(path: Path, channel: str) -> SegmentList:
    """Return the times of the file's frames that hold the channel."""
    spans = data_segments([str(path)], channel, warn=False, backend="lalframe")
    return SegmentList(Segment(float(start), float(end)) for start, end in spans)


def gwf_good_times(path: Path, strain: str, channels: list[str]) -> SegmentList | None:
    """Return None if none of the file's `channels` is a mask or state vector of this strain."""
    if (found := _state_channel(path, strain, channels)) is None:
        return None
    channel, required = found
    good = SegmentList()
    for start, end in gwf_spans(path, channel):
        states = TimeSeries.read(str(path), channel, start=start, end=end, format="gwf", backend="lalframe")
        good += _passing(states.value, states.t0.value, states.dt.value, required)
    return good
