"""Signals and noise from LALSuite's injection machinery, the reference for every test."""

from pathlib import Path
from typing import Any

import lal
import lalpulsar
import numpy as np

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.records import TRANSIENT, as_dicts
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.data.window import Windows
from cw_dnn.io.lal.calls import LALError, capture
from cw_dnn.io.lal.catalogue import stack_bins
from cw_dnn.io.lal.doppler import set_doppler
from cw_dnn.io.lal.states import ephemerides
from cw_dnn.io.lal.windows import MIXED_BINS, parse_window, windowed

_LEAKAGE_HZ = 0.015


def _pulsars(sources: Sources) -> Any:
    pulsars = lalpulsar.CreatePulsarParamsVector(len(sources))
    for i, (pulsar, source) in enumerate(zip(pulsars.data, as_dicts(sources.doppler), strict=True)):
        h0, cos_iota = sources.h0[i], sources.cos_iota[i]
        pulsar.Amp.aPlus, pulsar.Amp.aCross = h0 * (1 + cos_iota**2) / 2, h0 * cos_iota
        pulsar.Amp.psi, pulsar.Amp.phi0 = sources.psi_rad[i], sources.phi0_rad[i]
        set_doppler(pulsar.Doppler, source, sources.ref_time_gps)
        if sources.transient_window:
            pulsar.Transient.type = lalpulsar.ParseTransientWindowName(sources.transient_window)
            pulsar.Transient.t0, pulsar.Transient.tau = (round(source[name]) for name in TRANSIENT)
    return pulsars


def _time_vectors(timestamps: Timestamps) -> Any:
    vectors = lalpulsar.CreateMultiLIGOTimeGPSVector(len(timestamps.detectors))
    for index in range(len(timestamps.detectors)):
        starts = timestamps.start_ns[timestamps.detector_index == index]
        vector = lalpulsar.CreateTimestampVector(len(starts))
        vector.deltaT = timestamps.timebase_s
        for i, start in enumerate(starts):
            vector.data[i] = lal.LIGOTimeGPS(*divmod(int(start), 10**9))
        vectors.data[index] = vector
    return vectors


def simulate(
    timestamps: Timestamps,
    bins: range,
    sources: Sources | None = None,
    sqrt_sn: float = 0.0,
    seed: int = 0,
    window: str = "rectangular",
) -> Spectra:
    """Return what `lalpulsar_Makefakedata_v5` would write. Different seeds share no noise."""
    windows = Windows((parse_window(window),))
    return simulate_pulsars(timestamps, bins, _pulsars(sources) if sources else None, sqrt_sn, seed, windows)


def simulate_pulsars(
    timestamps: Timestamps, bins: range, pulsars: Any, sqrt_sn: float, seed: int, windows: Windows
) -> Spectra:
    """Like `simulate`, for a `PulsarParamsVector`, and with a window for each SFT."""
    if all(kind.name == "rectangular" for kind in windows.kinds):
        return _rectangular(timestamps, bins, pulsars, sqrt_sn, seed)
    wider = range(max(bins.start - MIXED_BINS, 1), bins.stop + MIXED_BINS)
    spectra = _rectangular(timestamps, wider, pulsars, sqrt_sn, seed)  # Python cannot set a window in LAL's settings
    for window, rows in windows.rows(len(timestamps)).items():
        spectra.bins[rows] = windowed(spectra.bins[rows], window)
    return spectra.cut(bins)


def _rectangular(timestamps: Timestamps, bins: range, pulsars: Any, sqrt_sn: float, seed: int) -> Spectra:
    count = len(timestamps.detectors)
    settings = lalpulsar.CWMFDataParams()
    settings.fMin = bins.start / timestamps.timebase_s
    settings.Band = len(bins) / timestamps.timebase_s
    lalpulsar.ParseMultiLALDetector(settings.multiIFO, list(timestamps.detectors))
    settings.multiNoiseFloor.length = count
    settings.multiNoiseFloor.sqrtSn[:count] = sqrt_sn
    settings.multiTimestamps = _time_vectors(timestamps)
    settings.randSeed = 1 + 8 * seed  # LAL adds each detector's index, and takes 0 to mean random
    return stack_bins(capture(lalpulsar.CWMakeFakeMultiData, 0, None, pulsars, settings, ephemerides())[0][0].data).cut(
        bins
    )


def covering_band(pulsar: Any, timestamps: Timestamps) -> Band | None:
    """Return the band that LAL asks for to simulate a source, or None for a transient that misses the data."""
    start_gps, end_gps = lalpulsar.GetTransientWindowTimespan(pulsar.Transient)
    start_gps = max(start_gps, timestamps.first_gps)
    end_gps = min(end_gps, timestamps.first_gps + timestamps.span_s)
    if end_gps <= start_gps:
        return None
    point, spins = pulsar.Doppler, lalpulsar.PulsarSpinRange()
    spins.refTime, spins.fkdot = point.refTime, point.fkdot
    ends = lal.LIGOTimeGPS(start_gps), lal.LIGOTimeGPS(end_gps)
    try:
        return Band(*capture(lalpulsar.CWSignalCoveringBand, *ends, spins, point.asini, point.period, point.ecc)[0])
    except LALError as error:
        raise InputError(f"`injections`: LAL refuses the source at {point.fkdot[0]:g} Hz ({error}).") from error


def add_sources(spectra: Spectra, timestamps: Timestamps, sources: Sources) -> None:
    """Add each source to rectangular SFTs, in only the bins around it, since LAL's cost grows with the band."""
    held = range(spectra.first_bin, spectra.first_bin + spectra.bins.shape[1])
    pulsars = _pulsars(sources)
    for index, pulsar in enumerate(pulsars.data):
        if not (band := covering_band(pulsar, timestamps)):
            continue
        near = band.widened(_LEAKAGE_HZ).bins(timestamps.timebase_s)
        spectra.cut(near).bins[:] += simulate(timestamps, near, sources.take([index])).cut(held).bins


def write_sfts(timestamps: Timestamps, spectra: Spectra, folder: Path, window: str = "rectangular") -> list[Path]:
    """Write one file per detector, under LAL's official name."""
    paths = []
    for index, detector in enumerate(timestamps.detectors):
        rows = np.flatnonzero(timestamps.detector_index == index)
        sfts = lalpulsar.CreateSFTVector(len(rows), spectra.bins.shape[1])
        for sft, row in zip(sfts.data, rows, strict=True):
            sft.name = detector
            sft.epoch = lal.LIGOTimeGPS(*divmod(int(timestamps.start_ns[row]), 10**9))
            sft.f0, sft.deltaF = spectra.first_bin / timestamps.timebase_s, 1 / timestamps.timebase_s
            sft.data.data[:] = spectra.bins[row]
        name = lalpulsar.SFTFilenameSpec()
        lalpulsar.FillSFTFilenameSpecStrings(name, str(folder), "sft", detector, window, "cwdnn", None, None)
        capture(lalpulsar.WriteSFTVector2StandardFile, sfts, name, "simulated by cw_dnn", True)
        paths.append(Path(lalpulsar.BuildSFTFilenameFromSpec(name)))
    return paths
