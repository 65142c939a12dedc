from functools import partial

import numpy as np
import pytest
from helpers import DOMAIN, PATCH, SQRT_SN, bins_around, make_scan, make_sfts, source, stamps, unjudged

from cw_dnn.data.region import unit_vectors
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import simulate, write_sfts
from cw_dnn.search import InputError
from cw_dnn.search import search as any_search

search = partial(any_search, statistics="tracknet")
pytestmark = pytest.mark.usefixtures("rough_calibration")


@pytest.mark.parametrize("name", DOMAIN)
def test_a_source_is_found_across_the_domain(tmp_path, name):
    timestamps, freq, options, making = DOMAIN[name]
    depth = np.sqrt(len(timestamps) * timestamps.timebase_s) / 65
    injected = source(freq + 0.073, depth, options.get("ref_time", timestamps.middle_gps))
    result = search(make_sfts(tmp_path, timestamps, freq, injected, **making), (freq, freq + 0.1), **options)
    top = result.toplists["tracknet"][0]
    assert result.bands["tracknet_detected"][1] and result.bands["tracknet_pvalue"][1] < 1e-8
    lead_s = timestamps.middle_gps - injected.ref_time_gps
    assert top["freq"] + top["f1dot"] * lead_s == pytest.approx(freq + 0.073 - 4e-11 * lead_s, abs=2e-3)
    if timestamps.span_s > 1e5 and freq > 10:
        error_rad = 0.025 if options.get("alpha") == PATCH["alpha"] else 0.1  # that patch is only 0.1 rad wide
        assert unit_vectors(top["alpha"], top["delta"]) @ unit_vectors(2.1, 0.6) > np.cos(error_rad)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    timestamps = stamps()
    return make_sfts(tmp_path_factory.mktemp("sfts"), timestamps, 20.3, source(20.27, 5, timestamps.middle_gps), 0, 0.6)


def test_the_result_is_the_same_however_the_work_is_divided(files):
    whole = search(files, (20.1, 20.42), threads=2, toplist_limit=0)
    parts = [search(files, ends, threads=1) for ends in ((20.1, 20.25), (20.25, 20.42))]
    assert whole.bands["freq_max"][-1] == 20.42
    for column in ("tracknet", "tracknet_pvalue"):
        assert list(whole.bands[column]) == [value for part in parts for value in part.bands[column]]
    assert np.flatnonzero(whole.bands["tracknet_pvalue"] < 1e-4).tolist() == [3]
    toplist = whole.toplists["tracknet"]
    assert (np.diff(toplist["tracknet"]) <= 0).all() and toplist["pvalue"][0] == toplist["pvalue"].min()
    assert list(search(files, (20.1, 20.42), toplist_limit=3).toplists["tracknet"]["freq"]) == list(toplist["freq"][:3])


def test_a_single_template_can_be_searched(files):
    result = search(files, 20.27, alpha=2.1, delta=0.6, f1dot=-4e-11)
    assert tuple(result.toplists["tracknet"][0])[:4] == pytest.approx((20.27, 2.1, 0.6, -4e-11), rel=1e-7, abs=0)
    assert result.bands["tracknet_pvalue"][0] < 1e-8
    for freq in (20.1, 20.11, 20.12):  # noise has a candidate too
        assert len(search(files, freq, alpha=2.1, delta=0.6, f1dot=-4e-11).toplists["tracknet"]) == 1


@pytest.mark.parametrize("span", [1e5, 1e6])
@pytest.mark.parametrize("depth", [3, 0.3, 0.01])
def test_loud_sources_are_never_taken_for_glitches(span, depth):
    timestamps = stamps(span)
    scan, band = make_scan("tracknet", timestamps, 50)
    for seed, (delta, cos_iota) in enumerate([(1.5, 0.0), (0.0, 1.0), (-0.7, 0.4), (1.16, -0.2)]):
        injected = source(50.02, depth, timestamps.middle_gps, alpha=1.57 * seed, delta=delta, cos_iota=cos_iota)
        raw = simulate(timestamps, bins_around(50.02, timestamps, 0.1), injected, SQRT_SN, seed)
        top = scan.search(raw, band).candidates[0]
        assert top["score"] > 60 and top["freq"] == pytest.approx(50.02, abs=5e-3)


@pytest.mark.parametrize("span", [1e5, 1e6])
def test_training_tames_a_glitch(span, monkeypatch):
    monkeypatch.setattr("cw_dnn.band.data.without_outliers", lambda white, _: white)
    timestamps = stamps(span)
    scan, band = make_scan("tracknet", timestamps, 50)
    bins = bins_around(50.02, timestamps, 0.1)
    raw = simulate(timestamps, bins, None, SQRT_SN)
    raw.bins[30:32] += simulate(timestamps, bins, source(50.02, 0.5, timestamps.middle_gps)).bins[30:32]
    odds = unjudged(scan, raw, band)
    assert odds.trained.max() < 4 and odds.gaussian.max() > 12


def test_bad_sfts_are_left_out_and_counted(tmp_path):
    def spoil(bins):
        bins[3], bins[17], bins[40, 555] = np.nan, 0, np.inf

    timestamps = stamps()
    result = search(
        make_sfts(tmp_path, timestamps, 20.3, source(20.27, 5, timestamps.middle_gps), edit=spoil), (20.25, 20.35)
    )
    assert result.header["SFTS LEFT OUT"] == 3
    assert list(result.bands["sfts"]) == [52, 52]
    assert result.bands["tracknet_pvalue"][0] < 1e-8 and result.bands["tracknet_pvalue"][1] > 1e-3


def test_faults_at_one_frequency_touch_only_their_bands(tmp_path, monkeypatch):
    def spoil(bins):
        bins[:, 1800 - 900], bins[5, 1800 + 900] = 0, np.nan  # at 20.3 and 21.3 Hz

    monkeypatch.setattr("cw_dnn.search.data._PROBES", 1)  # so that the weights know nothing of them
    bands = search(make_sfts(tmp_path, stamps(), 20.8, half_width=1, edit=spoil), (20.275, 21.325)).bands
    assert bands["status"][0].startswith("unsearched") and not bands["tracknet_detected"][0]
    assert np.isnan(bands["tracknet_pvalue"][0])
    assert list(bands["sfts"][[0, 10, -1]]) == [0, 55, 54]
    assert 1e-3 < bands["tracknet_pvalue"][-1] <= 1


def test_files_without_good_sfts_are_refused(tmp_path):
    with pytest.raises(InputError, match="NaN or zeros"):
        search(make_sfts(tmp_path, stamps(), 20.3, edit=lambda bins: bins.fill(0)), (20.25, 20.3))


def test_narrow_files_are_told_the_band_needed(files):
    with pytest.raises(InputError, match=r"too narrow.*needs 20\.84\d+ to 20\.90\d+ Hz.*cover 19\.7000 to 20\.9000"):
        search(files, (20.85, 20.9))


@pytest.mark.parametrize(
    ("timestamps", "message"),
    [
        (stamps(2e4), "Add more SFTs"),
        (stamps(2.5e6, 7200), "`time_range`"),
        (stamps(timebase=14400), "SFTs of 60 to 7200 s"),
        (stamps(detectors=("G1",)), "from G1"),
        (stamps(start=500_000_000), "ephemerides cover"),
    ],
)
def test_data_outside_the_domain_are_refused(tmp_path, timestamps, message):
    write_sfts(timestamps, Spectra(np.ones((len(timestamps), 100), np.complex64), 36000), tmp_path)
    with pytest.raises(InputError, match=message):
        search(f"{tmp_path}/*.sft", (20, 20.05))


def test_a_sweep_too_wide_for_memory_is_refused(files):
    with pytest.raises(InputError, match=r"[Mm]ove `ref_time`"):
        search(files, (20.2, 20.25), f1dot=(-1e-8, 0), ref_time=7e8, statistics="resnet")
