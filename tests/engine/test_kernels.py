"""Small compiled kernels, against numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy.stats import gamma

from cw_dnn.compute import simd
from cw_dnn.compute.thinning import thin
from cw_dnn.engine.kernels.stokes import log_likelihood, stokes


@given(st.integers(0, 1000), st.integers(0, 60), st.integers(1, 3), st.floats(0.05, 2), st.integers(1, 70))
def test_thinning_is_the_greedy_choice(seed, count, dimensions, radius, limit):
    rng, kept = np.random.default_rng(seed), []
    points, loudness = rng.standard_normal((count, dimensions)), rng.random(count)
    for index in np.argsort(-loudness):
        if (np.linalg.norm(points[kept] - points[index], axis=1) >= radius).all():
            kept.append(index)
    assert thin(points, loudness, radius, limit).tolist() == kept[:limit]


def test_the_stokes_parameters_give_the_best_polarisations_power():
    channels = np.random.default_rng(0).standard_normal((9, 4))
    i, q, u, v = np.sum([stokes(*each) for each in channels], 0)
    best = np.linalg.eigvalsh(channels.view(complex).conj().T @ channels.view(complex))[-1]
    assert (i + np.linalg.norm([q, 2 * u, 2 * v])) / 2 == pytest.approx(best)
    assert i != pytest.approx(best, rel=0.1)  # control: the power in both channels


@pytest.mark.parametrize("segments", [1, 30])
def test_the_log_likelihood_is_a_ratio_of_gamma_densities(segments):
    signal, noise = (gamma.logpdf(2.5, segments, scale=mean / segments) for mean in (2.5, 1))
    assert log_likelihood(2.5, segments) == pytest.approx(signal - noise)
    assert log_likelihood(0.7, segments) == 0


def test_sums_of_bytes_saturate():
    @njit
    def add(left, right, out):
        simd.store(out, 0, simd.add_saturated(simd.load(left, 0), simd.load(right, 0)))

    left, right = np.random.default_rng(0).integers(-128, 128, (2, 64)).astype(np.int8)
    add(left, right, out := np.zeros(64, np.int8))
    expected = np.clip(left.astype(int) + right, -128, 127)
    assert (out[:16] == expected[:16]).all() and (expected[:16] != (left + right)[:16]).any()
