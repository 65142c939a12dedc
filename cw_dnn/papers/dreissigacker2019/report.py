"""The table and the figures of the paper's studies."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cw_dnn.benchmark.markdown import Records, Tabulated, rounded
from cw_dnn.report.canvas import PDET, draw_curve, new_figure, plain_log, save

_PARTS = "training", "calibration", "search"


def _study(name: str, record: dict[str, Any]) -> Figure:
    figure = new_figure(6, 4)
    axes = figure.add_subplot(title=name)
    if "costs" in record:
        for offset, part in enumerate(_PARTS):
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


def plot_studies(records: Records, folder: Path) -> None:
    for name, record in records.get("studies", {}).items():
        save(_study(name, record), folder / f"study-{name}.png")


TABLES = [
    Tabulated(
        "speed",
        "Total cost",
        "CPU hours for the whole sky from 20 to 1000 Hz, extrapolated from the five cases of each span.",
        lambda records: [
            {"Span": name.removeprefix("cost-"), "Method": method}
            | {part.capitalize(): rounded(cost.get(part, 0) / 3600) for part in _PARTS}
            | {"Total": rounded(sum(cost.values()) / 3600)}
            for name, record in sorted(records.get("studies", {}).items())
            for method, cost in record.get("costs", {}).items()
        ],
    )
]
