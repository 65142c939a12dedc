"""The cascade's efficiency near threshold, on LALSuite's signals in the whole sky."""

import numpy as np

from cw_dnn.benchmark.cases import Case, Trial
from cw_dnn.benchmark.trials import searched
from cw_dnn.compute.threads import thread_pool
from cw_dnn.search.choices import Choices

CASE = Case("4e5", freq_hz=20, depth=20)
SOURCES = 150
FLOOR = 128  # 135 are found, and a threshold that is wrong by 1 costs 3 of them
TEN_POINTS_FAINTER = 22.5  # a depth at which 121 are found
WEAKEST = 30


def test_the_cascade_finds_nine_in_ten_near_threshold(rough_calibration):
    scan = Choices().build("cascade", CASE.setup).scan(CASE.band, np.ones(len(CASE.setup.timestamps)))
    with thread_pool(1) as pool:
        threshold = scan.noise(pool)["score"].threshold(0.01)

    def scores(indices, depth):
        trials = [Trial(int(index), depth) for index in indices]
        return np.array([searched(scan, CASE, CASE.data(trial), trial, False).trusted_score for trial in trials])

    usual = scores(range(SOURCES), CASE.depth)
    found = np.flatnonzero(usual > threshold)
    assert len(found) >= FLOOR

    weakest = found[np.argsort(usual[found])[:WEAKEST]]
    lost = (scores(weakest, TEN_POINTS_FAINTER) <= threshold).sum()
    assert len(found) - lost < FLOOR  # control: these losses alone would fail the test
