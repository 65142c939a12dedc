"""LALSuite's 2F and amplitudes for candidates."""

import logging
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.fft import fft, ifft
from scipy.interpolate import CubicSpline

from cw_dnn.band.setup import Setup
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.records import DOPPLER, ORBIT, Doppler, columns_of, records
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.io.handover import TWO_F
from cw_dnn.io.lal.calls import LALError
from cw_dnn.io.lal.fstat import MARGIN_BINS, column_names, measure
from cw_dnn.search.data import SearchData
from cw_dnn.signal.amplitudes import AMPLITUDES, amplitude_errors, circular_of, draw_amplitudes
from cw_dnn.signal.phase import Motion

_BEYOND_HZ = 2e-3  # a fit may lie a little outside its band
_NODES = 13  # in an SFT, at which a source's own delay is exact
_SAME_CYCLES = 0.02  # within which candidates share the phase that it adds
_DRAWS = 1000  # of the amplitudes, which give their errors to about 5%
_LOG = logging.getLogger(__name__)


def _without_delay(setup: Setup, timestamps: Timestamps, spectra: Spectra, source: Doppler) -> Spectra:
    """Take out of some SFTs the phase that one source's orbit or timing solution adds."""
    nodes, count = np.linspace(0, 1, _NODES), spectra.bins.shape[1]
    gps = timestamps.first_gps + timestamps.offset_s[:, None] + timestamps.timebase_s * nodes
    which = np.array([setup.timestamps.detectors.index(name) for name in timestamps.detectors])
    delay_s = setup.model.own_delay_s(source, which[timestamps.detector_index].repeat(_NODES), gps.ravel())
    delay_s = CubicSpline(nodes, delay_s.reshape(gps.shape), 1)(np.arange(count) / count)
    seen_hz = source["freq"] + source["f1dot"] * (gps[:, [_NODES // 2]] - setup.ref_time_gps)
    bins = fft(ifft(spectra.bins.astype(complex)) * np.exp(-2j * np.pi * seen_hz * delay_s))
    return Spectra(bins.astype(np.complex64), spectra.first_bin)


def _measured(setup: Setup, timestamps: Timestamps, spectra: Spectra, reach: Band, sources: NDArray) -> NDArray:
    """LAL's F-statistic is given SFTs in which the source is isolated.

    It knows no timing solution, and it loses most of a source whose orbit moves it through the bins of one SFT.
    """
    model, measure_in = setup.model, partial(measure, ref_time_gps=setup.ref_time_gps, transient=setup.region.transient)
    if model.motion == Motion():
        return measure_in(timestamps, spectra, reach, sources)
    reach = Band(*(reach[i] * (1 - model.motion.doppler[i]) for i in (0, 1)))
    alike = np.rint((sources["freq"] - sources["freq"][0]) * np.ptp(model.hourly.clock_s) / _SAME_CYCLES)
    group = np.arange(len(sources)) if setup.region.orbit else alike
    parts = [np.flatnonzero(group == each) for each in np.unique(group)]
    isolated = records(**{name: column for name, column in columns_of(sources).items() if name not in ORBIT})
    measured = [
        measure_in(timestamps, _without_delay(setup, timestamps, spectra, sources[rows[:1]]), reach, isolated[rows])
        for rows in parts
    ]
    return np.concatenate(measured)[np.argsort(np.concatenate(parts))]


def unmeasured(count: int, timestamps: Timestamps) -> NDArray:
    names = [*column_names(timestamps), *(f"{name}_error" for name in AMPLITUDES)]
    return records(**{name: np.full(count, np.nan, np.float32 if TWO_F in name else float) for name in names})


def _with_errors(measured: NDArray) -> dict[str, NDArray]:
    """The amplitudes' errors are those at the stated frequency, sky and spin-down."""
    errors = {f"{name}_error": np.full(len(measured), np.nan) for name in AMPLITUDES}
    for row in np.flatnonzero((measured["h0"] > 0) & (measured[TWO_F] > 0)):
        one = measured[[row]]
        best = circular_of(*(one[name] for name in AMPLITUDES)) + 1e-9 * one["h0"]
        draws = draw_amplitudes(np.random.default_rng(0), best, one["gram"], one[TWO_F] / 2, _DRAWS)
        for name, error in amplitude_errors(best, draws).items():
            errors[f"{name}_error"][row] = error[0]
    return columns_of(measured, "gram") | errors


def measurements(candidates: NDArray, data: SearchData, setup: Setup, bands: list[Band]) -> NDArray:
    """Return further columns for rows of a toplist, from the SFTs that are usable around each one's band."""
    timestamps, sweep = setup.timestamps, setup.sweep
    values = unmeasured(len(candidates), timestamps)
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
                measured = _measured(setup, timestamps.take(usable), spectra, reach, candidates[rows])
            except (LALError, ValueError) as error:  # one band's data must not cost the others their results
                _LOG.warning("LAL gives no 2F at %.10g Hz (%s).", candidates["freq"][rows[0]], error)
                continue
            measured["h0"] /= setup.windows.coherent_gain(raw.bins, usable)
            for name, column in _with_errors(measured).items():
                values[name][rows] = column
    return values
