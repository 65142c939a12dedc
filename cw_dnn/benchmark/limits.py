"""Upper limits, held against searches of the same data with LALSuite's signals at those limits."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from cw_dnn.band.limits import upper_limit
from cw_dnn.band.statistic import Outcome, Scan
from cw_dnn.band.status import Status
from cw_dnn.benchmark.bench import Bench, are_found
from cw_dnn.benchmark.cases import POPULATION, SQRT_SN, Case, Trial
from cw_dnn.benchmark.figures import CONFIDENCE, proportion
from cw_dnn.data.errors import InputError
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import add_sources
from cw_dnn.registry import DEFAULT, statistics

_BANDS = 10


def is_louder(scan: Scan, before: Outcome, with_source: Spectra, source: Sources) -> bool:
    """Say whether a search of the whole band, left ok, scores a source above the loudest candidate without it."""
    outcome = scan.search(with_source, before.band)
    louder = outcome.candidates[outcome.candidates["score"] > before.loudest]
    return outcome.status is Status.OK and bool(are_found(scan.setup, source, louder)[0])


def check_limits(bench: Bench, case: Case, statistic: str, count: int) -> dict[str, Any]:
    """Share `count` sources among a few bands of noise. Each is searched alone, over the whole band and sky."""
    if not getattr(statistics().get(statistic), "sets_limits", False):
        raise InputError(f"`statistics`: {statistic} sets no upper limits. Choose another, such as {DEFAULT}.")
    setup, band, scan = case.setup, case.band, bench.scan(statistic, case.setup, case.band)
    window = scan.window(band)

    def one_band(number: int) -> tuple[list[bool], float, float, float]:
        noise, marks = case.data(Trial(number)), [time.thread_time()]
        outcome = scan.search(noise.cut(window), band)
        marks.append(time.thread_time())
        limit = upper_limit(scan, outcome, CONFIDENCE)
        ratio = (time.thread_time() - marks[0]) / (marks[1] - marks[0])
        louder = []
        for index in range(number, min(count, POPULATION), _BANDS):
            source = replace(case.sources.take([index]), h0=np.array([limit.h0_limit]))
            spectra = Spectra(noise.bins.copy(), noise.first_bin)
            add_sources(spectra, setup.timestamps, source)
            louder.append(is_louder(scan, outcome, spectra.cut(window), source))
        return louder, ratio, SQRT_SN / limit.h0_limit, limit.h0_limit_error / limit.h0_limit

    scan.search(case.data(Trial(0)).cut(window), band)  # compiles the kernels
    rows = bench.map(case.name, one_band, range(min(_BANDS, count)))
    searches, depth, error = np.mean([row[1:] for row in rows], 0).tolist()
    recovered = proportion(np.concatenate([row[0] for row in rows]))
    figures = {"recovered": recovered, "searches": searches, "depth": depth, "error": error}
    return {"case": case.name, "statistic": statistic, **figures}
