"""The 2022 paper's sources and lines, of its Tables 3 and 4."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band, Region
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.frame import BIN_HZ
from cw_dnn.geometry.skygrid import PAPER_SPAN_S, SkyGrid

VECTOR_HZ = 100.0
BIN = Band(VECTOR_HZ - BIN_HZ / 2, VECTOR_HZ + BIN_HZ / 2)
GRID = SkyGrid(Region(f1dot_hz_s=(0.0, 0.0)), VECTOR_HZ, PAPER_SPAN_S)
SIGNAL_AMPLITUDE, LINE_AMPLITUDE = (1e-2, 10.0), (1.0, 10.0)  # in sqrt(Sn), uniform in the log


def log_uniforms(rng: np.random.Generator, limits: tuple[float, float], count: int) -> NDArray[np.float64]:
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), count))


def paper_sources(rng: np.random.Generator, count: int, region: Region, ref_time_gps: float) -> Sources:
    """Draw sources of unit h0. Iota is uniform, not its cosine, so more of them face us than really would."""
    sources = Sources.draw(rng, count, BIN, region, 1.0, ref_time_gps)
    return replace(sources, cos_iota=np.sin(np.pi / 2 * sources.cos_iota))
