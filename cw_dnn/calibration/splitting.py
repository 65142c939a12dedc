"""What noise does in a search, by multilevel splitting.

Turning each segment of a stage by a random phase changes neither Gaussian noise nor anything that the stages so far
have seen. So one survivor of a stage gives any number of fresh trials of the next. Copying the loud survivors, and
weighting the copies down, reaches what happens in one band of a million for the cost of a fraction of one.

Neighbouring peaks may lead to the same place. So they are copied together, as a family, and thinned as in a search.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import Cells
from cw_dnn.engine.first_stage import FirstStage
from cw_dnn.engine.hierarchy import Hierarchy, Levels, distinct
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.schedule import Schedule
from cw_dnn.signal.noise import gaussian_noise

_FEWEST_STACKS, _COUNTED_STACKS = 6, 200
_PILOT_SHARE = 1 / 3  # of the sample of cells, which sets the level from which peaks are moved uphill
_SURVIVORS = 1500  # of the first stage, which the sample of cells is to give
_LEVEL_COPIES, _LEVEL_ATOMS = (800, 4000), 3e6  # with which levels are set: their range, and their atoms in all
_TILT = 0.6  # copies go as exp(this times the log-likelihood). At 1, all of them would come from the few loudest
_KIN = 2.0  # the distance, in the first stage's metric, within which peaks are of one family
_FAR = 1e3  # in any metric: what keeps different families from being thinned together


class Population(NamedTuple):
    candidates: Candidates
    weight: NDArray[np.float64]  # how many candidates of one band each stands for
    family: NDArray[np.int64]
    ancestor: NDArray[np.int64]  # the family in the first stage from which it comes

    def take(self, index: NDArray) -> "Population":
        return Population(self.candidates.take(index), self.weight[index], self.family[index], self.ancestor[index])

    def above(self, level: float) -> "Population":
        return self.take(self.candidates.score >= level)

    def level(self, count: float) -> float:
        """Return the level that passes so many candidates in a band."""
        order = np.argsort(-self.candidates.score)
        at = int(np.searchsorted(np.cumsum(self.weight[order]), count))
        return float(self.candidates.score[order[at]]) if at < len(order) else 0.0

    def copied(self, size: int, rng: np.random.Generator) -> "Population":
        """Return about `size` candidates in copies of whole families, each of which is a new family."""
        ranked = self.take(np.lexsort([-self.candidates.score, self.family]))
        _, first, members = np.unique(ranked.family, return_index=True, return_counts=True)
        weight, score = ranked.weight[first], ranked.candidates.score[first]
        tilted = weight * np.exp(_TILT * (score - score.max()))
        chance = (2 * tilted / tilted.sum() + weight / weight.sum()) / 3
        count = math.ceil(size / (chance @ members))
        drawn = np.searchsorted(np.cumsum(chance)[:-1], (np.arange(count) + rng.random()) / count)
        family = np.arange(count).repeat(members[drawn])
        index = first[drawn][family] + np.arange(len(family)) - np.searchsorted(family, family)
        return ranked.take(index)._replace(weight=(weight / (chance * count))[drawn][family], family=family)


def sampled_share(schedule: Schedule) -> float:
    """Return about how much of a band the first stage searches in one run."""
    return min(_SURVIVORS / schedule.counts[0], 1.0)


def _stacks(cells: Cells, rng: np.random.Generator) -> NDArray[np.int64]:
    """Number, in a random order, the groups of cells that differ only along the least resolved axis.

    Such cells, like mirror images, share peaks.
    """
    stack = np.unique(np.column_stack([cells.band, np.delete(cells.centre, 2, 1)]), axis=0, return_inverse=True)[1]
    return rng.permutation(stack.max() + 1)[stack]


def _families(peaks: Candidates, first: FirstStage) -> NDArray[np.int64]:
    unresolved = first.lattice.axes[:, 2]
    flat = peaks.coordinates - np.outer(peaks.coordinates @ unresolved, unresolved)
    pairs = KDTree(flat @ first.whitening).query_pairs(_KIN, output_type="ndarray")
    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), (len(peaks), len(peaks))), False)[1]


class NoiseRun:
    """One band of simulated noise, of which a sample of cells is searched."""

    def __init__(self, schedule: Schedule, band: Band, heterodyne_hz: float, rng: np.random.Generator) -> None:
        self.schedule, self.rng, first = schedule, rng, schedule.first
        self.hierarchy = Hierarchy(schedule, BandSeries(gaussian_noise(rng, first.grid.sampling), heterodyne_hz))
        self._cells = first.cells(band)
        self._stack = _stacks(self._cells, rng)
        self._stacks = int(self._stack.max()) + 1
        counted = min(_COUNTED_STACKS, self._stacks)
        self._templates = first.templates(self._cells.take(self._stack < counted)).sum() * self._stacks / counted

    def _peaks(self, stacks: int, climb_level: float, level: float) -> Population:
        first, cells = self.schedule.first, self._cells.take(self._stack < stacks)
        peaks = self.hierarchy.peaks(cells, climb_level)
        peaks = distinct(peaks, first, level, len(peaks))
        weight = self._templates / max(first.templates(cells).sum(), 1)
        return Population(peaks, np.full(len(peaks), weight), *np.zeros((2, len(peaks)), int))

    @property
    def _sampled_stacks(self) -> int:
        return max(_FEWEST_STACKS, math.ceil(sampled_share(self.schedule) * self._stacks))

    def _advance(
        self, population: Population, before: FirstStage | LadderStage, stage: LadderStage, size: int
    ) -> Population:
        """Take `size` copies of the survivors of one stage through the next."""
        if not len(population.weight):
            return population
        if isinstance(before, FirstStage):
            family = _families(population.candidates, before)
            population = population._replace(family=family, ancestor=family)
        if stage.segments < before.segments:
            population = population.copied(size, self.rng)
            candidates, family = population.candidates, population.family
            owner = np.zeros(self.schedule.first.segments, int)  # of each of the first stage's segments
            owner[before.first_segment] = before.segment
            turns = self.rng.random((family[-1] + 1, before.segments), np.float32)[:, owner][family]
            turns += candidates.scramble if candidates.scramble.size else 0
            population = population._replace(candidates=replace(candidates, scramble=turns))
        refined = self.hierarchy.refine(stage, population.candidates)
        places = np.column_stack([_FAR * population.family, refined.coordinates @ stage.whitening])
        return population._replace(candidates=refined).take(thin(places, refined.score, stage.same, len(refined)))

    def levels(self, size: int) -> Levels:
        """Return the levels at which noise passes on the schedule's counts."""
        counts, stages = self.schedule.counts, self.schedule.stages
        pilot = self._peaks(math.ceil(_PILOT_SHARE * self._sampled_stacks), 0.0, 0.0)
        climb = max(pilot.level(counts[0]) - self.schedule.tuning.climb_margin, 0.0)
        population = self._peaks(self._sampled_stacks, climb, climb)
        passing = [max(population.level(counts[0]), climb)]
        for before, stage, count in zip(stages, self.schedule.ladder, counts[1:], strict=False):
            population = self._advance(population.above(passing[-1]), before, stage, size)
            passing.append(population.level(count))
        return Levels(climb, np.array(passing))

    def finalists(self, levels: Levels, size: int) -> Population:
        population = self._peaks(self._sampled_stacks, levels.climb, levels.passing[0])
        for before, stage, level in zip(self.schedule.stages, self.schedule.ladder, levels.passing[1:], strict=False):
            population = self._advance(population, before, stage, size).above(level)
        return population


def measure_levels(schedule: Schedule, band: Band, heterodyne_hz: float) -> Levels:
    copies = np.clip(_LEVEL_ATOMS / len(schedule.ladder[-1].grid.slot), *_LEVEL_COPIES)
    copies = int(min(copies, max(schedule.counts[0], _LEVEL_COPIES[0])))
    return NoiseRun(schedule, band, heterodyne_hz, np.random.default_rng(0x1E7E1)).levels(copies)
