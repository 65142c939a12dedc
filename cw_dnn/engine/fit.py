"""A source's best parameters under its exact phase, and how its power is spread over time and detectors."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from cw_dnn.engine.atoms import AtomGrid, Atoms
from cw_dnn.engine.kernels.ladder import exact_atoms
from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.signal.phase import FREQ, SKY, Doppler, IsolatedStar

_MOST_STEPS = 25
_SETTLED = 1e-7  # the mismatch of a step at which a climb stops
_LONGEST_STEP = 0.3  # in mismatch
_ECLIPTIC_POLE = np.array([0, -math.sin(0.40909), math.cos(0.40909)])
_SIDEREAL_HZ, _SIDEBANDS = 1 / 86164.0905, np.array([-4, -3, -2, -1, 1, 2, 3, 4])
_power = attrgetter("power")
_FIXED = 1e-25  # the width that stands for a parameter that is not searched
_MIRRORED = 0.15  # of a fit's F, from which its mirror image in the ecliptic is climbed too


def prior_widths(model: IsolatedStar, doppler: Doppler) -> NDArray[np.float64]:
    """Return (source, parameter): the range of each, for an even spread over the region. The frequency has none."""
    region = model.region
    sine = np.ptp(np.sin(region.delta_rad)) / np.maximum(np.cos(doppler["delta"]), 1e-3)
    widths = {"freq": np.inf, "alpha": np.ptp(region.alpha_rad), "delta": sine, "f1dot": np.ptp(region.f1dot_hz_s)}
    return np.maximum(np.column_stack(np.broadcast_arrays(*(widths[name] for name in model.names))), _FIXED)


def _inverse(precision: NDArray) -> NDArray[np.float64]:
    """The axes may differ by twenty orders of magnitude."""
    scale = np.einsum("...ii->...i", precision) ** -0.5
    outer = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(precision * outer + 1e-15 * np.eye(precision.shape[-1])) * outer


def covariance(model: IsolatedStar, doppler: Doppler, curvature: NDArray) -> NDArray[np.float64]:
    """Return the errors of the parameters, from each log-likelihood's curvature in the coordinates and the region."""
    jacobian = model.jacobian(doppler)
    precision = jacobian.transpose(0, 2, 1) @ curvature @ jacobian
    np.einsum("sii->si", precision)[:] += 2 * np.pi / prior_widths(model, doppler) ** 2
    return _inverse(precision)


@dataclass(frozen=True, eq=False)
class Profile:
    """The data along one source's track. Energies are in units of F."""

    grid: AtomGrid
    coordinates: NDArray[np.float64]
    amplitude: NDArray[np.complex128]  # (atom,): with the source's phase taken out
    weight: NDArray[np.float64]  # (atom,): its variance in noise; zero where the track leaves the data
    seen_hz: NDArray[np.float64]  # (atom,)

    @cached_property
    def patterns(self) -> NDArray[np.float64]:
        """(atom, 2): a and b."""
        return self.grid.track.tensor @ pattern_basis(*angles(self.coordinates[SKY])).T

    @cached_property
    def response(self) -> NDArray[np.complex128]:
        """(atom,): the best-fitting signal, for unit weight."""
        gram = (self.patterns.T * self.weight) @ self.patterns
        return self.patterns @ np.linalg.lstsq(gram, self.amplitude @ self.patterns)[0]

    @property
    def power(self) -> float:
        """F."""
        return float(np.vdot(self.response, self.amplitude).real)

    def by_segment(self, segment: NDArray[np.int64], atoms: NDArray[np.bool_] | bool = True) -> tuple[NDArray, float]:
        """Return what some atoms hold beyond noise in each segment, at any polarisation, and the error of the sum."""
        (a, b), amplitude, weight = self.patterns.T, self.amplitude * atoms, self.weight * atoms
        fa, fb = (
            np.bincount(segment, (amplitude * p).real) + 1j * np.bincount(segment, (amplitude * p).imag) for p in (a, b)
        )
        aa, bb, ab = (np.bincount(segment, weight * each) for each in (a * a, b * b, a * b))
        ridge = 1e-2 * (aa + bb) + 1e-30
        determinant = (aa + ridge) * (bb + ridge) - ab**2
        power = (bb + ridge) * abs(fa) ** 2 + (aa + ridge) * abs(fb) ** 2 - 2 * ab * (fa.conj() * fb).real
        noise = (2 * (aa * bb - ab**2) + ridge * (aa + bb)) / determinant
        return power / determinant - noise, math.sqrt(noise.sum())

    def by_detector(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return each detector's amplitude of the fitted signal, relative to the fit's, and its share of the energy."""
        detector, count = self.grid.detector, len(self.grid.sampling.timestamps.detectors)
        expected = np.bincount(detector, self.weight * abs(self.response) ** 2, count)
        seen = np.bincount(detector, (self.response.conj() * self.amplitude).real, count)
        return seen / np.maximum(expected, 1e-30), expected / max(expected.sum(), 1e-30)


def profile(atoms: Atoms, coordinates: NDArray) -> Profile:
    grid, heterodyne_hz = atoms.grid, atoms.series.heterodyne_hz
    column = grid.terms.column @ grid.model.coefficients(coordinates[None], heterodyne_hz)[0]
    first = grid.detector * grid.sampling.length + grid.slot * grid.samples
    amplitude = exact_atoms(atoms.series.samples.ravel(), first, grid.samples, column / grid.columns)
    amplitude *= np.exp(-2j * np.pi * (grid.model.phase(coordinates, grid.track, heterodyne_hz) % 1))
    gain, weight = np.array(atoms.corrections(grid.detector, column)) * ((column >= 0) & (column < grid.columns))
    return Profile(grid, coordinates, amplitude * gain, grid.weight * weight, heterodyne_hz + column * grid.column_hz)


def _moved(start: Profile, coordinates: NDArray) -> Profile:
    """Return the profile of a source so near that each atom still holds it."""
    model, track, heterodyne_hz = start.grid.model, start.grid.track, float(start.seen_hz[0])
    turns = model.phase(coordinates, track, heterodyne_hz) - model.phase(start.coordinates, track, heterodyne_hz)
    return Profile(start.grid, coordinates, start.amplitude * np.exp(-2j * np.pi * turns), start.weight, start.seen_hz)


def _curvature(at: Profile) -> tuple[NDArray, NDArray]:
    """Return the log-likelihood's slope and curvature in the coordinates."""
    basis, energy = 2 * np.pi * at.grid.model.basis(at.grid.track)[0], at.weight * abs(at.response) ** 2 + 1e-100
    centred = basis - energy @ basis / energy.sum()
    return 2 * (at.response.conj() * at.amplitude).imag @ centred, 2 * (centred.T * energy) @ centred


def _errors(at: Profile, curvature: NDArray | None = None) -> NDArray[np.float64]:
    """Return the covariance of the coordinates, as if they need not be a real source's."""
    spin_widths = np.maximum(np.ptp(at.grid.model.spin_limits, axis=1), _FIXED)
    widths = np.r_[np.inf, np.full(3, at.coordinates[FREQ]), spin_widths]
    return _inverse((_curvature(at)[1] if curvature is None else curvature) + np.diag(widths**-2.0))


def _climbed(start: Profile) -> Profile:
    """Take Gauss-Newton steps in the coordinates, each brought back to a real source, while they raise F."""
    model, best, shrink = start.grid.model, start, 1.0
    for _ in range(_MOST_STEPS):
        (slope, curvature), doppler = _curvature(best), model.doppler(best.coordinates[None])
        jacobian = model.jacobian(doppler)[0]
        step = covariance(model, doppler, curvature[None])[0] @ (slope @ jacobian)
        mismatch = (jacobian @ step) @ curvature @ (jacobian @ step) / (2 * max(best.power, 1))
        if mismatch * shrink**2 < _SETTLED:
            break
        step *= shrink * min(1, math.sqrt(_LONGEST_STEP / mismatch))
        target = best.coordinates + jacobian @ step
        tried = _moved(start, model.nearest_source(target[None], _errors(best, curvature))[0])
        best, shrink = (tried, 1.0) if tried.power > best.power else (best, shrink / 3)
    return best


def fit_source(atoms: Atoms, coordinates: NDArray) -> Profile:
    """Climb to the nearest maximum of F, or to a higher one among its aliases.

    The antenna pattern gives a source sidebands a sidereal frequency apart, and the orbit cannot tell the two sides of
    the ecliptic apart.
    """
    best = _climbed(profile(atoms, coordinates))
    shifts = np.outer(_SIDEBANDS * _SIDEREAL_HZ, np.eye(len(coordinates))[FREQ])
    if (other := max((_moved(best, best.coordinates + each) for each in shifts), key=_power)).power > best.power:
        best = _climbed(other)
    errors, pole = _errors(best), np.pad(_ECLIPTIC_POLE, (1, len(coordinates) - 4))
    mirror = best.coordinates - 2 * (best.coordinates @ pole) * (errors @ pole) / (pole @ errors @ pole)
    if (other := _moved(best, best.grid.model.nearest_source(mirror[None], errors)[0])).power > _MIRRORED * best.power:
        best = max(best, _climbed(other), key=_power)
    return _climbed(profile(atoms, best.coordinates))
