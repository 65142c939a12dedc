"""Whole doublefft searches of LALSuite's SFTs."""

import numpy as np
import pytest
from helpers import SQRT_SN, bins_around, joined, lal_two_f, loudest_of, make_scan, make_sfts, source, stamps

from cw_dnn.band.evidence import Evidence
from cw_dnn.cli.search import main
from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.region import Region
from cw_dnn.data.series import BandSeries, Spectra
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.odds import weigh
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.papers.yamamoto2022.frame import BIN_HZ
from cw_dnn.search import InputError, SearchResult, search
from cw_dnn.signal.noise import complex_noise, gaussian_noise
from cw_dnn.signal.tones import line_tones

SHORT, PAPERS = stamps(2**22 + 1800), stamps(2**24)
NEAR = {"alpha": (2.0995, 2.1015), "delta": (0.599, 0.6005), "f1dot": 0, "statistics": "doublefft"}
CLASSES = ["p_noise", "p_signal", "p_line", "p_both"]


def lines(timestamps, centre, *each):
    def add(bins):
        for seed, (freq, amplitude, wander) in enumerate(each):
            line = line_tones(np.random.default_rng(seed), timestamps, 0, freq, 30 * amplitude * SQRT_SN, float(wander))
            bins += line.in_sfts(bins_around(centre, timestamps, 0.1), 1800.0)

    return add


def test_sources_are_found_once_each_with_lals_2f(tmp_path, rough_calibration):
    """Two detectors with gaps, a range of spin-downs, a distant reference time, and a source on the edge of a bin."""
    times, ref_time = stamps(6e6, detectors=("H1", "L1"), gaps=True), 1.2e9
    sources = joined(source(40.012, 2, ref_time, f1dot=-2e-11), source(81979.5 * BIN_HZ, 35, ref_time, f1dot=-1e-12))
    pattern = make_sfts(tmp_path, times, 40.025, sources, half_width=0.08)
    result = search(pattern, (40, 40.05), **NEAR | {"f1dot": (-3e-11, 0)}, ref_time=ref_time, threads=2)
    toplist = result.toplists["doublefft"]
    assert list(toplist["pvalue"][:3] < 1e-3) == [True, True, False]
    assert list(toplist["freq"][:2]) == pytest.approx(sources.freq_hz, abs=3e-5)
    assert (toplist["p_signal"][:2] > 0.9).all()
    assert list(sum(toplist[name] for name in CLASSES)) == pytest.approx([1] * len(toplist))
    assert list(toplist["grid_f1dot"][:2]) == pytest.approx(sources.f1dot_hz_s, abs=3.75e-12)  # half a step
    truth = [f"--Freq={sources.freq_hz[1]}", "--Alpha=2.1", "--Delta=0.6", "--f1dot=-1e-12", f"--refTime={ref_time}"]
    assert toplist["mean2F"][1] == pytest.approx(lal_two_f(pattern, toplist[1], result)["twoF"], rel=0.02)
    assert toplist["mean2F"][1] > 0.95 * loudest_of(pattern, *truth)["twoF"]
    assert toplist["h0"][0] == pytest.approx(sources.h0[0], rel=0.15, abs=0)

    alone = search(pattern, (40, 40.05), **NEAR | {"f1dot": (-3e-11, 0)}, ref_time=ref_time, threads=1)
    assert np.array_equal(alone.toplists["doublefft"], toplist)


def test_sources_beyond_those_subtracted_are_listed_once_too(monkeypatch):
    monkeypatch.setattr("cw_dnn.band.subtraction.MOST_SOURCES", 0)
    monkeypatch.setattr("cw_dnn.band.verdict.MOST_SOURCES", 0)
    scan, band = make_scan("doublefft", SHORT, 40, Region((2.099, 2.101), (0.599, 0.601), (0, 0)))
    sources = joined(*(source(freq, 25, SHORT.middle_gps, f1dot=0) for freq in (40.01, 40.03)))
    raw = simulate(SHORT, scan.window(band), sources, SQRT_SN)

    def loud():
        found = scan.search(raw, band).candidates
        return np.sort(found["freq"][found["score"] > 8])

    assert loud() == pytest.approx(sources.freq_hz, abs=1e-6)
    monkeypatch.setattr(Evidence, "is_sideband_of", lambda *_: False)
    assert len(loud()) > 2  # control


def test_lines_are_not_flagged_and_hide_no_source(tmp_path, rough_calibration):
    times = stamps(1e7, gaps=True)
    edit = lines(times, 100.05, (100.012, 10, 0), (100.03, 1, 1e-4), (100.04, 0.03, 0), (100.075, 1, 0))
    pattern = make_sfts(tmp_path, times, 100.05, source(100.075, 20, times.middle_gps, f1dot=0), 1, 0.1, edit=edit)
    result = search(pattern, (100, 100.1), **NEAR)
    assert list(result.bands["doublefft_detected"]) == [False, True]
    top = result.toplists["doublefft"][0]
    assert top["freq"] == pytest.approx(100.075, abs=1e-6) and top["p_both"] > 0.5


@pytest.mark.parametrize("depth", [0.3, 5, 20, None])
def test_at_the_ecliptic_pole_a_source_is_no_line_and_a_line_no_source(tmp_path, rough_calibration, depth):
    pole = {"alpha": 4.7124, "delta": 1.1617, "f1dot": 0}
    sources = depth and source(100.025, depth, SHORT.middle_gps, **pole)
    edit = None if depth else lines(SHORT, 100.025, (100.025, 1, 0))
    pattern = make_sfts(tmp_path, SHORT, 100.025, sources, half_width=0.1, edit=edit)
    assert search(pattern, (100, 100.05), **NEAR | pole).bands["doublefft_detected"][0] == bool(depth)


@pytest.mark.parametrize(
    "region",
    [
        Region((2.1, 2.102), (0.6, 0.601), (0, 0)),
        pytest.param(Region((1, 1), (0.3, 0.3), (-2e-11, 0)), marks=pytest.mark.long),
    ],
    ids=["a patch", "a point with spin-down"],
)
def test_pvalues_are_uniform_in_noise(monkeypatch, region):
    """The bands are narrow and the noise is drawn as a time series, so that the searches take seconds.

    Splitting counts a peak's aliases apart, so in a patch the p-values err high by up to a factor of 2.5.
    """
    monkeypatch.setattr("cw_dnn.calibration.survivors._CPU_S", 3.0)
    monkeypatch.setattr("cw_dnn.calibration.survivors._COPIES", 6000)
    times, rng = stamps(2**22, gaps=True), np.random.default_rng(1)
    scan, band = make_scan("doublefft", times, 100, region, rng.uniform(0.5, 2, len(times)), effort=0.1, width=0.002)
    schedule, band = scan.engine.stages.schedule, scan.typical

    def loudest(_):
        noise = BandSeries(gaussian_noise(rng, scan.engine.stages.sampling), scan.bins(band).start / 1800)
        hierarchy = Hierarchy(schedule, noise)
        finalists = hierarchy.search(schedule.first.cells(band), scan.levels, 1.0).finalists
        return weigh(hierarchy, scan.engine.head, finalists, band).score.max(initial=-np.inf)

    with thread_pool(1) as pool:
        tail, scores = scan.noise(pool)["score"], np.array(list(pool.map(loudest, range(400))))
    assert 0.04 < (tail.pvalue(scores) < 0.1).mean() < 0.145 and (tail.pvalue(scores) < 0.01).sum() <= 10
    assert (tail.pvalue(scores + 1.5) < 0.1).mean() > 0.145  # control


def test_whitening_and_cleaning_keep_pvalues_uniform(rough_calibration):
    rng = np.random.default_rng(0)
    scan, band = make_scan("doublefft", SHORT, 100, Region((2.1, 2.1), (0.6, 0.6), (0, 0)))
    with thread_pool(1) as pool:
        tail = scan.noise(pool)["score"]
    bins, count = scan.window(band), 0
    for _ in range(30):
        slope = np.linspace(1, 1.3, len(bins), dtype="f")
        raw = Spectra(complex_noise(rng, (len(SHORT), len(bins))) * slope, bins.start)
        count += (tail.pvalue(scan.search(raw, band).candidates["score"]) < 1 - np.exp(-2)).sum()
    assert 38 < count < 85  # two in each band


def test_the_papers_network_by_name(tmp_path, rough_calibration):
    sources = source(100.0051, 20, PAPERS.middle_gps, f1dot=0)
    seed = 1  # seed 0 has a noise peak of p = 0.003 at 100.057 Hz, with or without the line
    make_sfts(tmp_path, PAPERS, 100.03, sources, seed, half_width=0.1, edit=lines(PAPERS, 100.03, (100.058, 1, 0)))
    words = [f"-I{tmp_path}/*.sft", "-f100,100.06", "-a2.1003", "-d0.6", "--f1dot=0", "--model=doublefft-paper", "-q"]
    assert main([*words, f"-o{tmp_path}/out.fits"]) == 0
    result = SearchResult.read(tmp_path / "out.fits")
    toplist = result.toplists["doublefft"]
    assert list(result.bands["doublefft_detected"]) == [True, False] and result.bands["doublefft_pvalue"][0] < 1e-3
    assert toplist["freq"][0] == pytest.approx(100.0051, abs=BIN_HZ / 2) and toplist["p_signal"][0] > 0.9
    crossed = toplist[toplist["freq"] > 100.053]
    assert (crossed["p_line"] + crossed["p_both"]).max() > 0.9
    with pytest.raises(InputError, match=r"CPU hours.* limited to"):
        search(f"{tmp_path}/*.sft", (100, 100.05), model="doublefft-paper")


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return make_sfts(tmp_path_factory.mktemp("noise"), SHORT, 100.025, half_width=0.06)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"time_range": (1238166018, 1239166018)},
            "4194304 to 33554432 s for doublefft. Add more SFTs, or use the default statistic",
        ),
        ({"statistics": "tracknet"}, "or use the default statistic"),
        ({"model": "doublefft-paper"}, "needs a span of 14260634 to 16777216 s"),
        ({"freq": (100.03, 100.09)}, r"it needs 100\.0\d+ to 100\.08\d+ Hz"),
    ],
)
def test_refusals_say_what_is_needed(noise, change, message):
    with pytest.raises(InputError, match=message):
        search(noise, **NEAR | {"freq": (100, 100.05)} | change)


def test_a_band_cut_up_by_sky_gives_the_same_candidate(tmp_path, monkeypatch, rough_calibration):
    timestamps = stamps(4.3e6)
    pattern = make_sfts(tmp_path, timestamps, 100, source(100.005, 15, timestamps.middle_gps, f1dot=0), half_width=0.1)
    options = {"alpha": (2.098, 2.108), "delta": (0.593, 0.603), "f1dot": 0, "statistics": "doublefft"}
    whole = search(pattern, (100, 100.01), **options)
    monkeypatch.setattr("cw_dnn.search.job._PIECE_S", 0.05)
    cut = search(pattern, (100, 100.01), ckpt_output_file=tmp_path / "ckpt", confidence=0.9, **options)
    assert b"piece 0" in (tmp_path / "ckpt").read_bytes() and whole.bands["doublefft_detected"][0]
    assert tuple(cut.toplists["doublefft"][0]) == tuple(whole.toplists["doublefft"][0])
    top = whole.toplists["doublefft"][0]
    assert (top["grid_alpha"], top["grid_delta"]) == pytest.approx((2.1, 0.6), abs=1.5e-3)  # half the longest cell
    assert 5 < cut.bands["depth"][0] < 20  # a louder source than this one


def test_a_long_search_says_its_cost_first(noise, monkeypatch, caplog):
    monkeypatch.setattr("cw_dnn.search.run._finished", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        search(noise, (100, 100.05), **NEAR | {"alpha": None, "delta": None, "f1dot": (-1e-9, 0)})
    assert 3e3 < float(caplog.text.split("estimated cost is ")[1].split()[0]) < 1e5
