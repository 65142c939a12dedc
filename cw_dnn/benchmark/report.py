"""A benchmark's data file as Markdown tables."""

from collections.abc import Iterable
from typing import Any

from cw_dnn.benchmark import report2022, report_hostile, report_whole_run, report_wide
from cw_dnn.benchmark.cases import CASES
from cw_dnn.benchmark.markdown import Records, counted, rounded, table, with_error
from cw_dnn.benchmark.profile import STAGES

_ORDER = (
    "cascade",
    "cascade-untrained",
    "cascade-maxF",
    "tracknet",
    "tracknet-untrained",
    "resnet",
    "energy",
    "mean2F",
    "mean2F-known",
    "mean2F-local",
)


def by_statistic(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(
        records,
        key=lambda record: ((*_ORDER, record["statistic"]).index(record["statistic"]), record["statistic"]),
    )


def case_records(records: Records, name: str) -> list[dict[str, Any]]:
    return by_statistic(record for record in records.get("cases", {}).values() if record["case"] == name)


def _label(record: dict[str, Any]) -> str:
    return record["statistic"] + (" (near)" if record.get("near") else "")


def _overview(records: Records) -> str:
    names = [name for name in CASES if case_records(records, name)]
    statistics = list(
        dict.fromkeys(r["statistic"] for r in by_statistic(r for name in names for r in case_records(records, name)))
    )
    rows = [
        [name, f"{CASES[name].depth}", f"{100 * CASES[name].paper['network_pdet']:.1f}"]
        + [with_error(records["cases"].get(f"{name} {statistic}", {}).get("pdet")) for statistic in statistics]
        for name in names
    ]
    return table(["Case", "Depth", "Paper's network (quoted)", *statistics], rows)


def _details(records: Records) -> str:
    rows = []
    for name, case in CASES.items():
        weave_s = records.get("weave", {}).get(name, {}).get("cpu_s")
        for record in case_records(records, name):
            is_weave = record["statistic"].startswith("mean2F")
            cpu_s = weave_s if is_weave and record["statistic"] != "mean2F-known" else record["cpu_s"]
            threshold = f"{record['threshold']:.1f}" + (
                f" / {record['measured_threshold']:.1f}" if record["measured_threshold"] else ""
            )
            quoted = {"resnet": f"D90 {case.paper['network_d90']}"}.get(record["statistic"], "")
            if is_weave:
                two_f, paper_s = 2 * case.paper["weave_threshold_F"], rounded(case.paper["weave_cpu_s"])
                quoted = f"2F {two_f:.1f}, D90 {case.depth}, {paper_s} s"
            cost = [rounded(cpu_s) if cpu_s else "", rounded(weave_s / cpu_s) if weave_s and cpu_s else ""]
            figures = [
                counted(record["false_alarm"]),
                counted(record["pdet"]),
                with_error(record["d90"], 1),
            ]
            rows.append([name, _label(record), threshold, *figures, *cost, quoted])
    header = [
        "Case",
        "Statistic",
        "Threshold used / measured",
        "False alarms % (bands)",
        "pdet % (sources)",
        "D90",
    ]
    return table([*header, "CPU s per band", "Times less than Weave", "Paper (quoted)"], rows)


def _glitches(records: Records) -> str:
    rows = [
        [
            name,
            record["statistic"],
            counted(record["false_alarm"]),
            f"{record['threshold']:.1f}",
            counted(record["pdet"]),
        ]
        for name in CASES
        for record in case_records(records, f"{name}-glitches")
    ]
    header = [
        "Case",
        "Statistic",
        "False alarms % at its Gaussian threshold (bands)",
        "Threshold for 1% with glitches",
        "pdet % there (sources)",
    ]
    return table(header, rows)


def _networks(records: Records) -> str:
    rows = []
    for name in CASES:
        for record in by_statistic(records.get("cases", {}).values()):
            detectors = record["case"].removeprefix(f"{name}-")
            if record["case"].startswith(f"{name}-") and detectors.isalnum() and detectors.isupper():
                alone, d90 = records["cases"].get(f"{name} {record['statistic']}", {}).get("d90"), record["d90"]
                gain = f"{d90['value'] / alone['value']:.2f}" if d90 and alone else ""
                figures = counted(record["pdet"]), with_error(d90, 1), with_error(alone, 1), gain
                rows.append([name, detectors, _label(record), f"{record['depth']}", *figures])
    header = ["Case", "Detectors", "Statistic", "Depth", "pdet % (sources)", "D90", "D90 of H1 alone", "Ratio"]
    return table(header, rows)


def _effort(records: Records) -> str:
    others = list(records.get("effort", {}).values())
    names = dict.fromkeys(f"{record['case']} {record['statistic']}" for record in others)
    usual = [records["cases"][name] | {"effort": 1} for name in names if name in records.get("cases", {})]
    rows = [
        [r["case"], _label(r), f"{r['effort']:g}", counted(r["pdet"]), rounded(r["cpu_s"]) if r["cpu_s"] else ""]
        for r in sorted(others + usual, key=lambda record: (record["case"], record["statistic"], record["effort"]))
    ]
    return table(["Case", "Statistic", "Effort", "pdet % (sources)", "CPU s per band"], rows)


def _per_case(records: Records, section: str) -> list[dict[str, Any]]:
    return [records[section][name] for name in CASES if name in records.get(section, {})]


def _shortcut(records: Records) -> str:
    keys = "case", "count", "both", "same_score", "whole_only", "near_only"
    rows = [[str(record[key]) for key in keys] for record in _per_case(records, "shortcut")]
    return table(["Case", "Sources", "Found by both", "With scores within 0.5", "Whole band only", "Near only"], rows)


def _parameters(records: Records) -> str:
    rows = [
        [record["case"], counted(record["recovered"])]
        + [f"{record['median_error'][key]:.2g}" for key in ("freq", "f1dot", "sky", "h0", "cosi")]
        for record in _per_case(records, "parameters")
        if record["recovered"]
    ]
    header = ["Case", "% with 0.9 of the true 2F (sources)", "Hz", "Hz/s", "Sky, rad", "h0, relative", "cos(iota)"]
    return table(header, rows)


def _profile(records: Records) -> str:
    def cell(record: dict[str, Any], stage: str) -> str:
        cpu_s, limits = record["cpu_s"][stage], record["limits_s"].get(stage, {})
        ratios = ", ".join(f"{cpu_s / limit_s:.1f} x {name}" for name, limit_s in limits.items() if limit_s)
        return rounded(round(1e3 * cpu_s, 1)) + (f" ({ratios})" if ratios else "")

    profiles = [*_per_case(records, "profile"), *records.get("whole-run-profile", {}).values()]
    timed = {stage for record in profiles for stage in record["cpu_s"]}
    stages = [stage for stage in STAGES if stage in timed] + sorted(timed - set(STAGES))
    rows = [[r["case"], *(cell(r, stage) if stage in r["cpu_s"] else "" for stage in stages)] for r in profiles]
    return table(["Case", *map(str.capitalize, stages)], rows)


def _false_alarms(records: Records) -> str:
    rows = [
        [record["statistic"], record["data"], str(record["rates"]["0.1"]["count"])]
        + [with_error(record["rates"][rate], 100, digits) for rate, digits in (("0.1", 1), ("0.01", 2), ("0.001", 2))]
        for record in by_statistic(records.get("false-alarms", {}).values())
    ]
    return table(["Statistic", "Data", "Bands", "% at 10%", "% at 1%", "% at 0.1%"], rows)


def _speed_row(record: dict[str, Any]) -> list[str]:
    memory, ours, weave = record["memory_mb"], record["cpu_s"], record["weave_cpu_s"]
    return [
        record["statistic"],
        record["case"],
        *map(rounded, (ours, weave, weave / ours)),
        f"{record['two_thread_speedup']:.2f}",
        f"{record['one_band_cpu_s']:.0f}",
        f"{record['first_search_extra_cpu_s']:.0f}",
        f"{memory['one band']:.0f} / {memory['wide']:.0f} ({record['bands'] + 1}) / {max(memory.values()):.0f}",
    ]


def _speed(records: Records) -> str:
    rows = [_speed_row(record) for record in by_statistic(records.get("speed", {}).values())]
    header = ["Statistic", "Case", "CPU s per further band", "Weave's", "Times less", "Gain from two threads"]
    header += ["CPU s for one band", "First search adds, CPU s", "MB: one band / wide (bands) / most"]
    return table(header, rows)


def _total_cost(records: Records) -> str:
    parts = ("training", "calibration", "search")
    rows = [
        [
            name.removeprefix("cost-"),
            method,
            *(rounded(cost.get(part, 0) / 3600) for part in parts),
            rounded(sum(cost.values()) / 3600),
        ]
        for name, record in sorted(records.get("studies", {}).items())
        for method, cost in record.get("costs", {}).items()
    ]
    return table(["Span", "Method", *(part.capitalize() for part in parts), "Total"], rows)


def render(records: Records) -> str:
    sections = [
        ("Detection probability", "In %, at Weave's D90 and 1% false alarms per band.", _overview(records)),
        (
            "Thresholds, depth and cost",
            "The threshold used is the statistic's own calibration, or for `mean2F-local` the paper's all-sky one. "
            "`mean2F-local` searches only a small region around each source; its cost is that of the whole sky. "
            "(near) marks sources searched by the cascade's shortcut. Costs are those of noise bands.",
            _details(records),
        ),
        ("Effort", "The cascade at other values of `--effort`.", _effort(records)),
        ("Several detectors", "The same sources, in detectors of equal noise.", _networks(records)),
        (
            "The cascade's shortcut",
            "Sources found by searching the whole band, and only near each.",
            _shortcut(records),
        ),
        (
            "The cascade's parameters",
            "For detected sources: how often LAL's 2F at the reported parameters is enough, and the median errors.",
            _parameters(records),
        ),
        ("With glitches", "The same sources and noise, with glitches added.", _glitches(records)),
        (
            "False alarms of whole searches",
            "The share of noise bands whose p-value is within each rate.",
            _false_alarms(records),
        ),
        (
            "Speed and memory",
            "Of the `cwdnn_Search` command, reading and whitening included.",
            _speed(records),
        ),
        (
            "Where the cascade's time goes",
            "CPU ms per band of noise. In brackets is the ratio to the time of the kernel's core operation alone: "
            "the same multiply-adds in a matrix product, or reading the same bytes.",
            _profile(records),
        ),
        (
            "Total cost",
            "CPU hours for the whole sky from 20 to 1000 Hz, extrapolated from the five cases of each span.",
            _total_cost(records),
        ),
        *report_whole_run.sections(records),
        *report_hostile.sections(records),
        *report_wide.sections(records),
        *report2022.sections(records),
    ]
    machines = sorted({record["made_by"]["processor"] for section in records.values() for record in section.values()})
    head = f"# Benchmark results\n\nWritten by `cwdnn_Benchmark` on {', '.join(machines)}. Errors are 68% intervals."
    return "\n\n".join([head, *(f"## {title}\n\n{note}\n\n{text}" for title, note, text in sections if text)]) + "\n"
