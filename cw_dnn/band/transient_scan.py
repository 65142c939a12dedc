"""The search of one band for transients."""

import math
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.band.engine_scan import EngineScan
from cw_dnn.band.lines_over_months import MonthsData
from cw_dnn.band.statistic import Outcome
from cw_dnn.band.status import Status
from cw_dnn.band.timing import Timing
from cw_dnn.band.transient_verdict import are_views, separate_transients, transient_verdict
from cw_dnn.band.verdict import Verdict
from cw_dnn.calibration.distribution import ODDS_SCALE, NoiseDistribution, fit_distribution
from cw_dnn.calibration.runs import simulate_runs
from cw_dnn.conditioning.whiten import Whitened
from cw_dnn.data.records import Doppler, columns_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries, Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.engine.atoms import Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.hierarchy import Levels
from cw_dnn.engine.odds import Odds
from cw_dnn.engine.transient_fit import TransientFitter, Transients
from cw_dnn.engine.transient_stage import Tile, TransientStage
from cw_dnn.signal.noise import gaussian_noise
from cw_dnn.signal.phase import FREQ

_PEAKS, _FINALISTS = 1500.0, 3.0  # the bins of a band in which noise passes each level. Refining raises F by about 2
_SPARE = 30  # each duration of a tile may pass on the tile's whole share of those peaks, and these many more
_MOST_FINALISTS, _BATCH = 400, 2**18  # and the blocks in all of the fits that are made together
_IN_CELL, _CELL_BINS = 4, 4.0  # the most finalists within so many bins of the shortest duration
_TEMPLATE_S = 0.05  # CPU time of one template in simulated noise
_CALIBRATION_S, _RUNS, _FITTED = 25.0, (6, 300), 60


class TransientScan(EngineScan):
    @property
    def levels(self) -> Levels:
        """Its own follow from counting."""
        return Levels(0.0, np.empty(0))

    @cached_property
    def stage(self) -> TransientStage:
        grid = self.engine.stages.schedule.fitter.grid
        return TransientStage(grid, self.engine.plan.planner.band, self.statistic.options.effort)

    def condition(self, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None) -> EngineData:
        """Over days, the other way of cleaning would take a transient for a disturbance."""
        return MonthsData(self.engine, raw, whitened, band)

    def prepare(self, data: EngineData) -> Any:
        return data

    def _tiles(self, band: Band) -> list[Tile]:
        """A single template, as for a known pulsar, needs no first stage."""
        return self.stage.tiles(band) if band.width_hz or not self.setup.region.is_point else []

    def _finalists(self, fitter: Any, atoms: Atoms, tiles: list[Tile], band: Band, share: float) -> Candidates:
        """Search some tiles, which are that `share` of a band's."""
        count = _PEAKS * self.statistic.options.effort**0.5
        level, room = self.stage.level(count), math.ceil(round(count * share / max(len(tiles), 1), 6)) + _SPARE
        peaks = [self.stage.peaks(atoms, tile, band, level, room) for tile in tiles]
        found = Candidates.joined([Candidates.at(np.empty((0, self.setup.model.dimensions))), *peaks])
        steps = (fitter.promised(atoms, found.take(part)) for part in self._batches(fitter, len(found)))
        found = Candidates.joined([found.take(slice(0)), *steps])
        return found.take(found.score > self.stage.level(_FINALISTS))

    @staticmethod
    def _batches(fitter: TransientFitter, count: int) -> list[slice]:
        size = math.ceil(_BATCH / math.prod(fitter.shape))
        return [slice(first, first + size) for first in range(0, count, size)]

    def _chosen(self, finalists: Candidates) -> Candidates:
        """Take the best at each frequency first, lest the sidelobes of something loud crowd out a source."""
        cell = finalists.coordinates[:, FREQ] * self.stage.transient.duration_s[0] // _CELL_BINS
        order = np.lexsort([-finalists.score, cell])
        rank = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
        order = order[np.lexsort([-finalists.score[order], rank])][: (rank < _IN_CELL).sum()]
        return finalists.take(order[:_MOST_FINALISTS])

    def _weighed(self, fitter: Any, atoms: Atoms, finalists: Candidates, band: Band) -> Transients:
        """One template is weighed as it is, since a band may be too narrow to hold any peak."""
        finalists = self._chosen(finalists)
        template = self.setup.model.coordinates(self.setup.draw(np.random.default_rng(0), 1, band, 1).doppler)
        fits = [fitter(atoms, finalists.take(part)) for part in self._batches(fitter, len(finalists))]
        fits.append(fitter.at(atoms, Candidates.at(template)))
        first, *rest = (fitter.weigh(atoms, self.engine.head, each, band) for each in fits)
        return sum(rest, first)

    @staticmethod
    def _all_atoms(data: EngineData) -> list[Atoms]:
        """Return those without lines, and any with them, since a loud transient may have been taken for one."""
        schedule = data.stages.schedule
        with_lines = [data.bound(schedule, data.series_with_lines)] if data.series_with_lines else []
        return [each.atoms[schedule.fitter.grid] for each in (data.hierarchy, *with_lines)]

    def find(self, prepared: Any, piece: slice) -> NDArray:
        """The parts are the tiles."""
        tiles, fitter = self._tiles(prepared.band), prepared.stages.schedule.fitter
        share = len(tiles[piece]) / max(len(tiles), 1)
        parts = [
            self._finalists(fitter, atoms, tiles[piece], prepared.band, share) for atoms in self._all_atoms(prepared)
        ]
        joined, with_lines = Candidates.joined(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        return records(with_lines=with_lines, score=joined.score, coordinates=joined.coordinates)

    def _verdict(self, prepared: EngineData, found: NDArray) -> tuple[Verdict, Doppler]:
        found, fitter = found[np.lexsort([*found["coordinates"].T, found["score"]])], prepared.stages.schedule.fitter
        weighed = []
        for index, atoms in enumerate(self._all_atoms(prepared)):
            own = found[found["with_lines"] == index]
            finalists = Candidates.at(own["coordinates"].copy(), own["score"].copy())
            weighed.append(self._weighed(fitter, atoms, finalists, prepared.band))
        return transient_verdict(prepared, *weighed)

    def settle(self, prepared: Any, found: NDArray) -> Outcome:
        verdict, windows = self._verdict(prepared, found)
        outcome = self.from_verdict(verdict)
        return outcome._replace(candidates=records(**columns_of(outcome.candidates), **columns_of(windows)))

    def parts(self, band: Band) -> int:
        return max(len(self._tiles(band)), 1)

    def recovered(self, data: EngineData, sources: Sources) -> Odds:
        """The whole band is searched, and one that is vetoed recovers nothing."""
        (verdict, windows), model = self._verdict(data, self.find(data, slice(None))), self.setup.model
        is_own = are_views(model, sources.doppler, verdict.odds.coordinates, windows) & (verdict.status is Status.OK)
        best = np.column_stack([np.full(len(sources), -1e30), np.where(is_own, verdict.odds.score, -np.inf)]).argmax(1)
        return (Odds.missed(model, model.coordinates(sources.doppler[:1])) + verdict.odds).take(best)

    @property
    def match_hz(self) -> float:
        """A short transient hardly measures its spin-down, and so its frequency at other times."""
        return super(EngineScan, self).match_hz + max(each.margin_hz for each in self.stage.banks)

    def timed(self, raw: Spectra, band: Band) -> Timing | None:
        return self.timed_by_parts(raw, band, self.parts(band)) if self.statistic.has_parts(band) else None

    def _run_s(self) -> float:
        return self.statistic.cpu_s(self.typical) if self._tiles(self.typical) else _TEMPLATE_S

    def measure_noise(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        """Count the loudest candidates in a few bands of noise, or in a sample of their tiles."""
        fitter, band = self.engine.stages.suited(self._calibrated_weight).schedule.fitter, self.typical
        tiles, runs = self._tiles(band), int(np.clip(_CALIBRATION_S / self._run_s(), *_RUNS))
        stride = min(math.ceil(self._run_s() / (2 * _CALIBRATION_S)), runs)

        def run(rng: np.random.Generator) -> NDArray:
            atoms = Atoms(fitter.grid, BandSeries(gaussian_noise(rng, fitter.grid.sampling), self._heterodyne_hz))
            some = tiles[rng.integers(stride) :: stride]
            found = self._weighed(fitter, atoms, self._finalists(fitter, atoms, some, band, 1 / stride), band)
            return records(**separate_transients(self.setup.model, found).odds.scores)

        found = np.concatenate(simulate_runs(run, runs, pool, progress))
        weight = np.full(len(found), stride / runs)
        return {
            name: fit_distribution(each, weight, _FITTED, log_shape=lambda score: -score / ODDS_SCALE)
            for name, each in columns_of(found).items()
        }

    def calibration_s(self, band_s: float) -> float:
        return max(_CALIBRATION_S, min(band_s, 2 * _CALIBRATION_S) * _RUNS[0], band_s)
