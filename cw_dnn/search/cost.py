"""What a search will cost, before it starts."""

import logging
import math
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.limits import upper_limit
from cw_dnn.band.statistic import Scan
from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.errors import InputError
from cw_dnn.data.region import Band
from cw_dnn.io.cache import cache_path
from cw_dnn.io.lal.weave_cost import weave_cpu_s
from cw_dnn.search.job import Job

LONG_RUN_S = 60
_PROBED_BLOCKS, _PROBED_BANDS, _PROBE_S = 4, 9, 1.0
_COSTED_BANDS = 100
_MEASURE_S = 4e-3, 8e-5  # for LALSuite's 2F in one band: at least, and for each SFT
_THREAD_MB = 60
_LIGHT_SHARE, _HEAVY_SHARES = 0.1, (0.2, 0.6)  # of the peak memory, for each thread; the first and the further ones
_LOG = logging.getLogger(__name__)


def _total_s(cpu_s: Callable[[Band], float], bands: list[Band]) -> float:
    return len(bands) * float(np.mean([cpu_s(band) for band in bands[:: math.ceil(len(bands) / _COSTED_BANDS)]]))


def announce_cost(job: Job) -> None:
    """Warn of a long search, from the statistics' rough costs."""
    for statistic in job.statistics:
        cpu_s, most_s = _total_s(statistic.cpu_s, job.bands), statistic.most_cpu_s
        message = f"{statistic.name}: the estimated cost is {cpu_s:.3g} CPU s ({cpu_s / 3600:.3g} CPU hours)"
        cure = "A narrower `freq`, `alpha`, `delta` or `f1dot` costs less."
        if cpu_s > most_s:
            raise InputError(f"{message}, and one run is limited to {most_s / 3600:.0f} CPU hours. {cure}")
        if cpu_s > LONG_RUN_S:
            _LOG.warning("%s. %s", message, cure)


class Estimate(NamedTuple):
    band_s: NDArray[np.float64]  # the CPU time of each band
    calibration_s: float  # for what the cache lacks
    other_s: float  # starting, planning, and LALSuite's 2F
    memory_mb: float  # of one process
    weave_s: float | None  # None where the span is beyond a coherent search

    @property
    def cpu_s(self) -> float:
        return float(self.band_s.sum()) + self.calibration_s + self.other_s


def _band_s(job: Job, scan: Scan, bands: list[Band]) -> float:
    """Time a few of the search's own bands, or a sample of a dear one."""
    started = time.process_time()
    (raw,) = job.data.read([scan.bins(bands[0])])
    reading_s, costs = time.process_time() - started, []
    if timed := scan.timed(raw, bands[0]):
        return reading_s + timed.band_s + (timed.limit_s if job.request.confidence else 0)
    bands = [bands[0], *bands]  # the first compiles the kernels
    for band, raw in zip(bands, job.data.read([scan.bins(band) for band in bands]), strict=True):
        started = time.process_time()
        outcome = scan.search(raw, band)
        if job.request.confidence:
            upper_limit(scan, outcome, job.request.confidence)
        costs.append(time.process_time() - started)
        if sum(costs[1:]) > _PROBE_S and len(costs) > 2:
            break
    return float(np.mean(costs[1:]))


def _probe(job: Job, block: range) -> tuple[float, float, float]:
    """Return the CPU time of a band, of the calibration, and of planning."""
    middle = block[max(0, len(block) // 2 - _PROBED_BANDS // 2) :][:_PROBED_BANDS]
    started = time.process_time()
    scans = job.scans(block.start)
    planning_s, bands_s, calibration_s = time.process_time() - started, 0.0, 0.0
    for scan in scans.values():
        bands_s += (band_s := _band_s(job, scan, [job.bands[index] for index in middle]))
        calibration_s += 0 if cache_path("noise", scan.cache_key()).exists() else scan.calibration_s(band_s)
    return bands_s, calibration_s, planning_s


def estimate(job: Job, threads: int) -> Estimate:
    """Time a few frequency blocks on this machine, and interpolate between them."""
    blocks, timestamps, started_s = job.blocks, job.setup.timestamps, time.process_time()
    whole = [block for block in blocks if job.bands[block.start].width_hz == job.bands[0].width_hz]
    middle_hz = np.array([job.bands[block[len(block) // 2]].low_hz for block in blocks])
    # Most of the cost is at the top.
    places = [1.0] if job.is_heavy else np.sqrt(np.linspace(0, 1, _PROBED_BLOCKS))
    chosen = np.unique(np.round((len(whole) - 1) * np.array(places)).astype(int))
    with thread_pool(1):
        probes = np.array([_probe(job, blocks[index]) for index in chosen])
    probes[0, 2] = min(probes[:, 2])  # the first may have compiled the kernels
    band_s, calibration_s, planning_s = (
        np.exp(np.interp(np.log(middle_hz), np.log(middle_hz[chosen]), np.log(column + 1e-3))) for column in probes.T
    )
    share = _LIGHT_SHARE
    if job.is_heavy:  # one block takes seconds to time, so the others are scaled by their counted cost
        counted = np.array([job.rough_cpu_s(job.bands[block.start]) for block in blocks])
        band_s *= counted / counted[chosen[0]]
        share = (_HEAVY_SHARES[0] + _HEAVY_SHARES[1] * (threads - 1)) / threads  # each may hold its own band
    measured = min(len(job.bands), job.request.toplist_limit or math.inf) * sum(
        each.reports_2f for each in job.statistics
    )
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    weave = partial(weave_cpu_s, timestamps, job.setup.region, mismatch=job.request.semi_max_mismatch)
    return Estimate(
        band_s.repeat([len(block) for block in blocks]),
        float(calibration_s.sum()),
        started_s + float(planning_s.sum()) + measured * (_MEASURE_S[0] + _MEASURE_S[1] * len(timestamps)),
        peak_mb + threads * (_THREAD_MB + share * peak_mb + sum(each.memory_mb for each in job.statistics)),
        _total_s(weave, job.bands) if timestamps.is_days else None,
    )
