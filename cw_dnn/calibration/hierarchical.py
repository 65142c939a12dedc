"""The distribution of the hierarchical search's scores in noise, from runs of multilevel splitting."""

from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.stored import simulate_runs
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.region import Band
from cw_dnn.engine.hierarchy import Levels
from cw_dnn.engine.odds import weigh
from cw_dnn.engine.schedule import Schedule
from cw_dnn.engine.splitting import NoiseRun
from cw_dnn.networks.cascade import CoherentHead

RUNS, COPIES = 8, 1500  # the copies go through each stage of each run
LEVEL_COPIES = 600
_COUNTS = (3.0, 1e-6)  # of candidates in a band, between which the curve is fitted
_FEWEST_TRIALS = 12  # effective ones, above a score, for its count to be used
_STEEPEST = 0.9  # the greatest slope of log N that is assumed beyond the trials


def measure_levels(schedule: Schedule, band: Band, heterodyne_hz: float) -> Levels:
    return NoiseRun(schedule, band, heterodyne_hz, np.random.default_rng(0x1E7E1)).levels(LEVEL_COPIES)


def _fitted(score: NDArray, weight: NDArray) -> Tail:
    """Fit a parabola to the log of the number of candidates above each score. It goes on straight, which errs high."""
    order = np.argsort(-score)[: np.isfinite(score).sum()]
    score, count = score[order], np.cumsum(weight[order])
    trials = count**2 / np.cumsum(weight[order] ** 2)
    most = min(_COUNTS[0], 0.5 * count[-1])  # the count levels off in a search of a few templates
    used = np.flatnonzero((count <= most) & (count >= _COUNTS[1]) & (trials >= _FEWEST_TRIALS))
    used = used if len(used) > 3 else np.arange(len(score))
    grid = np.linspace(score[used[-1]], score[used[0]], 40)
    at = np.searchsorted(-score, -grid, "right") - 1
    curve = np.polynomial.Polynomial.fit(grid, np.log(count[at]), 2, w=np.sqrt(np.minimum(trials[at], 400)))
    log_count = np.maximum.accumulate((curve(grid) + 0.2 * grid)[::-1])[::-1] - 0.2 * grid  # it never levels off
    slope = min((log_count[-20] - log_count[-1]) / (grid[-1] - grid[-20]), _STEEPEST)
    return Tail(np.r_[grid[0] - 1, grid, grid[-1] + 1], np.r_[log_count[0] + 1, log_count, log_count[-1] - slope])


def measure_tails(
    schedule: Schedule,
    levels: Levels,
    head: CoherentHead,
    band: Band,
    heterodyne_hz: float,
    pool: Executor,
    progress: bool,
) -> list[Tail]:
    """Return the tails of the score, and of the score without the head."""

    def run(rng: np.random.Generator) -> NDArray:
        noise = NoiseRun(schedule, band, heterodyne_hz, rng)
        finalists, weight = noise.finalists(levels, COPIES)
        odds = weigh(noise.hierarchy, head, finalists, band)
        return np.stack([odds.score, odds.gaussian + odds.inside, weight / RUNS])

    *scores, weight = np.concatenate(simulate_runs(run, RUNS, (12,), pool, progress), 1)
    return [_fitted(score, weight) for score in scores]
