"""When and where the data were taken."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from cw_dnn.data.errors import InputError

DETECTORS = ("H1", "K1", "L1", "V1")
DAYS_S = (5e4, 2e6)  # the spans that count as days
ANY_SPAN_S = (DAYS_S[0], 6.4e7)
TIMEBASE_LIMITS_S = (60.0, 7200.0)
MIN_DATA_S = 1e4


def require_timebase(timebase_s: float) -> None:
    """Check the length of SFTs that are to be made."""
    shortest, longest = TIMEBASE_LIMITS_S
    if not shortest <= timebase_s <= longest or timebase_s % 1:
        raise InputError(f"`sft_timebase` is {timebase_s:g}. Give whole seconds from {shortest:g} to {longest:g}.")


def parse_detectors(text: str) -> tuple[str, ...]:
    detectors = tuple(dict.fromkeys(text.upper().replace(" ", "").split(",")))
    if not set(detectors) <= set(DETECTORS):
        raise InputError(f"`detectors` is '{text}'. Choose from {','.join(DETECTORS)}.")
    return detectors


@dataclass(frozen=True, eq=False)
class Timestamps:
    """The SFTs of a data set, sorted by detector and then by time."""

    detectors: tuple[str, ...]
    detector_index: NDArray[np.int64]
    start_ns: NDArray[np.int64]
    timebase_s: float

    @classmethod
    def from_gps(cls, starts_gps: dict[str, NDArray], timebase_s: float) -> "Timestamps":
        """Build from each detector's SFT start times, in whole GPS seconds."""
        names = tuple(sorted(starts_gps))
        index = np.repeat(np.arange(len(names)), [len(starts_gps[name]) for name in names])
        start = np.concatenate([np.sort(starts_gps[name]) for name in names]).astype(np.int64)
        return cls(names, index, start * 10**9, timebase_s)

    def __len__(self) -> int:
        return len(self.start_ns)

    def take(self, keep: NDArray[np.bool_]) -> "Timestamps":
        """Return some of the SFTs, without any detector that has none left."""
        present, index = np.unique(self.detector_index[keep], return_inverse=True)
        return Timestamps(tuple(self.detectors[i] for i in present), index, self.start_ns[keep], self.timebase_s)

    @cached_property
    def by_detector(self) -> list[slice]:
        """Each detector's SFTs."""
        ends = np.searchsorted(self.detector_index, np.arange(len(self.detectors) + 1)).tolist()
        return list(starmap(slice, pairwise(ends)))

    @cached_property
    def first_gps(self) -> float:
        return int(self.start_ns.min()) / 10**9

    @cached_property
    def offset_s(self) -> NDArray[np.float64]:
        """Each SFT's start, counted from the first."""
        return (self.start_ns - self.start_ns.min()) / 1e9

    @cached_property
    def span_s(self) -> float:
        return float(self.offset_s.max()) + self.timebase_s

    @property
    def middle_gps(self) -> float:
        return self.first_gps + self.span_s / 2

    @property
    def is_days(self) -> bool:
        return self.span_s <= DAYS_S[1] + self.timebase_s

    def require_supported(self, statistic: str, spans_s: tuple[float, float]) -> None:
        """Refuse data outside the domain in which the search is tested."""
        if unknown := sorted(set(self.detectors) - set(DETECTORS)):
            raise InputError(f"`sft_files` holds data from {', '.join(unknown)}. Select only {', '.join(DETECTORS)}.")
        shortest, longest = TIMEBASE_LIMITS_S
        if not shortest <= self.timebase_s <= longest:
            raise InputError(
                f"`sft_files` holds SFTs of {self.timebase_s:g} s. Use SFTs of {shortest:g} to {longest:g} s."
            )
        shortest, longest = spans_s
        if not shortest - self.timebase_s <= self.span_s <= longest + self.timebase_s:
            raise InputError(
                f"`sft_files` spans {self.span_s:.0f} s from GPS {self.first_gps:.0f}, and the supported span "
                f"is {shortest:.0f} to {longest:.0f} s for {statistic}. "
                + ("Add more SFTs" if self.span_s < shortest else "Select part of it with `time_range`")
                + (", or use the default statistic." if ANY_SPAN_S[0] <= self.span_s <= ANY_SPAN_S[1] else ".")
            )
        if len(self) * self.timebase_s < MIN_DATA_S:
            raise InputError(
                f"`sft_files` holds only {len(self) * self.timebase_s:.0f} s of data. "
                f"Add SFTs, to at least {MIN_DATA_S:.0f} s."
            )


@dataclass(frozen=True, eq=False)
class DetectorStates:
    """LAL's ephemerides on a grid of times, in equatorial coordinates and light-seconds.

    A wave from unit vector n that reaches a detector at GPS time t passes the solar-system barycentre at
    t + position . n + clock + the Shapiro delay, which follows from `sun_s`.
    """

    detectors: tuple[str, ...]
    gps: NDArray[np.float64]  # (time,)
    position_s: NDArray[np.float64]  # (detector, time, 3)
    clock_s: NDArray[np.float64]  # (detector, time)
    tensor: NDArray[np.float64]  # (detector, time, 6): the response tensor's xx, yy, zz, xy, xz, yz
    sun_s: NDArray[np.float64]  # (detector, time, 3): from the Sun to the Earth

    def select(self, detectors: tuple[str, ...]) -> "DetectorStates":
        rows = [self.detectors.index(name) for name in detectors]
        tables = (self.position_s, self.clock_s, self.tensor, self.sun_s)
        return DetectorStates(detectors, self.gps, *(table[rows] for table in tables))

    def _spline(self, table: NDArray) -> CubicSpline:
        return CubicSpline(self.gps, table, axis=1)

    @cached_property
    def position_at(self) -> CubicSpline:
        """Call with GPS times; a second argument of 1 gives the velocity, as a fraction of c."""
        return self._spline(self.position_s)

    @cached_property
    def clock_at(self) -> CubicSpline:
        return self._spline(self.clock_s)

    @cached_property
    def tensor_at(self) -> CubicSpline:
        return self._spline(self.tensor)

    @cached_property
    def sun_at(self) -> CubicSpline:
        return self._spline(self.sun_s)
