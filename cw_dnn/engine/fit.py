"""Climbing from a candidate to the real source with the greatest coherent F, off any lattice.

F is nearly quadratic in the coordinates. So each step measures that quadratic on the data, by Gauss and Newton's
method, and goes to the source within the region that is nearest to its top.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cw_dnn.engine.atoms import OVERSAMPLING, AtomGrid, Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.first_stage import FirstStage
from cw_dnn.engine.ladder import LadderStage, block_sums
from cw_dnn.engine.likelihood import f_statistic, inverse_gram
from cw_dnn.signal.antenna import angles, pattern_basis
from cw_dnn.signal.metric import ANTENNA_MISMATCH, group_means
from cw_dnn.signal.phase import FREQ, SKY, Positions
from cw_dnn.signal.projection import times

_BLOCKS = 3  # in each stretch. The phase's derivatives are taken to be constant within one
_LONGEST_STEP = 0.3  # in mismatch
_LEAST_GAIN, _LEAST_STEP = 0.03, 1e-7  # in F and in mismatch: a step that promises less ends a climb
_RETREAT = 3.0  # by which a step is shortened after one that lost
_MIRROR_MISMATCH = 1.5  # within which a candidate's mirror image is climbed too
_SIDEBANDS_HZ = np.array([-4, -3, -2, -1, 1, 2, 3, 4]) / 86164.0905  # of the antenna pattern
_EXACT_STEPS = 25


class Fitting(NamedTuple):
    stretch_s: float = 6.5e5  # of each detector's data, which the head compares
    atom_s: float | None = None  # the longest, if the fit is to have finer atoms than the ladder
    oversampling: int = OVERSAMPLING
    steps: int = 5


def inverse(precision: NDArray) -> NDArray[np.float64]:
    """The axes may differ by twenty orders of magnitude."""
    scale = np.einsum("...ii->...i", precision) ** -0.5
    outer = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(precision * outer + 1e-14 * np.eye(precision.shape[-1])) * outer


@dataclass(eq=False)
class Fits:
    """The log-likelihood around some sources."""

    coordinates: NDArray[np.float64]
    power: NDArray[np.float64]  # F
    slope: NDArray[np.float64]  # (fit, coordinate)
    curvature: NDArray[np.float64]  # (fit, coordinate, coordinate): of minus the log-likelihood
    sums: NDArray[np.float32]  # (fit, block, 7): see `likelihood`
    removed: NDArray[np.float64]  # (fit, block): see `Colour`

    def take(self, index: NDArray | list[int]) -> "Fits":
        return Fits(*(values[index] for values in vars(self).values()))

    def put(self, index: NDArray, other: "Fits") -> None:
        for values, new in zip(vars(self).values(), vars(other).values(), strict=True):
            values[index] = new


class Fitter:
    """Threads may share one."""

    def __init__(self, grid: AtomGrid, first_segment: NDArray[np.int64], fitting: Fitting, whitening: NDArray) -> None:
        """`first_segment` is each atom's in the first stage, and `whitening` is that of the coherent metric."""
        timestamps = grid.sampling.timestamps
        self.grid, self.first_segment, self.fitting = grid, first_segment, fitting
        stretches = max(round(timestamps.span_s / fitting.stretch_s), 4)
        phase, phases = grid.model.orbital_phase(grid.positions.time_s)
        self.shape = len(timestamps.detectors), stretches, _BLOCKS * phases
        self.times, count = stretches * _BLOCKS, math.prod(self.shape)
        self._block = (grid.detector * self.times + grid.slot * self.times // (grid.slot.max() + 1)) * phases + phase
        self._blocks = blocks = grid.blocks(self._block, count)
        self._middle = blocks.atoms.take((blocks.start[:-1] + blocks.start[1:]) // 2, mode="clip")
        self._positions = Positions(*(values[self._middle] for values in grid.positions))
        basis = 2 * np.pi * grid.model.basis(grid.positions)[0]
        self._basis = group_means(basis - basis.mean(0), grid.weight, self._block, count)
        self._products = (self._basis[:, :, None] * self._basis[:, None]).reshape(count, -1)
        self._metric = whitening @ whitening.T
        self._covariance = inverse(self._metric)
        self._exposures = grid.exposures(self._block, count).reshape(count, -1).T.astype(np.float32)

    @classmethod
    def after(cls, last: LadderStage, first: FirstStage, fitting: Fitting) -> Self:
        """Finer atoms must still lie within the first stage's segments, for the calibration's sake."""
        grid, segment = last.grid, first.design.slots * first.grid.samples
        if fitting.atom_s:
            longest = max(int(min(fitting.atom_s, grid.duration_s) / grid.sampling.step_s + 0.01), 1)
            samples = next(count for count in range(longest, 0, -1) if segment % count == 0)
            grid = AtomGrid(grid.model, grid.sampling, samples, fitting.oversampling)
        return cls(grid, grid.slot * grid.samples // segment, fitting, last.whitening)

    def reweighted(self, grid: AtomGrid) -> "Fitter":
        other, count = copy.copy(self), len(self._basis)
        other.grid = grid
        other._exposures = grid.exposures(self._block, count).reshape(count, -1).T.astype(np.float32)
        return other

    def _sums(self, atoms: Atoms, candidates: Candidates) -> tuple[NDArray, NDArray, NDArray]:
        """Return each block's Fa and Fb, their noise covariances aa, bb and ab, and the power removed there."""
        grid, at, count = self.grid, candidates.coordinates, len(candidates)
        patterns = pattern_basis(*angles(at[:, SKY]))
        lanes = block_sums(atoms, self._blocks, candidates, patterns, self.first_segment)
        amplitude = np.ascontiguousarray(lanes.transpose(0, 3, 1, 2)).reshape(-1, len(self._basis), 4)[:count]
        products = (patterns[:, [0, 1, 0], :, None] * patterns[:, [0, 1, 1], None]).astype(np.float32)
        gram = (products.reshape(3 * count, -1) @ self._exposures).reshape(count, 3, -1).transpose(0, 2, 1)
        column = grid.model.coefficients(at, atoms.series.heterodyne_hz) @ grid.terms.column[self._middle].T
        gain, kept, removed = atoms.colour_at(grid.detector[self._middle], column)
        shapiro = 2 * np.pi * at[:, [FREQ]] * self._positions.shapiro_s(at[:, SKY] / at[:, [FREQ]])
        turn = gain * (np.cos(shapiro.astype(np.float32)) - 1j * np.sin(shapiro.astype(np.float32)))
        return amplitude.view(np.complex64) * turn[..., None], gram * (gain**2 * kept)[..., None], removed

    def totals(self, atoms: Atoms, candidates: Candidates) -> NDArray[np.float64]:
        """Return (candidate, 7): the `likelihood` sums of the whole span."""
        amplitude, gram, _ = self._sums(atoms, candidates)
        return np.column_stack([amplitude.sum(1, dtype=complex).view(float), gram.sum(1)])

    def power(self, atoms: Atoms, candidates: Candidates) -> NDArray[np.float64]:
        """Return F alone."""
        return f_statistic(self.totals(atoms, candidates))

    def at(self, atoms: Atoms, candidates: Candidates) -> Fits:
        """The slope and the curvature allow for the four amplitudes being fitted anew."""
        amplitude, gram, removed = self._sums(atoms, candidates)
        weights = inverse_gram(gram.sum(1))
        best = times(amplitude.sum(1), weights)
        expected = gram[..., :2] * best[:, None] + gram[..., 2:] * best[:, None, ::-1]
        output, energy = ((each @ best.conj()[..., None])[..., 0] for each in (amplitude, expected))
        power = output.real.sum(1)
        absorbed = self._basis.T @ expected
        curvature = 2 * (energy.real @ self._products).reshape(-1, *self._covariance.shape)
        curvature -= 2 * (absorbed.conj() @ weights @ absorbed.mT).real
        # Data in a few short stretches leave some directions flat.
        curvature[:, SKY, SKY] += (
            np.eye(3) * (2 * ANTENNA_MISMATCH * power / candidates.coordinates[:, FREQ] ** 2)[:, None, None]
        )
        curvature += (0.02 * power + 1e-3)[:, None, None] * self._metric
        sums = np.concatenate([amplitude.view(float), gram], 2, dtype=np.float32)
        return Fits(candidates.coordinates, power, 2 * output.imag @ self._basis, curvature, sums, removed)

    def promised(self, atoms: Atoms, candidates: Candidates) -> Candidates:
        """Return where one step would lead, on or off the region, with the F that it promises."""
        fits = self.at(atoms, candidates)
        step = times(fits.slope, inverse(fits.curvature))
        gain = (step * fits.slope).sum(1) / 2
        length = np.minimum(np.sqrt(_LONGEST_STEP * fits.power / np.maximum(gain, 1e-9)), 1)
        return Candidates.at(fits.coordinates + length[:, None] * step, fits.power + gain * length * (2 - length))

    def _climbed(self, atoms: Atoms, starts: Candidates, steps: int, are_sources: bool = False) -> Fits:
        """Unless the starts `are_sources` of the region, the first step always counts."""
        fits, model = self.at(atoms, starts), self.grid.model
        best = fits.power * are_sources
        active, length = np.arange(len(starts)), np.ones(len(starts))
        for index in range(steps):
            start, slope, curvature = fits.coordinates[active], fits.slope[active], fits.curvature[active]
            covariance = inverse(curvature)
            power = np.maximum(fits.power[active], 1)
            step = times(slope, covariance)
            mismatch = (step * slope).sum(1) / (2 * power)
            step *= (length[active] / np.sqrt(np.maximum(mismatch / _LONGEST_STEP, 1)))[:, None]
            target = model.nearest_source(start + step, covariance)
            gain = (times(target - start, curvature) * (target - start)).sum(1) / 2
            going = (gain > np.maximum(_LEAST_GAIN, _LEAST_STEP * power)) | (index == 0)
            if not len(active := active[going]):
                break
            tried = self.at(atoms, replace(starts.take(active), coordinates=target[going]))
            better = tried.power >= best[active]
            fits.put(active[better], tried.take(better))
            best[active[better]] = tried.power[better]
            length[active] = np.where(better, 1, length[active] / _RETREAT)
        return fits

    def _mirrored(self, coordinates: NDArray) -> tuple[NDArray, NDArray]:
        """Return each one's image across the plane in which the detectors move, and the mismatch to it."""
        normal = np.zeros(len(self._covariance))
        normal[SKY] = np.linalg.eigh(self._covariance[SKY, SKY])[1][:, -1]
        height, variance = coordinates @ normal, normal @ self._covariance @ normal
        return coordinates - 2 * np.outer(height, self._covariance @ normal) / variance, 4 * height**2 / variance

    def __call__(self, atoms: Atoms, finalists: Candidates) -> Fits:
        """Return the better of the fits from each finalist and from its mirror image."""
        mirror, mismatch = self._mirrored(finalists.coordinates)
        near = np.flatnonzero(mismatch < _MIRROR_MISMATCH)
        count = len(finalists)
        starts = Candidates.joined([finalists, replace(finalists, coordinates=mirror).take(near)])
        fits = self._climbed(atoms, starts, self.fitting.steps)
        chosen = np.arange(count)
        chosen[near] = np.where(fits.power[count:] > fits.power[near], count + np.arange(len(near)), near)
        return fits.take(chosen)

    def uphill(self, atoms: Atoms, places: NDArray) -> Fits:
        """Return peaks that are no lower than the sources nearest to some places."""
        starts = self.grid.model.nearest_source(places, np.tile(self._covariance, (len(places), 1, 1)))
        return self._climbed(atoms, Candidates.at(starts), self.fitting.steps, True)

    def with_mirror(self, atoms: Atoms, coordinates: NDArray) -> Fits:
        """Return the peaks nearest to one source and to its mirror image."""
        return self.uphill(atoms, np.vstack([coordinates, self._mirrored(coordinates[None])[0]]))

    def exactly(self, atoms: Atoms, coordinates: NDArray) -> Fits:
        """Climb to the very top of one source's peak, or of a higher one among its sidebands and its mirror image."""
        sidebands = coordinates + np.outer(_SIDEBANDS_HZ, np.eye(len(coordinates))[FREQ])
        starts = np.vstack([coordinates, self._mirrored(coordinates[None])[0], sidebands])
        fits = self.uphill(atoms, starts)
        return self._climbed(atoms, Candidates.at(fits.coordinates[[fits.power.argmax()]]), _EXACT_STEPS, True)
