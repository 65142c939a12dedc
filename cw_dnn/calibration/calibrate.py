"""Calibrating a statistic for its own plan, once."""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.calibration.tail import Tail, fit_tail
from cw_dnn.calibration.trials import noise_trial, tilted_trial
from cw_dnn.geometry.plan import Plan
from cw_dnn.statistics.tracknet import TrackNetStatistic, energy_for
from cw_dnn.store.cache import cached, fingerprint

NOISE_CANDIDATES = 400  # fixes the level of the tail to about 5%
INJECTIONS = 4000  # fixes its shape to about 10%
CROWDING = 0.02  # the share of a run's power that its injections may hold
_FEWEST_RUNS, _MOST_RUNS = 80, 1200


def _noise_runs(plan: Plan) -> int:
    """Use more runs where they are cheap. The cost is counted, not timed, so that results repeat."""
    terms = math.exp(plan.log_cells) * len(plan.wiring.rows)
    return int(np.clip(3e10 / (3e7 + 2 * terms), _FEWEST_RUNS, _MOST_RUNS))


def measure_tail(statistic: TrackNetStatistic, pool: Executor, progress: bool = False, seed: int = 0) -> Tail:
    """Simulate bands with the plan's timestamps, weights and region, and fit their scores."""
    plan = statistic.plan

    def repeat(stream: int, runs: int, trial: Callable[[np.random.Generator], NDArray]) -> list[NDArray]:
        results = pool.map(lambda run: trial(np.random.default_rng([0xCA1, seed, stream, run])), range(runs))
        label = f"calibrating {plan.rung.low_hz:.1f}-{plan.rung.high_hz:.1f} Hz, {stream} of 2"
        return list(tqdm(results, label, runs, leave=False, disable=not progress, unit="run"))

    runs = _noise_runs(plan)
    ranks = math.ceil(NOISE_CANDIDATES / runs)
    loudest = np.array(repeat(1, runs, lambda rng: noise_trial(statistic, rng, ranks)))
    energies = energy_for(plan, np.median(loudest[:, 0]) + np.array([-3, 2, 8]))
    count = int(np.clip(CROWDING * plan.independent_samples / energies.mean(), 1, 128))
    runs = min(math.ceil(INJECTIONS / count), _MOST_RUNS)
    tilted = np.concatenate(repeat(2, runs, lambda rng: tilted_trial(statistic, rng, energies, count)))
    return fit_tail(loudest, *tilted.T)


def calibrate(statistic: TrackNetStatistic, pool: Executor, progress: bool = False) -> Tail:
    """Return the statistic's tail from the cache, measuring it first if need be."""
    plan = statistic.plan
    sampling, timestamps = plan.timeline.sampling, plan.motion.timestamps
    key = fingerprint(
        statistic.network.digest(),
        statistic.plain,
        (plan.region, plan.rung, plan.width_hz, plan.motion.ref_time_gps),
        (timestamps.detectors, timestamps.timebase_s),
        timestamps.detector_index,
        timestamps.start_ns,
        sampling.weight.astype(np.float32),
    )
    return Tail(**cached("tail", key, lambda: vars(measure_tail(statistic, pool, progress))))
