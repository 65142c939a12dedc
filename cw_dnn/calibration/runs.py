"""Repeating a simulation of noise."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

T = TypeVar("T")


def simulate_runs(trial: Callable[[np.random.Generator], T], runs: int, pool: Executor, progress: bool) -> list[T]:
    """Repeat a trial. Each run has its own seed, so the number of threads changes nothing."""
    results = pool.map(lambda run: trial(np.random.default_rng([0xCA1, run])), range(runs))
    return list(tqdm(results, "calibrating", runs, leave=False, disable=not progress, unit="run"))
