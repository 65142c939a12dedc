"""Checks of the cascade on a case: its search near each source, and the quality of its parameters."""

from typing import Any

import numpy as np

from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import SQRT_SN, Case, Trial
from cw_dnn.benchmark.figures import FALSE_ALARM, proportion
from cw_dnn.benchmark.trials import searched, trials_of
from cw_dnn.data.records import doppler_of
from cw_dnn.data.region import unit_vectors
from cw_dnn.io.lal.fstat import measure
from cw_dnn.registry import DEFAULT

_SAME_SCORE = 0.5
_ENOUGH = 0.9  # of the 2F at the truth


def check_shortcut(bench: Bench, case: Case, count: int) -> dict[str, Any]:
    """Search the same sources over the whole band, and only near each."""
    trials = [Trial(index, case.depth) for index in range(count)]
    both = (trials_of(bench, case, [DEFAULT], 0, limit_s).outcomes(bench, trials) for limit_s in (1e9, 0))
    scores = np.array([each[DEFAULT]["score"] for each in both])
    whole, near = scores > bench.threshold(bench.scan(DEFAULT, case.setup, case.band), FALSE_ALARM)
    return {
        "case": case.name,
        "count": count,
        "both": int((whole & near).sum()),
        "same_score": int((np.ptp(scores[:, whole & near], 0) < _SAME_SCORE).sum()),
        "whole_only": int((whole & ~near).sum()),
        "near_only": int((near & ~whole).sum()),
    }


def check_parameters(bench: Bench, case: Case, count: int, limit_s: float) -> dict[str, Any]:
    """Compare each detected source's parameters, and LAL's 2F there, with the truth."""
    setup, scan = case.setup, bench.scan(DEFAULT, case.setup, case.band)
    threshold = bench.threshold(scan, FALSE_ALARM)
    reach = setup.sweep.reach(case.band.widened(0.005))

    def errors(index: int) -> dict[str, float]:
        trial = Trial(index, case.depth)
        source = case.sources.take([index])
        spectra = case.data(trial)
        outcome = searched(scan, case, spectra, trial, scan.statistic.cpu_s(case.band) > limit_s)
        if outcome.trusted_score <= threshold:
            return {}
        both = np.concatenate([doppler_of(outcome.candidates[:1]), source.doppler])
        found, expected = measure(setup.timestamps, spectra, reach, both, setup.ref_time_gps)
        return {
            "twoF": found["mean2F"] / expected["mean2F"],
            **{name: np.ptp(both[name]) for name in ("freq", "f1dot")},
            "sky": float(np.linalg.norm(np.diff(unit_vectors(both["alpha"], both["delta"]), axis=0))),
            "h0": abs(found["h0"] * case.depth / SQRT_SN - 1),
            "cosi": abs(found["cosi"] - source.cos_iota[0]),
        }

    if not (rows := list(filter(None, bench.map(case.name, errors, range(count))))):
        return {"case": case.name, "recovered": None}
    medians = {name: float(np.nanmedian([row[name] for row in rows])) for name in rows[0] if name != "twoF"}
    recovered = proportion(np.array([row["twoF"] for row in rows]) >= _ENOUGH)
    return {"case": case.name, "recovered": recovered, "median_error": medians}
