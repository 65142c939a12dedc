"""Climbing the ladder from the candidates of another search, each of which has its source within a box around it.

A box is an ellipsoid of equal mismatch in that search's metric. It is cut into tiles, and the best few go on from each
stage, so no level is needed, and a candidate's fate does not depend on any other.
"""

import copy
import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.compute.thinning import thin
from cw_dnn.engine.atoms import AtomGrid, Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.ladder import LadderStage, Reach, lattice_in
from cw_dnn.engine.schedule import Tuning, ladder_from
from cw_dnn.signal.metric import narrowed, principal_axes

# These were chosen for the share of faint sources reached at a fixed cost, from segments of a day in O3a.
_TUNING = Tuning(ladder_steps=(0.6,), ladder_mismatch=0.55, blocks=(4, 3, 4))
_TILE_STEP, _TILE_MISMATCH = 1.2, 0.55  # between tiles, and of each, in the metric of the segments that they start from
_SHORTER = 1.4  # by which those segments are shortened, until the tiles are few enough
_BRANCHES = 10, 2  # the points that each candidate gives at each stage; the last repeats
_KEPT, _FEWEST = (2.0, 0.35), 3  # for each tile after the first stage, and the share of those after each later one
_FAR = 1e3  # in any metric: what keeps the tiles of different boxes from being thinned together
_POINT = 1e-9  # the size, beside a box, of one that stands for its middle alone


def _slots(grid: AtomGrid, coherence_s: float) -> int:
    """Return the slots in each of the equal segments that are nearest to some length."""
    count = int(grid.slot.max()) + 1
    return math.ceil(count / max(round(count * grid.duration_s / coherence_s), 1))


def probe(grid: AtomGrid, coherence_s: float, axes: NDArray, freq_hz: float) -> LadderStage:
    """Return a stage that only scores a candidate, where it is, in segments of some length."""
    segment = grid.slot // _slots(grid, coherence_s)
    start = np.arange(segment.max() + 2)
    return LadderStage(grid, segment, segment, start, _POINT * axes, Reach(1.0, 1.0, freq_hz))


def _best(candidates: Candidates, box: NDArray[np.int64], stage: LadderStage, count: int) -> NDArray[np.int64]:
    """Return the loudest separate candidates of each box, by box and then loudest first."""
    places = np.column_stack([_FAR * box, candidates.coordinates @ stage.whitening])
    kept = thin(places, candidates.score, stage.same, len(box))
    kept = kept[np.argsort(box[kept], kind="stable")]
    return kept[np.arange(len(kept)) - np.searchsorted(box[kept], box[kept]) < count]


class BoxLadder:
    """Threads may share one."""

    def __init__(self, grid: AtomGrid, axes: NDArray, coherence_s: float, most_tiles: int, freq_hz: float) -> None:
        """The box has those `axes`. The ladder starts from the longest segments, up to `coherence_s`, that can do."""
        while True:
            slots = _slots(grid, coherence_s)
            metric = grid.metric(grid.slot // slots).full(axes)
            turned, lengths = principal_axes(axes, metric)
            is_small = np.prod(2 * np.floor(lengths / _TILE_STEP + 0.3) + 1) < 100 * most_tiles
            steps = lattice_in(lengths if is_small else 0 * lengths, _TILE_STEP)
            if (is_small and len(steps) <= most_tiles) or slots == 1:
                break
            coherence_s /= _SHORTER
        self.tiles = steps @ (turned * _TILE_STEP / lengths).T
        errors = narrowed(axes, metric, _TILE_MISMATCH) if len(steps) > 1 else axes
        self.stages = ladder_from(grid, slots, errors, _TUNING, freq_hz)

    def reweighted(self, grid: AtomGrid) -> "BoxLadder":
        other = copy.copy(self)
        other.stages = [stage.reweighted(grid) for stage in self.stages]
        return other

    def climb(self, atoms: Atoms, middles: NDArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return (box, stage): the best score at each stage; and (box, stage, coordinate): where that is."""
        box = np.arange(len(middles)).repeat(len(self.tiles))
        candidates = Candidates.at((middles[:, None] + self.tiles).reshape(len(box), -1))
        best = []
        for index, stage in enumerate(self.stages):
            reached = stage.branches(atoms, candidates, _BRANCHES[: index + 1][-1])
            box = box.repeat(len(reached) // len(candidates))
            kept = _best(reached, box, stage, max(math.ceil(len(self.tiles) * _KEPT[0] * _KEPT[1] ** index), _FEWEST))
            candidates, box = Candidates.at(stage.onto_sky(reached.coordinates[kept]), reached.score[kept]), box[kept]
            best.append(candidates.take(np.searchsorted(box, np.arange(len(middles)))))
        score, place = (np.stack([getattr(each, name) for each in best], 1) for name in ("score", "coordinates"))
        return score, place
