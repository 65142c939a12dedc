"""Bells are made here from their strain, apart from the code that fits them. Sources are LALSuite's."""

import numpy as np
import pytest
from helpers import SQRT_SN, make_scan, source, stamps

from cw_dnn.band.status import Status
from cw_dnn.conditioning.long_glitches import LongGlitches
from cw_dnn.conditioning.whiten import power_of, whiten
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import simulate

BINS, SIZE, SAMPLES = range(35_900, 36_200), SQRT_SN * 30, 2048
ONE, BOTH = stamps(), stamps(2e5, detectors=("H1", "L1"), gaps=True)


def bell(times, middle_s, width_s, freq_hz, snr, detectors=(0,)):
    within_s = np.arange(SAMPLES) * 1800 / SAMPLES
    time_s = times.offset_s[:, None] + within_s
    cycles = freq_hz * time_s - (BINS.start - 500) / 1800 * within_s
    strain = np.exp(-(((time_s - middle_s) / width_s) ** 2) / 2 + 2j * np.pi * cycles)
    bins = np.fft.fft(strain)[:, 500 : 500 + len(BINS)] * np.isin(times.detector_index, detectors)[:, None]
    return (bins * SIZE * snr / np.sqrt(2 * power_of(bins).sum())).astype(np.complex64)


def left_of(times, added):
    """Return the share of something's energy that stays."""
    noise = simulate(times, BINS, None, SQRT_SN, 3).bins
    white = whiten(Spectra(noise + added, BINS.start), times)
    cleaned = LongGlitches(times, 1.0, 100).without(white, slice(100, 200), lambda *_: False)
    return power_of((cleaned.unscaled() - noise) / SIZE).sum() / power_of(added / SIZE).sum()


@pytest.mark.parametrize("times", [ONE, BOTH], ids=["H1", "two detectors with gaps"])
@pytest.mark.parametrize(("width_s", "snr"), [(500, 20), (2000, 100), (9000, 20)])
def test_a_bell_is_subtracted(times, width_s, snr):
    assert left_of(times, bell(times, 4.1e4, width_s, 20.0312, snr)) < 0.05


def test_a_faint_bell_is_found_at_the_frequency_of_a_loud_one():
    faint = bell(ONE, 8e4, 600, 20.0312, 9)
    loud = bell(ONE, 2e4, 600, 20.0312, 20)
    assert left_of(ONE, loud + faint) * (20**2 + 9**2) < 0.3 * 9**2


def test_a_bell_in_both_detectors_stays():
    assert left_of(BOTH, bell(BOTH, 4.1e4, 3000, 20.0312, 30, (0, 1))) > 0.95


@pytest.mark.parametrize("cos_iota", [0.0, 1.0])
@pytest.mark.parametrize("sfts", [5, 12, 24, 55])
def test_a_source_stays_even_if_it_is_a_transient(sfts, cos_iota):
    signal = simulate(ONE, BINS, source(20.03, 1, ONE.middle_gps, cos_iota=cos_iota)).bins
    signal[sfts:] = 0
    signal = np.float32(SIZE * np.sqrt(100 * 55 / sfts / power_of(signal / SIZE).sum())) * signal
    assert left_of(ONE, signal) > 0.95


def test_a_band_with_a_long_glitch_keeps_its_source(monkeypatch):
    scan, band = make_scan("cascade", ONE, 20)
    glitch, bins = bell(ONE, 5e4, 6000, 20.0312, 60), scan.window(band)
    quiet, loud = (
        Spectra(simulate(ONE, BINS, each, SQRT_SN, 3).bins + glitch, BINS.start).cut(bins)
        for each in (None, source(20.01, 6, ONE.middle_gps))
    )
    outcomes = scan.search(quiet, band), scan.search(loud, band)
    assert [each.status for each in outcomes] == [Status.OK] * 2 and outcomes[0].loudest < 3 < 15 < outcomes[1].loudest
    monkeypatch.setattr(LongGlitches, "without", lambda _, white, *__: white)
    assert scan.search(quiet, band).status is Status.REJECTED  # control
