"""LALSuite's 2F and amplitudes for candidates."""

import logging

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.records import DOPPLER, columns_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.io.handover import TWO_F
from cw_dnn.io.lal.calls import LALError
from cw_dnn.io.lal.fstat import MARGIN_BINS, column_names, measure
from cw_dnn.search.data import SearchData

_BEYOND_HZ = 2e-3  # a fit may lie a little outside its band
_LOG = logging.getLogger(__name__)


def measurements(candidates: NDArray, data: SearchData, setup: Setup, bands: list[Band]) -> NDArray:
    """Return further columns for rows of a toplist, from the SFTs that are usable around each one's band."""
    timestamps, sweep = setup.timestamps, setup.sweep
    values = records(
        **{
            name: np.full(len(candidates), np.nan, np.float32 if TWO_F in name else float)
            for name in column_names(timestamps)
        }
    )
    home = np.searchsorted([band.low_hz for band in bands], candidates["freq_min"])
    located = np.all([np.isfinite(candidates[name]) for name in DOPPLER], 0)
    groups = [np.flatnonzero((home == index) & located) for index in np.unique(home[located])]
    reaches = []
    for rows in groups:
        band, freqs_hz = bands[home[rows[0]]], candidates["freq"][rows]
        ends = min(band.low_hz - _BEYOND_HZ, freqs_hz.min()), max(band.high_hz + _BEYOND_HZ, freqs_hz.max())
        low, high = sweep.reach(Band(*ends))
        slack_hz = 2 / timestamps.timebase_s + 1e-6 * high
        reaches.append(Band(low - slack_hz, high + slack_hz))
    wanted = [range(bins.start - MARGIN_BINS, bins.stop + MARGIN_BINS) for bins in map(sweep.with_leakage, reaches)]
    for rows, reach, raw in zip(groups, reaches, data.read(wanted), strict=True):
        if (usable := whiten(raw, timestamps).usable).any():
            spectra = Spectra(raw.bins[usable], raw.first_bin)
            try:
                measured = measure(timestamps.take(usable), spectra, reach, candidates[rows], setup.ref_time_gps)
            except (LALError, ValueError) as error:  # one band's data must not cost the others their results
                _LOG.warning("LAL gives no 2F at %.10g Hz (%s).", candidates["freq"][rows[0]], error)
                continue
            measured["h0"] /= setup.windows.coherent_gain(raw.bins, usable)
            for name, column in columns_of(measured).items():
                values[name][rows] = column
    return values
