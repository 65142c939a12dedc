import numpy as np
import pytest
from helpers import stamps

from cw_dnn.conditioning.weights import calibration_weights, exact_weights, weight_mismatch

TIMES = stamps(1e6, detectors=("H1", "L1"))
FLAT, IN_H1 = np.ones(len(TIMES)), TIMES.detector_index == 0


def test_weights_are_the_inverse_noise_whatever_its_units():
    weight = exact_weights(np.log([1e-46, 4e-46, np.nan, 1e-46]))
    assert weight / weight[0] == pytest.approx([1, 0.25, 0, 1]) and 1 < weight[0] < 1.2


def test_a_detector_that_is_wrongly_trusted_costs_half_of_the_power():
    assert weight_mismatch(FLAT, 1.0 * IN_H1) == pytest.approx(0.5)
    assert weight_mismatch(FLAT, 3 * FLAT) == pytest.approx(0, abs=1e-12)


def test_bands_share_few_calibrations():
    scatter = np.exp(np.random.default_rng(0).normal(0, 0.3, len(TIMES)))
    shared = [calibration_weights(scatter * np.where(IN_H1, ratio, 1), FLAT, TIMES) for ratio in (0.5, 3, 0.05, 1e-4)]
    assert shared[0] is shared[1] is FLAT
    assert np.array_equal(shared[2], shared[3]) and shared[2][IN_H1].max() < 0.1 < shared[2][~IN_H1].min()


def test_a_band_that_loses_half_of_the_span_has_its_own_calibration():
    late = TIMES.offset_s >= TIMES.span_s / 2
    weight = calibration_weights(np.where(late, 1e-3, 1), FLAT, TIMES)
    assert weight[late].max() < 0.1 < weight[~late].min()
