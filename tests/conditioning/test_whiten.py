import numpy as np
import pytest
from helpers import SQRT_SN, source, stamps

from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.conditioning.weights import rounded_weights
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.series import Sampling, Spectra
from cw_dnn.io.lal.fakedata import simulate

TIMESTAMPS, BINS = stamps(1e6, gaps=True), range(180_000, 180_256)


@pytest.fixture
def noise():
    return simulate(TIMESTAMPS, BINS, sqrt_sn=SQRT_SN).bins


def power(bins):
    return np.abs(whiten(Spectra(bins.astype(np.complex64), BINS.start), TIMESTAMPS).spectra.bins) ** 2


@pytest.mark.parametrize("scale", [1e-4, 1, 1e20])
def test_a_level_that_changes_with_time_and_frequency_is_removed(noise, scale):
    in_time = np.exp(np.random.default_rng(0).normal(0, 1, len(noise)))
    white = power(noise * scale * np.outer(in_time, np.exp(np.linspace(-1, 1, len(BINS)))))
    assert white.mean() == pytest.approx(1, abs=0.004)
    assert white.mean(1) == pytest.approx(1, abs=0.05)
    assert white.reshape(len(white), 4, -1).mean((0, 2)) == pytest.approx(1, abs=0.025)


def test_a_step_in_the_spectrum_is_followed(noise):
    white = power(noise * np.where(np.arange(len(BINS)) < 128, 1, 1.5))
    assert white.reshape(len(white), 8, -1).mean((0, 2))[[0, 1, 2, 5, 6, 7]] == pytest.approx(1, abs=0.06)


def test_a_loud_signal_is_not_taken_for_noise(noise):
    signal = simulate(TIMESTAMPS, BINS, source(100.07, 2, TIMESTAMPS.middle_gps)).bins
    expected = np.abs((noise + signal).astype(complex)) ** 2 / (1800 * SQRT_SN**2 / 2)
    assert expected.max() > 30
    assert power(noise + signal)[expected > 10].sum() == pytest.approx(expected[expected > 10].sum(), rel=0.07)


def test_unusable_sfts_are_zeroed_and_marked(noise):
    noise[3, 7], noise[10], noise[20, 0], noise[30, 100:] = np.nan, 0, np.inf, 0
    white = whiten(Spectra(noise, BINS.start), TIMESTAMPS)
    assert np.flatnonzero(~white.usable).tolist() == [3, 10, 20, 30]
    assert np.isfinite(white.spectra.bins).all() and not white.spectra.bins[~white.usable].any()


def test_weights_are_flat_in_steady_noise_and_follow_a_real_change(noise):
    def weights(bins):
        return rounded_weights(
            whiten(Spectra(bins, BINS.start), TIMESTAMPS).log_level, TIMESTAMPS.detector_index, len(BINS)
        )

    assert (weights(noise) == 1).all()
    noise[:50] *= 4
    assert weights(noise)[:50] == pytest.approx(1 / 16)


def test_rebuilt_noise_is_white_with_the_weights_as_variance(noise):
    weight = np.where(np.arange(len(noise)) % 2, 1.0, 0.25)
    sampling = Sampling(TIMESTAMPS, weight, 128, 128 * 560)
    samples = Rebuilder(sampling)(whiten(Spectra(noise, BINS.start), TIMESTAMPS).spectra, BINS.start + 50).samples
    for value in (0, 0.25, 1):
        assert np.mean(np.abs(samples[sampling.sample_weight == value]) ** 2) == pytest.approx(value, rel=0.03)
    assert (sampling.sample_weight > 0).sum() == 128 * len(noise)  # no two SFTs share a sample
    assert abs(np.vdot(samples[0, 1:], samples[0, :-1])) < 0.02 * np.vdot(samples, samples).real


@pytest.mark.parametrize("phase", [0.25, 0.75])
def test_a_slight_curvature_leaves_no_excess_in_the_middle(phase):
    """An error of 1% there is one of 30% in false alarms."""
    ripple = 1 + 0.1 * np.sin(2 * np.pi * (phase + np.linspace(-0.07, 0.07, len(BINS))))
    middles = [
        power(simulate(TIMESTAMPS, BINS, None, SQRT_SN, seed).bins * ripple)[:, 64:192].mean() for seed in range(8)
    ]
    assert np.mean(middles) == pytest.approx(1, abs=0.002)
    assert abs((ripple[64:192] ** 2).mean() / (ripple**2).mean() - 1) > 0.004  # control: a straight line would fail


def test_each_detector_has_its_own_spectrum_however_steep():
    times = stamps(3e5, detectors=("H1", "L1"))
    bins = simulate(times, BINS, None, SQRT_SN).bins
    bins[times.by_detector[0]] *= 1 + 29 * np.exp(-(np.linspace(0, 2, len(BINS)) ** 6))
    white = np.abs(whiten(Spectra(bins, BINS.start), times).spectra.bins) ** 2
    assert white.reshape(2, -1, 16, 16).mean((1, 3)) == pytest.approx(1, abs=0.08)
