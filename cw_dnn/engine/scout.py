"""A quick search for loud sources, in a band and around it. Subtracted first, they cannot crowd out the faint ones."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.engine.hierarchy import Hierarchy, distinct
from cw_dnn.engine.schedule import Planner, Schedule
from cw_dnn.kernels.thinning import thin

_SHARE, _LEAST_CPU_S = 0.03, 0.02  # of the main search's time
_MOST_FOLLOWED = 40  # the loudest peaks, and as many again of different frequencies
_APART_HZ = 3e-4  # in the mean frequency at the detector
_MARGIN = 3.0  # the log of the odds against noise giving a peak that is followed


def around(band: Band, margin_hz: float) -> Band:
    return Band(band.low_hz - margin_hz, band.high_hz + margin_hz)


def scout_schedule(planner: Planner, main: Schedule, margin_hz: float) -> Schedule:
    """Return the stages that search `margin_hz` beyond the planner's band."""
    tuning = replace(planner.tuning, cell_size=1.0, track_step=1.3, peak_share=0.02, spare_peaks=64, finalists=1)
    planner = replace(planner, band=around(planner.band, margin_hz), tuning=tuning)
    cpu_s = max(_SHARE * main.cpu_s, _LEAST_CPU_S)
    return Schedule.build(planner, planner.affordable(cpu_s, main.first.coherence_s), cpu_s, math.inf)


def scout(schedule: Schedule, series: BandSeries, band: Band) -> tuple[Hierarchy, NDArray[np.float64]]:
    """Return the coordinates of what stays loud up to full coherence, loudest first and at different frequencies."""
    hierarchy, first = Hierarchy(schedule, series), schedule.first
    level = math.log(schedule.templates) + _MARGIN
    peaks = hierarchy.peaks(map(first.whole, first.cells(band)), level)
    seen_hz = peaks.coordinates @ first.metric.mean_slope()
    apart = peaks.take(thin(seen_hz[:, None], peaks.score, _APART_HZ, _MOST_FOLLOWED))
    candidates = peaks.joined([distinct(peaks, first, level, _MOST_FOLLOWED), apart])
    for stage in schedule.ladder:
        candidates = distinct(hierarchy.refine(stage, candidates)[0], stage, level, len(candidates))
    candidates = candidates.take(candidates.score > hierarchy.loud_level(schedule.ladder[-1]))
    seen_hz = candidates.coordinates @ first.metric.mean_slope()
    return hierarchy, candidates.coordinates[thin(seen_hz[:, None], candidates.score, _APART_HZ, len(candidates))]
