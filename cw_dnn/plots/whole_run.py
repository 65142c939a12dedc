"""Depth against cost over whole runs."""

from itertools import groupby
from pathlib import Path

import numpy as np

from cw_dnn.benchmark.markdown import Records
from cw_dnn.benchmark.report_whole_run import PUBLISHED, depths
from cw_dnn.plots.canvas import new_figure, save


def plot_whole_run(records: Records, folder: Path) -> None:
    if not (measured := [record for record in depths(records) if record["d90"]]):
        return
    figure = new_figure(8, 5.5)
    axes = figure.subplots()
    for (data, freq_hz), group in groupby(measured, lambda record: (record["data"], record["freq_hz"])):
        cpu_s, depth, high = np.transpose([(r["cpu_s"], r["d90"]["value"], r["d90"]["high"]) for r in group])
        axes.errorbar(cpu_s, depth, high - depth, marker="o", label=f"{data}, {freq_hz:g} Hz")
    for index, (name, depth) in enumerate(PUBLISHED.items()):
        axes.axhline(depth, color="gray", linestyle=":", label=None if index else "published, in real noise (quoted)")
        axes.annotate(name, (0.6, depth), xycoords=("axes fraction", "data"), va="bottom", color="gray", fontsize=8)
    for weave in records.get("whole-run-weave", {}).values():
        label = f"cost of the reference Weave search, {weave['freq_hz']:g} Hz"
        axes.axvline(weave["cpu_s"], color="black", linestyle="--", label=label)
    axes.set(xscale="log", xlabel="CPU s per band of 50 mHz", ylabel="D90, in simulated noise")
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    save(figure, folder / "whole-run.png")
