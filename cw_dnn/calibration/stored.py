"""Running calibrations, and keeping them."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.calibration.tail import Tail
from cw_dnn.core.observation import Timestamps
from cw_dnn.store.cache import cached, fingerprint

T = TypeVar("T")


def simulate_runs(
    trial: Callable[[np.random.Generator], T],
    runs: int,
    stream: tuple[int, ...],
    pool: Executor,
    progress: bool,
) -> list[T]:
    """Repeat a trial. Each run has its own seed, so the number of threads changes nothing."""
    results = pool.map(lambda run: trial(np.random.default_rng([0xCA1, *stream, run])), range(runs))
    return list(tqdm(results, "calibrating", runs, leave=False, disable=not progress, unit="run"))


def search_key(search: tuple, timestamps: Timestamps, weight: NDArray) -> str:
    layout = timestamps.detectors, timestamps.timebase_s
    return fingerprint(search, layout, timestamps.detector_index, timestamps.start_ns, weight.astype(np.float32))


def stored_tails(
    search: tuple, timestamps: Timestamps, weight: NDArray, measure: Callable[[], list[Tail]]
) -> list[Tail]:
    """Return tails from the cache, measuring them first if need be. `search` holds all else they depend on."""
    key = search_key(search, timestamps, weight)
    arrays = cached("tail", key, lambda: {str(i): np.stack([t.score, t.log_count]) for i, t in enumerate(measure())})
    return [Tail(*arrays[str(i)]) for i in range(len(arrays))]


def stored_tail(search: tuple, timestamps: Timestamps, weight: NDArray, measure: Callable[[], Tail]) -> Tail:
    return stored_tails(search, timestamps, weight, lambda: [measure()])[0]
