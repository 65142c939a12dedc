"""The tracknet statistic: the network's layers run in order on one band."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import i0e
from torch import Tensor

from cw_dnn.core.candidates import Candidates, Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.geometry.plan import Plan
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.statistics.bandpass import BandPass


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
        score = self.network.head(self.evidence(run, candidates)).double().cpu().numpy()
        order = thin(candidates.template[:, :1], score, self.plan.separation_hz, len(score))
        return Scores(score[order], candidates.template[order] + np.array([series.heterodyne_hz, 0, 0, 0, 0]))

    def evidence(self, run: BandPass, candidates: Candidates, sums: Tensor | None = None) -> Evidence:
        sums = run.sums(candidates.template) if sums is None else sums
        volume = torch.as_tensor(candidates.log_volume, dtype=torch.float32, device=self.device)
        drifts = torch.as_tensor(self.plan.block_drifts, device=self.device)
        return self.network.head.weigh(sums, volume, drifts, float(self.plan.timeline.atom_weight.sum()))
