"""The phase metric: the share of a signal's power that a small offset in the coordinates loses.

See Brady & Creighton, Phys. Rev. D 61, 082001. Here the averages over time are weighted by the data, gaps included.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.signal.phase import FREQ, SKY

ANTENNA_MISMATCH = 0.7  # power lost to the wrong antenna pattern, per square radian of sky offset


def group_means(values: NDArray, weight: NDArray, group: NDArray[np.int64], count: int = 0) -> NDArray[np.float64]:
    """Return the weighted mean of the rows of `values` in each of at least `count` groups."""
    total = np.maximum(np.bincount(group, weight, count), 1e-300)
    return np.column_stack([np.bincount(group, weight * column, count) / total for column in values.T])


@dataclass(frozen=True, eq=False)
class SegmentMetric:
    """For a sum of each segment's power, in which a segment counts as the square of its weight."""

    basis: NDArray[np.float64]  # (point, coordinate): the phase in cycles
    weight: NDArray[np.float64]  # (point,)
    segment: NDArray[np.int64]  # (point,)

    @cached_property
    def centred(self) -> NDArray[np.float64]:
        """The basis, less its mean in each segment."""
        return self.basis - group_means(self.basis, self.weight, self.segment)[self.segment]

    @cached_property
    def _moments(self) -> NDArray[np.float64]:
        return group_means(self.centred * self.centred[:, [FREQ]], self.weight, self.segment)

    @cached_property
    def exposure(self) -> NDArray[np.float64]:
        """Each segment's share of the weight."""
        return np.bincount(self.segment, self.weight) / self.weight.sum()

    @cached_property
    def slope(self) -> NDArray[np.float64]:
        """(segment, coordinate): how far each coordinate moves a signal's frequency in each segment."""
        return self._moments / np.maximum(self._moments[:, [FREQ]], 1e-300)

    @cached_property
    def stiffness(self) -> NDArray[np.float64]:
        """Each segment's part in the mismatch, for an error of 1 Hz in its frequency."""
        return (2 * np.pi) ** 2 * self._moments[:, FREQ] * self.exposure**2 / (self.exposure @ self.exposure)

    def _of(self, phase: NDArray) -> NDArray[np.float64]:
        share = self.weight / self.weight.sum() * self.exposure[self.segment] / (self.exposure @ self.exposure)
        return (2 * np.pi) ** 2 * (phase.T * share) @ phase

    def full(self, axes: NDArray) -> NDArray[np.float64]:
        """Return the metric of offsets along the columns of `axes`."""
        return self._of(self.centred @ axes)

    def whitening(self, freq_hz: float) -> NDArray[np.float64]:
        """Return W such that an offset x has the mismatch |x @ W|^2. The first of x @ W is a mean frequency.

        This counts the loss to the wrong antenna pattern, which is what tells the sky apart over a day at 20 Hz.
        """
        antenna = np.zeros(self.basis.shape[1])
        antenna[SKY] = ANTENNA_MISMATCH / freq_hz**2
        scale = 1 / np.sqrt(np.maximum(np.diag(self._of(self.centred)) + antenna, 1e-100))
        return np.linalg.cholesky(self.full(np.diag(scale)) + np.diag(antenna * scale**2 + 1e-13)) / scale[:, None]

    def within(self, axes: NDArray) -> NDArray[np.float64]:
        """Return what is left of that if each segment's frequency is free."""
        return self._of((self.centred - self.centred[:, [FREQ]] * self.slope[self.segment]) @ axes)

    def mean_slope(self, segments: slice = slice(None)) -> NDArray[np.float64]:
        """Return how far each coordinate moves the mean frequency over some segments."""
        return np.average(self.slope[segments], 0, self.stiffness[segments] + 1e-300)

    def between(self, axes: NDArray, segments: slice = slice(None)) -> NDArray[np.float64]:
        """Return the part that comes from the differences in frequency among some segments, if their mean is free."""
        spread = (self.slope[segments] - self.mean_slope(segments)) @ axes
        share = self.exposure[segments] @ self.exposure[segments] / (self.exposure @ self.exposure)
        return (spread.T * self.stiffness[segments]) @ spread / max(share, 1e-300)


def principal_axes(axes: NDArray, metric: NDArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return an ellipsoid's axes turned to be orthogonal in a metric, and the root of the mismatch at each one's tip.

    `metric` is that of offsets along the given `axes`.
    """
    mismatch, turn = np.linalg.eigh(metric)
    return axes @ turn, np.sqrt(np.maximum(mismatch, 1e-20))


def narrowed(axes: NDArray, metric: NDArray, mismatch: float) -> NDArray[np.float64]:
    """Shorten an ellipsoid's axes, so that none reaches beyond some mismatch."""
    axes, length = principal_axes(axes, metric)
    return axes * np.minimum(1, np.sqrt(mismatch) / length)
