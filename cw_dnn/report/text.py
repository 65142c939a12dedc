"""Results in words: the region searched, and the summaries that the commands print."""

import math

import numpy as np
from astropy.table import Table

from cw_dnn.data.records import PARAMETERS
from cw_dnn.io.fits import Header
from cw_dnn.io.followups import VERDICTS, FollowUpFile
from cw_dnn.io.results import SearchFile

SHOWN = 5
_PLACE = {
    **{"freq": "13.6f", "alpha": "7.4f", "delta": "7.4f", "f1dot": "10.2e", "f2dot": "10.2e"},
    **{"orbitasini": "10.5f", "orbitPeriod": "12.4f", "orbitTasc": "13.2f"},
    **{"transient_start": "15.0f", "transient_duration": "18.0f"},
}
_FURTHER = {"mean2F": "9.1f", "h0": "9.2e", "p_line": "7.3f", "p_both": "7.3f"}
_WORDS = {
    "freq": ("frequency", "Hz", ".10g"),
    "alpha": ("right ascension", "rad", ".6g"),
    "delta": ("declination", "rad", ".6g"),
    "f1dot": ("spin-down", "Hz/s", ".4g"),
    "f2dot": ("second spin-down", "Hz/s²", ".4g"),
    "orbitasini": ("projected semi-major axis", "light-seconds", ".6g"),
    "orbitPeriod": ("orbital period", "s", ".10g"),
    "orbitTasc": ("ascending node", "GPS seconds", ".12g"),
    "orbitEcc": ("eccentricity", "", ".4g"),
    "orbitArgp": ("argument of periapsis", "rad", ".4g"),
    "transient_start": ("start", "GPS seconds", ".0f"),
    "transient_duration": ("duration", "s", ".0f"),
}


def ranges_in(header: Header) -> dict[str, tuple[float, float]]:
    keys = {name: [f"SEMIPARAM {end}{name.upper()}" for end in ("MIN", "MAX")] for name in PARAMETERS}
    return {name: (float(header[low]), float(header[high])) for name, (low, high) in keys.items() if low in header}


def span_days(header: Header) -> float:
    return (float(header["END GPS"]) - float(header["START GPS"])) / 86400


def region_words(header: Header) -> str:
    """Return, for example, 'frequency from 100 to 100.5 Hz, the whole sky, and spin-down at 0 Hz/s'."""
    ranges, parts = ranges_in(header), []
    is_all_sky = np.ptp(ranges.get("alpha", 0)) > 2 * math.pi - 0.01 and np.ptp(ranges["delta"]) > math.pi - 0.01
    for name, (low, high) in ranges.items():
        noun, unit, form = _WORDS[name]
        if is_all_sky and name in ("alpha", "delta"):
            parts += ["the whole sky"] * (name == "alpha")
        else:
            place = f"at {low:{form}}" if low == high else f"from {low:{form}} to {high:{form}}"
            parts.append(f"{noun} {place} {unit}".rstrip())
    words = ", ".join(parts[:-1]) + ", and " * (len(parts) > 1) + "".join(parts[-1:])
    if "AGE" in header:
        indices = str(header["BRAKING INDEX"]).replace(",", " to ")
        words += f", as for a star {header['AGE']:g} years old with a braking index from {indices}"
    if "TRANSIENT WINDOW" in header:
        words += f", with {'a rectangular' if header['TRANSIENT WINDOW'] == 'rect' else 'an exponential'} window"
    return words + ", along a pulsar's timing solution" * ("PAR FILE" in header)


def _listed(table: Table, formats: dict[str, str]) -> list[str]:
    rows = table[:SHOWN].filled(np.nan) if table.has_masked_columns else table[:SHOWN]
    formats = {column: form for column, form in formats.items() if column in table.colnames}
    heading = " ".join(column.rjust(int(form.partition(".")[0])) for column, form in formats.items())
    lines = [heading, *(" ".join(format(row[column], form) for column, form in formats.items()) for row in rows)]
    free = [
        name
        for name in formats
        if f"{name}_unconstrained" in table.colnames and rows[f"{name}_unconstrained"][:1].any()
    ]
    return lines + [f"The data do not constrain the first row's {' or '.join(free)}."] * bool(free)


def _data_line(header: Header, detectors: list[str]) -> str:
    return f"{'+'.join(detectors)}: {header['NSFTS']} SFTs over {86400 * span_days(header):.0f} s"


def search_summary(result: SearchFile) -> str:
    header, bands = result.header, result.bands
    statuses = dict(zip(*np.unique(result.statuses, return_counts=True), strict=True))
    searched = statuses.pop("ok", 0)
    lines = [
        f"{_data_line(header, result.detectors)}, {header['SFTS LEFT OUT']} left out as NaN or zero",
        f"{bands['freq_min'][0]:.10g} to {bands['freq_max'][-1]:.10g} Hz: {searched} of {len(bands)} bands searched "
        f"in {header['CPU TOTAL']:.1f} CPU s",
        *(f"{count} {status}" for status, count in statuses.items()),
    ]
    for name in result.statistics:
        toplist, chance = result.toplists[name], float(header["FALSE ALARM"])
        flagged = bands[f"{name}_detected"].sum()
        lines += [f"{name}: {flagged} flagged at p <= {chance:g}; noise alone gives {chance * searched:.3g} on average"]
        lines += _listed(toplist, _PLACE | {name: "9.1f", "pvalue": "9.2g"} | _FURTHER)
    if len(loud := result.unexplained):
        lines += [f"Loud and unexplained: {len(loud)}, in the table UNEXPLAINED"]
        lines += _listed(loud, _PLACE | {"mean2F": "9.1f", "h0": "9.2e", "reason": "6.60s"})
    return "\n".join(lines)


def verdict_counts(result: FollowUpFile) -> list[tuple[str, int, int]]:
    """Return each verdict, with its rows and its groups."""
    rows = {verdict: np.array(result.candidates["verdict"] == verdict) for verdict in VERDICTS}
    return [(verdict, int(own.sum()), len(np.unique(result.candidates["group"][own]))) for verdict, own in rows.items()]


def follow_up_summary(result: FollowUpFile) -> str:
    header = result.header
    lines = [
        _data_line(header, result.detectors),
        f"{len(result.candidates)} rows from {header['FIRST SEARCH']}, followed up in {header['CPU TOTAL']:.1f} CPU s",
        f"A signal has p <= {header['FALSE ALARM']:g} in a band of {header['FIRST BAND']:.3g} Hz",
        *(f"{verdict}: {rows} rows in {groups} groups" for verdict, rows, groups in verdict_counts(result) if rows),
    ]
    shown = {"group": "5.0f"} | _PLACE | {"mean2F": "9.1f", "pvalue": "9.2g", "verdict": "7.7s", "injection": "9.40s"}
    if not np.array(result.groups["injection"][:SHOWN]).astype(bool).any():
        del shown["injection"]
    return "\n".join(lines + _listed(result.groups, shown))
