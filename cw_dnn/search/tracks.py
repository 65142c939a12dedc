"""Small spectrograms around the best candidates, which let a report be drawn without the SFTs."""

import math

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.records import records
from cw_dnn.search.data import SearchData

SHOWN = 4
_TIMES, _BINS = 96, 40


def _track_hz(setup: Setup, candidate: NDArray) -> NDArray:
    """Return the frequency at the first detector over the span. Without a sky position, it is only the frequency."""
    model, time_s = setup.model, ((np.arange(_TIMES) + 0.5) / _TIMES - 0.5) * setup.timestamps.span_s
    if np.isnan(candidate["alpha"]):
        return candidate["freq"] + np.nan_to_num(candidate["f1dot"]) * (time_s + model.lead_s)
    frequency = model.terms(model.positions(np.zeros(_TIMES, int), time_s))[1]
    return frequency @ model.coefficients(model.coordinates(np.atleast_1d(candidate)), 0.0)[0]


def track_table(rows: NDArray, statistic: str, data: SearchData, setup: Setup) -> NDArray:
    """Return, for each candidate, the mean whitened power of all detectors by time and frequency, and its track."""
    timestamps = setup.timestamps
    timebase_s = timestamps.timebase_s
    # Each SFT counts in every column of time that it covers.
    edges_s = np.linspace(0, timestamps.span_s, _TIMES + 1)[:, None]
    share = np.diff(np.clip(edges_s - timestamps.offset_s, 0, timebase_s), axis=0).astype(np.float32)
    power = np.full((len(rows), _TIMES, _BINS), np.nan, np.float32)
    track = np.empty((len(rows), _TIMES))
    limits = []
    for index, row in enumerate(rows):
        track[index] = _track_hz(setup, row)
        step = math.ceil((np.ptp(track[index]) * timebase_s + 10) / _BINS)
        first = round((track[index].min() + track[index].max()) / 2 * timebase_s - step * _BINS / 2)
        bins = range(first, first + step * _BINS)
        white = whiten(next(data.read([bins])), timestamps)
        part = white.spectra.cut(bins)
        full = np.full((len(timestamps), len(bins)), np.nan, np.float32)
        full[:, part.first_bin - first :][:, : part.bins.shape[1]] = np.abs(part.bins) ** 2
        with np.errstate(invalid="ignore"):
            power[index] = share @ full.reshape(-1, _BINS, step).mean(2) / (share @ white.usable)[:, None]
        limits.append([(bins.start - 0.5) / timebase_s, (bins.stop - 0.5) / timebase_s])
    return records(
        freq=rows["freq"], score=rows[statistic], limits=np.reshape(limits, (-1, 2)), track=track, power=power
    )
