"""The data along one source's exact track, and how its power is spread over time and detectors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.engine.atoms import AtomGrid, Atoms
from cw_dnn.engine.kernels.ladder import exact_atoms
from cw_dnn.signal.antenna import angles, pattern_basis
from cw_dnn.signal.phase import SKY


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
        return self.grid.positions.tensor @ pattern_basis(*angles(self.coordinates[SKY])).T

    @cached_property
    def mixture(self) -> NDArray:
        """The best-fitting amplitudes of those."""
        gram = (self.patterns.T * self.weight) @ self.patterns
        return np.linalg.lstsq(gram, self.amplitude @ self.patterns)[0]

    @cached_property
    def response(self) -> NDArray[np.complex128]:
        """(atom,): the best-fitting signal, for unit weight."""
        return self.patterns @ self.mixture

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
    amplitude *= np.exp(-2j * np.pi * (grid.model.phase(coordinates, grid.positions, heterodyne_hz) % 1))
    colour = atoms.colour_at(grid.detector, column)
    gain = colour.gain * ((column >= 0) & (column < grid.columns))
    weight = grid.weight * gain**2 * colour.kept
    return Profile(grid, coordinates, amplitude * gain, weight, heterodyne_hz + column * grid.column_hz)
