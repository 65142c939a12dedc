"""The 2022 paper's studies, on single vectors: its network beside cw_dnn's, trained and untrained."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.figures import depth_at, depth_curve, proportion
from cw_dnn.papers.yamamoto2022.network import LINE, FourClass, both_odds, likeliest_rule, signal_odds, threshold_rule
from cw_dnn.papers.yamamoto2022.populations import LINE_AMPLITUDE
from cw_dnn.papers.yamamoto2022.trials import Logits, Networks, VectorTrial, stacked
from cw_dnn.registry import statistics
from cw_dnn.signal.disturbances import log_uniform

OURS, UNTRAINED, PAPERS = "doublefft", "doublefft-untrained", "doublefft-paper"
FALSE_ALARM, LINE_FALSE_ALARM = 0.0066, 0.1  # per vector, as in the paper
_DEPTHS = np.array([10, 20, 30, 38, 44, 52, 62, 75, 90, 105, 125, 160.0])
_LINE_DEPTHS = np.array([0.5, 1.5, 3.6, 10, 25, 50, 70, 90, 120])
_LINES = (1.0, 3.16, 10.0)  # the louder two are tried beside a quarter of the sources
_NOISE_VECTORS = 20  # for each source
_SPIN_DOWNS = (-1e-13, -1e-12, -1e-11, -1e-10, -1e-9)
_SPIN_DEPTHS = np.array([5, 10, 20, 35, 50, 80.0])


def _networks(bench: Bench) -> Networks:
    """Return the shipped networks, with the one given as `model` in place of its kind."""
    given = bench.choices.networks.get(OURS)
    own_kind = statistics()[OURS].networks[0]
    ours, papers = (given if isinstance(given, kind) else kind.load() for kind in (own_kind, FourClass))
    networks = {OURS: ours, UNTRAINED: own_kind(ours.settings), PAPERS: papers}
    return {name: network.to(bench.choices.options.device) for name, network in networks.items()}


def _run(bench: Bench, trial: Callable[[int], Logits], count: int) -> dict[str, torch.Tensor]:
    return stacked(bench.map("vectors", trial, range(count)))


def _thresholds(bench: Bench, networks: Networks, count: int, stepped: bool = False) -> tuple[dict, dict]:
    """Return each network's logits in noise, and the odds of a signal that `FALSE_ALARM` of them pass."""
    noise = _run(
        bench, lambda i: VectorTrial(networks, i + 10**6, 0, stepped).in_noise(np.zeros(_NOISE_VECTORS)), count
    )
    return noise, {name: float(signal_odds(logits).quantile(1 - FALSE_ALARM)) for name, logits in noise.items()}


def _curve(depths: np.ndarray, hits: torch.Tensor) -> list[dict[str, float]]:
    return depth_curve(depths, hits.numpy().T)


def efficiency(bench: Bench, count: int) -> dict[str, Any]:
    networks = _networks(bench)
    noise, thresholds = _thresholds(bench, networks, count)
    record = {}
    for name, logits in _run(bench, lambda i: VectorTrial(networks, i).in_noise(1 / _DEPTHS), count).items():
        curve = _curve(_DEPTHS, signal_odds(logits) > thresholds[name])
        first_rule = _curve(_DEPTHS, likeliest_rule(logits))
        record[name] = {
            "threshold": thresholds[name],
            "curve": curve,
            "d95": depth_at(curve, 0.95),
            "first_rule_false_alarm": proportion(likeliest_rule(noise[name]).numpy().ravel()),
            "first_rule_d95": depth_at(first_rule, 0.95),
        }
    return {"networks": record}


def confusion(bench: Bench, count: int) -> dict[str, Any]:
    """Classify by the likeliest class, with the amplitudes of the paper's Figure 2."""
    networks = _networks(bench)

    def classes(index: int) -> Logits:
        trial = VectorTrial(networks, index)
        h0 = np.append(0, log_uniform(trial.rng, (0.01, 0.1), 1))
        parts = trial.in_noise(h0), trial.beside_line(h0, log_uniform(trial.rng, LINE_AMPLITUDE, 1)[0])
        return {name: np.concatenate([part[name] for part in parts]) for name in networks}

    record = {}
    for name, logits in _run(bench, classes, count).items():
        chosen = logits.argmax(2).numpy()
        record[name] = {
            "matrix": [(np.bincount(column, minlength=4) / count).tolist() for column in chosen.T],
            "lines_right": proportion(((chosen >= LINE) == (np.arange(4) >= LINE)).ravel()),
        }
    return {"networks": record}


def lines(bench: Bench, count: int) -> dict[str, Any]:
    """The paper's network is judged by the odds of `both`, as in the paper, and cw_dnn's by those of any signal."""
    networks, h0 = _networks(bench), np.append(0, 1 / _LINE_DEPTHS)
    record: dict[str, dict] = {name: {} for name in networks}
    for amplitude in _LINES:
        trials = count if amplitude == _LINES[0] else max(1, count // 4)
        outcomes = _run(bench, lambda i, size=amplitude: VectorTrial(networks, i).beside_line(h0, size), trials)  # type: ignore[misc]
        for name, logits in outcomes.items():
            odds = both_odds(logits) if name == PAPERS else signal_odds(logits)
            curve = _curve(
                _LINE_DEPTHS, odds[:, 1:] > odds[:, 0].quantile(1 - LINE_FALSE_ALARM, interpolation="higher")
            )
            record[name][f"{amplitude:g}"] = {
                "curve": curve,
                "d95": depth_at(curve, 0.95),
                "line_odds": np.quantile(odds[:, 0].numpy(), np.linspace(0, 1, 101)).round(2).tolist(),
                "first_rule_false_alarm": proportion(likeliest_rule(logits[:, 0]).numpy()),
                "second_rule_false_alarm": proportion(threshold_rule(logits[:, 0]).numpy()),
            }
    return {"networks": record}


def spin_down(bench: Bench, count: int) -> dict[str, Any]:
    """Search at zero spin-down, as the paper does, before and after its fine-tuning; and with cw_dnn's steps."""
    networks = _networks(bench)
    path = bench.trained("doublefft-paper-spin-down", model=Path(str(FourClass.shipped)))
    tuned = FourClass.load(path).to(bench.choices.options.device)
    plain: Networks = {PAPERS: networks[PAPERS], f"{PAPERS}, fine-tuned": tuned, OURS: networks[OURS]}
    stepped: Networks = {f"{OURS}, with steps": networks[OURS]}
    thresholds = _thresholds(bench, plain, count)[1] | _thresholds(bench, stepped, count, True)[1]
    record: dict[str, dict] = {name: {} for name in thresholds}
    for f1dot in _SPIN_DOWNS:

        def both(index: int, f1dot: float = f1dot) -> Logits:
            first, second = VectorTrial(plain, index, f1dot), VectorTrial(stepped, index, f1dot, True)
            return first.in_noise(1 / _SPIN_DEPTHS) | second.in_noise(1 / _SPIN_DEPTHS)

        for name, logits in _run(bench, both, count).items():
            record[name][f"{f1dot:g}"] = {"curve": _curve(_SPIN_DEPTHS, signal_odds(logits) > thresholds[name])}
    return {"networks": record}


STUDIES = {"efficiency": efficiency, "confusion": confusion, "lines": lines, "spin-down": spin_down}
