"""What all figures share."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import atomic_write

PDET = "detection probability (%)"
_FORMATS = ("png", "pdf", "svg", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp")  # that need no other program


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def image_format(path: Path) -> str:
    """Return the format that a file's suffix names. With no suffix, it is PNG."""
    name = path.suffix.lower().removeprefix(".") or "png"
    if name not in _FORMATS:
        raise InputError(f"`plot_file`: {path} names no format of plot. End it in one of .{', .'.join(_FORMATS)}.")
    return name


def _rendered(figure: Figure, format_name: str) -> bytes:
    for axes in figure.axes:
        if not axes.images:
            axes.grid(alpha=0.25)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format_name, dpi=90)
    return buffer.getvalue()


def png(figure: Figure) -> bytes:
    return _rendered(figure, "png")


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(_rendered(figure, image_format(path)))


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
