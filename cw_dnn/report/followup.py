"""Figures of a follow-up's result."""

import math
from functools import partial

import numpy as np
from astropy.table import Row, Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import offsets
from cw_dnn.io.followups import VERDICTS, FollowUpFile
from cw_dnn.report.canvas import WIDTH, Figures, new_figure
from cw_dnn.report.result import tracks_figure
from cw_dnn.report.text import span_days

_MARKS = dict(zip(VERDICTS, (("C3", "*", 90), ("C1", "D", 25), ("C0", "x", 15), ("0.5", ".", 10)), strict=True))
_MOST_DRAWN = 5000  # groups of one verdict
_TWO_F = r"$2\mathcal{F}$"
_SYMBOLS = {
    **{"freq": ("f", "Hz"), "alpha": (r"\alpha", "rad"), "delta": (r"\delta", "rad"), "f1dot": (r"\dot f", "Hz/s")},
    **{"f2dot": (r"\ddot f", "Hz/s$^2$"), "orbitasini": (r"a \sin i", "s"), "orbitPeriod": ("P", "s")},
    **{"orbitTasc": (r"T_\mathrm{asc}", "s"), "h0": ("h_0", ""), "cosi": (r"\cos\iota", "")},
    **{"psi": (r"\psi", "rad"), "phi0": (r"\phi_0", "rad")},
}
_BINS, _ENCLOSED = 24, (0.9, 0.5)


def verdicts_figure(result: FollowUpFile) -> Figure:
    """Each group's coherent 2F, over frequency and beside what its first row promised."""
    figure, groups, rows = new_figure(WIDTH, 3.8), result.groups, result.candidates
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(1.7, 1))
    promised = np.zeros(rows["group"].max() + 1)
    np.fmax.at(promised, np.array(rows["group"]), np.array(rows["expected2F"]))
    for verdict, (colour, marker, size) in reversed(_MARKS.items()):
        if len(own := groups[groups["verdict"] == verdict][:_MOST_DRAWN]):
            style = {"c": colour, "marker": marker, "s": size, "label": verdict}
            left.scatter(own["freq"], own["mean2F"], **style)
            right.scatter(promised[own["group"]], own["mean2F"], **style)
    left.set(xlabel="frequency (Hz)", ylabel=f"coherent {_TWO_F}", yscale="log")
    left.ticklabel_format(axis="x", useOffset=False)
    left.xaxis.set_major_locator(MaxNLocator(5))
    right.set(xlabel=f"{_TWO_F} that its rows promised", xscale="log")
    ends = min(*right.get_xlim(), *left.get_ylim(), 9), 1.3 * max(*right.get_xlim(), *left.get_ylim(), 100)
    right.plot(ends, ends, "k--", linewidth=1, label="as promised")
    right.set(xlim=ends, ylim=ends)
    figure.legend(*right.get_legend_handles_labels(), loc="outside upper right", ncols=5, frameon=False)
    return figure


def _beside_expected(axes: Axes, x: NDArray, seen: NDArray, expected: NDArray, segments: NDArray | int = 1) -> None:
    scatter = np.sqrt((4 * expected - 8) / segments)
    axes.fill_between(
        x, np.maximum(expected - scatter, 0), expected + scatter, color="0.85", label=r"expected, $\pm\sigma$"
    )
    axes.plot(x, seen, "o-", color="C3", markersize=4, label="measured")


def evidence_figure(result: FollowUpFile, group: Row) -> Figure:
    figure, days = new_figure(WIDTH, 3.3), span_days(result.header)
    coherence, time, parts = figure.subplots(1, 3, width_ratios=(1, 1, 1.4))
    _beside_expected(
        coherence, days / group["segments"], group["by_coherence"], group["by_coherence_expected"], group["segments"]
    )
    coherence.set(xlabel="coherence time (days)", ylabel=f"mean {_TWO_F}", ylim=(0, None))
    steps = len(group["by_time"])
    _beside_expected(time, days * np.arange(1, steps + 1) / steps, group["by_time"], group["by_time_expected"])
    time.set(xlabel="data used (days)", ylabel=_TWO_F, xlim=(0, None), ylim=(0, None))
    labels = [*result.detectors, "1st\nhalf", "2nd\nhalf", "Doppler\noff"]
    seen, expected = (np.r_[group[f"by_detector{end}"], group[f"by_half{end}"]] for end in ("", "_expected"))
    parts.bar(labels, [*seen, group["doppler_off2F"]], color=["C3"] * len(seen) + ["C0"], width=0.6)
    parts.errorbar(labels[:-1], expected, np.sqrt(4 * expected - 8), fmt="k_", markersize=12)
    parts.set_ylabel(_TWO_F)
    figure.legend(*time.get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    return figure


def _shown(name: str, values: NDArray) -> tuple[NDArray, str]:
    """Return values as numbers near 1, from an origin if they lie far from zero, and their label."""
    (symbol, unit), spread = _SYMBOLS[name], np.ptp(np.quantile(values, [0.01, 0.99]))
    values = values[0] + offsets(name, values, values[0]) if name == "alpha" else values
    if abs(np.median(values)) > 30 * spread:
        values, symbol = values - np.median(values), rf"\Delta {symbol}"
    power = math.floor(math.log10(np.abs(values).max()))
    if -2 < power < 2:
        return values, f"${symbol}$" + f" ({unit})" * bool(unit)
    return values / 10.0**power, f"${symbol}$\n($10^{{{power}}}$ {unit}".rstrip() + ")"


def corner_figure(samples: Table) -> Figure:
    shown = [
        _shown(name, np.array(samples[name]))
        for name in _SYMBOLS
        if name in samples.colnames and np.ptp(samples[name]) > 1e-13 * np.abs(samples[name]).max()
    ]
    figure = new_figure(WIDTH, WIDTH)
    grid = figure.subplots(len(shown), len(shown), sharex="col", squeeze=False)
    edges = [np.histogram_bin_edges(np.quantile(values, [0.001, 0.999]), _BINS) for values, _ in shown]
    for (row, column), axes in np.ndenumerate(grid):
        (x, x_label), (y, y_label) = shown[column], shown[row]
        axes.set_visible(column <= row)
        if column == row:
            axes.stairs(*np.histogram(x, edges[column]), color="C0")
            for end in np.quantile(x, [0.05, 0.95]):
                axes.axvline(end, color="0.4", linestyle=":", linewidth=0.8)
        elif column < row:
            density = gaussian_filter(np.histogram2d(y, x, [edges[row], edges[column]])[0], 1.0)
            ranked = np.sort(density.ravel())[::-1]
            levels = np.unique(
                [*ranked[np.searchsorted(ranked.cumsum(), np.multiply(_ENCLOSED, ranked.sum()))], 2 * ranked[0]]
            )
            extent = *edges[column][[0, -1]], *edges[row][[0, -1]]
            axes.contourf(density, levels, extent=extent, colors=["#aecde3", "C0"])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(3, prune="both"))
        axes.tick_params(labelleft=column == 0 < row, left=column < row, labelsize="small")
        axes.set(
            xlabel=x_label * (row == len(shown) - 1), ylabel=y_label * (column == 0 < row), xlim=edges[column][[0, -1]]
        )
    figure.align_labels()
    return figure


def figures(result: FollowUpFile, group: int) -> Figures:
    """Return those of the whole result, and of one group."""
    if not 1 <= group <= len(result.groups):
        raise InputError(f"`group` is {group}. Give a number from 1 to {len(result.groups)}.")
    drawn: Figures = {
        "verdicts": partial(verdicts_figure, result),
        "evidence": partial(evidence_figure, result, result.groups[group - 1]),
    }
    if len(samples := result.samples(group)):
        drawn["corner"] = partial(corner_figure, samples)
        drawn["track"] = partial(tracks_figure, result.header, result.tracks[result.tracks["group"] == group])
    return drawn
