"""The barycentre's time for one direction, cut into doublefft's segments."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.core.region import unit_vectors
from cw_dnn.geometry.antenna import pattern_basis
from cw_dnn.geometry.skygrid import Point

SEGMENT_S = 2048.0
BIN_HZ = 1 / SEGMENT_S
TUKEY = 0.125  # the share of a segment that its window tapers
WINDOW_POWER = 1 - 5 * TUKEY / 8
STRETCH = 512  # segments that the track layer takes coherently
SHAPIRO_S = 9.852e-6  # 2 G M / c^3 for the Sun
AU_S = 499.005
SOLAR_DISC = 1.1e-5  # 1 - cos of the Sun's angular radius, where the delay stops growing


def segment_count(span_s: float) -> int:
    """Return the segments in the fewest whole stretches that hold all but a few SFTs of a span."""
    return STRETCH * math.ceil((span_s - 4 * SEGMENT_S) / (STRETCH * SEGMENT_S))


def delays(states: DetectorStates, direction: NDArray) -> NDArray[np.float64]:
    """Return (detector, time): the barycentre's time less GPS time, on the states' own grid."""
    distance = np.sqrt(np.einsum("dtc,dtc->dt", states.sun_s, states.sun_s))
    closeness = np.maximum(distance + states.sun_s @ direction, distance * SOLAR_DISC)
    return states.position_s @ direction + states.clock_s + SHAPIRO_S * np.log(closeness / AU_S)


@dataclass(frozen=True, eq=False)
class Frame:
    """Segments lie evenly about the middle of the span, from which all times here are counted."""

    states: DetectorStates
    timestamps: Timestamps
    point: Point
    segments: int

    @cached_property
    def direction(self) -> NDArray[np.float64]:
        return unit_vectors(*np.array(self.point[:2]))

    @cached_property
    def marks_s(self) -> NDArray[np.float64]:
        """The barycentre's time at the segments' edges and middles, in turn."""
        return np.arange(-self.segments, self.segments + 1) * SEGMENT_S / 2

    @property
    def time_s(self) -> NDArray[np.float64]:
        return self.marks_s[1::2]

    @cached_property
    def detector_s(self) -> NDArray[np.float64]:
        """(detector, mark): the time at each detector. Beyond the ephemerides' table, the delay stays as it ends."""
        node_s = self.states.gps - self.timestamps.middle_gps
        splines = (CubicSpline(node_s + delay_s, delay_s) for delay_s in delays(self.states, self.direction))
        return self.marks_s - np.array([spline(np.clip(self.marks_s, *spline.x[[0, -1]])) for spline in splines])

    @cached_property
    def _gps(self) -> NDArray[np.float64]:
        return np.clip(self.timestamps.middle_gps + self.detector_s[0, 1::2], *self.states.gps[[0, -1]])

    @cached_property
    def position_s(self) -> NDArray[np.float64]:
        """(detector, segment, 3)."""
        return self.states.position_at(self._gps)

    @cached_property
    def pattern(self) -> NDArray[np.float64]:
        """(detector, 2, segment): the antenna functions a and b."""
        return pattern_basis(*np.array(self.point[:2])) @ self.states.tensor_at(self._gps).transpose(0, 2, 1)

    def variance(self, weight: NDArray) -> NDArray[np.float64]:
        """Return (detector, segment): the noise power in a vector, given each SFT's weight."""
        timestamps, rows = self.timestamps, []
        for index, time_s in enumerate(self.detector_s[:, ::2] + timestamps.span_s / 2):
            own = timestamps.detector_index == index
            ends_s = timestamps.offset_s[own, None] + [0, timestamps.timebase_s]
            total = np.cumsum(weight[own, None] * [0, timestamps.timebase_s])
            rows.append(np.diff(np.interp(time_s, ends_s.ravel(), total)))
        return np.maximum(rows, 0) * WINDOW_POWER / SEGMENT_S


def residual_cycles(
    time_s: NDArray, position_s: NDArray, point: Point, sources: NDArray, vector_hz: NDArray
) -> NDArray:
    """Return (source, time): the phase that is left in a grid point's vectors at those frequencies.

    `position_s` is (time, 3). Rows of `sources` are (freq, alpha, delta, f1dot), in the middle of the span.
    """
    offset = unit_vectors(sources[:, 1], sources[:, 2]) - unit_vectors(*np.array(point[:2]))
    freq_hz, f1dot = sources[:, :1], sources[:, 3:]
    spin = freq_hz - vector_hz[:, None] + (f1dot - point.f1dot_hz_s) * time_s / 2
    return spin * time_s + (freq_hz + f1dot * time_s) * (offset @ position_s.T)
