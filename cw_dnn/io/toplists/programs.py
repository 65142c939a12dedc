"""What each program records of its search."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from msgspec.structs import replace

from cw_dnn.data.errors import InputError
from cw_dnn.data.first_search import FirstSearch
from cw_dnn.data.records import PARAMETERS
from cw_dnn.data.region import BAND_HZ, Region
from cw_dnn.data.targets import Range
from cw_dnn.io.segments import read_segments
from cw_dnn.io.toplists.columns import number

_GRID = {"freq": "Freq", "alpha": "Alpha", "delta": "Delta", "f1dot": "f1dot", "f2dot": "f2dot"}
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"


def _beside(name: str, toplist: Path) -> Iterator[Path]:
    """Yield the places where a file that a search named may be now."""
    places = toplist.parent / name, toplist.parent / Path(name).name, Path(name)
    return (path for path in places if name and path.is_file())


def _from_header(header: Mapping[str, Any], program: str) -> FirstSearch:
    ends = {name: [header.get(f"SEMIPARAM {end}{name.upper()}") for end in ("MIN", "MAX")] for name in PARAMETERS}
    return FirstSearch(
        program,
        float(header["DATE-OBS GPS"]) if "DATE-OBS GPS" in header else None,
        tuple(header[key] for key in (f"DETECT{i}" for i in range(1, 10)) if key in header),
        sfts=header.get("NSFTS"),
        ranges={name: (low, high) for name, (low, high) in ends.items() if low is not None and high is not None},
    )


def _weave_segments(path: Path, first: FirstSearch) -> tuple[Range, ...]:
    try:
        with fits.open(path) as hdus:
            ref_time_gps, rows = float(hdus[0].header["DATE-OBS GPS"]), hdus["segments"].data
            segments = tuple(
                zip(rows["start_s"].astype(float).tolist(), rows["end_s"].astype(float).tolist(), strict=True)
            )
    except (OSError, KeyError) as error:
        raise InputError(f"`setup_file`: {path} is not a file from lalpulsar_WeaveSetup. Check the name.") from error
    if (first.ref_time_gps or ref_time_gps, first.segments or len(segments)) != (ref_time_gps, len(segments)):
        raise InputError(
            f"`setup_file`: {path} has other segments or another reference time than `candidates`. "
            "Give the file that the search used."
        )
    return segments


def with_segments(first: FirstSearch, segments: tuple[Range, ...]) -> FirstSearch:
    return replace(first, times_gps=segments, coherence_s=float(np.median(np.ptp(segments, axis=1))))


def with_setup(first: FirstSearch, path: Path) -> FirstSearch:
    first = with_segments(first, _weave_segments(path, first))
    return replace(first, ref_time_gps=float(fits.getval(path, "DATE-OBS GPS")))


def _weave(header: Mapping[str, Any], path: Path) -> FirstSearch:
    first = _from_header(header, "Weave")
    given = {key.removeprefix("PROGARG "): str(value).strip('"') for key, value in header.items()}
    sky = {name: [number(end) for end in given.get(name.upper(), "").split(",")] for name in ("alpha", "delta")}
    usual = {"alpha": Region().alpha_rad, "delta": Region().delta_rad, "f1dot": (0.0, 0.0)} if "FREQ" in given else {}
    ranges = usual | first.ranges | {name: (ends[0], ends[-1]) for name, ends in sky.items() if np.isfinite(ends).all()}
    mismatch = np.nansum([number(given.get(f"{kind}-MAX-MISMATCH", "")) for kind in ("SEMI", "COH")])
    first = replace(first, ranges=ranges, segments=header["SEGMENTS"], mismatch=float(mismatch))
    for setup in _beside(given.get("SETUP-FILE", ""), path):
        with suppress(InputError):  # a later search may have reused the name
            return with_setup(first, setup)
    return first


def _own(header: Mapping[str, Any]) -> FirstSearch:
    if target := next((key for key in ("PAR FILE", "TRANSIENT WINDOW") if key in header), None):
        kind = "a timing solution" if target == "PAR FILE" else "transients"
        raise InputError(f"`candidates` is from a search for {kind}, which is already coherent and has no follow-up.")
    first = _from_header(header, "cw_dnn")
    start_gps, end_gps = float(header["START GPS"]), float(header["END GPS"])
    stopped = re.search(r"coherence (\S+) s", str(header.get("CASCADE", "")))
    low_hz, high_hz = first.ranges["freq"]
    return replace(
        first,
        times_gps=((start_gps, end_gps),),
        coherence_s=float(stopped[1]) if stopped else end_gps - start_gps,
        ranges=first.ranges | {"freq": (low_hz, min(high_hz, low_hz + BAND_HZ))},
    )


def of_fits(header: Mapping[str, Any], path: Path) -> FirstSearch:
    if "CWDNN FORMAT" in header:
        return _own(header)
    if "SEGMENTS" in header:
        return _weave(header, path)
    return replace(_from_header(header, FirstSearch().program), ranges={})


def _options(text: str) -> Callable[[str], str]:
    """Return what looks up an option's value in a recorded command line."""

    def value(name: str) -> str:
        words = re.sub(r"'?\n%% argv\[\d+\]: '", " ", text)
        given = re.search(rf"--{name}[= ](?:\"([^\"]*)\"|([^\s']+))", words)
        return (given[1] or given[2] or "") if given else ""

    return value


def _grid(option: Callable[[str], str]) -> tuple[dict[str, Range], dict[str, float]]:
    """Return the ranges and steps of the parameters that were given as a start, a band and a step."""
    ranges, steps = {}, {}
    for name, key in _GRID.items():
        start, band, step = (number(option(each)) for each in (key, f"{key}Band", f"d{key}"))
        if np.isfinite(start):
            ranges[name] = tuple(sorted([start, start + np.nan_to_num(band).item()]))
        if step > 0:
            steps[name] = step
    corners = [number(each) for each in re.findall(_NUMBER, option("skyRegion"))]
    if corners and len(corners) % 2 == 0:
        ranges |= {"alpha": (min(corners[::2]), max(corners[::2])), "delta": (min(corners[1::2]), max(corners[1::2]))}
    elif option("skyRegion") or option("gridFile") or option("skyGridFile"):
        ranges = {name: ends for name, ends in ranges.items() if name not in ("alpha", "delta")}
    return ranges, steps  # type: ignore[return-value]


def _noted(text: str, label: str) -> float | None:
    noted = re.search(rf"{label}\s*[=:,;\t]+\s*(\d{{9,10}}(?:\.\d*)?|\d+(?= s))", text, re.I)
    return float(noted[1]) if noted else None


def _f_statistic(text: str) -> FirstSearch:
    option = _options(text)
    if number(option("orbitasini")) > 0:
        raise InputError(
            "`candidates`: ComputeFstatistic_v2 searched an orbit, which its toplist leaves out. Give a table that has "
            "the columns orbitasini, orbitPeriod and orbitTp too."
        )
    ranges, steps = _grid(option)
    spins = re.findall(rf"({_NUMBER}):({_NUMBER})", text.partition("fkdot = [")[2].partition("]")[0])
    ranges |= {
        name: (float(low), float(high)) for name, (low, high) in zip(("freq", "f1dot", "f2dot"), spins, strict=False)
    }
    start_gps, span_s = _noted(text, "GPS starttime"), _noted(text, "Total time spanned")
    return FirstSearch(
        "ComputeFstatistic_v2",
        _noted(text, "Pulsar-params refTime"),
        tuple(re.findall(r"([A-Z]\d):\d", text.partition("Loaded SFTs: [")[2].partition("]")[0])),
        ((start_gps, start_gps + span_s),) if start_gps and span_s else (),
        span_s,
        mismatch=np.nan_to_num(number(option("metricMismatch"))).item(),
        ranges=ranges,
        steps=steps,
    )


def _gct(text: str, path: Path) -> FirstSearch:
    """It records only its command line. Its fine grid is finer than its steps in spin-down."""
    option = _options(text)
    ranges, steps = _grid(option)
    ref_time_gps, coherence_s = (np.nan_to_num(number(option(name))).item() or None for name in ("refTime", "tStack"))
    steps = {name: step for name, step in steps.items() if "dot" not in name}
    first = FirstSearch("HierarchSearchGCT", ref_time_gps, coherence_s=coherence_s, ranges=ranges, steps=steps)
    for segments in _beside(option("segmentList"), path):
        with suppress(InputError):
            return with_segments(first, tuple(map(tuple, read_segments(segments, "", merged=False).tolist())))
    return first


def of_text(above: str, path: Path) -> FirstSearch:
    """`above` is what stands above the table."""
    if "HierarchSearchGCT" in above:
        return _gct(above, path)
    if "Pulsar-params refTime" in above:
        return _f_statistic(above)
    return FirstSearch(ref_time_gps=_noted(above, r"(?:ref(?:erence)?[_ -]?time|tref)(?: \(GPS\))?"))
