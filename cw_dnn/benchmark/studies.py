"""The 2019 paper's further studies of resnet. Each returns curves of detection probability, or costs."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cw_dnn.benchmark.cases import CASES, Case, Trial
from cw_dnn.benchmark.entrants import from_statistic
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.trials import Bench, Entrant
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import BAND_HZ, Region
from cw_dnn.geometry.plan import RUNGS_PER_OCTAVE, middle_of
from cw_dnn.lalio.states import detector_states
from cw_dnn.networks import cascade, resnet, tracknet
from cw_dnn.networks.resnet import ResNet
from cw_dnn.networks.weights import SHIPPED
from cw_dnn.search.resnet import NOISE_RUNS, ResNetSearch
from cw_dnn.store.tensors import read_tensors
from cw_dnn.training.epochs import start_times
from cw_dnn.training.recipe import find_recipe, read_recipe
from cw_dnn.training.train import train

DEPTH_FRACTIONS = (0.2, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
SPIN_DOWNS = (-1e-7, -1e-8, -1e-9, -1e-10, 1e-10, 1e-9, 1e-8, 1e-7)  # at 1e5 s; a tenth of these at 1e6 s
TRAINING_SIZES = (10, 100, 1000, 10000)
_FORMATS = {"cascade": cascade.WEIGHTS, "tracknet": tracknet.WEIGHTS, "resnet": resnet.WEIGHTS}


def _span_cases(span: str) -> list[Case]:
    return [case for case in CASES.values() if case.span == span]


def _shipped(case: Case) -> ResNet:
    return ResNet.load(SHIPPED / f"resnet-{case.name}.safetensors")


def _entrant(bench: Bench, network: ResNet, case: Case) -> Entrant:
    return from_statistic("resnet", ResNetSearch(case.setup, case.band, network, bench.choices.device), case)


def _reach_hz(case: Case) -> float:
    return case.setup.sweep.reach(middle_of(case.band)).width_hz


def _curves(
    bench: Bench, networks: dict[str, tuple[ResNet, Case]], points: dict[float, Case], count: int
) -> dict[str, list]:
    """Return each network's pdet in each variant of a case.

    A window of noise scores alike at any frequency, so a network is calibrated once, in the case that
    comes with it, and its false alarms are scaled by the range of frequency that its windows cover.
    """
    tails = {label: _entrant(bench, *pair).tail(bench.pool, bench.progress) for label, pair in networks.items()}  # type: ignore[misc]
    curves: dict[str, list] = {label: [] for label in networks}
    for x, case in points.items():
        entrants = [_entrant(bench, network, case) for network, _ in networks.values()]
        outcomes = bench.run(case, entrants, [Trial(index, case.depth) for index in range(count)])
        for (label, (_, home)), each in zip(networks.items(), outcomes, strict=True):
            threshold = tails[label].threshold(FALSE_ALARM * _reach_hz(home) / _reach_hz(case))
            curves[label].append(
                {"x": x, **proportion(np.array([outcome.score for outcome in each.values()]) > threshold)}
            )
    return curves


def trained(bench: Bench, name: str, recipe_name: str, changes: tuple[str, ...], model: Path | None = None) -> Path:
    """Train a network into the benchmark's folder, unless it is there already."""
    path = bench.folder / "trials" / f"{name}.safetensors"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        recipe = read_recipe(find_recipe(recipe_name), changes)
        epochs = [detector_states(recipe.detectors, start, recipe.span_s) for start in start_times(recipe)]
        train(recipe, epochs, path, model, bench.choices.device, bench.threads, bench.progress)
    return path


def frequency(bench: Bench, span: str, count: int) -> dict[str, Any]:
    cases = _span_cases(span)
    networks = {f"{case.freq_hz:g} Hz": (_shipped(case), case) for case in cases}
    return {
        "x": "frequency of the sources (Hz)",
        "curves": _curves(bench, networks, {case.freq_hz: case for case in cases}, count),
    }


def wide_network(bench: Bench, span: str, count: int) -> dict[str, Any]:
    cases = _span_cases(span)
    wide = ResNet.load(trained(bench, f"resnet-{span}s-wide", f"resnet-{span}s-wide", ()))
    curves = _curves(
        bench, {"one network for 20-1000 Hz": (wide, cases[0])}, {case.freq_hz: case for case in cases}, count
    )
    curves["each frequency's own"] = [
        _curves(bench, {"": (_shipped(case), case)}, {case.freq_hz: case}, count)[""][0] for case in cases
    ]
    return {"x": "frequency of the sources (Hz)", "curves": curves}


def spin_down(bench: Bench, span: str, count: int) -> dict[str, Any]:
    curves: dict[str, list] = {}
    values = [value * 1e5 / float(span) for value in SPIN_DOWNS]
    for case in _span_cases(span)[::2]:
        points = {value: replace(case, region=Region(f1dot_hz_s=(value, value))) for value in values}
        curves |= _curves(bench, {f"{case.freq_hz:g} Hz": (_shipped(case), case)}, points, count)
    return {"x": "spin-down of the sources (Hz/s)", "curves": curves}


def depth(bench: Bench, span: str, count: int) -> dict[str, Any]:
    curves: dict[str, list] = {}
    for case in _span_cases(span)[::2]:
        depths = [round(case.depth * fraction, 3) for fraction in DEPTH_FRACTIONS]
        points = {value: replace(case, depth=value) for value in depths}
        curves |= _curves(bench, {f"{case.freq_hz:g} Hz": (_shipped(case), case)}, points, count)
    return {"x": "depth of the sources (1/sqrt(Hz))", "curves": curves}


def training_size(bench: Bench, span: str, count: int) -> dict[str, Any]:
    """Train the 1000 Hz recipe from scratch on sets of several sizes, each for a sixth of its rounds."""
    case, curve = _span_cases(span)[-1], []
    rounds = read_recipe(find_recipe(f"resnet-{case.name}")).training.rounds // 6
    for size in TRAINING_SIZES:
        changes = f"training.signals={size}", f"training.rounds={rounds}"
        network = ResNet.load(trained(bench, f"resnet-{case.name}-{size}-signals", f"resnet-{case.name}", changes))
        curve += _curves(bench, {"": (network, case)}, {size: case}, count)[""]
    return {"x": "signals in the training set", "curves": {"1000 Hz": curve}}


def training_cpu_s(path: Path) -> float:
    return read_tensors(path, _FORMATS[path.stem.partition("-")[0]])[1]["cpu_s"]


def total_cost(records: dict[str, dict[str, Any]], span: str) -> dict[str, Any]:
    """Add up a search of 20-1000 Hz, interpolating the costs per band that are already in the data file."""
    cases, freqs_hz = _span_cases(span), np.arange(20, 1000, BAND_HZ)
    rung_starts = 20 * 2 ** (np.arange(math.ceil(RUNGS_PER_OCTAVE * math.log2(50))) / RUNGS_PER_OCTAVE)

    def per_band(section: str, suffix: str, at_hz: np.ndarray) -> np.ndarray:
        try:
            costs = [float(records[section][case.name + suffix]["cpu_s"]) for case in cases]
        except (KeyError, TypeError) as error:
            raise InputError(
                f"--study=cost needs the costs of the five cases at {span} s. First run --cases={span}s "
                "--statistics=cascade,tracknet,resnet into the same --output-dir."
            ) from error
        return np.exp(np.interp(np.log(at_hz), np.log([case.freq_hz for case in cases]), np.log(costs)))

    tracknet_s = per_band("cases", " tracknet", rung_starts)
    return {
        "costs": {
            "Weave": {
                "search": per_band("weave", "", freqs_hz).sum(),
                "calibration": np.maximum(per_band("weave", "", rung_starts), 20).sum(),
            },
            "resnet": {
                "training": sum(training_cpu_s(SHIPPED / f"resnet-{case.name}.safetensors") for case in cases),
                "search": per_band("cases", " resnet", freqs_hz).sum(),
                "calibration": NOISE_RUNS * per_band("cases", " resnet", rung_starts).sum(),
            },
            "tracknet": {
                "training": training_cpu_s(SHIPPED / "tracknet.safetensors"),
                "search": per_band("cases", " tracknet", freqs_hz).sum(),
                "calibration": np.maximum(160 * tracknet_s, 20).sum(),  # 160 bands' worth, and no less than 20 s
            },
            "cascade": {
                "training": training_cpu_s(SHIPPED / "cascade.safetensors"),
                "search": per_band("cases", " cascade", freqs_hz).sum(),
                "calibration": (20 + 6 * per_band("cases", " cascade", rung_starts)).sum(),  # 20 s and 6 bands' worth
            },
        }
    }


STUDIES = {
    "frequency": frequency,
    "spin-down": spin_down,
    "depth": depth,
    "training-size": training_size,
    "wide-network": wide_network,
}
