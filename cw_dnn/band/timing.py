"""Predicting a band's CPU time on this machine, from a sample of its cells."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cw_dnn.band.data import EngineData
from cw_dnn.engine.candidates import Candidates

_COUNTED_CELLS = 200
_LADDER_SAMPLE = 128
_CLIMB_LEVEL = 12.0  # about that of any search, which takes seconds to measure
_SCOUT_SHARE = 0.07
_CONDITIONINGS = 1.5  # in a band, with the scout's tables and the verdict
_LIMIT_PASSES, _LIMIT_S = 4, 1e-3  # of conditioning; and the CPU time of the injections, for each SFT


class Timing(NamedTuple):
    band_s: float
    limit_s: float  # more, for an upper limit


def timed_band(condition: Callable[[], EngineData], patience_s: float) -> Timing:
    """Time the conditioning, the first stage for about `patience_s`, and each stage of the ladder."""
    started = time.process_time()
    data = condition()
    hierarchy, schedule = data.hierarchy, data.stages.schedule
    hierarchy.fill_tables()
    conditioning_s = time.process_time() - started

    cells = schedule.first.cells(data.band)
    sample = cells.take(np.random.default_rng(0).permutation(len(cells))[:_COUNTED_CELLS])
    templates = schedule.first.templates(sample)
    sample = sample.take(np.argsort(np.abs(templates - templates.mean())))
    peaks = hierarchy.peaks(sample.take(slice(1)), _CLIMB_LEVEL)  # which compiles the kernels
    started, timed = time.process_time(), 0
    while timed < len(sample) and time.process_time() - started < patience_s:
        batch = sample.take(slice(timed, 2 * timed + 1))
        hierarchy.peaks(batch, _CLIMB_LEVEL)
        timed += len(batch)
    cpu_s = (time.process_time() - started) / timed * len(cells)

    places = np.concatenate([peaks.coordinates, next(schedule.first.whole(sample)).origin[:1]])
    candidates = Candidates.at(np.resize(places, (_LADDER_SAMPLE, places.shape[1])))
    hierarchy.refine(schedule.ladder[-1], candidates.take(slice(1)))
    for stage, count in zip(schedule.ladder, schedule.counts, strict=False):
        started = time.process_time()
        hierarchy.refine(stage, candidates)
        cpu_s += (time.process_time() - started) * count / _LADDER_SAMPLE
    limit_s = _LIMIT_PASSES * conditioning_s + _LIMIT_S * len(data.setup.timestamps)
    return Timing(_CONDITIONINGS * conditioning_s + (1 + _SCOUT_SHARE) * cpu_s, limit_s)
