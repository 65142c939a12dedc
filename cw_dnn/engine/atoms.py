"""Atoms: short stretches of one detector's data, within which a signal is a pure tone.

They lie on one grid of times, or slots, for all detectors, whatever the lengths and starts of the SFTs.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.series import BandSeries, Sampling
from cw_dnn.engine.kernels.ladder import AtomTerms, Blocks
from cw_dnn.engine.kernels.packed import pack
from cw_dnn.signal.antenna import angles, pattern_basis
from cw_dnn.signal.metric import SegmentMetric
from cw_dnn.signal.phase import SKY, IsolatedStar

OVERSAMPLING = 4  # frequency columns in an atom's resolution. Taking the nearest loses 1.7% of a signal's power
_SPARE = 16  # zeros after each atom's columns, which are what lies outside the data
_BATCH = 2**19  # values that are transformed together
LONGEST_ATOM_S = 3000.0  # over which the antenna pattern changes enough to lose 1.5% of a signal's power


def sampling_for(timestamps: Timestamps, weight: NDArray, bins: int) -> Sampling:
    """Return a time grid that has room for the last atom."""
    length = math.ceil((timestamps.span_s + LONGEST_ATOM_S) / timestamps.timebase_s * bins) + 2
    return Sampling(timestamps, weight, bins, length)


def _in_slots(series: NDArray, samples: int) -> NDArray:
    """Return a view as (detector, slot, sample). The series must end in at least an atom's length of zeros."""
    return series[:, : series.shape[1] // samples * samples].reshape(len(series), -1, samples)


class AtomGrid:
    """The atoms of `samples` samples each that hold any data, in order of time."""

    def __init__(self, model: IsolatedStar, sampling: Sampling, samples: int, oversampling: int = OVERSAMPLING) -> None:
        self.oversampling = oversampling
        self.model, self.sampling, self.samples = model, sampling, samples
        self.duration_s = samples * sampling.step_s
        self.columns = oversampling * samples
        self.column_hz = 1 / (oversampling * self.duration_s)
        filled = self._by_slot(replace(sampling, weight=np.ones(len(sampling.weight))))
        self.slot, self.detector = np.nonzero(filled.T)
        self.weight = self._by_slot(sampling)[self.detector, self.slot]
        self.positions = model.positions(
            self.detector, (self.slot + 0.5) * self.duration_s - sampling.timestamps.span_s / 2
        )
        phase, frequency = model.terms(self.positions)
        single = frequency / self.column_hz, self.positions.tensor, self.slot % oversampling / oversampling
        self.terms = AtomTerms(np.ascontiguousarray(phase), *(np.ascontiguousarray(a, np.float32) for a in single))

    def _by_slot(self, sampling: Sampling) -> NDArray[np.float64]:
        return _in_slots(sampling.sample_weight, self.samples).sum(2, dtype=float)

    def reweighted(self, sampling: Sampling) -> "AtomGrid":
        other = copy.copy(self)
        other.sampling, other.weight = sampling, self._by_slot(sampling)[self.detector, self.slot]
        other.__dict__.pop("exposure", None)
        return other

    def metric(self, segment: NDArray[np.int64]) -> SegmentMetric:
        """`segment` is each atom's. Two points in each atom stand for its whole length."""
        phase, frequency = self.model.basis(self.positions)
        spread = frequency * self.duration_s / np.sqrt(12)
        points = np.concatenate([phase - spread, phase + spread])
        return SegmentMetric(points, np.tile(self.weight, 2), np.tile(segment, 2))

    @staticmethod
    def blocks(block: NDArray[np.int64], count: int) -> Blocks:
        """Group the atoms by their `block`, which is below `count`."""
        return Blocks(np.argsort(block, kind="stable"), np.r_[0, np.cumsum(np.bincount(block, minlength=count))])

    def exposures(self, block: NDArray[np.int64], count: int) -> NDArray[np.float64]:
        """Return (block, 6, 6): the weighted sum of the outer products of the response tensor."""
        tensor, out = self.positions.tensor, np.empty((count, 6, 6))
        for i, j in zip(*np.triu_indices(6), strict=True):
            out[:, i, j] = out[:, j, i] = np.bincount(block, self.weight * tensor[:, i] * tensor[:, j], count)
        return out

    def tones(self, column: NDArray[np.int64], amplitude: NDArray) -> NDArray[np.complex64]:
        """Return the series of signals that are one tone in each atom. The arrays are (signal, atom)."""
        spectra = np.zeros((len(self.slot), self.columns), np.complex64)
        inside = (column >= 0) & (column < self.columns)
        at_start = amplitude * np.exp(-1j * np.pi * column * (self.samples - 1) / self.columns)
        np.add.at(spectra, (np.nonzero(inside)[1], column[inside]), at_start[inside].astype(np.complex64))
        series = np.zeros(self.sampling.sample_weight.shape, np.complex64)
        waves = torch.fft.ifft(torch.from_numpy(spectra), norm="forward").numpy()
        _in_slots(series, self.samples)[self.detector, self.slot] = waves[:, : self.samples]
        return series * self.sampling.sample_weight

    @cached_property
    def phasors(self) -> NDArray[np.complex64]:
        """(slot within a cycle of `oversampling`, column): what turns an atom's spectrum to its phase in slot 0."""
        turns = (self.samples - 1) / 2 / self.columns - np.arange(self.oversampling)[:, None] / self.oversampling
        return np.exp(2j * np.pi * np.arange(self.columns) * turns).astype(np.complex64)

    @cached_property
    def exposure(self) -> NDArray[np.float64]:
        """The same for all of the atoms."""
        return (self.positions.tensor.T * self.weight) @ self.positions.tensor

    def channels(self, coordinates: NDArray) -> NDArray[np.float64]:
        """Return (source, 2, 6): antenna patterns a and b, mixed to have independent noise of unit power."""
        a, b = np.moveaxis(pattern_basis(*angles(coordinates[:, SKY])), 1, 0)
        a = a / np.sqrt(np.einsum("sc,sc->s", a @ self.exposure, a))[:, None]
        b = b - a * np.einsum("sc,sc->s", a @ self.exposure, b)[:, None]
        return np.stack([a, b / np.sqrt(np.einsum("sc,sc->s", b @ self.exposure, b))[:, None]], 1)


def noise_stokes(channels: NDArray, exposures: NDArray) -> NDArray[np.float32]:
    """Return (source, 3, block): the I, Q and U that noise has on average."""
    a = channels[:, 0].astype(np.float32)
    b = channels[:, 1].astype(np.float32)
    aa, bb, ab = (left[:, :, None] * right[:, None] for left, right in ((a, a), (b, b), (a, b)))
    products = np.stack([aa + bb, aa - bb, 2 * ab], 1).reshape(-1, 36)
    return (products @ exposures.reshape(-1, 36).T.astype(np.float32)).reshape(len(a), 3, len(exposures))


class Colour(NamedTuple):
    """How each (detector, SFT bin) of a series departs from the band's noise, which is what the weights follow."""

    gain: NDArray[np.float64]  # of a signal's amplitude, by the whitening
    kept: NDArray[np.float64]  # of its amplitude and of the noise's power, by the removal of lines
    removed: NDArray[np.float64]  # the power that was taken out of each SFT as lines, on average


@dataclass(frozen=True, eq=False)
class Atoms:
    """A band's data on a grid of atoms."""

    grid: AtomGrid
    series: BandSeries
    colour: Colour | None = None

    def colour_at(self, detector: NDArray[np.int64], column: NDArray) -> Colour:
        if self.colour is None:
            return Colour(np.ones(column.shape), np.ones(column.shape), np.zeros(column.shape))
        bins = self.grid.sampling.bins
        at = detector * bins + np.rint(column * (bins / self.grid.columns)).astype(int).clip(0, bins - 1)
        return Colour(*(values.take(at) for values in self.colour))

    @cached_property
    def table(self) -> NDArray[np.uint32]:
        """(atom, column): packed spectra from the heterodyne up, with phases that hold in the middle of slot 0."""
        grid = self.grid
        table = np.zeros((len(grid.slot) + 1, grid.columns + _SPARE), np.uint32)[1:]  # zeros come before it too
        batch = max(1, _BATCH // grid.columns)
        samples = _in_slots(self.series.samples, grid.samples)
        for first in range(0, len(table), batch):
            own = slice(first, first + batch)
            spectra = torch.fft.fft(torch.from_numpy(samples[grid.detector[own], grid.slot[own]]), grid.columns)
            pack(spectra.numpy() * grid.phasors[grid.slot[own] % grid.oversampling], table[own])
        return table
