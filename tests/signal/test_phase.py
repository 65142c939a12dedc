from dataclasses import replace

import numpy as np
import pytest
from helpers import source
from plain_engine import BAND, best_power, schedule, series_with, star, stokes

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.states import states_for
from cw_dnn.io.lal.windows import parse_window, window_shape
from cw_dnn.signal.phase import SKY, IsolatedStar
from cw_dnn.signal.waveform import SFTWaveform

YEAR = Timestamps.from_gps({"H1": 1238166018 + 600_017 * np.arange(52)}, 1800.0)


@pytest.fixture(scope="module")
def steep():
    """At 1 kHz, over a year, and with a spin-down for which the delay's own part of the phase is 16 rad."""
    model = IsolatedStar(states_for(YEAR), YEAR, YEAR.first_gps, Region())
    truth = source(1000.0, 1, YEAR.first_gps, f1dot=-1e-9)
    return model, truth, model.coordinates(truth.doppler)[0]


def _match(first, second):
    first, second = (np.ravel(each).astype(complex) for each in (first, second))
    return abs(np.vdot(first, second)) / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("window", ["rectangular", "hann"])
def test_the_waveform_is_lals(steep, window):
    (model, truth, coordinates), bins = steep, range(1_799_650, 1_800_250)
    lal = simulate(YEAR, bins, truth, window=window).bins

    def ours(at):
        spectra = Spectra(np.zeros_like(lal), bins.start)
        SFTWaveform(model).add(spectra, at, truth.mixture[0], window_shape(parse_window(window), 128))
        return spectra.bins

    assert _match(ours(coordinates), lal) > 0.998
    assert np.abs(ours(coordinates)).max() / np.abs(lal).max() == pytest.approx(1, abs=0.02)
    assert _match(ours(coordinates + np.array([0, 0, 0, 0, 1e-14])), lal) < 0.9  # control


def test_the_terms_add_up_to_the_exact_phase(steep):
    model, _, coordinates = steep
    track = model.positions(YEAR.detector_index, YEAR.offset_s - YEAR.span_s / 2)
    terms, coefficients = model.terms(track)[0], model.coefficients(coordinates[None], 999.9)[0]
    exact = model.phase(coordinates, track, 999.9)
    assert np.std(terms @ coefficients - exact) < 0.02  # the Shapiro delay
    assert np.std(terms[:, :5] @ coefficients[:5] + terms[:, -1] * 999.9 - exact) > 1  # control: the basis alone


def test_the_derivatives_are_those_of_the_phase(steep):
    model, truth, coordinates = steep
    jacobian = model.jacobian(truth.doppler)[0]
    for index, step in enumerate([1e-3, 1e-6, 1e-6, 1e-12]):
        moved = model.coordinates((truth.doppler.view(float) + step * np.eye(4)[index]).view(truth.doppler.dtype))[0]
        np.testing.assert_allclose(moved - coordinates, jacobian[:, index] * step, rtol=1e-4, atol=1e-20)
    at = [model.positions(YEAR.detector_index, YEAR.offset_s - YEAR.span_s / 2 + lag) for lag in (-5, 0, 5)]
    change = (model.terms(at[2])[0] - model.terms(at[0])[0]) / 10
    np.testing.assert_allclose(model.terms(at[1])[1], change, rtol=1e-3, atol=1e-9)


def test_parameters_come_back_from_their_coordinates():
    model = star(ref_time=1e9)
    rows = Sources.draw(np.random.default_rng(0), 50, BAND, model.region, 1, 1e9).doppler
    np.testing.assert_allclose(model.doppler(model.coordinates(rows)).tolist(), rows.tolist(), rtol=1e-9)


@pytest.mark.parametrize("region", [Region(), Region((1.0, 1.0), (0.2, 0.9)), Region((0.8, 1.3), (0.5, 0.5))])
def test_the_nearest_source_is_the_nearest_in_the_metric(region):
    model, rng = star(region), np.random.default_rng(1)
    errors = np.linalg.qr(rng.standard_normal((3, 3)))[0] * [0.02, 0.1, 1.0]
    covariance = np.zeros((5, 5))
    covariance[SKY, SKY] = errors @ errors.T
    sources = replace(Sources.draw(rng, 200, BAND, region, 1, model.ref_time_gps), freq_hz=np.full(200, 40.0))
    truth = model.coordinates(sources.doppler)
    seen = truth + np.pad(rng.standard_normal((200, 3)) @ errors.T, ((0, 0), (1, 1)))

    def distance(at):
        return np.linalg.norm(np.linalg.solve(errors, (at - seen)[:, SKY].T), axis=0)

    nearest = model.on_sphere(seen, covariance)
    np.testing.assert_allclose(np.linalg.norm(nearest[:, SKY], axis=1), 40.0)
    assert np.mean(distance(nearest) <= distance(truth) + 0.05) > 0.97
    radial = model.on_sphere(seen, np.diag([0, 1, 1, 1, 0.0]))
    assert np.mean(distance(radial) <= distance(truth) + 0.05) < 0.7  # control: a projection that ignores the errors


@pytest.mark.parametrize("stage", [0, -1])
def test_the_metric_gives_the_measured_mismatch(stage):
    (series, truth), stage = series_with(0.5), schedule().stages[stage]
    edges_s = np.arange(stage.segments) * stage.coherence_s
    peak = best_power(stokes(series, truth, edges_s).sum(0))
    for direction in np.random.default_rng(2).standard_normal((3, 3)):
        offset = np.linalg.lstsq(stage.whitening[[0, 1, 4]].T, np.r_[direction, 0, 0])[0]
        offset = np.array([offset[0], offset[1], 0, 0, offset[2]])
        offset *= np.sqrt(0.1) / np.linalg.norm(offset @ stage.whitening)
        both = [best_power(stokes(series, truth + sign * offset, edges_s).sum(0)) for sign in (-1, 1)]
        assert 1 - np.mean(both) / peak == pytest.approx(0.095, abs=0.03)
