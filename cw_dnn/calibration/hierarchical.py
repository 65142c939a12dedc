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
from cw_dnn.engine.splitting import NoiseRun, sampled_share
from cw_dnn.networks.cascade import CoherentHead

COPIES = 16000  # that go through each stage, in all runs together
NOISE_CPU_S = 20.0  # for the first stage, if that pays for more than the fewest runs
_RUNS, _RUN_S = (8, 150), 0.08
_SAMPLE_S, _COPY_S = 6e-8, 7e-8  # CPU time to simulate a sample; and for a copy and an atom, through all stages
_COUNTS = (3.0, 1e-6)  # of candidates in a band, between which the curve is fitted
_FEWEST_ANCESTORS = 15  # effective ones, above a score, for its count to be used
_SLOPES = (0.2, 0.9)  # of log N: the least that it has, and the most that is assumed beyond the trials


def _run_cpu_s(schedule: Schedule) -> float:
    return (
        _RUN_S + sampled_share(schedule) * schedule.cpu_s + _SAMPLE_S * schedule.first.grid.sampling.sample_weight.size
    )


def _runs(schedule: Schedule) -> int:
    """The fewer the first stage's segments, the more the tail hangs on its rare loud peaks. Such runs are cheap."""
    return int(np.clip(NOISE_CPU_S / _run_cpu_s(schedule), *_RUNS))


def calibration_s(schedule: Schedule) -> float:
    return (_runs(schedule) + 1) * _run_cpu_s(schedule) + COPIES * _COPY_S * len(schedule.ladder[-1].grid.slot)


def _fitted(score: NDArray, weight: NDArray, ancestor: NDArray[np.int64]) -> Tail:
    """Fit a parabola to the log of the number of candidates above each score. It goes on straight, which errs high."""
    grid = np.linspace(score[np.isfinite(score)].min(), score.max(), 200, endpoint=False)
    by_ancestor = np.array([np.bincount(ancestor, weight * (score >= level)) for level in grid])
    count = by_ancestor.sum(1)
    ancestors = count**2 / (by_ancestor**2).sum(1)
    used = count <= min(_COUNTS[0], 0.5 * count[0])  # the count levels off in a search of a few templates
    trusted = np.minimum.accumulate((ancestors >= _FEWEST_ANCESTORS) & (count >= _COUNTS[1]) | ~used)
    used &= trusted | (np.cumsum(used) <= 12)
    grid, (least, most) = grid[used], _SLOPES
    degree = 2 if np.ptp(np.log(count[used])) > 5 else 1
    curve = np.polynomial.Polynomial.fit(grid, np.log(count[used]), degree, w=np.sqrt(np.minimum(ancestors[used], 400)))
    log_count = np.maximum.accumulate((curve(grid) + least * grid)[::-1])[::-1] - least * grid
    slope = min((log_count[len(grid) // 2] - log_count[-1]) / (grid[-1] - grid[len(grid) // 2]), most)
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
    runs = _runs(schedule)

    def run(rng: np.random.Generator) -> NDArray:
        noise = NoiseRun(schedule, band, heterodyne_hz, rng)
        finalists = noise.finalists(levels, COPIES // runs)
        odds = weigh(noise.hierarchy, head, finalists.candidates, band)
        return np.stack([odds.score, odds.gaussian + odds.inside, finalists.weight / runs, finalists.ancestor])

    done = simulate_runs(run, runs, (12,), pool, progress)
    *scores, weight, ancestor = np.concatenate(done, 1)
    ancestor = ancestor * runs + np.arange(runs).repeat([each.shape[1] for each in done])
    return [_fitted(score, weight, np.unique(ancestor, return_inverse=True)[1]) for score in scores]
