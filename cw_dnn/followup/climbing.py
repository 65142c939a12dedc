"""One band's data as the follow-up sees them: what the ladders reach there, and how likely noise is to give it."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.band.evidence import TRACK_POINTS
from cw_dnn.compute.thinning import thin
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries
from cw_dnn.engine.atoms import Atoms
from cw_dnn.engine.boxes import BoxLadder
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.fit import Fits
from cw_dnn.engine.head import MOST_BONUS
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.odds import Odds, features_of, scored
from cw_dnn.engine.scout import scout
from cw_dnn.followup.ladders import Ladders
from cw_dnn.followup.trials import log_count
from cw_dnn.signal.phase import IsolatedStar

BATCH = 256  # boxes that are climbed together
LOUD = -9.0  # the log of the number of things in a band of noise that are called loud
WHOLE = 0.5  # of what is loud at any stage: what a coherent fit must have to stand for it
_USUAL_POWER = 30.0  # of a peak, for counting a stage's trials
_PATIENCE = 0.3  # a stage is preferred to the one before unless it loses a fifth of the energy
_MOST_SCOUT_S = 30.0  # of the search whose scout may be run, at the default effort
_ALIAS_HZ, _MOST_CROSSINGS = 3e-3, 4  # over days: how far from a loud fit a louder one is sought, and from how many


def batches(count: int) -> list[slice]:
    return [slice(first, first + BATCH) for first in range(0, count, BATCH)]


def track_bins(model: IsolatedStar, coordinates: NDArray) -> NDArray[np.float64]:
    """Return (source, time): the `Track` of each."""
    time_s = np.linspace(-0.5, 0.5, TRACK_POINTS) * model.timestamps.span_s
    frequency = model.terms(model.positions(np.zeros(TRACK_POINTS, int), time_s))[1]
    return model.coefficients(coordinates, 0.0) @ frequency.T * model.timestamps.timebase_s


@dataclass(eq=False)
class Reached:
    """From each of some boxes. Energies are in units of F."""

    fit: NDArray[np.float64]  # (box, coordinate)
    power: NDArray[np.float64]
    log_count: NDArray[np.float64]  # of the fits as loud that a band of noise has
    energy: NDArray[np.float64]  # of what is loud at some stage, or else zero
    place: NDArray[np.float64]  # (box, coordinate): where that is
    stage: NDArray[np.object_]

    @classmethod
    def nothing(cls, seeds: NDArray) -> "Reached":
        zeros = np.zeros((2, len(seeds)))
        return cls(
            seeds.copy(), zeros[0], np.full(len(seeds), np.inf), zeros[1], seeds.copy(), np.empty(len(seeds), object)
        )

    @property
    def loudness(self) -> NDArray[np.float64]:
        return np.maximum(self.power, self.energy)

    @property
    def is_whole(self) -> NDArray[np.bool_]:
        return self.power > WHOLE * self.energy

    def put(self, index: NDArray | slice, other: "Reached") -> None:
        for values, new in zip(vars(self).values(), vars(other).values(), strict=True):
            values[index] = new


class Climber:
    """Bound to one series of a band's data."""

    def __init__(self, ladders: Ladders, data: EngineData, series: BandSeries) -> None:
        self.ladders, self.data, self.series, self.model = ladders, data, series, data.setup.model
        schedule = data.stages.schedule
        self.hierarchy: Hierarchy = data.hierarchy if series is data.series else data.bound(schedule, series)
        self.fitter, self._grid = schedule.fitter, schedule.ladder[0].grid
        self._atoms, self.fit_atoms = self.hierarchy.atoms[self._grid], self.hierarchy.atoms[self.fitter.grid]
        self._suited = cache(partial(BoxLadder.reweighted, grid=self._grid))
        self._levels: dict[LadderStage, float] = {}

    @cached_property
    def _probes(self) -> list[LadderStage]:
        return [stage.reweighted(self._grid) for stage in self.ladders.probes]

    def energies(self, coordinates: NDArray, series: BandSeries | None = None) -> NDArray[np.float64]:
        """Return (place, probe): what some places hold in the first search's segments, here or in another series."""
        atoms = self._atoms if series is None else Atoms(self._grid, series)
        return np.column_stack(
            [each.energy(each.refine(atoms, Candidates.at(coordinates)).score) for each in self._probes]
        )

    def log_trials(self, fits: Fits, seeds: NDArray, rivals: NDArray) -> NDArray[np.float64]:
        trials = self.ladders.trials
        return trials(
            fits.coordinates, fits.curvature, trials.is_near(fits.coordinates - seeds, fits.curvature), rivals
        )

    def odds(self, fits: Fits, log_trials: NDArray) -> tuple[Odds, NDArray[np.float64]]:
        """Return also the log of the count in noise, in which F loses whatever the head takes from the odds."""
        head = self.data.engine.head
        odds = scored(head, fits, *features_of(self.fitter, head, fits, self.data.band, -log_trials))
        return odds, log_count(fits.power - np.maximum(odds.gaussian - odds.trained - MOST_BONUS, 0), log_trials)

    def _level(self, stage: LadderStage, place: NDArray) -> float:
        """Return the score that is loud at a stage."""
        if stage not in self._levels:
            curvature = 2 * _USUAL_POWER * stage.curvature[None]
            self._levels[stage] = self.ladders.trials(place[None], curvature, np.zeros(1, bool), np.ones(1))[0] - LOUD
        return self._levels[stage]

    def _reach(self, ladders: list[BoxLadder], seeds: NDArray, rivals: NDArray) -> Reached:
        """The seeds count too, as they are: a source that wanders may be loudest there."""
        suited = [self._suited(ladder) for ladder in ladders]
        probed = np.column_stack([each.refine(self._atoms, Candidates.at(seeds)).score for each in self._probes])
        climbed = [
            (probed, seeds[:, None].repeat(len(self._probes), 1)),
            *(each.climb(self._atoms, seeds) for each in suited),
        ]
        score, place = (np.concatenate(each, 1) for each in zip(*climbed, strict=True))
        stages, boxes = (
            np.array([*self._probes, *(stage for ladder in suited for stage in ladder.stages)]),
            np.arange(len(seeds)),
        )
        energy = np.column_stack([each.energy(own) for each, own in zip(stages, score.T, strict=True)])
        energy *= score > [self._level(stage, seeds[0]) for stage in stages]
        loudest = (energy * [each.coherence_s**_PATIENCE for each in stages]).argmax(1)
        best = np.where([each.segments == 1 for each in stages], score, -1).argmax(1)
        fits = self.fitter.uphill(self.fit_atoms, place[boxes, best])
        count = log_count(fits.power, self.log_trials(fits, seeds, rivals))
        return Reached(
            fits.coordinates, fits.power, count, energy[boxes, loudest], place[boxes, loudest], stages[loudest]
        )

    def reach(self, ladders: list[BoxLadder], seeds: NDArray, rivals: NDArray) -> Reached:
        parts = [vars(self._reach(ladders, seeds[own], rivals[own])).values() for own in batches(len(seeds))]
        return Reached(*map(np.concatenate, zip(*parts, strict=True)))

    def top(self, coordinates: NDArray) -> Fits:
        """Return the very top of the highest peak near one fit."""
        beside = self.reach(self.ladders.around_peak, coordinates[None], np.ones(1)).fit[0]
        return max(
            (self.fitter.exactly(self.fit_atoms, each) for each in (coordinates, beside)), key=lambda fit: fit.power[0]
        )

    def leads(self, loudest: NDArray) -> NDArray[np.float64]:
        """Return where else, in the band and around it, there may be a source of which some loud fits are parts."""
        data, engine, found = self.data, self.data.engine, [loudest[:0], *self.data.leads()]
        if engine.plan.is_light:
            seen_hz = loudest @ self.model.to_mean_hz
            for each in seen_hz[
                thin(seen_hz[:, None], -np.arange(len(seen_hz), dtype=float), _ALIAS_HZ, _MOST_CROSSINGS)
            ]:
                found.append(self.hierarchy.crossing(Band(each, each).widened(_ALIAS_HZ)).coordinates)
        elif engine.plan.choice.cpu_s < _MOST_SCOUT_S * math.sqrt(self.ladders.effort):
            hierarchy = data.bound(data.stages.scout, self.series)
            found.append(scout(hierarchy, data.band, engine.scouted_hz, True).finalists.coordinates)
        return np.concatenate(found)
