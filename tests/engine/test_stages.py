"""The kernels, against the plain sums."""

import numpy as np
import pytest
from plain_engine import BAND, RUN, best_power, schedule, series_with, star, stokes

from cw_dnn.data.region import Region
from cw_dnn.data.sources import Sources
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.kernels.packed import pack
from cw_dnn.engine.kernels.tree import Level, top_peaks
from cw_dnn.engine.kernels.windows import Windows
from cw_dnn.engine.profile import profile
from cw_dnn.signal.phase import FREQ


def test_packing_keeps_eight_bits_of_each_part():
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((3, 2000)) * np.exp(rng.uniform(-20, 20, (3, 2000)))).astype(np.float32)
    values[0, :4] = 0
    words = np.zeros((3, 1000), np.uint32)
    pack(values.view(np.complex64), words)
    np.testing.assert_allclose(words.view(np.float32), values[:, ::2], rtol=2**-7.9, atol=1e-37)
    np.testing.assert_allclose((words << 16).view(np.float32), values[:, 1::2], rtol=2**-7.9, atol=1e-37)


def windows_near(first, cells, source):
    """Yield each window alone."""
    for (origin, bins, tracks, start), _ in first.near(cells, source[None]):
        for i in np.flatnonzero(np.diff(start)):
            own = tracks[start[i] : start[i + 1]]
            yield Windows(origin[i : i + 1], bins[i : i + 1], own, np.array([0, len(own)]))


def _searched(depth):
    """Return the first stage's work, just after a search of the part of a cell that holds a source."""
    (series, truth), first = series_with(depth), schedule().first
    atoms = Hierarchy(schedule(), series).atoms[first.grid]
    windows = windows_near(first, first.cells(BAND), truth)
    window = max(windows, key=lambda each: first.search(atoms, each, 0)[0].score.max(initial=0))
    peaks = first.search(atoms, window, 0)[0]
    spectra, rows = first._buffers()
    window = window._replace(origin=window.origin[0], bins=window.bins[0])
    return window, peaks, spectra.stokes.copy(), spectra.power.copy(), rows.copy()


@pytest.fixture(scope="module")
def searched():
    return _searched(20)


def test_the_segments_spectra_are_the_plain_ones(searched):
    (window, _, codes, power, _), first, series = searched, schedule().first, series_with(20)[0]
    edges_s, fine = np.arange(first.segments) * first.coherence_s, np.arange(0, 2 * window.bins, 3)
    at = np.arange(first.segments), fine[:, None] - first.design.slots * first.tree.first_column
    plain = np.array([stokes(series, window.origin + np.eye(5)[FREQ] * i * first.fine_hz, edges_s) for i in fine])
    ours = codes[at].view(np.int8).reshape(*plain.shape).astype(float)
    for part in range(4):
        left, right = (each[..., part] - each[..., part].mean(0) for each in (ours, plain))
        assert np.corrcoef(left.ravel(), right.ravel())[0, 1] > 0.9  # the atoms lose 5%, and the bytes clip
        assert np.corrcoef(left[1:].ravel(), right[:-1].ravel())[0, 1] < 0.6  # control: the wrong bins
    halves = power.reshape(len(power), 2, -1)
    np.testing.assert_array_equal(halves[at[0], at[1] % 2, at[1] // 2], ours[..., 0])


def test_the_tree_gives_the_sums_along_its_tracks():
    """The source is faint, since a loud one fills the tree's bytes."""
    (window, _, codes, _, rows), first = _searched(45), schedule().first
    tracks, bins = window.tracks, np.arange(window.bins)
    tree = rows[first.tree.levels[0].sources[tracks, :, None] + bins].sum(1, dtype=float)
    shift = first.lattice.tracks[tracks] @ first.lattice.axes.T @ first.metric.slope.T / first.fine_hz

    def plain(shift):
        at = np.rint(shift).astype(int) - first.design.slots * first.tree.first_column
        return codes[np.arange(first.segments)[:, None], at[..., None] + 2 * bins].astype(np.int8).sum(1, dtype=float)

    assert np.corrcoef(tree.ravel(), plain(shift).ravel())[0, 1] > 0.85
    assert np.std(tree) / np.std(plain(shift)) == pytest.approx(first.tree.gain, rel=0.15)
    assert np.corrcoef(tree.ravel(), plain(shift + 4).ravel())[0, 1] < 0.6  # control: two bins away


def test_a_full_list_of_peaks_keeps_the_loudest():
    rows = np.random.default_rng(0).integers(-30, 31, 4000).astype(np.int8)
    sources = np.random.default_rng(1).integers(0, 3000, (40, 3)).astype(np.int32)
    level, out = Level(sources, sources, sources[:, 0].copy(), sources[:, 0].copy(), 1), np.empty((50, 3), np.int32)
    count, last = top_peaks(level, np.arange(40), rows, 500, 20, out)
    sums = rows[sources[..., None] + np.arange(500)].sum(1)
    assert last > 20 and 25 < count < 50
    assert sorted(map(tuple, out[:count].tolist())) == [
        (*at, sums[tuple(at)]) for at in np.argwhere(sums > last).tolist()
    ]


def test_every_stage_keeps_the_power_of_the_plain_sums(searched):
    (series, truth), candidates = series_with(20), searched[1].take([searched[1].score.argmax()])
    hierarchy = Hierarchy(schedule(), series)
    for stage in schedule().ladder:
        candidates = hierarchy.refine(stage, candidates)
        starts_s = stage.grid.slot[np.unique(stage.segment, return_index=True)[1]] * stage.grid.duration_s
        plain = best_power(stokes(series, truth, starts_s).sum(0)) - 1
        least = 0.85 if stage is schedule().ladder[-1] else 0.7  # a step of 0.5 can lose 6% in each direction
        assert least < stage.energy(candidates.score[0]) * (stage.metric.exposure @ stage.metric.exposure) / plain < 1.1
        assert np.sum(((candidates.coordinates - truth) @ stage.whitening) ** 2) < 0.25
    fit = schedule().fitter.exactly(hierarchy.atoms[stage.grid], candidates.coordinates[0])
    at_truth = schedule().fitter.power(hierarchy.atoms[stage.grid], Candidates.at(truth[None]))[0]
    assert at_truth <= fit.power[0] == pytest.approx(plain, rel=0.04)
    assert profile(hierarchy.atoms[stage.grid], truth).power == pytest.approx(plain, rel=0.04)


def test_a_source_that_fills_the_bytes_is_still_located():
    (series, truth), first = series_with(0.5), schedule().first
    peaks = Hierarchy(schedule(), series).peaks(first.cells(BAND), 20)
    assert np.sum(((peaks.coordinates[peaks.score.argmax()] - truth) @ schedule().ladder[0].whitening) ** 2) < 6


def test_scrambling_changes_only_the_later_stages():
    series, truth = series_with(20)
    hierarchy, (stage, later) = Hierarchy(schedule(), series), schedule().ladder[::3][:2]
    owner = np.zeros(schedule().first.segments, int)
    owner[stage.first_segment] = stage.segment
    plain = Candidates.at(truth[None])
    turned = Candidates(
        plain.coordinates, plain.score, np.random.default_rng(0).random((1, stage.segments), "f")[:, owner]
    )
    assert hierarchy.refine(stage, turned).score == pytest.approx(hierarchy.refine(stage, plain).score, rel=2e-3)
    assert hierarchy.refine(later, turned).score < 0.4 * hierarchy.refine(later, plain).score


@pytest.mark.parametrize(
    ("region", "ref_time"),
    [
        (Region(f1dot_hz_s=(-1e-9, 1e-10)), RUN.middle_gps),
        (Region(f1dot_hz_s=(0.0, 0.0)), RUN.middle_gps),
        (Region((-0.2, 0.3), (-0.1, 0.1), (-1e-9, 0.0)), 7.5e8),
        (Region((1.0, 1.0), (-1.2, 0.9), (-1e-11, 0.0)), RUN.middle_gps),
        (Region((1.0, 1.0), (0.3, 0.3), (-1e-7, 1e-7)), RUN.middle_gps),
    ],
    ids=["all sky", "no spin-down", "a patch on the ecliptic, long ago", "a meridian", "a point"],
)
def test_the_tracks_cover_the_region(region, ref_time):
    first, model = schedule(region, 30000, ref_time).first, star(region, ref_time)
    sources = model.coordinates(Sources.draw(np.random.default_rng(0), 150, BAND, region, 1, ref_time).doppler)
    cells, nearest = first.cells(BAND), []
    for source in sources:
        best = np.inf
        for window in windows_near(first, cells, source):
            away = source - window.origin - first.lattice.tracks[window.tracks] @ first.lattice.axes.T
            seen = away @ first.metric.mean_slope() / first.bin_hz
            flat = (away @ first.whitening)[(seen > -0.75) & (seen < window.bins - 0.25), 1:]
            best = min(best, (flat**2).sum(1).min(initial=np.inf))
        nearest.append(best)
    assert np.mean(nearest) < 0.45 and max(nearest) < 1.4
