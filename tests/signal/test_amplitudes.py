import numpy as np
import pytest

from cw_dnn.data.region import Band, Region
from cw_dnn.data.sources import Sources
from cw_dnn.signal.amplitudes import AMPLITUDES, circular_of, draw_amplitudes, parameters_of, to_circular
from cw_dnn.signal.ellipticity import ellipticity, spin_down_h0


def test_circular_amplitudes_have_the_sources_conventions():
    sources = Sources.draw(np.random.default_rng(0), 50, Band(100, 101), Region(), 3.0, 1e9)
    given = sources.h0, sources.cos_iota, sources.psi_rad, sources.phi0_rad
    circular = to_circular(sources.mixture * np.exp(1j * sources.phi0_rad)[:, None])
    np.testing.assert_allclose(circular_of(*given), circular)
    np.testing.assert_allclose([parameters_of(circular)[name] for name in AMPLITUDES], given)


def test_the_posterior_is_calibrated_on_its_prior():
    rng, count, gram = np.random.default_rng(1), 1500, np.array([[1.0, 0.3], [0.3, 0.6]])
    sources = Sources.draw(rng, count, Band(100, 101), Region(), 1.0, 1e9)
    h0 = rng.uniform(8, 30, count)
    noise = (rng.normal(size=(count, 2)) + 1j * rng.normal(size=(count, 2))) @ np.linalg.cholesky(
        np.linalg.inv(gram) / 2
    ).T
    best = sources.mixture * h0[:, None] + noise
    power = np.einsum("si,ij,sj->s", best.conj(), gram, best).real

    def held(power):
        draws = draw_amplitudes(rng, to_circular(best), np.tile([2.0, 1.2, 0.6], (count, 1)), power, 300)
        drawn = parameters_of(draws.circular)
        below = [
            (draws.weight * (drawn[name] < truth[:, None])).sum(1)
            for name, truth in (("h0", h0), ("cosi", sources.cos_iota))
        ]
        return (np.abs(np.array(below) - 0.5) < 0.45).mean(1)

    assert held(power) == pytest.approx(0.9, abs=0.03)
    assert (held(2 * power) < 0.83).all()  # control: 2F in place of F


def test_the_crab_has_its_published_spin_down_limit():
    """Abbott et al., Astrophys. J. 879, 10, Table 1, give 1.4e-24 at 2 kpc, and an ellipticity of 1e-5 at 1.9e-26."""
    assert spin_down_h0(3.69e-10 / 29.7, 2.0) / 1.4e-24 == pytest.approx(1, abs=0.03)
    assert ellipticity(1.9e-26, 59.4, 2.0) / 1e-5 == pytest.approx(1, abs=0.05)
