import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cw_dnn.data.errors import InputError
from cw_dnn.data.region import Region, split_bands


@given(st.integers(10_000, 1_990_000), st.integers(0, 5000))
def test_bands_tile_the_range_from_its_low_end(low_mhz, width_mhz):
    low = low_mhz / 1000
    bands = split_bands((low, low + width_mhz / 1000))
    assert len(bands) == max(1, -(-width_mhz // 50))
    assert bands[0].low_hz == low
    assert bands[-1].high_hz == pytest.approx(low + width_mhz / 1000, abs=1e-9)
    assert all(a.high_hz == b.low_hz and a.width_hz == 0.05 for a, b in itertools.pairwise(bands))


@pytest.mark.parametrize("freq", [(5, 5.1), (2500, 2501), (100, math.nan), (100, math.inf)])
def test_unsupported_frequencies_are_refused(freq):
    with pytest.raises(InputError, match="`freq`"):
        split_bands(freq)


@pytest.mark.parametrize(
    ("alpha", "delta", "f1dot", "message"),
    [
        (350, 0, 0, "`alpha`.*radians, not degrees"),
        ((0, 30), None, 0, "`alpha`.*radians, not degrees"),
        (1, (-33.4, 0), 0, "`delta`.*radians, not degrees"),
        (math.nan, 0, 0, "`alpha`.*finite"),
        (None, None, (-1e-6, 0), "`f1dot`.*supported"),
    ],
)
def test_bad_regions_are_refused(alpha, delta, f1dot, message):
    with pytest.raises(InputError, match=message):
        Region.checked(alpha, delta, f1dot)


def test_rounded_angles_mean_the_whole_sky():
    assert Region.checked((0, 6.284), (-1.571, 1.571), (0, -1e-10)) == Region()


def test_sources_are_isotropic():
    _, delta, _ = Region().place(np.random.default_rng(0).random((20000, 3)))
    assert np.mean(np.abs(delta) < math.pi / 6) == pytest.approx(0.5, abs=0.02)  # uniform in delta gives 1/3
