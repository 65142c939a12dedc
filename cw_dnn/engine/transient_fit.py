"""Fitting transients. At each place, the fit takes the start and the duration that give the greatest F."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.records import TRANSIENT, Doppler, records
from cw_dnn.data.region import Band
from cw_dnn.data.targets import Transient
from cw_dnn.engine.atoms import Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.features import describe
from cw_dnn.engine.fit import Fits, Fitter, Fitting
from cw_dnn.engine.head import Head
from cw_dnn.engine.kernels.running_sums import best_windows
from cw_dnn.engine.odds import Odds, placed, scored

_BLOCKS = 6  # in the shortest transient
_STEPS = 14, 50  # of the start and of the duration, within one duration: while a fit climbs, and for its odds
_ROWS = 8  # parts of a transient with equal energy, which the head compares


def fitting_for(transient: Transient) -> Fitting:
    block_s = transient.duration_s[0] / _BLOCKS
    return Fitting(stretch_s=3 * block_s, atom_s=block_s, steps=3)


@dataclass(frozen=True, eq=False)
class Transients:
    odds: Odds
    windows: Doppler  # the start and the duration, and their errors

    def __len__(self) -> int:
        return len(self.odds)

    def take(self, index: NDArray | list[int]) -> "Transients":
        return Transients(self.odds.take(index), self.windows[index])

    def __add__(self, other: "Transients") -> "Transients":
        return Transients(self.odds + other.odds, np.concatenate([self.windows, other.windows]))


class TransientFitter(Fitter):
    """Its times are in blocks, counted from the start of the data."""

    @property
    def transient(self) -> Transient:
        assert self.grid.model.region.transient
        return self.grid.model.region.transient

    @cached_property
    def _block_s(self) -> float:
        return float((self.grid.slot.max() + 1) * self.grid.duration_s / self.times)

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        """A range, which may begin before the data."""
        first, last = np.rint(
            (np.array(self.transient.start_gps) - self.grid.model.timestamps.first_gps) / self._block_s
        )
        return np.array([min(first, self.times - 1), min(last + 1, self.times)], int)

    def _durations(self, steps: int) -> tuple[NDArray, NDArray, NDArray]:
        """Return them, their strides, and their weights in a prior that is even in the start and in the duration."""
        shortest, longest = np.array(self.transient.duration_s) / self._block_s
        durations = np.geomspace(shortest, longest, 1 + math.ceil(steps * math.log(longest / shortest)))
        durations = np.unique(durations.round()) if self.transient.window == "rect" else durations
        weight = np.gradient(durations) if len(durations) > 1 else np.ones(1)
        return durations, np.maximum(durations // steps, 1).astype(int), weight / weight.sum() / np.ptp(self._starts)

    def _windows(self, amplitude: NDArray, gram: NDArray, steps: int) -> tuple[NDArray, NDArray, NDArray]:
        """Return each one's best start and duration, and the moments around them."""
        sums = np.concatenate([amplitude.view(amplitude.real.dtype), gram], 2, dtype=np.float32)
        sums = sums.reshape(len(sums), self.shape[0], self.times, -1, 7).sum((1, 3))
        early, (durations, *rest) = max(-self._starts[0], 0), self._durations(steps)
        sums = np.pad(sums, ((0, 0), (early, 0), (0, 0)))
        best, moments = best_windows(sums, self._starts + early, durations, *rest, self.transient.window != "rect")
        return best[:, 0] - early, durations[best[:, 1]], moments

    def _envelope(self, start: NDArray, duration: NDArray) -> NDArray[np.float32]:
        """Return (candidate, block)."""
        envelope = self.transient.envelope((np.arange(self.times) + 0.5 - start[:, None]) / duration[:, None])
        return np.tile(
            envelope.astype(np.float32).repeat(len(self._basis) // (self.times * self.shape[0]), 1), self.shape[0]
        )

    def _sums(self, atoms: Atoms, candidates: Candidates) -> tuple[NDArray, NDArray, NDArray]:
        amplitude, gram, removed = super()._sums(atoms, candidates)
        envelope = self._envelope(*self._windows(amplitude, gram, _STEPS[0])[:2])[..., None]
        return amplitude * envelope, gram * envelope**2, removed

    def _in_rows(self, sums: NDArray) -> NDArray[np.float64]:
        """Return (fit, detector, row, 7)."""
        sums = sums.reshape(len(sums), self.shape[0], self.times, -1, 7).sum(3)
        energy = np.cumsum(sums[..., 4:6].sum((1, 3)), 1)
        row = np.minimum(_ROWS * energy / (energy[:, -1:] + 1e-20), _ROWS - 1).astype(int)
        return (row[:, None, None] == np.arange(_ROWS)[:, None]).astype(np.float32) @ sums

    def weigh(self, atoms: Atoms, head: Head, fits: Fits, band: Band) -> Transients:
        """The odds are summed over the windows, as in the transient B-statistic, and then over the fit's errors."""
        amplitude, gram, removed = super()._sums(atoms, Candidates.at(fits.coordinates))
        start, duration, moments = self._windows(amplitude, gram, _STEPS[1])
        envelope = self._envelope(start, duration)
        sums = np.concatenate(
            [amplitude.view(amplitude.real.dtype) * envelope[..., None], gram * envelope[..., None] ** 2], 2
        )
        place = placed(self.grid.model, fits.coordinates, fits.curvature, band)
        exposure = envelope**2 @ np.bincount(self._block, self.grid.weight, len(self._basis)) + 1e-20
        log_volume = place.log_volume + np.log(moments[:, 0])
        features = describe(self._in_rows(sums), log_volume, place.inset, removed, exposure, head.device)
        values = self.grid.model.timestamps.first_gps + start * self._block_s, duration * self._block_s
        ranges, variance = self.transient[:2], moments[:, 1:] / moments[:, :1]
        errors = self._block_s * np.sqrt(variance + 1 / 12 + (duration[:, None] / _STEPS[1]) ** 2 / 12)
        windows = records(
            **{name: each.clip(*ends) for name, each, ends in zip(TRANSIENT, values, ranges, strict=True)},
            **{
                f"{name}_error": np.minimum(each, np.ptp(ends))
                for name, each, ends in zip(TRANSIENT, errors.T, ranges, strict=True)
            },
        )
        return Transients(scored(head, fits, features, place), windows)
