"""The main benchmark: statistics side by side on the same sources and the same noise."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.benchmark.entrants import enter
from cw_dnn.benchmark.farm import Farm
from cw_dnn.benchmark.figures import (
    FALSE_ALARM,
    FEWEST_NOISE_BANDS,
    ROC_RATES,
    depth_at,
    measured_tail,
    proportion,
)
from cw_dnn.benchmark.trials import Bench, Entrant, Outcome
from cw_dnn.core.errors import InputError

LADDER = (0.25, 0.4, 0.55, 0.7, 0.85, 1.2)  # further depths, as fractions of the case's own


@dataclass(frozen=True)
class Sizes:
    injections: int  # at the case's depth
    ladder: int  # at each further depth
    noise_bands: int
    weave_limit_s: float  # the most that one whole Weave search may cost
    cascade_limit_s: float

    def trials(self, case: Case) -> list[Trial]:
        counts = {case.depth: self.injections, 0.0: self.noise_bands}
        counts |= {round(case.depth * fraction, 3): self.ladder for fraction in LADDER}
        return [Trial(index, depth) for depth, count in counts.items() for index in range(count)]


def _summarise(bench: Bench, case: Case, entrant: Entrant, outcomes: dict[Trial, Outcome]) -> dict[str, Any]:
    def scores(depth: float) -> np.ndarray:
        return np.array([outcome.score for trial, outcome in outcomes.items() if trial.depth == depth])

    noise, signals = scores(0.0), scores(case.depth)
    own = entrant.tail(bench.pool, bench.progress) if entrant.tail else None
    measured = measured_tail(noise)
    # With glitches a statistic is held to what it really does in them, and not to its Gaussian calibration.
    tail = measured if case.glitchy or own is None else own
    if tail:
        threshold, source = (
            tail.threshold(FALSE_ALARM),
            "own calibration" if tail is own else "these noise bands",
        )
    elif entrant.quoted_threshold:
        threshold, source = entrant.quoted_threshold, "quoted from the paper"
    else:
        raise InputError(
            f"The threshold of '{entrant.name}' comes from the noise bands, and their scores are too few or "
            f"all alike. Give --noise-bands of at least {FEWEST_NOISE_BANDS}."
        )
    depths = sorted({trial.depth for trial in outcomes} - {0.0})
    curve = [{"depth": depth, **proportion(scores(depth) > threshold)} for depth in depths]
    claimed = (own or tail).threshold(FALSE_ALARM) if tail else None
    costs = [each.cpu_s for trial, each in outcomes.items() if not trial.depth or not (len(noise) or entrant.near)]
    return {
        "case": case.name,
        "statistic": entrant.name,
        "identity": entrant.identity,
        "depth": case.depth,
        "threshold": threshold,
        "threshold_from": source,
        "measured_threshold": measured and measured.threshold(FALSE_ALARM),
        "false_alarm": proportion(noise > claimed) if len(noise) else None,
        "false_alarm_at_10%": proportion(noise > own.threshold(0.1)) if own and len(noise) else None,
        "pdet": proportion(signals > threshold),
        "pdet_at_measured_threshold": measured and proportion(signals > measured.threshold(FALSE_ALARM)),
        "d90": depth_at(curve, 0.9),
        "pdet_by_depth": curve,
        "roc": [[rate, float(np.mean(signals > tail.threshold(rate)))] for rate in ROC_RATES.tolist()] if tail else [],
        "cpu_s": float(np.median(costs)) if entrant.timed and costs else None,
        "near": entrant.near,
        "paper": case.paper,
    }


def measure_case(
    bench: Bench, case: Case, names: list[str], sizes: Sizes, farm: Farm | None = None
) -> list[dict[str, Any]]:
    """Return one record for each statistic."""
    limits_s = sizes.weave_limit_s, sizes.cascade_limit_s
    entrants = enter(names, case, bench.choices, *limits_s)
    remote = partial(farm.play, case, names, limits_s, entrants) if farm else None
    outcomes = bench.run(case, entrants, sizes.trials(case), remote)
    return [_summarise(bench, case, entrant, each) for entrant, each in zip(entrants, outcomes, strict=True)]
