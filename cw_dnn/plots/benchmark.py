"""Figures from a benchmark's data file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cw_dnn.benchmark.cases import CASES
from cw_dnn.benchmark.entrants import BASELINES
from cw_dnn.benchmark.markdown import Records
from cw_dnn.benchmark.report import by_statistic, case_records
from cw_dnn.plots.canvas import PDET, as_text, draw_curve, new_figure, plain_log, save
from cw_dnn.plots.paper2022 import plot_paper2022
from cw_dnn.plots.whole_run import plot_whole_run

_COLOURS = {
    "cascade": "C3",
    "cascade-untrained": "C6",
    "cascade-maxF": "C5",
    "tracknet": "C0",
    "tracknet-untrained": "C9",
    "resnet": "C1",
    "energy": "C7",
    "mean2F": "C2",
    "mean2F-known": "darkgreen",
    "mean2F-local": "C8",
}


def _style(statistic: str) -> dict[str, Any]:
    baseline = statistic in BASELINES
    return {
        "label": as_text(statistic),
        "color": _COLOURS.get(statistic, "C4"),
        "linestyle": ":" if baseline else "-",
    }


def _legend(figure: Figure) -> None:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=4)


def _by_frequency(records: Records, names: list[str]) -> Figure:
    figure, spans = new_figure(10, 4.5), sorted({CASES[name].span for name in names})
    for axes, span in zip(figure.subplots(1, len(spans), sharey=True, squeeze=False)[0], spans, strict=True):
        cases = [case for case in CASES.values() if case.span == span]
        found = [record for case in cases for record in case_records(records, case.name)]
        for statistic in dict.fromkeys(record["statistic"] for record in by_statistic(found)):
            own = [record for record in found if record["statistic"] == statistic]
            draw_curve(axes, [CASES[r["case"]].freq_hz for r in own], [r["pdet"] for r in own], **_style(statistic))
        freqs_hz = [case.freq_hz for case in cases]
        axes.plot(
            freqs_hz,
            [100 * case.paper["network_pdet"] for case in cases],
            "k--x",
            label="paper's network (quoted)",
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


def _study(name: str, record: dict[str, Any]) -> Figure:
    figure = new_figure(6, 4)
    axes = figure.add_subplot(title=name)
    if "costs" in record:
        for offset, part in enumerate(("training", "calibration", "search")):
            hours = [cost.get(part, 0) / 3600 for cost in record["costs"].values()]
            axes.bar(np.arange(len(hours)) + (offset - 1) / 4, hours, 0.25, label=part, log=True)
        axes.set_xticks(range(len(record["costs"])), record["costs"])
        axes.set_ylabel("CPU hours, all sky, 20-1000 Hz (extrapolated)")
    else:
        for label, points in sorted(record["curves"].items(), key=lambda item: (len(item[0]), item[0])):
            x = [point["x"] for point in points]
            draw_curve(axes, x, points, label=label)
        axes.set(xlabel=record["x"], ylabel=PDET, ylim=(0, 101))
        if min(x) < 0:
            axes.set_xscale("symlog", linthresh=min(map(abs, x)))
        else:
            plain_log(axes)
    axes.legend()
    return figure


def plot_benchmark(records: Records, folder: Path) -> None:
    if names := [name for name in CASES if case_records(records, name)]:
        save(_by_frequency(records, names), folder / "pdet.png")
        save(_grid(records, names, _roc), folder / "roc.png")
        save(_grid(records, names, _by_depth), folder / "depth.png")
    for name, record in records.get("studies", {}).items():
        save(_study(name, record), folder / f"study-{name}.png")
    plot_paper2022(records, folder)
    plot_whole_run(records, folder)
