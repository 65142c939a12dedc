"""The cascade over more than 23 days, from LAL's SFT files to a result."""

import sqlite3

import numpy as np
import pytest
from helpers import PATCH, SQRT_SN, assert_same, bins_around, joined, lal_two_f, make_sfts, source, stamps
from plain_engine import RUN

from cw_dnn.band.statistic import Scan
from cw_dnn.band.status import Status
from cw_dnn.cli.report import main as report
from cw_dnn.cli.search import main
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import ANY_SPAN_S, Timestamps
from cw_dnn.data.region import Band, Region
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.search import search
from cw_dnn.search.job import Job
from cw_dnn.signal.tones import line_tones

pytestmark = pytest.mark.usefixtures("rough_calibration")
SKY = {"f1dot": (-1e-9, 1e-10), "effort": 0.15, "threads": 1, "toplist_limit": 8}
BINS = bins_around(30.1, RUN, 0.25)
UNIT = np.float32(SQRT_SN * 30)  # of an SFT's noise


def star(freq, depth, **more):
    return source(freq, depth, RUN.middle_gps, **{"f1dot": -7e-10, **more})


def sfts(folder, *sources, edit=None, **more):
    return make_sfts(folder, RUN, 30.1, joined(*sources) if sources else None, half_width=0.25, edit=edit, **more)


def off_model(truth, cycles, lasting=lambda time_s: 1):
    def add(bins):
        time_s = RUN.offset_s + 900 - RUN.span_s / 2
        departure = lasting(time_s) * np.exp(2j * np.pi * cycles(time_s))
        bins += simulate(RUN, BINS, truth).bins * departure.astype(np.complex64)[:, None]

    return add


def flagged(result):
    toplist = result.toplists["cascade"]
    return toplist[toplist["pvalue"] < 1e-4]


def test_sources_are_found_once_each_with_lals_2f(tmp_path):
    """A very loud one at a band's edge, a faint one beside it, and one on the ecliptic. Their neighbours stay quiet."""
    truths = (
        star(30.0503, 2),
        star(30.052, 22, alpha=4.0, delta=-0.7, cos_iota=0.6),
        star(30.17, 8, alpha=0.1, delta=0.06),
    )
    pattern = sfts(tmp_path, *truths)
    result = search(pattern, (30.0, 30.2), **SKY)
    assert list(result.statuses) == ["ok"] * 4 and not len(result.unexplained)
    assert list(result.bands["cascade_pvalue"] < 1e-4) == [False, True, False, True]
    found = np.sort(flagged(result).as_array(), order="freq")
    assert len(found) == 3
    for row, truth in zip(found, truths, strict=True):
        assert row["freq"] == pytest.approx(truth.freq_hz[0], abs=1e-5)
        assert (row["alpha"], row["delta"]) == pytest.approx((truth.alpha_rad[0], truth.delta_rad[0]), abs=0.05)
        assert row["mean2F"] == pytest.approx(lal_two_f(pattern, row, result)["twoF"], rel=0.02)
    assert found["h0"][2] / truths[2].h0[0] == pytest.approx(1, abs=0.12)
    result.write(tmp_path / "out.fits")
    assert report([f"-i{tmp_path}/out.fits", f"--output-file={tmp_path}/page.html"]) == 0


def test_a_faint_source_is_found_where_a_band_has_its_own_weights(tmp_path, monkeypatch):
    """It is subtracted after the search, which weighs the band afresh."""
    monkeypatch.setattr("cw_dnn.band.engine.are_alike", lambda *_: False)
    monkeypatch.setattr("cw_dnn.band.subtraction.Residual.scouted", lambda residual, around=False: residual)
    result = search(sfts(tmp_path, star(30.02, 25)), (30.0, 30.05), **SKY)
    assert result.statuses[0] == "ok" and flagged(result)["freq"].tolist() == pytest.approx([30.02], abs=2e-5)


@pytest.mark.parametrize("beside", [(0.5, 1e-4), (5, 0)], ids=["a wandering line", "a strong steady line"])
def test_lines_are_not_flagged_and_hide_no_source(tmp_path, beside):
    lines = [(0, 30.02, 5, 0), (1, 30.07, 0.3, 1e-4), (0, 30.12, 0.3, 0), (1, 30.12, 0.3, 0), (0, 30.1702, *beside)]

    def add(bins):
        for detector, *line in lines:
            bins += (
                line_tones(np.random.default_rng(detector), RUN, detector, *map(float, line)).in_sfts(BINS, 1800.0)
                * UNIT
            )

    result = search(sfts(tmp_path, star(30.17, 18), edit=add), (30.0, 30.2), **SKY)
    assert list(result.statuses) == ["ok"] * 4 and result.bands["lines"].min() >= 1
    assert flagged(result)["freq"].tolist() == pytest.approx([30.17], abs=1e-5)


def test_a_source_that_stays_at_one_frequency_is_not_taken_for_a_line(tmp_path):
    result = search(sfts(tmp_path, star(30.02, 22, alpha=4.7124, delta=1.1617, f1dot=0.0)), (30.0, 30.05), **SKY)
    assert result.bands["cascade_pvalue"][0] < 1e-10 and result.statuses[0] == "ok"


OFF_MODEL = {
    "wandering": (8, lambda time_s: 0.7 * np.sin(time_s / 1e5)),
    "glitching": (8, lambda time_s: 1e-5 * np.maximum(time_s, 0)),
    "lasting three days": (4, np.zeros_like, lambda time_s: np.abs(time_s - 3e5) < 1.3e5),
}


@pytest.mark.parametrize("kind", OFF_MODEL)
def test_a_loud_source_that_loses_its_phase_is_reported_as_that(tmp_path, kind):
    depth, *departure = OFF_MODEL[kind]
    result = search(
        sfts(tmp_path, edit=off_model(star(30.02, depth), *departure)), (30.0, 30.05), confidence=0.9, **SKY
    )
    assert result.statuses[0] == Status.LOST_PHASE and np.isnan(result.bands["h0_limit"][0])
    lost = result.unexplained[result.unexplained["reason"] == "something loud loses its phase"]
    assert np.abs(lost["freq"] - 30.02).max() < 3e-3 and lost["coherence"].min() < RUN.span_s / 4


def test_a_ladder_that_stops_early_finds_a_wandering_source(tmp_path):
    pattern = sfts(tmp_path, edit=off_model(star(30.02, 10), lambda time_s: 0.9 * np.sin(time_s / 2.5e5)))
    stopped = search(pattern, (30.0, 30.1), max_coherence=1.5e5, **SKY)
    assert list(stopped.statuses) == ["ok"] * 2 and list(stopped.bands["cascade_pvalue"] < 1e-4) == [True, False]
    assert stopped.toplists["cascade"]["freq"][0] == pytest.approx(30.02, abs=5e-4)
    assert search(pattern, (30.0, 30.05), **SKY).statuses[0] == Status.LOST_PHASE  # control


def test_lals_sources_at_the_limit_are_louder_than_the_noise(tmp_path):
    band = search(sfts(tmp_path / "noise"), (30.0, 30.05), confidence=0.9, **SKY).bands[0]
    assert 36 < band["depth"] < 50

    def louder(h0):
        sources = Sources.draw(
            np.random.default_rng(5), 20, Band(30, 30.05), Region(f1dot_hz_s=SKY["f1dot"]), h0, RUN.middle_gps
        )
        toplist = search(sfts(tmp_path / "more", sources), (30.0, 30.05), **SKY | {"toplist_limit": 20}).toplists[
            "cascade"
        ]
        found_hz = np.array(toplist["freq"][toplist["cascade"] > band["cascade"]])
        return (np.abs(sources.freq_hz[:, None] - found_hz) < 3e-5).any(1).sum()

    assert louder(band["h0_limit"]) >= 15
    assert louder(band["h0_limit"] / 1.7) < 15  # control


def test_pieces_resume_from_a_checkpoint_and_change_nothing(tmp_path, monkeypatch):
    pattern, path = sfts(tmp_path, star(30.02, 25)), tmp_path / "run.ckpt"
    monkeypatch.setattr("cw_dnn.band.engine_scan._GROUP_S", 0.05)
    whole = search(pattern, (30.0, 30.05), **SKY)
    monkeypatch.setattr("cw_dnn.search.job._SHORTEST_PIECE_S", 0.025)
    assert_same(whole, search(pattern, (30.0, 30.05), ckpt_output_file=path, **SKY | {"threads": 2}))
    with sqlite3.connect(path) as stored:
        names = [name for (name,) in stored.execute("SELECT name FROM done")]
        pieces = [name for name in names if name.startswith("piece")]
        stored.executemany("DELETE FROM done WHERE name = ?", [(name,) for name in set(names) - set(pieces[1:])])
    stored.close()
    searched = []
    piece = Job._piece
    monkeypatch.setattr(Job, "_piece", lambda job, task: searched.append(task.name) or piece(job, task))
    assert_same(whole, search(pattern, (30.0, 30.05), ckpt_output_file=path, **SKY))
    assert len(pieces) > 2 and searched == pieces[:1]


def test_an_error_in_one_piece_costs_only_its_band(tmp_path, monkeypatch):
    monkeypatch.setattr("cw_dnn.search.job._SHORTEST_PIECE_S", 0.025)
    piece = Scan.piece

    def failing(scan, raw, band, which):
        if band.low_hz == 30.0 and which.start == 1:
            raise FloatingPointError
        return piece(scan, raw, band, which)

    monkeypatch.setattr(Scan, "piece", failing)
    assert list(search(sfts(tmp_path), (30.0, 30.1), **SKY).statuses) == [Status.FAILED, Status.OK]


DOMAIN = {
    "one detector, short Hann SFTs": (stamps(2.2e6, 300), 20, PATCH, {"window": "hann", "half_width": 0.6}),
    "long SFTs at 1900 Hz": (stamps(2.5e6, 7200, ("H1", "V1")), 1900, {"alpha": (2.099, 2.101), "delta": 0.6}, {}),
    "two stretches two years apart": (
        Timestamps.from_gps({"L1": 1238166018 + np.add.outer([0, 6.2e7], 1800 * np.arange(300)).ravel()}, 1800.0),
        20,
        {"alpha": 2.1, "delta": 0.6, "f1dot": (-5e-11, -3e-11)},
        {"half_width": 0.08},
    ),
    "a steep spin-down over days": (stamps(3e5), 50, {"f1dot": (-1e-7, -9e-8), "ref_time": 1238166018, **PATCH}, {}),
    "a steep spin-down over weeks": (stamps(1.5e6), 50, {"f1dot": (-1e-7, -9.9e-8), "alpha": 2.1, "delta": 0.6}, {}),
}


@pytest.mark.parametrize("name", DOMAIN)
def test_a_source_is_found_across_the_domain(tmp_path, name):
    timestamps, freq, options, making = DOMAIN[name]
    f1dot = float(np.mean(options.get("f1dot", -4e-11)))
    truth = source(freq + 0.004, 5, options.get("ref_time", timestamps.middle_gps), f1dot=f1dot)
    result = search(make_sfts(tmp_path, timestamps, freq, truth, **making), (freq, freq + 0.01), effort=0.1, **options)
    assert result.statuses[0] == "ok" and result.bands["cascade_pvalue"][0] < 1e-10
    assert result.toplists["cascade"]["freq"][0] == pytest.approx(freq + 0.004, abs=2e-4)


def test_a_dry_run_and_refusals(tmp_path, capsys):
    pattern = sfts(tmp_path)
    assert main([f"-I{pattern}", "--freq=30/0.1", "--dry-run"]) == 0
    assert "Predicted CPU time" in capsys.readouterr().out
    for options, message in [
        ({"f1dot": (-1e-7, 1e-7)}, "SFTs are too narrow.*it needs 29.8"),
        ({"f1dot": -2e-7}, "supported -1e-07 to 1e-07"),
        ({"max_coherence": 100}, "`max_coherence` is 100"),
        ({"max_coherence": np.nan}, "`max_coherence` is nan"),
        ({"max_coherence": 1e5, "statistics": "tracknet"}, "for cascade alone"),
        ({"statistics": "tracknet"}, "or use the default statistic"),
    ]:
        with pytest.raises(InputError, match=message):
            search(pattern, (30.0, 30.05), **options)
    with pytest.raises(InputError, match="supported span is 50000 to 64000000 s"):
        Timestamps.from_gps({"H1": 1e9 + 7e5 * np.arange(100)}, 1800.0).require_supported("cascade", ANY_SPAN_S)


def test_a_ladder_that_stops_early_keeps_a_source_that_was_taken_for_a_line(tmp_path):
    timestamps = stamps()
    truth = source(20.02, 5, timestamps.middle_gps, alpha=4.55, delta=-0.7)
    result = search(make_sfts(tmp_path, timestamps, 20, truth), (20.0, 20.05), max_coherence=5e4, effort=0.1)
    assert result.bands["cascade_detected"][0]
