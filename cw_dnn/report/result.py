"""Figures of a search's result."""

from functools import partial

import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import beta

from cw_dnn.data.errors import InputError
from cw_dnn.io.fits import Header
from cw_dnn.io.results import SearchFile
from cw_dnn.report.canvas import WIDTH, Figures, as_text, new_figure
from cw_dnn.report.limits import at_distance
from cw_dnn.report.text import span_days

_FREQUENCY = "frequency (Hz)"
_DAY_S = 86400
_PER_ROOT_HZ = r"($1/\sqrt{\mathrm{Hz}}$)"


def _values(column: NDArray) -> NDArray[np.float64]:
    return np.ma.filled(np.ma.asarray(column, float), np.nan)


def _middle_hz(result: SearchFile) -> NDArray[np.float64]:
    return (_values(result.bands["freq_min"]) + _values(result.bands["freq_max"])) / 2


def _over_frequency(axes: Axes, result: SearchFile) -> dict:
    """Shade the bands that are not ok, and return a style for the points of the rest."""
    bands, bad = result.bands, result.statuses != "ok"
    if bad.any():
        spans = np.column_stack([bands["freq_min"], bands["freq_max"] - bands["freq_min"]])[bad]
        axes.broken_barh(
            spans.tolist(), (0, 1), transform=axes.get_xaxis_transform(), color="0.85", label="vetoed or unsearched"
        )
    low_hz, high_hz = bands["freq_min"][0], bands["freq_max"][-1]
    axes.set(xlabel=_FREQUENCY, xlim=(low_hz, high_hz) if low_hz < high_hz else (low_hz - 1e-3, high_hz + 1e-3))
    axes.ticklabel_format(axis="x", useOffset=False)
    return {"linestyle": "none", "marker": "o", "markersize": 4 if len(bands) < 500 else 1.5}


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderaxespad=0.1)


def scores_figure(result: SearchFile, name: str) -> Figure:
    """Each band's score beside the threshold, and the p-values beside what noise gives."""
    figure, bands, ok = new_figure(WIDTH, 3.6), result.bands, result.statuses == "ok"
    left, right = figure.subplots(1, 2, width_ratios=(2.2, 1))
    style = _over_frequency(left, result)
    freq_hz = _middle_hz(result)
    score = _values(bands[name])
    flagged = np.array(bands[f"{name}_detected"])
    chance = float(result.header["FALSE ALARM"])
    left.plot(freq_hz[ok & ~flagged], score[ok & ~flagged], **style, label="quiet")
    left.plot(freq_hz[flagged], score[flagged], **style | {"markersize": 4}, color="C3", label="flagged")
    if (levels := result.extras.get("THRESHOLDS")) is not None:
        level = _values(levels[name])[np.searchsorted(levels["freq_min"], freq_hz) - 1]
        ends_hz = np.column_stack([bands["freq_min"], bands["freq_max"]]).ravel()
        left.plot(ends_hz, level.repeat(2), "k--", linewidth=1, label=f"threshold for p = {chance:g}")
    if np.max(score, where=ok, initial=0) > 100 and name != "mean2F":
        left.set_yscale("symlog", linthresh=10)
    elif np.max(score, where=ok, initial=0) > 300:
        left.set_yscale("log")
    left.set_ylabel(as_text(name))
    _legend(left)

    pvalue = np.sort(_values(bands[f"{name}_pvalue"])[ok])
    rank = np.arange(1, len(pvalue) + 1)
    expected, floor = rank / (len(pvalue) + 1), 1e-3 / (len(pvalue) + 1)
    right.fill_between(expected, *beta.interval(0.95, rank, rank[::-1]), color="0.85", label="noise, 95%")
    right.plot(expected, np.maximum(pvalue, floor), **style)
    right.plot(expected[pvalue < floor], np.full((pvalue < floor).sum(), floor), "C3v", label="smaller still")
    right.set(
        xscale="log",
        yscale="log",
        xlabel="expected p-value",
        ylabel="p-value",
        xlim=(min(500 * floor, 0.05), 1.2),
        ylim=(floor / 2, 1.5),
    )
    _legend(right)
    return figure


def sky_figure(result: SearchFile, name: str) -> Figure:
    toplist = result.toplists[name][::-1]
    alpha, delta, pvalue = (_values(toplist[key]) for key in ("alpha", "delta", "pvalue"))
    figure, header = new_figure(WIDTH * 0.7, 4), result.header
    west, east = (float(header[f"SEMIPARAM {end}ALPHA"]) for end in ("MIN", "MAX"))
    axes = figure.add_subplot(xlabel="right ascension (rad)", ylabel="declination (rad)")
    if east - west > 6:
        turn = np.linspace(0, 2 * np.pi, 200)
        axes.plot(turn, np.arctan(np.tan(0.4091) * np.sin(turn)), color="0.6", linewidth=1, label="ecliptic")
        axes.plot(
            [1.5 * np.pi, 0.5 * np.pi], [1.1617, -1.1617], "k+", markersize=10, label="its poles, where lines gather"
        )
        axes.set(xlim=(0, 2 * np.pi), ylim=(-np.pi / 2, np.pi / 2))
        _legend(axes)
    alpha = (alpha - (west + east) / 2 + np.pi) % (2 * np.pi) - np.pi + (west + east) / 2
    size = np.where(pvalue <= float(header["FALSE ALARM"]), 50, 8)
    dots = axes.scatter(
        alpha, delta, size, -np.log10(np.maximum(pvalue, 1e-300)), cmap="viridis_r", vmin=-1, vmax=6, zorder=3
    )
    figure.colorbar(dots, label=r"$-\log_{10}$ of the p-value", extend="max").ax.set_ylim(0, 6)
    return figure


def tracks_figure(header: Header, tracks: Table) -> Figure:
    shape = -(-len(tracks) // 2), min(len(tracks), 2)
    figure, days = new_figure(WIDTH * (0.4 + 0.3 * shape[1]), 3 * shape[0]), span_days(header)
    for index, row in enumerate(tracks):
        axes = figure.add_subplot(*shape, index + 1, xlabel="days", ylabel="mHz from the candidate")
        power, track, limits = (
            _values(row["power"]),
            *(1e3 * (_values(row[key]) - row["freq"]) for key in ("track", "limits")),
        )
        top = max(float(np.nanquantile(power, 0.997)), 1.5)
        image = axes.imshow(
            power.T,
            origin="lower",
            aspect="auto",
            extent=(0, days, limits[0], limits[1]),
            vmin=0,
            vmax=top,
            interpolation="nearest",
        )
        for side in (-1, 1):  # beside the track, so as not to hide it
            axes.plot(
                (np.arange(len(track)) + 0.5) / len(track) * days,
                track + side * np.ptp(limits) / 20,
                "r",
                linewidth=0.8,
            )
        axes.set_title(f"{row['freq']:.6f} Hz, score {row['score']:.1f}", fontsize="medium")
        figure.colorbar(image, label="whitened power")
    return figure


def noise_figure(result: SearchFile) -> Figure:
    """Each SFT's noise over time, with the gaps, and the noise over frequency."""
    figure, sfts = new_figure(WIDTH, 3.2), result.extras["SFTS"]
    left, right = figure.subplots(1, 2)
    for name in result.detectors:
        own = sfts[sfts["detector"] == name]
        left.plot(
            (own["start_gps"] - result.header["START GPS"]) / _DAY_S,
            _values(own["sqrt_sn"]),
            ".",
            markersize=3,
            label=as_text(name),
        )
    left.set(xlabel=f"days from GPS {result.header['START GPS']:.0f}", ylabel=rf"$\sqrt{{S_n}}$ {_PER_ROOT_HZ}")
    right.plot(_middle_hz(result), _values(result.bands["sqrt_sn"]), **_over_frequency(right, result))
    for axes in (left, right):
        low, high = (
            axes.dataLim.intervaly
            if axes is left
            else (f(_values(result.bands["sqrt_sn"])) for f in (np.nanmin, np.nanmax))
        )
        axes.set(yscale="log" if high > 5 * low else "linear", ylim=(low / 1.2, high * 1.2))
    _legend(left)
    return figure


def _fitted_to(axes: Axes, *values: NDArray) -> None:
    if np.isfinite(values).any():
        low, high = np.nanmin(values), np.nanmax(values)
        axes.set(yscale="log" if high > 5 * low else "linear", ylim=(low / 1.2, high * 1.2))


def limits_figure(result: SearchFile) -> Figure:
    figure, bands = new_figure(WIDTH, 5), result.bands
    upper, lower = figure.subplots(2, 1, sharex=True)
    h0, error, depth = (_values(bands[key]) for key in ("h0_limit", "h0_limit_error", "depth"))
    upper.errorbar(_middle_hz(result), h0, error, **_over_frequency(upper, result), elinewidth=0.7, label="upper limit")
    lower.errorbar(_middle_hz(result), depth, depth * error / h0, **_over_frequency(lower, result), elinewidth=0.7)
    upper.set(xlabel="", ylabel=rf"$h_0^{{{100 * float(result.header['CONFIDENCE']):g}\%}}$")
    spin_down = [_values(bands["spin_down_limit"])] if "spin_down_limit" in bands.colnames else []
    for each in spin_down:
        label = f"spin-down limit at {result.header['DISTANCE']:g} kpc"
        upper.plot(_middle_hz(result), each, "k--" if len(each) > 1 else "k_", linewidth=1, markersize=30, label=label)
    _fitted_to(upper, h0, *spin_down)
    lower.set_ylabel(f"depth {_PER_ROOT_HZ}")
    _legend(upper)
    return figure


def ellipticity_figure(result: SearchFile) -> Figure:
    figure = new_figure(WIDTH, 5)
    upper, lower = figure.subplots(2, 1, sharex=True)
    for axes, column in ((upper, "ellipticity_limit"), (lower, "distance_reached")):
        axes.plot(_middle_hz(result), _values(result.bands[column]), **_over_frequency(axes, result))
        _fitted_to(axes, _values(result.bands[column]))
    upper.set(xlabel="", ylabel=rf"$\epsilon$ at {result.header['DISTANCE']:g} kpc")
    lower.set_ylabel(r"reach for $\epsilon = 10^{-6}$ (kpc)")
    return figure


def figures(result: SearchFile, statistic: str) -> Figures:
    """Return those that a result has the data for."""
    if statistic not in result.statistics:
        raise InputError(f"`statistic` is '{statistic}', and this result has {', '.join(result.statistics)}.")
    drawn: Figures = {"scores": partial(scores_figure, result, statistic)}
    ends = [[result.header[f"SEMIPARAM {end}{angle}"] for angle in ("ALPHA", "DELTA")] for end in ("MIN", "MAX")]
    if ends[0] != ends[1] and np.isfinite(_values(result.toplists[statistic]["alpha"])).any():
        drawn["sky"] = partial(sky_figure, result, statistic)
    if len(result.extras.get("TRACKS", ())):
        drawn["tracks"] = partial(tracks_figure, result.header, result.extras["TRACKS"])
    if "SFTS" in result.extras:
        drawn["noise"] = partial(noise_figure, result)
    if "CONFIDENCE" in result.header:
        drawn["limits"] = partial(limits_figure, at_distance(result))
        drawn["ellipticity"] = partial(ellipticity_figure, at_distance(result))
    return drawn
