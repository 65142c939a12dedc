"""The whole-run case's depth and cost, and the check that a search near each source finds what a whole one does."""

import math
import tempfile
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.benchmark.bench import Bench, are_found
from cw_dnn.benchmark.figures import depth_at, depth_curve, proportion
from cw_dnn.benchmark.whole_run_case import FOUND_AT, PER_BAND, SURVEY, WholeRun
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.region import BAND_HZ, Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import write_sfts
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.registry import DEFAULT

_TIMED_S = 25.0  # a band that takes longer is timed in part
_DEPTH_STEP, _MOST_DEPTHS = 1.1, 7
_DEPTH = 60.0, 2.2e7, 25000.0, 0.17  # a first guess: for so much data and such segments, and how it grows with those


class Searcher:
    """The cascade made ready for a case, at the bench's effort."""

    def __init__(self, bench: Bench, case: WholeRun) -> None:
        self.bench, self.case, self.scan = bench, case, bench.scan(DEFAULT, case.setup, case.band)
        self.window, self.schedule = self.scan.window(case.band), self.scan.engine.stages.schedule

    @cached_property
    def thresholds(self) -> dict[str, float]:
        return {name: self.bench.threshold(self.scan, FOUND_AT, name) for name in ("score", "untrained")}

    def data(self, seed: int, depth: float) -> tuple[Spectra, Sources]:
        case = self.case
        noise = case.noise(case.band, seed)
        sources = case.sources(case.band, seed)
        noise.bins[:] += case.signals(seed, self.bench.folder) / np.float32(depth)
        return noise, replace(sources, h0=sources.h0 / depth)

    def near(self, seed: int, depth: float) -> NDArray[np.bool_]:
        """Return whether each of a band's sources is found with the head, and without it."""
        spectra, sources = self.data(seed, depth)
        raw = spectra.cut(self.window)
        odds = self.scan.recovered(self.scan.condition(raw, whiten(raw, self.case.timestamps), self.case.band), sources)
        return np.column_stack([odds.scores[name] > threshold for name, threshold in self.thresholds.items()])

    def whole(self, seed: int, depth: float) -> NDArray[np.bool_]:
        """Return whether `search` finds each of them in SFT files."""
        (spectra, sources), case = self.data(seed, depth), self.case
        toplist = self.bench.search(case.setup, spectra, case.band).toplists[DEFAULT]
        return are_found(case.setup, sources, toplist[toplist["pvalue"] <= FOUND_AT])

    def cost(self) -> dict[str, float]:
        """Time a band of noise from its files to its verdict, with its cells' groups taken evenly."""
        case, scan, _ = self.case, self.scan, self.scan.levels
        groups = scan.parts(case.band)
        stride = math.ceil(self.schedule.cpu_s / _TIMED_S)
        with tempfile.TemporaryDirectory(prefix="cwdnn-run-") as folder:
            files = SFTFiles.index(write_sfts(case.timestamps, case.noise(case.band, 10**6), Path(folder)), None)
            started = time.process_time()
            raw = files.read(self.window)
        scan.piece(raw, case.band, slice(0))
        prepared = time.process_time()
        rows = scan.piece(raw, case.band, slice(stride // 2, None, stride))
        searched = time.process_time()
        scan.search(raw, case.band, rows)
        share = len(range(stride // 2, groups, stride)) / groups
        return {"cpu_s": time.process_time() - started + (searched - prepared) * (1 / share - 1), "timed_share": share}

    def guess(self) -> float:
        if self.case.target.depth:
            return self.case.target.depth
        depth, data_s, coherence_s, growth = _DEPTH
        timestamps, first = self.case.timestamps, self.schedule.first
        return (
            depth
            * (len(timestamps) * timestamps.timebase_s / data_s) ** 0.25
            * (first.coherence_s / coherence_s) ** growth
        )


def _near(searcher: Searcher, seeds: range, depth: float) -> NDArray[np.bool_]:
    _ = searcher.thresholds  # which needs the pool itself
    return np.concatenate(searcher.bench.map(f"depth {depth:g}", lambda seed: searcher.near(seed, depth), seeds))


def measure_depth(bench: Bench, case: WholeRun, sources: int) -> dict[str, Any]:
    """Search near that many sources at three depths or more, which lie on both sides of D90, or for a target of D95."""
    searcher = Searcher(bench, case)
    seeds = range(math.ceil(sources / PER_BAND))
    found: dict[int, NDArray[np.bool_]] = {}
    steps, level = [-1, 0, 1], 0.95 if case.target.depth else 0.9
    while steps and len(found) < _MOST_DEPTHS:
        step = steps.pop(0)
        found[step] = _near(searcher, seeds, round(searcher.guess() * _DEPTH_STEP**step))
        shares = [each[:, 0].mean() for each in found.values()]
        if not steps and min(shares) > 0.9:
            steps.append(max(found) + 1)
        elif not steps and max(shares) <= level:
            steps.append(min(found) - 1)
    depths = [round(searcher.guess() * _DEPTH_STEP**step) for step in sorted(found)]
    curve, untrained = (depth_curve(depths, (found[step][:, i] for step in sorted(found))) for i in (0, 1))
    schedule, counted_s = searcher.schedule, searcher.scan.statistic.cpu_s
    survey_hz = () if case.target.depth else np.arange(*SURVEY) + 0.5
    return {
        "data": case.data,
        "freq_hz": case.freq_hz,
        "effort": bench.choices.options.effort,
        "coherence_s": schedule.first.coherence_s,
        "templates": schedule.templates,
        "curve": curve,
        "d90": depth_at(curve, 0.9),
        "d95": depth_at(curve, 0.95),
        "untrained_d95": depth_at(untrained, 0.95),
        "untrained_d90": depth_at(untrained, 0.9),
        **searcher.cost(),
        "counted_cpu_s": counted_s(case.band),
        "counted_survey_cpu_s": sum(counted_s(Band(low, low + BAND_HZ)) for low in survey_hz) / BAND_HZ,
    }


def check_shortcut(bench: Bench, case: WholeRun, sources: int) -> dict[str, Any]:
    """Search for the same sources near their places and in whole bands, at a depth where about a fifth are lost."""
    searcher = Searcher(bench, case)
    seeds = range(math.ceil(sources / PER_BAND))
    depth = round(searcher.guess() * _DEPTH_STEP**2)
    near = _near(searcher, seeds, depth)[:, 0]
    whole = np.concatenate([searcher.whole(i, depth) for i in seeds])
    return {
        "data": case.name,
        "depth": depth,
        "near": proportion(near),
        "whole": proportion(whole),
        "only_near": int((near & ~whole).sum()),
        "only_whole": int((whole & ~near).sum()),
    }
