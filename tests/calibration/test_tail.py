import numpy as np
import pytest
from helpers import SQRT_SN, make_plan, stamps
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gamma, norm

from cw_dnn.calibration.stored import stored_tail
from cw_dnn.calibration.distribution import Tail, count_tail, maxima_tail, weighted_tail
from cw_dnn.calibration.tracknet import measure_tail
from cw_dnn.compute.threads import thread_pool
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.conditioning.whiten import noise_window, whiten
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.engine.network import Cascade
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.search.cascade import CascadeSearch
from cw_dnn.search.data import probe_weights
from cw_dnn.search.scorer import Setup
from cw_dnn.search.tracknet import TrackNetScorer
from cw_dnn.signal.noise import drifting_level

LINE = Tail(np.array([10.0, 20.0]), np.array([0.0, -10.0]))


@given(st.floats(-1e9, 1e9), st.floats(0, 1e3))
def test_pvalues_fall_with_the_score_and_never_reach_zero(score, more):
    low, high = LINE.pvalue(np.array([score, score + more]))
    assert 0 < high <= low <= 1


@given(st.floats(1e-12, 0.9))
def test_a_threshold_has_its_pvalue(rate):
    assert LINE.pvalue(np.array(LINE.threshold(rate))) == pytest.approx(rate, rel=1e-3, abs=0)


def test_a_fit_to_maxima_recovers_a_known_tail():
    tail = maxima_tail(np.random.default_rng(0).gumbel(5, 2, 20000), 1600)
    for rate in (0.5, 0.1, 0.01, 1e-3):
        assert tail.pvalue(np.array(5 - 2 * np.log(-np.log1p(-rate)))) == pytest.approx(rate, rel=0.25)


def test_one_band_of_two_f_values_gives_the_far_tail():
    two_f, far = np.random.default_rng(0).chisquare(4, 10**6), np.array(2 * gamma.isf(1e-8, 2))
    assert count_tail(two_f, 1, 150, power=0.0).pvalue(far) == pytest.approx(0.01, rel=0.2)
    assert count_tail(two_f, 1, 150, power=1.0).pvalue(far) != pytest.approx(0.01, rel=0.2)  # control


def test_tracknets_pvalues_are_uniform_in_lal_noise_with_gaps_and_drift():
    timestamps = stamps(2e5, gaps=True)
    level = drifting_level(np.random.default_rng(0), timestamps.offset_s, 0.3).astype(np.float32)[:, None]
    noise = Spectra(simulate(timestamps, range(256 * 2500), sqrt_sn=SQRT_SN).bins * level, 0)
    plan, band = make_plan(timestamps, 20.8, weight=probe_weights([noise.cut(range(1000))], timestamps, 1000))
    scorer = TrackNetScorer(TrackNet.load(), plan)
    first = noise_window(scorer.bins(band), 1800).start

    def loudest(bins):
        raw = Spectra(bins, first)
        return scorer(raw, whiten(raw, timestamps), band).score.max(initial=-np.inf)

    with thread_pool(1) as pool:
        tail = measure_tail(scorer.statistic, pool)
        scores = np.array(list(pool.map(loudest, np.split(noise.bins[:, 256:], 2499, axis=1))))
    for rate, factor in ((0.5, 1.1), (0.1, 1.3), (0.01, 1.7)):  # only 25 bands are expected at 1%
        assert 1 / factor < np.mean(tail.pvalue(scores) <= rate) / rate < factor
    assert np.mean(tail.pvalue(scores + 0.7) <= 0.1) > 0.13  # control: a small error in the scores shows


def test_weighted_trials_recover_a_known_tail():
    rng = np.random.default_rng(0)
    score = rng.normal(10, 6, 5000)
    log_weight = np.log(1.1) + (2 - score) - norm.logpdf(score, 10, 6)
    log_weight[::3] = -np.inf
    tail = weighted_tail(rng.gumbel(2, 1, 30), score, log_weight + np.log(1.5))
    for rate in (0.3, 0.01, 1e-6):
        assert tail.pvalue(np.array(2 - np.log(-np.log1p(-rate)))) == pytest.approx(rate, rel=0.15)


def test_poor_weighted_trials_never_make_plain_noise_look_rare():
    rng = np.random.default_rng(0)
    score, noise = rng.normal(10, 6, 5000), rng.gumbel(2, 1, 30)
    log_weight = (2 - score) - norm.logpdf(score, 10, 6)
    only_loud = weighted_tail(noise, score, np.where(score > 9, log_weight, -np.inf))
    too_low = weighted_tail(noise, score, log_weight - 3)
    assert min(tail.pvalue(np.array(2.0)) for tail in (only_loud, too_low)) > 0.3  # the truth is 0.63


@pytest.mark.parametrize(
    ("region", "width", "detectors", "count"),
    [(Region(), 0.05, ("H1", "L1"), 1000), (Region((2.1, 2.1), (0.6, 0.6), (0.0, 0.0)), 0.0, ("V1",), 1500)],
    ids=["all sky", "one template"],
)
def test_the_cascades_pvalues_are_uniform_in_lal_noise_with_gaps_and_drift(
    monkeypatch, region, width, detectors, count
):
    monkeypatch.setattr(
        "cw_dnn.calibration.cascade._NOISE_CPU_S", 1.0
    )  # so that the weighted trials are what is tested
    monkeypatch.setattr("cw_dnn.calibration.cascade.INJECTIONS", 2000)
    timestamps, band = stamps(2e5, detectors=detectors, gaps=True), Band(20.8, 20.8 + width)
    level = drifting_level(np.random.default_rng(0), timestamps.offset_s, 0.3).astype(np.float32)[:, None]
    noise = Spectra(simulate(timestamps, range(256 * (count + 1)), sqrt_sn=SQRT_SN).bins * level, 0)
    search = CascadeSearch(Setup(timestamps, region, timestamps.middle_gps), Cascade.load(), 0.1)
    scorer = search.scorer(band, probe_weights([noise.cut(range(1000))], timestamps, 1000))
    first = noise_window(scorer.bins(band), 1800).start

    def loudest(bins):
        raw = Spectra(bins, first)
        return scorer(raw, whiten(raw, timestamps), band).score.max(initial=-np.inf)

    with thread_pool(1) as pool:
        tail = scorer.tail(pool, False)
        scores = np.array(list(pool.map(loudest, np.split(noise.bins[:, 256:], count, axis=1))))
    for rate, factor in ((0.1, 1.4), (0.02, 1.7)):
        assert 1 / factor < np.mean(tail.pvalue(scores) <= rate) / rate < factor
    assert np.mean(tail.pvalue(scores + 0.8) <= 0.1) > 0.14  # control: a small error in the scores shows


def test_the_cache_is_keyed_by_all_that_matters_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("CWDNN_CACHE", str(tmp_path))
    timestamps, calls = stamps(), []
    flat = np.ones(len(timestamps))

    def lookup(search=("a",), timestamps=timestamps, weight=flat):
        stored_tail(search, timestamps, weight, lambda: calls.append(1) or LINE)
        return len(calls)

    assert [lookup(), lookup(), lookup(("b",)), lookup(weight=flat / 2)] == [1, 1, 2, 3]
    assert [lookup(timestamps=stamps(start=10**9)), lookup(timestamps=stamps(detectors=("L1",)))] == [4, 5]
    for path in tmp_path.iterdir():
        path.write_bytes(b"damaged")
    assert [lookup(), lookup()] == [6, 6]
