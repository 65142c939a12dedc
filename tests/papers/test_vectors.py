"""The preprocessing, against the 2022 paper's equations applied to LALSuite's time series."""

import math

import lal
import lalpulsar
import numpy as np
import pytest
import torch
from helpers import SQRT_SN, source, stamps
from scipy.interpolate import CubicSpline
from scipy.signal import hilbert

from cw_dnn.data.series import Spectra
from cw_dnn.io.lal import fakedata
from cw_dnn.io.lal.catalogue import stack_bins
from cw_dnn.io.lal.states import ephemerides
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ, LENGTH, Frame
from cw_dnn.papers.yamamoto2022.network import second_fft
from cw_dnn.papers.yamamoto2022.populations import line_vectors, source_vectors
from cw_dnn.papers.yamamoto2022.skygrid import Point
from cw_dnn.papers.yamamoto2022.vectors import Strain
from cw_dnn.search.data import setup_for
from cw_dnn.signal.noise import complex_noise
from cw_dnn.signal.tones import Tones, line_tones

TIMES, SEGMENTS, LOW_HZ, STEP = stamps(2**20 + 6000), 512, 99.9, 204800
FILLED = slice((LENGTH - SEGMENTS) // 2, (LENGTH + SEGMENTS) // 2)  # of a vector
POINT = Point(2.1, 0.6, 0.0)
SOURCE = source(100.0001, 10, TIMES.middle_gps, 2.1004, 0.6003, 0.0)
UNIT = SQRT_SN * 30


@pytest.fixture(scope="module")
def lal_data():
    """A source in noise: its SFTs, and the time series that they were made from.

    Both have the whole band. An SFT's edges leak into every bin, so fewer bins would not hold the same series.
    """
    settings = lalpulsar.CWMFDataParams()
    settings.fMin, settings.Band, settings.randSeed = LOW_HZ, 0.5, 1
    lalpulsar.ParseMultiLALDetector(settings.multiIFO, ["H1"])
    settings.multiNoiseFloor.length, settings.multiNoiseFloor.sqrtSn[0] = 1, SQRT_SN
    settings.multiTimestamps = fakedata._time_vectors(TIMES)
    sfts, series = lalpulsar.CWMakeFakeMultiData(0, 0, fakedata._pulsars(SOURCE), settings, ephemerides())
    return stack_bins(sfts.data), series.data[0].data.data.copy(), series.data[0].deltaT


def by_the_paper(lal_data, point, step, resampled=True):
    _, series, step_s = lal_data
    nodes = fakedata._time_vectors(TIMES).data[0]
    states = lalpulsar.GetDetectorStates(nodes, lalpulsar.GetSiteInfo("H1"), ephemerides(), 0)
    sky = lal.SkyPosition()
    sky.system, sky.longitude, sky.latitude = lal.COORDINATESYSTEM_EQUATORIAL, *point[:2]
    times = lalpulsar.GetSSBtimes(states, sky, lal.LIGOTimeGPS(TIMES.middle_gps), lalpulsar.SSBPREC_RELATIVISTIC)
    m = np.arange(2048)
    tau = (np.arange(SEGMENTS)[:, None] - SEGMENTS / 2) * 2048 + m
    t = CubicSpline(times.DeltaT.data, TIMES.offset_s)(tau) if resampled else tau + TIMES.span_s / 2  # Eq. 9
    analytic = CubicSpline(np.arange(len(series)) * step_s, hilbert(series) / 2)(t) * np.exp(2j * np.pi * LOW_HZ * t)
    edge = np.minimum(m, 2048 - m)
    window = np.where(edge < 128, (1 - np.cos(2 * np.pi * edge / 256)) / 2, 1)  # Eq. 23
    spin = np.exp(-1j * np.pi * point.f1dot_hz_s * tau**2)
    pixels = (window * analytic * spin * np.exp(-2j * np.pi * m * step / 2048)).mean(1)  # Eq. 25
    return np.fft.fftshift(np.fft.fft(pixels)) / SEGMENTS * math.sqrt(2 * 2048) / SQRT_SN  # Eqs. 33, 34 and 39


def ours(spectra, point, step, anchor=POINT):
    strain = Strain(Spectra(spectra.bins / np.float32(UNIT), spectra.first_bin), TIMES, np.ones(len(TIMES)))
    spectrogram = strain.spectrogram(Frame(setup_for(TIMES).model, anchor), range(STEP - 40, STEP + 40))
    return second_fft(torch.from_numpy(spectrogram.vectors(point, range(step, step + 1))[..., FILLED]))[0, 0].numpy()


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("step", [STEP, STEP - 31])
def test_vectors_are_the_papers_in_amplitude_and_phase(lal_data, step):
    found = ours(lal_data[0], POINT, step)
    assert error(found, by_the_paper(lal_data, POINT, step)) < 0.06
    assert error(found, by_the_paper(lal_data, POINT, step, resampled=False)) > 1


def test_a_neighbouring_grid_point_shares_the_spectrogram(lal_data):
    neighbour = Point(2.1012, 0.6018, -1e-11)
    expected = by_the_paper(lal_data, neighbour, STEP + 1)
    assert error(ours(lal_data[0], neighbour, STEP + 1), expected) < 0.06
    assert error(ours(lal_data[0], POINT, STEP + 1), expected) > 0.5


def test_the_variance_follows_gaps_and_weights():
    rng, times = np.random.default_rng(0), stamps(2**20, detectors=("H1", "L1"), gaps=True)
    weight, frame = rng.uniform(0.2, 2, len(times)), Frame(setup_for(times).model, POINT)
    strain = Strain(Spectra(complex_noise(rng, (len(times), 400)), 179800), times, weight)
    power = (abs(strain.spectrogram(frame, range(STEP - 150, STEP + 150)).bins) ** 2).mean(1)
    assert error(power, frame.variance(weight)) < 0.08 and error(power, frame.variance(weight[::-1])) > 0.2
    assert not power[frame.variance(weight) == 0].any()


def test_trainings_sources_and_lines_are_lals():
    bins, frame = range(179950, 180050), Frame(setup_for(TIMES).model, POINT)
    spectra = fakedata.simulate(TIMES, bins, SOURCE)
    vector = source_vectors(frame, POINT, SOURCE, 100.0)[0, FILLED].astype(complex) / SQRT_SN
    assert error(second_fft(torch.from_numpy(vector)).numpy(), ours(spectra, POINT, STEP)) < 0.05

    seen_hz = float(100 * BIN_HZ**-1 / np.diff(frame.detector_s[0, ::2])[FILLED].mean())
    line = line_tones(np.random.default_rng(0), TIMES, 0, seen_hz, UNIT, 0.0)
    line = Tones(line.amplitude, seen_hz * (TIMES.offset_s + 900 - TIMES.span_s / 2), line.freq_hz)
    expected = second_fft(torch.from_numpy(line_vectors(frame, np.array([seen_hz]), np.ones(1), 100.0)[:, FILLED]))[
        0
    ].numpy()
    assert error(ours(Spectra(line.in_sfts(bins, 1800.0), bins.start), POINT, STEP), expected) < 0.05
