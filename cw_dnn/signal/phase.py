"""The phase of an isolated neutron star at the detectors.

A source has named parameters, such as `alpha`. Its phase is nearly linear in another set of numbers, its coordinates:
the frequency f in the middle of the span, the wave vector k = f n towards the source, and f1dot. Searches lay their
lattices in the coordinates, where the metric is constant (Prix & Itoh, Class. Quantum Grav. 22, S1003), and real
sources are on the sphere |k| = f.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.jit import compiled
from cw_dnn.core.observation import DetectorStates
from cw_dnn.core.region import Region, unit_vectors
from cw_dnn.geometry.antenna import angles
from cw_dnn.geometry.frame import AU_S, SHAPIRO_S, SOLAR_DISC

FREQ, SKY, SPIN = 0, slice(1, 4), slice(4, None)  # among the coordinates
_BISECTIONS, _EDGE_STEPS = 40, 3
_ON_EDGE = 1e-8  # radians

Doppler = NDArray[np.void]  # records whose fields are a phase model's `names`


class Track(NamedTuple):
    """Where the detectors are at some times, which are counted from the middle of the span."""

    time_s: NDArray[np.float64]  # (time,)
    clock_s: NDArray[np.float64]  # (time,): the barycentre's clock, less GPS
    clock_rate: NDArray[np.float64]
    position_s: NDArray[np.float64]  # (time, 3)
    velocity: NDArray[np.float64]  # (time, 3), as a fraction of c
    sun_s: NDArray[np.float64]  # (time, 3)
    tensor: NDArray[np.float64]  # (time, 6)


@compiled
def _onto_spheres(start: NDArray, variance: NDArray, radius: NDArray) -> NDArray:
    """Return the nearest point of each one's sphere, for errors along the axes of which the last and largest is 1.

    It is start / (1 + m variance), for the Lagrange multiplier m that puts it on the sphere.
    """
    low, high = np.full(len(start), 1e-11), np.full(len(start), 1e7)  # of 1 + m
    moved, start = np.empty((3, len(start))), start.T.copy()
    for _ in range(_BISECTIONS):
        for point in range(len(low)):  # innermost, so that it runs in vectors
            middle, square = np.sqrt(low[point] * high[point]), 0.0
            for axis in range(3):
                moved[axis, point] = start[axis, point] / (1 - variance[axis] + middle * variance[axis])
                square += moved[axis, point] ** 2
            outside = square > radius[point] ** 2
            low[point], high[point] = middle if outside else low[point], high[point] if outside else middle
    return moved.T


@dataclass(frozen=True, eq=False)
class IsolatedStar:
    """Arrays of coordinates are (source, coordinate), and phases are in cycles."""

    states: DetectorStates
    middle_gps: float
    ref_time_gps: float
    region: Region

    names = ("freq", "alpha", "delta", "f1dot")

    @property
    def lead_s(self) -> float:
        """From the reference time to the middle of the span."""
        return self.middle_gps - self.ref_time_gps

    @property
    def spin_limits(self) -> NDArray[np.float64]:
        """The range searched in each of the `SPIN` coordinates, as rows."""
        return np.array([self.region.f1dot_hz_s])

    @property
    def to_ref_time(self) -> NDArray[np.float64]:
        """The vector whose product with coordinates is the frequency at the reference time."""
        return np.array([1, 0, 0, 0, -self.lead_s])

    def track(self, detector: NDArray[np.int64], time_s: NDArray) -> Track:
        states, gps = self.states, self.middle_gps + time_s
        own = detector, np.arange(len(gps))
        return Track(
            time_s,
            states.clock_at(gps)[own],
            states.clock_at(gps, 1)[own],
            states.position_at(gps)[own],
            states.position_at(gps, 1)[own],
            states.sun_at(gps)[own],
            states.tensor_at(gps)[own],
        )

    def named(self, rows: NDArray) -> Doppler:
        """Give names to the columns of (source, parameter)."""
        return np.rec.fromarrays(np.transpose(rows), names=self.names)  # type: ignore[call-overload]

    def coordinates(self, doppler: Doppler) -> NDArray[np.float64]:
        freq_hz = doppler["freq"] + doppler["f1dot"] * self.lead_s
        wave_vector = freq_hz[:, None] * unit_vectors(doppler["alpha"], doppler["delta"])
        return np.column_stack([freq_hz, wave_vector, doppler["f1dot"]])

    def doppler(self, coordinates: NDArray) -> Doppler:
        alpha, delta = angles(coordinates[:, SKY])
        columns = coordinates @ self.to_ref_time, alpha % (2 * np.pi), delta, coordinates[:, 4]
        return self.named(np.column_stack(columns))

    def jacobian(self, doppler: Doppler) -> NDArray[np.float64]:
        """Return the derivatives of the coordinates, as (source, coordinate, parameter)."""
        at = self.coordinates(doppler)
        alpha, delta = doppler["alpha"], doppler["delta"]
        by_freq = at / at[:, [FREQ]] * [1, 1, 1, 1, 0]
        by_alpha, by_delta = np.zeros((2, *at.shape))
        by_alpha[:, SKY] = np.cross([0, 0, 1], at[:, SKY])
        by_delta[:, SKY] = at[:, [FREQ]] * unit_vectors(alpha, delta + np.pi / 2)
        return np.stack([by_freq, by_alpha, by_delta, by_freq * self.lead_s + [0, 0, 0, 0, 1]], -1)

    def basis(self, track: Track) -> tuple[NDArray, NDArray]:
        """Return the phase and the frequency for a unit of each coordinate, each as (time, coordinate)."""
        time_s, rate = track.time_s + track.clock_s, 1 + track.clock_rate
        return (
            np.column_stack([time_s, track.position_s, time_s**2 / 2]),
            np.column_stack([rate, track.velocity, time_s * rate]),
        )

    def terms(self, track: Track) -> tuple[NDArray, NDArray]:
        """Extend the `basis` to a sum that is exact but for the Shapiro delay. See `coefficients`."""
        phase, frequency = self.basis(track)
        time_s = phase[:, [FREQ]]
        return (
            np.column_stack([phase, time_s * track.position_s, track.clock_s]),
            np.column_stack([frequency, track.position_s + time_s * track.velocity, track.clock_rate]),
        )

    def coefficients(self, coordinates: NDArray, heterodyne_hz: float) -> NDArray[np.float64]:
        """Return what multiplies the `terms`, for the phase less that of the heterodyne."""
        spin_vector = coordinates[:, SKY] * (coordinates[:, [4]] / coordinates[:, [FREQ]])
        coefficients = np.column_stack([coordinates, spin_vector, np.full(len(coordinates), heterodyne_hz)])
        coefficients[:, FREQ] -= heterodyne_hz
        return coefficients

    def phase(self, source: NDArray, track: Track, heterodyne_hz: float) -> NDArray[np.float64]:
        """Return the exact phase for one source's coordinates, less that of the heterodyne."""
        freq_hz, f1dot = source[FREQ], source[4]
        direction = source[SKY] / np.linalg.norm(source[SKY])
        distance_s = np.linalg.norm(track.sun_s, axis=1)
        closeness_s = np.maximum(distance_s + track.sun_s @ direction, distance_s * SOLAR_DISC)
        delay_s = track.position_s @ direction + track.clock_s + SHAPIRO_S * np.log(closeness_s / AU_S)
        return (freq_hz - heterodyne_hz) * track.time_s + freq_hz * delay_s + f1dot * (track.time_s + delay_s) ** 2 / 2

    def within_sky(self, direction: NDArray) -> NDArray[np.float64]:
        """Return unit vectors, with those outside the region moved to its edge."""
        alpha, delta = angles(direction)
        middle = np.mean(self.region.alpha_rad)
        alpha = np.clip(middle + (alpha - middle + np.pi) % (2 * np.pi) - np.pi, *self.region.alpha_rad)
        return unit_vectors(alpha, np.clip(delta, *self.region.delta_rad))

    def _along_edge(self, direction: NDArray, whitening: NDArray, target: NDArray) -> NDArray[np.float64]:
        """Bring directions inside the region, to the places on its edge that are nearest to a target in some metric."""
        if self.region.is_all_sky:
            return direction / np.linalg.norm(direction, axis=1, keepdims=True)
        inside = self.within_sky(direction)
        outside = np.flatnonzero(np.linalg.norm(inside - direction, axis=1) > _ON_EDGE)
        at_meridian = np.abs(inside[outside, 2] - direction[outside, 2]) < _ON_EDGE
        for _ in range(_EDGE_STEPS if len(outside) else 0):
            alpha, delta = angles(inside[outside])
            north, east = unit_vectors(alpha, delta + np.pi / 2), unit_vectors(alpha + np.pi / 2, 0 * delta)
            tangent = np.where(at_meridian[:, None], north, east)
            along, away = tangent @ whitening, (target - inside)[outside] @ whitening
            step = np.clip((along * away).sum(1) / (along * along).sum(1), -0.3, 0.3)
            alpha += step * ~at_meridian / np.maximum(np.cos(delta), 0.3)
            inside[outside] = self.within_sky(unit_vectors(alpha, delta + step * at_meridian))
        return inside

    def nearest_source(self, coordinates: NDArray, covariance: NDArray) -> NDArray[np.float64]:
        """Move points onto the region's part of the sphere, in the direction in which their errors are largest."""
        variance, axes = np.linalg.eigh(covariance[SKY, SKY])
        variance = np.maximum(variance, 1e-14 * variance[-1] + 1e-100)
        start, radius = coordinates[:, SKY] @ axes, coordinates[:, FREQ]
        start[:, -1] += np.copysign(1e-9 * radius, start[:, -1])
        moved = _onto_spheres(start, variance / variance[-1], radius.copy())
        direction = self._along_edge(
            moved @ axes.T / radius[:, None], axes / np.sqrt(variance), start @ axes.T / radius[:, None]
        )
        wave_vector = radius[:, None] * direction
        shift = (wave_vector - coordinates[:, SKY]) @ axes
        nearest = coordinates + (shift / variance) @ axes.T @ covariance[SKY]
        nearest[:, SKY] = wave_vector
        return nearest
