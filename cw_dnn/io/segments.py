"""Lists of observing segments."""

import re
from pathlib import Path

import numpy as np
from igwn_segments import segment, segmentlist
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.io.text import read_text

_GPS_RANGE = (6e8, 2.0**31)
_NUMBER = re.compile(r"\+?\d+\.?\d*(e\+?\d+)?", re.IGNORECASE)


def _times(words: list[str]) -> list[float]:
    numbers = (float(word) for word in words if _NUMBER.fullmatch(word))
    return [number for number in numbers if _GPS_RANGE[0] < number < _GPS_RANGE[1]]


def read_segments(path: Path, option: str, merged: bool = True) -> NDArray[np.float64]:
    """Return sorted (start, end) rows from lines of `start end [length]` or `index start end [length]`."""
    rows: list[list[float]] = []
    for number, line in enumerate(read_text(path, option).splitlines(), 1):
        words = re.findall(r"[^\s,;|\"']+", re.sub("[#%].*", "", line))
        times = _times(words)
        if not words or not (rows or times):
            continue  # blank, or a title or header
        if len(times) != 2 or times[1] < times[0] or not _NUMBER.fullmatch(words[0]):
            raise InputError(
                f"{option}: line {number} of {path} is '{line.strip()}'. Write a GPS start and a later GPS end."
            )
        rows.append(times)
    if not rows:
        raise InputError(f"{option}: {path} holds no segments. Write a GPS start and end on each line.")
    return np.array(segmentlist(map(segment, rows)).coalesce() if merged else sorted(rows)).reshape(-1, 2)


def pack_sfts(segments: NDArray, timebase_s: float) -> NDArray[np.float64]:
    """Return the whole-second starts of the SFTs that fit, from the start of each segment on."""
    return np.concatenate([np.arange(np.ceil(start), end - timebase_s + 1e-6, timebase_s) for start, end in segments])
