"""The O1 hardware injection PULSAR03, in real H1 and L1 noise."""

from functools import cache

import pytest
from helpers import lal_two_f, real_sfts

from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.search import search

FREQ, BAND = 108.85716, (108.8, 108.9)


@pytest.fixture(scope="module")
def subtracted(data, tmp_path_factory):
    return real_sfts(
        data, tmp_path_factory.mktemp("o1"), ("H1", "L1"), "--start=1132616000", "--duration=1e6", "--subtract"
    )


@pytest.fixture(scope="module")
def whole_run(data, tmp_path_factory):
    return cache(lambda option: real_sfts(data, tmp_path_factory.mktemp("run"), ("H1", "L1"), option) / "*.sft")


@pytest.mark.parametrize("pattern", ["H-*.sft", "*.sft"])
def test_the_injection_is_found_and_is_gone_once_subtracted(data, subtracted, rough_calibration, pattern):
    result = search(data / "o1-pulsar3" / pattern, BAND, statistics="tracknet")
    top = result.toplists["tracknet"][0]
    assert result.bands["tracknet_detected"][1] and top["pvalue"] < 1e-20
    assert top["freq"] == pytest.approx(FREQ, abs=5e-3)
    assert (top["alpha"], top["delta"]) == pytest.approx((3.113, -0.584), abs=0.1)

    toplist = search(subtracted / pattern, BAND, statistics="tracknet").toplists["tracknet"]
    assert (toplist["pvalue"][abs(toplist["freq"] - FREQ) < 5e-3] > 0.01).all()


def test_the_cascade_finds_it_with_its_parameters(data, rough_calibration):
    pattern = data / "o1-pulsar3" / "*.sft"
    result = search(pattern, BAND)
    top = result.toplists["cascade"][0]
    assert list(result.bands["cascade_detected"]) == [False, True]
    assert lal_two_f(pattern, top, result)["twoF"] > 640
    assert top["h0"] == pytest.approx(8.226e-25, rel=0.1, abs=0) and top["cosi"] == pytest.approx(-0.08, abs=0.1)


def test_the_cascade_finds_it_when_it_is_made_fainter(data, subtracted, tmp_path, rough_calibration):
    folder = real_sfts(data, tmp_path, ("H1", "L1"), "--start=1132616000", "--duration=1e6", "--scale=0.4")
    top = search(folder / "*.sft", BAND).toplists["cascade"][0]
    assert top["freq"] == pytest.approx(FREQ, abs=5e-4) and top["pvalue"] < 1e-4
    toplist = search(subtracted / "*.sft", BAND).toplists["cascade"]
    assert (toplist["pvalue"][abs(toplist["freq"] - FREQ) < 5e-3] > 0.01).all()


def test_resnet_flags_it_when_it_is_made_louder(data, tmp_path, rough_calibration):
    def pvalue(scale):
        folder = real_sfts(data, tmp_path / scale, ["H1"], "--start=1132716000", "--duration=1e5", f"--scale={scale}")
        return search(folder / "*.sft", BAND, statistics="resnet").bands["resnet_pvalue"][1]

    assert pvalue("3") < 1e-4
    assert pvalue("0") > 0.01


@pytest.mark.parametrize(
    ("option", "present"),
    [pytest.param("--scale=1", True, marks=pytest.mark.long), ("--scale=0.4", True), ("--subtract", False)],
)
def test_doublefft_finds_it_in_the_whole_run(whole_run, rough_calibration, option, present):
    pattern = whole_run(option)
    patch = {"alpha": (3.112, 3.115), "delta": (-0.585, -0.582), "f1dot": 0}
    result = search(pattern, (108.85, 108.865), statistics="doublefft", **patch)
    top = result.toplists["doublefft"][0]
    assert result.bands["doublefft_detected"][0] == present
    if present:
        assert top["freq"] == pytest.approx(108.8571594, abs=3e-6) and top["p_signal"] + top["p_both"] > 0.999
        assert (top["alpha"], top["delta"]) == pytest.approx((3.113189, -0.583579), abs=3e-4)


@pytest.mark.parametrize(("option", "present"), [("--scale=0.4", True), ("--subtract", False)])
def test_the_cascade_finds_it_in_the_whole_run_and_the_whole_sky(whole_run, rough_calibration, option, present):
    result = search(whole_run(option), (108.85, 108.865), effort=0.1, toplist_limit=2)
    assert result.statuses[0] == "ok" and (result.bands["cascade_pvalue"][0] < 1e-3) == present
    if present:
        assert result.toplists["cascade"]["freq"][0] == pytest.approx(108.8571594, abs=1e-6)


def test_real_noise_is_flagged_no_more_than_chance_allows(data, tmp_path, rough_calibration):
    """Each stretch has 14 mHz of real noise, which follows its pulsar. One band takes it in, from all the sky."""
    pvalues = []
    stretches = [(name, 1129200000 + 2_000_000 * i) for name in ("PULSAR03", "Crab") for i in range(4)]
    for name, start in [*stretches, ("PULSAR08", 1132400000)]:
        options = f"--start={start}", "--duration=2e6", f"--seed={len(pvalues)}", *["--subtract"] * (name != "Crab")
        pattern = real_sfts(data, tmp_path / f"{name}{start}", ("H1", "L1"), *options, pulsar=name) / "*.sft"
        (bins,) = SFTFiles.open(str(pattern)).covered
        middle = (bins.start + bins.stop) / 3600
        bands = search(pattern, (middle - 0.025, middle + 0.025), effort=0.03, toplist_limit=1).bands
        print(name, start, bands["status"][0], bands["lines"][0], bands["cascade_pvalue"][0])
        pvalues += list(bands["cascade_pvalue"][bands["status"] == "ok"])
    assert len(pvalues) >= 7 and min(pvalues) > 0.01 / len(pvalues) and sum(p < 0.1 for p in pvalues) <= 3
