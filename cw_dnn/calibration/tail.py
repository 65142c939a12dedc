"""The distribution of a band's loudest score in noise, as a smooth fit to simulations.

Let N(s) be the mean number of separate noise candidates above score s in one band. The p-value of s
is 1 - exp(-N(s)). Noise runs give the density -dN/ds where candidates are common; importance-sampled
runs give its shape, up to a factor, far into the tail.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from scipy.optimize import minimize

DEPTH = 18.0  # how far above a typical band's loudest score the fit reaches: to a p-value near 1e-7
_BINS, _DEGREE = 40, 3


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
    """Fit a cubic to the log-density, by maximum likelihood over both kinds of run.

    `loudest` holds the same number of top scores from each noise run, so a run counts as having watched
    the scores above its last. With one score a run, that assumes nothing about candidates' independence.
    """
    watched = loudest[:, -1]
    low = np.quantile(watched[np.isfinite(watched)], 0.1)
    edges = np.linspace(low, np.median(loudest[:, 0]) + DEPTH, _BINS + 1)
    counts = np.histogram(loudest, edges)[0]
    exposure = np.clip(edges[1:] - watched[:, None], 0, edges[1] - edges[0]).sum(0)

    trials = np.histogram(tilted_score, edges)[0]
    centres = (edges[1:] + edges[:-1]) / 2
    total = np.histogram(tilted_score, edges, weights=np.exp(tilted_log_weight + low))[0]
    # A bin's total is as precise as a count of its trials, less the scatter in their weights.
    trust = np.convolve(np.pad(trials, 2, "edge"), np.ones(5) / 5, "valid") / 3
    trust[trust < 1] = 0

    def design(score: NDArray) -> NDArray:
        return legvander(2 * (score - edges[0]) / (edges[-1] - edges[0]) - 1, _DEGREE)

    basis = design(centres)
    prior = np.diag([0, 0, 1, 4, 1e-6])  # only to keep the curvature finite where data are few

    def loss(parameters: NDArray) -> tuple[float, NDArray]:
        log_density = basis @ parameters[:-1] - (centres - low)
        expected = exposure * np.exp(log_density)
        ratio = total * np.exp(-log_density - parameters[-1])
        value = (expected - counts * log_density + trust * (ratio + log_density + parameters[-1])).sum()
        tilt = trust * (1 - ratio)
        gradient = np.append((expected - counts + tilt) @ basis, tilt.sum())
        return value + parameters @ prior @ parameters / 2, gradient + prior @ parameters

    start = np.zeros(_DEGREE + 2)
    start[0] = math.log(counts.sum() / (exposure @ np.exp(low - centres)))
    start[-1] = math.log((total @ np.exp(centres - low) + 1e-300) / _BINS) - start[0]
    parameters = minimize(loss, start, jac=True, method="BFGS").x

    score = np.linspace(edges[0], edges[-1], 400)
    log_density = design(score) @ parameters[:-1] - (score - low)
    # The score is close to log-odds, whose density falls no faster than exp(-s) for long.
    decay = np.clip(-np.diff(log_density[[-80, -1]]) / np.diff(score[[-80, -1]]), 0.3, 1.0)
    density = np.exp(log_density)
    pieces = np.append((density[1:] + density[:-1]) / 2 * np.diff(score), density[-1] / decay)
    return Tail(score, np.log(np.cumsum(pieces[::-1])[::-1]))
