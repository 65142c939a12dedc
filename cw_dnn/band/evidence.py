"""Telling what something loud is: a source, a source that loses its phase, or a disturbance in one detector."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.data import EngineData
from cw_dnn.conditioning.narrowband import widened
from cw_dnn.data.region import Band
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.ladder import LadderStage
from cw_dnn.engine.profile import profile

_SIGMAS = 3.0
_COHERENT = 0.6  # the least share of the energy along its track that a source's coherent fit has
_WITNESS_SHARE = 0.15  # of a source's energy, from which a detector must show it
_LEAST_AMPLITUDE = 0.5  # in such a detector, beside the fit's. Errors of calibration are a few times smaller
_ANTENNA_RATIO = 0.3  # the least of a signal's energy that an equal detector elsewhere on the Earth gets
_PICKED_SIGMAS = 5.0  # which noise gives along the best of a band's tracks
_CLEAR_SHARE = 0.3  # of a track, which must be clear of lines to show that they are all it holds
_OVER_TONE, _FREEDOM = 1.08, 10.0  # a source has five more parameters than a tone, and must beat it by this much
_WHOLE, _ALONGSIDE = 1.4, 0.3  # times its energy, and the share of the span, for something to be part of another
_SEGMENTS = (1024, 256, 64, 16, 4)  # the numbers into which a track is cut, to measure its energy
_LASTING = 0.75  # of its energy, which a track keeps in segments of its own coherence time
_SIDEBANDS_HZ = 6e-5  # five cycles in a sidereal day
TRACK_POINTS = 200
_TRIALS = 28.0  # about the F of a fit whose odds are even


class Track(NamedTuple):
    """A source's path through the SFTs, and its energy."""

    bins: NDArray[np.float64]  # (..., time): counted from zero frequency, at even steps over the span
    energy: float

    def crosses(self, low: int, high: int) -> bool:
        return bool(self.bins.min() <= high and self.bins.max() >= low)

    def shared(self, other: "Track") -> Any:
        """Return the share of the span for which two tracks are within two bins, and the leakage from further off."""
        distance = np.abs(self.bins - other.bins)
        return np.mean(np.where(distance < 2, 1, distance) ** -4.0, -1)


class Evidence:
    """What the data along one track say. Energies are in units of F."""

    def __init__(self, data: EngineData, hierarchy: Hierarchy, coordinates: NDArray) -> None:
        """The hierarchy is bound to the data's series with lines, or to that without."""
        atoms = hierarchy.atoms[hierarchy.schedule.fitter.grid]
        self.data, self.series, self.grid = data, atoms.series, atoms.grid
        self.profile = profile(atoms, coordinates)
        self.source = atoms.grid.model.doppler(coordinates[None])

    @classmethod
    def fitted(cls, data: EngineData, hierarchy: Hierarchy, coordinates: NDArray) -> "Evidence":
        """Climb to the top of the peak first."""
        fitter = hierarchy.schedule.fitter
        return cls(data, hierarchy, fitter.exactly(hierarchy.atoms[fitter.grid], coordinates).coordinates[0])

    @cached_property
    def _columns(self) -> NDArray[np.int64]:
        """Each atom's bin of the window."""
        column = np.rint(self.profile.seen_hz * self.data.setup.timestamps.timebase_s) - self.data.raw.first_bin
        return column.astype(int).clip(0, self.data.white.width - 1)

    @cached_property
    def bins(self) -> slice:
        """Those of the window that it crosses."""
        return widened(self.data.white.columns(Band(self.profile.seen_hz.min(), self.profile.seen_hz.max())), 1)

    def _by_segment(self, count: int, atoms: NDArray[np.bool_] | bool = True) -> tuple[NDArray, float]:
        return self.profile.by_segment(self.grid.slot * count // (self.grid.slot.max() + 1), atoms)

    def _energy_in(self, atoms: NDArray[np.bool_] | bool) -> float:
        sums = (
            self._by_segment(count, atoms)
            for count in _SEGMENTS
            if count == _SEGMENTS[-1] or count < self.grid.slot[-1] / 2
        )
        return max(float(each.sum()) - _SIGMAS * error for each, error in sums)

    @cached_property
    def energy(self) -> float:
        """The least that the track holds, whether or not it keeps the fit's phase."""
        return max(self.profile.power, self._energy_in(True))

    @cached_property
    def common_energy(self) -> float:
        """The same, as judged by the detector that sees least of it. A disturbance in another adds nothing."""
        share = np.bincount(self.grid.detector, self.profile.weight) / self.profile.weight.sum()
        witnesses = np.flatnonzero(share > _WITNESS_SHARE).tolist()
        return min(self.energy, *(self._energy_in(self.grid.detector == each) / share[each] for each in witnesses))

    @property
    def coherence_s(self) -> float:
        """The longest segments, among halvings of the span, that keep most of that energy."""
        count = 1
        while count < _SEGMENTS[0] and self._by_segment(count)[0].sum() < _LASTING * self.energy:
            count *= 2
        return self.data.setup.timestamps.span_s / count

    @cached_property
    def track(self) -> Track:
        timestamps = self.data.setup.timestamps
        time_s = np.linspace(-0.5, 0.5, TRACK_POINTS) * timestamps.span_s
        seen_hz = np.interp(time_s, self.grid.positions.time_s, self.profile.seen_hz)
        return Track(seen_hz * timestamps.timebase_s, self.energy)

    @property
    def keeps_phase(self) -> bool:
        return self.profile.power > _COHERENT * self.energy

    @property
    def in_all_detectors(self) -> bool:
        amplitude, share = self.profile.by_detector()
        error = (2 * max(self.profile.power, 1) * np.maximum(share, 1e-6)) ** -0.5
        return bool((amplitude + _SIGMAS * error > _LEAST_AMPLITUDE)[share > _WITNESS_SHARE].all())

    @cached_property
    def _tones(self) -> float:
        """The energy that a steady tone in each detector could lend it, while the track is at that tone's frequency."""
        if self.series is self.data.series:
            return -math.inf
        stays = np.bincount(self._columns, self.profile.weight, self.data.white.width) / self.profile.weight.sum()
        return self.data.tone_energy(np.convolve(stays, np.ones(3), "same"))

    @property
    def over_tones(self) -> float:
        """By how much it holds more than steady tones do. Between -1 and 1, chance could do it."""
        return (self.energy - self._tones) / (_FREEDOM + (_OVER_TONE - 1) * max(self._tones, 0))

    @cached_property
    def may_be_line(self) -> bool:
        """Whether a line, or what is left of one, explains it as well as its source does."""
        beats_tones = self.profile.power > _OVER_TONE * self._tones + _FREEDOM
        return not beats_tones or self.data.may_be_line(self.source, self.bins, self.profile.power - _TRIALS)

    def is_part_of(self, other: "Evidence") -> bool:
        """Say whether it follows something much louder, of which it could be the best that the model can fit."""
        return other.common_energy > _WHOLE * self.energy and self.track.shared(other.track) > _ALONGSIDE

    def is_sideband_of(self, other: "Evidence") -> bool:
        """Say whether it has another's track, to within the sidebands of the antenna pattern."""
        apart_hz = np.abs(self.track.bins - other.track.bins).max() / self.data.setup.timestamps.timebase_s
        return bool(apart_hz < _SIDEBANDS_HZ)

    @property
    def is_source(self) -> bool:
        return self.keeps_phase and self.in_all_detectors and not self.may_be_line

    def is_local(self, stage: LadderStage) -> bool:
        """Say whether it is a disturbance, as judged in some stage's segments."""
        segment = np.zeros(int(stage.grid.slot.max()) + 1, int)
        segment[stage.grid.slot] = stage.segment
        slot = ((self.grid.slot + 0.5) * self.grid.duration_s / stage.grid.duration_s).astype(int)
        segment = segment.take(slot, mode="clip")
        return self._in_one_detector(segment) or self._only_on_lines(segment)

    def _only_on_lines(self, segment: NDArray[np.int64]) -> bool:
        """Say whether it is loud only while it crosses lines. A line that wanders leaves some power where it strays."""
        profile, clear = self.profile, ~self.data.is_near_line(self.grid.detector, self._columns)
        if not _CLEAR_SHARE < (share := profile.weight @ clear / profile.weight.sum()) < 1:
            return False
        left, error = profile.by_segment(segment, clear)
        whole = profile.by_segment(segment)[0].sum()
        return bool(left.sum() < min(_PICKED_SIGMAS * error, whole * share))

    def _in_one_detector(self, segment: NDArray[np.int64]) -> bool:
        """Say whether one detector has it, while the others would have seen it and did not."""
        profile, detector = self.profile, self.grid.detector
        own = max(
            (detector == each for each in np.unique(detector)),
            key=lambda atoms: profile.by_segment(segment, atoms)[0].sum(),
        )
        witness = ~own & ~self.data.is_deaf(detector, self._columns)
        exposure, others = (np.bincount(segment, profile.weight * atoms) for atoms in (own, witness))
        expected = profile.by_segment(segment, own)[0] @ np.minimum(others / np.maximum(exposure, 1e-30), 1)
        seen, error = profile.by_segment(segment, witness)
        return bool(others.sum() > 0 and seen.sum() + error < _ANTENNA_RATIO * expected)
