"""The statistics that a benchmark can run: cw_dnn's, their baselines, and a user's own."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import numpy as np

from cw_dnn.benchmark.cascade import CascadeTrials
from cw_dnn.benchmark.cases import SQRT_SN, Case, Trial
from cw_dnn.benchmark.trials import Entrant
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import noise_window
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.search.choose import SHORT_STATISTICS, Choices, spelled
from cw_dnn.search.mean2f import WeaveSearch
from cw_dnn.search.resnet import EnergySearch
from cw_dnn.search.scan import RungScan
from cw_dnn.search.scorer import Statistic
from cw_dnn.search.tracknet import TrackNetSearch
from cw_dnn.statistics.cascade import SCORES
from cw_dnn.store.tensors import read_digest

GROUP = "cw_dnn.statistics"
BASELINES = (*SCORES[1:], "tracknet-untrained", "energy")
LOCAL_WEAVE, INFORMED_WEAVE = "mean2F-local", "mean2F-known"


def resolve(names: str) -> list[str]:
    """Check a list of names. `module:function` names a user's statistic without installing it."""
    known = [*SHORT_STATISTICS, *BASELINES, INFORMED_WEAVE, *entry_points(group=GROUP).names]
    return list(dict.fromkeys(name.strip() if ":" in name else spelled(name, known)[0] for name in names.split(",")))


def from_statistic(name: str, statistic: Statistic, case: Case) -> Entrant:
    """Run a statistic as a search does: on the bins that it asks for, whitened by their own noise, and cleaned."""
    timestamps = case.setup.timestamps
    scan = RungScan(case.setup, statistic, case.band, np.ones(len(timestamps)))
    scorer = scan.scorer
    window = noise_window(scorer.bins(case.band), timestamps.timebase_s)

    def score(spectra: Spectra, _: Trial) -> float:
        return scan(spectra.cut(window), case.band).trusted_score

    return Entrant(name, scorer.identity, score, scorer.tail, timed=name != "mean2F")


def _local_weave(search: WeaveSearch, case: Case) -> Entrant:
    """Search a few templates' width around each source, and compare with the paper's all-sky threshold."""
    weave = replace(search.weave, known_sqrt_sn=SQRT_SN)

    def score(spectra: Spectra, trial: Trial) -> float:
        source, size = (
            case.sources.take([trial.index]),
            min(0.5, (25 if case.span == "1e5" else 4) / case.freq_hz),
        )
        alpha, delta, freq_hz = source.alpha_rad[0], source.delta_rad[0], source.freq_hz[0]
        across = min(1.5, size / math.cos(delta))
        south, north = max(delta - size, -math.pi / 2), min(delta + size, math.pi / 2)
        region = Region((alpha - across, alpha + across), (south, north), case.region.f1dot_hz_s)
        band = Band(freq_hz - 2e-4, freq_hz + 2e-4)
        return float(weave.search(spectra, band, region, 1, seed=trial.index + 1, brief=True).toplist[0, 0])

    return Entrant(
        LOCAL_WEAVE,
        f"mismatch {weave.mismatch}, known noise",
        score,
        None,
        2 * case.paper["weave_threshold_F"],
        timed=False,
    )


def _informed_weave(case: Case) -> Entrant:
    """Tell Weave the noise level, and keep it within the range of spin-down. Each lowers its threshold."""
    weave = replace(WeaveSearch(case.setup).weave, known_sqrt_sn=SQRT_SN, padded=False)

    def score(spectra: Spectra, _: Trial) -> float:
        return float(weave.search(spectra, case.band, case.region, 1, brief=True).toplist[0, 0])

    return Entrant(INFORMED_WEAVE, f"mismatch {weave.mismatch}, unpadded", score, timed=False)


def _plugin(name: str, case: Case) -> Entrant:
    point = EntryPoint(name, name, GROUP) if ":" in name else entry_points(group=GROUP)[name]
    try:
        build = point.load()
    except (ImportError, AttributeError, AssertionError, ValueError) as error:
        raise InputError(f"--statistics: cannot load '{name}': {error}. Check the name, and PYTHONPATH.") from error
    function = build(case.setup, case.band)

    def score(spectra: Spectra, _: Trial) -> float:
        if math.isnan(value := float(function(Spectra(spectra.bins.copy(), spectra.first_bin)))):
            raise InputError(f"--statistics: '{name}' returned NaN. It must return a number for every band.")
        return value

    return Entrant(name, f"{point.value} {_source_digest(build)}", score)


def _source_digest(function: Callable) -> str:
    """Hash the file that defines a function, so that editing it starts its trials afresh."""
    path = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
    return read_digest(Path(path)) if path else ""


def _enter(name: str, case: Case, choices: Choices, weave_limit_s: float) -> Entrant:
    """Make a statistic ready for a case. Weave searches the whole band only if that is within the limit."""
    statistic: Statistic
    if name == "tracknet-untrained":
        statistic = TrackNetSearch(case.setup, TrackNet().to(choices.device))
    elif name == "energy":
        statistic = EnergySearch(case.setup)
    elif name == INFORMED_WEAVE:
        return _informed_weave(case)
    elif name in SHORT_STATISTICS:
        statistic = choices.build(name, case.setup, case.band)
    else:
        return _plugin(name, case)
    if isinstance(statistic, WeaveSearch) and statistic.cpu_s(case.band) > weave_limit_s:
        if case.detectors != ("H1",):
            raise InputError(
                "mean2F-local has the paper's threshold, for H1 alone. Raise --weave-limit, or drop mean2F."
            )
        return _local_weave(statistic, case)
    return from_statistic(name, statistic, case)


def enter(
    names: list[str], case: Case, choices: Choices, weave_limit_s: float, cascade_limit_s: float
) -> list[Entrant]:
    entrants = [_enter(name, case, choices, weave_limit_s) for name in names if name not in SCORES]
    if shared := [name for name in SCORES if name in names]:
        runner = CascadeTrials(case, choices, cascade_limit_s)
        entrants += [runner.entrant(name, runner.near, name == shared[0]) for name in shared]
    return entrants
