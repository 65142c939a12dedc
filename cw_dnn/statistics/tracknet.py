"""The tracknet statistic: the network's layers run in order on one band."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import i0e
from torch import Tensor

from cw_dnn.core.candidates import Candidates, Scores
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries
from cw_dnn.geometry.motion import NU
from cw_dnn.geometry.plan import Plan
from cw_dnn.geometry.stencil import WINDOW, allowed_steps
from cw_dnn.kernels import blocks, tracks
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks import layers
from cw_dnn.networks.head import Evidence
from cw_dnn.networks.tracknet import TrackNet

CROWDING = 2  # a disturbed band may follow up this many times the peaks of a quiet one
MOST_SCORED = 256
MOST_CLIMBS = 4


def energy_for(plan: Plan, score: NDArray | float) -> NDArray:
    """Return roughly the signal energy (half the squared signal-to-noise ratio) that gives a score."""
    by_block = plan.timeline.atom_weight.sum(0).reshape(plan.timeline.blocks, -1).sum(1, dtype=float)
    energy = np.geomspace(1, 500, 200)
    each = energy[:, None] * by_block / by_block.sum()
    argument = 2 * np.sqrt(each * (each + 1))
    return np.asarray(np.interp(score, (np.log(i0e(argument)) + argument - each).sum(1), energy))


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

    @torch.inference_mode()
    def __call__(self, series: BandSeries, band: Band) -> Scores:
        """Score a band. A candidate's coordinates are its template, with the frequency in Hz."""
        run = self.open(series, band)
        candidates = run.shortlist(run.refine(run.peaks()[0]))
        if not len(candidates):
            return Scores(np.empty(0), np.empty((0, 5)))
        score = self.network.head(run.evidence(candidates)).double().cpu().numpy()
        order = thin(candidates.template[:, :1], score, self.plan.separation_hz, len(score))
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
        """Run the block layer around each peak, and again around each promising result while that gains.

        A source in the corner of its track's cell can lie beyond the reach of the first run.
        """
        found = self._best_offsets(peaks)
        climbing = np.flatnonzero(found.log_evidence > self.plan.log_cells)
        for _ in range(MOST_CLIMBS):
            if not len(climbing):
                break
            again = self._best_offsets(found.template[climbing])
            gain = again.log_likelihood - found.log_likelihood[climbing]
            for name, values in vars(again.take(gain > 0)).items():
                getattr(found, name)[climbing[gain > 0]] = values
            climbing = climbing[gain > 1]
        return found

    def _best_offsets(self, peaks: NDArray) -> Candidates:
        timeline, stencil = self.plan.timeline, self.plan.stencil
        common = stencil, peaks, allowed_steps(stencil, self.plan.limits(self.band), peaks)
        if self.statistic.plain:
            best = layers.block_layer(self.spectra, timeline, *common)
        else:
            best = blocks.block_layer(blocks.Atoms.of(self.spectra.numpy(), timeline), *common)
        templates = peaks + stencil.parents[best[:, 0].astype(int)] + best[:, 1:2] * stencil.spin_step
        templates[:, NU] += (best[:, 2] - (WINDOW - 1) / 2) * stencil.lane_hz
        return Candidates(templates, best[:, 3], best[:, 4])

    def shortlist(self, candidates: Candidates) -> Candidates:
        """Keep the best few, and all that are too loud for noise: only the head can tell those from glitches."""
        loud = int((candidates.log_evidence > self.plan.log_cells + 2).sum())
        count = min(max(loud, self.plan.settings.shortlist), MOST_SCORED)
        return candidates.take(np.argsort(-candidates.log_evidence, kind="stable")[:count])

    def recover(self, peaks: NDArray, injected: NDArray) -> tuple[Candidates, NDArray[np.int64]]:
        """Follow only the peaks near injected templates. Return their candidates, and each one's template."""
        found = self.refine(peaks[self.plan.nearest(peaks, injected) >= 0])
        source = self.plan.nearest(found.template, injected)
        best = np.full(len(injected) + 1, -np.inf)
        np.maximum.at(best, source, found.log_evidence)
        kept = (source >= 0) & (found.log_evidence > best[source] - 3)  # the head rarely lifts others past these
        return found.take(kept), source[kept]

    def sums(self, templates: NDArray) -> Tensor:
        """Return the head's input: (template, detector, block, segment, 7)."""
        timeline = self.plan.timeline
        if self.statistic.plain:
            sums = layers.segment_sums(self.spectra, timeline, templates)
        else:
            atoms = blocks.Atoms.of(self.spectra.numpy(), timeline)
            sums = torch.from_numpy(blocks.segment_sums(atoms, templates, timeline.segments))
        return sums.unflatten(2, (timeline.blocks, timeline.segments_per_block))

    def evidence(self, candidates: Candidates, sums: Tensor | None = None) -> Evidence:
        sums = self.sums(candidates.template) if sums is None else sums
        volume = torch.as_tensor(candidates.log_volume, dtype=torch.float32, device=self.statistic.device)
        drifts = torch.as_tensor(self.plan.block_drifts, device=self.statistic.device)
        exposure = float(self.plan.timeline.atom_weight.sum())
        return self.statistic.network.head.weigh(sums, volume, drifts, exposure)
