"""What is asked of a search, as plain values that can be sent to a worker."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band, Region, as_range, split_bands
from cw_dnn.data.targets import WINDOWS, Orbit, Range, Transient
from cw_dnn.io.lal.parfile import ParFile
from cw_dnn.io.lal.source_files import source_items
from cw_dnn.io.lal.windows import parse_window
from cw_dnn.io.lists import read_lines
from cw_dnn.io.weights import find_weights
from cw_dnn.registry import statistics
from cw_dnn.search.choices import Paths, as_paths
from cw_dnn.search.target import (
    GPS_LIMITS,
    checked_f2dot,
    checked_orbit,
    checked_remnant,
    checked_transient,
    model_for,
    timed_pulsar,
)
from cw_dnn.signal.ellipticity import require_distance
from cw_dnn.signal.phase import IsolatedStar

MOST_NARROW_BAND = 0.1
BRAKING_INDEX = (2.0, 7.0)
SHORTEST_COHERENCE_S = 7200.0
CONFIDENCE_LIMITS = (0.5, 0.99)
_ORBIT = "orbitasini", "orbitPeriod", "orbitTasc"
_TRANSIENT = "transient_start", "transient_duration"
_NEEDS = {
    "braking_index": ["age"],
    "narrow_band": ["par_file"],
    **dict.fromkeys((*_ORBIT, "orbitEcc", "orbitArgp"), (*_ORBIT, "alpha", "delta")),
    **dict.fromkeys((*_TRANSIENT, "transient_window"), _TRANSIENT),
}
_EXCLUDES = {
    "age": ["f1dot", "f2dot"],
    "par_file": ["alpha", "delta", "f1dot", "f2dot", "age", *_ORBIT],
    "transient_start": ["max_coherence", *_ORBIT],
}


def _able(ability: str) -> list[str]:
    return [name for name, kind in statistics().items() if getattr(kind, ability)]


def _require_gps(name: str, value: float | Range | None) -> None:
    if value is not None and not all(GPS_LIMITS[0] <= end <= GPS_LIMITS[1] for end in as_range(name, value)):
        raise InputError(f"`{name}` is {value}. Give GPS seconds, from 1 to {GPS_LIMITS[1]:.0f}.")


def data_options(
    *,
    time_range: Range | None = None,
    sft_window: str | None = None,
    false_alarm: float = 0.01,
    effort: float = 1.0,
    model: Paths = (),
    known_lines: Paths = (),
    injections: Paths = (),
    device: str = "cpu",
) -> dict[str, Any]:
    """Check the options that a search and a follow-up share, and return them as their requests hold them."""
    if not 0 < false_alarm < 1:
        raise InputError(f"`false_alarm` is {false_alarm:g}. Give a probability between 0 and 1, such as 0.01.")
    _require_gps("time_range", time_range)
    lines = (row for path in as_paths(known_lines) for row in read_lines(Path(path), "`known_lines`").tolist())
    return {
        "time_range": None if time_range is None else as_range("time_range", time_range),
        "sft_window": None if sft_window is None else str(parse_window(sft_window)),
        "false_alarm": float(false_alarm),
        "effort": float(effort),
        "model": [str(find_weights(Path(path)).absolute()) for path in as_paths(model)],
        "known_lines": list(map(tuple, lines)),
        "injections": source_items(as_paths(injections)),
        "device": str(device),
    }


class Request(msgspec.Struct, frozen=True):
    """The fields are the parameters of `search`. Paths are absolute."""

    sft_files: list[str]
    freq: Range | None
    alpha: Range | None
    delta: Range | None
    f1dot: Range | None
    f2dot: Range | None
    age: float | None
    braking_index: Range | None
    par_file: str | None
    narrow_band: float | None
    orbitasini: Range | None
    orbitPeriod: Range | None
    orbitTasc: Range | None
    orbitEcc: float | None
    orbitArgp: float | None
    transient_start: Range | None
    transient_duration: Range | None
    transient_window: str | None
    ref_time: float | None
    time_range: Range | None
    sft_window: str | None
    statistics: list[str]
    false_alarm: float
    toplist_limit: int
    effort: float
    max_coherence: float | None
    model: list[str]
    semi_max_mismatch: float | None
    known_lines: list[Range]
    injections: list[str]
    confidence: float | None
    distance: float
    device: str

    def __post_init__(self) -> None:
        self._require_one_target()
        mismatch, confidence = self.semi_max_mismatch, self.confidence
        if mismatch is not None and not 0.001 <= mismatch <= 10:
            raise InputError(f"`semi_max_mismatch` is {mismatch:g}. Give a number from 0.001 to 10, such as 0.2.")
        require_distance(self.distance)
        if self.max_coherence is not None and not self.max_coherence >= SHORTEST_COHERENCE_S:
            raise InputError(
                f"`max_coherence` is {self.max_coherence:g}. Give seconds, from {SHORTEST_COHERENCE_S:g} on, "
                "such as 864000 for ten days."
            )
        if self.max_coherence is not None and not set(self.statistics) <= set(able := _able("stops_early")):
            raise InputError(
                f"`max_coherence` is for {', '.join(able)} alone. Choose that in `statistics`, or leave it out."
            )
        if self.toplist_limit < 0:
            raise InputError(f"`toplist_limit` is {self.toplist_limit}. Give a number of rows, or 0 for all.")
        _require_gps("ref_time", self.ref_time)
        if confidence is not None and not CONFIDENCE_LIMITS[0] <= confidence <= CONFIDENCE_LIMITS[1]:
            raise InputError(f"`confidence` is {confidence:g}. Give a probability from 0.5 to 0.99, such as 0.9.")
        if confidence is not None and (len(self.statistics) > 1 or self.statistics[0] not in _able("sets_limits")):
            raise InputError(
                f"`statistics`: an upper limit comes from one statistic. Choose {', '.join(_able('sets_limits'))}."
            )

    def _require_one_target(self) -> None:
        given = [name for name in self.__struct_fields__ if getattr(self, name) is not None]
        if self.freq is None and self.par_file is None:
            raise InputError("`freq` is required, unless `par_file` is given. Give a range such as 100/0.5.")
        for name in given:
            if clashing := [other for other in _EXCLUDES.get(name, ()) if other in given]:
                raise InputError(f"`{name}` and `{clashing[0]}` cannot both be given. Leave one out.")
        for name in given:
            if missing := [other for other in _NEEDS.get(name, ()) if other not in given]:
                raise InputError(f"`{name}` needs `{missing[0]}`. Give that too, or leave it out.")
        if not 0 <= (self.narrow_band or 0) <= MOST_NARROW_BAND:
            raise InputError(
                f"`narrow_band` is {self.narrow_band:g}. Give a share of the frequency, from 0 to {MOST_NARROW_BAND}, "
                "such as 0.002."
            )
        region, able = self.region, _able("takes_targets")
        if region.orbit and not region.is_sky_point:
            raise InputError("An orbit is searched at one place on the sky. Give `alpha` and `delta` as points.")
        if (self.par_file or not region.is_plain) and not set(self.statistics) <= set(able):
            name = next(name for name in ("par_file", "age", "f2dot", *_ORBIT, *_TRANSIENT) if name in given)
            raise InputError(f"`{name}` is for {', '.join(able)} alone. Choose that in `statistics`, or leave it out.")

    @property
    def region(self) -> Region:
        """A par file has its own place and spin-down. A star in an orbit has none of the latter by default."""
        region = Region.checked(self.alpha, self.delta, self.f1dot or (0.0 if self.orbitasini else Region().f1dot_hz_s))
        region = replace(region, f2dot_hz_s2=checked_f2dot(self.f2dot))
        if self.age is not None and self.freq:
            region = replace(
                region, remnant=checked_remnant(self.age, self.braking_index or BRAKING_INDEX, self.freq[1])
            )
        if self.orbitasini and self.orbitPeriod and self.orbitTasc:
            orbit = Orbit(
                self.orbitasini, self.orbitPeriod, self.orbitTasc, self.orbitEcc or 0.0, self.orbitArgp or 0.0
            )
            region = replace(region, orbit=checked_orbit(orbit))
        if self.transient_start and self.transient_duration:
            transient = Transient(self.transient_start, self.transient_duration, self.transient_window or WINDOWS[0])
            region = replace(region, transient=checked_transient(transient))
        return region

    def model_for(self, timestamps: Timestamps) -> tuple[IsolatedStar, list[Band]]:
        ref_time_gps, region = self.ref_time or timestamps.middle_gps, self.region
        if not self.par_file:
            return model_for(timestamps, region, ref_time_gps), split_bands(self.freq or 0.0)
        par = ParFile(Path(self.par_file))
        model, freq_hz = timed_pulsar(timestamps, par, self.narrow_band or 0.0, region.transient, ref_time_gps)
        return model, split_bands(self.freq) if self.freq else split_bands(freq_hz) if self.narrow_band else [
            Band(*freq_hz)
        ]
