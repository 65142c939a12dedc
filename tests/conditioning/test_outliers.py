import numpy as np
import pytest
from helpers import SQRT_SN, source, stamps

from cw_dnn.conditioning.outliers import without_outliers
from cw_dnn.conditioning.whiten import power_of, whiten
from cw_dnn.data.series import Spectra
from cw_dnn.data.window import Windows
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.windows import named_window

TIMES, BINS = stamps(6e5, gaps=True), range(180_000, 180_256)


def before_and_after(bins, times=TIMES, spread=1.0):
    white = whiten(Spectra(bins.astype(np.complex64), BINS.start), times)
    return white.spectra.bins, without_outliers(white, spread).spectra.bins


@pytest.mark.parametrize("window", ["rectangular", "hann"])
@pytest.mark.parametrize("depth", [100, 3, 0.3])
def test_gaussian_noise_and_sources_are_left_alone(window, depth):
    bins = simulate(TIMES, BINS, source(100.07, depth, TIMES.middle_gps, cos_iota=0), SQRT_SN, 1, window).bins
    before, after = before_and_after(bins, spread=Windows((named_window(window),)).spread)
    assert power_of(before - after).sum() <= 1e-3 * power_of(before).sum()


@pytest.mark.parametrize("degrees", [3, 10])
def test_heavy_tails_become_gaussian(degrees):
    bins = simulate(TIMES, BINS, None, SQRT_SN).bins
    before, after = before_and_after(bins / np.sqrt(np.random.default_rng(0).chisquare(degrees, bins.shape)))
    assert power_of(after).mean() == pytest.approx(1, abs=0.005)
    assert (power_of(after) ** 2).mean() == pytest.approx(2, abs=0.05)
    assert (power_of(before) ** 2).mean() > 2.4 and np.abs(np.angle(after / before)).max() < 1e-5


@pytest.mark.parametrize(("sfts", "width", "blanked"), [(1, 1, True), (3, 1, True), (1, 9, True), (8, 1, False)])
def test_only_what_does_not_last_is_a_glitch(sfts, width, blanked):
    bins, cells = simulate(TIMES, BINS, None, SQRT_SN).bins, (slice(40, 40 + sfts), slice(100, 100 + width))
    bins[cells] += 30 * SQRT_SN * np.sqrt(200 / width)
    before, after = before_and_after(bins)
    assert (power_of(after[cells]).max() <= 1.001) == blanked
    assert (before != after).sum() <= 3 * (sfts + 2) * width
