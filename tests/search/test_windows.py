"""Searches and copies of SFTs with mixed or unrecorded windows, against lalpulsar_Makefakedata_v5's signals."""

import numpy as np
import pytest
from helpers import START, assert_same, lal_sfts, make_sfts, stamps, unrecord

from cw_dnn.cli import simulate, workflow
from cw_dnn.cli.search import build_parser
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.search import InputError, search

pytestmark = pytest.mark.usefixtures("rough_calibration")

H0 = 2e-23
SOURCE = f"{{Alpha=1;Delta=0.5;Freq=30.02;refTime={START};h0={H0};cosi=0.3}}"
POINT = {"freq": (30, 30.05), "alpha": 1, "delta": 0.5, "f1dot": 0, "threads": 1}


def mixed(folder, *options):
    h1 = lal_sfts(folder / "H1", "hann", "--IFOs=H1", *options)
    l1 = lal_sfts(folder / "L1", "rectangular", "--IFOs=L1", "--sqrtSX=5e-23", "--randSeed=9", *options)
    return f"{h1};{l1}"


def test_a_mixed_set_gives_lals_two_f_and_the_true_amplitude(tmp_path):
    """L1 is noisy, so nearly all the weight is on the Hann SFTs, and the plain mean of the gains would be 10% out."""
    noise, signal = mixed(tmp_path / "noise"), mixed(tmp_path / "signal", f"--injectionSources={SOURCE}")
    result = search(signal, **POINT)
    theirs, ours = result.toplists["cascade"][0], search(noise, injections=SOURCE, **POINT).toplists["cascade"][0]
    for name in ("mean2F_H1", "mean2F_L1"):
        assert ours[name] == pytest.approx(theirs[name], rel=0.03)
    assert theirs["h0"] / H0 == pytest.approx(1, abs=0.04)
    assert result.header["SFT WINDOW"] == "H1 hann (recorded), L1 rectangular (recorded)"


def test_hann_sfts_give_the_same_numbers_in_both_versions(tmp_path):
    pattern = make_sfts(tmp_path, stamps(1e5, 1000, ("H1", "L1")), 30, window="hann")
    recorded = search(pattern, injections=SOURCE, **POINT)
    unrecord(tmp_path)
    measured = search(pattern, injections=SOURCE, **POINT)
    assert_same(recorded, measured)
    assert measured.header["SFT WINDOW"] == "H1 hann (measured), L1 hann (measured)"
    assert recorded.header["SFT TIMES"] == "b9fd9859ef68927126adf3759625a832"  # as in files already stored

    checkpoint = tmp_path / "checkpoint"
    wrong = search(pattern, injections=SOURCE, sft_window="rectangular", ckpt_output_file=checkpoint, **POINT)
    assert wrong.toplists["cascade"]["mean2F"][0] > 1.3 * recorded.toplists["cascade"]["mean2F"][0]  # control
    assert wrong.header["SFT TIMES"] != measured.header["SFT TIMES"]
    with pytest.raises(InputError, match="from a search with other `sft_window`"):
        search(pattern, injections=SOURCE, ckpt_output_file=checkpoint, **POINT)


def test_copies_use_and_record_each_sfts_window(tmp_path):
    noise = make_sfts(tmp_path / "noise", stamps(2e4, 1000), 30, window="hann")
    unrecord(tmp_path / "noise")
    make_sfts(tmp_path / "noise", stamps(2e4, 1000, start=START + 20_000), 30, seed=1)
    for window, start in (("hann", START), ("rectangular", START + 20_000)):
        options = "--IFOs=H1", "--sqrtSX=0", "--duration=2e4", f"--startTime={start}", f"--injectionSources={SOURCE}"
        signal = lal_sfts(tmp_path / "signal", window, *options)
    words = [f"--sft-files={noise}", f"-o{tmp_path}/copies", f"--injections={SOURCE}", "--overwrite"]
    assert simulate.main([*words, "--sft-window=rectangular"]) == 0

    def error():
        before, theirs, ours = (
            SFTFiles.open(pattern).read(range(30_000, 30_040)).bins.astype(complex)
            for pattern in (noise, signal, f"{tmp_path}/copies/*.sft")
        )
        return np.linalg.norm(ours - before - theirs) / np.linalg.norm(theirs)

    assert error() > 0.3  # control
    assert simulate.main(words) == 0
    assert error() < 0.05
    copies = SFTFiles.open(f"{tmp_path}/copies/*")
    assert list(map(str, copies.windows.kinds)) == ["hann", "rectangular"] and not copies.unrecorded.any()


def test_a_workflows_jobs_get_the_window_and_the_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pattern = make_sfts(tmp_path / "sfts", stamps(5e4), 30, window="hann")
    unrecord(tmp_path / "sfts")
    (tmp_path / "a.cff").write_text(SOURCE.strip("{}"))
    words = [f"-I{pattern}", "-f30/0.05", "-a1", "-d0.5", "--f1dot=0", "-odag", "--statistics=tracknet"]
    assert workflow.main([*words, "--sft-window=Tukey:0.25", f"--injections=*.cff,{SOURCE}"]) == 0
    options = build_parser().read(["@dag/search.opts", "@dag/jobs/search00000.opts"])
    assert (options.sft_window, options.injections) == ("tukey:0.25", [str(tmp_path / "a.cff"), SOURCE])
