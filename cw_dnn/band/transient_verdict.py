"""From a band's fitted transients to its candidates and status. Nothing is subtracted."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.fft import fft, next_fast_len

from cw_dnn.band.data import BEYOND_REMAINS, EngineData
from cw_dnn.band.evidence import Evidence
from cw_dnn.band.status import Doubt, Status, gravest
from cw_dnn.band.verdict import ALIAS, KEPT, Verdict
from cw_dnn.conditioning.narrowband import overlap
from cw_dnn.conditioning.whiten import power_of
from cw_dnn.data.records import TRANSIENT, Doppler, columns_of, records, unlocated
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.odds import LOUD_ODDS, NOTABLE_ODDS
from cw_dnn.engine.transient_fit import Transients
from cw_dnn.signal.phase import IsolatedStar

_SIDEBANDS_HZ = 3e-5  # within which the antenna pattern spreads a source's power
_NOISE_AMPLITUDE = 3.5  # the root of the F that noise may add to an alias
_TIMES = 7  # at which two tracks are compared
_MOST_EXAMINED = 100
_WITNESSED = 15.0  # the F that is enough, in the data that are clear of lines
_OVER_TONE = 3.0  # the F by which a source must beat a tone that lasts as long


def _durations(model: IsolatedStar, window: Doppler, time_s: NDArray) -> NDArray[np.float64]:
    """Return times from the middle of the span as counts of a transient's duration from its start."""
    start_gps, duration_s = (window[name] for name in TRANSIENT)
    return (time_s + model.timestamps.middle_gps - start_gps) / duration_s


def _during(model: IsolatedStar, windows: Doppler) -> tuple[NDArray, NDArray]:
    """Return (transient, time) of GPS times within each, and there the frequency for a unit of each coordinate."""
    assert model.region.transient
    start_gps, duration_s = (windows[name][:, None] for name in TRANSIENT)
    gps = start_gps + duration_s * np.linspace(0, min(model.region.transient.extent, 2), _TIMES)
    time_s = (gps - model.timestamps.middle_gps).clip(*np.array([-0.5, 0.5]) * model.timestamps.span_s)
    frequency = model.basis(model.positions(np.zeros(time_s.size, int), time_s.ravel()))[1]
    return gps, frequency.reshape(*gps.shape, model.dimensions)


def are_views(model: IsolatedStar, sources: Doppler, found: NDArray, windows: Doppler) -> NDArray[np.bool_]:
    """Return (source, found): whether a candidate has a source's frequency, in the middle of its own window."""
    frequency = _during(model, windows)[1][:, _TIMES // 2]
    apart_hz = model.coordinates(sources) @ frequency.T - (found * frequency).sum(1)
    return np.abs(apart_hz) < _SIDEBANDS_HZ + 1 / windows[TRANSIENT[1]]


def separate_transients(model: IsolatedStar, found: Transients) -> Transients:
    """Drop each one that the sidelobes of a louder one could account for, and return the rest loudest first."""
    found = found.take(np.argsort(-found.odds.gaussian, kind="stable"))
    (gps, frequency), duration_s = _during(model, found.windows), found.windows[TRANSIENT[1]][:, None]
    coordinates, amplitude, is_kept = found.odds.coordinates, np.sqrt(found.odds.power), np.ones(len(found), bool)
    for index in range(len(found)):
        if is_kept[index]:
            rest = slice(index + 1, None)
            apart_hz = np.einsum("stc,sc->st", frequency[rest], coordinates[rest] - coordinates[index])
            apart_hz = np.maximum(np.maximum(apart_hz.min(1), -apart_hz.max(1)), 1e-12)
            lobe_hz = _SIDEBANDS_HZ + 1 / np.minimum(duration_s[rest, 0], duration_s[index])
            is_during = (gps[rest, 0] <= gps[index, -1] + duration_s[index]) & (gps[rest, -1] >= gps[index, 0])
            leaked = amplitude[index] * np.minimum(lobe_hz / apart_hz, 1)
            is_kept[rest] &= ~(is_during & (leaked > 1) & (amplitude[rest] < leaked + _NOISE_AMPLITUDE))
    return found.take(is_kept)


def _explained(sources: list[tuple[slice, float]], bins: slice) -> float:
    """Return the energy in some bins that sources, each given by its own bins and F, could account for."""
    return ALIAS * sum(power for own, power in sources if overlap(own, bins))


class TransientEvidence(Evidence):
    """Of the data within a transient's window."""

    def __init__(
        self, data: EngineData, hierarchy: Hierarchy, one: Transients, louder: list[tuple[slice, float]]
    ) -> None:
        """The `louder` sources may have been taken for lines."""
        super().__init__(data, hierarchy, one.odds.coordinates[0])
        self._no_line = ALIAS * one.odds.power[0] + _explained(louder, self.bins)
        model = self.grid.model
        assert model.region.transient
        self._transient, self._window = model.region.transient, one.windows
        envelope = self._transient.envelope(_durations(model, one.windows, self.grid.positions.time_s))
        whole = self.profile
        self.profile = replace(whole, amplitude=whole.amplitude * envelope, weight=whole.weight * envelope**2)
        self.source = records(**columns_of(self.source), **{name: one.windows[name] for name in TRANSIENT})

    @cached_property
    def beats_lines(self) -> bool:
        return self._is_clear_of_lines and self._beats_tone

    @property
    def _is_clear_of_lines(self) -> bool:
        """Whether it shows away from any louder line. For a day, a line that wanders can follow a source's track."""
        profile = self.profile
        response = profile.response * ~self.data.is_near_line(self.grid.detector, self._columns, self._no_line)
        seen, expected = np.vdot(response, profile.amplitude).real, profile.weight @ abs(response) ** 2
        return bool(seen > expected / 2 and seen**2 > expected * min(profile.power / 2, _WITNESSED))

    @property
    def _beats_tone(self) -> bool:
        """Whether it has more power than one frequency at the detectors has, for the same time."""
        sampling = self.grid.sampling
        envelope = self._transient.envelope(_durations(self.grid.model, self._window, sampling.time_s))
        during, seen_hz = np.flatnonzero(envelope), self.profile.seen_hz[self.profile.weight > 0]
        if not len(seen_hz):
            return False
        samples = self.series.samples[:, during] * envelope[during].astype(np.float32)
        variance = np.maximum(sampling.sample_weight[:, during] @ envelope[during] ** 2, 1e-20)
        power = power_of(fft(samples, next_fast_len(3 * len(during)))) / variance[:, None]
        freq_hz = self.series.heterodyne_hz + np.arange(power.shape[1]) / (power.shape[1] * sampling.step_s)
        near = np.abs(freq_hz - seen_hz.mean()) <= np.ptp(seen_hz) + _SIDEBANDS_HZ + 1 / self._window[TRANSIENT[1]]
        return bool(self.profile.power > power[:, near].sum(0).max(initial=0) - len(power) + 1 + _OVER_TONE)


def _sources_under_lines(data: EngineData, found: Transients) -> Transients:
    assert data.series_with_lines
    hierarchy = data.bound(data.stages.schedule, data.series_with_lines)
    found = separate_transients(data.setup.model, found)
    loud = np.flatnonzero(found.odds.score > LOUD_ODDS)[:_MOST_EXAMINED].tolist()
    sources: dict[int, tuple[slice, float]] = {}
    for index in loud:
        evidence = TransientEvidence(data, hierarchy, found.take([index]), list(sources.values()))
        if evidence.is_source and evidence.beats_lines:
            sources[index] = evidence.bins, found.odds.power[index]
    return found.take(list(sources))


def transient_verdict(
    data: EngineData, cleaned: Transients, with_lines: Transients | None = None
) -> tuple[Verdict, Doppler]:
    """Also return the candidates' windows."""
    model, schedule = data.setup.model, data.stages.schedule
    under = _sources_under_lines(data, with_lines) if with_lines else cleaned.take([])
    found = separate_transients(model, under + cleaned)
    is_kept, doubts = np.isfinite(found.odds.inside), []
    sources: list[tuple[slice, float]] = []
    notable = np.flatnonzero((found.odds.score > NOTABLE_ODDS) | (found.odds.gaussian >= LOUD_ODDS)).tolist()
    for index in notable[:_MOST_EXAMINED]:
        one = found.take([index])
        evidence = TransientEvidence(data, data.hierarchy, one, sources)
        is_known = one.odds.gaussian[0] in under.odds.gaussian
        if is_known or (one.odds.accepted[0] and evidence.in_all_detectors and evidence.beats_lines):
            sources.append((evidence.bins, one.odds.power[0]))
            continue
        if is_kept[index] and not evidence.is_local(schedule.ladder[-1]):
            status = Status.REJECTED if evidence.beats_lines else Status.AMBIGUOUS
            doubts.append(Doubt(status, evidence.bins, evidence.source, evidence.energy))
        is_kept[index] = False
    if len(notable) > _MOST_EXAMINED:
        doubts.append(Doubt(Status.DISTURBED, slice(0, 0), unlocated(np.mean(data.band))))
    doubts += data.doubts(partial(_explained, sources))
    found = found.take(is_kept)
    found = found.take(np.argsort(-found.odds.score, kind="stable")[: KEPT + len(sources)])
    is_clear = len(notable) <= _MOST_EXAMINED and found.odds.score.max(initial=0) >= BEYOND_REMAINS
    status = Status.OK if is_clear else gravest(*(doubt.status for doubt in doubts))
    return Verdict(status, found.odds, doubts, data), found.windows
