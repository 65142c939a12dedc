"""A quick search for loud sources, in a band and around it. Subtracted first, they cannot crowd out the faint ones."""

import math
from dataclasses import replace

import numpy as np

from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.first_stage import FirstStage
from cw_dnn.engine.hierarchy import Found, Hierarchy, distinct
from cw_dnn.engine.schedule import LARGEST_CELL, Planner, Schedule

_SHARE, _LEAST_CPU_S = 0.03, 0.02  # of the main search's time
_MOST_FOLLOWED = 40  # the loudest peaks, and as many again of different frequencies
_APART_HZ = 3e-4  # in the mean frequency at the detector
_MARGIN = 3.0  # the log of the odds against noise giving a peak that is followed


def scout_schedule(planner: Planner, main: Schedule, margin_hz: float) -> Schedule:
    """Return stages that can search up to `margin_hz` beyond the planner's band."""
    tuning = replace(
        planner.tuning, cell_size=LARGEST_CELL, track_step=1.3, peak_share=0.02, spare_peaks=64, finalists=1
    )
    planner = replace(planner, tuning=tuning)
    cpu_s = max(_SHARE * main.cpu_s, _LEAST_CPU_S)
    coherence_s = planner.affordable(cpu_s, main.first.coherence_s)
    return Schedule.build(replace(planner, band=planner.band.widened(margin_hz)), coherence_s, cpu_s, math.inf)


def apart(candidates: Candidates, first: FirstStage) -> Candidates:
    """Keep the loudest at each frequency, so that one line cannot take every place."""
    seen_hz = candidates.coordinates @ first.metric.mean_slope()
    return candidates.take(thin(seen_hz[:, None], candidates.score, _APART_HZ, _MOST_FOLLOWED))


def scout(hierarchy: Hierarchy, band: Band, margin_hz: float, always_around: bool) -> Found:
    """Its finalists are loud, and at different frequencies.

    The margins around the band are searched if anything stands out inside it, or `always_around`.
    """
    schedule, first = hierarchy.schedule, hierarchy.schedule.first
    level = math.log(schedule.templates) + _MARGIN
    peaks = hierarchy.peaks(first.cells(band), level)
    if margin_hz and (len(peaks) or always_around):
        sides = Band(band.low_hz - margin_hz, band.low_hz), Band(band.high_hz, band.high_hz + margin_hz)
        peaks = peaks.joined([peaks, *(hierarchy.peaks(first.cells(side), level) for side in sides)])
    if not len(peaks):
        return Found(peaks, [peaks] * len(schedule.ladder))
    candidates = peaks.joined([distinct(peaks, first, level, _MOST_FOLLOWED), apart(peaks, first)])
    stages = np.ones(len(schedule.ladder), int)
    finalists, loud = hierarchy.climb(candidates, level * stages, len(candidates) * stages)
    return Found(apart(finalists.take(finalists.score > hierarchy.loud_level(schedule.ladder[-1])), first), loud)
