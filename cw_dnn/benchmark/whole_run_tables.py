"""The tables of the whole-run studies."""

from collections.abc import Callable
from typing import Any

from cw_dnn.benchmark.markdown import Records, Rows, Tabulated, counted, rate_cells, rounded, rows_of, with_error
from cw_dnn.benchmark.tables import limit_cells
from cw_dnn.benchmark.whole_run_case import LINE_DEPTH, SURVEY

TABLES: list[Tabulated] = []


def _tabulated(section: str, title: str, note: str) -> Callable[[Callable[[dict[str, Any]], dict[str, str]]], None]:
    """The table has a row for each record of a section."""

    def add(cells: Callable[[dict[str, Any]], dict[str, str]]) -> None:
        def rows(records: Records) -> Rows:
            weave_s = {(r["data"], r["freq_hz"]): r["cpu_s"] for r in rows_of(records, "whole-run-weave")}
            for r in rows_of(records, section, *("data", "freq_hz", "effort") if section == "whole-run" else ()):
                yield {"Data": r["data"], **cells(r | {"weave_s": weave_s.get((r["data"], r.get("freq_hz")))})}

        TABLES.append(Tabulated("whole-runs", title, note, rows))

    return add


@_tabulated(
    "whole-run",
    "Depth and cost",
    "The whole sky, with f1dot from -2.6e-9 to 2.6e-10 Hz/s, in simulated Gaussian noise. A source is found at 1e-4 "
    "false alarms per band, by a search near its place. A time with * is scaled up from a part of the band. The last "
    "column is extrapolated from the band's time by the cascade's counted costs.",
)
def _depth(r: dict[str, Any]) -> dict[str, str]:
    survey_s = r["counted_survey_cpu_s"] * r["cpu_s"] / r["counted_cpu_s"]
    return {
        "Hz": f"{r['freq_hz']:g}",
        "Effort": f"{r['effort']:g}",
        "First segments, h": f"{r['coherence_s'] / 3600:.1f}",
        "D90 (sources)": f"{with_error(r['d90'], 1)} ({r['curve'][0]['count']})",
        "Untrained": with_error(r["untrained_d90"], 1),
        "CPU s per band": rounded(r["cpu_s"]) + ("*" if r["timed_share"] < 1 else ""),
        "Times less than Weave": rounded(r["weave_s"] and r["weave_s"] / r["cpu_s"]),
        f"CPU hours for {SURVEY.low_hz:g} to {SURVEY.high_hz:g} Hz": rounded(survey_s / 3600),
    }


@_tabulated(
    "whole-run-weave",
    "The reference Weave search",
    "One-day segments, with mismatches of 1 and 0.3, scaled up from a few patches of the sky. The ratios above leave "
    "out its time on single segments, which small patches inflate.",
)
def _weave(r: dict[str, Any]) -> dict[str, str]:
    costs = {"CPU s per band": rounded(r["cpu_s"]), "With single segments": rounded(r["with_coherent_cpu_s"])}
    return {"Hz": f"{r['freq_hz']:g}", "Templates per band": f"{r['templates']:.2g}", **costs}


@_tabulated(
    "whole-run-shortcut", "Near the sources, and whole", "The same sources, near their places and from SFT files."
)
def _shortcut(r: dict[str, Any]) -> dict[str, str]:
    found = {"Near: found % (sources)": counted(r["near"]), "Whole: found %": with_error(r["whole"])}
    return {"Depth": str(r["depth"]), **found, "Only near": str(r["only_near"]), "Only whole": str(r["only_whole"])}


@_tabulated(
    "whole-run-false-alarms", "False alarms", "Whole searches of a patch 0.5 rad wide, in noise that drifts by 30%."
)
def _false_alarms(r: dict[str, Any]) -> dict[str, str]:
    return rate_cells(r, "0.5", "0.1", "0.01") | {"Vetoed %": with_error(r["vetoed"])}


@_tabulated(
    "whole-run-lines",
    "Lines",
    "The same patch and noise. Every other band has a line of 0.02 to 1 sqrt(Sn) in one detector, and half of those "
    f"wander by 0.03 to 1 mHz. Each source is at depth {LINE_DEPTH:g}, within 2 mHz of a line.",
)
def _lines(r: dict[str, Any]) -> dict[str, str]:
    fates = {"Flagged at 1%, % (bands)": counted(r["flagged"]), "Vetoed %": with_error(r["vetoed"])}
    return fates | {"Found at 1e-4, % (sources)": counted(r["found"])}


_tabulated(
    "whole-run-limits",
    "Limits",
    "90% limits for the same patch, and how many of LALSuite's signals there came out louder.",
)(limit_cells)


@_tabulated("whole-run-command", "The command", "`cwdnn_Search` on the whole sky, with starting, reading and LAL's 2F.")
def _command(r: dict[str, Any]) -> dict[str, str]:
    return {
        "One band, CPU s": rounded(r["one_band_cpu_s"]),
        "New timestamps add": rounded(r["first_search_extra_cpu_s"]),
        "Compiling adds": rounded(r["compiling_cpu_s"]),
        "Memory, MB": rounded(r["memory_mb"]),
        "Two workers over one (bands)": f"{r['two_worker_gain']:.2f} ({r['bands']})",
        "Dry run, s": rounded(r["dry_run_s"]),
        "Its CPU over the real": f"{r['predicted_cpu']:.2f}",
        "Its memory": f"{r['predicted_memory']:.2f}",
    }
