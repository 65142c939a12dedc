"""The distribution of a band's loudest score in noise.

Let N(s) be the mean number of separate noise candidates above score s in one band. The p-value of s is 1 - exp(-N(s)).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ODDS_SCALE = 1.1  # of the fall of N with log-odds. N falls about as their inverse does, so this errs high
_STEPS = 30  # at which N is tabulated below the fit
_LEAST_WEIGHT = 1e-100  # whose square is still a number
_LONGEST_FALL = 200  # in the log of N, which a known shape is followed for


@dataclass(frozen=True, eq=False)
class NoiseDistribution:
    score: NDArray[np.float64]  # increasing
    log_count: NDArray[np.float64]  # log N at each score

    def pvalue(self, score: NDArray) -> NDArray[np.float64]:
        """Return the chance that noise alone scores as much in one band.

        Beyond the table, log N goes on in a straight line. It really bends down, so this errs high.
        """
        slopes = (np.diff(self.log_count) / np.diff(self.score))[[0, -1]]
        log_count = np.interp(score, self.score, self.log_count)
        log_count += slopes[0] * np.minimum(score - self.score[0], 0)
        log_count += slopes[1] * np.maximum(score - self.score[-1], 0)
        return -np.expm1(-np.exp(np.clip(log_count, -690, 10)))

    def threshold(self, false_alarm: float) -> float:
        """Return the score whose p-value is `false_alarm`."""
        grid = np.linspace(self.score[0] - 20, self.score[-1] + 700, 20000)
        return float(np.interp(-math.log(false_alarm), -np.log(self.pvalue(grid)), grid))


def _independent(weight: NDArray, origin: NDArray) -> NDArray[np.float64]:
    """Return how many independent trials the candidates up to each one are worth. Those of one origin are not."""
    order = np.argsort(origin, kind="stable")
    before = np.cumsum(weight[order]) - weight[order]
    kin = np.empty(len(weight))  # the weight of each one's origin that comes before it
    kin[order] = before - before[np.searchsorted(origin[order], origin[order])]
    return np.cumsum(weight) ** 2 / np.cumsum(weight * (weight + 2 * kin))


def fit_distribution(
    score: NDArray,
    weight: NDArray,
    fitted: int,
    origin: NDArray | None = None,
    least_scale: float = 0.0,
    log_shape: Callable[[NDArray], NDArray] | None = None,
) -> NoiseDistribution:
    """Count simulated candidates, each of which stands for `weight` of them in a band.

    The loudest, worth `fitted` independent trials or half of all, give the level of N and the scale of its exponential
    fall. If the `log_shape` of that fall is known, they give only its level.
    """
    order = np.argsort(-score, kind="stable")
    order = order[np.isfinite(score[order]) & (weight[order] > _LEAST_WEIGHT)]
    ranked, weight = score[order], weight[order]
    count = np.cumsum(weight)
    trials = _independent(weight, order if origin is None else origin[order])
    base = max(int(np.argmax(trials >= min(fitted, trials.max() / 2))), 1)
    scale = max(float(np.average(ranked[:base] - ranked[base], weights=weight[:base])), least_scale, 1e-9)
    above = ranked[base] + scale * np.arange(_LONGEST_FALL if log_shape else 2)
    log_fall = log_shape(above) - log_shape(above[0]) if log_shape else (above[0] - above) / scale
    ranks = np.searchsorted(count[:-1], np.geomspace(count[base], count[-1], _STEPS)[1:-1])
    below, first = np.unique(ranked[ranks[ranked[ranks] < ranked[base]]], return_index=True)
    log_below = np.log(count[ranks[ranked[ranks] < ranked[base]][first]])
    return NoiseDistribution(np.r_[below, above], np.r_[log_below, math.log(count[base]) + log_fall])


def from_maxima(loudest: NDArray, fitted: int) -> NoiseDistribution:
    """Fit the loudest score of each band of noise. A band has watched only the scores above its own."""
    return fit_distribution(np.sort(loudest)[::-1], 1 / np.arange(len(loudest), 0, -1), fitted)
