"""Signals and lines as one tone in each SFT. Amplitudes are in units of sqrt(Sn)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from cw_dnn.data.observation import Timestamps

WANDER_S = 2e5  # how long a wandering line remembers its frequency


class Tones(NamedTuple):
    """Values in the middle of each SFT."""

    amplitude: NDArray
    cycles: NDArray[np.float64]
    freq_hz: NDArray[np.float64]

    def in_sfts(self, bins: range, timebase_s: float) -> NDArray[np.complex64]:
        """Return (sft, bin), to add to rectangular SFTs of unit noise power."""
        at = self.freq_hz * timebase_s - bins.start + 1e-4 * (self.freq_hz * timebase_s % 1 == 0)
        near = np.round(at)
        wave = np.exp(2j * np.pi * (self.cycles % 1 + (near + bins.start) / 2)) * np.sin(np.pi * (at - near))
        scale = (self.amplitude * wave * math.sqrt(timebase_s / 2) / np.pi).astype(np.complex64)
        distance = near.astype(np.float32)[:, None] - np.arange(len(bins), dtype=np.float32)
        return scale[:, None] * (1 / (distance + (at - near).astype(np.float32)[:, None]))


def line_tones(
    rng: np.random.Generator, timestamps: Timestamps, detector: int, freq_hz: float, amplitude: float, wander_hz: float
) -> Tones:
    """Return a line in each SFT of one detector. Its frequency wanders with that standard deviation."""
    node_s = np.arange(0, timestamps.span_s + 2 * timestamps.timebase_s, timestamps.timebase_s)
    kept = math.exp(-timestamps.timebase_s / WANDER_S)
    kicks = rng.standard_normal(len(node_s) + 1)
    drift_hz = wander_hz * lfilter([math.sqrt(1 - kept**2)], [1, -kept], kicks[1:], zi=kept * kicks[:1])[0]
    drift_cycles = (np.cumsum(drift_hz) - drift_hz) * timestamps.timebase_s
    time_s = timestamps.offset_s + timestamps.timebase_s / 2
    return Tones(
        amplitude * (timestamps.detector_index == detector),
        rng.random() + freq_hz * time_s + np.interp(time_s, node_s, drift_cycles),
        freq_hz + np.interp(time_s, node_s + timestamps.timebase_s / 2, drift_hz),
    )
