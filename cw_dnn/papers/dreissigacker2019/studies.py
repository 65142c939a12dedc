"""The 2019 paper's further studies of resnet. Each returns curves of detection probability, or costs."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import CASES, Case, Trial
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.trials import trials_of
from cw_dnn.data.errors import InputError
from cw_dnn.data.region import BAND_HZ, BLOCKS_PER_OCTAVE, Region
from cw_dnn.io.tensors import read_tensors
from cw_dnn.io.weights import SHIPPED, StoredNetwork
from cw_dnn.papers.dreissigacker2019.network import ResNet
from cw_dnn.registry import statistics
from cw_dnn.training.recipe import find_recipe, read_recipe

DEPTH_FRACTIONS = (0.2, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
SPIN_DOWNS = (-1e-7, -1e-8, -1e-9, -1e-10, 1e-10, 1e-9, 1e-8, 1e-7)  # at 1e5 s; a tenth of these at 1e6 s
TRAINING_SIZES = (10, 100, 1000, 10000)
_CALIBRATION_BANDS, _CALIBRATION_S = 2000, 25.0  # that resnet takes; and the CPU time that the others take, at least


def _span_cases(span: str) -> list[Case]:
    return [case for case in CASES.values() if case.span == span]


def _shipped(case: Case) -> Path:
    return SHIPPED / f"resnet-{case.name}.safetensors"


def _reach_hz(case: Case) -> float:
    return case.setup.sweep.reach(case.band.mid_block).width_hz


def _curves(
    bench: Bench, networks: dict[str, tuple[Path, Case]], points: dict[float, Case], count: int
) -> dict[str, list]:
    """Return each network's pdet in each variant of a case.

    A window of noise scores alike at any frequency, so a network is calibrated once, in the case that
    comes with it, and its false alarms are scaled by the range of frequency that its windows cover.
    """
    curves: dict[str, list] = defaultdict(list)
    for label, (path, home) in networks.items():
        (calibrated,) = trials_of(bench, home, ["resnet"], models=[str(path)]).statistics
        assert calibrated.noise is not None
        noise = calibrated.noise(bench.pool, bench.progress)
        for x, case in points.items():
            trials = [Trial(index, case.depth) for index in range(count)]
            scores = trials_of(bench, case, ["resnet"], models=[str(path)]).outcomes(bench, trials)["resnet"]["score"]
            threshold = noise.threshold(FALSE_ALARM * _reach_hz(home) / _reach_hz(case))
            curves[label].append({"x": x, **proportion(scores > threshold)})
    return curves


def frequency(bench: Bench, span: str, count: int) -> dict[str, Any]:
    cases = _span_cases(span)
    networks = {f"{case.freq_hz:g} Hz": (_shipped(case), case) for case in cases}
    return {
        "x": "frequency of the sources (Hz)",
        "curves": _curves(bench, networks, {case.freq_hz: case for case in cases}, count),
    }


def wide_network(bench: Bench, span: str, count: int) -> dict[str, Any]:
    cases = _span_cases(span)
    wide = bench.trained(f"resnet-{span}s-wide")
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
        network = bench.trained(f"resnet-{case.name}", changes)
        curve += _curves(bench, {"": (network, case)}, {size: case}, count)[""]
    return {"x": "signals in the training set", "curves": {"1000 Hz": curve}}


def _training_s(name: str, kind: type[StoredNetwork]) -> float:
    return read_tensors(SHIPPED / f"{name}.safetensors", kind.form)[1]["cpu_s"]


def total_cost(records: dict[str, dict[str, Any]], span: str) -> dict[str, Any]:
    """Add up a search of 20-1000 Hz, interpolating the costs per band that are already in the data file."""
    cases, freqs_hz = _span_cases(span), np.arange(20, 1000, BAND_HZ)
    blocks_hz = 20 * 2 ** (np.arange(math.ceil(BLOCKS_PER_OCTAVE * math.log2(50))) / BLOCKS_PER_OCTAVE)

    def per_band(section: str, suffix: str, at_hz: np.ndarray) -> np.ndarray:
        try:
            costs = [float(records[section][case.name + suffix]["cpu_s"]) for case in cases]
        except (KeyError, TypeError) as error:
            raise InputError(
                f"`study=cost` needs the costs of the five cases at {span} s. First run `cases={span}s` "
                "`statistics=cascade,tracknet,resnet` into the same `output_dir`."
            ) from error
        return np.exp(np.interp(np.log(at_hz), np.log([case.freq_hz for case in cases]), np.log(costs)))

    def cost(section: str, suffix: str, bands: float, least_s: float) -> dict[str, float]:
        """Each frequency block is calibrated for about the cost of some bands."""
        calibration_s = np.maximum(bands * per_band(section, suffix, blocks_hz), least_s).sum()
        return {"search": per_band(section, suffix, freqs_hz).sum(), "calibration": calibration_s}

    training_s = sum(_training_s(f"resnet-{case.name}", ResNet) for case in cases)
    costs = {"Weave": cost("weave", "", 1, _CALIBRATION_S)}
    costs["resnet"] = cost("cases", " resnet", _CALIBRATION_BANDS, 0) | {"training": training_s}
    for name in ("tracknet", "cascade"):
        costs[name] = cost("cases", f" {name}", 8, _CALIBRATION_S) | {
            "training": _training_s(name, statistics()[name].networks[0])
        }
    return {"costs": costs}


STUDIES = {
    "frequency": frequency,
    "spin-down": spin_down,
    "depth": depth,
    "training-size": training_size,
    "wide-network": wide_network,
}
