"""Saying what a long search will cost, before it starts."""

import itertools
import math
import sys

import numpy as np

from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.geometry.plan import rung_of
from cw_dnn.search.doublefft import DoubleFFTSearch
from cw_dnn.search.mean2f import WeaveSearch
from cw_dnn.search.scorer import Statistic

LONG_RUN_S = 60
MOST_CPU_S = 3600e4  # for doublefft: a week on 64 cores


def announce_cost(statistic: Statistic, bands: list[Band]) -> None:
    if not isinstance(statistic, WeaveSearch | DoubleFFTSearch):
        return
    cpu_s = len(bands) * np.mean([statistic.cpu_s(band) for band in bands[:: math.ceil(len(bands) / 100)]])
    if isinstance(statistic, WeaveSearch):  # it calibrates on one band in each rung
        cpu_s += sum(statistic.cpu_s(next(group)) for _, group in itertools.groupby(bands, rung_of))
    message = f"{statistic.name}: the estimated cost is {cpu_s:.3g} CPU s ({cpu_s / 3600:.3g} CPU hours)"
    cure = "A narrower --freq, --alpha, --delta or --f1dot costs less."
    if isinstance(statistic, DoubleFFTSearch):
        message += f", for {statistic.grid(bands[-1]).cell_count:,} points in sky and spin-down"
        if cpu_s > MOST_CPU_S:
            raise InputError(f"{message}, and one run is limited to {MOST_CPU_S / 3600:.0f} CPU hours. {cure}")
    if cpu_s > LONG_RUN_S:
        print(f"{message}. {cure}", file=sys.stderr, flush=True)
