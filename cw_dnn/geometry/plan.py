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
from cw_dnn.core.series import fast_length
from cw_dnn.core.settings import TrackNetSettings
from cw_dnn.core.sources import Sources
from cw_dnn.geometry.bank import Bank, build_bank
from cw_dnn.geometry.motion import NU, Motion, Sweep, whitening
from cw_dnn.geometry.stencil import Limits, Stencil, build_stencil
from cw_dnn.geometry.timeline import Timeline
from cw_dnn.geometry.wiring import Wiring

RUNGS_PER_OCTAVE = 6
_ANCHOR_HZ = 99.0  # so that searches from 20, 50, 100, 200, 500 or 1000 Hz start near the foot of a rung
MAX_SWEEP_HZ, MAX_F1DOT_HZ_S = 1.5, 1e-8
MATCH_RADIUS = 2.0  # in the track layer's metric; it takes in a source's mirror image on the sky


def rung_of(band: Band) -> Band:
    """Return the fixed frequency interval, 12% wide, whose plan a band shares."""
    index = math.floor(RUNGS_PER_OCTAVE * math.log2(band.low_hz / _ANCHOR_HZ))
    low, high = (_ANCHOR_HZ * 2 ** (i / RUNGS_PER_OCTAVE) for i in (index, index + 1))
    return Band(low, high)


def middle_of(band: Band) -> Band:
    """Return a band of the same width in the middle of its rung, where calibrations are made."""
    middle = math.sqrt(math.prod(rung_of(band)))
    return Band(middle, middle + band.width_hz)


def top_of(band: Band) -> Band:
    """Return a band of the same width just above its rung, whose needs no band of the rung exceeds."""
    top_hz = rung_of(band).high_hz
    return Band(top_hz, top_hz + band.width_hz)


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
class BandGeometry:
    """Where the sources of a region lie in the time series of any band of one width within one rung."""

    region: Region
    typical_band: Band
    sweep: Sweep
    timeline: Timeline

    @classmethod
    def of(
        cls, motion: Motion, region: Region, band: Band, weight: NDArray, settings: TrackNetSettings
    ) -> "BandGeometry":
        """For `band` and its neighbours, with one noise weight per SFT."""
        top, sweep = top_of(band), motion.sweep(region)
        timeline = Timeline.divide(motion, weight, fast_length(len(sweep.bins(top)) + 1), top.high_hz, settings)
        return BandGeometry(region, middle_of(band), sweep, timeline)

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

    def arriving_hz(self, band: Band) -> float:
        """Return a band's typical frequency in the middle of the span, which scales its Doppler shifts."""
        return float(sum(band) + sum(self.region.f1dot_hz_s) * self.motion.lead_s) / 2

    @cached_property
    def spread_hz(self) -> float:
        """The range of mean detector-frame frequencies of a band's signals, and half of a segment's resolution."""
        places = self.region.place(np.indices((17, 9, 2)).reshape(3, -1).T / [16, 8, 1])
        seen_hz = [self.motion.templates(np.array(edge), *places)[:, NU] for edge in self.typical_band]
        return float(np.ptp(seen_hz)) + 0.5 / self.timeline.segment_s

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


@dataclass(frozen=True, eq=False)
class Plan(BandGeometry):
    """With tracknet's bank, wiring and stencil."""

    settings: TrackNetSettings
    finer: float  # scales the steps and radii of the settings
    coarse: NDArray  # the track layer's metric
    fine: NDArray  # the block layer's metric
    bank: Bank
    wiring: Wiring
    stencil: Stencil

    @classmethod
    def build(cls, motion: Motion, region: Region, band: Band, weight: NDArray, settings: TrackNetSettings) -> "Plan":
        """Plan for `band` and its neighbours, with one noise weight per SFT."""
        geometry, top_hz = cls.of(motion, region, band, weight, settings), top_of(band).high_hz
        timeline = geometry.timeline
        coarse = motion.metric(timeline.segments, False, top_hz)
        fine = motion.metric(timeline.blocks, True, top_hz)
        # Short spans are cheap, and their few segments do not average a mismatch out: step finer.
        finer = min(1.0, 0.6 + 0.04 * timeline.blocks)
        bank = build_bank(motion, region, coarse, top_hz, settings.track_step * finer)
        wiring = Wiring.build(timeline, bank, top_hz, settings.filter_step)
        step, radius = settings.block_step * finer, settings.reach_radius * finer
        stencil = build_stencil(timeline, region, coarse, fine, step, radius)
        shared = region, geometry.typical_band, geometry.sweep, timeline
        return cls(*shared, settings, finer, coarse, fine, bank, wiring, stencil)

    def reweighted(self, weight: NDArray) -> "Plan":
        """Return the same bank and stencils for other noise weights, which is far quicker than building them."""
        timeline = self.timeline.reweighted(weight)
        wiring = Wiring.build(timeline, self.bank, top_of(self.typical_band).high_hz, self.settings.filter_step)
        return replace(self, timeline=timeline, wiring=wiring)

    def windows(self, band: Band) -> NDArray[np.int64]:
        """Return (track, 2): the first bin and the number of bins that cover the band for each track."""
        drift_hz = self.bank.f1dot_hz_s[:, :: 1 if self.motion.lead_s >= 0 else -1] * self.motion.lead_s
        ends_hz = np.array(band) * (1 + self.bank.doppler) + drift_hz - self.heterodyne_hz(band)
        windows = np.round(ends_hz / self.wiring.bin_hz).astype(np.int64)
        windows[:, 1] += 1 - windows[:, 0]
        return windows

    def limits(self, band: Band) -> Limits:
        region, frequencies = self.region, np.array(band) - self.heterodyne_hz(band)
        box = np.array([region.alpha_rad, region.delta_rad, region.f1dot_hz_s, frequencies])
        return Limits(box, self.motion.source_frequency, self.arriving_hz(band))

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

    def nearest(self, templates: NDArray, targets: NDArray) -> NDArray[np.int64]:
        """Return the index of the target that each template would pick up, or -1 for none."""
        distance, index = KDTree(targets @ self.to_flat).query(templates @ self.to_flat)
        return np.where(distance < MATCH_RADIUS, index, -1)
