"""What a search will cost, before it starts."""

import math
import resource
import sys
import time
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.compute import thread_pool
from cw_dnn.core.errors import InputError
from cw_dnn.core.observation import SPAN_LIMITS_S
from cw_dnn.core.region import Band
from cw_dnn.search.cascade import CascadeSearch
from cw_dnn.search.doublefft import DoubleFFTSearch
from cw_dnn.search.hierarchical.scan import HierarchicalScan
from cw_dnn.search.hierarchical.statistic import HierarchicalSearch
from cw_dnn.search.hierarchical.timing import timed_band
from cw_dnn.search.job import Job
from cw_dnn.search.limits import upper_limit
from cw_dnn.search.mean2f import WeaveSearch
from cw_dnn.search.scan import Scan
from cw_dnn.search.scorer import Statistic

LONG_RUN_S = 60
MOST_CPU_S = 3600e4  # for doublefft: a week on 64 cores
_PROBED_RUNGS, _PROBED_BANDS, _PROBE_S = 4, 9, 1.0
_COSTED_BANDS = 100
_MEASURE_S = 4e-3, 8e-5  # for LALSuite's 2F in one band: at least, and for each SFT
_THREAD_MB, _WEAVE_MB = 60, 300


def _total_s(statistic: Statistic, bands: list[Band]) -> float:
    sample = bands[:: math.ceil(len(bands) / _COSTED_BANDS)]
    return len(bands) * float(np.mean([statistic.cpu_s(band) for band in sample]))


def announce_cost(job: Job) -> None:
    """Warn of a long search by one of the dear statistics, from their rough costs."""
    for statistic in job.statistics:
        if not isinstance(statistic, WeaveSearch | DoubleFFTSearch | HierarchicalSearch | CascadeSearch):
            continue
        cpu_s = _total_s(statistic, job.bands)
        if isinstance(statistic, WeaveSearch):  # it calibrates on one band in each rung
            cpu_s += sum(statistic.cpu_s(job.bands[rung.start]) for rung in job.rungs)
        message = f"{statistic.name}: the estimated cost is {cpu_s:.3g} CPU s ({cpu_s / 3600:.3g} CPU hours)"
        cure = "A narrower --freq, --alpha, --delta or --f1dot costs less."
        if isinstance(statistic, DoubleFFTSearch):
            message += f", for {statistic.grid(job.bands[-1]).cell_count:,} points in sky and spin-down"
            if cpu_s > MOST_CPU_S:
                raise InputError(f"{message}, and one run is limited to {MOST_CPU_S / 3600:.0f} CPU hours. {cure}")
        if cpu_s > LONG_RUN_S:
            print(f"{message}. {cure}", file=sys.stderr, flush=True)


class Estimate(NamedTuple):
    band_s: NDArray[np.float64]  # the CPU time of each band
    calibration_s: float  # for what the cache lacks
    other_s: float  # starting, planning, and LALSuite's 2F
    memory_mb: float  # of one process
    weave_s: float | None  # None where the span is beyond a coherent search

    @property
    def cpu_s(self) -> float:
        return float(self.band_s.sum()) + self.calibration_s + self.other_s


class _NotCached(Exception):
    pass


class _Refusing(Executor):
    """Stands in for a pool, to learn whether a calibration would need one."""

    def map(self, *_: Any, **__: Any) -> Any:
        raise _NotCached


def _band_s(job: Job, scan: Scan, bands: list[Band]) -> float:
    """Time a few of the search's own bands. Of doublefft's, time a sample of the sky."""
    statistic, costs = scan.statistic, []
    if isinstance(statistic, WeaveSearch):
        return statistic.cpu_s(bands[0])
    if isinstance(scan, HierarchicalScan):
        started = time.process_time()
        (raw,) = job.data.read([scan.scorer.bins(bands[0])])
        reading_s, timed = time.process_time() - started, timed_band(scan, raw, bands[0], _PROBE_S)
        return reading_s + timed.band_s + (timed.limit_s if job.request.confidence else 0)
    if isinstance(statistic, DoubleFFTSearch) and (tiles := statistic.grid(bands[0]).tile_count) > 3:
        (raw,) = job.data.read([scan.scorer.bins(bands[0])])
        for count in (1, 1, 3):
            started = time.process_time()
            scan.piece(raw, bands[0], slice(count))
            costs.append(time.process_time() - started)
        passes = job.rough_cpu_s(bands[0]) / statistic.cpu_s(bands[0])
        return passes * (costs[1] + (tiles - 1) * max(costs[2] - costs[1], costs[1] / 2) / 2)
    bands = [bands[0], *bands]  # the first compiles the kernels
    for band, raw in zip(bands, job.data.read([scan.scorer.bins(band) for band in bands]), strict=True):
        started = time.process_time()
        outcome = scan.outcome(raw, band)
        if job.request.confidence:
            upper_limit(scan, outcome, job.request.confidence)
        costs.append(time.process_time() - started)
        if sum(costs[1:]) > _PROBE_S and len(costs) > 2:
            break
    return float(np.mean(costs[1:]))


def _probe(job: Job, rung: range) -> tuple[float, float, float]:
    """Return the CPU time of a band, of the calibration, and of planning."""
    middle, started = rung[max(0, len(rung) // 2 - _PROBED_BANDS // 2) :][:_PROBED_BANDS], time.process_time()
    scans = job.scans(rung.start)
    planning_s, bands_s, calibration_s = time.process_time() - started, 0.0, 0.0
    for scan in scans.values():
        bands_s += (band_s := _band_s(job, scan, [job.bands[index] for index in middle]))
        try:
            scan.scorer.tail(_Refusing(), False)
        except _NotCached:
            calibration_s += scan.scorer.calibration_s(band_s)
    return bands_s, calibration_s, planning_s


def estimate(job: Job, threads: int) -> Estimate:
    """Time a few rungs on this machine, and interpolate between them."""
    rungs, started_s = job.rungs, time.process_time()
    whole = [rung for rung in rungs if job.bands[rung.start].width_hz == job.bands[0].width_hz]
    middle_hz = np.array([job.bands[rung[len(rung) // 2]].low_hz for rung in rungs])
    # Most of the cost is at the top.
    places = [1.0] if job.is_hierarchical else np.sqrt(np.linspace(0, 1, _PROBED_RUNGS))
    chosen = np.unique(np.round((len(whole) - 1) * np.array(places)).astype(int))
    with thread_pool(1):
        probes = np.array([_probe(job, rungs[index]) for index in chosen])
    probes[0, 2] = min(probes[:, 2])  # the first may have compiled the kernels
    band_s, calibration_s, planning_s = (
        np.exp(np.interp(np.log(middle_hz), np.log(middle_hz[chosen]), np.log(column + 1e-3))) for column in probes.T
    )
    if job.is_hierarchical:  # one block takes seconds to time, so the others are scaled by their counted cost
        counted = np.array([job.rough_cpu_s(job.bands[rung.start]) for rung in rungs])
        band_s *= counted / counted[chosen[0]]
    names, timestamps = job.request.statistics, job.setup.timestamps
    measured = min(len(job.bands), job.request.toplist_limit or math.inf) * ("cascade" in names)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    share = (0.2 + 0.6 * (threads - 1)) / threads if job.is_hierarchical else 0.1  # each thread may hold its own band
    coherent = timestamps.span_s <= SPAN_LIMITS_S[1] + timestamps.timebase_s
    return Estimate(
        band_s.repeat([len(rung) for rung in rungs]),
        float(calibration_s.sum()),
        started_s + float(planning_s.sum()) + measured * (_MEASURE_S[0] + _MEASURE_S[1] * len(timestamps)),
        peak_mb + threads * (_THREAD_MB + share * peak_mb + _WEAVE_MB * ("mean2F" in names)),
        _total_s(WeaveSearch(job.setup, mismatch=job.request.semi_max_mismatch), job.bands) if coherent else None,
    )
