"""Where the cascade's time goes, and how near its kernels come to what the processor can do."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from cw_dnn.benchmark.cascade import CascadeTrials
from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.benchmark.trials import Bench
from cw_dnn.core.series import fast_length
from cw_dnn.geometry.plan import Plan
from cw_dnn.geometry.stencil import LANES, LANES_PER_BIN, allowed_steps
from cw_dnn.kernels import tracks

T = TypeVar("T")
STAGES = ("whitening", "atoms", "filters", "tracks", "blocks", "coherent", "fits", "head")


def _least_s(function: Callable[[], object]) -> float:
    def once() -> float:
        started = time.thread_time()
        function()
        return time.thread_time() - started

    return min(once() for _ in range(7))


def _fft_s(length: int, count: float) -> float:
    """Return the time for that many of torch's FFTs, in batches that stay in cache."""
    batch = torch.ones(max(4, 2**16 // length), length, dtype=torch.complex64)
    return _least_s(lambda: torch.fft.fft(batch)) * count / len(batch)


def _read_s(size: int, count: float) -> float:
    """Return the time to stream that many bytes from a table of that size."""
    table = np.ones(size, np.uint8)
    return _least_s(table.max) * count / size


def _multiply_s(count: float) -> float:
    """Return the time for that many multiply-adds within a large matrix product."""
    matrix = torch.ones(512, 512)
    return _least_s(lambda: matrix @ matrix) * count / 512**3


def _lattice_limits(plan: Plan, case: Case, templates: np.ndarray) -> dict[str, float]:
    sample, timeline = templates[:: len(templates) // 2000 + 1], plan.timeline
    steps = allowed_steps(plan.stencil, plan.limits(case.band), sample)
    offsets = float((steps[..., 0] <= steps[..., 1]).sum() * len(templates) / max(len(sample), 1))
    padded = fast_length(LANES_PER_BIN * timeline.atoms / timeline.blocks)
    return {
        "FFT": _fft_s(padded, 2 * timeline.blocks * offsets),
        "arithmetic": _multiply_s(2 * LANES * timeline.atoms * offsets),
    }


def profile(bench: Bench, case: Case, count: int, limit_s: float) -> dict[str, Any]:
    """Time each stage on `count` bands of noise. A kernel's limit is the time of its core operation alone."""
    runner, seconds = CascadeTrials(case, bench.choices, limit_s), defaultdict(list)
    statistic, band, plan = runner.statistic, case.band, runner.statistic.plan
    centres, freq_hz = plan.bank.centre, plan.arriving_hz(band)

    def timed(stage: str, function: Callable[..., T], *arguments: Any) -> T:
        started = time.thread_time()
        result = function(*arguments)
        seconds[stage].append(time.thread_time() - started)
        return result

    for index in range(count):
        samples = timed("whitening", runner.samples, case.data(Trial(index)))
        run = timed("atoms", statistic.gated, samples, band)
        segments = samples.reshape(-1, plan.timeline.segment_samples)
        table = timed("filters", tracks.filter_layer, segments, plan.wiring, centres, freq_hz, run.compression)[0]
        peaks = timed("tracks", run.peaks)[0]
        seconds["tracks"][-1] -= seconds["filters"][-1]
        blocks = timed("blocks", run.refine, peaks)
        found = timed("coherent", statistic.coherent_search, run, blocks)
        fits = timed("fits", statistic.fit, run, found)
        timed("head", statistic.scores, statistic.separate(fits))
    limits = {
        "filters": {"FFT": _fft_s(plan.wiring.fft, len(table))},
        "tracks": {"memory": _read_s(table.size, float(plan.windows(band)[:, 1].sum() * len(plan.wiring.rows)))},
        "blocks": _lattice_limits(plan, case, peaks),
    }
    if statistic.coherent is not plan:
        limits["coherent"] = _lattice_limits(statistic.coherent, case, found.template)
    return {
        "case": case.name,
        "cpu_s": {stage: float(np.median(seconds[stage])) for stage in STAGES},
        "limits_s": limits,
    }
