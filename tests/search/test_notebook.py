from pathlib import Path

import lalpulsar
import numpy as np
import pytest
from gwpy.spectrogram import Spectrogram
from helpers import assert_same, make_sfts, source, stamps

import cw_dnn.gwpy  # noqa: F401
from cw_dnn.search import InputError, search

pytestmark = pytest.mark.usefixtures("rough_calibration")
TIMES = stamps(1e5, detectors=("H1", "L1"), gaps=True)
STAR = source(20.02, 5, TIMES.middle_gps)


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return make_sfts(tmp_path_factory.mktemp("sfts"), TIMES, 20.02, STAR)


def test_paths_vectors_and_spectrograms_give_what_the_files_do(pattern):
    paths, expected = sorted(Path(pattern).parent.iterdir()), search(pattern, (20, 20.05))
    vectors = lalpulsar.LoadMultiSFTs(lalpulsar.SFTdataFind(pattern, None), -1, -1)
    spectrograms = [Spectrogram.read(path) for path in paths]
    for given in (paths, vectors, spectrograms, [vectors.data[0], str(paths[1])]):
        assert_same(search(given, (20, 20.05)), expected)
    uneven = spectrograms[0].copy()
    uneven.frequencies = uneven.frequencies + uneven.df / 2
    for given, message in (
        (abs(spectrograms[0]), "complex bins"),
        ([], "empty list"),
        (3, "holds a int"),
        (uneven, "lost some"),
    ):
        with pytest.raises(InputError, match=message):
            search(given, (20, 20.05))


def test_a_result_shows_itself_and_says_what_is_not_constrained(pattern):
    result = search(pattern, (20, 20.05))
    top = result.toplists["cascade"][0]
    assert top["f1dot_unconstrained"] and not top["alpha_unconstrained"] and top["f1dot_error"] > 2.5e-11
    assert abs(top["h0"] - STAR.h0[0]) < 3 * top["h0_error"] < 1.5 * STAR.h0[0]
    assert "do not constrain the first row's f1dot" in repr(result)
    assert "unconstrained" in (page := result._repr_html_()) and "the whole sky, and spin-down from -1e-10 to 0" in page
    assert result.plot("sky")._repr_png_().startswith(b"\x89PNG")


def test_limits_on_a_star_follow_its_distance(pattern):
    options = {"alpha": 1.0, "delta": 0.0, "f1dot": -1e-10, "confidence": 0.9}
    near, far = (search(pattern, 20.1, distance=kpc, **options).bands[0] for kpc in (1, 4))
    assert near["ellipticity_limit"] == pytest.approx(near["h0_limit"] / 1.057e-26 * 1e-6 * (100 / 20.1) ** 2, rel=0.01)
    ratios = [far[name] / near[name] for name in ("ellipticity_limit", "distance_reached", "spin_down_limit")]
    assert ratios == pytest.approx([4, 1, 0.25]) and np.isfinite(near["spin_down_ratio"])
