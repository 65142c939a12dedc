"""doublefft's whole searches of a sky patch over 2^24 s, from LALSuite's SFT files: depth, false alarms and cost."""

import math
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import SQRT_SN
from cw_dnn.benchmark.commands import search_command
from cw_dnn.benchmark.figures import FALSE_ALARM, depth_at, depth_curve
from cw_dnn.benchmark.files import Files
from cw_dnn.benchmark.noise import NoiseStudy
from cw_dnn.data.records import DOPPLER
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import add_sources
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ, LENGTH, SEGMENT_S
from cw_dnn.papers.yamamoto2022.network import FourClass
from cw_dnn.papers.yamamoto2022.populations import VECTOR_HZ
from cw_dnn.papers.yamamoto2022.skygrid import PAPER_SPAN_S, SkyGrid
from cw_dnn.papers.yamamoto2022.statistic import PaperSearch
from cw_dnn.signal.noise import complex_noise

_PATCH = Region((1.0, 1.003), (0.5, 0.503), (0.0, 0.0))
_WIDE = Region((1.0, 1.012), (0.5, 0.512), (0.0, 0.0))
_DEPTHS = (20, 45, 55, 70)
_BANDS = 8  # in one file with sources
_SOURCES = 10  # in one band, so far apart that each is found or missed alone
_GRID_POINTS, _FLOPS = 5609178, 20.8e9  # the paper's, at 100 Hz; and of its processor


def patch(bench: Bench, study: NoiseStudy, lines: bool, sources: int, count: int) -> dict[str, Any]:
    """Search that many isotropic sources at each depth, and `count` bands without any."""
    files = Files(bench, study, _PATCH, PaperSearch.name)
    found = defaultdict(list)

    def add_lines(spectra: Spectra, bands: list[Band], seed: int) -> None:
        rng = np.random.default_rng([0xBE7C, 2023, seed])
        for band in bands if lines else ():
            study.add_line(spectra, rng, rng.uniform(*band), 1.0, 0.0)

    for seed, bands in files.bands(_BANDS * math.ceil(sources * len(_DEPTHS) / (_BANDS * _SOURCES)), 10**6, _BANDS):
        spectra = files.spectra(bands, seed)
        depth = np.resize(_DEPTHS, _BANDS).repeat(_SOURCES)
        drawn = files.setup.draw(np.random.default_rng([0xBE7C, 2024, seed]), len(depth), Band(0.3, 0.7), SQRT_SN)
        freq_hz = bands[0].low_hz + (np.arange(len(depth)) + drawn.freq_hz) * BAND_HZ / _SOURCES
        drawn = replace(drawn, freq_hz=freq_hz, h0=drawn.h0 / depth)
        add_lines(spectra, bands, seed)
        add_sources(spectra, study.timestamps, drawn)
        for each, hit in zip(
            depth.tolist(), files.found(files.search(spectra, bands, 2 * len(depth)), drawn, FALSE_ALARM), strict=True
        ):
            found[each].append(hit)
    curve = depth_curve(found, map(np.array, found.values()))
    figures = {"curve": curve, "d95": depth_at(curve, 0.95), **files.false_alarms(count, add_lines)}
    return {"data": study.name + ", a line in each band" * lines, **figures}


def modelled_hours(top_hz: Any, segment_s: Any, bound_rad: float = 0.01) -> Any:
    """Return the paper's cost of preprocessing the whole sky up to a frequency (Eqs. 61-67), in core-hours."""
    rate_hz, segments = 10.24 * top_hz, PAPER_SPAN_S / segment_s
    each = 5 * PAPER_SPAN_S * (rate_hz * np.log2(rate_hz * segment_s) + top_hz * np.log2(segments))
    return _GRID_POINTS * (top_hz / 100 * 0.01 / bound_rad) ** 2 * each / _FLOPS / 3600


def _forward_s() -> float:
    network = FourClass.load()
    samples = torch.from_numpy(complex_noise(np.random.default_rng(0), (1, 200, LENGTH)))
    network.classify(samples[:, :16])
    started = time.process_time()
    network.classify(samples)
    return (time.process_time() - started) / samples.shape[1]


def cost() -> dict[str, Any]:
    """Time the command on one band and on more, for a sky point and two patches, beside the paper's network alone."""
    regions = {
        "a point": replace(_PATCH, alpha_rad=(1, 1), delta_rad=(0.5, 0.5)),
        "0.003 rad": _PATCH,
        "0.012 rad": _WIDE,
    }
    record: dict[str, Any] = {}
    with search_command(
        study := NoiseStudy(PAPER_SPAN_S, VECTOR_HZ), 1 + _BANDS, statistics=PaperSearch.name
    ) as command:
        for label, region in regions.items():
            where = dict(zip(DOPPLER[1:], map(tuple, region.limits), strict=True))
            first, few, many = command(2, threads=2, **where), command(1, **where), command(1 + _BANDS, **where)
            cells = SkyGrid(region, study.band.block.high_hz).cell_count
            record[label] = {
                "cells": cells,
                "cpu_s": (many.cpu_s - few.cpu_s) / (_BANDS * cells * BAND_HZ / BIN_HZ),
                "forward_s": _forward_s(),
                "memory_mb": max(usage.memory_mb for usage in (first, few, many)),
            }
    sky = Region(f1dot_hz_s=(0, 0))
    lows_hz = np.arange(10, 100, BAND_HZ)
    tops_hz, counts = np.unique([Band(low, low).block.high_hz for low in lows_hz], return_counts=True)
    vectors = counts @ [SkyGrid(sky, top, PAPER_SPAN_S).cell_count for top in tops_hz] * BAND_HZ / BIN_HZ
    hours = {
        "doublefft": vectors * record["0.012 rad"]["cpu_s"] / 3600,
        "the paper's preprocessing, by its model": float(modelled_hours(100, SEGMENT_S)),
        "the paper's network alone": _GRID_POINTS * 100 / BIN_HZ * record["0.012 rad"]["forward_s"] / 3600,
    }
    return {"regions": record, "all_sky_hours": hours}
