"""Sources and lines over months, as one tone in each SFT or segment. Amplitudes are in units of sqrt(Sn)."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from cw_dnn.core.observation import DetectorStates, Timestamps
from cw_dnn.core.region import unit_vectors
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.antenna import pattern_basis
from cw_dnn.geometry.frame import SEGMENT_S, TUKEY, Frame, delays, residual_cycles
from cw_dnn.geometry.skygrid import Point

WANDER_S = 2e5  # how long a wandering line remembers its frequency


class Tones(NamedTuple):
    """Values in the middle of each SFT or segment."""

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

    def in_vectors(self) -> NDArray[np.complex64]:
        """Return the samples of vectors without gaps. Phase and frequency are counted from the vector's own."""
        offset, flat = torch.from_numpy(self.freq_hz * SEGMENT_S).float(), 1 - TUKEY / 2
        taper = torch.sinc((TUKEY * offset + 1) / 2) + torch.sinc((TUKEY * offset - 1) / 2)
        response = flat * torch.sinc(flat * offset) * taper * (math.pi / 4 * math.sqrt(SEGMENT_S / 2))
        angle = 2 * math.pi * torch.from_numpy(self.cycles).frac().float()
        wave = torch.complex(response * angle.cos(), response * angle.sin()).numpy()
        return wave * self.amplitude.astype(np.complex64)


def source_tones(states: DetectorStates, timestamps: Timestamps, source: Sources) -> Tones:
    """Return one source, in each SFT."""
    rows, lead_s = (timestamps.detector_index, np.arange(len(timestamps))), timestamps.first_gps - source.ref_time_gps
    time_s = timestamps.offset_s + timestamps.timebase_s / 2
    gps, sky = timestamps.first_gps + time_s, (source.alpha_rad[0], source.delta_rad[0])
    delay = CubicSpline(states.gps, delays(states, unit_vectors(*sky)), axis=1)
    age_s = lead_s + time_s + delay(gps)[rows]
    return Tones(
        states.tensor_at(gps)[rows] @ (source.mixture[0] @ pattern_basis(*sky)),
        source.phi0_rad / (2 * np.pi) + (source.freq_hz + source.f1dot_hz_s * age_s / 2) * age_s,
        (source.freq_hz + source.f1dot_hz_s * age_s) * (1 + delay(gps, 1)[rows]),
    )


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


def source_vectors(frame: Frame, point: Point, sources: Sources, vector_hz: float) -> NDArray[np.complex64]:
    """Return (source, segment) in the first detector. The sources' reference time is the middle of the span."""
    cycles = residual_cycles(frame.time_s, frame.position_s[0], point, sources.rows, np.array([vector_hz]))
    cycles += sources.phi0_rad[:, None] / (2 * np.pi)
    return Tones(sources.mixture @ frame.pattern[0], cycles, np.gradient(cycles, SEGMENT_S, axis=1)).in_vectors()


def line_vectors(frame: Frame, freq_hz: NDArray, amplitude: NDArray, vector_hz: float) -> NDArray[np.complex64]:
    """Return (line, segment): steady lines of complex amplitudes in the first detector, as the frame sees them."""
    cycles = freq_hz[:, None] * frame.detector_s[0] - vector_hz * frame.marks_s
    return Tones(amplitude[:, None], cycles[:, 1::2], np.diff(cycles[:, ::2]) / SEGMENT_S).in_vectors()
