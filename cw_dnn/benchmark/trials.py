"""Running statistics on the same trials, with a log that survives a kill."""

import json
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.compute import in_order
from cw_dnn.core.errors import InputError
from cw_dnn.core.series import Spectra
from cw_dnn.search.choose import Choices
from cw_dnn.store.cache import fingerprint


@dataclass(frozen=True, eq=False)
class Entrant:
    name: str
    identity: str  # changes whenever the scores would
    score: Callable[[Spectra, Trial], float]
    tail: Callable[[Executor, bool], Tail] | None = None  # its own calibration, if it has one
    quoted_threshold: float | None = None  # for a statistic that cannot be run on noise alone
    timed: bool = True  # False if its work is done by another program, or another entrant
    near: bool = False  # it searches only around each source, and noise bands whole


class Outcome(NamedTuple):
    score: float
    cpu_s: float  # of the scoring thread; programs that it ran are not counted


Round = tuple[Trial, list[int]]  # and which entrants are to play it
Played = tuple[Trial, dict[int, Outcome]]


def play(case: Case, entrants: list[Entrant], trial: Trial, indices: list[int]) -> Played:
    spectra, outcomes = case.data(trial), {}
    for i in indices:
        started = time.thread_time()
        outcomes[i] = Outcome(entrants[i].score(spectra, trial), time.thread_time() - started)
    return trial, outcomes


def file_stem(*words: str) -> str:
    return re.sub(r"[^\w.-]", "_", ".".join(words))


class TrialLog:
    """One line of JSON per finished trial. A line that a kill cut short is run again.

    The file's name depends on cw_dnn's code, so scores from before an upgrade never mix with new ones.
    """

    def __init__(self, folder: Path, case: Case, entrant: Entrant) -> None:
        key = fingerprint(entrant.identity, case.region)
        self.path = folder / f"{file_stem(case.name, entrant.name, key[:12])}.jsonl"
        self.outcomes: dict[Trial, Outcome] = {}
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            with suppress(json.JSONDecodeError):
                index, depth, score, cpu_s = json.loads(line)
                self.outcomes[Trial(index, depth)] = Outcome(score, cpu_s)

    def add(self, trial: Trial, outcome: Outcome) -> None:
        self.outcomes[trial] = outcome
        try:
            with self.path.open("a") as file:
                file.write("\n" + json.dumps([*trial, *outcome]))
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. Free some space, and run the same command."
            ) from error


@dataclass(frozen=True, eq=False)
class Bench:
    """Where and how a benchmark runs."""

    folder: Path
    choices: Choices
    pool: Executor
    threads: int
    progress: bool

    def run(
        self,
        case: Case,
        entrants: list[Entrant],
        trials: list[Trial],
        farm: Callable[[list[Round]], Iterator[Played]] | None = None,
    ) -> list[dict[Trial, Outcome]]:
        """Return each entrant's outcomes of these trials. Those not in its log are run here, or by `farm`."""
        (self.folder / "trials").mkdir(exist_ok=True)
        logs = [TrialLog(self.folder / "trials", case, entrant) for entrant in entrants]

        def waiting(trial: Trial) -> list[int]:
            able = (i for i, entrant in enumerate(entrants) if trial.depth or entrant.quoted_threshold is None)
            return [i for i in able if trial not in logs[i].outcomes]

        jobs = [(trial, indices) for trial in dict.fromkeys(trials) if (indices := waiting(trial))]
        finished = farm(jobs) if farm else in_order(self.pool, partial(play, case, entrants), jobs, self.threads)
        for trial, outcomes in tqdm(finished, case.name, len(jobs), unit="band", disable=not (self.progress and jobs)):
            for i, outcome in outcomes.items():
                logs[i].add(trial, outcome)
        return [{trial: log.outcomes[trial] for trial in trials if trial in log.outcomes} for log in logs]
