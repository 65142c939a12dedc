import numpy as np
import pytest
from helpers import SQRT_SN, make_scan, stamps, unjudged
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gamma, norm

from cw_dnn.band.engine_scan import EngineScan
from cw_dnn.calibration.distribution import NoiseDistribution, fit_distribution, from_maxima
from cw_dnn.calibration.importance import _rescaled
from cw_dnn.compute.threads import thread_pool
from cw_dnn.conditioning.weights import exact_weights
from cw_dnn.data.region import Region
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.signal.noise import drifting_level

LINE = NoiseDistribution(np.array([10.0, 20.0]), np.array([0.0, -10.0]))


@given(st.floats(-1e9, 1e9), st.floats(0, 1e3))
def test_pvalues_fall_with_the_score_and_never_reach_zero(score, more):
    low, high = LINE.pvalue(np.array([score, score + more]))
    assert 0 < high <= low <= 1


@given(st.floats(1e-12, 0.9))
def test_a_threshold_has_its_pvalue(rate):
    assert LINE.pvalue(np.array(LINE.threshold(rate))) == pytest.approx(rate, rel=1e-3, abs=0)


def test_a_fit_to_maxima_recovers_a_known_tail():
    tail = from_maxima(np.random.default_rng(0).gumbel(5, 2, 20000), 1600)
    for rate in (0.5, 0.1, 0.01, 1e-3):
        assert tail.pvalue(np.array(5 - 2 * np.log(-np.log1p(-rate)))) == pytest.approx(rate, rel=0.25)


def test_one_band_of_two_f_values_gives_the_far_tail():
    two_f, far = np.random.default_rng(0).chisquare(4, 10**6), np.array(2 * gamma.isf(1e-8, 2))

    def pvalue(power):
        def log_shape(score):
            return power * np.log(score) + np.log(2 + score) - score / 2

        return fit_distribution(two_f, np.ones(len(two_f)), 150, log_shape=log_shape).pvalue(far)

    assert pvalue(0) == pytest.approx(0.01, rel=0.2)
    assert pvalue(1) != pytest.approx(0.01, rel=0.2)  # control


def weighted_tail(noise, score, log_weight):
    found = np.isfinite(log_weight)
    return _rescaled(fit_distribution(score[found], np.exp(log_weight[found]) / len(score), 60), noise)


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
    ("name", "region", "width", "detectors", "count"),
    [
        ("cascade", Region(), 0.05, ("H1", "L1"), 1000),
        ("cascade", Region((2.1, 2.1), (0.6, 0.6), (0.0, 0.0)), 0.0, ("V1",), 1000),
        pytest.param("tracknet", Region(), 0.05, ("H1",), 1500, marks=pytest.mark.long),
    ],
    ids=["all sky", "one template", "tracknet"],
)
def test_pvalues_are_uniform_in_lal_noise_with_gaps_and_drift(monkeypatch, name, region, width, detectors, count):
    monkeypatch.setattr("cw_dnn.calibration.importance._NOISE_CPU_S", 1.0)  # so that the injections are what is tested
    monkeypatch.setattr("cw_dnn.calibration.importance._INJECTIONS", 2000)
    timestamps = stamps(2e5, detectors=detectors, gaps=True)
    level = drifting_level(np.random.default_rng(0), timestamps, 0.3).astype(np.float32)[:, None]
    noise = simulate(timestamps, range(256 * (count + 1)), sqrt_sn=SQRT_SN).bins * level
    weight = exact_weights(2 * np.log(level[:, 0].astype(float)))
    scan, band = make_scan(name, timestamps, 20.8, region, weight, effort=0.1, width=width)

    def loudest(bins):
        raw = Spectra(bins, scan.window(band).start)
        return unjudged(scan, raw, band).score.max(initial=-np.inf) if width else scan.search(raw, band).loudest

    with thread_pool(1) as pool:
        tail = scan.measure_noise(pool, False)["score"]
        scores = np.array(list(pool.map(loudest, np.split(noise[:, 256:], count, axis=1))))
    for rate, factor in ((0.1, 1.4), (0.02, 1.7)):
        assert 1 / factor < np.mean(tail.pvalue(scores) <= rate) / rate < factor
    assert np.mean(tail.pvalue(scores + 1) <= 0.02) > 0.034  # control: a small error in the scores shows


def test_the_cache_is_keyed_by_all_that_matters_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("CWDNN_CACHE", str(tmp_path))
    timestamps, calls = stamps(), []
    flat = np.ones(len(timestamps))
    monkeypatch.setattr(EngineScan, "measure_noise", lambda *_: calls.append(1) or {"score": LINE})

    def lookup(effort=1.0, timestamps=timestamps, weight=flat):
        make_scan("cascade", timestamps, 20, weight=weight, effort=effort)[0].noise(None)
        return len(calls)

    assert [lookup(), lookup(), lookup(2.0), lookup(weight=flat / 2)] == [1, 1, 2, 3]
    assert [lookup(timestamps=stamps(start=10**9)), lookup(timestamps=stamps(detectors=("L1",)))] == [4, 5]
    for path in tmp_path.iterdir():
        path.write_bytes(b"damaged")
    assert [lookup(), lookup()] == [6, 6]
