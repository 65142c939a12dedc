"""The tracknet statistic: the network's layers run in order on one band."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import i0e
from torch import Tensor

from cw_dnn.core.candidates import NOTABLE_ODDS, Candidates, LoudFit, Scores, loud_fits
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.geometry.physical import nearest_sources
from cw_dnn.geometry.plan import Plan
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.statistics.bandpass import BandPass

_TRIALS = 5.0  # the log of the templates for each track sum; good to 1.5 in the ten benchmark cases


def energy_for(plan: Plan, score: NDArray | float) -> NDArray:
    """Return roughly the signal energy (half the squared signal-to-noise ratio) that gives a score."""
    by_block = plan.timeline.atom_weight.sum(0).reshape(plan.timeline.blocks, -1).sum(1, dtype=float)
    energy = np.geomspace(1, 500, 200)
    each = energy[:, None] * by_block / by_block.sum()
    argument = 2 * np.sqrt(each * (each + 1))
    return np.asarray(np.interp(score, (np.log(i0e(argument)) + argument - each).sum(1), energy))


class TrackNetStatistic:
    """A network bound to a plan. Threads may share one."""

    def __init__(self, network: TrackNet, plan: Plan, plain: bool = False) -> None:
        self.network, self.plan = network, plan
        self.device = network.compressor.knee.device
        self.plain = plain or self.device.type != "cpu"
        self.compression = network.compressor.frozen(len(plan.wiring.rows))

    def reweighted(self, weight: NDArray) -> "TrackNetStatistic":
        return TrackNetStatistic(self.network, self.plan.reweighted(weight), self.plain)

    def open(self, series: BandSeries, band: Band) -> BandPass:
        samples = torch.as_tensor(series.samples, device=self.device)
        return BandPass.open(self.plan, self.compression, self.plain, band, samples)

    @torch.inference_mode()
    def __call__(self, series: BandSeries, band: Band) -> Scores:
        """Score a band. A candidate's coordinates are its template, with the frequency in Hz."""
        run = self.open(series, band)
        candidates = run.shortlist(run.refine(run.peaks()[0]))
        if not len(candidates):
            return Scores(np.empty(0), np.empty((0, 5)))
        evidence, templates = (
            self.evidence(run, candidates),
            candidates.template + np.array([series.heterodyne_hz, 0, 0, 0, 0]),
        )
        score, untrained = (each.double().cpu().numpy() for each in (self.network.head(evidence), evidence.log_odds))
        order = thin(templates[:, :1], score, self.plan.separation_hz, len(score))
        return Scores(score[order], templates[order], self._loud(score, untrained, templates, band))

    def _loud(self, score: NDArray, untrained: NDArray, templates: NDArray, band: Band) -> list[LoudFit]:
        """Set the loudest fit at each frequency beside the best score there, since a source has many aliases."""
        trials, apart_hz = self.plan.log_cells + _TRIALS, self.plan.separation_hz
        peaks = thin(templates[:, :1], untrained, apart_hz, len(score))
        if not len(peaks := peaks[untrained[peaks] - trials >= NOTABLE_ODDS]):
            return []
        best = np.where(np.abs(templates[peaks, :1] - templates[:, 0]) < apart_hz, score, -np.inf).max(1)
        sources = nearest_sources(self.plan, templates[peaks], [band] * len(peaks))
        return loud_fits(untrained[peaks] - trials, best - trials, np.zeros(len(peaks)), sources)

    def evidence(self, run: BandPass, candidates: Candidates, sums: Tensor | None = None) -> Evidence:
        sums = run.sums(candidates.template) if sums is None else sums
        volume = torch.as_tensor(candidates.log_volume, dtype=torch.float32, device=self.device)
        drifts = torch.as_tensor(self.plan.block_drifts, device=self.device)
        return self.network.head.weigh(sums, volume, drifts, float(self.plan.timeline.atom_weight.sum()))
