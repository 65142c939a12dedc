"""The engine made ready for the bands of one frequency block."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from numpy.typing import NDArray

from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.long_glitches import LongGlitches
from cw_dnn.conditioning.narrowband import FeatureFinder
from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.conditioning.weights import are_alike
from cw_dnn.data.region import Band
from cw_dnn.data.series import Sampling
from cw_dnn.engine.head import Head
from cw_dnn.engine.schedule import Choice, Planner, Schedule
from cw_dnn.engine.scout import scout_schedule

_SCOUTED_HZ = 0.1  # the furthest beyond a band that the scout seeks loud sources
_FEATURE_BINS = 7, 24  # in which narrow features are sought: beyond a band's reach, and at least


class Plan(NamedTuple):
    """The choice of stages for a frequency block."""

    choice: Choice
    max_coherence_s: float
    is_light: bool  # whether a band is so cheap that it is searched again for each source, and so needs no scout

    @property
    def planner(self) -> Planner:
        return self.choice.planner


@dataclass(frozen=True, eq=False)
class Stages:
    """For one set of noise weights."""

    schedule: Schedule
    scout: Schedule  # which finds loud sources, and goes on to the whole span. For a light plan it is the same
    rebuild: Rebuilder

    @property
    def sampling(self) -> Sampling:
        return self.rebuild.sampling

    def reweighted(self, weight: NDArray) -> "Stages":
        rebuild = self.rebuild.reweighted(weight)
        schedules = {each: each.reweighted(rebuild.sampling) for each in {self.schedule, self.scout}}
        return Stages(schedules[self.schedule], schedules[self.scout], rebuild)

    def suited(self, weight: NDArray) -> "Stages":
        """Return stages that lose next to nothing in noise with these weights: if it can, the same."""
        return self if are_alike(self.sampling.weight, weight) else self.reweighted(weight)


class Engine:
    """Nothing is built until it is needed. Threads may share one."""

    def __init__(self, setup: Setup, plan: Plan, head: Head) -> None:
        self.setup, self.plan, self.head = setup, plan, head
        top = plan.planner.band
        self._reach_hz = setup.sweep.reach(top).width_hz
        self.scouted_hz = min(self._reach_hz - top.width_hz, _SCOUTED_HZ)
        self._lock = threading.Lock()
        self._stages: Stages | None = None

    @property
    def stages(self) -> Stages:
        """With the block's usual weights."""
        with self._lock:
            if self._stages is None:
                plan = self.plan
                schedule = Schedule.build(*plan.choice, plan.max_coherence_s)
                scout = schedule if plan.is_light else scout_schedule(plan.planner, schedule, self.scouted_hz)
                self._stages = Stages(schedule, scout, Rebuilder(plan.planner.sampling))
            return self._stages

    @property
    def _feature_bins(self) -> int:
        spare, fewest = _FEATURE_BINS
        return max(math.ceil(self._reach_hz * self.setup.timestamps.timebase_s) + spare, fewest)

    @cached_property
    def feature_finder(self) -> FeatureFinder:
        return FeatureFinder(self.setup.timestamps, self.setup.windows.spread, self._feature_bins)

    @cached_property
    def long_glitches(self) -> LongGlitches:
        return LongGlitches(self.setup.timestamps, self.setup.windows.spread, self._feature_bins)

    def around(self, bins: range) -> range:
        """Return the SFT bins of a time series that has those in its middle."""
        count = self.plan.planner.sampling.bins
        first = (bins.start + bins.stop - count) // 2
        return range(first, first + count)

    def bins(self, band: Band) -> range:
        return self.around(self.setup.sweep.bins(band))
