"""A figure from a search's result."""

from pathlib import Path

import numpy as np

from cw_dnn.data.sources import Sources
from cw_dnn.io.results import SearchFile
from cw_dnn.report.canvas import new_figure, save


def plot_search(result: SearchFile, statistic: str, injected: Sources, path: Path) -> None:
    """Show each band's p-value, and the loudest candidate on the sky, beside the injected sources."""
    bands, top = result.bands, result.toplists[statistic][0]
    figure = new_figure(10, 3.8)
    axes = figure.add_subplot(
        1, 2, 1, xlabel="frequency (Hz)", ylabel="-log10 of the p-value", title=f"{statistic}, band by band"
    )
    colours = np.where(bands[f"{statistic}_detected"], "C3", "C0")
    width_hz = np.array(bands["freq_max"] - bands["freq_min"])
    axes.bar(
        bands["freq_min"], -np.log10(bands[f"{statistic}_pvalue"]), width_hz, align="edge", color=colours, edgecolor="w"
    )
    axes.axhline(-np.log10(float(result.header["FALSE ALARM"])), color="k", linestyle="--", label="threshold")
    axes.plot(injected.freq_hz, np.zeros(len(injected)), "k^", clip_on=False, label="injected")
    axes.ticklabel_format(useOffset=False)
    axes.legend()
    sky = figure.add_subplot(
        1, 2, 2, xlabel="right ascension (rad)", ylabel="declination (rad)", title="the whole sky was searched"
    )
    sky.plot(injected.alpha_rad, injected.delta_rad, "ko", markersize=13, fillstyle="none", label="injected")
    sky.plot(top["alpha"], top["delta"], "C3*", markersize=9, label="loudest candidate")
    sky.set(xlim=(0, 2 * np.pi), ylim=(-np.pi / 2, np.pi / 2))
    sky.legend()
    save(figure, path)
