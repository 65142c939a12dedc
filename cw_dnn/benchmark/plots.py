"""Figures from a benchmark's data file."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cw_dnn.benchmark.cases import CASES
from cw_dnn.benchmark.markdown import Records, rows_of
from cw_dnn.benchmark.tables import ORDER, by_statistic, case_records
from cw_dnn.report.canvas import PDET, as_text, draw_curve, new_figure, plain_log, save

_COLOURS = dict(zip(ORDER, ("C3", "C6", "C5", "C0", "C9", "C1", "C7", "C2", "darkgreen", "C8"), strict=True))
_BASELINES = "untrained", "maxF", "energy"
# Depths of published all-sky searches in real noise, from K. Wette's cw-vista database. The first is from an abstract.
_PUBLISHED = {"Einstein@Home, O3": 74.0, "Einstein@Home, O2": 56.0, "SkyHough, O3": 53.5, "PowerFlux, O3a": 33.8}


def _style(statistic: str) -> dict[str, Any]:
    linestyle = ":" if statistic.endswith(_BASELINES) else "-"
    return {"label": as_text(statistic), "color": _COLOURS.get(statistic, "C4"), "linestyle": linestyle}


def _legend(figure: Figure) -> None:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=4)


def _by_frequency(records: Records, names: list[str]) -> Figure:
    figure = new_figure(10, 4.5)
    spans = sorted({CASES[name].span for name in names})
    for axes, span in zip(figure.subplots(1, len(spans), sharey=True, squeeze=False)[0], spans, strict=True):
        cases = [case for case in CASES.values() if case.span == span]
        found = [record for case in cases for record in case_records(records, case.name)]
        for statistic in dict.fromkeys(record["statistic"] for record in by_statistic(found)):
            own = [record for record in found if record["statistic"] == statistic]
            draw_curve(axes, [CASES[r["case"]].freq_hz for r in own], [r["pdet"] for r in own], **_style(statistic))
        freqs_hz = [case.freq_hz for case in cases]
        axes.plot(
            freqs_hz, [100 * case.paper["network_pdet"] for case in cases], "k--x", label="paper's network (quoted)"
        )
        axes.axhline(90, color="k", linewidth=0.8, label="paper's Weave (quoted)")
        axes.set(title=f"{span} s", xlabel="frequency (Hz)", ylim=(0, 100))
        plain_log(axes)
    figure.supylabel(PDET, fontsize="medium")
    _legend(figure)
    return figure


def _roc(axes: Axes, record: dict[str, Any]) -> None:
    if record["roc"]:
        rates, found = np.array(record["roc"]).T
        axes.semilogx(rates, 100 * found, **_style(record["statistic"]))
    axes.plot(0.01, 100 * record["paper"]["network_pdet"], "kx", label="paper's network (quoted)")
    axes.set(xlabel="false alarms per band", xscale="log")


def _by_depth(axes: Axes, record: dict[str, Any]) -> None:
    points, paper = record["pdet_by_depth"], record["paper"]
    draw_curve(axes, [point["depth"] for point in points], points, **_style(record["statistic"]))
    axes.plot(
        [paper["network_d90"], record["depth"]],
        [90, 100 * paper["network_pdet"]],
        "kx",
        label="paper's network (quoted)",
    )
    axes.set_xlabel("depth (1/sqrt(Hz))")


def _grid(records: Records, names: list[str], draw: Callable[[Axes, dict[str, Any]], None]) -> Figure:
    rows, columns = -(-len(names) // 5), min(5, len(names))
    figure = new_figure(max(8, 2.7 * columns), 2.9 * rows + 1)
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, index, title=name)
        for record in case_records(records, name):
            draw(axes, record)
    figure.supylabel(PDET, fontsize="medium")
    _legend(figure)
    return figure


def _whole_runs(records: Records, measured: list[dict[str, Any]]) -> Figure:
    figure = new_figure(8, 5.5)
    axes = figure.subplots()
    for (data, freq_hz), group in groupby(measured, lambda record: (record["data"], record["freq_hz"])):
        cpu_s, depth, high = np.transpose([(r["cpu_s"], r["d90"]["value"], r["d90"]["high"]) for r in group])
        axes.errorbar(cpu_s, depth, high - depth, marker="o", label=f"{data}, {freq_hz:g} Hz")
    for index, (name, depth) in enumerate(_PUBLISHED.items()):
        axes.axhline(depth, color="gray", linestyle=":", label=None if index else "published, in real noise (quoted)")
        axes.annotate(name, (0.6, depth), xycoords=("axes fraction", "data"), va="bottom", color="gray", fontsize=8)
    for weave in records.get("whole-run-weave", {}).values():
        label = f"cost of the reference Weave search, {weave['freq_hz']:g} Hz"
        axes.axvline(weave["cpu_s"], color="black", linestyle="--", label=label)
    axes.set(xscale="log", xlabel="CPU s per band of 50 mHz", ylabel="D90, in simulated noise")
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def plot_benchmark(records: Records, folder: Path) -> None:
    if names := [name for name in CASES if case_records(records, name)]:
        save(_by_frequency(records, names), folder / "pdet.png")
        save(_grid(records, names, _roc), folder / "roc.png")
        save(_grid(records, names, _by_depth), folder / "depth.png")
    if measured := [record for record in rows_of(records, "whole-run", "data", "freq_hz", "effort") if record["d90"]]:
        save(_whole_runs(records, measured), folder / "whole-run.png")
