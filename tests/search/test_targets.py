"""Whole searches for remnants, known pulsars, binaries and transients, in SFTs that LAL's own program makes."""

import contextlib

import numpy as np
import pytest
from helpers import SQRT_SN, START, assert_same, changed, lal_sfts, lal_two_f, loudest_of, make_scan, stamps

from cw_dnn.band.statistic import Scan
from cw_dnn.band.transient_verdict import TransientEvidence
from cw_dnn.cli import report, workflow
from cw_dnn.cli.search import main
from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.region import Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.targets import YEAR_S, Transient, periapsis_gps
from cw_dnn.datasets.realistic import Line, Noise
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.search import InputError, SearchResult, concat, search
from cw_dnn.signal.noise import complex_noise

pytestmark = pytest.mark.usefixtures("rough_calibration")
PLACE = {"alpha": 2.1, "delta": 0.6}
DAY = 86400


def sfts(folder, span, source, *options):
    keys = {"Alpha": 2.1, "Delta": 0.6, "Freq": 30.021, "refTime": START, "cosi": 0.5} | source
    injection = "--injectionSources={" + ";".join(f"{key}={value}" for key, value in keys.items()) + "}"
    return lal_sfts(
        folder, "rectangular", f"--duration={span}", "--Tsft=1800", "--fmin=29.8", "--Band=0.45", injection, *options
    )


def assert_found(result, truth):
    """It is found once, and its errors are neither too small nor useless."""
    first, *others = result.toplists["cascade"]
    assert list(result.statuses) == ["ok"] and first["pvalue"] < 1e-6 < 1e-3 < min(
        [1, *(row["pvalue"] for row in others)]
    )
    for name, (value, most) in truth.items():
        assert abs(first[name] - value) < 4 * first[f"{name}_error"] < most, name
    return first


@pytest.mark.parametrize("span", [pytest.param(1e6, marks=pytest.mark.long), 5e6])
def test_a_remnant(run_page, span):
    run_page(
        "remnants",
        lambda text: text.replace("=5000000", f"={span:.0f}").replace("2e-25", "4e-25" if span == 1e6 else "2e-25"),
    )
    result = SearchResult.read("cas-a.fits")
    truth = {"freq": (30.021, 2 / span), "f1dot": (-2.4e-9, 9 / span**2), "f2dot": (1.2e-18, 20 / span**3)}
    top = assert_found(result, truth)
    assert result.header["SEMIPARAM MINF1DOT"] == pytest.approx(-30.025 / 330 / YEAR_S, rel=1e-9, abs=0)
    assert top["mean2F"] == pytest.approx(loudest_of("*.sft", "@top.cff.opts")["twoF"], rel=0.01)
    if span > 1e6:
        assert lal_two_f("*.sft", top, result)["twoF"] < 0.5 * top["mean2F"]  # control: without f2dot


def test_f2dot_over_a_patch_and_joined_results(tmp_path):
    pattern = sfts(tmp_path, 3e6, {"f1dot": -1e-10, "f2dot": 4e-18, "h0": 3e-25})
    options = {"alpha": (2.09, 2.11), "delta": (0.59, 0.61), "f1dot": (-1.1e-10, -9e-11), "f2dot": (0, 1e-17)}
    options |= {"ref_time": START, "effort": 0.1, "threads": 1}
    result = search(pattern, (30.02, 30.025), **options)
    assert_found(result, {"f2dot": (4e-18, 2e-18), "alpha": (2.1, 0.04), "delta": (0.6, 0.04)})
    result.write(tmp_path / "a.fits")
    assert_same(concat([tmp_path / "a.fits"]), result)
    result.header["SEMIPARAM MAXF2DOT"] = 2e-17
    result.write(tmp_path / "b.fits")
    with pytest.raises(InputError, match="different regions: SEMIPARAM MAXF2DOT"):
        concat([tmp_path / "a.fits", tmp_path / "b.fits"])


def test_a_binary(run_page):
    run_page("binaries")
    result = SearchResult.read("sco-x1.fits")
    top = assert_found(result, {"freq": (30.021, 4e-7), "orbitasini": (2.3, 0.004), "orbitTasc": (1237166018, 120)})
    assert top["h0"] == pytest.approx(3e-25, rel=0.25, abs=0)
    assert top["mean2F"] > 2 * top["cascade"]
    assert result.bands["h0_limit"][0] > top["h0"]


def test_an_eccentric_binary_has_the_2f_that_lal_finds_in_short_sfts(tmp_path):
    node, period, argp = START - 1e6, 68023.9, 1.0
    orbit = {"orbitasini": 2.3, "orbitPeriod": period, "orbitEcc": 0.1, "orbitArgp": argp}
    source = orbit | {"orbitTp": f"{node + period * argp / (2 * np.pi):.3f}", "h0": 6.5e-25}
    pattern = sfts(tmp_path, 4e5, source, "--Tsft=300", "--fmin=29.7", "--Band=0.65")
    ranges = {"orbitasini": (2.2, 2.35), "orbitTasc": (node - 200, node + 100)}
    result = search(pattern, (30.02, 30.025), **PLACE, **orbit | ranges, effort=0.1, threads=1, toplist_limit=2)
    top = assert_found(result, {"freq": (30.021, 2.5e-6), "orbitasini": (2.3, 0.004), "orbitTasc": (node, 120)})
    words = [f"--orbitTp={periapsis_gps(top):.4f}", *(f"--{name}={top[name]:.17g}" for name in orbit)]
    assert top["mean2F"] == pytest.approx(lal_two_f(pattern, top, result, *words)["twoF"], rel=0.03)
    assert lal_two_f(pattern, top, result, *words[:3])["twoF"] < 0.5 * top["mean2F"]  # control: a circular orbit


@pytest.mark.parametrize("window", ["rect", pytest.param("exp", marks=pytest.mark.long)])
def test_a_transient(run_page, window):
    words = run_page("transients", lambda text: text.replace("=rect", f"={window}"))
    result = SearchResult.read("transient.fits")
    top = assert_found(result, {"transient_start": (1239142338, DAY), "transient_duration": (3 * DAY, 2 * DAY)})
    assert top["h0"] == pytest.approx(9e-25, rel=0.3, abs=0)
    given = [f"--transient-WindowType={window}", f"--transient-t0Epoch={top['transient_start']:.0f}"]
    given += [f"--transient-tau={top['transient_duration']:.0f}", "--outputTransientStats=stats"]
    steady = loudest_of("*.sft", "@top.cff.opts", *given)["twoF"]
    assert top["mean2F"] == pytest.approx(np.loadtxt("stats", comments="%")[8], rel=0.03)
    assert steady < 0.5 * top["mean2F"]  # control
    assert main(changed(words, "--injections=top.cff", "--cff-file=again.cff")) == 0
    assert SearchResult.read("transient.fits").toplists["cascade"]["mean2F"][0] > 3 * top["mean2F"]


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    return sfts(tmp_path_factory.mktemp("noise"), 2e5, {"h0": 0})


ORBIT = f"--alpha=1 --delta=0 --orbitasini=2 --orbitPeriod=7e4 --orbitTasc={START}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--age=0", "--age is 0. Give years"),
        ("--age=300 --f1dot=-1e-9,0", "--age and --f1dot cannot both be given"),
        ("--braking-index=3", "--braking-index needs --age"),
        ("--f2dot=1e-9", "--f2dot reaches 1e-09"),
        ("--age=300 --statistics=tracknet", "--age is for cascade alone"),
        (f"{ORBIT} --orbitPeriod=0", "--orbitPeriod is 0"),
        (f"{ORBIT} --orbitasini=2e4", "1.8 times the speed of light"),
        (f"{ORBIT} --orbitEcc=1", "--orbitEcc is 1"),
        (f"{ORBIT} --orbitPeriod=4e4,7e4", "Split it over several searches"),
        (f"{ORBIT} --orbitTasc=58574", "Give GPS seconds, or a date"),
        (f"{ORBIT} --alpha=1/0.1", "one place on the sky"),
        ("--orbitasini=2", "--orbitasini needs --orbitPeriod"),
        (f"--transient-start={START + 3e5:.0f}/1e5 --transient-duration=1e4,1e5", "in which there are no data"),
        (f"--transient-start={START} --transient-duration=2", "Give seconds"),
        (f"--transient-start={START} --transient-duration=1e5 --transient-window=box", "Give rect or exp"),
        ("--narrow-band=0.002", "--narrow-band needs --par-file"),
        ("--par-file=absent.par", "cannot read"),
        ("--par-file=absent.par --alpha=1", "--par-file and --alpha cannot both be given"),
    ],
)
def test_bad_options(noise, tmp_path, capsys, words, message):
    options = {word.partition("=")[0]: word for word in words.split()}.values()
    assert main([f"--sft-files={noise}", "--freq=30/0.01", f"--output-file={tmp_path}/a.fits", *options]) == 1
    assert message in capsys.readouterr().err


def test_the_sidelobes_of_a_loud_transient_crowd_out_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("cw_dnn.band.transient_scan._MOST_FINALISTS", 30)
    on = f"Alpha=2.1;Delta=0.6;refTime={START};cosi=1;transientWindowType=rect;transientStartTime={START + DAY:.0f}"
    both = f"{{{on};transientTau={2 * DAY};Freq=30.021;h0=4e-24}},{{{on};transientTau={DAY};Freq=30.027;h0=5e-25}}"
    pattern = sfts(tmp_path, 5 * DAY, {}, f"--injectionSources={both}")
    windows = {"transient_start": (START, START + 3 * DAY), "transient_duration": (DAY / 2, 2 * DAY)}
    toplist = search(pattern, (30.02, 30.03), **PLACE, **windows, f1dot=0, threads=1).toplists["cascade"]
    assert list(toplist["freq"][toplist["pvalue"] < 1e-4]) == pytest.approx([30.021, 30.027], abs=1e-5)


def test_a_transient_on_one_template(monkeypatch):
    """As after a known pulsar's glitch."""
    monkeypatch.setattr("cw_dnn.band.transient_scan._CALIBRATION_S", 15.0)
    times, transient = stamps(6 * DAY, gaps=True), Transient((START, START + 3 * DAY), (DAY / 2, 3 * DAY))
    scan, band = make_scan("cascade", times, 30, Region((1, 1), (0.3, 0.3), (0, 0), transient=transient), width=0)
    with thread_pool(1) as pool:
        noise = scan.noise(pool)["score"]
    window, rng = scan.window(band), np.random.default_rng(0)
    raws = (Spectra(complex_noise(rng, (len(times), len(window))), window.start) for _ in range(200))
    pvalues = noise.pvalue(np.array([scan.search(raw, band).loudest for raw in raws]))
    assert 0.03 < np.mean(pvalues < 0.1) < 0.16 and np.mean(pvalues < 0.01) < 0.03
    loud = scan.search(simulate(times, window, scan.setup.draw(rng, 1, band, SQRT_SN / 4), SQRT_SN), band)
    assert loud.status == "ok" and noise.pvalue(np.array(loud.loudest)) < 1e-6 and loud.candidates["freq"][0] == 30


def test_a_wandering_line_is_no_transient(monkeypatch):
    times, transient = stamps(20 * DAY), Transient((START, START + 17 * DAY), (DAY, 3 * DAY))
    scan, band = make_scan("cascade", times, 100, Region((1, 1), (0.3, 0.3), (0, 0), transient=transient), width=0.02)
    raw = Noise(lines=[Line("H1", 100.005, 0.08, 4e-4)]).spectra(times, scan.window(band), 1)
    outcome = scan.search(raw, band)
    assert outcome.status != "ok" and outcome.loudest < 3
    monkeypatch.setattr(TransientEvidence, "_is_clear_of_lines", True)
    assert scan.search(raw, band).loudest > 10  # control


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("--freq=30.02/0.002 --alpha=1 --delta=0 --age=330", marks=pytest.mark.long),
        pytest.param(f"--freq=30.02/0.002 {ORBIT}~20", marks=pytest.mark.long),
        "--par-file=a.par",
        f"--par-file=a.par --transient-start={START}/5e4 --transient-duration=4e4,1e5",
    ],
    ids=["remnant", "binary", "pulsar", "transient"],
)
def test_a_dry_run_a_checkpoint_a_workflow_and_a_report(noise, tmp_path, monkeypatch, capsys, target):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.par").write_text("RAJ 08:01:17\nDECJ 34:22:38\nF0 15.0105\nF1 -5e-12\nPEPOCH 58574\nUNITS TDB")
    words = [f"--sft-files={noise}", *target.split(), "--effort=0.1"]
    assert main([*words, "--dry-run"]) == 0 and "CPU" in capsys.readouterr().out
    assert workflow.main([*words, "--output-dir=dag", "--accounting-group=test"]) == 0
    assert main([*words, "--ckpt-output-file=a.ckpt", "--output-file=a.fits"]) == 0
    with contextlib.chdir("dag"):
        assert main(["@search.opts", "@jobs/search00000.opts"]) == 0
    (job,), (own,) = (SearchResult.read(path).bands for path in ("dag/jobs/search00000.fits", "a.fits"))
    assert job["cascade"] == pytest.approx(own["cascade"], abs=1e-3)
    monkeypatch.setattr(Scan, "search", None)
    assert main([*words, "--ckpt-output-file=a.ckpt", "--output-file=b.fits"]) == 0
    assert_same(SearchResult.read("a.fits"), SearchResult.read("b.fits"))
    assert report.main(["--input-file=a.fits", "--output-file=a.html"]) == 0
