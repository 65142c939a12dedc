"""The tables of the studies of remnants, binaries and transients."""

from collections.abc import Callable
from typing import Any

from cw_dnn.benchmark.markdown import Records, Rows, Tabulated, counted, rate_cells, rounded, rows_of, with_error
from cw_dnn.benchmark.tables import limit_cells

Record = dict[str, Any]


def _tabulated(section: str, title: str, note: str, cells: Callable[[Record], dict[str, str]]) -> Tabulated:
    def rows(records: Records) -> Rows:
        for r in rows_of(records, section, "target", "effort"):
            yield {"Target": r["target"], "Data": r["data"], "Effort": f"{r['effort']:g}", **cells(r)}

    return Tabulated("targets", title, note, rows)


def _depth(r: Record) -> dict[str, str]:
    return {
        "Hz": f"{r['freq_hz']:g}",
        "First segments, h": "" if "transient" in r["target"] else f"{r['coherence_s'] / 3600:.1f}",
        "D95 (sources)": f"{with_error(r['d95'], 1)} ({r['curve'][0]['count']})",
        "Untrained": with_error(r["untrained_d95"], 1),
        "D90": with_error(r["d90"], 1),
        "CPU s per band": rounded(r["cpu_s"]) + ("*" if r["timed_share"] < 1 else ""),
    }


def _rival(r: Record) -> dict[str, str]:
    return {
        "LALSuite's": r["program"],
        "Its CPU s per band": rounded(r["cpu_s"]),
        "Share timed": f"{r['timed_share']:.1g}",
        "Ours": rounded(r["our_cpu_s"]),
        "Times less": rounded(r["cpu_s"] / r["our_cpu_s"]),
    }


def _beside_transient_statistic(records: Records) -> Rows:
    for r in (r for r in rows_of(records, "target-rival", "target") if "curve" in r):
        for theirs, ours, only in zip(r["curve"], r["our_curve"], r["only"], strict=True):
            found = {"LALSuite's: found % (sources)": counted(theirs), "Ours": with_error(ours)}
            yield {
                "Target": r["target"],
                "Depth": f"{theirs['depth']:g}",
                **found,
                "Only by it, only by us": "{}, {}".format(*only),
            }


def _lines(r: Record) -> dict[str, str]:
    fates = {"Flagged at 1%, % (bands)": counted(r["flagged"]), "Vetoed %": with_error(r["vetoed"])}
    return fates | {"Depth": f"{r['depth']:.0f}", "Found at 1e-4, % (sources)": counted(r["found"])}


def _command(r: Record) -> dict[str, str]:
    return {
        "One band, CPU s": rounded(r["one_band_cpu_s"]),
        "New timestamps add": rounded(r["first_search_extra_cpu_s"]),
        "Memory, MB": rounded(r["memory_mb"]),
        "Dry run's CPU over the real": f"{r['predicted_cpu']:.2f}",
    }


TABLES = [
    _tabulated(
        "target",
        "Depth and cost by target",
        "In simulated Gaussian noise. A source is found at 1e-4 false alarms per band: a transient by a search of the "
        "whole band, and the others by one near their places. A time with * is scaled up from a part of the band.",
        _depth,
    ),
    _tabulated("target-rival", "Cost beside LALSuite's", "Timed in the same run, and scaled up to a band.", _rival),
    Tabulated(
        "targets",
        "Beside the transient F-statistic",
        "The same sources and noise. Both thresholds are extrapolated to 1e-4 per band, in the same way.",
        _beside_transient_statistic,
    ),
    _tabulated(
        "target-false-alarms",
        "False alarms by target",
        "Whole searches of files, in noise that drifts by 30%. For Sco X-1 they take 0.3% of the range of asini.",
        lambda r: rate_cells(r, "0.5", "0.1", "0.01") | {"Vetoed %": with_error(r["vetoed"])},
    ),
    _tabulated("target-lines", "Lines by target", "The same regions, with the lines of the whole-run study.", _lines),
    _tabulated("target-limits", "Limits by target", "90% limits, and LALSuite's signals at them.", limit_cells),
    _tabulated("target-command", "The command by target", "`cwdnn_Search`, with starting and LAL's 2F.", _command),
]
