"""The distribution of a band's loudest score in noise, as a smooth fit to simulations.

Let N(s) be the mean number of separate noise candidates above score s in one band. The p-value of s
is 1 - exp(-N(s)). Noise runs give the density -dN/ds where candidates are common; importance-sampled
runs give its shape, up to a factor, far into the tail.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import gammainc

DEPTH = 18.0  # how far above a typical band's loudest score the fit reaches: to a p-value near 1e-7
_BINS = 40
_TRUST = 60  # weighted trials fix the level of N as well as this many noise candidates would
_BEND = 5.0  # the range of score over which the early layers stop losing candidates


@dataclass(frozen=True, eq=False)
class Tail:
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


def fit_tail(loudest: NDArray, tilted_score: NDArray, tilted_log_weight: NDArray) -> Tail:
    """Fit the log-density as a line that bends at low scores, by maximum likelihood over both kinds of run.

    `loudest` holds the same number of top scores from each noise run, so a run counts as having watched
    the scores above its last. With one score a run, that assumes nothing about candidates' independence.
    Each row of `tilted_score` holds equally likely scores of one trial, whose weight they share.
    """
    watched = loudest[:, -1]
    low = np.quantile(np.where(np.isfinite(loudest), loudest, np.inf).min(1)[np.isfinite(loudest[:, 0])], 0.1)
    edges = np.linspace(low, np.median(loudest[:, 0]) + DEPTH, _BINS + 1)
    counts = np.histogram(loudest, edges)[0]
    exposure = np.clip(edges[1:] - watched[:, None], 0, edges[1] - edges[0]).sum(0)

    centres = (edges[1:] + edges[:-1]) / 2
    where = np.digitize(tilted_score, edges)
    total = np.bincount(where.ravel(), np.exp(tilted_log_weight + low).repeat(where.shape[1]), _BINS + 2)[1:-1]
    # A bin's total is as precise as a count of its trials, less the scatter in their weights.
    inside = (where > 0) & (where <= _BINS)
    level = np.exp(np.where(inside, tilted_log_weight + tilted_score, -np.inf)).sum(1)[inside.any(1)]
    efficiency = level.mean() ** 2 / (level**2).mean() if inside.any() else 0.0
    trials = np.bincount(where.ravel(), minlength=_BINS + 2)[1:-1] / where.shape[1]
    trust = efficiency * np.convolve(np.pad(trials, 2, "edge"), np.ones(5) / 5, "valid")

    def design(score: NDArray) -> NDArray:
        above = (score - low) / _BEND
        return np.column_stack([np.ones_like(score), above, np.exp(-above)])

    basis = design(centres)
    prior = np.diag([0, 1, 0.2, 1e-6])  # weak: it matters only where data are few

    def loss(parameters: NDArray) -> tuple[float, NDArray]:
        log_density = basis @ parameters[:-1] - (centres - low)
        expected = exposure * np.exp(log_density)
        ratio = total * np.exp(-log_density - parameters[-1])
        value = (expected - counts * log_density + trust * (ratio + log_density + parameters[-1])).sum()
        tilt = trust * (1 - ratio)
        gradient = np.append((expected - counts + tilt) @ basis, tilt.sum())
        return value + parameters @ prior @ parameters / 2, gradient + prior @ parameters

    start = np.zeros(4)
    start[0] = math.log(counts.sum() / (exposure @ np.exp(low - centres)))
    start[-1] = math.log((total @ np.exp(centres - low) + 1e-300) / _BINS) - start[0]
    parameters = minimize(loss, start, jac=True, method="BFGS").x

    score = np.linspace(edges[0], edges[-1], 400)
    log_density = design(score) @ parameters[:-1] - (score - low)
    decay = max(1 - parameters[1] / _BEND, 0.3)
    density = np.exp(log_density)
    pieces = np.append((density[1:] + density[:-1]) / 2 * np.diff(score), density[-1] / decay)
    return Tail(score, np.log(np.cumsum(pieces[::-1])[::-1]))


def trial_tail(score: NDArray, log_weight: NDArray) -> Tail:
    """Fit N(s) to trials whose mean weight above s is N(s) itself."""
    order = np.argsort(-score)[: np.isfinite(log_weight).sum()]
    ranked, weight = score[order], np.exp(log_weight[order])
    count = np.cumsum(weight) / len(score)
    most = min(2.0, 0.3 * count[-1])  # N levels off in a search of a few templates
    low = ranked[min(int(np.searchsorted(count, most)), round(0.95 * len(ranked)))]
    grid = low + np.linspace(0, DEPTH, 2 * _BINS)
    above = np.searchsorted(-ranked, -grid, "right")
    support = above - np.searchsorted(-ranked, -grid - 2, "right")
    used = support >= min(15, support.max() / 2)
    curve = Polynomial.fit(grid[used], np.log(count[above[used] - 1]) + grid[used], 3, w=np.sqrt(support[used]))
    grid = grid[: np.flatnonzero(used)[-1] + 1]
    log_count = np.maximum.accumulate((curve(grid) - 0.5 * grid)[::-1])[::-1] - 0.5 * grid  # it never levels off
    # Beyond the trials, N goes on at slopes that err high.
    return Tail(np.r_[low - 1, grid, grid[-1] + 1], np.r_[log_count[0] + 1, log_count, log_count[-1] - 0.9])


def weighted_tail(loudest: NDArray, score: NDArray, log_weight: NDArray) -> Tail:
    """Rescale the `trial_tail` to the noise runs' `loudest`.

    The cascade's trials count a peak and its distant aliases apart, so over a day they run up to 25% high. Over
    1e6 s they are right, and noise runs are few. So only those runs may lower the tail, as far as their number allows.
    """
    tail = trial_tail(score, log_weight)
    start = max(tail.score[1], tail.threshold(0.4))
    seen, expected = (loudest > start).sum(), -np.log1p(-tail.pvalue(np.maximum(loudest, start))).sum()
    trust = _TRUST if gammainc(seen, 1.3 * expected) > 1e-3 else 0  # none if the Poisson count refutes them
    return Tail(tail.score, tail.log_count + math.log(max((seen + trust) / (expected + trust), 0.75)))


def count_tail(scores: NDArray, bands: float, fitted: int, power: float | None = None, scale: float = 1.0) -> Tail:
    """Count the separate candidates from that many bands of noise, and extend the loudest by a fit.

    Above the `fitted`-th loudest, N falls exponentially at a fitted rate. Given a `power`, the scores are
    values of 2F, whose N is known to go as F^power (1 + F) exp(-F / scale), and only its level
    is measured.
    """
    ranked = np.sort(scores)[::-1]
    fitted = min(fitted, len(ranked) - 1)
    base = ranked[fitted]
    if power is None:
        excess = np.linspace(0, 20, 3)
        above, log_fall = base + excess * np.mean(ranked[:fitted] - base), -excess
    else:
        above = base + np.linspace(0, 400, 201)
        log_fall = power * np.log(above / base) + np.log((2 + above) / (2 + base)) - (above - base) / (2 * scale)
    ranks = np.unique(np.geomspace(fitted, len(ranked) - 1, 8).astype(int))[:0:-1]
    ranks = ranks[ranked[ranks] < base]
    log_count = np.concatenate([np.log((ranks + 1) / bands), math.log((fitted + 1) / bands) + log_fall])
    return Tail(np.concatenate([ranked[ranks], above]), log_count)


def maxima_tail(loudest: NDArray, fitted: int) -> Tail:
    """Like `count_tail`, from only the loudest score of each band of noise."""
    share = count_tail(loudest, len(loudest) + 1, fitted)
    return Tail(share.score, np.log(-np.log1p(-np.exp(share.log_count))))
