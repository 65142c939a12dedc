"""Running statistics on the same trials, as the tasks of a search's own runner, with its checkpoint and its workers."""

import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.band.statistic import Options, Outcome, Scan, Statistic
from cw_dnn.band.status import Status
from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import SQRT_SN, Case, Trial
from cw_dnn.calibration.distribution import NoiseDistribution
from cw_dnn.compute.threads import find_device
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DAYS_S
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.io.cache import fingerprint
from cw_dnn.io.checkpoint import Arrays, Checkpoint
from cw_dnn.io.lal.weave_cost import weave_cpu_s
from cw_dnn.io.tensors import read_digest
from cw_dnn.registry import load_networks, spelled, statistics
from cw_dnn.search.runner import Runner, Task

PLUGINS = "cw_dnn.statistics"  # the group of entry points
WEAVE, LOCAL_WEAVE, INFORMED_WEAVE = "mean2F", "mean2F-local", "mean2F-known"
_BASELINES = "untrained", "maxF"  # among `Odds.scores`
_NO_CANDIDATE = -1e6  # the score of such a band, since -inf stands for a veto
_LOCAL_HZ, _LOCAL_RAD_HZ = 2e-4, {"1e5": 25.0, "1e6": 4.0}  # a few templates' width; on the sky, times the frequency


class Benchmarked(NamedTuple):
    name: str
    identity: str  # changes whenever the scores would
    score: Callable[[Spectra, Trial], float]
    noise: Callable[[Executor, bool], NoiseDistribution] | None = None  # its own calibration, if it has one
    quoted_threshold: float | None = None  # for a statistic that cannot be run on noise alone
    timed: bool = True  # False if its work is done by another program, or for another name
    near: bool = False  # it searches only around each source, and noise bands whole


def known_names() -> dict[str, tuple[type[Statistic], str]]:
    """Return, for each statistic of days and each baseline, what searches for it and which score is its own."""
    kinds = {name: kind for name, kind in statistics().items() if kind.spans_s[0] <= DAYS_S[0]}
    names = {
        name: (kind, "score") for each in kinds.values() for name, kind in ({each.name: each} | each.baselines).items()
    }
    return names | {
        f"{name}-{score}": (kind, score) for name, kind in kinds.items() if kind.fits_sources for score in _BASELINES
    }


def resolve(names: str) -> list[str]:
    """Check a list of names. `module:function` names a user's statistic without installing it."""
    known = [*known_names(), INFORMED_WEAVE, *entry_points(group=PLUGINS).names]
    return list(dict.fromkeys(name.strip() if ":" in name else spelled(name, known)[0] for name in names.split(",")))


def searched(scan: Any, case: Case, spectra: Spectra, trial: Trial, near: bool) -> Outcome:
    raw = spectra.cut(scan.window(case.band))
    if near and trial.depth:
        return scan.search_near(raw, case.band, case.sources.take([trial.index]))
    return scan.search(raw, case.band)


def _scanning(scan: Scan, case: Case, scores: dict[str, str], near: bool) -> Iterator[Benchmarked]:
    """The scores share one search of each trial. A baseline is vetoed only for what the line cleaning did."""
    latest = threading.local()

    def score(name: str, spectra: Spectra, trial: Trial) -> float:
        if getattr(latest, "trial", None) != trial:
            latest.outcome, latest.trial = searched(scan, case, spectra, trial, near), trial
        outcome = latest.outcome
        if name == "score" or outcome.data is None:
            return max(outcome.loudest, _NO_CANDIDATE) if outcome.status is Status.OK else -np.inf
        if outcome.status is not Status.OK and (
            outcome.data.status is not Status.OK or outcome.data.doubts(lambda _: 0)
        ):
            return -np.inf
        return float(outcome.candidates[name].max(initial=_NO_CANDIDATE))

    def noise(name: str, pool: Executor, progress: bool) -> NoiseDistribution:
        return scan.noise(pool, progress)[name]

    for index, (label, name) in enumerate(sorted(scores.items(), key=lambda each: each[1] != "score")):
        yield Benchmarked(
            label, scan.identity, partial(score, name), partial(noise, name), None, not index and label != WEAVE, near
        )


def _informed_weave(case: Case, local: bool) -> Benchmarked:
    """Tell Weave the noise level. Keep it around each source, or else within the range of spin-down."""
    weave = case.weave(known_sqrt_sn=SQRT_SN, padded=local)

    def score(spectra: Spectra, trial: Trial) -> float:
        if not local:
            return float(weave.search(spectra, case.band, case.region, 1, brief=True).toplist["score"][0])
        freq_hz, alpha, delta, _ = case.sources.doppler[trial.index]
        size = min(0.5, _LOCAL_RAD_HZ[case.span] / case.freq_hz)
        across, south, north = (
            min(1.5, size / math.cos(delta)),
            *np.clip([delta - size, delta + size], -np.pi / 2, np.pi / 2),
        )
        region = Region((alpha - across, alpha + across), (south, north), case.region.f1dot_hz_s)
        band = Band(freq_hz, freq_hz).widened(_LOCAL_HZ)
        return float(weave.search(spectra, band, region, 1, seed=trial.index + 1, brief=True).toplist["score"][0])

    if local and case.detectors != ("H1",):
        raise InputError("mean2F-local has the paper's threshold, for H1 alone. Raise `weave_limit`, or drop mean2F.")
    name, threshold = (LOCAL_WEAVE, 2 * case.paper["weave_threshold_F"]) if local else (INFORMED_WEAVE, None)
    return Benchmarked(name, weave.identity, score, None, threshold, timed=False)


def _plugin(name: str, case: Case) -> Benchmarked:
    """Its identity holds a hash of its file, so that editing that starts its trials afresh."""
    point = EntryPoint(name, name, PLUGINS) if ":" in name else entry_points(group=PLUGINS)[name]
    try:
        build = point.load()
    except (ImportError, AttributeError, AssertionError, ValueError) as error:
        raise InputError(f"`statistics`: cannot load '{name}': {error}. Check the name, and PYTHONPATH.") from error
    function = build(case.setup, case.band)

    def score(spectra: Spectra, _: Trial) -> float:
        if math.isnan(value := float(function(Spectra(spectra.bins.copy(), spectra.first_bin)))):
            raise InputError(f"`statistics`: '{name}' returned NaN. It must return a number for every band.")
        return value

    path = getattr(sys.modules.get(getattr(build, "__module__", "")), "__file__", None)
    return Benchmarked(name, f"{point.value} {read_digest(Path(path)) if path else ''}", score)


class TrialRequest(msgspec.Struct, frozen=True):
    case: Case
    names: list[str]
    models: list[str]
    device: str
    effort: float
    weave_limit_s: float = 0.0  # the most that one whole search may cost
    engine_limit_s: float = 1e9


class Trials:
    """A task is one trial, whose kind is its depth. It gives each statistic's score, and its thread's CPU time."""

    is_heavy = False

    def __init__(self, request: TrialRequest, validate: bool = True) -> None:
        self.request, self.case, known = request, request.case, known_names()
        case = self.case
        options = Options(device=find_device(request.device), effort=request.effort)
        networks, self.statistics = load_networks(request.models), []
        scores: dict[type[Statistic], dict[str, str]] = defaultdict(dict)
        for name in request.names:
            is_local = (
                name == WEAVE and weave_cpu_s(case.setup.timestamps, case.region, case.band) > request.weave_limit_s
            )
            if is_local or name == INFORMED_WEAVE:
                self.statistics.append(_informed_weave(case, is_local))
            elif name in known:
                scores[known[name][0]][name] = known[name][1]
            else:
                self.statistics.append(_plugin(name, case))
        for kind, own in scores.items():
            statistic = kind.build(case.setup, replace(options, network=networks.get(kind.name)))
            scan = statistic.scan(case.band, np.ones(len(case.setup.timestamps)))
            near = kind.fits_sources and statistic.cpu_s(case.band) > request.engine_limit_s and not case.glitchy
            self.statistics += _scanning(scan, case, own, near)

    @property
    def identity(self) -> dict[str, str]:
        case = msgspec.json.decode(msgspec.json.encode(self.case), type=Case)  # as a worker gets it
        return {"case": repr(case), **{each.name: f"{each.identity} {each.near}" for each in self.statistics}}

    def run(self, task: Task, given: Arrays, pool: Executor, progress: bool = False) -> Arrays:
        trial, done = Trial(task.first, float(task.kind)), {}
        spectra = self.case.data(trial)
        for each in (each for each in self.statistics if trial.depth or each.quoted_threshold is None):
            started = time.thread_time()
            done[each.name] = np.array([each.score(spectra, trial), time.thread_time() - started])
        return done

    def outcomes(self, bench: Bench, trials: Iterable[Trial]) -> dict[str, NDArray]:
        """Return each statistic's records. A checkpoint's name depends on the code, so old scores are not used."""
        (folder := bench.folder / "trials").mkdir(exist_ok=True)
        checkpoint = Checkpoint(folder / f"{self.case.name}-{fingerprint(self.identity)[:12]}.ckpt", self.identity)
        work: list[tuple[Task, Arrays]] = [
            (Task(repr(float(depth)), index), {}) for index, depth in dict.fromkeys(trials)
        ]
        runner = Runner(self, bench.pool, bench.threads, bench.cluster, checkpoint, bench.progress)
        rows = defaultdict(list)
        for task, done in tqdm(runner(work), self.case.name, len(work), unit="band", disable=not bench.progress):
            for name, values in done.items():
                rows[name].append((float(task.kind), task.first, *values))
        fields = [(name, float) for name in ("depth", "index", "score", "cpu_s")]
        return {each.name: np.array(sorted(rows[each.name]), fields) for each in self.statistics}


def trials_of(bench: Bench, case: Case, names: list[str], *limits_s: float, models: list[str] | None = None) -> Trials:
    options = bench.choices.options
    return Trials(TrialRequest(case, names, models or bench.models, str(options.device), options.effort, *limits_s))
