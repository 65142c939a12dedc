"""Everything about a search that depends neither on the data's values nor on the network's weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.special import ndtri

from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Sampling, fast_length
from cw_dnn.core.settings import TrackNetSettings
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.bank import Bank, build_bank
from cw_dnn.geometry.motion import F1DOT, NU, SKY, Motion, Sweep, minimised, whitening
from cw_dnn.geometry.stencil import Limits, Stencil, build_stencil
from cw_dnn.geometry.timeline import Timeline
from cw_dnn.geometry.wiring import Wiring

RUNGS_PER_OCTAVE = 6
_ANCHOR_HZ = 99.0  # so that searches from 20, 50, 100, 200, 500 or 1000 Hz start near the foot of a rung
MAX_SWEEP_HZ, MAX_F1DOT_HZ_S = 1.5, 1e-8
MATCH_RADIUS = 2.0  # in the track layer's metric; it takes in a source's mirror image on the sky
_NEAR_BINS = 4


def rung_of(band: Band) -> Band:
    """Return the fixed frequency interval, 12% wide, whose plan a band shares."""
    index = math.floor(RUNGS_PER_OCTAVE * math.log2(band.low_hz / _ANCHOR_HZ))
    low, high = (_ANCHOR_HZ * 2 ** (i / RUNGS_PER_OCTAVE) for i in (index, index + 1))
    return Band(low, high)


def middle_of(band: Band) -> Band:
    """Return a band of the same width in the middle of its rung, where calibrations are made."""
    middle = math.sqrt(math.prod(rung_of(band)))
    return Band(middle, middle + band.width_hz)


def require_narrow(sweep: Sweep, region: Region, band: Band) -> None:
    """Refuse a search beyond the linear phase model, or whose signals wander further than one band's memory allows."""
    if (f1dot := max(map(abs, region.f1dot_hz_s))) > MAX_F1DOT_HZ_S:
        raise InputError(
            f"--f1dot reaches {f1dot:g} Hz/s, and only the cascade goes beyond {MAX_F1DOT_HZ_S:g}. "
            "Narrow the range, or use --statistics=cascade."
        )
    if (width := len(sweep.bins(band)) / sweep.timebase_s) > MAX_SWEEP_HZ:
        raise InputError(
            f"With this --f1dot and --ref-time, one band's signals spread over {width:.2f} Hz; the limit is "
            f"{MAX_SWEEP_HZ} Hz. Move --ref-time nearer to the data, or narrow --f1dot."
        )


@dataclass(frozen=True, eq=False)
class Plan:
    """The geometry of all bands of one width within one rung."""

    settings: TrackNetSettings
    region: Region
    rung: Band
    typical_band: Band
    sweep: Sweep
    timeline: Timeline
    finer: float  # scales the steps and radii of the settings
    coarse: NDArray  # the track layer's metric
    fine: NDArray  # the block layer's metric
    bank: Bank
    wiring: Wiring
    stencil: Stencil

    @classmethod
    def build(cls, motion: Motion, region: Region, band: Band, weight: NDArray, settings: TrackNetSettings) -> "Plan":
        """Plan for `band` and its neighbours, with one noise weight per SFT."""
        rung, sweep = rung_of(band), motion.sweep(region)
        top_hz = rung.high_hz + band.width_hz
        bins = fast_length(len(sweep.bins(Band(rung.high_hz, top_hz))) + 1)
        timeline = Timeline.divide(motion, weight, bins, top_hz, settings)
        coarse = motion.metric(timeline.segments, False, top_hz)
        fine = motion.metric(timeline.blocks, True, top_hz)
        # Short spans are cheap, and their few segments do not average a mismatch out: step finer.
        finer = min(1.0, 0.6 + 0.04 * timeline.blocks)
        bank = build_bank(motion, region, coarse, top_hz, settings.track_step * finer)
        wiring = Wiring.build(timeline, bank, top_hz, settings.filter_step)
        stencil = build_stencil(
            timeline,
            region,
            coarse,
            fine,
            settings.block_step * finer,
            settings.reach_radius * finer,
            settings.alike_rad * top_hz,
        )
        return cls(
            settings,
            region,
            rung,
            middle_of(band),
            sweep,
            timeline,
            finer,
            coarse,
            fine,
            bank,
            wiring,
            stencil,
        )

    def reweighted(self, weight: NDArray) -> "Plan":
        """Return the same bank and stencils for other noise weights, which is far quicker than building them."""
        timeline = self.timeline.reweighted(replace(self.timeline.sampling, weight=weight))
        top_hz = self.rung.high_hz + self.typical_band.width_hz
        return self.with_weights(
            timeline.sampling, Wiring.build(timeline, self.bank, top_hz, self.settings.filter_step)
        )

    def with_weights(self, sampling: Sampling, wiring: Wiring) -> "Plan":
        return replace(self, timeline=self.timeline.reweighted(sampling), wiring=wiring)

    def coherent(self, step: float, radius: float) -> "Plan":
        """Return a plan whose one block is the whole span, and whose stencil starts from this one's results."""
        timeline = replace(self.timeline, blocks=1, segments_per_block=self.timeline.segments)
        whole = self.motion.metric(1, True, self.rung.high_hz + self.typical_band.width_hz)
        alike_hz = self.settings.alike_rad * self.rung.high_hz
        stencil = build_stencil(timeline, self.region, self.fine, whole, step, radius, alike_hz)
        return replace(self, timeline=timeline, coarse=self.fine, fine=whole, stencil=stencil)

    def sharpened(self) -> "Plan":
        """Return a plan for single templates, whose atoms lose 0.4% of a signal's power where these lose 2%."""
        atoms = self.timeline.atoms_per_segment * self.settings.atom_split
        return replace(self, timeline=replace(self.timeline, atoms_per_segment=atoms, padding=11))

    @property
    def motion(self) -> Motion:
        return self.timeline.motion

    def first_bin(self, band: Band) -> int:
        """Return the SFT bin at which a band's time series starts."""
        needed = self.sweep.bins(band)
        return needed.start - (self.timeline.sampling.bins - len(needed)) // 2

    def bins(self, band: Band) -> range:
        first = self.first_bin(band)
        return range(first, first + self.timeline.sampling.bins)

    def heterodyne_hz(self, band: Band) -> float:
        return self.first_bin(band) / self.sweep.timebase_s

    def windows(self, band: Band) -> NDArray[np.int64]:
        """Return (track, 2): the first bin and the number of bins that cover the band for each track."""
        drift_hz = self.bank.f1dot_hz_s[:, :: 1 if self.motion.lead_s >= 0 else -1] * self.motion.lead_s
        ends_hz = np.array(band) * (1 + self.bank.doppler) + drift_hz - self.heterodyne_hz(band)
        windows = np.round(ends_hz / self.wiring.bin_hz).astype(np.int64)
        windows[:, 1] += 1 - windows[:, 0]
        return windows

    @cached_property
    def _tracks_by_place(self) -> tuple[KDTree, NDArray]:
        to_flat = whitening(minimised(self.coarse, [NU])[0][1:, 1:])
        freq_hz = self.arriving_hz(self.typical_band)
        return KDTree(self.bank.centre * [freq_hz, freq_hz, freq_hz, 1] @ to_flat), to_flat

    def windows_near(self, band: Band, templates: NDArray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the tracks that could pick up some templates, and the parts of their `windows` that would."""
        tree, to_flat = self._tracks_by_place
        scale = self.arriving_hz(self.typical_band) / self.arriving_hz(band)
        near = tree.query_ball_point(templates[:, 1:] * [scale, scale, scale, 1] @ to_flat, MATCH_RADIUS)
        tracks = np.concatenate(near).astype(np.int64)
        centre = np.round(templates[:, NU] / self.wiring.bin_hz).astype(np.int64).repeat([len(each) for each in near])
        first, count = self.windows(band)[tracks].T
        first, end = np.maximum(first, centre - _NEAR_BINS), np.minimum(first + count, centre + _NEAR_BINS + 1)
        return tracks[first < end], np.column_stack([first, end - first])[first < end]

    def limits(self, band: Band) -> Limits:
        region, frequencies = self.region, np.array(band) - self.heterodyne_hz(band)
        box = np.array([region.alpha_rad, region.delta_rad, region.f1dot_hz_s, frequencies])
        return Limits(box, self.motion.source_frequency, self.arriving_hz(band))

    def arriving_hz(self, band: Band) -> float:
        """Return a band's typical frequency in the middle of the span, which scales its Doppler shifts."""
        return float(sum(band) + sum(self.region.f1dot_hz_s) * self.motion.lead_s) / 2

    @cached_property
    def expected_peaks(self) -> float:
        """How many track sums of a noise band pass `level`. With few rows they come in clumps."""
        return self.settings.peaks * max((len(self.bank) / 1000) ** 0.7, 1 + 10 / len(self.wiring.rows) ** 1.2)

    @cached_property
    def log_cells(self) -> float:
        """The log of the number of track sums in a band."""
        return math.log(self.windows(self.typical_band)[:, 1].sum())

    @cached_property
    def level(self) -> float:
        """The significance, in standard deviations, from which a track sum is followed up."""
        share = self.expected_peaks / math.exp(self.log_cells)
        return float(-ndtri(share)) if share < 0.25 else -10.0

    @cached_property
    def fine_axes(self) -> NDArray:
        """Orthogonal offsets of unit length in the block layer's metric, one for each free direction."""
        edges = self.stencil.cell[self.stencil.cell.any(1)] * 2 / (self.settings.block_step * self.finer)
        return np.vstack([edges, [self.fine[NU, NU] ** -0.5, 0, 0, 0, 0]])

    @cached_property
    def block_drifts(self) -> NDArray[np.complex64]:
        """(block, drift): phase factors for a sample of the errors that the block layer leaves in a template."""
        timeline, axes = self.timeline, self.fine_axes
        count = min(16 * timeline.blocks**2, 1024) if timeline.blocks > 1 else 1
        errors = np.random.default_rng(0).normal(0, 0.22, (count, len(axes))) @ axes
        phase = timeline.atom_phase.mean(0).reshape(5, timeline.blocks, -1).mean(2)
        return np.exp(-2j * np.pi * (errors @ phase).T).astype(np.complex64)

    @cached_property
    def to_flat(self) -> NDArray:
        """Maps templates to coordinates in which the track layer's metric is Euclidean."""
        return whitening(self.coarse)

    @cached_property
    def spread_hz(self) -> float:
        """The range of mean detector-frame frequencies of a band's signals."""
        windows = self.windows(self.typical_band)
        return float(windows.sum(1).max() - windows[:, 0].min()) * self.wiring.bin_hz

    @property
    def separation_hz(self) -> float:
        """Candidates nearer than this in mean frequency count as one."""
        return max(self.spread_hz / 250, 1 / self.timeline.segment_s)

    @cached_property
    def independent_samples(self) -> float:
        """How many complex noise values a band's signals are spread over."""
        sampling = self.timeline.sampling
        return float(sampling.weight.sum() ** 2 / (sampling.weight**2).sum() * self.sweep.timebase_s * self.spread_hz)

    def templates(self, sources: Sources, band: Band) -> NDArray:
        """Return where sources lie in a band's time series."""
        templates = self.motion.templates(sources.freq_hz, sources.alpha_rad, sources.delta_rad, sources.f1dot_hz_s)
        templates[:, NU] -= self.heterodyne_hz(band)
        return templates

    def within_spin_limits(self, templates: NDArray) -> NDArray:
        """Move results of the block layer, whose f1dot may stand in for a sky offset, back into the region's range."""
        along = minimised(self.fine, [0, 1, 2, 3])[1][:, F1DOT]
        scale = self.motion.rate(templates[:, SKY] / np.linalg.norm(templates[:, SKY], axis=1, keepdims=True)) ** 2
        allowed = np.clip(templates[:, F1DOT] / scale, *self.region.f1dot_hz_s) * scale
        return templates + np.outer(allowed - templates[:, F1DOT], along)

    def nearest(self, templates: NDArray, targets: NDArray) -> NDArray[np.int64]:
        """Return the index of the target that each template would pick up, or -1 for none."""
        distance, index = KDTree(targets @ self.to_flat).query(templates @ self.to_flat)
        return np.where(distance < MATCH_RADIUS, index, -1)
