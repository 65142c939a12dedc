"""Tables of the studies of real-world use: lines, upper limits, frames and wide searches."""

from cw_dnn.benchmark.cases import CASES
from cw_dnn.benchmark.markdown import Records, counted, rounded, table, with_error

_WEAVE_DAYS = 78  # the 2019 paper's, for the whole band over 1e5 s


def _lines(records: Records) -> str:
    rows = [
        [
            r["data"],
            r["statistic"] + ", at one sky point" * bool(r.get("sky_point")),
            counted(r["flagged"]),
            with_error(r["vetoed"]),
            f"{r['depth']:.3g}",
            counted(r["found"]),
        ]
        for _, r in sorted(records.get("lines", {}).items())
    ]
    return table(["Data", "Statistic", "Flagged % (bands)", "Vetoed %", "Depth", "Found % (sources)"], rows)


def _bursts(records: Records) -> str:
    cases, rows = records.get("cases", {}), []
    for key, r in sorted(cases.items()):
        if r["case"].endswith("-bursts") and (clean := cases.get(key.replace("-bursts", ""))):
            figures = counted(r["false_alarm"], 2), counted(r["pdet"]), counted(clean["pdet"])
            rows.append([clean["case"], r["statistic"], *figures, with_error(r["d90"], 1), with_error(clean["d90"], 1)])
    return table(
        ["Case", "Statistic", "False alarms % (bands)", "pdet % (sources)", "Without bursts", "D90", "Without bursts"],
        rows,
    )


def _limits(records: Records) -> str:
    rows = [
        [
            r["case"],
            r["statistic"],
            f"{r['depth']:.1f}",
            f"{100 * r['error']:.1f}",
            counted(r["recovered"]),
            f"{r['searches']:.1f}",
        ]
        for _, r in sorted(records.get("upper-limits", {}).items())
    ]
    return table(["Case", "Statistic", "Mean depth", "Stated error %", "Louder % (sources)", "Cost in searches"], rows)


def _frames(records: Records) -> str:
    rows = [
        [
            f"{r['hours']:.1f} hours at {r['rate_hz']} Hz",
            *(" / ".join(map(rounded, r[key])) for key in ("cpu_s", "memory_mb")),
            f"{r['cpu_s'][0] / r['cpu_s'][1]:.2f}",
        ]
        for r in records.get("frames", {}).values()
    ]
    return table(["Frames", "CPU s, ours / LAL's", "MB, ours / LAL's", "Ratio of CPU"], rows)


def _scaling(records: Records) -> str:
    keys = "two_worker_gain", "two_worker_cpu", "tenfold_cpu", "tenfold_memory", "predicted_cpu", "predicted_memory"
    rows = [
        [name, str(r["bands"]), rounded(r["one_worker_s"]), *(f"{r[key]:.2f}" for key in keys)]
        for name in CASES
        if (r := records.get("scaling", {}).get(name))
    ]
    header = [
        "Case",
        "Bands",
        "One worker, s",
        "Gain from two",
        "Their CPU, over one's",
        "CPU, over a tenth's",
        "Memory, over a tenth's",
    ]
    return table([*header, "Predicted CPU, over measured", "Predicted memory, over measured"], rows)


def _whole_band(records: Records) -> str:
    rows = []
    for r in records.get("whole-band", {}).values():
        rows += [
            [
                "Searched",
                "{:g} to {:g} Hz".format(*r["range_hz"]) + f", {r['bands']:,} bands, {r['vetoed']} of them vetoed",
            ],
            ["CPU minutes", f"{r['cpu_s'] / 60:.1f}, in {r['wall_s'] / 60:.1f} minutes on {r['workers']} workers"],
            ["Weave from 20 to 1000 Hz (quoted)", f"{_WEAVE_DAYS} CPU days"],
            ["Memory of the largest process, MB", rounded(r["memory_mb"])],
            [f"Sources at depth {r['depth']:g} found at 1% per band, %", counted(r["found"])],
            ["The same at 1% for the whole search, %", counted(r["found_in_whole_search"])],
            *(
                [f"Bands of noise with p within {100 * float(rate):g}%, %", counted(figure, 2)]
                for rate, figure in r["rates"].items()
            ),
        ]
    return table(["", "Measured"], rows)


def sections(records: Records) -> list[tuple[str, str, str]]:
    return [
        (
            "With lines",
            "Every other band has a line in one detector, of 0.02 to 1 sqrt(Sn). Half are steady, and half "
            "wander by 0.03 to 1 mHz. "
            "Bands are flagged at 1%, in files without sources. Each source is in a line's own band. "
            "Where the whole sky is too costly for Weave, it searches one point, where lines do it less harm. "
            "Its toplist holds 20,000 templates for each 40 bands, and lines can fill that.",
            _lines(records),
        ),
        (
            "With loud bursts",
            "The same sources and noise, with one ungated burst an hour of signal-to-noise ratio 1000, centred "
            "on the band. "
            "The threshold is the usual one.",
            _bursts(records),
        ),
        (
            "Upper limits",
            "90% limits in ten bands of noise, and how many of LALSuite's signals at those limits came out "
            "louder in a search of their own.",
            _limits(records),
        ),
        (
            "From frames to SFTs",
            "`cwdnn_MakeSFTs`, starting and gating included, beside `lalpulsar_MakeSFTs`.",
            _frames(records),
        ),
        (
            "Scaling",
            "Each search calibrates afresh. The last four ratios are for one worker, beside a tenth of the bands, "
            "and beside `--dry-run`.",
            _scaling(records),
        ),
        (
            "The whole band",
            "All the sky in 1e5 s of H1, from SFT files to the result file, compiling and calibrating included.",
            _whole_band(records),
        ),
    ]
