"""The phase model, which is linear in five coordinates, and its metric.

A template is (nu, kx, ky, kz, f1dot). Its phase in cycles, at time t from the middle of the span, is

    nu t + k . r(t) + f1dot t^2 / 2

where k is the frequency times the unit vector to the source, and r is the detector's position less
its mean position and mean velocity. So nu is the frequency that the detector sees, on average.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.core.region import Band, Region, unit_vectors

NU, SKY, F1DOT = 0, slice(1, 4), 4
LEAKAGE_BINS = 8  # a tone leaves about 1% of its power farther than this from its SFT bin
ANTENNA_MISMATCH = 0.7  # power lost to the wrong antenna pattern, per square radian of sky offset


@dataclass(frozen=True, eq=False)
class Motion:
    states: DetectorStates
    timestamps: Timestamps
    ref_time_gps: float

    @property
    def lead_s(self) -> float:
        """From the reference time to the middle of the span."""
        return self.timestamps.middle_gps - self.ref_time_gps

    @cached_property
    def _grid_s(self) -> NDArray:
        span = self.timestamps.span_s
        return np.linspace(-span / 2, span / 2, round(span / 3600) + 1)

    @cached_property
    def _velocities(self) -> NDArray:
        return self.states.position_at(self.timestamps.middle_gps + self._grid_s, 1).reshape(-1, 3)

    @cached_property
    def mean_velocity(self) -> NDArray:
        return self._velocities.mean(0)

    @cached_property
    def mean_position_s(self) -> NDArray:
        return self.states.position_at(self.timestamps.middle_gps + self._grid_s).mean((0, 1))

    @cached_property
    def clock_rate(self) -> float:
        """How much faster than GPS the barycentre's clock runs: 3e-10, or a third of a cycle in 1e6 s at 1 kHz."""
        clock_s = self.states.clock_at(self.timestamps.middle_gps + self._grid_s).mean(0)
        return float(np.polyfit(self._grid_s, clock_s, 1)[0])

    @cached_property
    def source_frequency(self) -> NDArray:
        """The vector whose product with a template is the source's frequency at the reference time."""
        return np.array([1, *-self.mean_velocity, -self.lead_s])

    def templates(self, freq_hz: NDArray, alpha: NDArray, delta: NDArray, f1dot: NDArray) -> NDArray:
        """Convert sources to templates, along a new last axis."""
        direction = unit_vectors(alpha, delta)
        arriving_hz = freq_hz + f1dot * (self.lead_s + direction @ self.mean_position_s)
        k, rate = arriving_hz[..., None] * direction, self.rate(direction)
        return np.concatenate([(arriving_hz * rate)[..., None], k, (f1dot * rate**2)[..., None]], -1)

    def mean_hz(self, sources: NDArray) -> NDArray:
        """Return nu, the mean frequency at the detector, for rows that start with freq, alpha, delta and f1dot."""
        return self.templates(*sources[:, :4].T)[:, NU]

    def rate(self, direction: NDArray) -> NDArray:
        """Return the mean ratio of the frequency that the detector sees to that at the barycentre."""
        return 1 + self.clock_rate + direction @ self.mean_velocity

    def source_hz(self, seen_hz: NDArray, alpha: NDArray, delta: NDArray, f1dot: NDArray) -> NDArray:
        """Return the frequency at the reference time of sources whose template has nu = `seen_hz`."""
        direction = unit_vectors(alpha, delta)
        return seen_hz / self.rate(direction) - f1dot * (self.lead_s + direction @ self.mean_position_s)

    def basis(self, time_s: NDArray) -> NDArray:
        """Return the phase per unit of each coordinate, with shape (detector, *time, 5)."""
        position = self.states.position_at(self.timestamps.middle_gps + time_s)
        position -= self.mean_position_s + time_s[..., None] * self.mean_velocity
        time = np.broadcast_to(time_s[..., None], (*position.shape[:-1], 1))
        return np.concatenate([time, position, time**2 / 2], -1)

    def seen_hz(self, template: NDArray) -> tuple[float, float]:
        """Return the least and the greatest frequency of a template at the detectors."""
        freq_hz = np.gradient(self.basis(self._grid_s) @ template, self._grid_s, axis=1)
        return float(freq_hz.min()), float(freq_hz.max())

    def legendre(self, centre_s: NDArray, length_s: float) -> NDArray:
        """Expand `basis` over stretches in Legendre polynomials 0 to 3: (detector, stretch, order, 5)."""
        nodes, weights = np.polynomial.legendre.leggauss(6)
        projection = np.polynomial.legendre.legvander(nodes, 3).T * weights * (np.arange(4)[:, None] + 0.5)
        return projection @ self.basis(centre_s[:, None] + nodes * length_s / 2)

    def metric(self, stretches: int, coherent_detectors: bool, freq_hz: float) -> NDArray:
        """Return the 5 x 5 metric of a power sum over equal stretches of the span, ignoring gaps."""
        span = self.timestamps.span_s
        points = max(16, round(span / stretches / 2000))
        time = ((np.arange(stretches * points) + 0.5) / (stretches * points) - 0.5) * span
        phase = 2 * np.pi * self.basis(time.reshape(stretches, points))
        phase -= phase.mean((0, 2) if coherent_detectors else 2, keepdims=True)
        flat = phase.reshape(-1, 5)
        return flat.T @ flat / len(flat) + np.diag([0, 1, 1, 1, 0]) * ANTENNA_MISMATCH / freq_hz**2

    def sweep(self, region: Region) -> "Sweep":
        """Find how far from its source frequency a signal from the region can appear."""
        alpha, delta = np.meshgrid(np.linspace(*region.alpha_rad, 129), np.linspace(*region.delta_rad, 65))
        velocities = self._velocities.T.astype(np.float32)
        shifts = [row @ velocities for row in unit_vectors(alpha, delta).astype(np.float32)]
        drifts = np.outer(region.f1dot_hz_s, self.lead_s + self._grid_s[[0, -1]])
        doppler = float(min(map(np.min, shifts))), float(max(map(np.max, shifts)))
        return Sweep(doppler, (float(drifts.min()), float(drifts.max())), self.timestamps.timebase_s)


@dataclass(frozen=True)
class Sweep:
    """The least and greatest Doppler factor and spin-down drift of a search."""

    doppler: tuple[float, float]
    drift_hz: tuple[float, float]
    timebase_s: float

    def reach(self, band: Band) -> Band:
        """Return the frequencies at the detector that a band's signals can have."""
        return Band(*(band[i] * (1 + self.doppler[i]) + self.drift_hz[i] for i in (0, 1)))

    def with_leakage(self, seen: Band) -> range:
        """Return the SFT bins that hold tones of those frequencies."""
        low, high = (round(edge * self.timebase_s) for edge in seen)
        return range(low - LEAKAGE_BINS, high + LEAKAGE_BINS + 1)

    def bins(self, band: Band) -> range:
        return self.with_leakage(self.reach(band))


def minimised(metric: NDArray, free: list[int]) -> tuple[NDArray, NDArray]:
    """Let the `free` coordinates take up what they can of an offset.

    Returns the metric of what is left, and the matrix that sets those coordinates of an offset to do so.
    """
    scale = np.sqrt(np.diag(metric))  # the coordinates differ by ten orders of magnitude
    unit = metric / np.outer(scale, scale)
    complete = np.eye(len(metric))
    complete[free] -= np.linalg.solve(unit[np.ix_(free, free)], unit[free]) * scale / scale[free, None]
    return complete.T @ metric @ complete, complete


def whitening(metric: NDArray) -> NDArray:
    """Return W such that an offset x has mismatch |x @ W|^2."""
    return np.linalg.cholesky(metric)
