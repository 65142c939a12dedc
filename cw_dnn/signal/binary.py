"""The phase of a star in a Keplerian orbit, at a known place on the sky.

Let x be the orbit's phase from the ascending node, in the middle of the region. A source's orbit adds about
-Im[(Z + i W t) exp(i x)] cycles. Here Z = f asini exp(i d) for its lead d on that phase in the middle of the span, and
W = w Z for its excess w in angular frequency. So the real and imaginary parts of Z and W are four more coordinates in
which the phase is linear (Messenger, Phys. Rev. D 84, 083003).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import factorial

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import ORBIT, Doppler, columns_of, records
from cw_dnn.data.region import FREQ_LIMITS_HZ, Band, unit_vectors
from cw_dnn.data.targets import Orbit
from cw_dnn.signal.phase import F1DOT, FREQ, Bounded, IsolatedStar, Motion, Positions

MOST_SLIP_RAD = 0.5  # of the orbit's phase over half of the span, within the range of periods. It misleads by 8%
_AMPLITUDES = slice(-4, None)  # among the coordinates
_PARTS = 6  # of an orbit. The mean of a sine over one is 4.5% low
_NEGLIGIBLE = 0.003  # cycles, at the highest frequency
_SAMPLES = 256  # of an orbit, from which its harmonics are found
_MOST_ORDER = 16
_ITERATIONS = 6


def _wrapped(angle_rad: Any) -> Any:
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def _as_complex(pairs: NDArray) -> tuple[NDArray, NDArray]:
    """Return Z and W."""
    return pairs[..., -4] + 1j * pairs[..., -3], pairs[..., -2] + 1j * pairs[..., -1]


def _as_pairs(*values: NDArray) -> NDArray[np.float64]:
    return np.stack(np.broadcast_arrays(*values), -1).astype(complex).view(float)


def roemer_delay(orbit: Orbit, phase_rad: NDArray, speed: Any) -> NDArray[np.float64]:
    """Return the light's time across the orbit, over asini, at some phases as they are seen from the barycentre.

    `speed` is asini times the angular frequency. This solves Kepler's equation together with that delay.
    """
    e, along, across = orbit.eccentricity, math.sin(orbit.argp_rad), math.cos(orbit.argp_rad)
    across *= math.sqrt(1 - e**2)
    anomaly = mean = _wrapped(phase_rad - orbit.argp_rad)
    for _ in range(_ITERATIONS if e else 3):  # the last only finds the delay
        cos, sin = np.cos(anomaly), np.sin(anomaly)
        delay = along * (cos - e) + across * sin
        anomaly = anomaly - (anomaly - e * sin + speed * delay - mean) / (
            1 - e * cos + speed * (across * cos - along * sin)
        )
    return delay


@dataclass(frozen=True, eq=False)
class BinaryStar(IsolatedStar):
    def __post_init__(self) -> None:
        if self._slip_rad > MOST_SLIP_RAD:
            width_s = np.ptp(self._orbit.period_s)
            raise InputError(
                f"`orbitPeriod` is a range of {width_s:.3g} s, and over this span the limit is "
                f"{width_s * MOST_SLIP_RAD / self._slip_rad:.3g} s. Split it over several searches."
            )

    @property
    def _orbit(self) -> Orbit:
        assert self.region.orbit
        return self.region.orbit

    @cached_property
    def _rate(self) -> float:
        """The angular frequency in the middle of the region."""
        return float(np.mean(2 * np.pi / np.array(self._orbit.period_s)))

    @cached_property
    def _most_excess(self) -> float:
        return float(np.ptp(np.pi / np.array(self._orbit.period_s)))

    @property
    def _slip_rad(self) -> float:
        return self._most_excess * self.timestamps.span_s / 2

    @cached_property
    def _node_gps(self) -> float:
        return float(np.mean(self._orbit.tasc_gps))

    @property
    def _since_node_s(self) -> float:
        return self.timestamps.middle_gps - self._node_gps

    @cached_property
    def dimensions(self) -> int:
        return int(self._spin_axes[-1]) + 5

    @property
    def motion(self) -> Motion:
        return Motion((-self._orbit.speed, self._orbit.speed), self._orbit.acceleration)

    def orbital_phase(self, time_s: NDArray) -> tuple[NDArray[np.int64], int]:
        return (time_s * self._rate / (2 * np.pi) * _PARTS // 1 % _PARTS).astype(int), _PARTS

    def _amplitudes(self, size: Any, excess: Any, lag_rad: Any) -> NDArray[np.float64]:
        """Return Z and W as pairs. `lag_rad` is the phase by which the ascending node is late."""
        amplitude = size * np.exp(1j * (excess * self._since_node_s - lag_rad))
        return _as_pairs(amplitude, excess * amplitude)

    def _elements(self, coordinates: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return asini, W / Z, whose real part is the excess in angular frequency, and the lag."""
        amplitude, growth = _as_complex(coordinates)
        excess = growth / (amplitude + 1e-30)
        lag_rad = _wrapped(excess.real * self._since_node_s - np.angle(amplitude))
        return np.abs(amplitude) / coordinates[..., FREQ], excess, lag_rad

    @cached_property
    def _most_lag_rad(self) -> float:
        return self._rate * float(np.ptp(self._orbit.tasc_gps)) / 2

    def coordinates(self, doppler: Doppler) -> NDArray[np.float64]:
        place, rate = super().coordinates(doppler), 2 * np.pi / doppler["orbitPeriod"]
        lag_rad = rate * (doppler["orbitTasc"] - self._node_gps)
        place[:, _AMPLITUDES] = self._amplitudes(place[:, FREQ] * doppler["orbitasini"], rate - self._rate, lag_rad)
        return place

    def doppler(self, coordinates: NDArray) -> Doppler:
        asini_s, excess, lag_rad = self._elements(coordinates)
        rate = self._rate + excess.real.clip(-self._most_excess, self._most_excess)
        values = np.broadcast_arrays(asini_s, 2 * np.pi / rate, self._node_gps + lag_rad / rate, *self._orbit[3:])
        return records(**columns_of(super().doppler(coordinates)), **dict(zip(ORBIT, values, strict=True)))

    def jacobian(self, doppler: Doppler) -> NDArray[np.float64]:
        jacobian, place, at = super().jacobian(doppler), self.coordinates(doppler), self.parameters.index
        amplitude, growth = _as_complex(place)
        rate = 2 * np.pi / doppler["orbitPeriod"]
        by_period = -rate / doppler["orbitPeriod"]
        turned = _as_pairs(1j * amplitude, 1j * growth)
        since_s = self.timestamps.middle_gps - doppler["orbitTasc"]
        own = jacobian[:, _AMPLITUDES]
        own[:] = (place[:, _AMPLITUDES] / place[:, [FREQ]])[..., None] * jacobian[:, [FREQ]]
        own[..., at("orbitasini")] = place[:, _AMPLITUDES] / doppler["orbitasini"][:, None]
        own[..., at("orbitPeriod")] = (turned * since_s[:, None] + _as_pairs(0 * rate, amplitude)) * by_period[:, None]
        own[..., at("orbitTasc")] = -rate[:, None] * turned
        return jacobian

    @cached_property
    def _most_lead_rad(self) -> float:
        return min(self._most_lag_rad + self._most_excess * abs(self._since_node_s), np.pi)

    def _sizes(self, band: Band) -> NDArray[np.float64]:
        """Return the range of |Z|."""
        return (np.array(band) + self.drift_hz(band)) * self._orbit.asini_s

    def hull(self, band: Band) -> NDArray[np.float64]:
        amplitude = np.outer(self._sizes(band), np.exp(1j * np.linspace(-1, 1, 721) * self._most_lead_rad)).ravel()
        corners = _as_pairs(amplitude, amplitude * np.array([[-1], [1]]) * self._most_excess).reshape(-1, 4)
        return np.vstack([super().hull(band), np.column_stack([corners.min(0), corners.max(0)])])

    def touches(self, centres: NDArray, reach: NDArray, band: Band) -> NDArray[np.bool_]:
        """Z must be within a sector of a ring, and W along it."""
        amplitude, growth = _as_complex(centres)
        size, (least, most) = np.abs(amplitude), self._sizes(band)
        radius, growth_radius = map(abs, _as_complex(reach))
        turn_rad = np.where(size > radius, np.arcsin(radius / np.maximum(size, radius)), np.pi)
        along = growth * np.exp(-1j * np.angle(amplitude))
        return (
            super().touches(centres, reach, band)
            & (least - radius <= size)
            & (size <= most + radius)
            & (np.abs(np.angle(amplitude)) <= self._most_lead_rad + turn_rad)
            & (np.abs(along.real) <= (size + radius) * self._most_excess + growth_radius)
            & (np.abs(along.imag) <= radius * self._most_excess + growth_radius)
        )

    def _bounded(self, coordinates: NDArray) -> Bounded:
        spins, (asini_s, excess, lag_rad) = super()._bounded(coordinates), self._elements(coordinates)
        by_pair = np.array([1, 1j]) / (_as_complex(coordinates)[0][:, None] + 1e-30)
        of_log, of_excess = np.hstack([by_pair, 0 * by_pair]), np.hstack([-excess[:, None] * by_pair, by_pair])
        of_lag = of_excess.real * self._since_node_s - of_log.imag
        gradient = np.zeros((len(coordinates), 4, self.dimensions))
        gradient[..., _AMPLITUDES] = np.stack(
            [asini_s[:, None] * of_log.real, of_excess.real, of_excess.imag, of_lag], 1
        )
        limits = [self._orbit.asini_s, *np.outer([self._most_excess, 0, self._most_lag_rad], [-1, 1])]
        value = np.column_stack([asini_s, excess.real, excess.imag, lag_rad])
        own = value, gradient, np.broadcast_to(limits, (len(value), 4, 2))
        return Bounded(*(np.concatenate(both, 1) for both in zip(spins, own, strict=True)))

    def _with_bounded(self, coordinates: NDArray, values: NDArray) -> NDArray[np.float64]:
        asini_s, excess, _, lag_rad = values[:, -4:].T
        coordinates[:, _AMPLITUDES] = self._amplitudes(coordinates[:, FREQ] * asini_s, excess, lag_rad)
        return super()._with_bounded(coordinates, values)

    def _waves(self, at: Positions, harmonic: int, order: int) -> tuple[NDArray, NDArray]:
        """Return the two terms of -Im[Z (i t)^order exp(i harmonic x)], for the parts of Z, and their rates."""
        direction = unit_vectors(self.region.alpha_rad[0], self.region.delta_rad[0])
        time_s, rate = at.time_s + at.delay_s(direction), 1 + at.clock_rate + at.velocity @ direction
        turn = np.exp(1j * harmonic * self._rate * (time_s + self._since_node_s))
        wave = (1j * time_s) ** order * turn
        slope = 1j * (harmonic * self._rate * wave + order * (1j * time_s) ** max(order - 1, 0) * turn) * rate
        return -np.column_stack([wave.imag, wave.real]), -np.column_stack([slope.imag, slope.real])

    def _with_waves(self, given: tuple[NDArray, NDArray], at: Positions, waves: list[tuple[int, int]]) -> Any:
        return tuple(map(np.hstack, zip(given, *(self._waves(at, *each) for each in waves), strict=True)))

    def basis(self, at: Positions) -> tuple[NDArray, NDArray]:
        return self._with_waves(super().basis(at), at, [(1, 0), (1, 1)])

    @cached_property
    def _harmonics(self) -> NDArray:
        """(power, harmonic): the series of `roemer_delay` in the phase, as a polynomial in the speed."""
        speeds = np.linspace(0, self._orbit.asini_s[1] * self._rate, 4)
        delays = roemer_delay(self._orbit, 2 * np.pi * np.arange(_SAMPLES) / _SAMPLES, speeds[:, None])
        series = 2j * np.fft.rfft(delays, norm="forward")
        series[:, 0] /= 2
        return np.polynomial.polynomial.polyfit(speeds, series, 3)

    @cached_property
    def _kept(self) -> list[tuple[int, int]]:
        """The harmonics, and the powers of time, that matter."""
        most_s = self._orbit.asini_s[1]
        cycles = (
            FREQ_LIMITS_HZ[1] * most_s * np.abs(np.polynomial.polynomial.polyval(most_s * self._rate, self._harmonics))
        )
        slip_rad = np.arange(len(cycles)) * self._slip_rad + self._spin_down_share
        return [
            (harmonic, order)
            for harmonic, order in list(product(range(len(cycles)), range(_MOST_ORDER)))[1:]
            if cycles[harmonic] * slip_rad[harmonic] ** order / math.factorial(order) > _NEGLIGIBLE
            or (harmonic == 1 and order < 2)
        ]

    @property
    def _spin_down_share(self) -> float:
        """The most that the frequency changes over half of the span, beside the highest one."""
        top = Band(FREQ_LIMITS_HZ[1], FREQ_LIMITS_HZ[1])
        return float(np.ptp(self.drift_hz(top))) / top.high_hz

    def terms(self, at: Positions) -> tuple[NDArray, NDArray]:
        return self._with_waves(super().terms(at), at, self._kept)

    def coefficients(self, coordinates: NDArray, heterodyne_hz: float) -> NDArray[np.float64]:
        """The excess in angular frequency turns each harmonic, and the spin-down scales it, as series in time."""
        harmonic, order = np.transpose(self._kept)
        (amplitude, growth), (asini_s, excess, _) = _as_complex(coordinates), self._elements(coordinates)
        series = np.polynomial.polynomial.polyval(asini_s * self._rate, self._harmonics[:, harmonic]).T
        turned = series * np.exp(1j * np.outer(np.angle(amplitude), harmonic - 1))
        slip = np.outer(excess.real.clip(-2 * self._most_excess, 2 * self._most_excess), harmonic)
        lower = slip ** np.maximum(order - 1, 0) / factorial(np.maximum(order - 1, 0))
        spin_down = -1j * amplitude * coordinates[:, F1DOT] / coordinates[:, FREQ]
        later = lower * (growth[:, None] * harmonic / np.maximum(order, 1) + spin_down[:, None])
        own = np.ascontiguousarray(turned * np.where(order, later, amplitude[:, None]))
        return np.hstack([super().coefficients(coordinates, heterodyne_hz), own.view(float)])

    def delay_s(self, coordinates: NDArray, at: Positions) -> NDArray[np.float64]:
        delay_s = super().delay_s(coordinates, at)
        amplitude = _as_complex(coordinates[..., None, :])[0]
        asini_s, excess, _ = self._elements(coordinates[..., None, :])
        time_s = at.time_s + delay_s
        phase_rad = self._rate * (time_s + self._since_node_s) + np.angle(amplitude) + excess.real * time_s
        return delay_s - asini_s * roemer_delay(self._orbit, phase_rad, asini_s * self._rate)

    def own_delay_s(self, source: Doppler, detector: NDArray[np.int64], gps: NDArray) -> NDArray[np.float64]:
        at, place = self.positions(detector, gps - self.timestamps.middle_gps), self.coordinates(source)[0]
        return self.delay_s(place, at) - super().delay_s(place, at)
