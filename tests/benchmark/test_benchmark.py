import re

import lalpulsar
import numpy as np
import pytest
from helpers import REPOSITORY, lal_program
from scipy.special import expit, logit

from cw_dnn.band.status import Status
from cw_dnn.benchmark.cases import CASES, Trial, population_text
from cw_dnn.benchmark.figures import depth_at, proportion
from cw_dnn.benchmark.records import read_records
from cw_dnn.cli.benchmark import main
from cw_dnn.cli.studies import TABLES
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.papers.dreissigacker2019 import studies

PLUGIN = """
import numpy as np

calls = []

def build(setup, band):
    def score(spectra):
        calls.append(1)
        if len(calls) == 25:
            raise KeyboardInterrupt
        return (np.abs(spectra.bins * 1e21) ** 2).sum(0).max()
    return score
"""


@pytest.mark.parametrize("name", CASES)
def test_the_frozen_populations_are_the_ones_in_use(name):
    path = REPOSITORY / "injections" / f"{name}.cff"
    stored, drawn = (re.split(r"(?<== )(\S+)", text) for text in (path.read_text(), population_text(CASES[name])))
    assert stored[::2] == drawn[::2]
    # The last digit of an arcsine depends on the processor's vector instructions.
    np.testing.assert_allclose(np.array(stored[1::2], float), np.array(drawn[1::2], float), rtol=1e-10)


def test_makefakedata_reads_a_population_and_makes_the_benchmarks_signal(tmp_path):
    case, path = CASES["1e5s-100Hz"], REPOSITORY / "injections" / "1e5s-100Hz.cff"
    assert lalpulsar.PulsarParamsFromFile(str(path), None).length == 1000
    (tmp_path / "one.cff").write_text(path.read_text().split("\n\n")[1 + 7])
    options = "--IFOs=H1 --startTime=1238166018 --duration=100000 --Tsft=2000 --fmin=99.9 --Band=0.25"
    lal_program(
        "lalpulsar_Makefakedata_v5",
        *options.split(),
        f"--outSFTdir={tmp_path}",
        f"--injectionSources={tmp_path}/one.cff",
    )
    bins = range(199_960, 200_140)
    theirs = SFTFiles.open(f"{tmp_path}/*.sft").read(bins).bins * 1e22

    def error(index):
        ours = (case.data(Trial(index, case.depth)).cut(bins).bins - case.data(Trial(index, 1e9)).cut(bins).bins) * 1e22
        return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)

    assert error(7) < 0.05
    assert error(8) > 0.5  # control


def test_d90_of_a_known_curve():
    rng = np.random.default_rng(0)
    chances = {depth: expit(logit(0.9) - 5 * np.log(depth / 12)) for depth in (5, 8, 11, 14, 17, 24)}
    d90 = depth_at([{"depth": depth, **proportion(rng.random(400) < chance)} for depth, chance in chances.items()], 0.9)
    assert d90["value"] == pytest.approx(12, abs=2.5 * (d90["high"] - d90["value"]))
    assert 0.1 < d90["high"] - d90["value"] < 0.5


def test_a_users_statistic_runs_beside_ours_and_resumes(tmp_path, monkeypatch, rough_calibration):
    (tmp_path / "my_statistic.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    folder = tmp_path / "out"
    words = [f"-o{folder}", "--quick", "--statistics=tracknet,resnet,energy,my_statistic:build", "--threads=1", "-q"]
    assert main(words) == 130
    assert main(words) == 0

    import my_statistic

    assert len(my_statistic.calls) <= 100 + 2  # the interrupted trial, and one in flight
    records = read_records(folder)
    found = {record["statistic"]: record["pdet"]["value"] for record in records["cases"].values()}
    # Forty sources cannot rank the statistics. They show that each is run, and loses none of the loud ones.
    # Two of them are within 7 degrees of a celestial pole, so the statistics that clean lines veto them.
    assert min(found["tracknet"], found["resnet"]) >= 0.8 and found["energy"] > 0.8 > found["my_statistic:build"] > 0.4
    assert 0.1 < records["weave"]["1e5s-20Hz"]["templates"] / 5e6 < 10
    assert "my_statistic:build" in (folder / "benchmark.md").read_text()
    assert all((folder / f"{name}.png").exists() for name in ("pdet", "roc", "depth"))


@pytest.mark.long
def test_tracknet_beats_the_energy_detector(tmp_path, monkeypatch, rough_calibration):
    monkeypatch.setenv("CWDNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("cw_dnn.calibration.importance._INJECTIONS", 1000)  # a rougher threshold can cost 2 points
    monkeypatch.setattr("cw_dnn.band.statistic._NOISE_BANDS", 400)
    words = ["--quick", "-q", "--statistics=tracknet,energy", "--injections=200", "--noise-bands=0", "--ladder=0"]
    assert main([f"-o{tmp_path}", *words]) == 0
    found = {record["statistic"]: record["pdet"]["value"] for record in read_records(tmp_path)["cases"].values()}
    assert found["tracknet"] > 0.84 > found["energy"]


@pytest.mark.long
def test_a_costly_weave_search_is_local_and_labelled(tmp_path):
    assert (
        main([f"-o{tmp_path}", "--cases=1e5s-100Hz", "--statistics=mean2F", "--injections=8", "--ladder=0", "-q"]) == 0
    )
    record = read_records(tmp_path)["cases"]["1e5s-100Hz mean2F-local"]
    assert (record["threshold"], record["threshold_from"]) == (47.2, "quoted from the paper")
    assert record["pdet"]["value"] >= 7 / 8 and record["false_alarm"] is None


@pytest.mark.long
def test_a_study_draws_its_curves(tmp_path, monkeypatch, rough_calibration):
    monkeypatch.setattr(studies, "DEPTH_FRACTIONS", (0.2, 3.0))
    assert main([f"-o{tmp_path}", "--study=depth", "--cases=1e5s", "--injections=10", "-q"]) == 0
    for loud, faint in read_records(tmp_path)["studies"]["depth-1e5s"]["curves"].values():
        assert loud["value"] >= 0.9 and faint["value"] < 0.6  # one source is so near a pole that it is vetoed
    assert (tmp_path / "study-depth-1e5s.png").exists()


@pytest.mark.long
def test_the_cascades_studies(tmp_path, rough_calibration):
    common = [f"-o{tmp_path}", "--quick", "-q", "--cascade-limit=0"]
    for study in ("shortcut", "parameters", "profile"):
        assert main([*common, f"--study={study}"]) == 0
    names = "--statistics=cascade-maxF,cascade,cascade-untrained,energy"
    assert main([*common, names, "--detectors=l1,H1", "--injections=100", "--noise-bands=5", "--ladder=0"]) == 0
    records = read_records(tmp_path)
    shortcut, parameters, profile = (records[name]["1e5s-20Hz"] for name in ("shortcut", "parameters", "profile"))
    assert shortcut["both"] >= 15 and shortcut["whole_only"] + shortcut["near_only"] <= 1
    assert parameters["recovered"]["value"] > 0.9 and parameters["median_error"]["h0"] < 0.4
    assert min(profile["cpu_s"][stage] for stage in ("spectra", "ladder", "fits and head")) > 0
    ours, baseline = (records["cases"][f"1e5s-20Hz-H1L1 {name}"] for name in ("cascade", "cascade-maxF"))
    assert ours["depth"] == 16.1 and ours["near"]
    energy = records["cases"]["1e5s-20Hz-H1L1 energy"]  # the control
    assert ours["pdet"]["value"] > 0.83 > energy["pdet"]["value"]
    assert ours["threshold"] < 5 < 20 < baseline["threshold"] and baseline["cpu_s"] is None
    assert "-H1L1 | cascade (near) |" in (tmp_path / "benchmark.md").read_text()


@pytest.mark.long
def test_the_studies_of_lines_bursts_and_limits(tmp_path, rough_calibration):
    common = [f"-o{tmp_path}", "--quick", "-q"]
    for words in (["--study=lines", "--detectors=H1,L1"], ["--study=upper-limits", "--injections=60"]):
        assert main([*common, *words]) == 0
    for study in ("cases", "bursts"):
        assert main([*common, f"--study={study}", "--statistics=cascade", "--ladder=0"]) == 0
    records = read_records(tmp_path)
    (lines,), (limits,) = records["lines"].values(), records["upper-limits"].values()
    assert lines["flagged"]["value"] < 0.2 and lines["found"]["value"] == 1
    assert 0.78 < limits["recovered"]["value"] < 0.99
    clean, dirty = (records["cases"][f"1e5s-20Hz{name} cascade"] for name in ("", "-bursts"))
    assert dirty["pdet"]["value"] > clean["pdet"]["value"] - 0.1 and dirty["false_alarm"]["value"] < 0.1
    assert all(
        title in (tmp_path / "benchmark.md").read_text() for title in ("With lines", "loud bursts", "Upper limits")
    )


@pytest.mark.long
def test_the_study_of_hostile_noise(tmp_path, monkeypatch, rough_calibration):
    (tmp_path / "asd.txt").write_text("10 4e-22\n30 1e-23\n2100 3e-23\n")
    words = ["--quick", "-q", "--study=hostile", f"--asd={tmp_path}/asd.txt", "--injections=28", "--threads=1"]

    def fates(folder):
        assert main([f"-o{folder}", *words]) == 0
        (record,) = read_records(folder)["hostile"].values()
        return record, *(np.sum(list(record[name].values()), 0) for name in ("noise", "on", "off"))

    record, noise, on, off = fates(tmp_path / "out")  # each is the number flagged, vetoed and quiet
    assert len(record["on"]) == 7 and on[2] == off[2] == 0 and on[0] >= 12 and noise[0] <= 2 and noise[2] >= 9
    assert record["at_limit"][1] == 30 and record["at_limit"][0] >= 24
    assert "Hostile noise, by kind" in (tmp_path / "out" / "benchmark.md").read_text()
    monkeypatch.setattr("cw_dnn.band.verdict.gravest", lambda *_: Status.OK)  # control
    assert fates(tmp_path / "control")[3][2] > 0


@pytest.mark.long
def test_workers_give_the_same_outcomes(tmp_path):
    words = ["--quick", "-q", "--statistics=energy", "--ladder=0", "--injections=15", "--noise-bands=10"]
    assert main([f"-o{tmp_path}/here", *words]) == main([f"-o{tmp_path}/there", *words, "--workers=2"]) == 0
    here, there = (read_records(tmp_path / name)["cases"]["1e5s-20Hz energy"] for name in ("here", "there"))
    assert here | {"cpu_s": 0} == there | {"cpu_s": 0} and 0 < here["pdet"]["value"] < 1


@pytest.mark.long
def test_a_study_of_the_2022_paper(tmp_path):
    assert main([f"-o{tmp_path}", "--study=doublefft-confusion", "--injections=3", "-q"]) == 0
    networks = read_records(tmp_path)["doublefft"]["confusion"]["networks"]
    assert np.trace(networks["doublefft"]["matrix"]) > 3.5  # at most one of the twelve vectors is misclassified
    assert list(tmp_path.glob("*confusion*.png"))


def test_false_alarms_with_real_gaps(data, tmp_path, rough_calibration):
    words = ["--study=false-alarms", "--quick", f"--segment-list={data}/segments/o3a_H1_times.dat", "--noise-bands=80"]
    assert main([f"-o{tmp_path}", "-q", *words]) == 0
    (record,) = read_records(tmp_path)["false-alarms"].values()
    assert "gaps" in record["data"] and 0 < record["rates"]["0.1"]["value"] < 0.3


@pytest.mark.long
def test_the_whole_run_studies(tmp_path, rough_calibration):
    (tmp_path / "segments.txt").write_text("1238166018 1238866018\n1239566018 1240466018\n")
    words = [f"-o{tmp_path}", "-q", "--quick", "--freq=15", "--effort=0.1", f"--segment-list={tmp_path}/segments.txt"]
    for study in ("", "-weave", "-lines"):
        assert main([*words, f"--study=whole-run{study}", "--threads=1"]) == 0
    (depth,), (weave,), (lines,) = (
        read_records(tmp_path)[f"whole-run{name}"].values() for name in ("", "-weave", "-lines")
    )
    assert 20 < depth["d90"]["value"] < 45 and weave["cpu_s"] > 0 and weave["templates"] > depth["templates"]
    assert lines["flagged"]["count"] == 2 and lines["found"]["count"] == 5
    assert "Times less than Weave" in (tmp_path / "benchmark.md").read_text() and (tmp_path / "whole-run.png").exists()


@pytest.mark.long
@pytest.mark.parametrize("target", ["cas-a", "sco-x1", "transient"])
def test_a_target_beside_lalsuites_search(tmp_path, rough_calibration, target):
    (tmp_path / "segments.txt").write_text("1238166018 1238866018\n1239566018 1240466018\n")
    words = [f"-o{tmp_path}", "-q", "--quick", "--freq=15", "--effort=0.1", f"--segment-list={tmp_path}/segments.txt"]
    assert main([*words, "--study=whole-run-rival", f"--target={target}", "--threads=1"]) == 0
    (record,) = read_records(tmp_path)["target-rival"].values()
    assert (
        record["timed_share"] > 0
        and record["our_cpu_s"] > 0
        and record["program"] in (tmp_path / "benchmark.md").read_text()
    )


@pytest.mark.long
def test_the_follow_up_studies(tmp_path):
    kinds = "", "-noise", "-lines", "-memory"
    for kind in kinds:
        assert main([f"-o{tmp_path}", "-q", "--quick", f"--study=follow-up{kind}", "--detectors=H1,L1"]) == 0
    (sources,), (noise,), (lines,), (memory,) = (read_records(tmp_path)[f"follow-up{kind}"].values() for kind in kinds)
    assert sources["reached"]["value"] > 0 and sources["recovered"]["value"] > 0.5
    assert noise["rows"] == 100 and noise["noise"]["value"] > 0.9
    assert lines["signal"]["value"] == 0 and memory["rows"] == 1000
    assert "## Intervals" in (tmp_path / "benchmark.md").read_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--cases=1e7s", "--cases"),
        ("--statistics=magic", "--statistics"),
        ("--statistics=no_such_module:build", "cannot load"),
        ("--injections=5000", "--injections"),
        ("--study=cost", "First run"),
        ("--workers=0", "--workers"),
        ("--study=whole-run", "--segment-list"),
    ],
)
def test_bad_options(tmp_path, capsys, option, message):
    assert main([f"-o{tmp_path}", "--quick", option]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.title)
def test_the_published_tables_are_the_benchmarks_output(table):
    folder = REPOSITORY / "docs" / "benchmarks"
    assert table.text(read_records(folder)) in (folder / f"{table.page}.md").read_text()
