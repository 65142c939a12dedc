"""From the outcomes of bands to parts of a result, and from the whole to its tables."""

import itertools
from collections import defaultdict

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.band.statistic import Outcome, Scan
from cw_dnn.band.status import Doubt, Status
from cw_dnn.data.records import TRANSIENT, columns_of, doppler_of, records, unlocated, with_parameters
from cw_dnn.engine.errors import unconstrained
from cw_dnn.engine.odds import LOUD_ODDS
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.fits import Header
from cw_dnn.io.handover import TWO_F, WEAVE_KEYS, weave_toplist
from cw_dnn.registry import statistics
from cw_dnn.report.limits import at_distance
from cw_dnn.search.parts import EDGES, TOPLIST
from cw_dnn.search.result import SearchResult

UNITS = {
    **dict.fromkeys(["freq", "freq_min", "freq_max", "seen"], "Hz"),
    **dict.fromkeys(["alpha", "delta", "psi", "phi0"], "rad"),
    "f1dot": "Hz/s",
    "f2dot": "Hz/s2",
    "orbitArgp": "rad",
    **dict.fromkeys(["coherence", "orbitasini", "orbitPeriod", "orbitTasc", *TRANSIENT], "s"),
}
UNITS |= {f"{name}_error": unit for name, unit in UNITS.items()}
_GIVEN = "orbitEcc", "orbitArgp"  # which are never searched
_STATUS_TEXT = f"U{max(map(len, Status))}"
_MOST_UNEXPLAINED = 4  # of each kind, in one band


def _unexplained(outcomes: dict[Scan, Outcome], status: Status) -> NDArray:
    """List what is loud in a band, and neither a candidate nor shown to be instrumental."""
    rows: dict[bytes, Doubt] = {}
    for scan, outcome in outcomes.items():
        found = list(outcome.doubts[:_MOST_UNEXPLAINED])
        if scan.statistic.fits_sources and status is not Status.OK:
            loud = outcome.candidates[outcome.candidates["score"] >= LOUD_ODDS][:_MOST_UNEXPLAINED]
            found += [Doubt(status, slice(0, 0), doppler_of(loud[[index]])) for index in range(len(loud))]
        rows |= {doubt.source.tobytes(): doubt for doubt in found}
    sources = [unlocated([]), *(doubt.source for doubt in rows.values())]
    return records(
        freq_min=np.full(len(rows), outcome.band.low_hz),
        reason=np.array([doubt.status.removeprefix("vetoed: ") for doubt in rows.values()], _STATUS_TEXT),
        **columns_of(np.concatenate([with_parameters(each, scan.setup.region.parameters) for each in sources])),
        coherence=np.array([doubt.coherence_s for doubt in rows.values()], float),
    )


def _candidate_tables(scan: Scan, outcome: Outcome, pvalue: NDArray) -> tuple[NDArray, NDArray]:
    """Return the first candidates as rows of a toplist, and as what tells whether the next band found the same."""
    found, statistic = outcome.candidates[: len(pvalue)], scan.statistic
    fields = defaultdict(lambda: np.full(len(found), np.nan), columns_of(found))
    scored = {statistic.name: fields["score"].astype(float), "pvalue": pvalue}
    low = np.full(len(found), outcome.band.low_hz)
    parameters = scan.setup.region.parameters
    errors = [f"{name}_error" for name in parameters if statistic.fits_sources and name not in _GIVEN]
    sources = with_parameters(found, parameters)
    further = {name: fields[name] for name in (*statistic.columns, *errors)}
    toplist = records(
        **columns_of(sources), **scored, **further, **unconstrained(scan.setup.region, sources, further), freq_min=low
    )
    seen_hz = scan.setup.model.mean_hz(sources)
    copy = np.zeros(len(found), bool)
    return toplist, records(freq_min=low, freq=found["freq"], **scored, seen=seen_hz, twoF=fields["twoF"], copy=copy)


def band_part(outcomes: dict[Scan, Outcome], status: Status, limits: dict[str, float]) -> Arrays:
    """Put each statistic's outcome side by side. Only a band that is ok gives candidates."""
    (scan, first), searched = next(iter(outcomes.items())), status.searched
    timestamps = scan.setup.timestamps
    cleaned = [each.data for each in outcomes.values() if each.data and searched]
    used = np.zeros(len(timestamps), bool)
    sqrt_sn = np.full(len(timestamps), np.nan)
    if cleaned:
        used = np.all([each.white.usable for each in cleaned], 0)
        sqrt_sn[used] = cleaned[0].white.sqrt_sn(first.band)[used]
    row = {
        "freq_min": first.band.low_hz,
        "freq_max": first.band.high_hz,
        "status": np.array(status.value, _STATUS_TEXT),
        "sfts": np.int32(used.sum()),
        "sqrt_sn": np.nanmean(sqrt_sn**-2.0) ** -0.5 if used.any() else np.nan,
        "lines": np.int32(max((each.lines for each in cleaned), default=0)),
    }
    part = {"UNEXPLAINED": _unexplained(outcomes, status)}
    edge_tables = (f"{EDGES}{i or ''}" for i in itertools.count())
    for scan, outcome in outcomes.items():
        name, pvalue = scan.statistic.name, scan.own_pvalues(outcome)
        row[name] = outcome.loudest if searched else np.nan
        row[f"{name}_pvalue"] = pvalue.min(initial=1) if searched else np.nan
        row[f"{name}_detected"] = False
        part[name + TOPLIST], edges = _candidate_tables(scan, outcome, pvalue if status is Status.OK else pvalue[:0])
        if scan.statistic.fits_sources:
            part[next(edge_tables)] = edges
    part["BANDS"] = records(**{name: np.array(value)[None] for name, value in (row | limits).items()})
    part["SFTS"] = records(
        detector=np.array(timestamps.detectors)[timestamps.detector_index],
        start_gps=timestamps.start_ns / 1e9,
        sqrt_sn=sqrt_sn,
        bands=used.astype(np.int32),
        left_out=~used & searched,
    )
    return part


def as_result(header: Header, whole: Arrays) -> SearchResult:
    """Flag the detections, and add the table that Weave's programs read."""
    names, bands = str(header["STATS"]).split(","), whole["BANDS"]
    for name in names:
        bands[f"{name}_detected"] = (bands[f"{name}_pvalue"] <= header["FALSE ALARM"]) & (bands["status"] == Status.OK)
    units = UNITS | {column: unit for kind in statistics().values() for column, unit in kind.columns.items()}
    tables = {key: Table(rows, units={n: units.get(n) for n in rows.dtype.names or ()}) for key, rows in whole.items()}
    toplists = {name: tables.pop(name + TOPLIST) for name in names}
    if with_two_f := [toplist for toplist in toplists.values() if TWO_F in toplist.colnames]:
        toplists[TWO_F] = weave_toplist(toplists.get(TWO_F, with_two_f[0]))
        header = header | WEAVE_KEYS
    if "SFTS" in whole:
        header = header | {"SFTS LEFT OUT": int(whole["SFTS"]["left_out"].sum())}
    result = SearchResult(header, tables.pop("BANDS"), toplists, tables)
    return at_distance(result) if "CONFIDENCE" in header else result
