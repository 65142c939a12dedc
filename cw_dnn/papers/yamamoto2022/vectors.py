"""The 2022 paper's preprocessing, from SFTs to each bin's series over the segments (its Eqs. 7-31).

Its resampling of the strain is done on the narrow band alone. Samples are weighted by the inverse of the noise, and
have the variance of `Frame.variance`.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal.windows import tukey

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band, unit_vectors
from cw_dnn.data.series import Spectra, fast_length
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ, LENGTH, SEGMENT_S, STRETCH, TUKEY, Frame
from cw_dnn.papers.yamamoto2022.resample import LEAD, TAPS, interpolation_taps, resample
from cw_dnn.papers.yamamoto2022.skygrid import Point

_TAPS = interpolation_taps()
_LOG_VECTORS = 8.0  # of the independent ones in a band, with room for a wide region
_LEVEL_ERROR = 0.03  # in the noise power of one bin over months, beyond its scatter


def excess_odds(samples: NDArray[np.complex64], variance: NDArray) -> NDArray[np.float64]:
    """Return the log-odds that each vector of (detector, vector, segment) holds more power than noise does.

    No phase enters, so a loud source shows however far it is from the model.
    """
    count = variance.sum() ** 2 / (variance**2).sum()
    parts = np.ascontiguousarray(samples).view(np.float32)
    ratio = np.maximum(np.einsum("dvs,dvs->v", parts, parts) / variance.sum() - _LEVEL_ERROR, 1)
    return count * (ratio - 1 - np.log(ratio)) - _LOG_VECTORS


class Strain:
    """A band of whitened SFTs as twice oversampled series, which every grid point reads."""

    def __init__(self, white: Spectra, timestamps: Timestamps, weight: NDArray) -> None:
        count, timebase_s = white.bins.shape[1], timestamps.timebase_s
        size, middle = fast_length(2 * count), count // 2
        self.timestamps, self.step_s = timestamps, timebase_s / size
        self.band = Band(white.first_bin / timebase_s, (white.first_bin + count) / timebase_s)
        self.carrier_hz = (white.first_bin + middle) / timebase_s
        self.start_s = timestamps.offset_s - timestamps.span_s / 2
        factor = np.sqrt(weight * SEGMENT_S / timebase_s) * np.exp(-2j * np.pi * (self.carrier_hz * self.start_s % 1))
        self.pieces = np.empty((len(timestamps), size + TAPS), np.complex64)
        for first in range(0, len(timestamps), STRETCH):
            rows = slice(first, first + STRETCH)
            padded = np.zeros((len(white.bins[rows]), size), np.complex64)
            padded[:, np.arange(count) - middle] = white.bins[rows] * factor[rows, None].astype(np.complex64)
            series = torch.fft.ifft(torch.from_numpy(padded), norm="forward").numpy()
            self.pieces[rows] = np.concatenate([series[:, -LEAD:], series, series[:, : TAPS - LEAD]], 1)

    def _samples_per_segment(self, frame: Frame, wanted: Band) -> int:
        """Return enough that nothing in the band is aliased onto the wanted frequencies."""
        shift_hz = self.carrier_hz * (np.diff(frame.detector_s[0]) / (SEGMENT_S / 2) - 1)
        shift_hz -= frame.point.f1dot_hz_s * frame.marks_s[1:]
        low_hz = self.band.low_hz + shift_hz.min()
        high_hz = self.band.high_hz + shift_hz.max()
        return fast_length(
            math.ceil(max(high_hz - wanted.low_hz, wanted.high_hz - low_hz, wanted.width_hz) / BIN_HZ) + 16
        )

    def spectrogram(self, frame: Frame, steps: range) -> "Spectrogram":
        """Return the frequencies `steps` x BIN_HZ."""
        freq_hz, timestamps = np.array(steps) * BIN_HZ, self.timestamps
        size = self._samples_per_segment(frame, Band(freq_hz[0], freq_hz[-1]))
        window = (tukey(size, TUKEY, sym=False) / size).astype(np.float32)
        bins = np.empty((len(timestamps.detectors), len(steps), LENGTH), np.complex64)
        padded = np.zeros((STRETCH, size), np.complex64)
        source_cycles = (freq_hz[0] + frame.point.f1dot_hz_s * frame.marks_s / 2) * frame.marks_s
        for index, detector_s in enumerate(frame.detector_s):
            own = slice(*np.searchsorted(timestamps.detector_index, [index, index + 1]))
            cycles = self.carrier_hz * detector_s - source_cycles
            for first in range(0, LENGTH, STRETCH):
                marks = slice(2 * first, 2 * (first + STRETCH) + 1)
                resample(
                    self.pieces[own],
                    self.start_s[own],
                    self.step_s,
                    _TAPS,
                    detector_s[marks],
                    cycles[marks],
                    window,
                    padded,
                )
                spectra = torch.fft.fft(torch.from_numpy(padded)).numpy()
                bins[index, :, first : first + STRETCH] = spectra[:, : len(steps)].T
        return Spectrogram(frame, bins, steps)


@dataclass(frozen=True, eq=False)
class Spectrogram:
    """The first transform, for a tile of the grid. Between two of its points, a source moves by 3% of a bin."""

    frame: Frame
    bins: NDArray[np.complex64]  # (detector, frequency, segment), with phases at the segments' starts
    steps: range

    def vectors(self, point: Point, steps: range) -> NDArray[np.complex64]:
        """Return (detector, frequency, segment) for a grid point of the tile, and some of the frequencies."""
        frame, first = self.frame, steps.start - self.steps.start
        delays_s = frame.position_s @ (unit_vectors(*np.array(point[:2])) - frame.direction)
        spin = (point.f1dot_hz_s - frame.point.f1dot_hz_s) * frame.time_s**2 / 2
        bins = first + np.arange(len(steps))[:, None]
        at_middle = spin + (self.steps.start * BIN_HZ + point.f1dot_hz_s * frame.time_s) * delays_s[:, None]
        cycles = at_middle + bins * BIN_HZ * (frame.marks_s[:-1:2] + delays_s[:, None])
        angle = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
        return self.bins[:, first : first + len(steps)] * (np.cos(angle) - 1j * np.sin(angle))
