import shlex

import numpy as np
import pytest
from astropy.io import fits
from helpers import lal_program, make_sfts, source, stamps

from cw_dnn.cli import train
from cw_dnn.search import InputError, search

pytestmark = pytest.mark.usefixtures("rough_calibration")


def test_three_statistics_stand_side_by_side(tmp_path):
    timestamps = stamps(start=1_300_000_000)
    files = make_sfts(tmp_path, timestamps, 20, source(20.07, 5, timestamps.middle_gps))
    result = search(files, (20, 20.1), statistics="resnet, TrackNet,mean2f", toplist_limit=10)
    assert list(result.toplists) == ["resnet", "tracknet", "mean2F"]
    for name, toplist in result.toplists.items():
        assert result.bands[f"{name}_pvalue"][0] > 1e-3 and result.bands[f"{name}_pvalue"][1] < 1e-5
        assert toplist.colnames[:6] == ["freq", "alpha", "delta", "f1dot", name, "pvalue"]
        assert toplist["freq"][0] == pytest.approx(20.07, abs=3e-3)
    assert np.isnan(list(result.toplists["resnet"][0])[1:4]).all()


@pytest.mark.parametrize("span", [5.1e4, 1e5])
def test_mean2f_is_lals_own_statistic(tmp_path, span):
    """At 5e4 s this also shows that Weave runs on a span that its setup program refuses."""
    timestamps = stamps(span)
    files = make_sfts(tmp_path, timestamps, 100, source(100.02, 4, timestamps.middle_gps))
    top = search(files, (100, 100.05), statistics="mean2F", alpha=(2, 2.2), delta=(0.5, 0.7)).toplists["mean2F"][0]

    def two_f(freq):
        point = f"--Alpha={top['alpha']} --Delta={top['delta']} --Freq={freq} --f1dot={top['f1dot']}".split()
        output = f"--outputFstat={tmp_path}/f.txt"
        lal_program(
            "lalpulsar_ComputeFstatistic_v2",
            f"--DataFiles={files}",
            f"--refTime={timestamps.middle_gps}",
            output,
            *point,
        )
        return np.loadtxt(tmp_path / "f.txt", comments="%")[-1]

    assert top["mean2F"] == pytest.approx(two_f(top["freq"]), rel=0.03) and top["mean2F"] > 80
    assert top["mean2F"] != pytest.approx(two_f(top["freq"] + 1e-4), rel=0.3)  # control


def test_mean2f_never_sees_a_nan(tmp_path):
    timestamps = stamps()
    files = make_sfts(
        tmp_path, timestamps, 20, source(20.02, 5, timestamps.middle_gps), edit=lambda bins: bins[7].fill(np.nan)
    )
    result = search(files, (20, 20.05), statistics="mean2F", alpha=2.1, delta=0.6, f1dot=-4e-11)
    assert result.header["SFTS LEFT OUT"] == 1 and result.bands["mean2F_pvalue"][0] < 1e-8
    assert result.toplists["mean2F"]["f1dot"][0] == pytest.approx(-4e-11, abs=1e-20)
    result.write(tmp_path / "out.fits")
    lal_program("lalpulsar_WeaveConcat", "-i", tmp_path / "out.fits", "-o", tmp_path / "again.fits")
    assert (
        fits.getdata(tmp_path / "again.fits", "mean2F_toplist")["mean2F"][0] == result.toplists["mean2F"]["mean2F"][0]
    )


def test_mean2f_says_what_a_long_run_will_cost_before_it_starts(tmp_path, monkeypatch, caplog):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cw_dnn.search.run._finished", stop)
    with pytest.raises(KeyboardInterrupt):
        search(make_sfts(tmp_path, stamps(1e6), 100), (100, 100.05), statistics="mean2F")
    assert 3e3 < float(caplog.text.split("estimated cost is ")[1].split()[0]) < 2e4


@pytest.mark.long
def test_resnet_prints_a_command_that_makes_the_missing_network(tmp_path, monkeypatch):
    timestamps = stamps(6e4, detectors=("H1", "L1"))
    files = make_sfts(tmp_path, timestamps, 20, source(20.02, 3, timestamps.middle_gps))
    with pytest.raises(InputError, match=r"H1\+L1 over 59400 s") as refusal:
        search(files, (20, 20.05), statistics="resnet")
    program, *words = shlex.split(str(refusal.value).splitlines()[-1])
    shorter = "rounds=2", "steps_per_round=30", "signals=300", "validation_signals=100", "epochs=2", "bfloat16=0"
    monkeypatch.chdir(tmp_path)
    assert program == "cwdnn_Train"
    assert train.main([*words, "--quiet", *(f"--set=training.{change}" for change in shorter)]) == 0
    assert search(files, (20, 20.05), model="resnet.safetensors").bands["resnet_detected"][0]
    with pytest.raises(InputError, match="holds resnet weights, but `statistics` is tracknet"):
        search(files, (20, 20.05), statistics="tracknet", model="resnet.safetensors")
    with pytest.raises(InputError, match=r"`model` is a resnet for H1\+L1"):
        search(f"{tmp_path}/H-*.sft", (20, 20.05), statistics="resnet", model="resnet.safetensors")


@pytest.mark.parametrize(("depth", "detectors"), [(3, ("H1",)), (1, ("H1",)), (0.1, ("H1",)), (8, ("H1", "L1"))])
def test_resnet_flags_sources_far_louder_than_it_was_trained_on(tmp_path, depth, detectors):
    timestamps = stamps(detectors=detectors)
    files = make_sfts(tmp_path, timestamps, 20, source(20.02, depth, timestamps.middle_gps, cos_iota=1.0))
    assert search(files, (20, 20.05), statistics="resnet").bands["resnet_pvalue"][0] < 1e-5
