"""What all figures share."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import atomic_write

Figures = dict[str, Callable[[], Figure]]  # what draws each, by its name

WIDTH, _JOURNAL_WIDTH = 11, 7.0  # inches
_JOURNAL: Any = {
    **{"font.family": "STIXGeneral", "mathtext.fontset": "stix", "font.size": 9, "pdf.fonttype": 42, "ps.fonttype": 42},
    **{"xtick.direction": "in", "ytick.direction": "in", "axes.linewidth": 0.6, "axes.formatter.use_mathtext": True},
}
PDET = "detection probability (%)"
_FORMATS = ("png", "pdf", "svg", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp")  # that need no other program


class _Shown(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows it even if pyplot was never imported."""
        return png(self)


def new_figure(width: float, height: float) -> Figure:
    return _Shown((width, height), layout="constrained")


def chosen_figure(figures: Figures, kind: str) -> Figure:
    if kind not in figures:
        raise InputError(f"`kind` is '{kind}', and this result has the figures {', '.join(figures)}. Choose one.")
    return _gridded(figures[kind]())


def image_format(path: Path) -> str:
    """Return the format that a file's suffix names. With no suffix, it is PNG."""
    name = path.suffix.lower().removeprefix(".") or "png"
    if name not in _FORMATS:
        raise InputError(f"`plot_file`: {path} names no format of plot. End it in one of .{', .'.join(_FORMATS)}.")
    return name


def _gridded(figure: Figure) -> Figure:
    for axes in figure.axes:
        if not axes.images:
            axes.grid(alpha=0.25)
    return figure


def _rendered(figure: Figure, format_name: str) -> bytes:
    buffer = io.BytesIO()
    _gridded(figure).savefig(buffer, format=format_name, dpi=90)
    return buffer.getvalue()


def png(figure: Figure) -> bytes:
    return _rendered(figure, "png")


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(_rendered(figure, image_format(path)))


def save_for_journal(draw: Callable[[], Figure], path: Path) -> None:
    """Write it as wide as a page's two columns at most, in a serif font that is embedded."""
    with rc_context(_JOURNAL), atomic_write(path) as file:
        figure = draw()
        figure.set_size_inches(figure.get_size_inches() * _JOURNAL_WIDTH / WIDTH)
        figure.savefig(file, format=image_format(path), dpi=300)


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
