"""What noise does in a search, by multilevel splitting (Del Moral, Feynman-Kac Formulae, 2004).

Turning each segment of a stage by a random phase changes neither Gaussian noise nor anything that the stages so far
have seen. So one survivor of a stage gives any number of fresh trials of the next. Copying the loud survivors, and
weighting the copies down, reaches what happens in one band of a million for the cost of a fraction of one.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.first_stage import FirstStage
from cw_dnn.engine.hierarchy import Hierarchy, Levels, distinct
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.schedule import Schedule
from cw_dnn.simulate.noise import gaussian_noise

_FEWEST_CELLS, _COUNTED_CELLS, _PILOT_CELLS = 12, 400, 4
_SURVIVORS = 1500  # of the first stage, which the sample of cells is to give
_TILT = 0.6  # copies go as exp(this times the log-likelihood). At 1, all of them would come from the few loudest


class Population(NamedTuple):
    candidates: Candidates
    weight: NDArray[np.float64]  # how many candidates of one band each stands for

    def above(self, level: float) -> "Population":
        kept = self.candidates.score >= level
        return Population(self.candidates.take(kept), self.weight[kept])

    def level(self, count: float) -> float:
        """Return the level that passes so many candidates in a band."""
        order = np.argsort(-self.candidates.score)
        at = int(np.searchsorted(np.cumsum(self.weight[order]), count))
        return float(self.candidates.score[order[at]]) if at < len(order) else 0.0


class NoiseRun:
    """One band of simulated noise, of which a sample of cells is searched."""

    def __init__(self, schedule: Schedule, band: Band, heterodyne_hz: float, rng: np.random.Generator) -> None:
        self.schedule, self.rng, first = schedule, rng, schedule.first
        self.hierarchy = Hierarchy(schedule, BandSeries(gaussian_noise(rng, first.grid.sampling), heterodyne_hz))
        cells = first.cells(band)
        order = rng.permutation(len(cells))
        self._cells = [cells[index] for index in order]
        sizes = [len(each.tracks) * each.bins for each in map(first.whole, self._cells[:_COUNTED_CELLS])]
        self._templates = float(np.mean(sizes)) * len(cells)

    def peaks(self, cells: int, climb_level: float) -> Population:
        windows = [self.schedule.first.whole(cell) for cell in self._cells[:cells]]
        peaks = self.hierarchy.peaks(windows, climb_level)
        peaks = distinct(peaks, self.schedule.first, climb_level, len(peaks))
        searched = sum(len(window.tracks) * window.bins for window in windows)
        return Population(peaks, np.full(len(peaks), self._templates / max(searched, 1)))

    def first_stage(self, climb_level: float) -> Population:
        share = _SURVIVORS / self.schedule.counts[0]
        return self.peaks(max(_FEWEST_CELLS, math.ceil(share * len(self._cells))), climb_level)

    def advance(
        self, population: Population, before: FirstStage | LadderStage, stage: LadderStage, size: int
    ) -> Population:
        """Take `size` copies of the survivors of one stage through the next."""
        candidates, weight = population
        if len(candidates) and stage.segments < before.segments:
            chance = weight * np.exp(_TILT * (candidates.score - candidates.score.max()))
            chance = (chance / chance.sum() + weight / weight.sum() / 2) / 1.5
            drawn = np.searchsorted(np.cumsum(chance)[:-1], (np.arange(size) + self.rng.random()) / size)
            candidates, weight = candidates.take(drawn), weight[drawn] / (chance[drawn] * size)
            owner = np.zeros(self.schedule.first.segments, int)  # of each of the first stage's segments
            owner[before.first_segment] = before.segment
            turns = self.rng.random((size, before.segments), np.float32)[:, owner]
            candidates = replace(
                candidates, scramble=turns + candidates.scramble if candidates.scramble.size else turns
            )
        return Population(self.hierarchy.refine(stage, candidates)[0], weight)

    def levels(self, size: int) -> Levels:
        """Return the levels at which noise passes on the schedule's counts."""
        counts, stages = self.schedule.counts, self.schedule.stages
        climb = max(self.peaks(_PILOT_CELLS, 0.0).level(counts[0]) - self.schedule.tuning.climb_margin, 0.0)
        population = self.first_stage(climb)
        passing = [max(population.level(counts[0]), climb)]
        for before, stage, count in zip(stages, self.schedule.ladder, counts[1:], strict=False):
            population = self.advance(population.above(passing[-1]), before, stage, size)
            passing.append(population.level(count))
        return Levels(climb, np.array(passing))

    def finalists(self, levels: Levels, size: int) -> Population:
        population = self.first_stage(levels.climb).above(levels.passing[0])
        for before, stage, level in zip(self.schedule.stages, self.schedule.ladder, levels.passing[1:], strict=False):
            population = self.advance(population, before, stage, size).above(level)
        return population
