"""A table of candidates, with each row's parameters in LALSuite's units."""

import csv
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table, vstack
from msgspec.structs import replace
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.first_search import FirstSearch
from cw_dnn.data.records import DOPPLER, ORBIT, TRANSIENT, Doppler, records
from cw_dnn.data.targets import Range, periapsis_gps
from cw_dnn.io.lal.parse import parse_alpha, parse_delta, parse_times
from cw_dnn.io.text import read_text
from cw_dnn.io.toplists.columns import NEEDED, meanings, numbers, scale_of, unit_of
from cw_dnn.io.toplists.programs import of_fits, of_text, with_setup
from cw_dnn.io.toplists.text import read_sections, read_table

MOST_BYTES, MOST_COLUMNS = 2**30, 900  # FITS has room for 999, with ours
_PARSERS: dict[str, Callable[[str], Range]] = {"alpha": parse_alpha, "delta": parse_delta, "ref_time": parse_times}
_MOST_RAD = {"alpha": 3 * math.pi, "delta": math.pi / 2 + 2e-3}


@dataclass(frozen=True, eq=False)
class Toplist:
    table: Table  # as it was given
    first: FirstSearch
    sources: Doppler  # NaN where a row cannot be read
    ref_time_gps: NDArray[np.float64]  # of each row
    loudness: NDArray[np.float64]
    unmodelled: NDArray[np.bool_]  # the rows that have a third spin-down or a transient's window


def _from_fits(path: Path) -> tuple[Table, FirstSearch]:
    """All of a search's toplists are taken. cw_dnn's `mean2F_toplist` only repeats another."""
    try:
        with fits.open(path, memmap=False) as hdus:
            header = hdus[0].header
            first, tables = of_fits(header, path), [hdu for hdu in hdus[1:] if hasattr(hdu, "columns")]
            names = str(header.get("STATS", header.get("TOPLISTS", ""))).split(",")
            chosen = [hdus[f"{name}_toplist"] for name in names if name]
            chosen = chosen or [hdu for hdu in tables if meanings(hdu.columns.names).keys() >= set(NEEDED)][:1]
            parts = [Table.read(hdu, mask_invalid=False, unit_parse_strict="silent") for hdu in chosen]
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"`candidates`: {path} is truncated, or holds no toplist ({error}). Check it.") from error
    if not parts:
        raise InputError(f"`candidates`: {path} has no table with freq, alpha and delta. Choose another file.")
    if len(parts) == 1:
        return parts[0], first
    table = vstack(parts, metadata_conflicts="silent")
    table["toplist"] = np.repeat(names, list(map(len, parts)))
    return table, first


def _read(path: Path) -> tuple[Table, FirstSearch, NDArray[np.bool_] | bool]:
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"`candidates`: {path} is over {MOST_BYTES // 2**20} MB. Split it by frequency.")
    with suppress(OSError):  # which `read_text` explains
        with path.open("rb") as file:
            start = file.read(9)
        if start == b"SIMPLE  =":
            return *_from_fits(path), False
    text = read_text(path, "`candidates`")
    if not any(line.strip()[:1] not in "#%" for line in text[:1_000_000].splitlines()):
        raise InputError(f"`candidates`: {path} holds no candidates. Give a toplist with at least one row.")
    try:
        table, above, misaligned = read_sections(text) or read_table(text)
    except csv.Error as error:
        raise InputError(
            f"`candidates`: {path} has a stray quote, or a very long cell ({error}). Correct it."
        ) from error
    return table, of_text(above, path), misaligned


def _values(table: Table, name: str, heading: str) -> NDArray[np.float64]:
    """Angles may also be sexagesimal, and times may be dates, as LAL reads them."""
    column = table[heading]
    if column.ndim > 1:
        raise InputError(f"`candidates`: each row of the column '{heading}' holds several values. Give one.")
    values = numbers(column) * scale_of(name, heading, unit_of(heading) or str(column.unit or ""))
    if name in _MOST_RAD and 2 * (np.abs(values) > _MOST_RAD[name]).sum() > np.isfinite(values).sum() / 5:
        raise InputError(
            f"`candidates`: the column '{heading}' reaches {np.nanmax(np.abs(values)):g}, which is not in radians. "
            f"If it is in degrees, name it '{name} (deg)'."
        )
    for row in np.flatnonzero(np.isnan(values)) if name in _PARSERS and column.dtype.kind in "SU" else ():
        with suppress(InputError):
            values[row] = _PARSERS[name](str(column[row]))[0]
    return np.where(np.isfinite(values) & (np.abs(values) <= _MOST_RAD.get(name, np.inf)), values, np.nan)


def _ref_times(values: dict[str, NDArray], first: FirstSearch, given_gps: float | None) -> NDArray[np.float64]:
    recorded = values.get("ref_time", np.full(len(values["freq"]), first.ref_time_gps or np.nan))
    if given_gps is None and np.isnan(recorded).all():
        default = " By default, that program's is the middle of its segments." * ("GCT" in first.program)
        raise InputError(
            f"`candidates` records no reference time. Give `ref_time`, the GPS time of its frequencies.{default}"
        )
    if given_gps is not None and (differs := np.abs(recorded - given_gps) > 1e-3).any():
        raise InputError(
            f"`ref_time` is {given_gps:.15g}, but `candidates` records {recorded[differs][0]:.15g}. Leave it out."
        )
    return np.where(np.isnan(recorded), given_gps or np.nan, recorded)


def _sources(values: dict[str, NDArray], first: FirstSearch) -> Doppler:
    """Weave leaves out the column of a spin-down that it does not search."""
    count = len(values["freq"])
    spins = {name: np.full(count, first.ranges.get(name, (0.0,))[0]) for name in ("f1dot", "f2dot")} | values
    names = [*DOPPLER, *["f2dot"] * bool(np.nan_to_num(spins["f2dot"]).any() or any(first.ranges.get("f2dot", ())))]
    if not np.nan_to_num(values.get("orbitasini", 0)).any():
        return records(**{name: spins[name] for name in names})
    orbit = {"orbitEcc": np.zeros(count), "orbitArgp": np.zeros(count)} | spins
    if "orbitPeriod" not in orbit or not {"orbitTasc", "orbitTp"} & orbit.keys():
        raise InputError("`candidates` has orbitasini. Give it orbitPeriod too, and orbitTasc or orbitTp.")
    if "orbitTasc" not in orbit:
        orbit["orbitTasc"] = orbit["orbitTp"] - periapsis_gps(orbit | {"orbitTasc": 0.0})
    return records(**{name: orbit[name] for name in (*names, *ORBIT)})


def read_toplist(candidates: Path | Table, ref_time_gps: float | None, setup_file: Path | None) -> Toplist:
    table, first, misaligned = _read(candidates) if isinstance(candidates, Path) else (candidates, FirstSearch(), False)
    if not len(table):
        raise InputError("`candidates` holds no candidates. Give a toplist with at least one row.")
    if len(table.columns) > MOST_COLUMNS:
        raise InputError(f"`candidates` has {len(table.columns)} columns, and the limit is {MOST_COLUMNS}. Drop some.")
    headings = meanings(table.colnames)
    if missing := [name for name in NEEDED if name not in headings]:
        raise InputError(f"`candidates` has no column {missing[0]}. Its columns are {', '.join(table.colnames)}.")
    first = with_setup(first, setup_file) if setup_file else first
    values = {name: _values(table, name, heading) for name, heading in headings.items()}
    values["freq"][misaligned] = np.nan
    ref_times_gps = _ref_times(values, first, ref_time_gps)
    ref_times_gps[~((ref_times_gps > 0) & (ref_times_gps < 2**31))] = np.nan
    if np.isnan(ref_times_gps).all():
        raise InputError("`candidates`: its reference time is not in GPS seconds. Correct it.")
    unmodelled = np.zeros(len(table), bool)
    for name in values.keys() & {"f3dot", TRANSIENT[1]}:
        unmodelled |= np.nan_to_num(values[name]) != 0
    return Toplist(
        table,
        replace(first, ref_time_gps=float(ref_times_gps[np.isfinite(ref_times_gps)][0])),
        _sources(values, first),
        ref_times_gps,
        np.nan_to_num(values.get("loudness", -np.arange(len(table), dtype=float))),
        unmodelled,
    )
