"""One band on its way through the filter, track and block layers."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cw_dnn.core.candidates import Candidates, Compression
from cw_dnn.core.region import Band
from cw_dnn.geometry.motion import NU
from cw_dnn.geometry.plan import Plan
from cw_dnn.geometry.stencil import WINDOW, Limits, allowed_steps
from cw_dnn.kernels import blocks, tracks
from cw_dnn.kernels.thinning import thin
from cw_dnn.networks import layers

CROWDING = 2  # a disturbed band may follow up this many times the peaks of a quiet one
MOST_SCORED = 256
MOST_CLIMBS = 4
_BATCH = 8192  # peaks whose allowed offsets are held at once


@dataclass(frozen=True, eq=False)
class BandPass:
    """On a CPU the compiled layers run, unless `plain` asks for the torch layers that other devices use."""

    plan: Plan
    compression: Compression
    plain: bool
    band: Band
    limits: Limits
    samples: Tensor
    spectra: Tensor

    @classmethod
    def open(cls, plan: Plan, compression: Compression, plain: bool, band: Band, samples: Tensor) -> "BandPass":
        spectra = layers.atom_spectra(samples, plan.timeline)
        return cls(plan, compression, plain, band, plan.limits(band), samples, spectra)

    @property
    def atoms(self) -> blocks.Atoms:
        return blocks.Atoms.of(self.spectra.cpu().numpy(), self.plan.timeline)

    def peaks(self, signals: int = 0) -> tuple[NDArray, NDArray]:
        """Return the templates and significance of the track layer's peaks, highest first.

        `signals` makes room for that many injected signals, so that they do not crowd one another out.
        """
        limit = round(CROWDING * self.plan.expected_peaks) + 50 * signals
        plan, compression, windows = self.plan, self.compression, self.plan.windows(self.band)
        freq_hz, centres = plan.arriving_hz(self.band), plan.bank.centre
        segments = self.samples.reshape(-1, plan.timeline.segment_samples)
        common = plan.wiring, centres, windows, freq_hz, compression, plan.level, 4 * limit
        if self.plain:
            found = layers.track_layer(layers.filter_layer(segments, plan.wiring, centres, freq_hz), *common)
        else:
            filters = tracks.filter_layer(segments.numpy(), plan.wiring, centres, freq_hz, compression)
            found = tracks.track_layer(filters, *common)
        direction, spin = np.hsplit(centres[found[:, 0].astype(int)], [3])
        spin = spin[:, 0] * plan.motion.rate(direction) ** 2
        templates = np.column_stack([found[:, 1] * plan.wiring.bin_hz, freq_hz * direction, spin])
        kept = thin(templates @ plan.to_flat, found[:, 2], plan.settings.merge_radius * plan.finer, limit)
        return templates[kept], found[kept, 2]

    def refine(self, peaks: NDArray) -> Candidates:
        """Run the block layer around each peak, and again around each promising result while that gains.

        A source in the corner of its track's cell can lie beyond the reach of the first run.
        """
        found = self.best_offsets(peaks)
        climbing = np.flatnonzero(found.log_evidence > self.plan.log_cells)
        for _ in range(MOST_CLIMBS):
            if not len(climbing):
                break
            again = self.best_offsets(found.template[climbing])
            gain = again.log_likelihood - found.log_likelihood[climbing]
            for name, values in vars(again.take(gain > 0)).items():
                getattr(found, name)[climbing[gain > 0]] = values
            climbing = climbing[gain > 1]
        return found

    def best_offsets(self, peaks: NDArray) -> Candidates:
        """Run the block layer once around each peak."""
        timeline, stencil = self.plan.timeline, self.plan.stencil
        if len(peaks) > _BATCH:
            parts = [self.best_offsets(peaks[first : first + _BATCH]) for first in range(0, len(peaks), _BATCH)]
            return Candidates(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))
        common = stencil, peaks, allowed_steps(stencil, self.limits, peaks)
        if self.plain:
            best = layers.block_layer(self.spectra, timeline, *common)
        else:
            best = blocks.block_layer(self.atoms, *common)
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
        if self.plain:
            sums = layers.segment_sums(self.spectra, timeline, templates)
        else:
            sums = torch.from_numpy(blocks.segment_sums(self.atoms, templates, timeline.segments))
        return sums.unflatten(2, (timeline.blocks, timeline.segments_per_block))
