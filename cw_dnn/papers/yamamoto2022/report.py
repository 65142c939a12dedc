"""The figures and tables of the paper's studies."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cw_dnn.benchmark.markdown import Records, Tabulated, counted, rate_cells, rounded, rows_of, with_error
from cw_dnn.data.region import BAND_HZ
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ
from cw_dnn.papers.yamamoto2022.network import CLASSES
from cw_dnn.papers.yamamoto2022.patch import modelled_hours
from cw_dnn.report.canvas import PDET, draw_curve, new_figure, plain_log, save

_DEPTH = "depth (1/sqrt(Hz))"


def _by_depth(axes: Axes, curves: dict[str, dict[str, Any]], label: str = "{}") -> None:
    for name, record in curves.items():
        draw_curve(axes, [point["depth"] for point in record["curve"]], record["curve"], label=label.format(name))
    axes.set(xlabel=_DEPTH, ylim=(0, 102))
    plain_log(axes)


def _efficiency(record: dict[str, Any]) -> Figure:
    figure = new_figure(6, 4)
    axes = figure.add_subplot(title="per vector, at 0.66% false alarms", ylabel=PDET)
    _by_depth(axes, record["networks"])
    axes.plot(43.9, 95, "kx", label="the paper (quoted)")
    axes.legend()
    return figure


def _confusion(record: dict[str, Any]) -> Figure:
    figure = new_figure(11, 3.8)
    for axes, (name, each) in zip(figure.subplots(1, 3), record["networks"].items(), strict=True):
        axes.imshow(each["matrix"], "Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(each["matrix"]):
            axes.text(column, row, f"{100 * share:.1f}", ha="center", va="center", color="w" if share > 0.5 else "k")
        axes.set(title=name, xlabel="likeliest class (%)", ylabel="true class")
        axes.set_xticks(range(4), CLASSES)
        axes.set_yticks(range(4), CLASSES)
    return figure


def _lines(record: dict[str, Any]) -> Figure:
    figure = new_figure(11, 6.5)
    for (upper, lower), (name, each) in zip(figure.subplots(2, 3).T, record["networks"].items(), strict=True):
        each = dict(sorted(each.items(), key=lambda item: float(item[0])))
        for line in each.values():
            upper.plot(line["line_odds"], np.linspace(100, 0, len(line["line_odds"])))
        upper.axhline(10, color="k", linewidth=0.8)
        upper.set(title=name, xlabel="threshold on the log-odds", ylabel="lines alone that pass (%)")
        _by_depth(lower, each, "line of {} sqrt(Sn)")
        lower.set_ylabel(f"{PDET}\nat 10% false alarms")
    figure.axes[3].legend()
    return figure


def _spin_down(record: dict[str, Any]) -> Figure:
    figure = new_figure(12, 3.8)
    for axes, (name, each) in zip(figure.subplots(1, 4, sharey=True), record["networks"].items(), strict=True):
        _by_depth(axes, dict(sorted(each.items(), key=lambda item: -float(item[0]))), "{} Hz/s")
        axes.set_title(name)
    figure.axes[0].set_ylabel(PDET)
    figure.axes[1].legend()
    return figure


def _cost(record: dict[str, Any]) -> Figure:
    figure, hours = new_figure(11, 4), record["all_sky_hours"]
    bars, model = figure.subplots(1, 2)
    bars.bar_label(bars.barh(list(hours), list(hours.values())), fmt="%.1e")
    bars.set_xlabel("core-hours for the whole sky to 100 Hz (extrapolated)")
    bars.margins(x=0.2)
    top_hz, segment_s = np.meshgrid(np.geomspace(30, 2000, 60), np.geomspace(30, 1e4, 60))
    for bound_rad, colour in ((0.01, "C0"), (0.02, "C1")):
        contours = model.contour(
            top_hz, segment_s, modelled_hours(top_hz, segment_s, bound_rad), [1e5, 1e6, 1e7], colors=colour
        )
        model.clabel(contours, fmt="%.0e")
        model.plot([], [], colour, label=f"{bound_rad} rad")
    model.set(xscale="log", yscale="log", xlabel="highest frequency (Hz)", ylabel="segment (s)")
    model.set_title("the paper's model, in core-hours")
    model.legend()
    return figure


_FIGURES = {"efficiency": _efficiency, "confusion": _confusion, "lines": _lines, "spin-down": _spin_down, "cost": _cost}


def plot_paper2022(records: dict[str, dict[str, Any]], folder: Path) -> None:
    for name, record in records.get("doublefft", {}).items():
        save(_FIGURES[name](record), folder / f"doublefft-{name}.png")


def _networks(records: Records, study: str) -> dict[str, Any]:
    return dict(sorted(records.get("doublefft", {}).get(study, {}).get("networks", {}).items()))


def _vectors(records: Records) -> Iterator[dict[str, str]]:
    efficiency, confusion = _networks(records, "efficiency"), _networks(records, "confusion")
    for name in sorted({*efficiency, *confusion}):
        own = efficiency.get(name, {})
        yield {
            "Network": name,
            "Sources": str(own["curve"][0]["count"]) if own else "",
            "D95 at 0.66%": with_error(own.get("d95"), 1),
            "D95 by the first rule": with_error(own.get("first_rule_d95"), 1),
            "Its false alarms % (vectors)": counted(own.get("first_rule_false_alarm"), 2),
            "Lines told from none % (vectors)": counted(confusion.get(name, {}).get("lines_right")),
        }


def _beside_lines(records: Records) -> Iterator[dict[str, str]]:
    for name, each in _networks(records, "lines").items():
        for amplitude, line in sorted(each.items(), key=lambda item: float(item[0])):
            yield {
                "Network": name,
                "Line, sqrt(Sn)": amplitude,
                "D95 at 10%": with_error(line["d95"], 1),
                "False alarms % by the first rule (vectors)": counted(line["first_rule_false_alarm"]),
                "By the second": counted(line["second_rule_false_alarm"]),
            }


def _patches(records: Records) -> Iterator[dict[str, str]]:
    for r in rows_of(records, "doublefft-patch", "data"):
        found = {"Found at depth 20, % (sources)": counted(r["curve"][0]), "D95": with_error(r["d95"], 1)}
        yield {"Data": r["data"], **found, **rate_cells(r, "0.5", "0.1", "0.01")}


def _costs(records: Records) -> Iterator[dict[str, str]]:
    regions = records.get("doublefft", {}).get("cost", {}).get("regions", {})
    for name, r in sorted(regions.items(), key=lambda item: item[1]["cells"]):
        yield {
            "Region": name,
            "Grid points": str(r["cells"]),
            "CPU s per band": rounded(r["cpu_s"] * r["cells"] * BAND_HZ / BIN_HZ),
            "CPU ms per vector": rounded(1e3 * r["cpu_s"]),
            "One forward pass": rounded(1e3 * r["forward_s"]),
            "Most MB": f"{r['memory_mb']:.0f}",
        }


TABLES = [
    Tabulated(
        "doublefft",
        "On a sky patch",
        "Searches of a patch 0.003 rad square, without spin-down. Sources are isotropic, and found at 1% per band.",
        _patches,
    ),
    Tabulated(
        "doublefft",
        "The cost of a patch",
        "Of the `cwdnn_Search` command, with reading and LAL's 2F, beside the paper's network alone. "
        "A vector is one bin at one of the paper's grid points.",
        _costs,
    ),
    Tabulated(
        "doublefft",
        "Per vector",
        "In the 2022 paper's population. It has a D95 of 43.9 by its first rule, at 0.66% false alarms (quoted).",
        _vectors,
    ),
    Tabulated(
        "doublefft",
        "Beside a line",
        "Per vector, with a steady line in the source's bin. The paper reports a D95 of 3.62 beside a line of "
        "1 sqrt(Sn), and 39% and 10% false alarms by its two rules (quoted). An empty cell has no clear crossing "
        "within the depths tried, which go to 120.",
        _beside_lines,
    ),
]
