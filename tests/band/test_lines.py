"""Lines and glitches, under default options."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SQRT_SN, bins_around, joined, make_sfts, source, stamps, without_line_removal

from cw_dnn.datasets.realistic import Line, Noise
from cw_dnn.io.lal.fakedata import add_sources, write_sfts
from cw_dnn.search import search

BOTH, RANGE = stamps(3e5, detectors=("H1", "L1")), (30, 30.2)
LINES = [Line("H1", 30.02, 1.0), Line("L1", 30.07, 0.5, 3e-4), Line("H1", 30.13, 0.04), Line("L1", 30.18, 30.0)]


def files(folder, noise, sources=None, timestamps=BOTH):
    spectra = noise.spectra(timestamps, bins_around(30.1, timestamps), 1)
    if sources:
        add_sources(spectra, timestamps, sources)
    write_sfts(timestamps, spectra, folder)
    return f"{folder}/*.sft"


@pytest.mark.parametrize("statistic", ["cascade", "tracknet"])
def test_lines_are_not_detections(tmp_path, monkeypatch, rough_calibration, statistic):
    pattern = files(tmp_path, Noise(lines=LINES))
    bands = search(pattern, RANGE, statistics=statistic).bands
    assert (bands["status"] == "ok").all() and (bands["lines"] > 0).all() and bands[f"{statistic}_pvalue"].min() > 1e-3
    without_line_removal(monkeypatch)
    control = search(pattern, RANGE, statistics=statistic).bands
    assert ((control["status"] != "ok") | (control[f"{statistic}_pvalue"] < 1e-6)).any()


def test_sources_beside_lines_are_found(tmp_path, rough_calibration):
    freqs = [30.025, 30.085, 30.128, 30.165]
    sources = joined(*(source(freq, 12, BOTH.middle_gps, cos_iota=0.6) for freq in freqs))
    result = search(files(tmp_path, Noise(lines=LINES), sources), RANGE)
    assert result.bands["cascade_detected"].all()
    assert sorted(result.toplists["cascade"]["freq"][:4]) == pytest.approx(freqs, abs=3e-4)


@pytest.mark.parametrize("detectors", [("H1",), ("H1", "L1")])
@pytest.mark.parametrize("depth", [0.3, 4])
def test_a_loud_source_at_the_ecliptic_pole_is_no_line(tmp_path, rough_calibration, detectors, depth):
    timestamps = stamps(3e5, detectors=detectors)
    pole = source(30.02, depth, timestamps.middle_gps, alpha=1.5 * np.pi, delta=1.1617, f1dot=0, cos_iota=1)
    result = search(files(tmp_path, Noise(), pole, timestamps), (30, 30.05))
    assert result.bands["cascade_detected"][0] and result.bands["lines"][0] == 0
    assert result.toplists["cascade"]["h0"][0] == pytest.approx(SQRT_SN / depth, rel=0.25, abs=0)


@pytest.mark.parametrize(
    ("lines", "known", "status"),
    [
        ([Line(name, 30.025, 1.0, 3e-4) for name in BOTH.detectors], "50", "several detectors"),
        ([Line("H1", freq, 1.0, 1e-3) for freq in np.arange(30.005, 30.04, 0.004)], "50", "too many lines"),
        ([], "frequency,width\n30.01,0.001\n", "a known line"),
    ],
)
def test_an_untrustworthy_band_is_neither_a_detection_nor_quiet(tmp_path, rough_calibration, lines, known, status):
    (tmp_path / "lines.csv").write_text(known)
    pattern = files(tmp_path, Noise(lines=lines), source(30.045, 5, BOTH.middle_gps))
    result = search(pattern, (30, 30.25), known_lines=tmp_path / "lines.csv", confidence=0.9, effort=0.1)
    vetoed, last = result.bands[0], result.bands[-1]
    assert status in result.statuses[0] and not vetoed["cascade_detected"] and np.isnan(vetoed["h0_limit"])
    assert last["status"] == "ok" and last["h0_limit"] > 0 and result.toplists["cascade"]["freq"].min() > 30.049


def test_a_line_in_windowed_sfts(tmp_path, rough_calibration):
    def add_line(bins):
        raw = Noise(["1e-29"], lines=[Line("H1", 30.0231, 1e6)]).spectra(BOTH, bins_around(30.1, BOTH), 0).bins
        bins += (raw - (np.roll(raw, 1, 1) + np.roll(raw, -1, 1)) / 2) / np.sqrt(1.5)

    injected = replace(source(30.07, 2, BOTH.middle_gps), f1dot_hz_s=np.zeros(1))
    bands = search(make_sfts(tmp_path, BOTH, 30.1, injected, window="hann", edit=add_line), RANGE).bands
    assert bands["lines"][0] == 1 and (bands["cascade_pvalue"] < 1e-3).tolist() == [
        False,
        True,
        False,
        False,
    ]


def test_loud_bursts_cost_a_source_nothing(tmp_path, rough_calibration):
    injected, scores = source(30.02, 10, BOTH.middle_gps), []
    for snr in (0.0, 1000.0):
        (tmp_path / str(snr)).mkdir()
        bands = search(files(tmp_path / str(snr), Noise(bursts_per_hour=1.0, burst_snr=snr), injected), RANGE).bands
        assert (bands["cascade_pvalue"] < 1e-3).tolist() == [True, False, False, False]
        scores.append(bands["cascade"][0])
    assert scores[1] == pytest.approx(scores[0], rel=0.15)
