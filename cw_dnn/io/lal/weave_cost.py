"""What a coherent search by `lalpulsar_Weave` costs, from fits to its template counts."""

import math

import numpy as np

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band, Region

_TEMPLATE_S = 1.3e-7  # CPU time for each detector, on one core of a 2023 server
_SHORTEST_S = 81000  # Weave's segment
# Templates over 1e6 s at a mismatch of 0.2: for each Hz, for each Hz/s, and over the sky for each square Hz.
_PER_HZ, _PER_HZ_S, _PER_SKY = 2.9e6, 3e11, 0.55


def default_mismatch(span_s: float) -> float:
    """The 2019 paper's: 0.1 at 1e5 s and 0.2 at 1e6 s."""
    return 0.1 if span_s < 3e5 else 0.2


def weave_cpu_s(timestamps: Timestamps, region: Region, band: Band, mismatch: float | None = None) -> float:
    """It is good to a factor of about 3."""
    length = max(timestamps.span_s, _SHORTEST_S) / 1e6
    scale = 0.2 / (mismatch or default_mismatch(timestamps.span_s))
    frequencies = 1 + band.width_hz * length * _PER_HZ * math.sqrt(scale)
    spins = 1 + np.ptp(region.f1dot_hz_s) * length**2 * _PER_HZ_S * math.sqrt(scale)
    sky = np.ptp(region.alpha_rad) * np.ptp(np.sin(region.delta_rad)) / (4 * math.pi)
    points = sky * band.high_hz**2 * scale * _PER_SKY * length ** (0.75 if length < 1 else 1.2)
    points += (16 + 8 * math.sqrt(points)) * (1 - sky) ** 2  # Weave pads a patch
    templates = frequencies * (spins if region.is_sky_point else (spins + 2) * (1 + points))
    return float(templates * _TEMPLATE_S * len(timestamps.detectors))
