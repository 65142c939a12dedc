"""Taking one band's data through the stages of a schedule.

Each stage passes on what exceeds a fixed level, so a candidate's fate does not depend on the rest of its band. That is
why a search near a source finds what a search of the whole band does.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries
from cw_dnn.engine.atoms import Atoms, Colour
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import Cells
from cw_dnn.engine.first_stage import FirstStage
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.schedule import Schedule

_ROOM, _SPARE = 4, 30  # disturbed data may pass on this many times what noise does, and these many more
_LOUD_MARGIN = 14.0  # the log of the odds against noise giving what is called loud, in a band
_LASTING = 0.75  # see `Found.lasting`
_MOST_LOUD = 16  # that are kept from each stage
# A search across a few frequencies is for one source that stands out, so it follows few peaks and needs no levels.
_CROSSING_PEAKS, _CROSSING_SURVIVAL, _CROSSING_FINALISTS = 300, 0.3, 24
_CLIMB_LEVEL = 8.0


class Levels(NamedTuple):
    """Log-likelihood ratios."""

    climb: float  # from which the tree's peaks are moved uphill
    passing: NDArray[np.float64]  # (stage,)


class Found(NamedTuple):
    finalists: Candidates
    loud: list[Candidates]  # for each stage of the ladder: what stood out of noise there, whatever became of it

    def lasting(self, ladder: list[LadderStage]) -> int:
        """Return the last stage that keeps most of the energy that any stage has."""
        energy = np.array(
            [stage.energy(each.score.max(initial=0)) for stage, each in zip(ladder, self.loud, strict=True)]
        )
        return int(np.flatnonzero(energy >= _LASTING * energy.max())[-1])


def distinct(candidates: Candidates, stage: FirstStage | LadderStage, level: float, limit: int) -> Candidates:
    """Return the best of each group of neighbours above a level, loudest first."""
    candidates = candidates.take(candidates.score >= level)
    return candidates.take(thin(candidates.coordinates @ stage.whitening, candidates.score, stage.same, limit))


class Hierarchy:
    """A schedule bound to a band's data. Threads may share one."""

    def __init__(self, schedule: Schedule, series: BandSeries, colour: Colour | None = None) -> None:
        self.schedule = schedule
        self.atoms = {grid: Atoms(grid, series, colour) for grid in schedule.grids}

    def fill_tables(self) -> None:
        """Do now what the stages would when they first need it."""
        for atoms in self.atoms.values():
            _ = atoms.table

    def release(self) -> None:
        """Free the memory of the tables, and of this thread's buffers. They are filled again if need be."""
        self.schedule.first.release()
        for atoms in self.atoms.values():
            vars(atoms).pop("table", None)

    def loud_level(self, stage: LadderStage) -> float:
        """The number of templates grows at most as the fourth power of the coherence time."""
        growth = self.schedule.first.segments / stage.segments
        return math.log(self.schedule.templates * growth**4) + _LOUD_MARGIN

    def peaks(self, cells: Cells, climb_level: float) -> Candidates:
        first = self.schedule.first
        found = (first.search(self.atoms[first.grid], each, climb_level)[0] for each in first.whole(cells))
        return Candidates.joined([Candidates.at(np.empty((0, len(first.whitening)))), *found])

    def refine(self, stage: LadderStage, candidates: Candidates) -> Candidates:
        return stage.refine(self.atoms[stage.grid], candidates)

    def climb(self, candidates: Candidates, levels: NDArray[np.float64], limits: NDArray[np.int64]) -> Found:
        """Each stage of the ladder has a level, and a limit on the number that it passes on."""
        loud = []
        for stage, level, limit in zip(self.schedule.ladder, levels, limits, strict=True):
            refined = self.refine(stage, candidates)
            loud.append(distinct(refined, stage, self.loud_level(stage), _MOST_LOUD))
            candidates = distinct(refined, stage, level, limit)
        return Found(candidates, loud)

    def crossing(self, seen: Band) -> Candidates:
        """Return the finalists among the sources, of any band, that have some mean frequencies at the detectors."""
        first, stages = self.schedule.first, np.arange(1, 1 + len(self.schedule.ladder))
        peaks = distinct(self.peaks(first.cells_seen_in(seen), _CLIMB_LEVEL), first, 0.0, _CROSSING_PEAKS)
        limits = np.maximum(_CROSSING_PEAKS * _CROSSING_SURVIVAL**stages, _CROSSING_FINALISTS).astype(int)
        return self.climb(peaks, 0.0 * stages, limits).finalists

    def search(self, cells: Cells, levels: Levels, share: float) -> Found:
        """Search some cells, which together are that `share` of a band."""
        limits = np.ceil(_ROOM * share * self.schedule.counts).astype(int) + _SPARE
        peaks = distinct(self.peaks(cells, levels.climb), self.schedule.first, levels.passing[0], limits[0])
        return self.climb(peaks, levels.passing[1:], limits[1:])

    def near(self, band: Band, sources: NDArray, levels: Levels) -> Found:
        """Search only around some sources, given by their coordinates. A loud one takes no place from a faint one."""
        first = self.schedule.first
        parts = [Candidates.at(sources[:0])]
        owners = [np.empty(0, int)]
        for windows, source in first.near(first.cells(band), sources):
            found, window = first.search(self.atoms[first.grid], windows, levels.climb)
            parts.append(found)
            owners.append(source[window])
        found = Candidates.joined(parts)
        owner = np.concatenate(owners)
        each = (distinct(found.take(owner == index), first, levels.passing[0], _SPARE) for index in np.unique(owner))
        peaks = Candidates.joined([parts[0], *each])
        return self.climb(peaks, levels.passing[1:], np.full(len(self.schedule.ladder), len(peaks)))
