import numpy as np
import pytest
from plain_engine import schedule

from cw_dnn.conditioning.fine_lines import steady_energies, without_fine_lines
from cw_dnn.signal.noise import gaussian_noise


@pytest.fixture(scope="module")
def sampling():
    return schedule().first.grid.sampling


def _tone(sampling, energy, freq_hz, drift_hz_s=0.0):
    """In the first detector."""
    tone = np.exp(2j * np.pi * (freq_hz + drift_hz_s * sampling.time_s / 2) * sampling.time_s) * sampling.sample_weight
    tone[1:] = 0
    return (tone * np.sqrt(energy) / np.linalg.norm(tone)).astype(np.complex64)


def _energy(samples, tone):
    return abs(np.vdot(tone, samples)) ** 2 / np.vdot(tone, tone).real


def test_noise_is_left_alone_but_for_its_level(sampling):
    noise = gaussian_noise(np.random.default_rng(0), sampling)
    cleaned = without_fine_lines(noise * np.float32(1.02), sampling, 1.0)
    assert not cleaned.removed.any()
    np.testing.assert_allclose(cleaned.samples, noise, rtol=5e-3)


def test_a_line_goes_and_a_source_that_crosses_it_stays(sampling):
    line, crossing = _tone(sampling, 800, 0.0201234), _tone(sampling, 200, 0.02, -2e-9)
    data = gaussian_noise(np.random.default_rng(1), sampling) + line + crossing
    cleaned = without_fine_lines(data, sampling, 1.0)
    assert _energy(data, line) > 600 and _energy(cleaned.samples, line) < 25
    assert _energy(cleaned.samples, crossing) / _energy(data, crossing) > 0.97
    assert cleaned.removed[0].argmax() == round(0.0201234 * 1800) and not cleaned.removed[1].any()
    assert steady_energies(data, sampling)[0].max() / _energy(data, line) == pytest.approx(1, abs=0.1)
