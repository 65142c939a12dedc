"""The tables of the whole-run studies."""

from typing import Any

from cw_dnn.benchmark.markdown import Records, counted, rounded, table, with_error
from cw_dnn.benchmark.whole_run_cost import SURVEY
from cw_dnn.benchmark.whole_run_noise import LINE_DEPTH

# Depths of published all-sky searches in real noise, from K. Wette's cw-vista database. The first is from an abstract.
PUBLISHED = {
    "Einstein@Home, O3": 74.0,
    "Einstein@Home, O2": 56.0,
    "SkyHough, O3": 53.5,
    "PowerFlux, O3a": 33.8,
}


def depths(records: Records) -> list[dict[str, Any]]:
    return sorted(records.get("whole-run", {}).values(), key=lambda r: (r["data"], r["freq_hz"], r["effort"]))


def weave_of(records: Records, record: dict[str, Any]) -> dict[str, Any] | None:
    alike = (r for r in records.get("whole-run-weave", {}).values() if r["data"] == record["data"])
    return next((r for r in alike if r["freq_hz"] == record["freq_hz"]), None)


def _depth_row(records: Records, record: dict[str, Any]) -> list[str]:
    weave, is_part = weave_of(records, record), record["timed_share"] < 1
    return [
        record["data"],
        f"{record['freq_hz']:g}",
        f"{record['effort']:g}",
        f"{record['coherence_s'] / 3600:.1f}",
        f"{with_error(record['d90'], 1)} ({record['curve'][0]['count']})",
        with_error(record["untrained_d90"], 1),
        rounded(record["cpu_s"]) + "*" * is_part,
        rounded(weave["cpu_s"] / record["cpu_s"]) if weave else "",
        rounded(record["counted_survey_cpu_s"] * record["cpu_s"] / record["counted_cpu_s"] / 3600),
    ]


def _command_row(record: dict[str, Any]) -> list[str]:
    seconds = [rounded(record[key]) for key in ("one_band_cpu_s", "first_search_extra_cpu_s", "compiling_cpu_s")]
    ratios = [f"{record[key]:.2f}" for key in ("predicted_cpu", "predicted_memory")]
    gain = f"{record['two_worker_gain']:.2f} ({record['bands']})"
    return [record["data"], *seconds, rounded(record["memory_mb"]), gain, rounded(record["dry_run_s"]), *ratios]


def sections(records: Records) -> list[tuple[str, str, str]]:
    def studied(name: str) -> list[dict[str, Any]]:
        return [record for _, record in sorted(records.get(f"whole-run-{name}", {}).items())]

    survey = f"{SURVEY.low_hz:g} to {SURVEY.high_hz:g} Hz"
    return [
        (
            "Whole runs: depth and cost",
            "The whole sky, with f1dot from -2.6e-9 to 2.6e-10 Hz/s, in simulated Gaussian noise. A source is found at "
            "1e-4 false alarms per band, by a search near its place. A time with * is scaled up from a part of the "
            "band. The last column is extrapolated from the band's time by the cascade's counted costs.",
            table(
                [
                    *("Data", "Hz", "Effort", "First segments, h", "D90 (sources)", "Untrained", "CPU s per band"),
                    *("Times less than Weave", f"CPU hours for {survey}"),
                ],
                [_depth_row(records, record) for record in depths(records)],
            ),
        ),
        (
            "Whole runs: the reference Weave search",
            "One-day segments, with mismatches of 1 and 0.3, scaled up from a few patches of the sky. The ratios above "
            "leave out its time on single segments, which small patches inflate.",
            table(
                ["Data", "Hz", "Templates per band", "CPU s per band", "With single segments"],
                [
                    [
                        r["data"],
                        f"{r['freq_hz']:g}",
                        f"{r['templates']:.2g}",
                        rounded(r["cpu_s"]),
                        rounded(r["with_coherent_cpu_s"]),
                    ]
                    for r in studied("weave")
                ],
            ),
        ),
        (
            "Whole runs: searching only near the sources",
            "The same sources, searched for near their places, and by `search` in whole bands from SFT files.",
            table(
                ["Data", "Depth", "Near: found % (sources)", "Whole: found %", "Only near", "Only whole"],
                [
                    [
                        r["data"],
                        str(r["depth"]),
                        counted(r["near"]),
                        with_error(r["whole"]),
                        str(r["only_near"]),
                        str(r["only_whole"]),
                    ]
                    for r in studied("shortcut")
                ],
            ),
        ),
        (
            "Whole runs: false alarms",
            "Whole searches of a patch 0.5 rad wide, from SFT files whose noise level drifts by 30%.",
            table(
                ["Data", "p within 0.5, %", "0.1", "0.01", "Vetoed % (bands)"],
                [
                    [
                        r["data"],
                        *(with_error(r["rates"][rate]) for rate in ("0.5", "0.1", "0.01")),
                        counted(r["vetoed"]),
                    ]
                    for r in studied("false-alarms")
                ],
            ),
        ),
        (
            "Whole runs: lines",
            "The same patch and noise. Every other band has a line of 0.02 to 1 sqrt(Sn) in one detector, and half of "
            f"those wander by 0.03 to 1 mHz. Each source is at depth {LINE_DEPTH:g}, within 2 mHz of a line.",
            table(
                ["Data", "Flagged at 1%, % (bands)", "Vetoed %", "Found at 1e-4, % (sources)"],
                [
                    [r["data"], counted(r["flagged"]), with_error(r["vetoed"]), counted(r["found"])]
                    for r in studied("lines")
                ],
            ),
        ),
        (
            "Whole runs: upper limits",
            "90% limits for the same patch, and how many of LALSuite's signals at those limits came out louder.",
            table(
                ["Data", "Mean depth", "Stated error %", "Louder % (sources)"],
                [
                    [r["data"], f"{r['depth']:.1f}", f"{100 * r['error']:.1f}", counted(r["recovered"])]
                    for r in studied("limits")
                ],
            ),
        ),
        (
            "Whole runs: the command",
            "`cwdnn_Search` on the whole sky, with starting, reading and LAL's 2F included.",
            table(
                [
                    *("Data", "One band, CPU s", "New timestamps add", "Compiling adds", "Memory, MB"),
                    *("Two workers over one (bands)", "Dry run, s", "Its CPU over the real", "Its memory"),
                ],
                [_command_row(record) for record in studied("command")],
            ),
        ),
    ]
