"""What all figures share."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from cw_dnn.store.atomic import atomic_write

PDET = "detection probability (%)"


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def png(figure: Figure) -> bytes:
    for axes in figure.axes:
        if not axes.images:
            axes.grid(alpha=0.25)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(png(figure))


def draw_curve(axes: Axes, x: list[float], points: list[dict[str, float]], **style: Any) -> None:
    value, low, high = (100 * np.array([point[key] for point in points]) for key in ("value", "low", "high"))
    axes.errorbar(x, value, np.abs([value - low, high - value]), marker="o", markersize=3, **style)


def plain_log(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())


def as_text(label: str) -> str:
    """Keep Matplotlib from reading a user's label as mathematics."""
    return label.replace("$", r"\$")
