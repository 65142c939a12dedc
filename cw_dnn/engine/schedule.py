"""Choosing the stages of a search from its data, its region and its effort."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import prev_fast_len

from cw_dnn.data.region import Band
from cw_dnn.data.series import Sampling
from cw_dnn.data.settings import Settings
from cw_dnn.engine.atoms import LONGEST_ATOM_S, OVERSAMPLING, AtomGrid
from cw_dnn.engine.cells import CellLattice
from cw_dnn.engine.first_stage import Design, FirstStage, cell_bands, widest_cell
from cw_dnn.engine.fit import Fitter, Fitting
from cw_dnn.engine.ladder import SAME, LadderStage, Reach
from cw_dnn.signal.metric import SegmentMetric
from cw_dnn.signal.phase import IsolatedStar

_SLOTS = 16  # a segment has a multiple of this many
_MERGED = 0.8  # of the longest atom, for the ladder's atoms, whose losses matter more than their number
_CHIRP = 0.85  # the drift in frequency over an atom, in its own resolution, that loses 1%
_ACCELERATION = 1.3e-10  # of a detector, over c, in 1/s
_SAMPLE_S = 900.0  # how finely the metric is sampled while choosing
_REFERENCE_CPU_S = 22.0  # of the benchmark's all-sky band, with segments of the usual `reference_s`
FEWEST_SEGMENTS = 4
LARGEST_CELL = 1.3  # which loses about a third of a signal's power
_CELLS_SHARE = 0.5  # the most of a budget that the cells may take for the shortest segments
_MOST_CHANCE = 0.999  # that a template passes the tree
_LAST_STEP = 0.3  # of the lattice with which a ladder that stops early runs its last stage again, in place of a fit
_OVER_CHEAPEST = 1.5  # the spectra cost as much for short segments, so the first doublings of their length are cheap

# CPU seconds on one core of a 2021 server. Costs are counted and not timed, so that every machine chooses alike.
TEMPLATE_S = 1.3e-10
VALUE_S = 2.8e-9  # for a fine bin of a segment, with 16 slots in it
CELL_S, CELL_ATOM_S = 1.5e-5, 7e-8
PEAK_S = 4e-9  # for each segment
CANDIDATE_S, ATOM_S, PRODUCT_S = 2e-6, 5e-9, 2.5e-10  # in the ladder: more for each atom, and each block and offset


@dataclass(frozen=True)
class Tuning:
    """Chosen for depth at a fixed cost, with O3a's gaps at 100 Hz. Lengths are square roots of a mismatch."""

    cell_size: float = 0.52
    track_step: float = 1.15
    same_peak: float = SAME
    cpu_s: float = 17.5  # of the benchmark's band, at the default effort
    shortest_s: float = 3600.0  # of the first segments
    reference_s: float = 28800.0  # the coherence time at whose cost the size of a search is measured
    size_exponent: float = 0.75  # a search that is ten times larger gets 5.6 times the CPU, and shorter segments
    least_cpu_s: float = 0.25
    peak_share: float = 0.17  # of the CPU, for the exact sums of the tree's peaks
    ladder_share: float = 0.17
    peak_scale: float = 1.0  # of both of those, once the first stage is chosen
    climb_margin: float = 4.0  # how far below the first level a peak is still moved uphill
    mismatch: float = 0.7  # how far from its source a faint peak of the first stage may be, in that stage's metric
    ladder_mismatch: float = 0.7  # the same in the ladder
    ladder_steps: tuple[float, ...] = (0.7, 0.6, 0.5)  # in each stage; the last repeats
    growth: float = 2.0  # of the coherence time, from stage to stage
    blocks: tuple[int, ...] = (2, 3, 4)  # into which each cuts a segment of the stage before
    survival: float = 0.2  # the share of a stage's candidates that go on
    finalists: int = 40
    spare_peaks: int = 512  # see `Design`
    near_cells: float = 0.25
    fit: Fitting = field(default_factory=Fitting)
    fitter: type[Fitter] = Fitter

    def scaled(self, settings: Settings) -> "Tuning":
        """Scale each number by the ratio of its key in a network's settings to that key's default."""
        ratio, (first_step, *later_steps) = settings.ratio, self.ladder_steps
        return replace(
            self,
            cell_size=self.cell_size * ratio("filter_step"),
            track_step=self.track_step * ratio("track_step"),
            same_peak=self.same_peak * ratio("merge_radius"),
            mismatch=self.mismatch * ratio("reach_radius") ** 2,
            ladder_mismatch=self.ladder_mismatch * ratio("coherent_radius") ** 2,
            ladder_steps=(first_step * ratio("block_step"), *(step * ratio("coherent_step") for step in later_steps)),
            growth=max(self.growth * ratio("block_s"), 2.0),
            survival=min(self.survival * ratio("survivors"), 1.0),
            finalists=math.ceil(self.finalists * ratio("shortlist")),
            peak_scale=self.peak_scale * ratio("peaks"),
        )


@dataclass(frozen=True, eq=False)
class Planner:
    """Weighs first stages for the bands of one width up to `band`, without building them."""

    model: IsolatedStar
    sampling: Sampling
    band: Band
    tuning: Tuning

    @cached_property
    def _sample(self) -> AtomGrid:
        return AtomGrid(
            self.model, self.sampling, max(1, min(round(_SAMPLE_S / self.sampling.step_s), self._longest_atom))
        )

    @cached_property
    def _longest_atom(self) -> int:
        """In samples."""
        drift_hz_s = _ACCELERATION * self.band.high_hz + self.model.chirp_hz_s(self.band)
        return max(1, int(min(LONGEST_ATOM_S, math.sqrt(_CHIRP / drift_hz_s)) / self.sampling.step_s))

    def slots(self, coherence_s: float) -> int:
        return _SLOTS * math.ceil(coherence_s / self.cheap_coherence_s - 1e-9)

    @property
    def cheap_coherence_s(self) -> float:
        """The longest segments that have the fewest slots."""
        return _SLOTS * self._longest_atom * self.sampling.step_s

    def lattice(self, coherence_s: float) -> tuple[CellLattice, SegmentMetric]:
        grid, highest = (
            self._sample,
            cell_bands(self.band, 2 / (OVERSAMPLING * coherence_s), widest_cell(self.model))[-1],
        )
        metric = grid.metric(((grid.slot + 0.5) * grid.duration_s / coherence_s).astype(int))
        return CellLattice.build(self.model, metric, highest, self.tuning.cell_size, self.tuning.track_step), metric

    def tree_cost(self, coherence_s: float) -> tuple[float, float]:
        """Return the number of templates in a band, and the CPU time for their spectra and sums."""
        bin_hz, slots = 2 / (OVERSAMPLING * coherence_s), self.slots(coherence_s)
        parts = cell_bands(self.band, bin_hz, widest_cell(self.model))
        lattice, metric = self.lattice(coherence_s)
        atoms = len(self._sample.slot) * self._sample.duration_s * slots / coherence_s
        spread_hz = (np.abs((metric.slope - metric.mean_slope()) @ lattice.axes) @ (lattice.side - lattice.step)).mean()
        bins = self.band.width_hz / bin_hz + 3
        values = 2 * (bins + len(parts) * spread_hz / bin_hz) * len(metric.exposure)
        cell_s = values * VALUE_S * (0.5 + 0.5 * slots / _SLOTS) + len(parts) * (CELL_S + atoms * CELL_ATOM_S)
        tracks = lattice.boxes(lattice.step, self.band)
        return tracks * bins, tracks * (bins + 100) * TEMPLATE_S + lattice.boxes(lattice.side, self.band) * cell_s

    def cpu_s(self, coherence_s: float) -> float:
        return self.tree_cost(coherence_s)[1] / (1 - self.tuning.peak_share - self.tuning.ladder_share)

    def affordable(self, cpu_s: float, longest_s: float) -> float:
        """Return the longest segments that can be had for some CPU time, or for little more than the shortest."""
        low, high = min(self.tuning.shortest_s, longest_s), longest_s
        cpu_s = max(cpu_s, _OVER_CHEAPEST * self.cpu_s(low))
        while high > 1.03 * low:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.cpu_s(middle) < cpu_s else (low, middle)
        return low

    def choose(self, effort: float, longest_s: float) -> "Choice":
        tuning, span_s = self.tuning, self.sampling.timestamps.span_s
        longest_s = min(span_s / FEWEST_SEGMENTS, longest_s)
        size = self.cpu_s(min(tuning.reference_s, longest_s)) / _REFERENCE_CPU_S
        budget_s = effort * max(tuning.cpu_s * size**tuning.size_exponent, tuning.least_cpu_s)
        # Even the shortest segments need their cells, so a small budget makes do with larger ones.
        crowding = self.cpu_s(min(self.tuning.shortest_s, longest_s)) / (_CELLS_SHARE * budget_s)
        cell_size = min(tuning.cell_size * math.sqrt(max(crowding, 1)), LARGEST_CELL)
        planner = replace(self, tuning=replace(tuning, cell_size=cell_size))
        coherence_s = planner.affordable(budget_s, longest_s)
        return Choice(planner, coherence_s, max(planner.cpu_s(coherence_s), min(budget_s, effort * tuning.least_cpu_s)))

    def grids(self, coherence_s: float) -> tuple[AtomGrid, AtomGrid, int]:
        """Return the first stage's atoms, the ladder's, and the first stage's slots in a segment."""
        slots = self.slots(coherence_s)
        samples = prev_fast_len(max(1, int(coherence_s / slots / self.sampling.step_s)))
        longest = max(_MERGED * self._longest_atom, samples)
        merged = max(count for count in (1, 2, 4, 8) if count * samples <= longest)
        first = AtomGrid(self.model, self.sampling, samples)
        return first, first if merged == 1 else AtomGrid(self.model, self.sampling, merged * samples), slots


class Choice(NamedTuple):
    planner: Planner
    coherence_s: float  # of the first stage
    cpu_s: float  # that a band is to take


def _segment_counts(first: int, last: int, growth: float) -> list[int]:
    """Return the number of segments in each stage of the ladder."""
    counts = [first]
    while counts[-1] > last:
        counts.append(max(round(counts[-1] / growth), last))
    return counts[1:]


def ladder_from(
    grid: AtomGrid, per_segment: int, errors: NDArray, tuning: Tuning, freq_hz: float, last: int = 1
) -> list[LadderStage]:
    """Return the stages from segments of so many slots to `last` segments. See `LadderStage` for the `errors`."""
    first_segment = grid.slot // per_segment
    segments = int(first_segment.max()) + 1
    phase, phases = grid.model.orbital_phase(grid.positions.time_s)
    edges, stages = np.arange(segments + 1) * per_segment, []  # in slots
    for index, count in enumerate(
        _segment_counts(segments, last, tuning.growth) + [last] * (last > 1 or segments == 1)
    ):
        before = len(edges) - 1
        parts = max(tuning.blocks[: index + 1][-1], math.ceil(_SLOTS / before))
        cuts = np.unique(np.rint(np.interp(np.arange(parts * before + 1) / parts, np.arange(before + 1), edges)))
        edges = edges[np.rint(np.linspace(0, before, count + 1)).astype(int)]
        step = _LAST_STEP if count == before else tuning.ladder_steps[: index + 1][-1]
        reach = Reach(step, tuning.ladder_mismatch, freq_hz)
        filled, block = np.unique((np.searchsorted(cuts, grid.slot, "right") - 1) * phases + phase, return_inverse=True)
        start = np.searchsorted(filled, np.searchsorted(cuts, edges) * phases)
        stages.append(LadderStage(grid, first_segment, block, start, errors, reach))
        errors = stages[-1].errors
    return stages


def _ladder(first: FirstStage, grid: AtomGrid, tuning: Tuning, max_coherence_s: float) -> list[LadderStage]:
    span_s, per_segment = grid.sampling.timestamps.span_s, round(first.coherence_s / grid.duration_s)
    last = 1 if max_coherence_s >= span_s else math.ceil(first.segments / int(max_coherence_s / first.coherence_s))
    return ladder_from(grid, per_segment, first.errors(tuning.mismatch), tuning, first.band.high_hz, last)


@dataclass(frozen=True, eq=False)
class Schedule:
    """A search's stages, for the bands of one width in one frequency block. Threads may share one."""

    first: FirstStage
    ladder: list[LadderStage]
    fitter: Fitter
    tuning: Tuning
    templates: float  # of the first stage, in the highest band
    counts: NDArray[np.float64]  # (stage,): how many candidates noise is to pass on from each, in that band
    cpu_s: float

    @classmethod
    def build(cls, planner: Planner, coherence_s: float, cpu_s: float, max_coherence_s: float) -> "Schedule":
        tuning, (first_grid, ladder_grid, slots) = planner.tuning, planner.grids(coherence_s)
        templates = planner.tree_cost(slots * first_grid.duration_s)[0]
        peaks = tuning.peak_scale * tuning.peak_share * cpu_s / (PEAK_S * (first_grid.slot.max() / slots + 100))
        chance = min(peaks / templates, _MOST_CHANCE)
        sizes = tuning.cell_size, tuning.track_step, tuning.same_peak
        design = Design(slots, *sizes, chance, tuning.spare_peaks, tuning.near_cells)
        first = FirstStage(first_grid, design, planner.band)
        ladder = _ladder(first, ladder_grid, tuning, max_coherence_s)
        shares = tuning.survival ** np.arange(len(ladder) + 1)
        each_s = [CANDIDATE_S + len(ladder_grid.slot) * ATOM_S + stage.work * PRODUCT_S for stage in ladder]
        ladder_s = tuning.peak_scale * tuning.ladder_share * cpu_s
        counts = np.maximum(shares * ladder_s / (shares[:-1] @ each_s), tuning.finalists)
        counts[-1] = tuning.finalists
        return cls(first, ladder, tuning.fitter.after(ladder[-1], first, tuning.fit), tuning, templates, counts, cpu_s)

    @property
    def model(self) -> IsolatedStar:
        return self.first.grid.model

    @property
    def stages(self) -> list[FirstStage | LadderStage]:
        return [self.first, *self.ladder]

    @property
    def grids(self) -> set[AtomGrid]:
        return {self.fitter.grid, *(stage.grid for stage in self.stages)}

    @property
    def is_coherent(self) -> bool:
        """Whether the ladder goes on to the whole span."""
        return self.ladder[-1].segments == 1

    def reweighted(self, sampling: Sampling) -> "Schedule":
        """Return the same stages for other noise weights."""
        grids = {grid: grid.reweighted(sampling) for grid in self.grids}
        first = self.first.reweighted(grids[self.first.grid])
        fitter = self.fitter.reweighted(grids[self.fitter.grid])
        ladder = [stage.reweighted(grids[stage.grid]) for stage in self.ladder]
        return replace(self, first=first, ladder=ladder, fitter=fitter)
