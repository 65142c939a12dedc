"""The barycentre's time for one direction, cut into the paper's segments."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from cw_dnn.data.records import Doppler
from cw_dnn.data.region import unit_vectors
from cw_dnn.papers.yamamoto2022.skygrid import Point
from cw_dnn.signal.antenna import pattern_basis
from cw_dnn.signal.phase import IsolatedStar

SEGMENT_S = 2048.0
BIN_HZ = 1 / SEGMENT_S
TUKEY = 0.125  # the share of a segment that its window tapers
WINDOW_POWER = 1 - 5 * TUKEY / 8
LENGTH = 8192  # segments in a vector
STRETCH = 512  # segments that are resampled together


@dataclass(frozen=True, eq=False)
class Frame:
    """Segments lie evenly about the middle of the span, from which all times here are counted."""

    model: IsolatedStar
    point: Point

    @cached_property
    def direction(self) -> NDArray[np.float64]:
        return unit_vectors(*self.point[:2])

    @cached_property
    def marks_s(self) -> NDArray[np.float64]:
        """The barycentre's time at the segments' edges and middles, in turn."""
        return np.arange(-LENGTH, LENGTH + 1) * SEGMENT_S / 2

    @property
    def time_s(self) -> NDArray[np.float64]:
        return self.marks_s[1::2]

    @property
    def _detectors(self) -> range:
        return range(len(self.model.timestamps.detectors))

    @property
    def _node_s(self) -> NDArray[np.float64]:
        return self.model.states.gps - self.model.timestamps.middle_gps

    @cached_property
    def detector_s(self) -> NDArray[np.float64]:
        """(detector, mark): the time at each detector. Beyond the ephemerides' table, the delay stays as it ends."""
        nodes = (self.model.positions(np.full(len(self._node_s), index), self._node_s) for index in self._detectors)
        delays_s = (each.delay_s(self.direction) for each in nodes)
        splines = (CubicSpline(self._node_s + delay_s, delay_s) for delay_s in delays_s)
        return self.marks_s - np.array([spline(np.clip(self.marks_s, *spline.x[[0, -1]])) for spline in splines])

    @cached_property
    def _gps(self) -> NDArray[np.float64]:
        return np.clip(self.model.timestamps.middle_gps + self.detector_s[0, 1::2], *self.model.states.gps[[0, -1]])

    @cached_property
    def position_s(self) -> NDArray[np.float64]:
        """(detector, segment, 3)."""
        return self.model.states.position_at(self._gps)

    @cached_property
    def pattern(self) -> NDArray[np.float64]:
        """(detector, 2, segment): the antenna functions a and b."""
        return pattern_basis(*np.array(self.point[:2])) @ self.model.states.tensor_at(self._gps).transpose(0, 2, 1)

    def variance(self, weight: NDArray) -> NDArray[np.float64]:
        """Return (detector, segment): the noise power in a vector, given each SFT's weight."""
        timestamps, rows = self.model.timestamps, []
        for index, time_s in enumerate(self.detector_s[:, ::2] + timestamps.span_s / 2):
            own = timestamps.detector_index == index
            ends_s = timestamps.offset_s[own, None] + [0, timestamps.timebase_s]
            total = np.cumsum(weight[own, None] * [0, timestamps.timebase_s])
            rows.append(np.diff(np.interp(time_s, ends_s.ravel(), total)))
        return np.maximum(rows, 0) * WINDOW_POWER / SEGMENT_S


def residual_cycles(frame: Frame, point: Point, sources: Doppler, vector_hz: float) -> NDArray[np.float64]:
    """Return (source, segment): the phase left in the first detector's vector. Frequencies hold at mid-span."""
    offset = unit_vectors(sources["alpha"], sources["delta"]) - unit_vectors(point.alpha_rad, point.delta_rad)
    freq_hz, f1dot, time_s = sources["freq"][:, None], sources["f1dot"][:, None], frame.time_s
    spin = freq_hz - vector_hz + (f1dot - point.f1dot_hz_s) * time_s / 2
    return spin * time_s + (freq_hz + f1dot * time_s) * (offset @ frame.position_s[0].T)
