"""The boxes around the candidates of one frequency block, and the ladders that climb from them."""

import math
import threading
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.engine_scan import EngineScan
from cw_dnn.band.setup import Setup
from cw_dnn.data.first_search import FirstSearch
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.engine.boxes import BoxLadder, probe
from cw_dnn.followup.trials import Trials
from cw_dnn.io.lal.states import detector_states
from cw_dnn.registry import DEFAULT
from cw_dnn.search.choices import Choices
from cw_dnn.signal.metric import SegmentMetric, narrowed
from cw_dnn.signal.phase import FREQ, INTRINSIC, SKY
from cw_dnn.signal.sweep import MOST_DOPPLER

SHORTEST_S = 7200.0  # of the segments for which a box is sized
GROUP_RADIUS = 0.7  # in the first search's metric: rows that are nearer to a louder one are climbed with it
_LEAST_MISMATCH, _MOST_MISMATCH = 0.8, 100.0  # from a row to its source, whatever its bank
_WIDER, _WIDER_MISMATCH = 2.0, 13.0  # a second, untiled box has that many times the mismatch, and at least this much
_SCALE_STEP, _SCALE_MISMATCH = 4.0, 1.2  # between the coherence times of the boxes of all scales; and the size of each
_PEAK_MISMATCH = 9.0
_TILES = 60, 12  # the most in the first search's own box, and in one of those, at the default effort
_SKY_RAD, _FREQ_HZ = 0.4, 1e-3  # the furthest that any box reaches
_PROBED_S = 14400.0, 172800.0  # and the span: in which a row's power is measured, if its own segments are not known
_SAMPLE_S = 900.0
_SCOUT_EFFORT = 0.05  # over months, the engine's own search is used only to look for loud sources


class Ladders:
    """Threads may share one."""

    def __init__(
        self, setup: Setup, choices: Choices, band: Band, first: FirstSearch, picked_from: Region, effort: float
    ) -> None:
        self.setup, self.first, self.effort, timestamps = setup, first, effort, setup.timestamps
        choices = replace(choices, options=replace(choices.options, effort=1 if setup.model.is_days else _SCOUT_EFFORT))
        self.scan = cast(EngineScan, choices.build(DEFAULT, setup).scan(band, np.ones(len(timestamps))))
        self._grid, self._top = self.scan.engine.stages.schedule.ladder[0].grid, band.above_block
        self._lock = threading.Lock()
        metric = self._metric(first.coherence_s or timestamps.span_s)
        self.radius = GROUP_RADIUS + math.sqrt(np.clip(self._bank_mismatch(metric), _LEAST_MISMATCH, _MOST_MISMATCH))
        self.whitening = metric.whitening(self._top.high_hz)
        probed_s = [first.coherence_s] if first.coherence_s else [*_PROBED_S, timestamps.span_s]
        self.probes = [probe(self._grid, each, self._extents, self._top.high_hz) for each in probed_s]
        self.usual = self._from_box(metric, first.coherence_s) if first.coherence_s else self._of_all_scales
        self.quick = [self._ladder(metric, _SCALE_MISMATCH, first.coherence_s, 1)] if first.coherence_s else self.usual
        self.coherent = self.usual[0].stages[-1]
        begin, end = first.span_gps or (-math.inf, math.inf)
        is_fresh = end <= timestamps.first_gps or begin >= timestamps.first_gps + timestamps.span_s
        band_hz = np.ptp(first.ranges.get("freq", (0.0, BAND_HZ))).item()
        box = self.whitening @ self.whitening.T / self.radius**2
        self.trials = Trials(setup.model, picked_from, band_hz, box, is_fresh)

    @cached_property
    def _extents(self) -> NDArray[np.float64]:
        model, region, freq_hz = self.setup.model, self.setup.region, self._top.high_hz
        extents = np.empty(model.dimensions)
        sky_hz = freq_hz * np.clip(np.ptp(region.delta_rad), 1e-12, _SKY_RAD)
        extents[SKY], extents[FREQ] = sky_hz, _FREQ_HZ + 2 * MOST_DOPPLER * sky_hz
        extents[INTRINSIC] = np.maximum(np.ptp(model.hull(self._top), axis=1), 1e-40)
        return np.diag(extents)

    @cached_property
    def _first_times(self) -> tuple[NDArray, NDArray, NDArray]:
        """Return the `basis` at times throughout the first search's data, their interval, and their place in it."""
        model, timestamps = self.setup.model, self.setup.timestamps
        ours = timestamps.first_gps, timestamps.first_gps + timestamps.span_s
        intervals, (begin, end) = self.first.times_gps or (ours,), self.first.span_gps or ours
        if begin < model.states.gps[0] or end > model.states.gps[-1]:
            model = replace(model, states=detector_states(timestamps.detectors[:1], begin, end - begin))
        times = [np.linspace(*each, max(math.ceil(np.ptp(each) / _SAMPLE_S), 8), endpoint=False) for each in intervals]
        gps, interval = np.concatenate(times), np.arange(len(times)).repeat(list(map(len, times)))
        basis = model.basis(model.positions(np.zeros(len(gps), int), gps - timestamps.middle_gps))[0]
        return basis, interval, gps - np.array(intervals)[interval, 0]

    def _metric(self, coherence_s: float) -> SegmentMetric:
        """Return that of the first search's times, in segments of some length."""
        basis, interval, time_s = self._first_times
        part = (time_s / (1.01 * coherence_s)).astype(int)
        return SegmentMetric(
            basis, np.ones(len(basis)), np.unique(interval * len(basis) + part, return_inverse=True)[1]
        )

    def _bank_mismatch(self, metric: SegmentMetric) -> float:
        steps = {name: step for name, step in self.first.steps.items() if not self.first.is_fixed(name)}
        sky = max(steps.get("alpha", 0), steps.get("delta", 0)) * self._top.high_hz
        offsets = np.r_[steps.get("freq", 0), [sky] * 3, steps.get("f1dot", 0), steps.get("f2dot", 0), np.zeros(4)]
        offsets = np.minimum(offsets[: len(self._extents)] / 2, np.diag(self._extents))
        return max(self.first.mismatch, float(np.trace(metric.full(np.diag(offsets)))))

    def _ladder(self, metric: SegmentMetric, mismatch: float, coherence_s: float, tiles: float) -> BoxLadder:
        axes = narrowed(self._extents, metric.full(self._extents), mismatch)
        return BoxLadder(self._grid, axes, coherence_s, math.ceil(tiles), self._top.high_hz)

    def _from_box(self, metric: SegmentMetric, coherence_s: float) -> list[BoxLadder]:
        """A loud source can reach a toplist from further off, and then needs fewer tiles."""
        return [
            self._ladder(metric, self.radius**2, coherence_s, _TILES[0] * self.effort),
            self._ladder(metric, max(_WIDER * self.radius**2, _WIDER_MISMATCH), coherence_s, 1),
        ]

    @cached_property
    def _of_all_scales(self) -> list[BoxLadder]:
        """Whatever its segments were, a search found a source that is loud enough for one of these, and in its box."""
        longest_s = self.first.coherence_s / _SCALE_STEP**2 if self.first.coherence_s else self.setup.timestamps.span_s
        count = max(math.ceil(math.log(longest_s / SHORTEST_S, _SCALE_STEP)), 0)
        lengths_s = np.geomspace(min(SHORTEST_S, longest_s), longest_s, count + 1).tolist() if count else [SHORTEST_S]
        return [self._ladder(self._metric(each), _SCALE_MISMATCH, each, _TILES[1] * self.effort) for each in lengths_s]

    @cached_property
    def _around_peak(self) -> list[BoxLadder]:
        span_s = self.setup.timestamps.span_s
        return [self._ladder(self._grid.metric(0 * self._grid.slot), _PEAK_MISMATCH, span_s, _TILES[0])]

    @property
    def around_peak(self) -> list[BoxLadder]:
        """For a coherent fit, which may be on one of the lesser peaks that gaps and the sky's curvature give."""
        with self._lock:
            return self._around_peak

    @property
    def further(self) -> list[BoxLadder]:
        """For what is loud, and may be a part of something louder."""
        with self._lock:
            return self._of_all_scales
