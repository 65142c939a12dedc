"""From scores to the figures that a benchmark reports. Intervals are at 68%."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from scipy.stats import binomtest

from cw_dnn.calibration.distribution import NoiseDistribution, from_maxima

FALSE_ALARM, CONFIDENCE = 0.01, 0.9
ROC_RATES = np.geomspace(1e-3, 0.5, 10)
FEWEST_NOISE_BANDS = 20


def proportion(hits: NDArray[np.bool_]) -> dict[str, float]:
    """Return a fraction with its Wilson interval."""
    interval = binomtest(int(hits.sum()), len(hits)).proportion_ci(0.683, "wilson")
    return {
        "value": float(hits.mean()),
        "low": float(interval.low),
        "high": float(interval.high),
        "count": len(hits),
    }


def depth_curve(depths: Iterable[float], hits: Iterable[NDArray[np.bool_]]) -> list[dict[str, float]]:
    return [{"depth": float(depth), **proportion(np.asarray(each))} for depth, each in zip(depths, hits, strict=True)]


def measured_distribution(noise: NDArray) -> NoiseDistribution | None:
    """Fit the loudest scores of noise bands, if there are enough."""
    noise = noise[np.isfinite(noise)]
    if len(noise) < FEWEST_NOISE_BANDS or np.ptp(np.sort(noise)[-5:]) == 0:
        return None
    return from_maxima(noise, max(10, len(noise) // 10))


def _crossing(log_depth: NDArray, found: NDArray, count: NDArray, level: float) -> float:
    """Return the log-depth of that detection probability, from a logistic curve through the nearest points."""
    fraction = (found + 0.5) / (count + 1)
    near = np.abs(logit(fraction) - logit(level)) < 2.3
    if near.sum() < 2:
        near = np.ones(len(fraction), bool)
    design = np.column_stack([np.ones(near.sum()), log_depth[near] - log_depth[near].mean()])
    line = np.zeros(2)
    for _ in range(20):  # Newton's method on the binomial likelihood
        chance = expit(design @ line)
        curvature = design.T * ((count[near] + 1) * chance * (1 - chance)) @ design
        line += np.linalg.solve(
            curvature + 1e-9 * np.eye(2), design.T @ ((count[near] + 1) * (fraction[near] - chance))
        )
    return log_depth[near].mean() + (logit(level) - line[0]) / line[1] if line[1] < 0 else math.nan


def depth_at(curve: list[dict[str, Any]], level: float) -> dict[str, float] | None:
    """Return D90, or its like, with a bootstrap interval, or None if it lies well outside the depths tried."""
    if len(curve) < 3:
        return None
    depth, value, count = (np.array([point[key] for point in curve]) for key in ("depth", "value", "count"))
    best = _crossing(np.log(depth), value * count, count, level)
    if not np.log(depth.min()) - 0.2 < best < np.log(depth.max()) + 0.2:
        return None
    draws = np.random.default_rng(0).binomial(count, (value * count + 0.5) / (count + 1), (200, len(count)))
    low, high = np.nanquantile([_crossing(np.log(depth), found, count, level) for found in draws], [0.16, 0.84])
    return {
        "value": math.exp(best),
        "low": math.exp(best - (high - low) / 2),
        "high": math.exp(best + (high - low) / 2),
    }
