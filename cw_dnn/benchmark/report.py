"""A benchmark's data file as Markdown tables."""

from collections.abc import Iterable
from typing import Any

from cw_dnn.benchmark.cases import CASES
from cw_dnn.benchmark.profile import STAGES

Records = dict[str, dict[str, Any]]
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


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in line) + " |" for line in lines
    )


def _with_error(figure: dict[str, float] | None, scale: float = 100, digits: int = 1) -> str:
    if not figure:
        return ""
    return f"{scale * figure['value']:.{digits}f} ± {scale * (figure['high'] - figure['low']) / 2:.{digits}f}"


def _counted(figure: dict[str, float] | None, digits: int = 1) -> str:
    return f"{_with_error(figure, 100, digits)} ({figure['count']})" if figure else ""


def _rounded(value: float) -> str:
    """Three significant figures, without an exponent."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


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
        + [_with_error(records["cases"].get(f"{name} {statistic}", {}).get("pdet")) for statistic in statistics]
        for name in names
    ]
    return _table(["Case", "Depth", "Paper's network (quoted)", *statistics], rows) if rows else ""


def _details(records: Records) -> str:
    rows = []
    for name, case in CASES.items():
        weave_s = records.get("weave", {}).get(name, {}).get("cpu_s")
        for record in case_records(records, name):
            is_weave = record["statistic"].startswith("mean2F")
            cpu_s = weave_s if is_weave else record["cpu_s"]
            threshold = f"{record['threshold']:.1f}" + (
                f" / {record['measured_threshold']:.1f}" if record["measured_threshold"] else ""
            )
            quoted = {"resnet": f"D90 {case.paper['network_d90']}"}.get(record["statistic"], "")
            if is_weave:
                two_f, paper_s = 2 * case.paper["weave_threshold_F"], _rounded(case.paper["weave_cpu_s"])
                quoted = f"2F {two_f:.1f}, D90 {case.depth}, {paper_s} s"
            cost = [_rounded(cpu_s) if cpu_s else "", _rounded(weave_s / cpu_s) if weave_s and cpu_s else ""]
            figures = [
                _counted(record["false_alarm"]),
                _counted(record["pdet"]),
                _with_error(record["d90"], 1),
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
    return _table([*header, "CPU s per band", "Times less than Weave", "Paper (quoted)"], rows) if rows else ""


def _glitches(records: Records) -> str:
    rows = [
        [
            name,
            record["statistic"],
            _counted(record["false_alarm"]),
            f"{record['threshold']:.1f}",
            _counted(record["pdet"]),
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
    return _table(header, rows) if rows else ""


def _networks(records: Records) -> str:
    rows = []
    for name in CASES:
        for record in by_statistic(records.get("cases", {}).values()):
            detectors = record["case"].removeprefix(f"{name}-")
            if record["case"].startswith(f"{name}-") and "glitches" not in detectors:
                alone, d90 = records["cases"].get(f"{name} {record['statistic']}", {}).get("d90"), record["d90"]
                gain = f"{d90['value'] / alone['value']:.2f}" if d90 and alone else ""
                figures = _counted(record["pdet"]), _with_error(d90, 1), _with_error(alone, 1), gain
                rows.append([name, detectors, _label(record), f"{record['depth']}", *figures])
    header = ["Case", "Detectors", "Statistic", "Depth", "pdet % (sources)", "D90", "D90 of H1 alone", "Ratio"]
    return _table(header, rows) if rows else ""


def _effort(records: Records) -> str:
    others = list(records.get("effort", {}).values())
    names = dict.fromkeys(f"{record['case']} {record['statistic']}" for record in others)
    usual = [records["cases"][name] | {"effort": 1} for name in names if name in records.get("cases", {})]
    rows = [
        [r["case"], _label(r), f"{r['effort']:g}", _counted(r["pdet"]), _rounded(r["cpu_s"]) if r["cpu_s"] else ""]
        for r in sorted(others + usual, key=lambda record: (record["case"], record["statistic"], record["effort"]))
    ]
    return _table(["Case", "Statistic", "Effort", "pdet % (sources)", "CPU s per band"], rows) if rows else ""


def _per_case(records: Records, section: str) -> list[dict[str, Any]]:
    return [records[section][name] for name in CASES if name in records.get(section, {})]


def _shortcut(records: Records) -> str:
    keys = "case", "count", "both", "same_score", "whole_only", "near_only"
    rows = [[str(record[key]) for key in keys] for record in _per_case(records, "shortcut")]
    return (
        _table(["Case", "Sources", "Found by both", "With scores within 0.5", "Whole band only", "Near only"], rows)
        if rows
        else ""
    )


def _parameters(records: Records) -> str:
    rows = [
        [record["case"], _counted(record["recovered"])]
        + [f"{record['median_error'][key]:.2g}" for key in ("freq", "f1dot", "sky", "h0", "cosi")]
        for record in _per_case(records, "parameters")
        if record["recovered"]
    ]
    header = ["Case", "% with 0.9 of the true 2F (sources)", "Hz", "Hz/s", "Sky, rad", "h0, relative", "cos(iota)"]
    return _table(header, rows) if rows else ""


def _profile(records: Records) -> str:
    def cell(record: dict[str, Any], stage: str) -> str:
        cpu_s, limits = record["cpu_s"][stage], record["limits_s"].get(stage, {})
        ratios = ", ".join(f"{cpu_s / limit_s:.1f} x {name}" for name, limit_s in limits.items() if limit_s)
        return _rounded(round(1e3 * cpu_s, 1)) + (f" ({ratios})" if ratios else "")

    rows = [[record["case"], *(cell(record, stage) for stage in STAGES)] for record in _per_case(records, "profile")]
    return _table(["Case", *(stage.capitalize() for stage in STAGES)], rows) if rows else ""


def _false_alarms(records: Records) -> str:
    rows = [
        [record["statistic"], record["data"], str(record["rates"]["0.1"]["count"])]
        + [_with_error(record["rates"][rate], 100, digits) for rate, digits in (("0.1", 1), ("0.01", 2), ("0.001", 2))]
        for record in by_statistic(records.get("false-alarms", {}).values())
    ]
    return _table(["Statistic", "Data", "Bands", "% at 10%", "% at 1%", "% at 0.1%"], rows) if rows else ""


def _speed_row(record: dict[str, Any]) -> list[str]:
    memory, ours, weave = record["memory_mb"], record["cpu_s"], record["weave_cpu_s"]
    return [
        record["statistic"],
        record["case"],
        *map(_rounded, (ours, weave, weave / ours)),
        f"{record['two_thread_speedup']:.2f}",
        f"{record['one_band_cpu_s']:.0f}",
        f"{record['first_search_extra_cpu_s']:.0f}",
        f"{memory['one band']:.0f} / {memory['wide']:.0f} ({record['bands'] + 1}) / {max(memory.values()):.0f}",
    ]


def _speed(records: Records) -> str:
    rows = [_speed_row(record) for record in by_statistic(records.get("speed", {}).values())]
    header = ["Statistic", "Case", "CPU s per further band", "Weave's", "Times less", "Gain from two threads"]
    header += ["CPU s for one band", "First search adds, CPU s", "MB: one band / wide (bands) / most"]
    return _table(header, rows) if rows else ""


def _total_cost(records: Records) -> str:
    parts = ("training", "calibration", "search")
    rows = [
        [
            name.removeprefix("cost-"),
            method,
            *(_rounded(cost.get(part, 0) / 3600) for part in parts),
            _rounded(sum(cost.values()) / 3600),
        ]
        for name, record in sorted(records.get("studies", {}).items())
        for method, cost in record.get("costs", {}).items()
    ]
    return _table(["Span", "Method", *(part.capitalize() for part in parts), "Total"], rows) if rows else ""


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
            "the same transforms by torch's FFT, the same multiply-adds in a matrix product, "
            "or reading the same bytes.",
            _profile(records),
        ),
        (
            "Total cost",
            "CPU hours for the whole sky from 20 to 1000 Hz, extrapolated from the five cases of each span.",
            _total_cost(records),
        ),
    ]
    machines = sorted({record["made_by"]["processor"] for section in records.values() for record in section.values()})
    head = f"# Benchmark results\n\nWritten by `cwdnn_Benchmark` on {', '.join(machines)}. Errors are 68% intervals."
    return "\n\n".join([head, *(f"## {title}\n\n{note}\n\n{table}" for title, note, table in sections if table)]) + "\n"
