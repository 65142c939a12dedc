"""Sorting the rows of a toplist into bands of data, and setting aside those that cannot be followed up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import Doppler, columns_of, records
from cw_dnn.data.region import BAND_HZ, FREQ_LIMITS_HZ, MAX_F1DOT_HZ_S, Band
from cw_dnn.followup.climbing import track_bins
from cw_dnn.followup.job import Job
from cw_dnn.followup.reasons import Reason
from cw_dnn.followup.regions import in_middle
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.toplists.toplist import Toplist
from cw_dnn.search.target import MAX_F2DOT_HZ_S2

PLACED = -1  # stands for the reason of a row that is followed up
_SPARE_HZ = 2e-3  # between a band's rows and its ends
_SPARE_BINS = 2
_BATCH = 2**14
_SWEEP_STEP = 4.0  # rows whose spin-down sweeps over this many times more bands go apart, and do not widen the others'


class Placed(NamedTuple):
    rows: NDArray[np.int64]
    given: Arrays  # to their task


def _runs(job: Job, sources: Doppler) -> NDArray[np.int64]:
    """Return which of the files' covered runs of bins holds each source's track, or -1."""
    edges = np.array([(run.start, run.stop) for run in job.files.covered]).ravel()
    speed = 2 * np.pi * sources["orbitasini"] / sources["orbitPeriod"] if "orbitasini" in columns_of(sources) else 0.0
    ends = np.empty((2, len(sources)))
    for own in (slice(first, first + _BATCH) for first in range(0, len(sources), _BATCH)):
        track = track_bins(job.model, job.model.coordinates(sources[own]))
        ends[:, own] = track.min(1), track.max(1)
    low, high = np.searchsorted(edges, [ends[0] * (1 - speed) - _SPARE_BINS, ends[1] * (1 + speed) + _SPARE_BINS])
    return np.where((low == high) & (low % 2 == 1), low // 2, -1)


def _bands(freq_hz: NDArray) -> Iterator[tuple[slice, Band]]:
    """Cut rising frequencies into as few bands as hold them."""
    start = 0
    while start < len(freq_hz):
        stop = int(np.searchsorted(freq_hz, freq_hz[start] + BAND_HZ - 2 * _SPARE_HZ, "right"))
        low_hz = round((freq_hz[start] + freq_hz[stop - 1] - BAND_HZ) / 2, 6)
        yield slice(start, stop), Band(low_hz, low_hz + BAND_HZ)
        start = stop


def _tasks(job: Job, sources: Doppler, rows: NDArray[np.int64], run: NDArray[np.int64]) -> Iterator[Placed]:
    names = [name for name in columns_of(sources) if name not in ("loudness", "rivals")]
    swept = np.abs(sources["f1dot"]) * job.timestamps.span_s / BAND_HZ
    kind = run * 100 + np.ceil(np.log(np.maximum(swept, 1)) / np.log(_SWEEP_STEP))
    for own in (np.flatnonzero(kind == each) for each in np.unique(kind)):
        bands, bins = list(_bands(sources["freq"][own])), job.files.covered[run[own[0]]]
        for block in dict.fromkeys(band.block for _, band in bands):
            parts = [(own[part], band) for part, band in bands if band.block == block]
            alike = sources[np.concatenate([index for index, _ in parts])]
            hull = records(**{name: [alike[name].min(), alike[name].max()] for name in names})
            shared = {"hull": hull, "run": np.array([bins.start, bins.stop])}
            yield from (
                Placed(rows[index], {"sources": sources[index], "band": np.array(band), **shared})
                for index, band in parts
            )


def place(job: Job, toplist: Toplist) -> tuple[list[Placed], NDArray[np.int64]]:
    """Return the tasks, and the reason for which each row has none."""
    sources = in_middle(toplist.sources, job.timestamps.middle_gps - toplist.ref_time_gps)
    reason = np.full(len(sources), PLACED)
    is_supported = (FREQ_LIMITS_HZ[0] <= sources["freq"]) & (sources["freq"] <= FREQ_LIMITS_HZ[1] + BAND_HZ)
    is_supported &= np.abs(sources["f1dot"]) <= MAX_F1DOT_HZ_S
    is_supported &= np.abs(columns_of(sources).get("f2dot", 0.0)) <= MAX_F2DOT_HZ_S2
    reason[~is_supported] = Reason.UNSUPPORTED.code
    reason[toplist.unmodelled] = Reason.UNMODELLED.code
    reason[~np.isfinite(structured_to_unstructured(sources)).all(1)] = Reason.UNREADABLE.code
    rows = np.flatnonzero(reason == PLACED)
    rows = rows[np.argsort(sources["freq"][rows], kind="stable")]
    run = _runs(job, sources[rows])
    reason[rows[run < 0]] = Reason.OUTSIDE.code
    if len(rows) and (run < 0).all():
        raise InputError(
            f"`candidates` runs from {sources['freq'][rows[0]]:.4f} to {sources['freq'][rows[-1]]:.4f} Hz, and the "
            f"SFTs cover {job.files.in_hz(job.files.covered)}, which holds none with its Doppler shift. Check both."
        )
    rows, run, band_hz = rows[run >= 0], run[run >= 0], np.ptp(job.first.ranges.get("freq", (0.0, BAND_HZ)))
    freq_hz = sources["freq"][rows]
    rivals = np.searchsorted(freq_hz, freq_hz + band_hz, "right") - np.searchsorted(freq_hz, freq_hz - band_hz)
    placed = records(**columns_of(sources[rows]), loudness=toplist.loudness[rows], rivals=rivals)
    return list(_tasks(job, placed, rows, run)), reason
