"""Telling what something loud is: a source, a source that loses its phase, or a disturbance in one detector."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.engine.fit import Profile
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.features.narrowband import widened
from cw_dnn.search.hierarchical.conditioning import Conditioned

_SIGMAS = 3.0
_COHERENT = 0.6  # the least share of the energy along its track that a source's coherent fit has
_WITNESS_SHARE = 0.15  # of a source's energy, from which a detector must show it
_LEAST_AMPLITUDE = 0.5  # in such a detector, beside the fit's. Errors of calibration are a few times smaller
_ANTENNA_RATIO = 0.3  # the least of a signal's energy that an equal detector elsewhere on the Earth gets
_OVER_TONE, _FREEDOM = 1.05, 10.0  # a source has five more parameters than a tone, and must beat it by this much
_SEGMENTS = (1024, 256, 64, 16, 4)


class Evidence:
    """What the data along one track say. Energies are in units of F."""

    def __init__(self, profile: Profile, data: Conditioned) -> None:
        self.profile, self.data, self.grid = profile, data, profile.grid

    @property
    def source(self) -> NDArray[np.float64]:
        """Its freq, alpha, delta and f1dot."""
        return np.array(self.grid.model.doppler(self.profile.coordinates[None]).tolist()[0])

    @cached_property
    def bins(self) -> slice:
        """Those of the window that it crosses."""
        return widened(self.data.white.columns(Band(self.profile.seen_hz.min(), self.profile.seen_hz.max())), 1)

    @cached_property
    def energy(self) -> float:
        """The least that the track holds, whether or not it keeps the fit's phase."""
        slot = self.grid.slot
        sums = (self.profile.by_segment(slot * count // (slot.max() + 1)) for count in _SEGMENTS)
        return max(self.profile.power, *(float(each.sum()) - _SIGMAS * error for each, error in sums))

    @property
    def keeps_phase(self) -> bool:
        return self.profile.power > _COHERENT * self.energy

    @property
    def in_all_detectors(self) -> bool:
        amplitude, share = self.profile.by_detector()
        error = (2 * max(self.profile.power, 1) * np.maximum(share, 1e-6)) ** -0.5
        return bool((amplitude + _SIGMAS * error > _LEAST_AMPLITUDE)[share > _WITNESS_SHARE].all())

    @cached_property
    def over_tones(self) -> float:
        """By how much it fits better than a steady tone in each detector. Between -1 and 1, chance could do it."""
        if not self.data.removed[:, self.bins].any():  # a tone that mattered would have been taken out
            return math.inf
        # A tone can only pass for the source while the source is at its frequency.
        column = np.rint(self.profile.seen_hz * self.grid.sampling.timestamps.timebase_s) - self.data.raw.first_bin
        stays = np.bincount(np.clip(column, 0, self.data.white.width - 1).astype(int), self.profile.weight)
        stays = np.convolve(np.pad(stays, (0, self.data.white.width - len(stays))), np.ones(3), "same") / stays.sum()
        tones = float((self.data.steady.clip(0) * stays).max(1).sum())
        return (self.profile.power - tones) / (_FREEDOM + (_OVER_TONE - 1) * tones)

    @property
    def is_source(self) -> bool:
        return self.keeps_phase and self.in_all_detectors and self.over_tones > 1

    def is_local(self, stage: LadderStage) -> bool:
        """Say whether one detector has it in some stage's segments, while the others would have seen it and did not."""
        profile, detector = self.profile, self.grid.detector
        segment = np.zeros(int(stage.grid.slot.max()) + 1, int)
        segment[stage.grid.slot] = stage.segment
        slot = ((self.grid.slot + 0.5) * self.grid.duration_s / stage.grid.duration_s).astype(int)
        segment = segment.take(slot, mode="clip")
        own = max(
            (detector == each for each in np.unique(detector)),
            key=lambda atoms: profile.by_segment(segment, atoms)[0].sum(),
        )
        exposure, others = (np.bincount(segment, profile.weight * atoms) for atoms in (own, ~own))
        expected = profile.by_segment(segment, own)[0] @ np.minimum(others / np.maximum(exposure, 1e-30), 1)
        seen, error = profile.by_segment(segment, ~own)
        return bool(others.sum() > 0 and seen.sum() + error < _ANTENNA_RATIO * expected)
