"""Targeted and narrow-band searches from par files."""

from dataclasses import replace

import lal
import lalpulsar
import numpy as np
import pytest
from helpers import SQRT_SN, START, lal_program, lal_sfts, lal_two_f, make_scan, real_sfts, stamps
from scipy.stats import chi2, kstest

from cw_dnn.band.limits import upper_limit
from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.region import Region
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import simulate, write_sfts
from cw_dnn.io.lal.parfile import ParFile
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.io.lal.states import ephemerides, time_vector
from cw_dnn.search import InputError, SearchResult, search
from cw_dnn.signal.noise import complex_noise
from cw_dnn.signal.tones import Tones

PAR = """PSRJ J0001
RAJ 08:01:17.0735
DECJ +34:22:38.88
F0 15.0105 1 2e-10
F1 -5e-12
PEPOCH 58574.0
UNITS TDB
"""


def written(folder, text):
    (folder / "a.par").write_text(text)
    return folder / "a.par"


def test_every_shared_par_file_is_read(data):
    paths = [*(data / "par-files").glob("*.par"), data / "o1-heterodyned" / "J0534+2200.par"]
    assert len(paths) == 19
    for path in paths:
        lals = lalpulsar.ReadTEMPOParFile(str(path))
        spin = ParFile(path).spin(lalpulsar.PulsarGetREAL8Param(lals, "PEPOCH"))
        assert spin.freq_hz == pytest.approx(2 * lalpulsar.PulsarGetREAL8VectorParamIndividual(lals, "F0"), rel=2e-8)


@pytest.mark.parametrize(
    "change",
    [
        str.lower,
        lambda text: "\ufeff# a title\n\n" + text.replace("\n", "\r\n").replace(" ", "\t"),
        lambda text: text + "DM 3\nF2 0\nH3 0\n",
    ],
)
def test_a_par_file_as_it_is_really_saved(tmp_path, change):
    assert ParFile(written(tmp_path, change(PAR))).spin(START) == ParFile(written(tmp_path, PAR)).spin(START)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks RA"),
        (PAR.replace("15.0105", "15,0105"), "cannot read F0"),
        (PAR.replace("UNITS TDB", ""), "lacks UNITS"),
        (PAR + "F0 15", "gives F0 twice"),
        (PAR + "IFUNC1 58000 1e-3", "has IFUNC1, which is not modelled"),
        (PAR + "A1 2.3", "has A1, which is not modelled"),
        (PAR + "BINARY DDK", "has BINARY DDK"),
        (PAR + "BINARY BT\nA1 2\nPB 1\nT0 58000\nM2 1.4", "has M2, which is not modelled with BINARY BT"),
        (PAR + "BINARY BT\nA1 2\nPB 0\nT0 58000", "faster than 1% of light"),
        (PAR + "GLF0_1 1e-6", "lacks GLEP_1"),
        (PAR.replace("RAJ 08:01:17.0735", "ELONG 120"), "has ELONG"),
    ],
)
def test_what_cannot_be_modelled_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        ParFile(written(tmp_path, text))


def test_a_narrow_band_finds_a_wave_beside_twice_the_spin(run_page):
    run_page("pulsars")
    targeted, result = SearchResult.read("targeted.fits"), SearchResult.read("narrow.fits")
    assert list(targeted.statuses) == ["ok"] and targeted.bands["cascade_pvalue"][0] > 0.01
    assert targeted.bands["h0_limit"][0] < 1.5e-25
    top = result.toplists["cascade"][0]
    assert top["pvalue"] < 1e-9 and top["freq"] - targeted.toplists["cascade"]["freq"][0] == pytest.approx(
        7e-4, abs=1e-7
    )
    assert top["mean2F"] == pytest.approx(lal_two_f("*.sft", top, result)["twoF"], rel=0.01)


def test_one_templates_pvalues_are_uniform():
    times = stamps(2e5, detectors=("H1", "L1"), gaps=True)
    scan, band = make_scan("cascade", times, 100, Region((1, 1), (0.3, 0.3), (0, 0)), width=0)
    with thread_pool(1) as pool:
        noise = scan.noise(pool)
    assert noise["maxF"].pvalue(np.array([3, 10, 20]) + np.log(1 / 250.7)) == pytest.approx(
        chi2.sf([6, 20, 40], 4), rel=0.15
    )
    window, rng = scan.window(band), np.random.default_rng(0)
    raws = (Spectra(complex_noise(rng, (len(times), len(window))), window.start) for _ in range(300))
    pvalues = noise["score"].pvalue(np.array([scan.search(raw, band).loudest for raw in raws]))
    assert kstest(pvalues, "uniform").pvalue > 0.01 > kstest(pvalues**1.4, "uniform").pvalue


def test_one_templates_limit_is_passed_by_that_share_of_lals_signals():
    times = stamps(1e5)
    scan, band = make_scan("cascade", times, 100, Region((1, 1), (0.3, 0.3), (0, 0)), width=0)
    quiet = scan.search(simulate(times, scan.window(band), None, SQRT_SN, 3), band)
    sources = scan.setup.draw(np.random.default_rng(0), 250, band, upper_limit(scan, quiet, 0.8).h0_limit)

    def louder(scale):
        each = (replace(sources, h0=scale * sources.h0).take([index]) for index in range(len(sources)))
        raws = (simulate(times, scan.window(band), source, SQRT_SN, 10 + index) for index, source in enumerate(each))
        return np.mean([scan.search(raw, band).candidates["twoF"][0] > quiet.candidates["twoF"][0] for raw in raws])

    assert quiet.candidates["twoF"][0] > chi2.median(4)
    assert louder(1) == pytest.approx(0.8, abs=0.06) != louder(0.7)


@pytest.mark.parametrize(("pulsar", "two_f"), [("PULSAR03", 4885), ("PULSAR08", 904)])
def test_hardware_injections_are_found_from_their_par_files(data, tmp_path, pulsar, two_f):
    pattern = real_sfts(data, tmp_path, ("H1", "L1"), pulsar=pulsar) / "*.sft"
    result = search(pattern, par_file=data / "o1-heterodyned" / f"{pulsar}.par", threads=1)
    (top,) = result.toplists["cascade"]
    assert result.bands["cascade_detected"][0] and top["mean2F"] == pytest.approx(two_f, rel=0.03)


def test_the_crab_is_quiet_and_a_signal_on_its_timing_is_found(data, tmp_path):
    pattern, par = (
        real_sfts(data, tmp_path, ("H1", "L1"), pulsar="Crab") / "*.sft",
        data / "o1-heterodyned" / "J0534+2200.par",
    )
    quiet = search(pattern, par_file=par, confidence=0.95, threads=1)
    assert list(quiet.statuses) == ["ok"] and not quiet.bands["cascade_detected"][0]
    assert 2e-26 < quiet.bands["h0_limit"][0] < 1.2e-25  # LIGO's own limit from these data is 5e-26

    files = SFTFiles.open(str(pattern))
    times, spectra = files.timestamps, files.read(files.covered[0])
    gps, freq_hz = times.first_gps + times.offset_s + 900, quiet.toplists["cascade"]["freq"][0]
    solution, corrections = (
        lalpulsar.ReadTEMPOParFile(str(par)),
        lalpulsar.InitTimeCorrections("te405_2000-2040.dat.gz"),
    )
    for name, own in zip(times.detectors, times.by_detector, strict=True):
        site = lalpulsar.GetSiteInfo(name)
        rest = None, 1, None, 0, None, 0, None, 0, site, ephemerides(), corrections, lalpulsar.TIMECORRECTION_TCB
        early, middle, late = (
            -lalpulsar.HeterodynedPulsarPhaseDifference(solution, None, time_vector(gps[own] + shift), 2, *rest).data
            for shift in (-10, 0, 10)
        )
        seen_hz = freq_hz + ((late - early - 20 * freq_hz + 0.5) % 1 - 0.5) / 20
        response = [
            lal.ComputeDetAMResponse(site.response, 1.4597, 0.3842, 0, lal.GreenwichMeanSiderealTime(t))
            for t in gps[own]
        ]
        tones = Tones(np.array(response)[:, 0] / 2, middle, seen_hz)
        spectra.bins[own] += 30 * 3e-25 * tones.in_sfts(files.covered[0], 1800)
    (folder := tmp_path / "injected").mkdir()
    write_sfts(times, spectra, folder)
    (top,) = search(folder / "*.sft", par_file=par, threads=1).toplists["cascade"]
    assert top["pvalue"] < 1e-10 and top["h0"] == pytest.approx(3e-25, rel=0.2, abs=0)
    in_tdb = written(tmp_path, par.read_text().replace("TCB", "TDB"))
    (status,) = search(folder / "*.sft", par_file=in_tdb, threads=1).statuses
    assert status.endswith("loses its phase")  # control


def test_the_binary_pulsar16(data, tmp_path):
    keys = {
        "Alpha": "01:19:54.99944806",
        "Delta": "-15:38:24.9911",
        "Freq": 234.567,
        "h0": 6e-25,
        "cosi": 0.72,
        "psi": 0,
    }
    source = ";".join(f"{key}={value}" for key, value in keys.items()) + ";refTime=1230336018;orbitasini=2.35"
    source += f";orbitPeriod=83941.2;orbitTp=1230336018;orbitArgp={np.radians(70.73507755567093)}"
    options = ["--duration=3e6", "--Tsft=1800", "--fmin=234.4", "--Band=0.35", f"--injectionSources={{{source}}}"]
    pattern = lal_sfts(tmp_path, "rectangular", *options)
    result = search(pattern, par_file=data / "par-files" / "PULSAR16.par", threads=1)
    (top,) = result.toplists["cascade"]
    words = [f"--DataFiles={pattern}", f"--assumeSqrtSX={SQRT_SN}", *(f"--{key}={keys[key]}" for key in keys)]
    expected = float(lal_program("lalpulsar_PredictFstat", *words))
    assert result.bands["cascade_detected"][0] and top["mean2F"] == pytest.approx(expected, abs=6 * expected**0.5)
