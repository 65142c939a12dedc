"""What all figures share."""

from pathlib import Path

from matplotlib.figure import Figure

from cw_dnn.store.atomic import atomic_write


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=90)


def as_text(label: str) -> str:
    """Keep Matplotlib from reading a user's label as mathematics."""
    return label.replace("$", r"\$")
