"""A band is ok and quiet only if nothing loud in it is unexplained. Everything here has default options."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SQRT_SN, bins_around, joined, lal_two_f, make_sfts, source, stamps, without_line_removal

from cw_dnn.band.engine import Stages
from cw_dnn.band.injector import Injector
from cw_dnn.band.lines_over_days import DaysData
from cw_dnn.band.statistic import Scan
from cw_dnn.datasets.realistic import Line, Noise
from cw_dnn.io.lal.fakedata import add_sources, simulate, write_sfts
from cw_dnn.report.page import page
from cw_dnn.search import SearchResult, search
from cw_dnn.search.job import Job
from cw_dnn.search.run import make_request

pytestmark = pytest.mark.usefixtures("rough_calibration")

ONE, BOTH = stamps(), stamps(detectors=("H1", "L1"))
POLE = {"alpha": 0.0, "delta": np.pi / 2, "f1dot": 0.0, "cos_iota": 1.0}


def files(folder, timestamps, lines=(), sources=None, edit=None, half_width=0.4):
    bins = bins_around(30.15, timestamps, half_width)
    spectra = Noise(lines=lines).spectra(timestamps, bins, 1)
    if edit:
        edit(spectra.bins, np.array(bins) / timestamps.timebase_s)
    if sources:
        add_sources(spectra, timestamps, sources)
    write_sfts(timestamps, spectra, folder)
    return f"{folder}/*.sft"


def spread_out(timestamps, freqs, depth):
    places = [(0.9 * i, 1.1 * np.sin(2.0 * i)) for i in range(len(freqs))]
    return joined(*(source(f, depth, timestamps.middle_gps, *place) for f, place in zip(freqs, places, strict=True)))


def bump_in_h1(bins, freq_hz):
    bins[BOTH.by_detector[0]] *= 1 + 9 * np.exp(-(((freq_hz - 30.1) / 0.13) ** 6))


@pytest.mark.parametrize("statistic", ["cascade", "tracknet"])
def test_weights_follow_each_bands_own_noise(tmp_path, monkeypatch, statistic):
    freqs = [30.025, 30.125, 30.225]  # the last is on the bump's flank
    pattern = files(tmp_path, BOTH, sources=spread_out(BOTH, freqs, 3), edit=bump_in_h1, half_width=2)
    bands = search(pattern, (30, 30.25), statistics=statistic).bands
    assert (bands["status"] == "ok").all() and (bands[f"{statistic}_pvalue"] < 1e-4).tolist() == [1, 0, 1, 0, 1]
    assert bands["sqrt_sn"][2] == pytest.approx(SQRT_SN * np.sqrt(2), rel=0.05, abs=0)  # L1's half of the SFTs

    # Control: with the block's weights they score less, and even then they are not quiet.
    monkeypatch.setattr(Stages, "suited", lambda stages, _: stages)
    control = search(pattern, (30, 30.25), statistics=statistic).bands[::2]
    assert (control[statistic] < 0.7 * bands[statistic][::2]).any()
    assert (control[f"{statistic}_detected"] | (control["status"] != "ok")).all()


def test_a_limit_under_a_bump_is_that_of_the_quiet_detector(tmp_path):
    pattern = files(tmp_path, BOTH, edit=bump_in_h1, half_width=2)
    both, alone = (search(each, (30.1, 30.15), confidence=0.9) for each in (pattern, pattern.replace("*", "L-*")))
    assert both.bands["h0_limit"][0] == pytest.approx(alone.bands["h0_limit"][0], rel=0.1, abs=0)


@pytest.mark.parametrize(
    ("timestamps", "depth", "options"),
    [
        (stamps(3e5), 1, {}),
        (stamps(3e5, detectors=("H1", "L1")), 1, {}),
        (stamps(3e5), 1, {"statistics": "tracknet"}),
        (stamps(4.3e6), 3, {"statistics": "doublefft", "alpha": 2.1, "delta": 0.6, "f1dot": 0}),
    ],
    ids=["cascade", "two detectors", "tracknet", "doublefft"],
)
@pytest.mark.parametrize("departure", ["transient", "f2dot"])
def test_a_loud_source_off_the_model_stays_visible(tmp_path, timestamps, depth, options, departure):
    time = (2 * timestamps.offset_s / timestamps.span_s - 1)[:, None]
    bent = np.abs(time - 0.3) < 0.13 if departure == "transient" else np.exp(25j * time**3) / 2
    signal = simulate(
        timestamps, bins_around(30, timestamps), source(30.02, depth, timestamps.middle_gps, f1dot=0)
    ).bins
    pattern = make_sfts(tmp_path, timestamps, 30, edit=lambda bins: np.add(bins, signal * bent, bins, casting="unsafe"))
    result = search(pattern, (30, 30.05), confidence=0.9, **options)
    loud = result.unexplained[0]
    assert result.statuses[0].startswith("vetoed") and np.isnan(result.bands["h0_limit"][0])
    assert loud["freq"] == pytest.approx(30.02, abs=7e-3) and loud["mean2F"] > 200
    if departure == "transient" and not options:
        assert loud["mean2F"] == pytest.approx(lal_two_f(pattern, loud, result)["twoF"], rel=0.02)
        result.write(tmp_path / "out.fits")
        again = SearchResult.read(tmp_path / "out.fits")
        assert all(f"{loud['freq']:.6f}" in text for text in (repr(again), page(again, again, "")))


@pytest.mark.parametrize("timestamps", [ONE, BOTH], ids=["H1", "common to H1 and L1"])
def test_steady_lines_over_a_day_are_not_sources_at_a_pole(tmp_path, monkeypatch, timestamps):
    sizes = dict(zip((30.02, 30.12, 30.22, 30.32), (0.03, 0.1, 0.3, 1.0), strict=True))
    lines = [Line(name, freq, size) for name in timestamps.detectors for freq, size in sizes.items()]
    pattern = files(tmp_path, timestamps, lines)
    result = search(pattern, (30, 30.35))
    assert not result.bands["cascade_detected"][::2].any() and (result.statuses[1::2] == "ok").all()
    assert all(status == "ok" or "a line or a source" in status for status in result.statuses)
    if timestamps is ONE:
        assert (np.abs(result.unexplained["delta"]) > 1.3).sum() == 4
    without_line_removal(monkeypatch)
    assert search(pattern, (30, 30.35)).bands["cascade_detected"][::2].sum() >= 2


def test_wandering_lines_in_one_detector_veto_their_bands(tmp_path):
    lines = [Line("H1", 30.02 + 0.05 * i, 0.15, 4e-5 * 1.6**i) for i in range(6)]
    result = search(files(tmp_path, ONE, lines), (30, 30.3))
    assert all(status.startswith("vetoed") for status in result.statuses) and not len(result.toplists["cascade"])


def test_a_clear_source_beside_something_unexplained_is_flagged_but_sets_no_limit(tmp_path):
    pattern = files(tmp_path, ONE, [Line("H1", 30.01, 0.3)], source(30.035, 4, ONE.middle_gps))
    result = search(pattern, (30, 30.05), confidence=0.9)
    assert result.bands["cascade_detected"][0] and np.isnan(result.bands["h0_limit"][0])
    assert result.toplists["cascade"]["freq"][0] == pytest.approx(30.035, abs=1e-3)
    assert result.unexplained["freq"].tolist() == pytest.approx([30.01], abs=4e-3)


def test_injections_face_the_test_for_lines(tmp_path):
    job = Job(make_request(files(tmp_path, ONE), (30, 30.05)), 1)
    scan, (band,) = job.scans(0)["cascade"], job.bands
    injector = Injector(scan, scan.search(next(job.data.read([scan.bins(band)])), band))
    pair = joined(source(30.01, 1, ONE.middle_gps, **POLE), source(30.04, 1, ONE.middle_gps))
    assert injector.louder(replace(pair, h0=np.full(2, 0.2))).tolist() == [False, True]


@pytest.mark.parametrize("seed", range(3))
def test_a_forest_of_lines_leaves_no_nonsense(tmp_path, seed):
    rng = np.random.default_rng(seed)
    lines = [Line(name, rng.uniform(30, 30.4), 3 * 11 ** rng.random()) for name in BOTH.detectors for _ in range(5)]
    result = search(files(tmp_path, BOTH, lines, source(30.135, 2, BOTH.middle_gps)), (29.95, 30.45))
    ok = result.bands[result.statuses == "ok"]
    assert len(ok) >= 5 and (ok["sfts"] == len(BOTH)).all() and not any("unsearched" in s for s in result.statuses)
    assert ok["sqrt_sn"] / SQRT_SN == pytest.approx(1, abs=0.15)
    assert ok["freq_min"][ok["cascade_pvalue"] < 1e-3].tolist() == [30.1] * (result.statuses[3] == "ok")


def test_one_bands_failure_costs_no_other_its_result(tmp_path, monkeypatch, caplog):
    pattern, real = files(tmp_path, ONE, sources=source(30.12, 4, ONE.middle_gps)), Scan.search
    whole = search(pattern, (30, 30.15))
    monkeypatch.setattr(Scan, "search", lambda scan, raw, band, _: real(scan, raw, band) if band[0] != 30.05 else [][0])
    result = search(pattern, (30, 30.15))
    assert result.statuses.tolist() == ["ok", "unsearched: an error in cw_dnn", "ok"] and "IndexError" in caplog.text
    assert result.bands["cascade"][::2].tolist() == whole.bands["cascade"][::2].tolist()
    assert np.isnan(result.bands["cascade_pvalue"][1]) and result.bands["cascade_detected"][2]


def test_loud_sources_leave_their_neighbours_alone(tmp_path):
    freqs = 30 + 0.05 * np.array([0, 1, 2, 4, 6]) + np.array([0.044, 0.008, 0.03, 0.005, 0.04])
    result = search(files(tmp_path, BOTH, sources=spread_out(BOTH, freqs, 2)), (30, 30.35))
    assert (result.statuses == "ok").all() and not result.bands["lines"].any()
    assert (result.bands["cascade_pvalue"] < 1e-4).tolist() == [1, 1, 1, 0, 1, 0, 1]


def test_a_band_that_leaves_a_source_on_its_edge_to_the_next_is_not_quiet(tmp_path):
    result = search(files(tmp_path, ONE, sources=source(30.05, 4, ONE.middle_gps)), (30, 30.1), confidence=0.9)
    (other,) = result.bands[~result.bands["cascade_detected"]]
    assert "this band or the next" in other["status"] and np.isnan(other["h0_limit"])


def test_heavy_tails_are_no_detections_and_hide_no_source(tmp_path, monkeypatch):
    def student(bins, _):
        bins *= np.sqrt(2 / np.random.default_rng(0).chisquare(4, bins.shape))

    pattern = files(tmp_path, BOTH, sources=source(31.12, 6, BOTH.middle_gps), edit=student, half_width=1.2)
    bands = search(pattern, (29.15, 31.15), toplist_limit=1).bands
    assert bands["cascade_pvalue"][-1] < 1e-6 and (bands["status"] == "ok").sum() >= 39
    assert (bands["cascade_pvalue"][:-1] < 0.1).sum() <= 9  # of 39
    monkeypatch.setattr("cw_dnn.band.data.without_outliers", lambda white, _: white)  # control
    without_line_removal(monkeypatch)
    assert (search(pattern, (29.15, 31.1), toplist_limit=1).bands["cascade_pvalue"] < 0.1).sum() > 15


def test_a_detector_that_lost_a_source_with_a_wandering_line_is_no_witness(tmp_path, monkeypatch):
    times = stamps(3e5, detectors=("H1", "L1"))
    loud = source(30.12, 3, times.middle_gps, 1.5 * np.pi, 1.1617, f1dot=0, cos_iota=1)
    pattern = files(tmp_path, times, [Line("L1", 30.1225, 5.0, 5e-5)], loud)
    (band,) = search(pattern, (30.1, 30.15)).bands
    assert band["status"] != "ok" or band["cascade_detected"]
    monkeypatch.setattr(DaysData, "_deaf", DaysData._blanked)
    (control,) = search(pattern, (30.1, 30.15)).bands
    assert control["status"] == "ok" and not control["cascade_detected"]
