from dataclasses import replace

import lalpulsar
import numpy as np
import pytest
from astropy.io import fits
from helpers import (
    DOMAIN,
    PATCH,
    SQRT_SN,
    bins_around,
    joined,
    lal_program,
    lal_two_f,
    loudest_of,
    make_scan,
    make_sfts,
    source,
    stamps,
    unjudged,
)

from cw_dnn.cli.search import main
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.search import InputError, search
from cw_dnn.search.result import SearchResult

pytestmark = pytest.mark.usefixtures("rough_calibration")

STEEP = {"alpha": (2.09, 2.11), "delta": (0.59, 0.61)}
SEARCHES = DOMAIN | {
    "a steep spin-up at a sky point": (stamps(2e6), 300, {"alpha": 2.1, "delta": 0.6, "f1dot": (9.9e-9, 1e-8)}, {}),
    "the steepest spin-down": (stamps(4e5), 100, {"f1dot": (-1e-7, -9.99e-8), **STEEP}, {}),
    "a fixed steep spin-down": (stamps(2e6), 100, {"f1dot": -1e-8, **STEEP}, {}),
    "a patch at 1000 Hz": (stamps(1e6, detectors=("H1", "L1"), gaps=True), 1000, STEEP, {"half_width": 0.4}),
}


def scorer_for(timestamps, freq, **more):
    scan, band = make_scan("cascade", timestamps, freq, effort=0.3, **more)
    return lambda raw: scan.search(raw, band).candidates


@pytest.mark.parametrize("name", SEARCHES)
def test_a_source_is_found_once_with_its_parameters_across_the_domain(tmp_path, name):
    timestamps, freq, options, making = SEARCHES[name]
    depth, f1dot = np.sqrt(len(timestamps) * timestamps.timebase_s) / 65, np.mean(options.get("f1dot", -4e-11))
    injected = source(freq + 0.073, depth, options.get("ref_time", timestamps.middle_gps), f1dot=f1dot)
    pattern = make_sfts(tmp_path, timestamps, freq, injected, **making)
    result = search(pattern, (freq, freq + 0.1), effort=0.1, **options)
    toplist = result.toplists["cascade"]
    assert toplist["pvalue"][0] < 1e-12 and (toplist["pvalue"][1:] > 1e-3).all()
    assert toplist["h0"][0] == pytest.approx(injected.h0[0], rel=0.3, abs=0)
    truth = {"freq": freq + 0.073, "alpha": 2.1, "delta": 0.6, "f1dot": f1dot}
    if timestamps.timebase_s > 60:  # LAL's own running median would need wider files
        assert (
            toplist["mean2F"][0] > 0.97 * lal_two_f(pattern, truth, result, "--allowedMismatchFromSFTLength=1")["twoF"]
        )


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    timestamps = stamps(2e5, detectors=("H1", "L1"), gaps=True)
    injected = source(50.027, 1.5, timestamps.middle_gps, cos_iota=-0.4, psi=0.5)
    return make_sfts(tmp_path_factory.mktemp("pair"), timestamps, 50, injected), injected


def test_two_f_and_amplitudes_are_those_of_lal(pair):
    pattern, injected = pair
    result = search(pattern, (50, 50.05))
    top = result.toplists["cascade"][0]
    theirs = lal_two_f(pattern, top, result)
    assert top["mean2F"] == pytest.approx(theirs["twoF"], rel=0.01)
    assert lal_two_f(pattern, dict(top) | {"freq": top["freq"] + 2e-6}, result)["twoF"] < 0.9 * top["mean2F"]
    for name in ("H1", "L1"):
        alone = lal_two_f(pattern.replace("*", f"{name[0]}-*"), top, result)["twoF"]
        assert top[f"mean2F_{name}"] == pytest.approx(alone, rel=0.02)
    assert top["h0"] == pytest.approx(theirs["h0"], rel=0.02, abs=0)
    assert top["h0"] == pytest.approx(injected.h0[0], rel=0.1, abs=0)
    assert (top["cosi"], top["psi"]) == pytest.approx((-0.4, 0.5), abs=0.1)


def test_lals_programs_take_over(pair, tmp_path):
    files = {name: tmp_path / f"{name}.fits" for name in ("low", "high", "both", "setup")}
    for name, freq in (("low", "49.95/0.05"), ("high", "50/0.05")):
        assert main(["-q", "-I", pair[0], "-f", freq, "-o", str(files[name]), f"--cff-file={tmp_path}/top.cff"]) == 0
    result = SearchResult.read(files["high"])
    toplist, header = result.toplists["cascade"], result.header
    assert loudest_of(pair[0], f"@{tmp_path}/top.cff")["twoF"] == pytest.approx(toplist["mean2F"][0], rel=0.01)
    pulsars = lalpulsar.PulsarParamsFromFile(f"{tmp_path}/top.cff", None)
    assert [pulsar.Doppler.fkdot[0] for pulsar in pulsars.data] == list(toplist["freq"])

    lal_program("lalpulsar_WeaveConcat", "-i", f"{files['low']},{files['high']}", "-o", files["both"])
    merged = fits.getdata(files["both"], "mean2F_toplist")
    assert len(merged) == len(toplist) + len(SearchResult.read(files["low"]).toplists["mean2F"])
    assert merged["freq"][0] == toplist["freq"][0]
    segment = f"--first-segment={header['START GPS']:.0f}/200000", f"--ref-time={header['DATE-OBS GPS']}"
    lal_program("lalpulsar_WeaveSetup", *segment, "--detectors=H1,L1", "-o", files["setup"])
    lal_program("lalpulsar_WeaveCompare", "-S", files["setup"], "-1", files["high"], "-2", files["high"])
    with pytest.raises(Exception, match="non-zero exit"):
        lal_program("lalpulsar_WeaveCompare", "-S", files["setup"], "-1", files["high"], "-2", files["low"])


@pytest.mark.parametrize(("span", "freq"), [(1e5, 200), (1e6, 50)])
def test_a_source_on_an_edge_is_found_once(tmp_path, span, freq):
    timestamps = stamps(span)
    for seed, (offset, loudness) in enumerate([(0, 1), (0, 1), (0, 8), (1e-4, 1), (-2e-3, 20)]):
        depth = np.sqrt(span) / 50 / loudness
        injected = source(freq + 0.05 + offset, depth, timestamps.middle_gps, alpha=1.3 * seed, delta=1 - 0.4 * seed)
        pattern = make_sfts(tmp_path, timestamps, freq, injected, seed)
        result = search(pattern, (freq, freq + 0.1), false_alarm=1e-3, effort=0.2)
        assert result.bands["cascade_detected"].sum() == 1
        assert (result.toplists["cascade"]["pvalue"] < 1e-3).sum() == 1
        if not offset:  # and by a search that ends there
            assert search(pattern, (freq, freq + 0.05), effort=0.2).bands["cascade_detected"][0]


@pytest.mark.parametrize("window", ["rectangular", "hann"])
@pytest.mark.parametrize("span", [1e5, 1e6])
def test_a_loud_source_neither_hides_a_faint_one_nor_repeats(span, window):
    timestamps = stamps(span)
    score, middle = scorer_for(timestamps, 100, window=window), timestamps.middle_gps
    faint = source(100.031, np.sqrt(span) / 60, middle, alpha=2.4, delta=0.9)
    for seed, louder in enumerate((3, 10, 30)):
        loud = replace(source(100.027, 1, middle, cos_iota=0.3 * seed), h0=louder * faint.h0)
        scores = score(
            simulate(timestamps, bins_around(100.02, timestamps, 0.1), joined(loud, faint), SQRT_SN, seed, window)
        )
        assert scores["freq"][scores["score"] > 6] == pytest.approx([100.027, 100.031], abs=1e-3)


@pytest.mark.parametrize("span", [1e5, 1e6])
@pytest.mark.parametrize("depth", [3, 0.3, 0.01])
def test_loud_sources_are_never_taken_for_disturbances(span, depth):
    timestamps = stamps(span)
    score = scorer_for(timestamps, 50)
    for seed, (delta, cos_iota) in enumerate([(1.57, 0.0), (0.0, 1.0), (-0.7, 0.4), (1.16, -0.2)]):
        injected = source(50.02, depth, timestamps.middle_gps, alpha=1.57 * seed, delta=delta, cos_iota=cos_iota)
        scores = score(simulate(timestamps, bins_around(50.02, timestamps, 0.1), injected, SQRT_SN, seed))
        assert scores["freq"][scores["score"] > 6] == pytest.approx([50.02], abs=1e-3) and scores["score"][0] > 60


def test_glitches_neither_hide_a_source_nor_pose_as_one():
    timestamps = stamps(1e6)
    score, bins = scorer_for(timestamps, 50), bins_around(50.02, timestamps, 0.1)
    raw = simulate(timestamps, bins, source(50.03, 18, timestamps.middle_gps), SQRT_SN)
    for index, sft in enumerate(range(30, 550, 50)):
        tone = source(50.002 + 0.004 * index, 0.2, timestamps.middle_gps)
        raw.bins[sft : sft + 2] += simulate(timestamps, bins, tone).bins[sft : sft + 2]
    scores = score(raw)
    assert scores["freq"][scores["score"] > 6] == pytest.approx([50.03], abs=1e-3)


def test_training_rejects_what_only_one_detector_sees():
    timestamps = stamps(2e5, detectors=("H1", "L1"))
    bins, injected = (
        bins_around(50.02, timestamps, 0.1),
        source(50.02, 2, timestamps.middle_gps, alpha=4.71, delta=1.16),
    )
    both, one = (simulate(timestamps, bins, injected, SQRT_SN) for _ in range(2))
    one.bins[timestamps.detector_index == 1] = simulate(timestamps, bins, None, SQRT_SN).bins[
        timestamps.detector_index == 1
    ]
    scan, band = make_scan("cascade", timestamps, 50, effort=0.3)
    both, one = (unjudged(scan, raw, band) for raw in (both, one))
    assert both.trained.max() > 100 and one.gaussian.max() > 100
    assert one.trained.max() < 0.1 * one.gaussian.max()


def test_a_smaller_search_has_a_lower_threshold(tmp_path):
    timestamps = stamps(3e5)
    pattern = make_sfts(tmp_path, timestamps, 100, source(100.027, 14, timestamps.middle_gps))
    point = {"alpha": 2.1, "delta": 0.6, "f1dot": -4e-11}
    pvalues = [search(pattern, (100, 100.05), **region).bands["cascade_pvalue"][0] for region in ({}, PATCH, point)]
    pvalues.append(search(pattern, 100.027, **point).bands["cascade_pvalue"][0])
    assert (np.diff(np.log10(pvalues)) < -0.5).all()


def test_the_result_is_the_same_however_the_work_is_divided(pair):
    whole = search(pair[0], (49.95, 50.1), threads=2, toplist_limit=0)
    parts = [search(pair[0], ends, threads=1) for ends in ((49.95, 50.0), (50.0, 50.1))]
    for column in ("cascade", "cascade_pvalue"):
        assert list(whole.bands[column]) == [value for part in parts for value in part.bands[column]]
    assert tuple(whole.toplists["cascade"][0]) == tuple(parts[1].toplists["cascade"][0])


def test_only_a_dear_block_is_searched_as_a_whole_run_is(pair, monkeypatch):
    usual = search(pair[0], (50.0, 50.05), effort=0.1).toplists["cascade"][0]
    monkeypatch.setattr("cw_dnn.band.engine_statistic._LIGHT_S", 0.0)
    dear = search(pair[0], (50.0, 50.05), effort=0.1).toplists["cascade"][0]
    assert dear["cascade"] != usual["cascade"] and dear["mean2F"] == pytest.approx(usual["mean2F"], rel=0.01)


def test_bad_sfts_and_narrow_files_still_give_two_f(tmp_path):
    def spoil(bins):
        bins[3], bins[17] = np.nan, 0

    timestamps = stamps()
    injected = source(20.025, 3, timestamps.middle_gps)
    result = search(make_sfts(tmp_path, timestamps, 20.025, injected, half_width=0.034, edit=spoil), (20, 20.05))
    top = result.toplists["cascade"][0]
    assert result.header["SFTS LEFT OUT"] == 2
    assert top["mean2F"] > 300 and top["h0"] == pytest.approx(injected.h0[0], rel=0.2, abs=0)


@pytest.mark.parametrize("effort", [0, 1001, np.nan])
def test_an_impossible_effort_is_refused(pair, effort):
    with pytest.raises(InputError, match="`effort` is"):
        search(pair[0], (50, 50.05), effort=effort)


def test_the_hand_over_keeps_the_time_range(tmp_path, rough_calibration):
    timestamps = stamps()
    pattern = make_sfts(tmp_path, timestamps, 20, source(20.02, 3, timestamps.middle_gps))
    times = f"--time-range={timestamps.first_gps + 18000:.0f}/72000"  # each end is an SFT's start
    assert main([f"-I{pattern}", "-f20/0.05", times, f"-o{tmp_path}/a.fits", f"--cff-file={tmp_path}/a.cff", "-q"]) == 0
    toplist = SearchResult.read(tmp_path / "a.fits").toplists["cascade"]
    searched = pytest.approx(toplist["mean2F"][0], rel=0.005)
    assert loudest_of(pattern, f"@{tmp_path}/a.cff.opts")["twoF"] == searched
    assert loudest_of(pattern, f"@{tmp_path}/a.cff")["twoF"] != searched  # control: all the SFTs
    assert lalpulsar.PulsarParamsFromFile(f"{tmp_path}/a.cff", None).length == len(toplist)


def test_a_cff_file_needs_the_cascade_and_its_own_name(pair, tmp_path, capsys):
    common = ["-I", pair[0], "-f", "50/0.05", "-o", f"{tmp_path}/out"]
    assert main([*common, "--statistics=tracknet", f"--cff-file={tmp_path}/a.cff"]) == 1
    assert main([*common, f"--cff-file={tmp_path}/out"]) == 1
    errors = capsys.readouterr().err
    assert "Add cascade to --statistics" in errors and "another output" in errors and not list(tmp_path.iterdir())
