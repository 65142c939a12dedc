"""The architecture of each network, and the reading of settings from files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar, get_args, get_origin

from cw_dnn.core.errors import InputError

T = TypeVar("T")


def bounded(default: Any, low: float, high: float) -> Any:
    """Declare a number, or a tuple of numbers, and the limits that `read_settings` holds it to."""
    return field(default=default, metadata={"limits": (low, high)})


def _number(value: Any, kind: type, limits: tuple[float, float], label: str) -> Any:
    valid = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not valid or not limits[0] <= value <= limits[1] or (kind is int and value != int(value)):
        noun = "a whole number" if kind is int else "a number"
        raise InputError(f"{label} is {value!r}. Give {noun} from {limits[0]:g} to {limits[1]:g}.")
    return kind(value)


def read_settings(cls: type[T], values: Any, origin: str) -> T:
    """Build a dataclass of `bounded` fields from a file's table. `origin` names it in messages."""
    known = {entry.name: entry for entry in fields(cls)}  # type: ignore[arg-type]
    if not isinstance(values, Mapping):
        raise InputError(f"{origin} must be a table with keys from: {', '.join(known)}.")
    checked = {}
    for key, value in values.items():
        if key not in known:
            raise InputError(f"{origin} has the unknown key '{key}'. The keys are: {', '.join(known)}.")
        kind: Any = known[key].type
        limits, label = known[key].metadata["limits"], f"{origin}: '{key}'"
        if get_origin(kind) is not tuple:
            checked[key] = _number(value, kind, limits, label)
        elif isinstance(value, list | tuple) and len(value) == 2:
            checked[key] = tuple(sorted(_number(end, get_args(kind)[0], limits, label) for end in value))
        else:
            raise InputError(f"{label} is {value!r}. Give a range, as [low, high].")
    return cls(**checked)


@dataclass(frozen=True)
class TrackNetSettings:
    """Steps and radii are distances in the phase metric, whose square is the fraction of power lost."""

    segment_s: float = bounded(2e4, 1e4, 2.5e4)  # coherence time of the track layer
    block_s: float = bounded(1.5e5, 5e4, 2e5)  # longest coherence time of the block layer and the head
    filter_step: float = bounded(0.6, 0.2, 2)
    track_step: float = bounded(0.75, 0.3, 2)
    block_step: float = bounded(0.85, 0.3, 2)
    merge_radius: float = bounded(0.5, 0.1, 2)  # a peak this near a louder one is dropped
    reach_radius: float = bounded(0.65, 0.2, 1.5)  # how far from a peak the block layer looks
    peaks: int = bounded(64, 16, 10000)  # track sums kept per band and 1000 tracks
    shortlist: int = bounded(24, 8, 256)  # candidates of a quiet band that the head scores
    hidden: int = bounded(32, 4, 512)
    atom_split: ClassVar[int] = 1  # into how many parts an atom can be cut


@dataclass(frozen=True)
class CascadeSettings(TrackNetSettings):
    """For spans of days. But for `shortlist` and `hidden`, what counts is each one's ratio to its default.

    `engine.days` says what that scales.
    """

    filter_step: float = bounded(0.5, 0.2, 2)
    track_step: float = bounded(0.65, 0.3, 2)
    peaks: int = bounded(3500, 16, 10**6)
    merge_radius: float = bounded(0.3, 0.1, 2)
    survivors: int = bounded(300, 8, 10**5)
    shortlist: int = bounded(32, 8, 256)  # finalists that are fitted and scored
    coherent_step: float = bounded(0.8, 0.3, 2)
    coherent_radius: float = bounded(1.0, 0.2, 1.5)  # in the block layer's metric
    atom_split: ClassVar[int] = 2


@dataclass(frozen=True)
class ResNetSettings:
    """The search that a resnet is built for, and its size."""

    span_s: float = bounded(1e5, 5e4, 2e6)
    freq_hz: tuple[float, float] = bounded((20.0, 20.05), 10, 2001)  # of the training signals
    window: int = bounded(0, 0, 2**20)  # in bins; 0 stands for twice the widest training signal
    kernel: int = bounded(32, 2, 1024)  # of the stem, in bins
    filters: int = bounded(64, 2, 2048)  # complex filters in the stem
    stride: int = bounded(1, 1, 512)
    maximum: int = bounded(0, 0, 1)  # 1 gives the stem a further channel: the soft maximum of the others
    positions: int = bounded(64, 4, 4096)  # the stem's output is averaged down to about this length
    width: int = bounded(32, 4, 512)
    blocks: int = bounded(6, 1, 64)


@dataclass(frozen=True)
class DoubleFFTSettings:
    """Steps and radii are as tracknet's. Counts are for each vector that covers a whole bin."""

    track_step: float = bounded(0.8, 0.3, 2)
    peaks: int = bounded(40, 2, 4096)  # track sums that are searched coherently
    coherent_step: float = bounded(1.2, 0.5, 2)
    coherent_radius: float = bounded(0.85, 0.3, 1.5)  # in the track layer's metric
    shortlist: int = bounded(2, 1, 64)  # results of that search whose parameters are fitted
    hidden: int = bounded(32, 4, 512)


@dataclass(frozen=True)
class FourClassSettings:
    """The 2022 paper's network has nothing to set."""
