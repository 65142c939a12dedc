"""The phase of a pulsar with a timing solution.

Beside its place, frequency and spin-down, all that the solution holds is a known delay: its orbit, its further
spin-downs and glitches, its proper motion and its scale of time. That goes into the barycentre's clock.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline, make_interp_spline

from cw_dnn.data.records import Doppler
from cw_dnn.data.region import unit_vectors
from cw_dnn.signal.phase import IsolatedStar, Motion, Positions


class TimingTable(NamedTuple):
    """A solution's gravitational-wave phase at the detectors, in cycles from the reference time."""

    gps: NDArray[np.float64]  # (time,)
    smooth: NDArray[np.float64]  # (detector, time)
    glitches: NDArray[np.float64]  # (detector, time): the rest, which may have steps
    freq_hz: float  # at the reference time, in the barycentre's time
    f1dot_hz_s: float
    is_binary: bool
    digest: str


@dataclass(frozen=True, eq=False)
class TimedPulsar(IsolatedStar):
    table: TimingTable

    @property
    def identity(self) -> str:
        return self.table.digest

    @cached_property
    def _delays(self) -> tuple[CubicSpline, CubicSpline]:
        """Return splines over GPS time of the delay that gives the solution's phase: its smooth part, and the rest."""
        table, count = self.table, len(self.timestamps.detectors)
        at = super().positions(
            np.arange(count).repeat(len(table.gps)), np.tile(table.gps - self.timestamps.middle_gps, count)
        )
        direction = unit_vectors(self.region.alpha_rad[0], self.region.delta_rad[0])
        plain_s = (at.time_s + self.lead_s + at.delay_s(direction)).reshape(count, -1)

        def own_time_s(cycles: NDArray) -> NDArray:
            return 2 * cycles / (table.freq_hz + np.sqrt(table.freq_hz**2 + 2 * table.f1dot_hz_s * cycles))

        smooth_s, whole_s = own_time_s(table.smooth), own_time_s(table.smooth + table.glitches)
        return CubicSpline(table.gps, smooth_s - plain_s, 1), make_interp_spline(
            table.gps, whole_s - smooth_s, 1, axis=1
        )

    def _extra_s(self, detector: NDArray[np.int64], gps: NDArray, derivative: int = 0) -> NDArray[np.float64]:
        smooth, glitches = self._delays
        return (smooth(gps, derivative) + glitches(gps, derivative))[detector, np.arange(len(gps))]

    def own_delay_s(self, source: Doppler, detector: NDArray[np.int64], gps: NDArray) -> NDArray[np.float64]:
        return self._extra_s(detector, gps)

    def positions(self, detector: NDArray[np.int64], time_s: NDArray) -> Positions:
        at, gps = super().positions(detector, time_s), self.timestamps.middle_gps + time_s
        delay_s, rate = (self._extra_s(detector, gps, derivative) for derivative in (0, 1))
        return at._replace(clock_s=at.clock_s + delay_s, clock_rate=at.clock_rate + rate)

    @cached_property
    def motion(self) -> Motion:
        (smooth, glitches), gps = self._delays, self.table.gps
        rate = smooth(gps, 1) + glitches(gps, 1)
        return Motion(
            (float(rate.min()), float(rate.max())), float(np.abs(smooth(gps, 2)).max()) * self.table.is_binary
        )
