"""A narrow band of data, as SFT bins and as a time series."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.observation import Timestamps


def fast_length(least: float) -> int:
    """Return the next FFT length that is a power of two times 8, 9, 10, 12, 14 or 15."""
    power = 2 ** max(0, math.ceil(math.log2(least)) - 4)
    return min(factor * power for factor in (8, 9, 10, 12, 14, 15, 16) if factor * power >= least)


@dataclass(frozen=True, eq=False)
class Spectra:
    """The same consecutive bins of every SFT. Bin k is at frequency k / timebase."""

    bins: NDArray[np.complex64]  # (sft, bin)
    first_bin: int

    def cut(self, bins: range) -> "Spectra":
        """Return those of `bins` that are here."""
        start = max(bins.start - self.first_bin, 0)
        return Spectra(self.bins[:, start : max(bins.stop - self.first_bin, 0)], self.first_bin + start)


@dataclass(frozen=True, eq=False)
class Sampling:
    """One uniform time grid for all detectors, and where each SFT falls on it.

    Sample j is at (j + 1/2) step_s after the first SFT starts. Each SFT covers `bins` samples.
    """

    timestamps: Timestamps
    weight: NDArray[np.float64]  # (sft,): inverse noise power, relative to a typical SFT; 0 leaves it out
    bins: int
    length: int

    @property
    def step_s(self) -> float:
        return self.timestamps.timebase_s / self.bins

    @cached_property
    def time_s(self) -> NDArray[np.float64]:
        """Sample times, counted from the middle of the span."""
        return (np.arange(self.length) + 0.5) * self.step_s - self.timestamps.span_s / 2

    @cached_property
    def first_sample(self) -> NDArray[np.int64]:
        """The first sample inside each SFT. The small bias makes exact ties round one way."""
        return np.ceil(self.timestamps.offset_s / self.step_s - 0.5 - 1e-6).astype(np.int64)

    def spread(self, rows: NDArray) -> NDArray:
        """Lay (sft, bins) values out as (detector, sample), with zeros in the gaps."""
        out = np.zeros((len(self.timestamps.detectors), self.length), rows.dtype)
        windows = np.lib.stride_tricks.sliding_window_view(out, self.bins, axis=1, writeable=True)
        windows[self.timestamps.detector_index, self.first_sample] = rows
        return out

    @cached_property
    def sample_weight(self) -> NDArray[np.float32]:
        """The weight of each (detector, sample)."""
        return self.spread(self.weight[:, None].astype(np.float32))


@dataclass(frozen=True, eq=False)
class BandSeries:
    """Noise-weighted complex strain, heterodyned so that the band starts at zero frequency.

    In Gaussian noise the samples are independent, with variance `Sampling.sample_weight`. A signal is
    multiplied by the same weight, so a plain sum of demodulated samples is a matched filter.
    """

    samples: NDArray[np.complex64]  # (detector, sample)
    heterodyne_hz: float  # with zero phase in the middle of the span
