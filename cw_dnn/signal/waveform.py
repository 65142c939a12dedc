"""A source as it appears in SFTs, from its phase model. This serves for subtraction, and for injections."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cw_dnn.data.records import TRANSIENT
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.signal.antenna import angles, pattern_basis
from cw_dnn.signal.phase import SKY, IsolatedStar

_NODES = np.cos(np.pi * np.arange(4.5, 0, -1) / 5) / 2  # in each SFT, from its middle: where the phase is exact


class SFTWaveform:
    """Gives each SFT's bins around a source's frequency in it. Threads may share one."""

    def __init__(self, model: IsolatedStar) -> None:
        timestamps = model.timestamps
        self.model, self.timebase_s = model, timestamps.timebase_s
        self._middle_s = timestamps.offset_s + (self.timebase_s - timestamps.span_s) / 2
        time_s = self._middle_s[:, None] + self.timebase_s * _NODES
        self._positions = model.positions(timestamps.detector_index.repeat(len(_NODES)), time_s.ravel())

    def add_sources(self, spectra: Spectra, sources: Sources, taper: NDArray) -> None:
        amplitudes = sources.mixture * np.exp(1j * sources.phi0_rad)[:, None]
        for index, source in enumerate(self.model.coordinates(sources.doppler)):
            self.add(
                spectra, source, amplitudes[index], taper * self.envelope(sources.take([index]), taper.shape[-1])[0]
            )

    def envelope(self, sources: Sources, count: int) -> NDArray[np.float64]:
        """Return (source, sft, time): the amplitude of transients at `count` times in each SFT. It broadcasts."""
        if not (transient := self.model.region.transient):
            return np.ones((1, 1, 1))
        start_gps, duration_s = (sources.further[name][:, None, None] for name in TRANSIENT)
        time_s = self._middle_s[:, None] + self.timebase_s * ((np.arange(count) + 0.5) / count - 0.5)
        return transient.envelope((time_s + self.model.timestamps.middle_gps - start_gps) / duration_s)

    def add(self, spectra: Spectra, source: NDArray, amplitudes: NDArray, taper: NDArray) -> None:
        """Add the strain Re((A a + B b) exp(i phase)), for a source's coordinates and complex `amplitudes` A and B.

        `taper` is each SFT's window, or one for all, at as many times as the source is to have bins.
        """
        width, timebase_s = taper.shape[-1], self.timebase_s
        heterodyne_hz = spectra.first_bin / timebase_s
        cycles = self.model.phase(source, self._positions, heterodyne_hz).reshape(-1, len(_NODES))
        seen_bin = (cycles[:, -1] - cycles[:, 0]) / np.ptp(_NODES)
        first = np.rint(seen_bin).astype(int) - width // 2
        # Each SFT's phase is counted from its own start, and its frequency from its own first bin.
        cycles += heterodyne_hz * (self._middle_s[:, None] - timebase_s / 2) % 1 - first[:, None] * (_NODES + 0.5)
        cycles -= np.rint(cycles[:, :1])
        time = (np.arange(width) + 0.5) / width - 0.5
        between = np.linalg.solve(np.vander(_NODES).T, np.vander(time, len(_NODES)).T).astype(np.float32)
        response = self._positions.tensor @ (amplitudes @ pattern_basis(*angles(source[SKY])))
        size = np.abs(amplitudes).max() or 1.0  # strain is too small for float32 to take through an FFT
        angle = (2 * np.pi * cycles).astype(np.float32) @ between
        samples = (response / size).reshape(cycles.shape).astype(np.complex64) @ between * taper.astype(np.float32)
        samples *= np.cos(angle) + np.complex64(1j) * np.sin(angle)
        bins = torch.fft.fft(torch.from_numpy(samples)).numpy()
        bins *= (np.exp(-1j * np.pi * np.arange(width) / width) * size * timebase_s / (2 * width)).astype(np.complex64)
        _add_rows(spectra.bins, bins, first)


def _add_rows(target: NDArray, rows: NDArray, first: NDArray[np.int64]) -> None:
    """Add each row from its own `first` column on, as far as the target reaches."""
    width, count = rows.shape[1], target.shape[1]
    inside = np.flatnonzero((first >= 0) & (first + width <= count))
    if len(inside):
        sliding_window_view(target, width, 1, writeable=True)[inside, first[inside]] += rows[inside]
    for start in np.setdiff1d(first[(first > -width) & (first < count)], first[inside]).tolist():
        own = first == start
        target[own, max(start, 0) : start + width] += rows[own, max(-start, 0) : count - start]
