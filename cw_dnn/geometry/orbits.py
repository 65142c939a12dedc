"""The phases that the Earth's orbit and the spin-down leave within one cell of doublefft's grid.

A vector's segments are summed in atoms of three days, four to a stretch. Tracks cover the cell finely enough to add
the stretches' powers. A stencil covers the space around a track finely enough to add the atoms coherently.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from cw_dnn.core.region import unit_vectors
from cw_dnn.core.settings import DoubleFFTSettings
from cw_dnn.geometry.antenna import angles
from cw_dnn.geometry.frame import SEGMENT_S, STRETCH, Frame, residual_cycles
from cw_dnn.geometry.skygrid import Cell

ATOM = 128  # segments
ATOMS = STRETCH // ATOM  # in a stretch
STRETCH_FFT = 2 * STRETCH
TRACK_HZ = 1 / (STRETCH_FFT * SEGMENT_S)  # the track layer's step in frequency


def tangents(alpha_rad: NDArray, delta_rad: NDArray) -> NDArray:
    """Return (..., 2, 3): the change in the unit vector per radian of alpha, and of delta."""
    east = unit_vectors(alpha_rad + np.pi / 2, 0 * delta_rad) * np.cos(delta_rad)[..., None]
    return np.stack([east, unit_vectors(alpha_rad, delta_rad + np.pi / 2)], -2)


def scatter(phases: NDArray, weight: NDArray, groups: int = 1) -> NDArray:
    """Return the metric of (atom, coordinate) phases, when each of that many groups of atoms has its own phase."""
    phases, weight = phases.reshape(groups, -1, phases.shape[1]), weight.reshape(groups, -1, 1)
    mean = (weight * phases).sum(1, keepdims=True) / (weight.sum(1, keepdims=True) + 1e-300)
    flat = ((phases - mean) * np.sqrt(weight / weight.sum())).reshape(-1, phases.shape[2])
    return flat.T @ flat


@dataclass(frozen=True, eq=False)
class Orbits:
    """Sources are rows of (freq, alpha, delta, f1dot), with the frequency in the middle of the span."""

    frame: Frame
    cell: Cell
    freq_hz: float  # of any of the vectors to be searched
    settings: DoubleFFTSettings

    @cached_property
    def time_s(self) -> NDArray[np.float64]:
        return self.frame.time_s.reshape(-1, ATOM).mean(1)

    @cached_property
    def position_s(self) -> NDArray[np.float64]:
        return self.frame.position_s[0].reshape(-1, ATOM, 3).mean(1)

    @property
    def stretches(self) -> int:
        return self.frame.segments // STRETCH

    def cycles(self, sources: NDArray, vector_hz: NDArray) -> NDArray[np.float64]:
        """Return (source, atom)."""
        return residual_cycles(self.time_s, self.position_s, self.cell.point, sources, vector_hz)

    @cached_property
    def basis(self) -> NDArray[np.float64]:
        """(atom, 5): radians per unit of frequency, of each part of the unit vector, and of f1dot."""
        return 2 * np.pi * np.column_stack([self.time_s, self.freq_hz * self.position_s, self.time_s**2 / 2])

    @staticmethod
    def to_basis(alpha_rad: NDArray, delta_rad: NDArray) -> NDArray[np.float64]:
        """Return (..., 4, 5), which turns small changes in a source's parameters into those of `basis`."""
        out = np.zeros((*alpha_rad.shape, 4, 5))
        out[..., 0, 0], out[..., 1:3, 1:4], out[..., 3, 4] = 1, tangents(alpha_rad, delta_rad), 1
        return out

    def _metric(self, groups: int) -> NDArray[np.float64]:
        inside = np.abs(self.time_s) < self.frame.timestamps.span_s / 2 + ATOM * SEGMENT_S / 2
        return scatter(self.basis, inside + 0.01, groups)

    @cached_property
    def tracks(self) -> NDArray[np.float64]:
        """(track, 4): sources at `freq_hz`, each in the middle of the part of the cell that a lattice point holds."""
        metric, limits, step = self._metric(self.stretches), self.cell.region.limits, self.settings.track_step
        metric = (metric - np.outer(metric[0], metric[0]) / metric[0, 0])[1:, 1:]  # the frequency is searched anyway
        scale = np.sqrt(np.diag(metric))
        power, axes = np.linalg.eigh(metric / np.outer(scale, scale))
        to_lattice = scale[:, None] * axes * np.sqrt(np.maximum(power, 0)) / step
        sides = self.to_basis(*np.array(self.cell.point[:2]))[1:, 1:] * np.ptp(limits, axis=1)[:, None] @ to_lattice
        counts = np.ceil(3 * np.linalg.norm(sides, axis=1) + 0.5).astype(int)
        marks = (low + (high - low) * (np.arange(n) + 0.5) / n for (low, high), n in zip(limits, counts, strict=True))
        alpha, delta, f1dot = np.meshgrid(*marks, indexing="ij", sparse=True)
        sky = unit_vectors(*np.broadcast_arrays(alpha, delta)) @ to_lattice[:3]
        points = (sky + f1dot[..., None] * to_lattice[3]).reshape(-1, 4)
        low, high = points.min(0), points.max(0)
        layers = np.maximum(np.round(high - low + 0.2), 1).astype(int)
        places = ((points - low) * (layers / (high - low + 1e-9))).astype(int)
        _, track, size = np.unique(np.ravel_multi_index(places.T, layers), return_inverse=True, return_counts=True)
        means = [np.bincount(track, values.ravel()) / size for values in np.broadcast_arrays(alpha, delta, f1dot)]
        return np.column_stack([np.full(len(size), self.freq_hz), *means])

    @cached_property
    def track_cycles(self) -> NDArray[np.float64]:
        return self.cycles(self.tracks, self.tracks[:, 0])

    @cached_property
    def shifts(self) -> NDArray[np.int64]:
        """(track, stretch): how many of the track layer's bins a track is from its source's frequency."""
        centred_s = (np.arange(ATOMS) - (ATOMS - 1) / 2) * ATOM * SEGMENT_S
        slope_hz = self.track_cycles.reshape(len(self.tracks), -1, ATOMS) @ centred_s / (centred_s @ centred_s)
        return np.rint(slope_hz / TRACK_HZ).astype(np.int64)

    @cached_property
    def stencil(self) -> NDArray[np.float64]:
        """(offset, 5), in `basis`: a lattice within reach of a track, and no wider than the cell."""
        widths, settings = np.r_[TRACK_HZ, np.ptp(self.cell.region.limits, axis=1)], self.settings
        sides = (widths[:, None] * self.to_basis(*np.array(self.cell.point[:2])))[widths > 0]
        box = np.diag(np.arange(len(sides)) > 0)
        coherent = sides @ self._metric(1) @ sides.T / settings.coherent_step**2 + 0.3 * box
        reach = sides @ self._metric(self.stretches) @ sides.T / settings.coherent_radius**2 + box
        squeeze, axes = eigh(reach, coherent)
        ranges = (np.arange(-math.floor(radius), math.floor(radius) + 1) for radius in squeeze**-0.5)
        lattice = np.stack(np.meshgrid(*ranges), -1).reshape(-1, len(squeeze))
        return lattice[lattice**2 @ squeeze <= 1] @ axes.T @ sides

    @cached_property
    def waves(self) -> NDArray[np.complex64]:
        """(atom, offset): what undoes each offset of the stencil."""
        angle = ((self.basis - self.basis.mean(0)) @ self.stencil.T).astype(np.float32)
        return np.cos(angle) - 1j * np.sin(angle)

    def moved(self, sources: NDArray, offset: NDArray) -> NDArray[np.float64]:
        """Return sources after those offsets of the stencil."""
        step = self.stencil[offset]
        alpha, delta = angles(unit_vectors(sources[:, 1], sources[:, 2]) + step[:, 1:4])
        alpha = sources[:, 1] + (alpha - sources[:, 1] + np.pi) % (2 * np.pi) - np.pi
        return np.column_stack([sources[:, 0] + step[:, 0], alpha, delta, sources[:, 3] + step[:, 4]])
