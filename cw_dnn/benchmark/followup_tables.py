"""The tables of the studies of the follow-up."""

from collections.abc import Callable
from typing import Any

from cw_dnn.benchmark.markdown import Records, Rows, Tabulated, counted, rate_cells, rounded, rows_of, with_error
from cw_dnn.data.records import DOPPLER
from cw_dnn.signal.amplitudes import AMPLITUDES

Record = dict[str, Any]


def _tabulated(kind: str, title: str, note: str, cells: Callable[[Record], dict[str, str]]) -> Tabulated:
    def rows(records: Records) -> Rows:
        return (
            {"Data": r["data"], "Effort": f"{r['effort']:g}", **cells(r)} for r in rows_of(records, f"follow-up{kind}")
        )

    return Tabulated("followup", title, note, rows)


def _sources(r: Record) -> dict[str, str]:
    return {
        "Squared SNR": "{:.0f} to {:.0f}".format(*r["snr2"]),
        "In the toplist, % (sources)": counted(r["reached"]),
        "Recovered, % (of those)": counted(r.get("recovered")),
        "With a further `signal`, % (bands)": counted(r["spurious"]),
        "With an `unclear`, %": with_error(r["unclear"]),
    }


def _intervals(records: Records) -> Rows:
    for r in rows_of(records, "follow-up"):
        for kind in (kind for kind in ("error", "samples") if f"freq by {kind}" in r):
            cells = {name: with_error(r.get(f"{name} by {kind}"), digits=0) for name in (*DOPPLER, *AMPLITUDES)}
            yield {"Data": r["data"], "From the": kind, "Sources": str(r[f"freq by {kind}"]["count"]), **cells}


def _noise(r: Record) -> dict[str, str]:
    cost = {"Rows": f"{r['rows']:,}", "Groups": f"{r['groups']:,}", "CPU s": rounded(r["cpu_s"])}
    return cost | {"Rows called `noise`, %": with_error(r["noise"], digits=2)} | rate_cells(r, "0.5", "0.1", "0.01")


def _lines(r: Record) -> dict[str, str]:
    return {
        "In the toplist, % (lines)": counted(r["reached"]),
        "Its loudest row is `line`, % (of those)": counted(r.get("line")),
        "Its raised rows that are, % (rows)": counted(r.get("rows")),
        "With a `signal`, %": with_error(r["signal"]),
    }


def _rival(r: Record) -> dict[str, str]:
    return {
        "Candidates": str(r["candidates"]),
        "PyFstat recovers": str(r["recovered"]),
        "We recover": str(r["our_recovered"]),
        "Its CPU s for each": rounded(r["cpu_s"]),
        "Ours for the toplist": f"{rounded(r['our_cpu_s'])} ({r['our_rows']:,} rows, {r['our_signals']} sources)",
        "Times less, by row": rounded(r["cpu_s"] * r["our_rows"] / r["our_cpu_s"]),
        "By source": rounded(r["cpu_s"] * r["our_signals"] / r["our_cpu_s"]),
    }


def _memory(r: Record) -> dict[str, str]:
    return {
        "Rows": f"{r['rows']:,}",
        "Groups": f"{r['groups']:,}",
        "CPU s": rounded(r["cpu_s"]),
        "Memory, MB": rounded(r["memory_mb"]),
    }


TABLES = [
    _tabulated(
        "",
        "Sources",
        "A source is recovered if its loudest row is a `signal`, with 0.95 of LAL's 2F at the truth.",
        _sources,
    ),
    Tabulated(
        "followup",
        "Intervals",
        "The % of the sources that a 90% interval holds: 1.645 errors either side, or the middle of the samples.",
        _intervals,
    ),
    _tabulated(
        "-noise", "Noise, and speed", "The share of 50 mHz bands whose least p-value is within each rate.", _noise
    ),
    _tabulated("-lines", "Lines", "A row is raised if it stands 7 standard deviations above noise.", _lines),
    _tabulated("-rival", "Beside PyFstat's MCMC", "Timed in the same run, and judged by LAL's 2F.", _rival),
    _tabulated("-memory", "A long toplist", "`cwdnn_FollowUp` on one thread, with ten sources in the band.", _memory),
]
