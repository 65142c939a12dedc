"""The phase of an isolated neutron star at the detectors.

A source has named parameters, such as `alpha`. Its phase is nearly linear in another set of numbers, its coordinates:
the frequency f in the middle of the span, the wave vector k = f n towards the source, and f1dot. Searches lay their
lattices in the coordinates, where the metric is constant (Prix & Itoh, Class. Quantum Grav. 22, S1003), and real
sources are on the sphere |k| = f.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.records import DOPPLER, Doppler, records
from cw_dnn.data.region import Region, unit_vectors
from cw_dnn.signal.antenna import angles
from cw_dnn.signal.projection import onto_sky, times

FREQ, SKY, F1DOT, SPIN = 0, slice(1, 4), 4, slice(4, None)  # among the coordinates
_ABOUT_POLE = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 0]])  # gives a vector's derivative by right ascension
_SHAPIRO_S = 9.852e-6  # 2 G M / c^3 for the Sun
_AU_S = 499.005
_SOLAR_DISC = 1.1e-5  # 1 - cos of the Sun's angular radius, where the Shapiro delay stops growing


class Positions(NamedTuple):
    """Where the detectors are at some times, which are counted from the middle of the span."""

    time_s: NDArray[np.float64]  # (time,)
    clock_s: NDArray[np.float64]  # (time,): the barycentre's clock, less GPS
    clock_rate: NDArray[np.float64]
    position_s: NDArray[np.float64]  # (time, 3)
    velocity: NDArray[np.float64]  # (time, 3), as a fraction of c
    sun_s: NDArray[np.float64]  # (time, 3)
    tensor: NDArray[np.float64]  # (time, 6)

    def shapiro_s(self, direction: NDArray) -> NDArray[np.float64]:
        """Return (..., time), for unit vectors along a last axis."""
        distance_s = np.linalg.norm(self.sun_s, axis=1)
        return _SHAPIRO_S * np.log(np.maximum(distance_s + direction @ self.sun_s.T, distance_s * _SOLAR_DISC) / _AU_S)

    def delay_s(self, direction: NDArray) -> NDArray[np.float64]:
        """Return how much later a wave passes the barycentre, by its clock, than the detector."""
        return direction @ self.position_s.T + self.clock_s + self.shapiro_s(direction)


@dataclass(frozen=True, eq=False)
class IsolatedStar:
    """Arrays of coordinates are (source, coordinate), and phases are in cycles."""

    states: DetectorStates
    timestamps: Timestamps
    ref_time_gps: float
    region: Region

    @property
    def lead_s(self) -> float:
        """From the reference time to the middle of the span."""
        return self.timestamps.middle_gps - self.ref_time_gps

    @property
    def spin_limits(self) -> NDArray[np.float64]:
        """The range searched in each of the `SPIN` coordinates, as rows."""
        return np.array([self.region.f1dot_hz_s])

    @property
    def to_ref_time(self) -> NDArray[np.float64]:
        """The vector whose product with coordinates is the frequency at the reference time."""
        return np.array([1, 0, 0, 0, -self.lead_s])

    def positions(self, detector: NDArray[np.int64], time_s: NDArray) -> Positions:
        states, gps = self.states, self.timestamps.middle_gps + time_s
        own = detector, np.arange(len(gps))
        return Positions(
            time_s,
            states.clock_at(gps)[own],
            states.clock_at(gps, 1)[own],
            states.position_at(gps)[own],
            states.position_at(gps, 1)[own],
            states.sun_at(gps)[own],
            states.tensor_at(gps)[own],
        )

    @cached_property
    def hourly(self) -> Positions:
        """Every detector's, over the whole span."""
        span_s, count = self.timestamps.span_s, len(self.timestamps.detectors)
        time_s = np.linspace(-span_s / 2, span_s / 2, round(span_s / 3600) + 1)
        return self.positions(np.arange(count).repeat(len(time_s)), np.tile(time_s, count))

    @cached_property
    def to_mean_hz(self) -> NDArray[np.float64]:
        """The vector whose product with coordinates is the mean frequency at the detectors."""
        return self.basis(self.hourly)[1].mean(0)

    def mean_hz(self, doppler: Doppler) -> NDArray[np.float64]:
        """Unlike the source's own frequency, this is the same for all that look alike over a few days."""
        return self.coordinates(doppler) @ self.to_mean_hz

    def coordinates(self, doppler: Doppler) -> NDArray[np.float64]:
        freq_hz = doppler["freq"] + doppler["f1dot"] * self.lead_s
        wave_vector = freq_hz[:, None] * unit_vectors(doppler["alpha"], doppler["delta"])
        return np.column_stack([freq_hz, wave_vector, doppler["f1dot"]])

    def doppler(self, coordinates: NDArray) -> Doppler:
        alpha, delta = angles(coordinates[:, SKY])
        freq_hz = coordinates @ self.to_ref_time
        return records(freq=freq_hz, alpha=alpha % (2 * np.pi), delta=delta, f1dot=coordinates[:, F1DOT])

    @cached_property
    def _ranges(self) -> NDArray[np.float64]:
        region = self.region
        return np.r_[np.inf, np.ptp(region.alpha_rad), np.ptp(np.sin(region.delta_rad)), np.ptp(region.f1dot_hz_s)]

    def prior_widths(self, doppler: Doppler) -> NDArray[np.float64]:
        """Return (source, parameter): the range of each, for an even spread over the region. The frequency has none."""
        widths = np.tile(self._ranges, (len(doppler), 1))
        widths[:, DOPPLER.index("delta")] /= np.maximum(np.cos(doppler["delta"]), 1e-3)
        return widths

    def jacobian(self, doppler: Doppler) -> NDArray[np.float64]:
        """Return the derivatives of the coordinates, as (source, coordinate, parameter)."""
        place = self.coordinates(doppler)
        alpha, delta = doppler["alpha"], doppler["delta"]
        by_freq = place / place[:, [FREQ]] * [1, 1, 1, 1, 0]
        by_alpha, by_delta = np.zeros((2, *place.shape))
        by_alpha[:, SKY] = place[:, SKY] @ _ABOUT_POLE
        by_delta[:, SKY] = place[:, [FREQ]] * unit_vectors(alpha, delta + np.pi / 2)
        return np.stack([by_freq, by_alpha, by_delta, by_freq * self.lead_s + [0, 0, 0, 0, 1]], -1)

    def basis(self, at: Positions) -> tuple[NDArray, NDArray]:
        """Return the phase and the frequency for a unit of each coordinate, each as (time, coordinate)."""
        time_s, rate = at.time_s + at.clock_s, 1 + at.clock_rate
        return (
            np.column_stack([time_s, at.position_s, time_s**2 / 2]),
            np.column_stack([rate, at.velocity, time_s * rate]),
        )

    def terms(self, at: Positions) -> tuple[NDArray, NDArray]:
        """Extend the `basis` to a sum that is exact but for the Shapiro delay. See `coefficients`."""
        phase, frequency = self.basis(at)
        time_s = phase[:, [FREQ]]
        return (
            np.column_stack([phase, time_s * at.position_s, at.clock_s]),
            np.column_stack([frequency, at.position_s + time_s * at.velocity, at.clock_rate]),
        )

    def coefficients(self, coordinates: NDArray, heterodyne_hz: float) -> NDArray[np.float64]:
        """Return what multiplies the `terms`, for the phase less that of the heterodyne."""
        coefficients = np.full((len(coordinates), coordinates.shape[1] + 4), heterodyne_hz, float)
        coefficients[:, :-4] = coordinates
        coefficients[:, -4:-1] = coordinates[:, SKY] * (coordinates[:, F1DOT] / coordinates[:, FREQ])[:, None]
        coefficients[:, FREQ] -= heterodyne_hz
        return coefficients

    def phase(self, coordinates: NDArray, at: Positions, heterodyne_hz: float) -> NDArray[np.float64]:
        """Return (..., time): the exact phase, less that of the heterodyne."""
        freq_hz, f1dot = coordinates[..., [FREQ]], coordinates[..., [F1DOT]]
        delay_s = at.delay_s(coordinates[..., SKY] / np.linalg.norm(coordinates[..., SKY], axis=-1, keepdims=True))
        return (freq_hz - heterodyne_hz) * at.time_s + freq_hz * delay_s + f1dot * (at.time_s + delay_s) ** 2 / 2

    def on_sphere(self, coordinates: NDArray, covariance: NDArray) -> NDArray[np.float64]:
        """Move points onto the region's sky, in the directions in which their errors are largest.

        The covariance is each point's own, or one for all.
        """
        wave_vector, pull = onto_sky(self.region, coordinates[:, SKY], coordinates[:, FREQ], covariance[..., SKY, SKY])
        nearest = coordinates + times(pull, covariance[..., SKY, :])
        nearest[:, SKY] = wave_vector
        return nearest

    def nearest_source(self, coordinates: NDArray, covariance: NDArray) -> NDArray[np.float64]:
        """Like `on_sphere`, for (point, coordinate, coordinate), and within the range of spin-down too."""
        nearest = self.on_sphere(coordinates, covariance)
        f1dot = np.clip(nearest[:, F1DOT], *self.region.f1dot_hz_s)
        if (held := f1dot != nearest[:, F1DOT]).any():
            with_f1dot = covariance[held, F1DOT]
            slope = with_f1dot / with_f1dot[:, [F1DOT]]
            moved = coordinates[held] + slope * (f1dot - coordinates[:, F1DOT])[held, None]
            nearest[held] = self.on_sphere(moved, covariance[held] - slope[:, :, None] * with_f1dot[:, None])
        nearest[:, F1DOT] = f1dot
        return nearest
