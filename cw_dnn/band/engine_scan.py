"""The engine's search of one band."""

import copy
import math
import threading
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.band.engine import Engine
from cw_dnn.band.evidence import Evidence
from cw_dnn.band.lines_over_days import DaysData
from cw_dnn.band.lines_over_months import MonthsData
from cw_dnn.band.statistic import Outcome, Scan
from cw_dnn.band.subtraction import Residual
from cw_dnn.band.timing import Timing, timed_band
from cw_dnn.band.verdict import Verdict, examined_odds, reach_verdict
from cw_dnn.calibration.distribution import NoiseDistribution
from cw_dnn.calibration.importance import ImportanceSampler, importance_s
from cw_dnn.calibration.splitting import measure_levels
from cw_dnn.calibration.survivors import measure_survivors, survivors_s
from cw_dnn.conditioning.whiten import Whitened, whiten
from cw_dnn.data.records import columns_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.cells import Cells
from cw_dnn.engine.hierarchy import Found, Levels
from cw_dnn.engine.odds import LOUD_ODDS, Odds, weigh
from cw_dnn.io.cache import cached, fingerprint

_GROUP_S = 1.2  # the CPU time of the cells whose peaks go up the ladder together
_PROBE_S = 1.0  # for which a dry run times the first stage
_FINAL = -1  # stands for the stage in a finalist's record
_MATCH_CYCLES = 100.0  # over the last stage's segments, within which a fit is an injection's
_UNDOUBTED = 0.9  # the least share of its Gaussian odds that the head leaves to a source on the model
# Over months, half of the sources are found at a squared signal-to-noise ratio of about the first, plus the second
# times the scatter of the first stage's sum.
_FAINTEST = 80.0, 8.0


class EngineScan(Scan):
    statistic: Any  # an `EngineStatistic`

    def __init__(self, statistic: Any, band: Band, weight: NDArray) -> None:
        super().__init__(statistic, band, weight)
        self.engine = Engine(self.setup, statistic.plan(band, weight), statistic.network.head)
        self._calibrated_weight, self._levels_lock = weight, threading.Lock()
        self._levels: Levels | None = None

    def bins(self, band: Band) -> range:
        return self.engine.bins(band)

    def condition(self, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None) -> EngineData:
        return (DaysData if self.setup.model.is_days else MonthsData)(self.engine, raw, whitened, band, crowd)

    def prepare(self, data: EngineData) -> Residual:
        residual = Residual(data, self.levels).scouted()
        if not self.engine.plan.is_light:
            residual.data.hierarchy.fill_tables()
        return residual

    def groups(self, band: Band) -> list[Cells]:
        """Return a band's cells in groups of neighbours, which are its parts."""
        schedule = self.engine.stages.schedule
        cells = schedule.first.cells(band)
        count = 1 if self.engine.plan.is_light else min(math.ceil(schedule.cpu_s / _GROUP_S), len(cells))
        return [cells.take(own) for own in np.array_split(np.arange(len(cells)), count)]

    def parts(self, band: Band) -> int:
        return len(self.groups(band))

    def find(self, prepared: Residual, piece: slice) -> NDArray:
        """Return the finalists, and what was loud at each stage."""
        hierarchy, groups = prepared.data.hierarchy, self.groups(prepared.data.band)
        parts = [(_FINAL, Candidates.at(np.empty((0, self.setup.model.dimensions))))]
        for cells in groups[piece]:
            found = hierarchy.search(cells, self.levels, 1 / len(groups))
            parts += [(_FINAL, found.finalists), *enumerate(found.loud)]
        joined = Candidates.joined([each for _, each in parts])
        stage = np.repeat([stage for stage, _ in parts], [len(each) for _, each in parts])
        return records(stage=stage, score=joined.score, coordinates=joined.coordinates)

    def settle(self, prepared: Residual, found: NDArray) -> Outcome:
        found = found[np.lexsort([*found["coordinates"].T, found["score"]])]  # so the order of the pieces is nothing
        stages = (found[found["stage"] == i] for i in range(_FINAL, len(self.engine.stages.schedule.ladder)))
        finalists, *loud = (Candidates.at(each["coordinates"].copy(), each["score"].copy()) for each in stages)
        return self.outcome(prepared, Found(finalists, loud))

    def outcome(self, residual: Residual, found: Found) -> Outcome:
        return self.from_verdict(reach_verdict(residual, found))

    def from_verdict(self, verdict: Verdict) -> Outcome:
        status, odds, doubts, data = verdict
        doppler = self.setup.model.doppler(odds.coordinates)
        errors = {f"{name}_error": each for name, each in zip(self.setup.model.parameters, odds.errors.T, strict=True)}
        fields = {
            **odds.scores,
            **errors,
            "twoF": 2 * odds.power,
            **self.statistic.further_columns(odds, doppler, data.band),
        }
        return Outcome(data.band, status, data, records(**columns_of(doppler), **fields), doubts)

    def search_near(self, raw: Spectra, band: Band, sources: Sources) -> Outcome:
        """Search only around some sources. There, it finds what a search of the whole band does."""
        data = self.condition(raw, whiten(raw, self.setup.timestamps), band)
        residual = Residual(data, self.levels, near=self.setup.model.coordinates(sources.doppler))
        return self.outcome(residual, residual.search())

    def recovered(self, data: EngineData, sources: Sources) -> Odds:
        """Return the best fit at the place of each injection, wherever that is accepted as a source.

        Injections go without the scout, which can only find more.
        """
        hierarchy, truth = data.hierarchy, self.setup.model.coordinates(sources.doppler)
        finalists = hierarchy.near(data.band, truth, self.levels).finalists
        odds = Odds.missed(self.setup.model, truth) + weigh(hierarchy, self.engine.head, finalists, data.band)
        near = self.matches(sources, self.setup.model.doppler(odds.coordinates)) & np.isfinite(odds.score)
        best = np.where(near.any(1), np.where(near, odds.score, -np.inf).argmax(1), np.arange(len(truth)))
        for row, index in enumerate(best.tolist()):
            if hierarchy.schedule.is_coherent and odds.score[index] > examined_odds(self.setup):
                evidence = Evidence(data, hierarchy, odds.coordinates[index])
                is_accepted = odds.accepted[index] and evidence.in_all_detectors and not evidence.may_be_line
                best[row] = index if is_accepted else row
        return odds.take(best)

    def wins(self, data: EngineData, sources: Sources, level: float) -> NDArray[np.bool_]:
        return self.recovered(data, sources).score > level

    @property
    def match_hz(self) -> float:
        if self.setup.model.is_days:
            return super().match_hz
        return min(super().match_hz, _MATCH_CYCLES / self.engine.stages.schedule.ladder[-1].coherence_s)

    def level_to_beat(self, outcome: Outcome) -> tuple[float, float]:
        """Whatever the head took from a loud source is given back."""
        found, segments = outcome.candidates, self.engine.stages.schedule.first.segments
        given_back = _UNDOUBTED * found["untrained"][found["score"] >= LOUD_ODDS].max(initial=-np.inf) - LOUD_ODDS
        faintest = 0 if self.engine.plan.is_light else _FAINTEST[0] + _FAINTEST[1] * math.sqrt(2 * segments)
        return max(outcome.loudest, given_back), found["twoF"].max(initial=faintest)

    def timed(self, raw: Spectra, band: Band) -> Timing | None:
        if self.engine.plan.is_light:
            return None
        return timed_band(lambda: self.condition(raw, whiten(raw, self.setup.timestamps), band), _PROBE_S)

    @property
    def _heterodyne_hz(self) -> float:
        return self.bins(self.typical).start / self.setup.timestamps.timebase_s

    @property
    def levels(self) -> Levels:
        """They hardly depend on the noise weights, so all bands of the block share them."""

        def measure() -> dict[str, NDArray]:
            levels = measure_levels(self.engine.stages.schedule, self.typical, self._heterodyne_hz)
            return {"levels": np.r_[levels.climb, levels.passing]}

        with self._levels_lock:
            if self._levels is None:
                climb, *passing = cached("levels", self.cache_key(), measure)["levels"]
                self._levels = Levels(float(climb), np.array(passing))
            return self._levels

    def _prepared(self, raw: Spectra, band: Band) -> Any:
        _ = self.levels  # measuring them takes a band's memory, so that comes first
        return super()._prepared(raw, band)

    def reweighted(self, weight: NDArray) -> "EngineScan":
        """The stages and their levels stay."""
        _ = self.levels
        other = copy.copy(self)
        other._calibrated_weight = weight
        return other

    def cache_key(self) -> str:
        return fingerprint(super().cache_key(), self.engine.plan.is_light, self._calibrated_weight.astype(np.float32))

    def measure_noise(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        schedule = self.engine.stages.suited(self._calibrated_weight).schedule
        search = schedule, self.levels, self.engine.head, self.typical, self._heterodyne_hz
        if self.engine.plan.is_light:
            return ImportanceSampler(*search).distributions(pool, progress)
        return measure_survivors(*search, pool, progress)

    def calibration_s(self, band_s: float) -> float:
        return (importance_s if self.engine.plan.is_light else survivors_s)(self.engine.stages.schedule)
