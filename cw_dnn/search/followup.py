"""LALSuite's 2F and amplitudes for candidates."""

import logging

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import whiten
from cw_dnn.lalio.calls import LALError
from cw_dnn.lalio.fstat import MARGIN_BINS, measure
from cw_dnn.search.data import SearchData
from cw_dnn.search.parts import records
from cw_dnn.search.scorer import Setup

_BEYOND_HZ = 2e-3  # a fit may lie a little outside its band
_LOG = logging.getLogger(__name__)


def measurements(candidates: NDArray, data: SearchData, setup: Setup, bands: list[Band]) -> NDArray:
    """Return further columns for rows of a toplist, from the SFTs that are usable around each one's band."""
    timestamps, sweep = setup.timestamps, setup.sweep
    sources = np.column_stack([candidates[name] for name in ("freq", "alpha", "delta", "f1dot")])
    names = ["h0", "cosi", "psi", "phi0", "mean2F", *(f"mean2F_{name}" for name in timestamps.detectors)]
    values = np.full((len(sources), len(names)), np.nan)
    home = np.searchsorted([band.low_hz for band in bands], candidates["freq_min"])
    located = np.isfinite(sources).all(1)
    groups = [np.flatnonzero((home == index) & located) for index in np.unique(home[located])]
    reaches = []
    for rows in groups:
        band, freqs_hz = bands[home[rows[0]]], sources[rows, 0]
        ends = min(band.low_hz - _BEYOND_HZ, freqs_hz.min()), max(band.high_hz + _BEYOND_HZ, freqs_hz.max())
        low, high = sweep.reach(Band(*ends))
        slack_hz = 2 / timestamps.timebase_s + 1e-6 * high
        reaches.append(Band(low - slack_hz, high + slack_hz))
    wanted = [range(bins.start - MARGIN_BINS, bins.stop + MARGIN_BINS) for bins in map(sweep.with_leakage, reaches)]
    for rows, reach, raw in zip(groups, reaches, data.read(wanted), strict=True):
        if (usable := whiten(raw, timestamps).usable).any():
            kept = timestamps.take(usable)
            columns = [*range(5), *(names.index(f"mean2F_{name}") for name in kept.detectors)]
            spectra = Spectra(raw.bins[usable], raw.first_bin)
            try:
                values[rows[:, None], columns] = measure(kept, spectra, reach, sources[rows], setup.ref_time_gps)
            except (LALError, ValueError) as error:  # one band's data must not cost the others their results
                _LOG.warning("LAL gives no 2F at %.10g Hz (%s).", sources[rows[0], 0], error)
            values[rows, 0] /= setup.windows.coherent_gain(raw.bins, usable)
    measured = zip(names, values.T, strict=True)
    return records(**{name: each.astype(np.float32) if name.startswith("mean2F") else each for name, each in measured})
