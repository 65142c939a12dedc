"""The stages for a search of a few days. They were chosen for the ten benchmark cases, and for H1 and L1 at 1e6 s.

Here a band takes milliseconds, the tree is the least of the cost, and the last stage is cheap. So the lattices are
finer than over a whole run, and the ladder has fewer stages.
"""

import math
from dataclasses import replace

import numpy as np

from cw_dnn.engine.fit import Fitting
from cw_dnn.engine.schedule import FEWEST_SEGMENTS, LARGEST_CELL, Choice, Planner, Tuning

DAYS = Tuning(
    cell_size=0.55,
    track_step=0.65,
    climb_margin=3.0,
    mismatch=0.75,
    ladder_mismatch=1.0,
    ladder_steps=(0.75, 0.6),
    growth=3.0,
    blocks=(3, 3, 4),
    survival=0.15,
    finalists=32,
    fit=Fitting(stretch_s=2e4, atom_s=1600.0, oversampling=12),
    spare_peaks=32,
)
_COHERENCE_S = 47000.0, 36000.0, 28500.0  # of the first stage, by the number of cells that the middle one would need
_CELLS = 40.0, 130.0, 6000.0
_FEW_CELLS, _CELL_EXPONENT = 30.0, 0.17  # beyond so many, cells grow with their number
_EFFORT_EXPONENTS = 0.1, -0.12  # of the coherence time, and of the cells and tracks
# A source stands out more clearly in a few segments than in many. Each row is for these numbers of segments.
_SEGMENTS = 4, 28, 38
_LARGEST_CELL = 0.95, 0.7, 0.7
_PEAKS_COST = 0.1, 0.22, 0.45  # beside the tree's
_LADDER_COST = 0.12, 0.5, 0.8
_LEAST_CPU_S = 0.004, 0.045, 0.045  # of the tree, for counting those costs
_GROWTH = 1.0, 1.0, 0.8  # beside the tuning's
_NEAR_CELLS = 1.5, 0.7, 0.7
_ONE_STAGE = 8  # the most segments that go to full coherence at once
_FEW_STEPS = 3  # of the fit after that. Over 1e5 s, more would add under 0.04 to the log-odds


def days_choice(planner: Planner, effort: float, longer: float) -> Choice:
    """The planner's tuning is `DAYS`, or a variation on it. The first segments are `longer` times the usual."""
    tuning, span_s = planner.tuning, planner.sampling.timestamps.span_s
    coherence_s = min(_COHERENCE_S[1] * longer, span_s / FEWEST_SEGMENTS)
    lattice = planner.lattice(coherence_s)[0]
    cells = lattice.boxes(lattice.side, planner.band)
    wanted_s = np.interp(math.log(cells), np.log(_CELLS), _COHERENCE_S) * longer * effort ** _EFFORT_EXPONENTS[0]
    coherence_s = min(wanted_s, span_s / FEWEST_SEGMENTS, planner.cheap_coherence_s)
    segments = span_s / coherence_s

    def suited(row: tuple[float, ...]) -> float:
        return float(np.interp(segments, _SEGMENTS, row))

    coarser = effort ** _EFFORT_EXPONENTS[1]
    larger = np.clip((cells / _FEW_CELLS) ** _CELL_EXPONENT, 1, suited(_LARGEST_CELL) / DAYS.cell_size)
    peaks, ladder = suited(_PEAKS_COST), suited(_LADDER_COST)
    tuning = replace(
        tuning,
        cell_size=min(tuning.cell_size * larger * coarser, LARGEST_CELL),
        track_step=tuning.track_step * coarser,
        peak_share=peaks / (1 + peaks + ladder),
        ladder_share=ladder / (1 + peaks + ladder),
        growth=max(tuning.growth * suited(_GROWTH), 2.0),
        near_cells=suited(_NEAR_CELLS),
    )
    if segments <= _ONE_STAGE:
        fit = tuning.fit._replace(steps=min(tuning.fit.steps, _FEW_STEPS))
        tuning = replace(tuning, growth=2 * _ONE_STAGE, ladder_steps=tuning.ladder_steps[1:], fit=fit)
    planner = replace(planner, tuning=tuning)
    cpu_s = max(planner.cpu_s(coherence_s), effort * suited(_LEAST_CPU_S) * (1 + peaks + ladder))
    return Choice(planner, coherence_s, float(cpu_s))
