"""Calibrating tracknet for one plan."""

import math
from concurrent.futures import Executor

import numpy as np

from cw_dnn.calibration.stored import simulate_runs
from cw_dnn.calibration.tail import Tail, fit_tail
from cw_dnn.calibration.trials import noise_trial, tilted_trial
from cw_dnn.geometry.plan import Plan
from cw_dnn.statistics.tracknet import TrackNetStatistic, energy_for

NOISE_CANDIDATES, MOST_RANKS = 1300, 4  # deeper ranks are thinned by the shortlist
INJECTIONS = 12000
CROWDING = 0.025  # the share of a run's power that its injections may hold
_FEWEST_RUNS, _MOST_RUNS = 100, 1500


def _noise_runs(plan: Plan) -> int:
    """Use more runs where they are cheap. The cost is counted, not timed, so that results repeat."""
    terms = math.exp(plan.log_cells) * len(plan.wiring.rows)
    return int(np.clip(1e11 / (7e7 + terms), _FEWEST_RUNS, _MOST_RUNS))


def measure_tail(statistic: TrackNetStatistic, pool: Executor, progress: bool = False, seed: int = 0) -> Tail:
    """Simulate bands with the plan's timestamps, weights and region, and fit their scores."""
    plan = statistic.plan

    runs = _noise_runs(plan)
    ranks = min(math.ceil(NOISE_CANDIDATES / runs), MOST_RANKS)
    loudest = np.array(simulate_runs(lambda rng: noise_trial(statistic, rng, ranks), runs, (seed, 1), pool, progress))
    energies = energy_for(plan, np.median(loudest[:, 0]) + np.array([0, 6, 13]))
    count = int(np.clip(CROWDING * plan.independent_samples / energies.mean(), 1, 256))
    runs = min(math.ceil(INJECTIONS / count), _MOST_RUNS)
    tilted = simulate_runs(lambda rng: tilted_trial(statistic, rng, energies, count), runs, (seed, 2), pool, progress)
    rows = np.concatenate(tilted)
    return fit_tail(loudest, rows[:, 1:], rows[:, :1])
