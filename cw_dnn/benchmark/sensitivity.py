"""The main benchmark: statistics side by side on the same sources and the same noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.benchmark.figures import (
    FALSE_ALARM,
    FEWEST_NOISE_BANDS,
    ROC_RATES,
    depth_at,
    depth_curve,
    measured_distribution,
    proportion,
)
from cw_dnn.benchmark.trials import Benchmarked
from cw_dnn.data.errors import InputError

LADDER = (0.25, 0.4, 0.55, 0.7, 0.85, 1.2)  # further depths, as fractions of the case's own


def case_trials(case: Case, injections: int, ladder: int, noise_bands: int) -> list[Trial]:
    """There are `ladder` sources at each further depth."""
    counts = {case.depth: injections, 0.0: noise_bands, **{round(case.depth * share, 3): ladder for share in LADDER}}
    return [Trial(index, depth) for depth, count in counts.items() for index in range(count)]


def summarise(bench: Bench, case: Case, statistic: Benchmarked, outcomes: NDArray) -> dict[str, Any]:
    def scores(depth: float) -> NDArray:
        return outcomes["score"][outcomes["depth"] == depth]

    noise, signals = scores(0.0), scores(case.depth)
    own = statistic.noise and statistic.noise(bench.pool, bench.progress)
    measured = measured_distribution(noise)
    # With glitches a statistic is held to what it really does in them, and not to its Gaussian calibration.
    used = measured if case.glitchy or own is None else own
    if used:
        threshold = used.threshold(FALSE_ALARM)
        source = "own calibration" if used is own else "these noise bands"
    elif statistic.quoted_threshold:
        threshold, source = statistic.quoted_threshold, "quoted from the paper"
    else:
        raise InputError(
            f"The threshold of '{statistic.name}' comes from the noise bands, and their scores are too few or "
            f"all alike. Give `noise_bands` of at least {FEWEST_NOISE_BANDS}."
        )
    depths = np.setdiff1d(outcomes["depth"], 0.0)
    curve = depth_curve(depths, (scores(depth) > threshold for depth in depths))
    claimed = (own or used).threshold(FALSE_ALARM) if used else None
    costs = outcomes["cpu_s"][(outcomes["depth"] == 0) | (not (len(noise) or statistic.near))]
    return {
        "case": case.name,
        "statistic": statistic.name,
        "identity": statistic.identity,
        "depth": case.depth,
        "threshold": threshold,
        "threshold_from": source,
        "measured_threshold": measured and measured.threshold(FALSE_ALARM),
        "false_alarm": proportion(noise > claimed) if len(noise) else None,
        "vetoed": proportion(np.isneginf(noise)) if len(noise) else None,
        "false_alarm_if_ok": proportion(noise[~np.isneginf(noise)] > claimed) if np.isfinite(noise).any() else None,
        "false_alarm_at_10%": proportion(noise > own.threshold(0.1)) if own and len(noise) else None,
        "pdet": proportion(signals > threshold),
        "pdet_at_measured_threshold": measured and proportion(signals > measured.threshold(FALSE_ALARM)),
        "d90": depth_at(curve, 0.9),
        "pdet_by_depth": curve,
        "roc": [[rate, float(np.mean(signals > used.threshold(rate)))] for rate in ROC_RATES.tolist()] if used else [],
        "cpu_s": float(np.median(costs)) if statistic.timed and len(costs) else None,
        "near": statistic.near,
        "paper": case.paper,
    }
