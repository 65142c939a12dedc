"""The tracknet statistic: the network's layers run in order on one band."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cw_dnn.core.candidates import Candidates
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.geometry.antenna import angles, pattern_basis
from cw_dnn.geometry.motion import NU, SKY
from cw_dnn.geometry.plan import Plan
from cw_dnn.geometry.stencil import WINDOW, allowed_steps
from cw_dnn.kernels import blocks, tracks
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks import layers
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.tracknet import TrackNet

CROWDING = 2  # a disturbed band may follow up this many times the peaks of a quiet one


class Scores(NamedTuple):
    """One band's separate candidates, loudest first."""

    score: NDArray[np.float64]
    template: NDArray[np.float64]  # (candidate, 5), with the frequency in Hz


def _bases(templates: NDArray) -> NDArray[np.float32]:
    return np.ascontiguousarray(pattern_basis(*angles(templates[:, SKY])), np.float32)


class TrackNetStatistic:
    """A network bound to a plan. Threads may share one.

    On a CPU the compiled layers run, unless `plain` asks for the torch layers that other devices use.
    """

    def __init__(self, network: TrackNet, plan: Plan, plain: bool = False) -> None:
        self.network, self.plan = network, plan
        self.device = network.compressor.knee.device
        self.plain = plain or self.device.type != "cpu"
        self.compression = network.compressor.frozen(len(plan.wiring.rows))

    def open(self, series: BandSeries, band: Band) -> "BandPass":
        samples = torch.as_tensor(series.samples, device=self.device)
        return BandPass(self, band, samples, layers.atom_spectra(samples, self.plan.timeline))

    @torch.no_grad()
    def __call__(self, series: BandSeries, band: Band) -> Scores:
        """Score a band. Larger is more like a signal; p-values come from `cw_dnn.calibration`."""
        run = self.open(series, band)
        candidates = run.shortlist(run.refine(run.peaks()[0]))
        if not len(candidates):
            return Scores(np.empty(0), np.empty((0, 5)))
        score = self.network.head(run.evidence(candidates)).double().cpu().numpy()
        order = np.argsort(-score, kind="stable")
        return Scores(score[order], candidates.template[order] + np.array([series.heterodyne_hz, 0, 0, 0, 0]))


@dataclass(frozen=True, eq=False)
class BandPass:
    """One band on its way through the layers. Training and calibration stop it part way."""

    statistic: TrackNetStatistic
    band: Band
    samples: Tensor
    spectra: Tensor

    @property
    def plan(self) -> Plan:
        return self.statistic.plan

    def peaks(self, signals: int = 0) -> tuple[NDArray, NDArray]:
        """Return the templates and significance of the track layer's peaks, highest first.

        `signals` makes room for that many injected signals, so that they do not crowd one another out.
        """
        plan, compression = self.plan, self.statistic.compression
        freq_hz, centres = plan.arriving_hz(self.band), plan.bank.centre
        segments = self.samples.reshape(-1, plan.timeline.segment_samples)
        limit = round(CROWDING * plan.expected_peaks) + 50 * signals
        common = plan.wiring, centres, plan.windows(self.band), freq_hz, compression, plan.level, 4 * limit
        if self.statistic.plain:
            found = layers.track_layer(layers.filter_layer(segments, plan.wiring, centres, freq_hz), *common)
        else:
            filters = tracks.filter_layer(segments.numpy(), plan.wiring, centres, freq_hz, compression)
            found = tracks.track_layer(filters, *common)
        position = centres[found[:, 0].astype(int)] * [freq_hz, freq_hz, freq_hz, 1]
        templates = np.column_stack([found[:, 1] * plan.wiring.bin_hz, position])
        kept = thin(templates @ plan.to_flat, found[:, 2], plan.settings.merge_radius * plan.finer, limit)
        return templates[kept], found[kept, 2]

    def refine(self, peaks: NDArray) -> Candidates:
        """Run the block layer around each peak."""
        timeline, stencil = self.plan.timeline, self.plan.stencil
        common = stencil, peaks, _bases(peaks), allowed_steps(stencil, self.plan.limits(self.band), peaks)
        if self.statistic.plain:
            best = layers.block_layer(self.spectra, timeline, *common)
        else:
            best = blocks.block_layer(blocks.Atoms.of(self.spectra.numpy(), timeline), *common)
        templates = peaks + stencil.parents[best[:, 0].astype(int)] + best[:, 1:2] * stencil.spin_step
        templates[:, NU] += (best[:, 2] - (WINDOW - 1) / 2) * stencil.lane_hz
        return Candidates(templates, best[:, 3], best[:, 4])

    def shortlist(self, candidates: Candidates) -> Candidates:
        """Keep the best candidates that are apart in frequency, and so independent in noise."""
        plan, frequency = self.plan, candidates.template[:, :1]
        return candidates.take(thin(frequency, candidates.log_evidence, plan.separation_hz, plan.settings.shortlist))

    def sums(self, templates: NDArray) -> Tensor:
        """Return the head's input: (template, detector, block, segment, 7)."""
        timeline, bases = self.plan.timeline, _bases(templates)
        if self.statistic.plain:
            sums = layers.segment_sums(self.spectra, timeline, templates, bases)
        else:
            atoms = blocks.Atoms.of(self.spectra.numpy(), timeline)
            sums = torch.from_numpy(blocks.segment_sums(atoms, templates, bases, timeline.segments))
        return sums.unflatten(2, (timeline.blocks, timeline.segments_per_block))

    def evidence(self, candidates: Candidates) -> Evidence:
        volume = torch.as_tensor(candidates.log_volume, dtype=torch.float32, device=self.statistic.device)
        return self.statistic.network.head.weigh(self.sums(candidates.template), volume)
