"""doublefft's whole searches of a sky patch over 2^24 s, from LALSuite's SFT files: depth, false alarms and cost."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.benchmark.cases import SQRT_SN
from cw_dnn.benchmark.false_alarms import RATES, NoiseStudy, noise_spectra
from cw_dnn.benchmark.figures import FALSE_ALARM, depth_at, proportion
from cw_dnn.benchmark.speed import timed_search
from cw_dnn.benchmark.vectors import TIMEBASE_S, TIMESTAMPS
from cw_dnn.core.observation import Timestamps
from cw_dnn.core.region import BAND_HZ, Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.frame import BIN_HZ, SEGMENT_S
from cw_dnn.geometry.plan import rung_of
from cw_dnn.geometry.skygrid import PAPER_SPAN_S, SkyGrid
from cw_dnn.lalio.fakedata import add_sources, write_sfts
from cw_dnn.networks.fourclass import LENGTH, FourClass
from cw_dnn.search import search
from cw_dnn.simulate.noise import complex_noise
from cw_dnn.simulate.tones import line_tones
from cw_dnn.store.results import SearchResult

PATCH = Region((1.0, 1.003), (0.5, 0.503), (0.0, 0.0))
_WIDE = Region((1.0, 1.012), (0.5, 0.512), (0.0, 0.0))
_DEPTHS = (20, 45, 55, 70)
_LOW_HZ, _BANDS = 100.0, 8  # in one file
_SOURCES = 10  # in one band, so far apart that each is found or missed alone
_GRID_POINTS, _FLOPS = 5609178, 20.8e9  # the paper's, at 100 Hz; and of its processor


def _add_lines(spectra: Spectra, timestamps: Timestamps, rng: np.random.Generator) -> None:
    """Put a steady line of sqrt(Sn) in each band of the first detector."""
    timebase_s, bins = timestamps.timebase_s, range(spectra.first_bin, spectra.first_bin + spectra.bins.shape[1])
    for freq_hz in _LOW_HZ + BAND_HZ * (np.arange(_BANDS) + rng.random(_BANDS)):
        line = line_tones(rng, timestamps, 0, freq_hz, SQRT_SN * math.sqrt(timebase_s / 2), 0.0)
        spectra.bins[:] += line.in_sfts(bins, timebase_s)


def _searched(study: NoiseStudy, seed: int, lines: bool, sources: Sources | None, threads: int) -> SearchResult:
    timestamps, band = study.timestamps(), Band(_LOW_HZ, _LOW_HZ + _BANDS * BAND_HZ)
    spectra = noise_spectra(study, band, 260_000_000 + seed, 0.08)
    if lines:
        _add_lines(spectra, timestamps, np.random.default_rng([0xBE7C, 2023, seed]))
    if sources:
        add_sources(spectra, timestamps, sources)
    with tempfile.TemporaryDirectory(prefix="cwdnn-patch-") as folder:
        write_sfts(timestamps, spectra, Path(folder), study.window)
        alpha, delta, f1dot = map(tuple, PATCH.limits)
        return search(
            f"{folder}/*.sft", band, alpha=alpha, delta=delta, f1dot=f1dot, statistics="doublefft", threads=threads
        )


def _found(study: NoiseStudy, seed: int, lines: bool, threads: int) -> NDArray[np.bool_]:
    """Return (source, depth). The bands take the depths in turn."""
    count, rng = _BANDS * _SOURCES, np.random.default_rng([0xBE7C, 2024, seed])
    sources = Sources.draw(rng, count, Band(0.3, 0.7), PATCH, SQRT_SN, study.timestamps().middle_gps)
    depth = np.resize(_DEPTHS, _BANDS).repeat(_SOURCES)
    freq_hz = _LOW_HZ + (np.arange(count) + sources.freq_hz) * BAND_HZ / _SOURCES
    sources = replace(sources, freq_hz=freq_hz, h0=sources.h0 / depth)
    toplist = _searched(study, 10**6 + seed, lines, sources, threads).toplists["doublefft"]
    flagged_hz = np.array(toplist["freq"][toplist["pvalue"] <= FALSE_ALARM])
    found = (np.abs(freq_hz[:, None] - flagged_hz) < 1e-5).any(1)
    return np.column_stack([found[depth == each] for each in _DEPTHS])


def patch(study: NoiseStudy, lines: bool, sources: int, bands: int, threads: int, progress: bool) -> dict[str, Any]:
    """Search that many isotropic sources at each depth, and that many bands without any."""
    files = math.ceil(sources * len(_DEPTHS) / (_BANDS * _SOURCES)), math.ceil(bands / _BANDS)
    with_sources, without = (tqdm(range(count), study.name, unit="file", disable=not progress) for count in files)
    found = np.concatenate([_found(study, seed, lines, threads) for seed in with_sources])
    pvalues = np.concatenate(
        [_searched(study, seed, lines, None, threads).bands["doublefft_pvalue"] for seed in without]
    )
    curve = [{"depth": depth, **proportion(hits)} for depth, hits in zip(_DEPTHS, found.T, strict=True)]
    return {
        "data": study.name + ", a line in each band" * lines,
        "curve": curve,
        "d95": depth_at(curve, 0.95),
        "rates": {str(rate): proportion(pvalues <= rate) for rate in (0.5, *RATES[:2])},
    }


def modelled_hours(top_hz: Any, segment_s: Any, bound_rad: float = 0.01) -> Any:
    """Return the paper's cost of preprocessing the whole sky up to a frequency (Eqs. 61-67), in core-hours."""
    rate_hz, segments = 10.24 * top_hz, PAPER_SPAN_S / segment_s
    each = 5 * PAPER_SPAN_S * (rate_hz * np.log2(rate_hz * segment_s) + top_hz * np.log2(segments))
    return _GRID_POINTS * (top_hz / 100 * 0.01 / bound_rad) ** 2 * each / _FLOPS / 3600


def _forward_s() -> float:
    network, samples = FourClass.load(), torch.from_numpy(complex_noise(np.random.default_rng(0), (1, 200, LENGTH)))
    network.classify(samples[:, :16])
    started = time.process_time()
    network.classify(samples)
    return (time.process_time() - started) / samples.shape[1]


def cost() -> dict[str, Any]:
    """Time the command on one band and on more, for a sky point and two patches, beside the paper's network alone."""
    regions = {"a point": (replace(PATCH, alpha_rad=(1, 1), delta_rad=(0.5, 0.5)), 8), "0.003 rad": (PATCH, 4)}
    record: dict[str, Any] = {}
    study = NoiseStudy(PAPER_SPAN_S, _LOW_HZ, timebase_s=TIMEBASE_S)
    with tempfile.TemporaryDirectory(prefix="cwdnn-speed-") as name:
        folder, band = Path(name), Band(_LOW_HZ, _LOW_HZ + 9 * BAND_HZ)
        write_sfts(study.timestamps(), noise_spectra(study, band, 0, 0.08), folder)
        for label, (region, bands) in (regions | {"0.012 rad": (_WIDE, 1)}).items():
            where = [
                f"--{key}={low},{high}"
                for key, (low, high) in zip(("alpha", "delta", "f1dot"), region.limits, strict=True)
            ]
            first, few, many = (
                timed_search(folder, _LOW_HZ, "doublefft", count, threads, where)
                for count, threads in ((2, 2), (1, 1), (1 + bands, 1))
            )
            cells = SkyGrid(region, rung_of(band).high_hz, TIMESTAMPS.span_s).cell_count
            record[label] = {
                "cells": cells,
                "cpu_s": (many.cpu_s - few.cpu_s) / (bands * cells * BAND_HZ / BIN_HZ),
                "forward_s": _forward_s(),
                "memory_mb": max(usage.memory_mb for usage in (first, few, many)),
            }
    sky, lows_hz = Region(f1dot_hz_s=(0, 0)), np.arange(10, 100, BAND_HZ)
    tops_hz, counts = np.unique([rung_of(Band(low, low)).high_hz for low in lows_hz], return_counts=True)
    vectors = counts @ [SkyGrid(sky, top, PAPER_SPAN_S).cell_count for top in tops_hz] * BAND_HZ / BIN_HZ
    hours = {
        "doublefft": vectors * record["0.012 rad"]["cpu_s"] / 3600,
        "the paper's preprocessing, by its model": float(modelled_hours(100, SEGMENT_S)),
        "the paper's network alone": _GRID_POINTS * 100 / BIN_HZ * record["0.012 rad"]["forward_s"] / 3600,
    }
    return {"regions": record, "all_sky_hours": hours}
