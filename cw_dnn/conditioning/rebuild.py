"""Rebuilding a time series from whitened SFTs."""

import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.fft import fft, ifft

from cw_dnn.data.series import BandSeries, Sampling, Spectra


class Rebuilder:
    """Inverts each SFT onto the shared time grid. The map is unitary, so white noise stays white."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling
        timestamps = sampling.timestamps
        self._start_s = timestamps.offset_s - timestamps.span_s / 2
        # SFTs start anywhere, so each is delayed by a fraction of a sample to land on the grid.
        first_s = (sampling.first_sample + 0.5) * sampling.step_s - timestamps.span_s / 2
        lag, self._lag = np.unique(np.round((first_s - self._start_s) / timestamps.timebase_s, 10), return_inverse=True)
        self._ramps = np.exp(2j * np.pi * np.outer(lag, np.arange(sampling.bins))).astype(np.complex64)

    def reweighted(self, weight: NDArray) -> "Rebuilder":
        other = copy.copy(self)
        other.sampling = replace(self.sampling, weight=weight)
        return other

    def __call__(self, white: Spectra, first_bin: int) -> BandSeries:
        """Use `sampling.bins` bins from `first_bin` on. Any that `white` lacks count as zero."""
        part = white.cut(range(first_bin, first_bin + self.sampling.bins))
        bins = np.zeros((len(self._lag), self.sampling.bins), np.complex64)
        bins[:, part.first_bin - first_bin :][:, : part.bins.shape[1]] = part.bins
        heterodyne_hz = first_bin / self.sampling.timestamps.timebase_s
        bins *= self._ramps[self._lag]
        by_sft = np.sqrt(self.sampling.weight) * np.exp(-2j * np.pi * heterodyne_hz * self._start_s)
        bins *= by_sft.astype(np.complex64)[:, None]
        return BandSeries(self.sampling.spread(ifft(bins, norm="ortho", overwrite_x=True)), heterodyne_hz)

    def inverse(self, samples: NDArray, first_bin: int, taper: NDArray) -> Spectra:
        """Return the SFTs of (detector, sample) values, each multiplied by `taper`."""
        sampling, timestamps = self.sampling, self.sampling.timestamps
        pieces = samples[timestamps.detector_index[:, None], sampling.first_sample[:, None] + np.arange(sampling.bins)]
        bins = fft(pieces * taper.astype(np.float32), norm="ortho")
        bins *= self._ramps.conj()[self._lag]
        bins *= np.exp(2j * np.pi * first_bin / timestamps.timebase_s * self._start_s).astype(np.complex64)[:, None]
        return Spectra(bins, first_bin)
