"""Where the cascade's time goes, and how near its kernels come to what the processor can do."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import Case
from cw_dnn.benchmark.whole_run_case import WholeRun
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.series import Spectra
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import Cells
from cw_dnn.engine.first_stage import FirstStage
from cw_dnn.engine.hierarchy import Hierarchy, Levels, distinct
from cw_dnn.engine.kernels.tree import needed_below
from cw_dnn.engine.kernels.windows import Windows
from cw_dnn.engine.odds import weigh
from cw_dnn.registry import DEFAULT

T = TypeVar("T")
STAGES = ("cleaning", "atoms", "spectra", "tree", "polarisation", "ladder", "fits and head")
_LIMITED_BY = {"spectra": "arithmetic", "tree": "memory", "ladder": "arithmetic"}
_TIMED_S = 4.0  # of a whole run's band
_ATOM_PRODUCTS = 47  # multiply-adds in the ladder, for a candidate and an atom


def _least_s(function: Callable[[], object]) -> float:
    def once() -> float:
        started = time.thread_time()
        function()
        return time.thread_time() - started

    return min(once() for _ in range(7))


def _read_s(size: int, count: float) -> float:
    """Return the time to stream that many bytes from a table of that size."""
    table = np.ones(size, np.uint8)
    return _least_s(table.max) * count / size


def _multiply_s(count: float) -> float:
    """Return the time for that many multiply-adds within a large matrix product."""
    matrix = torch.ones(512, 512)
    return _least_s(lambda: matrix @ matrix) * count / 512**3


def _first_stage_limits(first: FirstStage, windows: Windows) -> dict[str, float]:
    per_slot = len(first.grid.slot) / (first.segments * first.design.slots)
    values = (2 * windows.bins[:, None] + first.tree.spread).sum()
    read = 0.0
    for bins, ends in zip(windows.bins, pairwise(windows.start), strict=True):
        rows = windows.tracks[slice(*ends)]
        for index, level in enumerate(first.tree.levels):
            if index:
                rows = needed_below(first.tree.levels[index - 1], rows, len(level.place))
            read += float(bins * (level.children[rows] >= 0).sum())
    products = float(values * (8 * per_slot + 2 * first.design.slots + 8))
    return {"spectra": _multiply_s(products), "tree": _read_s(sum(first.tree.sizes), read)}


class _Stopwatch:
    """Sums the CPU time of each stage, and that of its core operation alone."""

    def __init__(self) -> None:
        self.cpu_s: dict[str, float] = defaultdict(float)
        self.limits_s: dict[str, float] = defaultdict(float)

    def __call__(self, stage: str, share: float, function: Callable[..., T], *arguments: Any) -> T:
        """The function does that `share` of the work of one band."""
        started = time.thread_time()
        result = function(*arguments)
        self.cpu_s[stage] += (time.thread_time() - started) / share
        return result

    def engine(self, hierarchy: Hierarchy, cells: Cells, levels: Levels, share: float) -> Candidates:
        """The first stage is one kernel. Its parts are timed by leaving out its peaks, and then its tracks."""
        schedule, first = hierarchy.schedule, hierarchy.schedule.first
        atoms = hierarchy.atoms[first.grid]
        deaf = copy.copy(first)
        deaf.design = first.design._replace(peak_chance=1e-30)
        for windows in first.whole(cells):
            counts = np.minimum(np.diff(windows.start), 1)
            one = windows._replace(
                tracks=windows.tracks[windows.start[:-1][counts > 0]], start=np.r_[0, counts.cumsum()]
            )
            self("spectra", share, deaf.search, atoms, one, levels.climb)
            self("tree", share, deaf.search, atoms, windows, levels.climb)
            for name, limit_s in _first_stage_limits(first, windows).items():
                self.limits_s[name] += limit_s / share
        found = self("polarisation", share, hierarchy.peaks, cells, levels.climb)
        for before, stage, level in zip(schedule.stages, schedule.ladder, levels.passing, strict=False):
            found = self("ladder", share, distinct, found, before, level, len(found))
            products = len(found) * (_ATOM_PRODUCTS * len(stage.grid.slot) + 8 * stage.work)
            self.limits_s["ladder"] += _multiply_s(products) / share
            found = self("ladder", share, hierarchy.refine, stage, found)
        return distinct(found, schedule.ladder[-1], levels.passing[-1], len(found))

    def record(self, name: str) -> dict[str, Any]:
        cpu_s = dict(self.cpu_s)
        cpu_s["polarisation"] -= cpu_s["tree"]
        cpu_s["tree"] -= cpu_s["spectra"]
        limits = {stage: {_LIMITED_BY[stage]: limit_s} for stage, limit_s in self.limits_s.items()}
        return {"case": name, "cpu_s": {stage: max(cpu_s[stage], 0) for stage in STAGES}, "limits_s": limits}


def profile_stages(bench: Bench, case: Case | WholeRun, noise: list[Spectra]) -> dict[str, Any]:
    """Time each stage on some bands of noise, or on a sample of a dear band's cells. Any scout is left out."""
    scan = bench.scan(DEFAULT, case.setup, case.band)
    timed = _Stopwatch()
    band = case.band
    count = len(noise)
    cells = (schedule := scan.engine.stages.schedule).first.cells(band)
    sample = cells.take(slice(None, None, max(round(schedule.cpu_s / _TIMED_S), 1)))
    levels = scan.levels

    def cleaned(raw: Spectra) -> Hierarchy:
        return scan.condition(raw, whiten(raw, case.setup.timestamps), band).hierarchy

    for each, spectra in [
        (_Stopwatch(), noise[0]),
        *((timed, spectra) for spectra in noise),
    ]:  # the first loads the kernels
        hierarchy = each("cleaning", count, cleaned, spectra.cut(scan.window(band)))
        each("atoms", count, hierarchy.fill_tables)
        finalists = each.engine(hierarchy, sample, levels, count * len(sample) / len(cells))
        each("fits and head", count, weigh, hierarchy, scan.engine.head, finalists, band)
    return timed.record(case.name)
