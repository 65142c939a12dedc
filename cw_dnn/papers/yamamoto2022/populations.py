"""The 2022 paper's sources and lines, of its Tables 3 and 4."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.data.region import Band, Region
from cw_dnn.data.sources import Sources
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ, SEGMENT_S, TUKEY, Frame, residual_cycles
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S, Point, SkyGrid
from cw_dnn.signal.tones import Tones

VECTOR_HZ = 100.0
BIN = Band(VECTOR_HZ - BIN_HZ / 2, VECTOR_HZ + BIN_HZ / 2)
GRID = SkyGrid(Region(f1dot_hz_s=(0.0, 0.0)), VECTOR_HZ, PAPER_SPAN_S)
SIGNAL_AMPLITUDE, LINE_AMPLITUDE = (1e-2, 10.0), (1.0, 10.0)  # in sqrt(Sn), uniform in the log


def paper_sources(rng: np.random.Generator, count: int, region: Region, ref_time_gps: float) -> Sources:
    """Draw sources of unit h0. Iota is uniform, not its cosine, so more of them face us than really would."""
    sources = Sources.draw(rng, count, BIN, region, 1.0, ref_time_gps)
    return replace(sources, cos_iota=np.sin(np.pi / 2 * sources.cos_iota))


def _in_vectors(tones: Tones) -> NDArray[np.complex64]:
    """Return the samples of vectors without gaps. Phase and frequency are counted from the vector's own."""
    offset, flat = torch.from_numpy(tones.freq_hz * SEGMENT_S).float(), 1 - TUKEY / 2
    taper = torch.sinc((TUKEY * offset + 1) / 2) + torch.sinc((TUKEY * offset - 1) / 2)
    response = flat * torch.sinc(flat * offset) * taper * (math.pi / 4 * math.sqrt(SEGMENT_S / 2))
    angle = 2 * math.pi * torch.from_numpy(tones.cycles).frac().float()
    wave = torch.complex(response * angle.cos(), response * angle.sin()).numpy()
    return wave * tones.amplitude.astype(np.complex64)


def source_vectors(frame: Frame, point: Point, sources: Sources, vector_hz: float) -> NDArray[np.complex64]:
    """Return (source, segment) in the first detector. The sources' reference time is the middle of the span."""
    cycles = residual_cycles(frame, point, sources.doppler, vector_hz)
    cycles += sources.phi0_rad[:, None] / (2 * np.pi)
    return _in_vectors(Tones(sources.mixture @ frame.pattern[0], cycles, np.gradient(cycles, SEGMENT_S, axis=1)))


def line_vectors(frame: Frame, freq_hz: NDArray, amplitude: NDArray, vector_hz: float) -> NDArray[np.complex64]:
    """Return (line, segment): steady lines of complex amplitudes in the first detector, as the frame sees them."""
    cycles = freq_hz[:, None] * frame.detector_s[0] - vector_hz * frame.marks_s
    return _in_vectors(Tones(amplitude[:, None], cycles[:, 1::2], np.diff(cycles[:, ::2]) / SEGMENT_S))
