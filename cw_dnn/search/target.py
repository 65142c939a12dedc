"""From the options that say what is sought to a region, and from that to its phase model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import FREQ_LIMITS_HZ, MAX_F1DOT_HZ_S, Region
from cw_dnn.data.targets import WINDOWS, YEAR_S, Orbit, Range, Remnant, Transient
from cw_dnn.io.lal.parfile import ParFile
from cw_dnn.io.lal.states import states_for
from cw_dnn.signal.binary import BinaryStar
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.pulsar import TimedPulsar, TimingTable

GPS_LIMITS = (1.0, 2.0**31 - 1)
MAX_F2DOT_HZ_S2 = 1e-15
BRAKING_LIMITS = (0.0, 50.0)
SHORTEST_PERIOD_S, FASTEST_ORBIT, MOST_ECCENTRICITY = 600.0, 0.01, 0.5
SHORTEST_TRANSIENT_S = 3600.0


def checked_f2dot(f2dot: Range | None) -> Range | None:
    if f2dot and max(map(abs, f2dot)) > MAX_F2DOT_HZ_S2:
        raise InputError(f"`f2dot` reaches {max(f2dot, key=abs):g} Hz/s^2. Keep within {MAX_F2DOT_HZ_S2:g} of zero.")
    return f2dot if f2dot and any(f2dot) else None


def checked_remnant(age: float, braking_index: Range, top_hz: float) -> Remnant:
    youngest = top_hz / MAX_F1DOT_HZ_S / YEAR_S
    if not youngest <= age < 1e11:
        raise InputError(
            f"`age` is {age:g}. Give years, from {youngest:.3g} on: at {top_hz:g} Hz a younger star spins down faster "
            f"than the supported {MAX_F1DOT_HZ_S:g} Hz/s."
        )
    if not BRAKING_LIMITS[0] <= braking_index[0] <= braking_index[1] <= BRAKING_LIMITS[1]:
        raise InputError(f"`braking_index` is {braking_index}. Give a number or a range from 0 to 50, such as 2,7.")
    return Remnant(age * YEAR_S, braking_index)


def checked_orbit(orbit: Orbit) -> Orbit:
    (first_gps, last_gps), period_s = orbit.tasc_gps, orbit.period_s[1]
    if orbit.period_s[0] < SHORTEST_PERIOD_S:
        raise InputError(f"`orbitPeriod` is {orbit.period_s[0]:g}. Give seconds, from {SHORTEST_PERIOD_S:g} on.")
    if orbit.asini_s[0] < 0 or orbit.asini_s[1] == 0:
        raise InputError(
            f"`orbitasini` is {orbit.asini_s[0]:g}. Give light-seconds above zero, or leave out the orbit."
        )
    if not 0 <= orbit.eccentricity <= MOST_ECCENTRICITY:
        raise InputError(
            f"`orbitEcc` is {orbit.eccentricity:g}. Give a number from 0 to {MOST_ECCENTRICITY}, or use `par_file`."
        )
    if not abs(orbit.argp_rad) <= 2 * math.pi + 1e-3:
        raise InputError(f"`orbitArgp` is {orbit.argp_rad:g}. Give radians, from 0 to 2 pi.")
    if orbit.speed > FASTEST_ORBIT:
        raise InputError(
            f"`orbitasini` and `orbitPeriod` give {orbit.speed:.3g} times the speed of light, and the limit is "
            f"{FASTEST_ORBIT}. Give light-seconds and seconds."
        )
    if not 1e6 < first_gps <= last_gps <= GPS_LIMITS[1]:
        raise InputError(f"`orbitTasc` is {first_gps:g}. Give GPS seconds, or a date such as 58574.5MJD.")
    return orbit._replace(tasc_gps=(first_gps, min(last_gps, first_gps + period_s)))


def checked_transient(transient: Transient) -> Transient:
    if transient.window not in WINDOWS:
        raise InputError(f"`transient_window` is '{transient.window}'. Give {' or '.join(WINDOWS)}.")
    if transient.duration_s[0] < SHORTEST_TRANSIENT_S:
        raise InputError(
            f"`transient_duration` starts at {transient.duration_s[0]:g}. "
            f"Give seconds, from {SHORTEST_TRANSIENT_S:g} on."
        )
    return transient


def _within_data(transient: Transient, timestamps: Timestamps) -> Transient:
    """Leave out the starts at which no transient meets the data."""
    first_gps, last_gps = timestamps.first_gps, timestamps.first_gps + timestamps.span_s
    (early, late), longest_s = transient.start_gps, transient.duration_s[1]
    starts = max(early, first_gps + timestamps.timebase_s - longest_s), min(late, last_gps - timestamps.timebase_s)
    middle_gps = first_gps + timestamps.offset_s + timestamps.timebase_s / 2
    if starts[0] > starts[1] or not ((middle_gps > starts[0]) & (middle_gps < starts[1] + longest_s)).any():
        raise InputError(
            f"`transient_start` and `transient_duration` give times from GPS {early:.0f} to {late + longest_s:.0f}, in "
            f"which there are no data. The SFTs run from {first_gps:.0f} to {last_gps:.0f}."
        )
    return transient._replace(start_gps=starts)


def model_for(timestamps: Timestamps, region: Region, ref_time_gps: float) -> IsolatedStar:
    if region.transient:
        region = replace(region, transient=_within_data(region.transient, timestamps))
    return model_like(IsolatedStar(states_for(timestamps), timestamps, ref_time_gps, region), region)


def model_like(model: IsolatedStar, region: Region) -> IsolatedStar:
    """Return the model of another region, for the same data."""
    return (BinaryStar if region.orbit else IsolatedStar)(model.states, model.timestamps, model.ref_time_gps, region)


def timed_pulsar(
    timestamps: Timestamps, par: ParFile, narrow_band: float, transient: Transient | None, ref_time_gps: float
) -> tuple[TimedPulsar, Range]:
    """Return the model for a timing solution, and the frequencies to search."""
    spin, place = par.spin(ref_time_gps), par.place(timestamps.middle_gps)
    freq_hz, f1dot = (tuple(np.sort(each * (1 + narrow_band * np.array([-1, 1]))).tolist()) for each in spin)
    if not FREQ_LIMITS_HZ[0] <= freq_hz[0] <= freq_hz[1] <= FREQ_LIMITS_HZ[1] or abs(spin.f1dot_hz_s) > MAX_F1DOT_HZ_S:
        raise InputError(
            f"`par_file`: at the reference time, {par.path} gives a wave of {spin.freq_hz:g} Hz and "
            f"{spin.f1dot_hz_s:g} Hz/s. The supported range is {FREQ_LIMITS_HZ[0]:g} to {FREQ_LIMITS_HZ[1]:g} Hz, "
            f"within {MAX_F1DOT_HZ_S:g} Hz/s."
        )
    region = replace(Region.checked(*place, f1dot), transient=transient)
    plain = model_for(timestamps, region, ref_time_gps)
    table = TimingTable(*par.phases(plain.states, ref_time_gps), *spin, par.is_binary, par.digest)
    return TimedPulsar(plain.states, timestamps, ref_time_gps, plain.region, table), (freq_hz[0], freq_hz[1])


def options_for(region: Region) -> dict[str, Any]:
    """Return the arguments of `search` that give a region."""
    options: dict[str, Any] = region.ranges()
    if region.remnant:
        options |= {"f1dot": None, "f2dot": None, "age": region.remnant.age_s / YEAR_S}
        options["braking_index"] = region.remnant.braking_index
    if region.orbit:
        options |= {"orbitEcc": region.orbit.eccentricity, "orbitArgp": region.orbit.argp_rad}
    if region.transient:
        options["transient_window"] = region.transient.window
    return {name: value for name, value in options.items() if value is not None}
