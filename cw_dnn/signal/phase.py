"""The phase of an isolated neutron star at the detectors.

A source has named parameters, such as `alpha`. Its phase is nearly linear in another set of numbers, its coordinates:
the frequency f in the middle of the span, the wave vector k = f n towards the source, and the spin-downs. Searches lay
their lattices in the coordinates, where the metric is constant (Prix & Itoh, Class. Quantum Grav. 22, S1003), and real
sources are on the sphere |k| = f.

Another phase model is a subclass. It may add coordinates, as `binary` does, or only a delay, as `pulsar` does.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.data.records import TRANSIENT, Doppler, records
from cw_dnn.data.region import Band, Region, unit_vectors
from cw_dnn.data.targets import Range
from cw_dnn.signal.antenna import angles
from cw_dnn.signal.projection import onto_sky, times

FREQ, SKY, F1DOT = 0, slice(1, 4), 4  # among the coordinates
INTRINSIC = slice(4, None)  # the spin-downs, and any orbit
_SPINS = "freq", "f1dot", "f2dot"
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


class Bounded(NamedTuple):
    """The quantities that a region limits, other than the sky, at some points."""

    value: NDArray[np.float64]  # (point, quantity)
    gradient: NDArray[np.float64]  # (point, quantity, coordinate)
    limits: NDArray[np.float64]  # (point, quantity, 2)

    @property
    def clipped(self) -> NDArray[np.float64]:
        return self.value.clip(self.limits[..., 0], self.limits[..., 1])


class Motion(NamedTuple):
    """A source's own, along the line of sight."""

    doppler: Range = (0.0, 0.0)  # the shift in frequency, beside the frequency
    acceleration: float = 0.0  # the greatest rate of that, in 1/s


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

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """Those on which the phase depends."""
        return tuple(name for name in self.region.parameters if name not in TRANSIENT)

    @property
    def identity(self) -> str:
        """Changes with whatever the phase depends on, beyond the times and the region."""
        return ""

    @property
    def motion(self) -> Motion:
        return Motion()

    @property
    def is_days(self) -> bool:
        """Whether its sources stay as narrow as lines, and look alike from all over the sky."""
        return self.timestamps.is_days and not self.motion.acceleration

    @cached_property
    def _spins(self) -> tuple[str, ...]:
        return tuple(name for name in _SPINS if name in self.parameters)

    @cached_property
    def _spin_axes(self) -> NDArray[np.int64]:
        return np.r_[FREQ, F1DOT : F1DOT + len(self._spins) - 1]

    @cached_property
    def dimensions(self) -> int:
        return int(self._spin_axes[-1]) + 1

    def _advance(self, time_s: float) -> NDArray[np.float64]:
        """Return the matrix that takes a row of the frequency and its derivatives on by some time."""
        count = len(self._spins)
        return np.sum([np.eye(count, k=-k) * time_s**k / math.factorial(k) for k in range(count)], 0)

    @cached_property
    def _from_spins(self) -> NDArray[np.float64]:
        """(spin, coordinate): from those at the reference time. The sky's columns are zero."""
        return self._advance(self.lead_s) @ np.eye(self.dimensions)[self._spin_axes]

    @cached_property
    def _to_spins(self) -> NDArray[np.float64]:
        return np.eye(self.dimensions)[:, self._spin_axes] @ self._advance(-self.lead_s)

    @property
    def to_ref_time(self) -> NDArray[np.float64]:
        """The vector whose product with coordinates is the frequency at the reference time."""
        return self._to_spins[:, 0]

    def cycles_to_ref_time(self, coordinates: NDArray) -> NDArray[np.float64]:
        """Return the phase that each source has at the reference time, beyond that in the middle of the span."""
        powers = [(-self.lead_s) ** k / math.factorial(k) for k in range(1, len(self._spins) + 1)]
        return coordinates[:, self._spin_axes] @ powers % 1

    def _spin_corners(self, band: Band) -> NDArray[np.float64]:
        """Return (corner, spin), at the reference time and with a frequency of zero."""
        ranges = self.region.hull(band)
        return np.array(list(product([0.0], *(ranges[name] for name in self._spins[1:]))))

    def hull(self, band: Band) -> NDArray[np.float64]:
        """Return the range of each `INTRINSIC` coordinate over a band's sources, as rows."""
        corners = (self._spin_corners(band) @ self._from_spins)[:, self._spin_axes[1:]]
        return np.column_stack([corners.min(0), corners.max(0)])

    def touches(self, centres: NDArray, reach: NDArray, band: Band) -> NDArray[np.bool_]:
        """Say which boxes in the `INTRINSIC` coordinates may hold sources of a band. `reach` is half of their sides."""
        to_spins = self._to_spins[INTRINSIC, 1:]
        spins, error = centres @ to_spins, reach @ np.abs(to_spins)
        f1dot = np.stack([spins[..., 0] - error[0], spins[..., 0] + error[0]]).clip(*self.region.hull(band)["f1dot"])
        lows, highs = self.region.ranges(band.high_hz, f1dot), self.region.ranges(band.low_hz, f1dot)
        is_near = np.ones(centres.shape[:-1], bool)
        for index, name in enumerate(self._spins[1:]):
            ends = np.stack(np.broadcast_arrays(*lows[name], *highs[name], f1dot)[:-1])
            is_near &= ends.min((0, 1)) <= spins[..., index] + error[index]
            is_near &= ends.max((0, 1)) >= spins[..., index] - error[index]
        return is_near

    def drift_hz(self, band: Band) -> Range:
        """Return the least and greatest change, by spin-down, from a source's frequency at the reference time."""
        time_s = self.lead_s + np.linspace(-0.5, 0.5, 9) * self.timestamps.span_s
        powers = [time_s**k / math.factorial(k) for k in range(len(self._spins))]
        drifts_hz = self._spin_corners(band) @ powers
        return float(drifts_hz.min()), float(drifts_hz.max())

    def chirp_hz_s(self, band: Band) -> float:
        """Return the fastest that a source's frequency changes, apart from the detectors' motion."""
        greatest = np.abs(self.hull(band)).max(1)[: len(self._spins) - 1]
        spin_down = greatest @ (self.timestamps.span_s / 2) ** np.arange(len(greatest))
        return float(spin_down) + self.motion.acceleration * band.high_hz

    def orbital_phase(self, time_s: NDArray) -> tuple[NDArray[np.int64], int]:
        """Return which part of an orbit each time is in, and their number. Within one, the `basis` changes slowly."""
        return np.zeros(len(time_s), int), 1

    def own_delay_s(self, source: Doppler, detector: NDArray[np.int64], gps: NDArray) -> NDArray[np.float64]:
        """Return what one source's `motion` adds to its time, beyond an isolated star's."""
        return np.zeros(len(gps))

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
        place = np.column_stack([doppler[name] for name in self._spins]) @ self._from_spins
        place[:, SKY] = place[:, [FREQ]] * unit_vectors(doppler["alpha"], doppler["delta"])
        return place

    def doppler(self, coordinates: NDArray) -> Doppler:
        alpha, delta = angles(coordinates[:, SKY])
        spins = dict(zip(self._spins, (coordinates @ self._to_spins).T, strict=True))
        return records(freq=spins.pop("freq"), alpha=alpha % (2 * np.pi), delta=delta, **spins)

    def limits(self, doppler: Doppler) -> NDArray[np.float64]:
        """Return (source, parameter, 2): the region's, around each source. The frequency has none."""
        ranges = {"freq": (-np.inf, np.inf), **self.region.ranges(doppler["freq"], doppler["f1dot"])}
        limits = np.empty((len(doppler), len(self.parameters), 2))
        for index, name in enumerate(self.parameters):
            limits[:, index, 0], limits[:, index, 1] = ranges[name]
        return limits

    def prior_widths(self, doppler: Doppler) -> NDArray[np.float64]:
        """Return (source, parameter): the range of each, for an even spread over the region."""
        widths = self.limits(doppler) @ [-1, 1]
        south, north = map(math.sin, self.region.delta_rad)
        widths[:, self.parameters.index("delta")] = (north - south) / np.maximum(np.cos(doppler["delta"]), 1e-3)
        return widths

    def jacobian(self, doppler: Doppler) -> NDArray[np.float64]:
        """Return the derivatives of the coordinates, as (source, coordinate, parameter)."""
        place, at = self.coordinates(doppler), self.parameters.index
        jacobian = np.zeros((*place.shape, len(self.parameters)))
        jacobian[..., list(map(at, self._spins))] = self._from_spins.T
        jacobian[:, SKY] = (place[:, SKY] / place[:, [FREQ]])[..., None] * jacobian[:, [FREQ]]
        jacobian[:, SKY, at("alpha")] = place[:, SKY] @ _ABOUT_POLE
        jacobian[:, SKY, at("delta")] = place[:, [FREQ]] * unit_vectors(doppler["alpha"], doppler["delta"] + np.pi / 2)
        return jacobian

    def _powers(self, at: Positions) -> tuple[list[NDArray], NDArray]:
        """Return t^k / k! of the barycentre's time, from k = 0 on, and that time's rate."""
        time_s = at.time_s + at.clock_s
        return [time_s**k / math.factorial(k) for k in range(len(self._spins) + 1)], 1 + at.clock_rate

    def _spin_basis(self, at: Positions) -> tuple[list[NDArray], list[NDArray]]:
        powers, rate = self._powers(at)
        return [powers[1], at.position_s, *powers[2:]], [rate, at.velocity, *(each * rate for each in powers[1:-1])]

    def basis(self, at: Positions) -> tuple[NDArray, NDArray]:
        """Return the phase and the frequency for a unit of each coordinate, each as (time, coordinate)."""
        phase, frequency = self._spin_basis(at)
        return np.column_stack(phase), np.column_stack(frequency)

    def terms(self, at: Positions) -> tuple[NDArray, NDArray]:
        """Return the same for the terms of a sum that is exact but for the Shapiro delay. See `coefficients`."""
        phase, frequency = self._spin_basis(at)
        for lower, power in pairwise(self._powers(at)[0][:-1]):
            phase.append(power[:, None] * at.position_s)
            frequency.append(lower[:, None] * at.position_s + power[:, None] * at.velocity)
        return np.column_stack([*phase, at.clock_s]), np.column_stack([*frequency, at.clock_rate])

    def coefficients(self, coordinates: NDArray, heterodyne_hz: float) -> NDArray[np.float64]:
        """Return what multiplies the `terms`, for the phase less that of the heterodyne."""
        own, direction = coordinates[:, : F1DOT + len(self._spins) - 1], coordinates[:, SKY] / coordinates[:, [FREQ]]
        spin_vectors = (own[:, INTRINSIC, None] * direction[:, None]).reshape(len(own), 3 * len(self._spins) - 3)
        coefficients = np.concatenate([own, spin_vectors, np.full((len(own), 1), heterodyne_hz)], 1)
        coefficients[:, FREQ] -= heterodyne_hz
        return coefficients

    def delay_s(self, coordinates: NDArray, at: Positions) -> NDArray[np.float64]:
        """Return (..., time): the star's own time, less the detector's."""
        return at.delay_s(coordinates[..., SKY] / np.linalg.norm(coordinates[..., SKY], axis=-1, keepdims=True))

    def phase(self, coordinates: NDArray, at: Positions, heterodyne_hz: float) -> NDArray[np.float64]:
        """Return (..., time): the exact phase, less that of the heterodyne."""
        freq_hz, delay_s = coordinates[..., [FREQ]], self.delay_s(coordinates, at)
        cycles = (freq_hz - heterodyne_hz) * at.time_s + freq_hz * delay_s
        for power, axis in enumerate(self._spin_axes[1:], 2):
            cycles += coordinates[..., [axis]] * (at.time_s + delay_s) ** power / math.factorial(power)
        return cycles

    def on_sphere(self, coordinates: NDArray, covariance: NDArray) -> NDArray[np.float64]:
        """Move points onto the region's sky, in the directions in which their errors are largest.

        The covariance is each point's own, or one for all.
        """
        wave_vector, pull = onto_sky(self.region, coordinates[:, SKY], coordinates[:, FREQ], covariance[..., SKY, SKY])
        nearest = coordinates + times(pull, covariance[..., SKY, :])
        nearest[:, SKY] = wave_vector
        return nearest

    def _bounded(self, coordinates: NDArray) -> Bounded:
        spins, count = coordinates @ self._to_spins, len(coordinates)
        ranges, limits = self.region.ranges(spins[:, 0], spins[:, 1]), np.empty((count, len(self._spins) - 1, 2))
        for index, name in enumerate(self._spins[1:]):
            limits[:, index, 0], limits[:, index, 1] = ranges[name]
        return Bounded(spins[:, 1:], self._to_spins.T[None, 1:].repeat(count, 0), limits)

    def _with_bounded(self, coordinates: NDArray, values: NDArray) -> NDArray[np.float64]:
        """Set the `INTRINSIC` coordinates from the values of the `Bounded` quantities."""
        axes = self._spin_axes[1:]
        coordinates[:, axes] = values[:, : len(axes)] @ self._from_spins[1:, axes]
        return coordinates

    def nearest_source(self, coordinates: NDArray, covariance: NDArray) -> NDArray[np.float64]:
        """Like `on_sphere`, for (point, coordinate, coordinate), and within all of the region's limits.

        Each pass holds one more quantity at its limit: the one that is furthest beyond it, in its own errors.
        """
        nearest = self.on_sphere(coordinates, covariance)
        centre, covariance, bounded = coordinates.copy(), covariance.copy(), self._bounded(nearest)
        is_free = np.ones(bounded.value.shape, bool)
        while len(rows := np.flatnonzero((excess := (bounded.clipped - bounded.value) * is_free).any(1))):
            spread = bounded.gradient[rows] @ covariance[rows]
            variance = np.maximum((spread * bounded.gradient[rows]).sum(2), 1e-200)
            own = np.arange(len(rows)), (excess[rows] ** 2 / variance).argmax(1)
            held, slope = (rows, own[1]), spread[own] / variance[own][:, None]
            centre[rows] += slope * (excess[held] + (bounded.gradient[held] * (nearest - centre)[rows]).sum(1))[:, None]
            covariance[rows] -= slope[:, :, None] * spread[own][:, None]
            nearest[rows], is_free[held] = self.on_sphere(centre[rows], covariance[rows]), False
            bounded = self._bounded(nearest)
        return self._with_bounded(nearest, bounded.clipped)
