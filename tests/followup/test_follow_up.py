from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from helpers import START, bins_around, joined, lal_program, lal_two_f, make_sfts, source, stamps

from cw_dnn.benchmark.cases import bin_size
from cw_dnn.cli.followup import main
from cw_dnn.cli.report import main as report
from cw_dnn.data.errors import InputError
from cw_dnn.data.records import DOPPLER
from cw_dnn.data.series import Spectra
from cw_dnn.followup.result import FollowUpResult
from cw_dnn.followup.run import follow_up
from cw_dnn.followup.settling import Settling
from cw_dnn.io.handover import write_cff
from cw_dnn.io.lal.fakedata import add_sources, write_sfts
from cw_dnn.io.toplists.toplist import read_toplist
from cw_dnn.search import search
from cw_dnn.signal.noise import complex_noise
from cw_dnn.signal.tones import line_tones

QUICK = {"threads": 1, "posteriors": 0}


def sigmas(row, sources):
    return max(abs(row[name] - sources.doppler[name][0]) / max(row[f"{name}_error"], 1e-30) for name in DOPPLER)


def rows_at(sources, **offsets):
    table = Table(sources.doppler)
    for name, offset in offsets.items():
        table[name] += offset
    table["ref_time"] = sources.ref_time_gps
    return table


def test_weaves_rows_lead_to_their_sources(days, followed):
    given, rows, groups = (
        Table.read(days.folder / "sources.fits", 1, unit_parse_strict="silent"),
        followed.candidates,
        followed.groups,
    )
    assert list(rows["serial"]) == list(given["serial"]) and list(rows["given_freq"]) == list(given["freq"])
    assert list(groups["verdict"]).count("signal") == 2 and "unclear" not in followed.verdicts
    assert sigmas(groups[0], days.loud) < 4 and sigmas(groups[1], days.faint) < 4 < sigmas(groups[0], days.faint)
    near_loud = np.abs(rows["given_freq"] - days.loud.freq_hz) < 1e-3
    assert (rows["group"][near_loud & (rows["given_mean2F"] > 12)] == 1).all() and near_loud.sum() > 100
    assert groups["mean2F"][0] == pytest.approx(lal_two_f(days.sfts, groups[0], followed)["twoF"], rel=1e-3)
    assert followed.header["FIRST COHERENCE"] == 86400 and followed.header["FIRST BAND"] == pytest.approx(0.015)


def test_a_sources_evidence_is_as_expected(followed):
    group = followed.groups[0]
    for name in ("by_time", "by_detector", "by_half"):
        assert (np.abs(group[name] - group[f"{name}_expected"]) < 4 * np.sqrt(4 * group[f"{name}_expected"])).all()
    assert group["by_coherence"] == pytest.approx(group["by_coherence_expected"], rel=0.1)
    assert group["by_time"][2] < 0.7 * group["by_time"][-1] and group["doppler_off2F"] < 0.3 * group["mean2F"]


def test_the_samples_hold_lals_source(days, followed):
    loud, samples = days.loud, followed.samples(1)
    truth = dict(zip(DOPPLER, loud.doppler[0], strict=True)) | {"h0": loud.h0[0], "cosi": 0.3, "psi": 0.2}
    for name, value in truth.items():
        assert abs(np.median(samples[name]) - value) < 3.5 * np.std(samples[name])
    assert np.std(samples["h0"]) < 0.1 * truth["h0"] and np.std(samples["psi"]) < 0.1  # so a wrong convention fails


def test_the_samples_have_lals_phase_at_the_reference_time(days):
    point = dict(alpha=1.05, delta=0.55, f1dot=-4e-11, freq=(60, 60.05), coherence=864000)
    result = follow_up(days.sfts, rows_at(days.loud), threads=1, **point)
    row, phase = result.groups[0], np.array(result.samples(1)["phi0"])
    assert abs(np.median(phase) - 1) < 3.5 * np.std(phase) < 0.6 and abs(row["phi0"] - 1) < 0.6
    assert (row["alpha"], row["alpha_error"], row["f1dot_error"]) == (pytest.approx(1.05), 0, 0)


def test_lines_and_noise(days, monkeypatch):
    line = follow_up(days.sfts, days.folder / "line.fits", **QUICK)
    assert set(line.verdicts) == {"line"} and line.candidates["expected2F"][0] > 200
    assert line.candidates["line_detector"][0] == "H1" and abs(line.candidates["line_freq"][0] - days.line_hz) < 1e-3
    assert line.candidates["doppler_off2F"][0] > line.candidates["expected2F"][0]
    noise = follow_up(days.sfts, days.folder / "noise.fits", **QUICK)
    assert set(noise.verdicts) == {"noise"} and noise.candidates["pvalue"].min() > 0.01
    lesser = follow_up(days.sfts.replace("*", "H*"), days.folder / "noise.fits", **QUICK)
    assert set(lesser.verdicts) == {"unclear"} and "lack a detector" in lesser.candidates["reason"][0]


def test_the_other_programs_results(days, tmp_path, rough_calibration):
    spins = ["--Freq=60.0045", "--FreqBand=0.001", "--f1dot=-6e-11", "--f1dotBand=4e-11", f"--refTime={START}"]
    own = f"--DataFiles={days.sfts} --Alpha=1.05 --Delta=0.55 --df1dot=4e-12 --NumCandidatesToKeep=20"
    lal_program("lalpulsar_ComputeFstatistic_v2", *spins, *own.split(), f"--outputFstat={tmp_path}/cfs")
    (tmp_path / "segments").write_text("".join(f"{START + 86400 * i} {START + 86400 * (i + 1)}\n" for i in range(10)))
    own = f"--DataFiles1={days.sfts} --skyRegion=(1,0.5),(1.1,0.5),(1.1,0.6),(1,0.6) --gridType1=0 --dAlpha=0.04"
    own += f" --dDelta=0.04 --dFreq=5e-6 --df1dot=2e-11 --segmentList={tmp_path}/segments --nCand1=20 --printCand1"
    lal_program("lalpulsar_HierarchSearchGCT", *spins, *own.split(), f"--fnameout={tmp_path}/gct")
    ours = search(days.sfts, (60, 60.008), alpha=(1, 1.1), delta=(0.5, 0.6), ref_time=START, toplist_limit=1, threads=1)
    ours.write(tmp_path / "ours")
    write_cff(tmp_path / "cff", ours.toplists["cascade"], START)
    expected = {
        "cfs": ("ComputeFstatistic_v2", 864000),
        "gct": ("HierarchSearchGCT", 86400),
        "ours": ("cw_dnn", 864000),
    }
    for name in (*expected, "cff"):
        result = follow_up(days.sfts, tmp_path / name, **QUICK)
        assert (result.header["FIRST SEARCH"], result.header.get("FIRST COHERENCE")) == expected.get(
            name, ("a table", None)
        )
        assert set(result.verdicts) == {"signal"} and len(result.groups) == 1
        assert result.groups["mean2F"][0] > 0.97 * ours.toplists["cascade"]["mean2F"][0]
    first = read_toplist(tmp_path / "cfs", None, None).first
    assert first.is_fixed("alpha", "delta") and first.ranges["f1dot"] == pytest.approx(
        (-6e-11, -2e-11), abs=0, rel=1e-9
    )
    (tmp_path / "gct").write_text((tmp_path / "gct").read_text().replace("--refTime", "--other"))
    with pytest.raises(InputError, match=r"records no reference time.*middle of its segments"):
        follow_up(days.sfts, tmp_path / "gct")


def test_a_loud_template_beside_a_source_is_not_passed_over(days, rough_calibration):
    """The sky is held at the wrong place, where the best frequency keeps a part of the source."""
    point = {"alpha": 1.062, "delta": 0.55, "f1dot": -4e-11}
    found = search(days.sfts, (60, 60.01), **point, ref_time=START, threads=1)
    loud = found.toplists["cascade"] if found.statuses[0] == "ok" else found.unexplained
    assert loud["mean2F"][0] > 60
    result = follow_up(days.sfts, loud[list(DOPPLER)][:1], ref_time=START, coherence=864000, **point, **QUICK)
    assert result.verdicts[0] == "signal" and sigmas(result.candidates[0], days.loud) < 4
    assert result.candidates["mean2F"][0] > 2 * loud["mean2F"][0]


def test_a_source_that_loses_its_phase_is_unclear(tmp_path):
    times, rng = stamps(864000, detectors=("H1", "L1")), np.random.default_rng(2)
    wandering, bins = source(200.02, 10, START), bins_around(200.02, times, 0.1)
    spectra = Spectra(np.zeros((len(times), len(bins)), np.complex64), bins.start)
    add_sources(spectra, times, wandering)
    spectra.bins[:] *= np.exp(2j * np.pi * rng.random(20))[(times.offset_s // 43200).astype(int), None]
    spectra.bins[:] += complex_noise(rng, spectra.bins.shape) * bin_size(times)
    row = follow_up(write_sfts(times, spectra, tmp_path), rows_at(wandering), coherence=43200, **QUICK).candidates[0]
    assert row["verdict"] == "unclear" and row["expected2F"] > 200


def test_no_row_is_dropped_and_text_stays_text(days, tmp_path, capsys):
    notes = ["=1+1", "<script>alert(1)</script>", "\u00fcber \\n", "-x"]
    cells = ["60,005;1,05;0,55;-4E-11", "60,005;n/a;0,55;0", "70;1,05;0,55;0", "5;1;1;0"]
    lines = [f"{index:03};{each};{note}" for index, (each, note) in enumerate(zip(cells, notes, strict=True))]
    text = "\r\n".join(["My outliers;;;;;", ";;;;;", "ID;Freq (Hz);Alpha;Delta;f1dot;Verdict", *lines, ";;;;;"])
    (tmp_path / "a.csv").write_text(text.replace("=1+1", "=1+1 <b>\u00e9"), "utf-8-sig")
    (tmp_path / "known").write_text("60.0 60.02\n")
    (tmp_path / "hw.cff").write_text(f"Alpha=1.05\nDelta=0.55\nFreq=60.005\nf1dot=-4e-11\nrefTime={START}\n")
    words = [f"-I{days.sfts}", f"-c{tmp_path}/a.csv", f"-o{tmp_path}/a.fits", "--threads=1", "-q", "--posteriors=1"]
    assert main(words) == 1 and "--ref-time" in capsys.readouterr().err
    words += [f"--ref-time={START}", f"--hardware-injections={tmp_path}/hw.cff"]
    assert main([*words, f"--csv-file={tmp_path}/b.csv"]) == 0 and "--coherence" in capsys.readouterr().err
    rows = FollowUpResult.read(tmp_path / "a.fits").candidates
    assert list(rows["ID"]) == ["000", "001", "002", "003"] and list(rows["given_Verdict"]) == [
        "=1+1 <b>\u00e9",
        *notes[1:],
    ]
    assert list(rows["verdict"]) == ["signal", *["unclear"] * 3] and len(set(rows["group"])) == 4
    assert [
        "cannot be read" in rows["reason"][1],
        "do not cover" in rows["reason"][2],
        "supported" in rows["reason"][3],
    ] == [True] * 3
    assert list(rows["injection"]) == ["hw", "", "", ""]
    sheet = (tmp_path / "b.csv").read_text()
    assert ",'=1+1 <b>\u00e9," in sheet and ",'-x," in sheet and ",=" not in sheet
    assert report([f"-i{tmp_path}/a.fits", f"-o{tmp_path}/a.html"]) == 0
    page = (tmp_path / "a.html").read_text()
    assert "=1+1 &lt;b&gt;\u00e9" in page and "<b>" not in page and page.count("<img") == 4 and "the whole sky" in page
    assert (tmp_path / "a.html.figures" / "group-1-corner.pdf").read_bytes().startswith(b"%PDF")
    known = follow_up(days.sfts, rows_at(days.loud), coherence=86400, known_lines=tmp_path / "known", **QUICK)
    assert known.verdicts[0] == "unclear" and known.candidates["known_line"][0] == 1


def test_a_result_shows_and_plots_itself(followed):
    assert "signal: " in repr(followed) and "<table>" in followed._repr_html_()
    assert len(followed.plot("evidence", 2).axes) == 3 and followed.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="has the figures verdicts, evidence"):
        followed.plot("sky")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ref_time": START + 1}, "records 1238166018"),
        ({"coherence": 0}, "length of the first search's segments"),
        ({"alpha": (60, 61)}, "radians"),
        ({"false_alarm": 2}, "probability"),
        ({"setup_file": __file__}, "not a file from lalpulsar_WeaveSetup"),
    ],
)
def test_bad_options(days, options, message):
    with pytest.raises(InputError, match=message):
        follow_up(days.sfts, days.folder / "noise.fits", **options)


def test_a_toplist_of_other_frequencies_is_refused(days):
    with pytest.raises(InputError, match=r"runs from 99.* to 99.*, and the SFTs cover 59.87"):
        follow_up(days.sfts, rows_at(source(99.5, 1, START)))


def test_a_checkpoint_resumes_and_one_bands_failure_spares_the_others(days, tmp_path, monkeypatch):
    rows, real, bands = rows_at(joined(days.loud, source(60.08, 1, START))), Settling.settle, []

    def failing(settling):
        bands.append(settling.band)
        return real(settling) if settling.band.low_hz < 60.03 else 1 / 0

    monkeypatch.setattr(Settling, "settle", failing)
    options = {"coherence": 86400, "ckpt_output_file": tmp_path / "ckpt", **QUICK}
    first, again = (follow_up(days.sfts, rows, **options) for _ in range(2))
    assert list(first.verdicts) == list(again.verdicts) == ["signal", "unclear"] and len(bands) == 2
    with pytest.raises(InputError, match="candidates"):
        follow_up(days.sfts, rows[:1], **options)


def test_months_with_lines_on_the_same_data_and_on_more(tmp_path):
    times, rng = stamps(5e6, detectors=("H1", "L1"), gaps=True), np.random.default_rng(3)
    star, bins = source(40.02, 50, START), bins_around(40.02, times, 0.06)
    spectra = Spectra(complex_noise(rng, (len(times), len(bins))) * bin_size(times), bins.start)
    add_sources(spectra, times, star)
    spectra.bins[:] += line_tones(rng, times, 1, 40.035, 0.3 * bin_size(times), 2e-4).in_sfts(bins, 1800)
    files, on_line = write_sfts(times, spectra, tmp_path), source(40.035, 1, START, 4.71, 1.16, 0.0)
    rows = rows_at(joined(star, on_line, source(40.005, 1, START)), freq=4e-6, delta=0.01)
    result = follow_up(files, rows, coherence=86400, **QUICK)
    assert list(result.verdicts) == ["signal", "line", "noise"] and sigmas(result.candidates[0], star) < 4

    def after(first_end):
        header = f"%% Loaded SFTs: [ H1:9, L1:9 ]\n%% GPS starttime = {START}\n%% Total time spanned = {first_end} s\n"
        header += f"%% Pulsar-params refTime = {START}\n%% freq alpha delta f1dot 2F\n"
        (tmp_path / "first").write_text(header + "40.0200002 2.1 0.6 -4.02e-11 60\n")
        return follow_up(files, tmp_path / "first", time_range=(START + 1e6, START + 6e6), **QUICK).candidates[0]

    fresh, shared = after(1000000), after(1100000)
    assert sigmas(fresh, star) < 4 and fresh["pvalue"] < 1e-6 * shared["pvalue"] < 1e-8


def test_a_second_spin_down_and_an_orbit(tmp_path):
    times = stamps(6e5, 600, ("H1", "L1"))
    orbit = {"orbitasini": 0.5, "orbitPeriod": 7e4, "orbitTasc": START + 3e5, "orbitEcc": 0.0, "orbitArgp": 0.0}
    for name, further, offset, ranges in (
        ("f2dot", {"f2dot": 3e-16}, 3e-17, {"f2dot": (0, 1e-15), "f1dot": (-1e-10, 0)}),
        ("orbitasini", orbit, 1e-3, {"f1dot": -4e-11}),
    ):
        star = replace(source(50.02, 20, START), further={key: np.array([value]) for key, value in further.items()})
        files, rows = (
            make_sfts(tmp_path / name, times, 50.02, star, half_width=0.15),
            rows_at(joined(star), **{name: offset}),
        )
        rows.add_row(rows[0])
        rows[name][1] -= 3 * offset
        row = follow_up(files, rows, coherence=1e5, alpha=2.1, delta=0.6, **ranges, threads=1).candidates[0]
        assert row["verdict"] == "signal" and abs(row[name] - further[name]) < 4 * row[f"{name}_error"] < 4 * offset


def test_pvalues_in_noise_allow_for_the_first_search(tmp_path, monkeypatch):
    """A coherent search visits every peak, so there the bound is at its tightest."""
    times, count = stamps(2e5, detectors=("H1", "L1")), 40
    files = make_sfts(tmp_path, times, 101, half_width=1.15, seed=8)
    words = f"--DataFiles={files} --Alpha=1 --Delta=0.5 --Freq=100 --FreqBand=2 --NumCandidatesToKeep=400"
    lal_program(
        "lalpulsar_ComputeFstatistic_v2", *words.split(), "--FstatMethod=ResampBest", f"--outputFstat={tmp_path}/a"
    )
    rows, least = (
        follow_up(files, tmp_path / "a", freq=(100, 100.05), false_alarm=1e-6, **QUICK).candidates,
        np.ones(count),
    )
    np.minimum.at(least, ((rows["given_freq"] - 100) // 0.05).astype(int).clip(0, count - 1), rows["pvalue"])
    assert 0.15 < (least <= 0.5).mean() < 0.65 and (least <= 0.05).mean() <= 0.125
    alone = (1 + rows["mean2F"] / 2) * np.exp(-rows["mean2F"] / 2)  # control: the chance for one template
    assert (alone < 0.05).mean() > 0.9


def test_pulsar03_in_real_data(data, tmp_path, monkeypatch):
    monkeypatch.setenv("LAL_FSTAT_FFT_PLAN_MODE", "ESTIMATE")
    files = f"{data}/o1-pulsar3/*.sft"
    setup = f"--first-segment=1132616941/100000 --segment-count=10 --detectors=H1,L1 --output-file={tmp_path}/setup"
    lal_program("lalpulsar_WeaveSetup", *setup.split())
    words = f"--setup-file={tmp_path}/setup --sft-files={files} --alpha=3.05/0.1 --delta=-0.63/0.1 --freq=108.855/0.004"
    words += (
        " --f1dot=-1e-10,0 --semi-max-mismatch=0.5 --coh-max-mismatch=0.3 --toplist-limit=100 --Fstat-run-med-window=31"
    )
    lal_program("lalpulsar_Weave", *words.split(), f"--output-file={tmp_path}/weave")
    result = follow_up(files, tmp_path / "weave", hardware_injections=f"{data}/par-files/*.par", threads=1)
    row, truth = result.candidates[0], read_toplist(data / "o1-pulsar3" / "PULSAR03.cff", None, None).sources
    print(
        result,
        [(name, row[name], row[f"{name}_error"], truth[name]) for name in DOPPLER],
    )
    assert (row["verdict"], row["injection"]) == ("signal", "PULSAR03")
    assert (
        all(abs(row[name] - truth[name][0]) < 3 * row[f"{name}_error"] for name in DOPPLER)
        and row["alpha_error"] < 0.05
    )
