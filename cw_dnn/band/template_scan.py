"""A search of one template, as for a known pulsar. Nothing is fitted but its amplitudes."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import BEYOND_REMAINS, EngineData
from cw_dnn.band.engine_scan import EngineScan
from cw_dnn.band.evidence import Evidence
from cw_dnn.band.statistic import Outcome
from cw_dnn.band.status import Doubt, Status, gravest
from cw_dnn.band.subtraction import Residual
from cw_dnn.band.verdict import ALIAS, Verdict
from cw_dnn.calibration.distribution import NoiseDistribution
from cw_dnn.calibration.template import measure_template
from cw_dnn.conditioning.narrowband import overlap
from cw_dnn.data.region import Band
from cw_dnn.data.series import BandSeries, Spectra
from cw_dnn.engine.atoms import Atoms
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.hierarchy import Levels

_TESTED = 6.0  # the F from which a template is tested as a source. Noise has it in 1.7% of them
_LOUD = 25.0  # the energy along its track from which something that does not keep its phase is reported
_CALIBRATION_S = 0.5


class TemplateScan(EngineScan):
    is_template = True

    @property
    def levels(self) -> Levels:
        """It needs none."""
        return Levels(0.0, np.empty(0))

    def _template(self, band: Band) -> NDArray[np.float64]:
        return self.setup.model.coordinates(self.setup.draw(np.random.default_rng(0), 1, band, 1.0).doppler)

    def prepare(self, data: EngineData) -> Residual:
        return Residual(data, self.levels)

    def find(self, prepared: Residual, piece: slice) -> NDArray:
        return np.empty(0)

    def _evidence(self, data: EngineData) -> Evidence:
        """A loud source may have been taken in part for a line."""
        template = self._template(data.band)[0]
        cleaned = Evidence(data, data.hierarchy, template)
        if data.series_with_lines is None:
            return cleaned
        before = Evidence(data, data.bound(data.stages.schedule, data.series_with_lines), template)
        return before if before.profile.power > max(cleaned.profile.power, _LOUD) and before.is_source else cleaned

    def _doubted(self, evidence: Evidence, is_accepted: bool) -> Status:
        if evidence.profile.power > _TESTED and not (is_accepted and evidence.in_all_detectors):
            return Status.REJECTED
        if evidence.profile.power > _LOUD and evidence.may_be_line:
            return Status.AMBIGUOUS
        if evidence.common_energy > _LOUD and not evidence.keeps_phase:
            return Status.LOST_PHASE
        return Status.OK

    def settle(self, prepared: Residual, found: NDArray) -> Outcome:
        data, evidence = prepared.data, self._evidence(prepared.data)
        odds = prepared.weighed(evidence)
        doubts, explained = [], 0.0
        if (status := self._doubted(evidence, odds.accepted[0])) is not Status.OK:
            doubts.append(Doubt(status, evidence.bins, evidence.source, evidence.energy, evidence.coherence_s))
        elif evidence.profile.power > _LOUD:
            explained = ALIAS * evidence.energy
        doubts += data.doubts(lambda bins: explained * overlap(bins, evidence.bins))
        is_clear = status is Status.OK and odds.score[0] >= BEYOND_REMAINS
        status = Status.OK if is_clear else gravest(*(doubt.status for doubt in doubts))
        return self.from_verdict(
            Verdict(gravest(status, data.status), replace(odds, errors=0 * odds.errors), doubts, data)
        )

    def timed(self, raw: Spectra, band: Band) -> None:
        return None

    def measure_noise(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        fitter = self.engine.stages.suited(self._calibrated_weight).schedule.fitter
        silence = BandSeries(np.zeros(fitter.grid.sampling.sample_weight.shape, np.complex64), self._heterodyne_hz)
        fit = fitter.at(Atoms(fitter.grid, silence), Candidates.at(self._template(self.typical)))
        return measure_template(fitter, self.engine.head, fit, self.typical)

    def calibration_s(self, band_s: float) -> float:
        return _CALIBRATION_S
