"""Upper limits, held against searches of the same data with LALSuite's signals at those limits."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from cw_dnn.benchmark.cases import POPULATION, SQRT_SN, Case, Trial
from cw_dnn.benchmark.figures import proportion
from cw_dnn.benchmark.trials import Bench
from cw_dnn.core.errors import InputError
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.features.whiten import noise_window
from cw_dnn.lalio.fakedata import add_sources
from cw_dnn.search.limits import upper_limit
from cw_dnn.search.request import LIMITED
from cw_dnn.search.scan import BandOutcome, RungScan

CONFIDENCE, _BANDS = 0.9, 10
_MATCH_HZ = 5e-4


def is_louder(scan: RungScan, before: BandOutcome, with_source: Spectra, source: Sources) -> bool:
    """Say whether a search of the whole band, left ok, scores a source above the loudest candidate without it."""
    band, loudest = before.band, before.scores.loudest
    outcome = scan(with_source, band)
    if outcome.trusted_score <= loudest:
        return False
    louder = outcome.scores.coordinates[outcome.scores.score > loudest]
    found_hz = scan.setup.motion.mean_hz(scan.scorer.locate(louder, [band] * len(louder)))
    return bool((np.abs(found_hz - scan.setup.motion.mean_hz(source.rows)) < _MATCH_HZ).any())


def check_limits(bench: Bench, case: Case, statistic: str, count: int) -> dict[str, Any]:
    """Share `count` sources among a few bands of noise. Each is searched alone, over the whole band and sky."""
    if statistic not in LIMITED:
        raise InputError(f"--statistics: {statistic} sets no upper limits. Choose cascade or tracknet.")
    setup, band = case.setup, case.band
    scan = RungScan(setup, bench.choices.build(statistic, setup, band), band, np.ones(len(setup.timestamps)))
    window = noise_window(scan.scorer.bins(band), setup.timestamps.timebase_s)

    def one_band(number: int) -> tuple[list[bool], float, float, float]:
        noise, marks = case.data(Trial(number)), [time.thread_time()]
        outcome = scan(noise.cut(window), band)
        marks.append(time.thread_time())
        limit = upper_limit(scan, outcome, CONFIDENCE)
        ratio = (time.thread_time() - marks[0]) / (marks[1] - marks[0])
        louder = []
        for index in range(number, min(count, POPULATION), _BANDS):
            source, spectra = (
                replace(case.sources.take([index]), h0=np.array([limit.h0_limit])),
                Spectra(noise.bins.copy(), noise.first_bin),
            )
            add_sources(spectra, setup.timestamps, source)
            louder.append(is_louder(scan, outcome, spectra.cut(window), source))
        return louder, ratio, SQRT_SN / limit.h0_limit, limit.h0_limit_error / limit.h0_limit

    scan(case.data(Trial(0)).cut(window), band)  # compiles the kernels
    numbers = range(min(_BANDS, count))
    rows = list(
        tqdm(bench.pool.map(one_band, numbers), case.name, len(numbers), unit="band", disable=not bench.progress)
    )
    searches, depth, error = np.mean([row[1:] for row in rows], 0).tolist()
    recovered = proportion(np.concatenate([row[0] for row in rows]))
    return {
        "case": case.name,
        "statistic": statistic,
        "recovered": recovered,
        "searches": searches,
        "depth": depth,
        "error": error,
    }
