"""The distribution of the engine's scores in noise, from runs of multilevel splitting."""

from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration.distribution import ODDS_SCALE, NoiseDistribution, fit_distribution
from cw_dnn.calibration.runs import simulate_runs
from cw_dnn.calibration.splitting import NoiseRun, sampled_share
from cw_dnn.data.records import columns_of, records
from cw_dnn.data.region import Band
from cw_dnn.engine.head import Head
from cw_dnn.engine.hierarchy import Levels
from cw_dnn.engine.odds import separate, weigh
from cw_dnn.engine.schedule import Schedule

_CPU_S, _RUNS = 20.0, (8, 150)  # for the first stage of all runs, if that pays for more than the fewest
_COPIES = 16_000  # that go through each stage, in all runs together
_RUN_S, _SAMPLE_S, _COPY_S = 0.08, 6e-8, 9e-8  # CPU time of a run, to simulate a sample, and for a copy and an atom
_FITTED = 60  # independent peaks of the first stage, which support the fit of the loudest scores


def _run_s(schedule: Schedule) -> float:
    samples = schedule.first.grid.sampling.sample_weight.size
    return _RUN_S + sampled_share(schedule) * schedule.cpu_s + _SAMPLE_S * samples


def _runs(schedule: Schedule) -> int:
    """The fewer the first stage's segments, the more the loudest scores hang on its rare peaks. Such runs are cheap."""
    return int(np.clip(_CPU_S / _run_s(schedule), *_RUNS))


def survivors_s(schedule: Schedule) -> float:
    return (_runs(schedule) + 1) * _run_s(schedule) + _COPIES * _COPY_S * len(schedule.ladder[-1].grid.slot)


def measure_survivors(
    schedule: Schedule, levels: Levels, head: Head, band: Band, heterodyne_hz: float, pool: Executor, progress: bool
) -> dict[str, NoiseDistribution]:
    """Return the distribution of each of `Odds.scores`."""
    runs = _runs(schedule)

    def run(rng: np.random.Generator) -> NDArray:
        noise = NoiseRun(schedule, band, heterodyne_hz, rng)
        finalists = noise.finalists(levels, _COPIES // runs)
        odds = weigh(noise.hierarchy, head, finalists.candidates, band)
        kept = separate(odds, schedule, finalists.family)
        origin = finalists.ancestor + 2**32 * rng.integers(2**30)
        return records(**odds.scores, weight=finalists.weight / runs, origin=origin)[kept]

    found = np.concatenate(simulate_runs(run, runs, pool, progress))
    scores = columns_of(found, "weight", "origin").items()
    return {
        name: fit_distribution(each, found["weight"], _FITTED, found["origin"], ODDS_SCALE) for name, each in scores
    }
