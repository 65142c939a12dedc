import pytest
from astropy.io import fits
from helpers import changed, make_sfts, source, stamps

from cw_dnn.cli import demo
from cw_dnn.cli.search import main
from cw_dnn.search import SearchResult


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    timestamps = stamps(detectors=("H1", "L1"))
    injected = source(20.07, 6, timestamps.middle_gps)
    return make_sfts(
        tmp_path_factory.mktemp("sfts") / "d\u00e9j\u00e0 'vu'",
        timestamps,
        20,
        injected,
        edit=lambda bins: bins[4].fill(0),
    )


def test_the_file_follows_the_interface(files, tmp_path, capsys, rough_calibration):
    output = tmp_path / "out.fits"
    assert main(["--sft-files", files, "--freq=20/0.1", "--f1dot", "-1e-10,0", f"--output-file={output}"]) == 0
    printed = capsys.readouterr()
    assert "110 SFTs" in printed.out and "1 left out" in printed.out and "1 flagged" in printed.out
    assert "searching" in printed.err
    with fits.open(output, checksum=True) as hdus:
        assert [hdu.header.get("EXTNAME") for hdu in hdus[:4]] == [None, "BANDS", "cascade_toplist", "mean2F_toplist"]
        header, bands = hdus[0].header, hdus["BANDS"].data
        assert (header["DATE-OBS"], header["DATE-OBS GPS"]) == ("2019-04-02T04:45:00.000000000", 1238215518)
        assert (header["DETECT1"], header["DETECT2"], header["SFTS LEFT OUT"]) == ("H1", "L1", 1)
        assert header["CWDNN FORMAT"] == 2 and header["CPU TOTAL"] > 0 and header["CASCADE"][64:] == ", effort 1"
        assert "--freq=20/0.1" in header["CMDLINE"] and r"d\xe9j\xe0" in header["CMDLINE"]
        assert bands["freq_min"].tolist() == [20, 20.05] and bands["status"].tolist() == ["ok", "ok"]
        assert bands["cascade_detected"].dtype == bool and bands["cascade_detected"].tolist() == [False, True]
        assert hdus["cascade_toplist"].data["cascade"][0] == bands["cascade"].max()
    assert [path.name for path in tmp_path.iterdir()] == ["out.fits"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--freq=nan", "--freq"),
        ("--freq=abc", "--freq: cannot read 'abc'"),
        ("--freq=", "--freq: cannot read"),
        ("--freq=25/0.1", "too narrow"),
        ("--alpha=178.4", "radians, not degrees"),
        ("--f1dot=nan,0", "--f1dot"),
        ("--ref-time=yesterday", "--ref-time"),
        ("--ref-time=-5", "--ref-time"),
        ("--false-alarm=5", "--false-alarm"),
        ("--false-alarm=nan", "--false-alarm"),
        ("--toplist-limit=-1", "--toplist-limit"),
        ("--effort=0", "--effort"),
        ("--cff-file=no/such/folder/a.cff", "cannot write"),
        ("--threads=0", "--threads"),
        ("--statistics=magic", "Choose from: cascade"),
        ("--device=abacus", "--device"),
        ("--model=nothing", "nothing is not a file"),
        ("--sft-files=nothing*", "no file matches"),
        ("--sft-files=.", "is a folder"),
        ("--output-file=no/such/folder/out.fits", "cannot write"),
        ("--output-file=.", "is a folder"),
        ("--frequency=20", "unknown option"),
        ("-Iother.sft", "--sft-files is given more than once. Join the patterns"),
        ("--tls-cert=out.fits", "one of the input files"),
        ("--tls-cert=nothing", "go together"),
        ("@nothing", "cannot read nothing"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_the_old_output(files, tmp_path, monkeypatch, capfd, option, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.fits").write_text("earlier")
    try:
        status = main(changed([f"--sft-files={files}", "--freq=20/0.05", "--output-file=out.fits"], option))
    except SystemExit as stop:
        status = stop.code
    error = capfd.readouterr().err
    assert status and message in error and "XLAL" not in error
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.fits", "earlier")]


def test_the_demo_finds_its_source(tmp_path, rough_calibration):
    assert demo.main([f"--output-dir={tmp_path}"]) == 0
    assert SearchResult.read(tmp_path / "result.fits").toplists["cascade"]["freq"][0] == pytest.approx(
        100.3217, abs=1e-3
    )
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")
