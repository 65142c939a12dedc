"""What is known of a source beforehand, other than its place: its age, its orbit, or how long it lasts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]

YEAR_S = 365.25 * 86400
WINDOWS = ("rect", "exp")
_SLOWEST = 6.0  # the spin-down age of a star with a braking index of 7, over its real age
_DECAY_TIMES = 3.0  # after which LAL ends an exponential transient


class Remnant(NamedTuple):
    """A young star, whose age bounds its spin-down (Wette et al., Class. Quantum Grav. 25, 235011)."""

    age_s: float
    braking_index: Range

    def f1dot(self, freq_hz: Any) -> tuple[Any, Any]:
        return -freq_hz / self.age_s, -freq_hz / (_SLOWEST * self.age_s)

    def f2dot(self, freq_hz: Any, f1dot: Any) -> tuple[Any, Any]:
        low, high = self.braking_index
        return low * f1dot**2 / freq_hz, high * f1dot**2 / freq_hz


class Orbit(NamedTuple):
    """The ascending node is where the mean anomaly is minus `argp_rad`, as in LAL's cross-correlation search."""

    asini_s: Range
    period_s: Range
    tasc_gps: Range
    eccentricity: float = 0.0
    argp_rad: float = 0.0

    @property
    def ranges(self) -> list[Range]:
        return [self.asini_s, self.period_s, self.tasc_gps, (self.eccentricity,) * 2, (self.argp_rad,) * 2]

    @property
    def speed(self) -> float:
        """The greatest along the line of sight, as a fraction of c."""
        circular = 2 * math.pi * self.asini_s[1] / self.period_s[0]
        return circular * math.sqrt((1 + self.eccentricity) / (1 - self.eccentricity))

    @property
    def acceleration(self) -> float:
        """The same, in 1/s."""
        return self.asini_s[1] * (2 * math.pi / self.period_s[0] / (1 - self.eccentricity)) ** 2


def periapsis_gps(source: Mapping[str, Any]) -> Any:
    return source["orbitTasc"] + source["orbitPeriod"] * source["orbitArgp"] / (2 * np.pi)


class Transient(NamedTuple):
    """A signal that is on for a time (Prix, Giampanis & Messenger, Phys. Rev. D 84, 023007)."""

    start_gps: Range
    duration_s: Range  # for an exponential window, the time in which the amplitude falls by e
    window: str = WINDOWS[0]

    @property
    def extent(self) -> float:
        """For how many durations it lasts."""
        return 1.0 if self.window == "rect" else _DECAY_TIMES

    def envelope(self, durations: NDArray) -> NDArray:
        """Return the amplitude at some times, which are counted from the start in durations."""
        is_on = (durations >= 0) & (durations < self.extent)
        return is_on * (1.0 if self.window == "rect" else np.exp(-durations.clip(0, self.extent)))
