"""A case's trials on Dask's workers, each of which makes the statistics ready for itself."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from cw_dnn.benchmark.cases import CASES, Case, Trial
from cw_dnn.benchmark.entrants import enter
from cw_dnn.benchmark.trials import Entrant, Outcome, Played, Round, play
from cw_dnn.core.cluster import Cluster
from cw_dnn.core.compute import find_device, single_threaded
from cw_dnn.core.errors import InputError
from cw_dnn.networks.weights import find_weights
from cw_dnn.search.choose import Choices
from cw_dnn.store.cache import fingerprint

_ROUNDS = 10  # in one task
_ENTERING = threading.Lock()


def _signature(entrants: list[Entrant]) -> str:
    return fingerprint([entrant.identity for entrant in entrants])


@lru_cache(1)
def _entered(text: str) -> tuple[Case, list[Entrant]]:
    name, detectors, glitchy, bursts, names, models, device, effort, limits_s, signature = json.loads(text)
    case = replace(CASES[name].seen_by(tuple(detectors)), glitchy=glitchy, bursts=bursts)
    entrants = enter(names, case, Choices(Choices.load(models, names), find_device(device), effort=effort), *limits_s)
    if _signature(entrants) != signature:
        raise InputError("--scheduler: a worker has other weights or code than this command. Install the same on it.")
    return case, entrants


def _play_on_worker(text: str, rounds: list) -> str:
    single_threaded()
    with _ENTERING:
        case, entrants = _entered(text)
    return json.dumps([list(play(case, entrants, Trial(*trial), indices)[1].values()) for trial, indices in rounds])


@dataclass(frozen=True, eq=False)
class Farm:
    cluster: Cluster
    models: list[Path]
    choices: Choices

    def play(
        self, case: Case, names: list[str], limits_s: tuple[float, float], entrants: list[Entrant], rounds: list[Round]
    ) -> Iterator[Played]:
        variant = f"{case.span}s-{case.freq_hz:g}Hz", case.detectors, case.glitchy, case.bursts
        models = [str(find_weights(path).absolute()) for path in self.models]
        text = json.dumps(
            [*variant, names, models, str(self.choices.device), self.choices.effort, limits_s, _signature(entrants)]
        )
        batches = (rounds[first : first + _ROUNDS] for first in range(0, len(rounds), _ROUNDS))
        jobs = ((batch, (text, [(tuple(trial), indices) for trial, indices in batch])) for batch in batches)
        for batch, results in self.cluster.run(_play_on_worker, jobs):
            for (trial, indices), outcomes in zip(batch, json.loads(results), strict=True):
                yield trial, {i: Outcome(*outcome) for i, outcome in zip(indices, outcomes, strict=True)}
