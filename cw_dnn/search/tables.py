"""From the outcomes of bands to parts of a result, and from the whole to its tables."""

from collections.abc import Iterable

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.core.candidates import LOUD_ODDS
from cw_dnn.core.region import Band
from cw_dnn.search.cleaning import Doubt
from cw_dnn.search.doublefft import COLUMNS
from cw_dnn.search.parts import TOPLIST, records
from cw_dnn.search.scan import BandOutcome
from cw_dnn.search.scorer import Scorer, Setup
from cw_dnn.search.status import Status
from cw_dnn.store.checkpoint import Arrays
from cw_dnn.store.handover import WEAVE_KEYS, weave_toplist
from cw_dnn.store.results import Header, SearchResult

_SOURCE = "freq", "alpha", "delta", "f1dot"
_UNITS = {
    **dict.fromkeys(["freq", "freq_min", "freq_max", "seen"], "Hz"),
    **dict.fromkeys(["alpha", "delta", "psi", "phi0"], "rad"),
    "f1dot": "Hz/s",
    "coherence": "s",
    **COLUMNS,
}
_STATUS_TEXT = f"U{max(map(len, Status))}"
_MOST_UNEXPLAINED = 4  # of each kind, in one band


def toplist_rows(name: str, scorer: Scorer, found: NDArray) -> NDArray:
    """Locate the candidates of many bands at once. Each row keeps its band's low edge until the p-values are known."""
    extra = list(COLUMNS) if name == "doublefft" else []
    located = np.empty((0, 4 + len(extra)))
    if len(found):
        located = scorer.locate(found["coordinates"], [Band(*edges) for edges in found["band"].tolist()])
    return records(
        **dict(zip(_SOURCE, located.T, strict=False)),
        **{name: found["score"], "pvalue": found["pvalue"]},
        **dict(zip(extra, located.T[4:], strict=True)),
        freq_min=found["band"][:, 0],
    )


def _found(name: str, outcome: BandOutcome, pvalue: NDArray, count: int) -> NDArray:
    width = 4 + len(COLUMNS) if name == "doublefft" else 5
    score, coordinates = (
        outcome.scores.score[:count].astype(float),
        outcome.scores.coordinates[:count, :width].astype(float),
    )
    band = np.tile(outcome.band, (count, 1))
    return records(score=score, pvalue=pvalue[:count], band=band, coordinates=coordinates.reshape(count, width))


def _edges(setup: Setup, found: NDArray) -> NDArray:
    """Return what tells whether the cascade found one source in two bands."""
    source = found["coordinates"].T
    return records(
        freq_min=found["band"][:, 0],
        freq=source[0],
        cascade=found["score"],
        pvalue=found["pvalue"],
        seen=setup.motion.mean_hz(found["coordinates"]),
        twoF=source[4],
        copy=np.zeros(len(found), bool),
    )


def _unexplained(outcomes: Iterable[BandOutcome], status: Status) -> NDArray:
    """List what is loud in a band, and neither a candidate nor shown to be instrumental."""
    rows: dict[bytes, Doubt] = {}
    for outcome in outcomes:
        found = list(outcome.doubts[:_MOST_UNEXPLAINED])
        accepted = [fit for fit in outcome.scores.loud if fit.odds >= LOUD_ODDS and status is not Status.OK]
        accepted = sorted(accepted, key=lambda fit: -fit.odds)[:_MOST_UNEXPLAINED]
        found += [Doubt(status, slice(0, 0), fit.source) for fit in accepted]
        rows |= {doubt.source.tobytes(): doubt for doubt in found}
    sources = np.reshape([doubt.source for doubt in rows.values()], (-1, 4))
    return records(
        freq_min=np.full(len(rows), outcome.band.low_hz),
        reason=np.array([doubt.status.removeprefix("vetoed: ") for doubt in rows.values()], _STATUS_TEXT),
        **dict(zip(_SOURCE, sources.T, strict=True)),
        coherence=np.array([doubt.coherence_s for doubt in rows.values()], float),
    )


def band_part(
    setup: Setup, outcomes: dict[str, tuple[BandOutcome, NDArray]], status: Status, limits: dict[str, float]
) -> Arrays:
    """Put each statistic's outcome and p-values side by side. Only a band that is ok gives candidates,
    and they are yet to be turned into `toplist_rows`.
    """
    timestamps, first, searched = setup.timestamps, next(iter(outcomes.values()))[0], status.searched
    cleaned = [each.cleaned for each, _ in outcomes.values() if each.cleaned and searched]
    used, sqrt_sn = np.zeros(len(timestamps), bool), np.full(len(timestamps), np.nan)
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
    part = {"UNEXPLAINED": _unexplained((each for each, _ in outcomes.values()), status)}
    for name, (outcome, pvalue) in outcomes.items():
        row[name] = outcome.scores.loudest if searched else np.nan
        row[f"{name}_pvalue"] = pvalue.min(initial=1) if searched else np.nan
        row[f"{name}_detected"] = False
        part[name + TOPLIST] = _found(name, outcome, pvalue, len(pvalue) * (status is Status.OK))
        if name == "cascade":
            part["EDGES"] = _edges(setup, part[name + TOPLIST])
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
    tables = {key: Table(rows, units={n: _UNITS.get(n) for n in rows.dtype.names or ()}) for key, rows in whole.items()}
    toplists = {name: tables.pop(name + TOPLIST) for name in names}
    if source := next((name for name in ("mean2F", "cascade") if name in toplists), None):
        toplists["mean2F"], header = weave_toplist(toplists[source]), header | WEAVE_KEYS
    if "SFTS" in whole:
        header = header | {"SFTS LEFT OUT": int(whole["SFTS"]["left_out"].sum())}
    return SearchResult(header, tables.pop("BANDS"), toplists, tables)
