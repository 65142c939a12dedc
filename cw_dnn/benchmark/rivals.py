"""LALSuite's own searches for each target: their cost, and for transients their sensitivity."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.figures import depth_curve
from cw_dnn.benchmark.targets import DAY_S
from cw_dnn.benchmark.whole_run import Searcher
from cw_dnn.benchmark.whole_run_case import FOUND_AT, PER_BAND, WholeRun
from cw_dnn.calibration.distribution import ODDS_SCALE, fit_distribution
from cw_dnn.compute.thinning import thin
from cw_dnn.data.observation import Timestamps
from cw_dnn.io.lal.timed import timed_cross_correlation, timed_weave, transient_statistic

_SEGMENT_S, _MISMATCHES = 5 * 86400, (0.2, 0.1)  # of Weave's published search for Cas A: semi-coherent, then coherent
_SLICES = 0.003, 0.015  # of the range of f1dot, which Weave is timed on
_LAG_S, _LAG_MISMATCH = 7200.0, 0.25  # for the cross-correlation; the second is for each parameter
_SHORT_S = 600  # its SFTs, which the orbit limits
_STEP_S = 21600  # of a transient's start and duration, for the F-statistic
_NOISE_TEMPLATES, _NEAR_TEMPLATES, _FITTED = 40_000, 10, 30


def _weave(case: WholeRun) -> dict[str, Any]:
    """Time two thin slices at the mean range of f2dot. Their difference leaves out what Weave pads a region with."""
    region, band = case.setup.region, case.band
    low, high = region.ranges(band.low_hz)["f1dot"]
    typical = -math.sqrt((low**2 + low * high + high**2) / 3)
    f2dot, place = (
        region.ranges(band.low_hz, typical)["f2dot"],
        {"alpha": region.alpha_rad[0], "delta": region.delta_rad[0]},
    )
    searches = [
        {**place, "freq": tuple(band), "f1dot": (typical, typical + share * (high - low)), "f2dot": f2dot}
        for share in _SLICES
    ]
    thin_run, thick_run = timed_weave(
        case.timestamps, case.noise(band.widened(0.1), 0), _SEGMENT_S, _MISMATCHES, searches
    )
    templates, cpu_s = (thick_run - thin_run)[:2] / np.ptp(_SLICES)
    return {"program": "Weave, 5-day segments", "cpu_s": cpu_s, "templates": templates, "timed_share": _SLICES[1]}


def _cross_correlation(case: WholeRun) -> dict[str, Any]:
    timestamps = case.timestamps
    parts = np.arange(0, timestamps.timebase_s, _SHORT_S)
    starts = (timestamps.first_gps + timestamps.offset_s[own, None] + parts for own in timestamps.by_detector)
    short = Timestamps.from_gps(
        {name: each.ravel() for name, each in zip(timestamps.detectors, starts, strict=True)}, _SHORT_S
    )
    noise = replace(case, timestamps=short).noise(case.band.widened(0.15), 0)
    cpu_s, share = timed_cross_correlation(short, noise, case.band, case.setup.region, _LAG_S, _LAG_MISMATCH)
    return {"program": f"crosscorr_v2, lag of {_LAG_S:g} s", "cpu_s": cpu_s, "timed_share": share}


def _transient(bench: Bench, case: WholeRun, count: int, quick: bool) -> dict[str, Any]:
    """Its threshold is extended from a part of a band of noise, as ours is. It searches only near each source."""
    region, timestamps, searcher = case.setup.region, case.timestamps, Searcher(bench, case)
    assert region.transient
    step_hz = 1 / (2 * region.transient.duration_s[1])
    freqs_hz = case.band.low_hz + step_hz * np.arange(_NOISE_TEMPLATES // (20 if quick else 1))
    noise = case.noise(case.band, 10**6)
    start_s = transient_statistic(timestamps, noise, region, freqs_hz[:1], _STEP_S)[1]
    scores, cpu_s = transient_statistic(timestamps, noise, region, freqs_hz, _STEP_S)
    share, peaks = len(freqs_hz) * step_hz / case.band.width_hz, thin(freqs_hz[:, None], scores, 2 / DAY_S, len(scores))
    weight = np.full(len(peaks), 1 / share)
    threshold = fit_distribution(scores[peaks], weight, _FITTED, log_shape=lambda s: -s / ODDS_SCALE).threshold(
        FOUND_AT
    )

    def found(seed: int, depth: float) -> np.ndarray:
        spectra, sources = searcher.data(seed, depth)
        nearest = np.rint(sources.freq_hz / step_hz)[:, None] + np.arange(-_NEAR_TEMPLATES, _NEAR_TEMPLATES + 1)
        theirs = transient_statistic(timestamps, spectra, region, step_hz * nearest.ravel(), _STEP_S)[0]
        return np.column_stack([theirs.reshape(nearest.shape).max(1) > threshold, searcher.near(seed, depth)[:, 0]])

    depths, seeds = [round(searcher.guess() * each) for each in (1.0, 1.25, 1.6)], range(math.ceil(count / PER_BAND))
    hits = [np.concatenate([found(seed, depth) for seed in seeds]) for depth in depths]
    theirs, ours = (depth_curve(depths, (each[:, index] for each in hits)) for index in (0, 1))
    return {
        "program": f"ComputeFstatistic_v2, steps of {_STEP_S} s",
        "cpu_s": (cpu_s - start_s) / share,
        "timed_share": share,
        "curve": theirs,
        "our_curve": ours,
        "only": [[int((each[:, i] & ~each[:, 1 - i]).sum()) for i in (0, 1)] for each in hits],
    }


def measure_rival(bench: Bench, case: WholeRun, count: int, quick: bool) -> dict[str, Any]:
    """Our own search of the same band is timed in the same run."""
    region = case.setup.region
    if region.transient:
        record = _transient(bench, case, count, quick)
    else:
        record = _cross_correlation(case) if region.orbit else _weave(case)
    return record | {"our_cpu_s": Searcher(bench, case).cost()["cpu_s"]}
