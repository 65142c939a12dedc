"""Joining the results of searches of different frequencies."""

from collections.abc import Sequence
from itertools import pairwise
from os import PathLike

import numpy as np
from astropy.table import Table

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import PARAMETERS
from cw_dnn.data.region import Band
from cw_dnn.data.targets import Range
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.fits import Header
from cw_dnn.registry import statistics
from cw_dnn.search.parts import TOPLIST, TOUCHING_HZ, joined
from cw_dnn.search.result import SearchResult
from cw_dnn.search.tables import as_result
from cw_dnn.search.tracks import SHOWN

_MUST_MATCH = {
    "reference times": ["DATE-OBS GPS"],
    "data": ["NSFTS", "SFT TIMEBASE", "START GPS", "END GPS", "SFT TIMES", *(f"DETECT{i}" for i in range(1, 5))],
    "injections": ["INJECTIONS"],
    "statistics": ["STATS"],
    "targets": ["AGE", "BRAKING INDEX", "PAR FILE", "NARROW BAND", "TRANSIENT WINDOW"],
    "options": ["FALSE ALARM", "TOPLIMIT", "CONFIDENCE", "DISTANCE", "KNOWN LINES"],
    "releases": ["CW_DNN VERSION"],
}


def _range_keys(header: Header, varying: bool) -> list[str]:
    """Return the keys for the ends of the ranges that change from band to band, or for the others."""
    changing = ["freq", *["f1dot", "f2dot"] * ("AGE" in header)]
    names = [name for name in PARAMETERS if (name in changing) == varying]
    return [f"SEMIPARAM {end}{name.upper()}" for name in names for end in ("MIN", "MAX")]


def _identity_keys(result: SearchResult, varying: bool) -> list[str]:
    """Return the header's keys for the statistics whose weights change with frequency, or for the others."""
    changing = [name for name, kind in statistics().items() if kind.networks and not kind.networks[0].shipped]
    return [name.upper() for name in result.statistics if (name in changing) == varying]


def _require_alike(files: list[tuple[str, SearchResult]]) -> None:
    must_match = _MUST_MATCH | {
        "regions": _range_keys(files[0][1].header, False),
        "weights or settings": ["WEIGHTS", *_identity_keys(files[0][1], False)],
    }
    by_bins: dict[object, tuple[str, Header]] = {}  # SFTs that are split by frequency differ in their checksums
    for path, result in files:
        earlier = by_bins.setdefault(result.header.get("SFT BINS"), (path, result.header))
        checks = [(what, key, files[0][0], files[0][1].header) for what, keys in must_match.items() for key in keys]
        for what, key, other, header in [*checks, ("data", "SFT CHECKSUMS", *earlier)]:
            if result.header.get(key) != header.get(key):
                raise InputError(
                    f"{other} and {path} have different {what}: {key} is {header.get(key)} and "
                    f"{result.header.get(key)}. Join only the parts of one search."
                )


def _require_apart(files: list[tuple[str, SearchResult]]) -> None:
    bands = sorted(
        (low, high, path) for path, each in files for low, high in each.bands.iterrows("freq_min", "freq_max")
    )
    for (low, high, path), (next_low, _, other) in pairwise(bands):
        if next_low < high - TOUCHING_HZ or next_low == low:
            raise InputError(f"{path} and {other} overlap at {next_low:.10g} Hz. Give each band once.")


def _rows(table: Table) -> np.ndarray:
    table = table.filled(np.nan) if table.has_masked_columns else table.copy()
    table.convert_bytestring_to_unicode()
    return table.as_array()


def _part(result: SearchResult) -> Arrays:
    toplists = {name + TOPLIST: result.toplists[name] for name in result.statistics}
    return {name: _rows(table) for name, table in ({"BANDS": result.bands} | toplists | result.extras).items()}


def missing_bands(result: SearchResult, within: Range | None = None) -> list[Band]:
    """Return the frequencies that a result lacks, within a range or else between its own ends."""
    lows = result.bands["freq_min"].tolist()
    highs = result.bands["freq_max"].tolist()
    first, last = within or (lows[0], highs[-1])
    gaps = (Band(max(low, first), min(high, last)) for low, high in zip([first, *highs], [*lows, last], strict=True))
    return [gap for gap in gaps if gap.high_hz - gap.low_hz > TOUCHING_HZ]


def concat(paths: Sequence[str | PathLike[str]]) -> SearchResult:
    """Return what one search of all these files' bands would have given."""
    files = [(str(path), SearchResult.read(path)) for path in paths]
    _require_alike(files)
    _require_apart(files)
    headers = [result.header for _, result in files]
    header = dict(headers[0])
    whole = joined([_part(result) for _, result in files], int(headers[0]["TOPLIMIT"]))
    if "TRACKS" in whole:
        top, tracks = whole[files[0][1].statistics[0] + TOPLIST][:SHOWN], whole["TRACKS"]
        tracks = tracks[np.isin(tracks["freq"], top["freq"])]
        whole["TRACKS"] = tracks[np.argsort(-tracks["score"], kind="stable")]
        whole["THRESHOLDS"] = np.sort(whole["THRESHOLDS"], order="freq_min")
    for key in _identity_keys(files[0][1], True):
        header[key] = " ".join(sorted({word for each in headers for word in str(each[key]).split()}))
    header |= {key: sum(float(each[key]) for each in headers) for key in ("CPU TOTAL", "WALL TOTAL")}
    header["SFTS LEFT OUT"] = max(int(each["SFTS LEFT OUT"]) for each in headers)
    for key in _range_keys(header, True):
        header[key] = (min if " MIN" in key else max)(float(each[key]) for each in headers)
    return as_result(header, whole)
