import numpy as np
import pytest
from helpers import START, lal_program, make_plan, stamps
from scipy.spatial import KDTree

from cw_dnn.data.errors import InputError
from cw_dnn.data.region import Band, Region
from cw_dnn.data.sources import Sources
from cw_dnn.signal.antenna import pattern_basis
from cw_dnn.geometry.physical import nearest_sources
from cw_dnn.geometry.plan import rung_of
from cw_dnn.io.lal.states import detector_states

REGIONS = [Region(), Region((-0.3, 0.2), (0.9, 1.5)), Region((1, 1), (0.5, 0.5), (-3e-9, 1e-9))]


@pytest.mark.parametrize("detector", ["H1", "K1", "L1", "V1"])
def test_antenna_patterns_give_the_snr_of_predictfstat(detector):
    options = f"--PureSignal --aPlus=1 --aCross=0 --psi=0.4 --Alpha=1.2 --Delta=0.5 --IFOs={detector} --assumeSqrtSX=1"
    times = f"--minStartTime={START} --duration=21600 --Tsft=1800"
    oracle = pytest.approx(float(lal_program("lalpulsar_PredictFstat", *f"{options} {times}".split())), rel=1e-3)
    tensor = detector_states((detector,), START, 21600).tensor_at(START + 1800 * (np.arange(12) + 0.5))[0]
    a, b = pattern_basis(np.array(1.2), np.array(0.5)) @ tensor.T
    assert 1800 * ((a * np.cos(0.8) + b * np.sin(0.8)) ** 2).sum() == oracle
    assert 1800 * ((a * np.cos(0.8) - b * np.sin(0.8)) ** 2).sum() != oracle  # control: the other sign


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("span", [5e4, 2e6])
def test_the_bank_covers_its_region(region, span):
    plan, band = make_plan(stamps(span), 100, region)
    sources = Sources.draw(np.random.default_rng(1), 2000, band, region, 1, plan.motion.ref_time_gps)
    templates, to_flat = plan.templates(sources, band), plan.to_flat[1:, 1:]
    tracks = plan.bank.centre * [100.025, 100.025, 100.025, 1]
    distance, nearest = KDTree(tracks @ to_flat).query(templates[:, 1:] @ to_flat)
    # A box's corner is at 0.42. The bank boxes a sample that lies on planes, and the space between them is the tail.
    assert np.mean(distance**2) < 0.16 and np.quantile(distance**2, 0.99) < 0.7
    first, count = plan.windows(band)[nearest].T
    offset = templates[:, 0] / plan.wiring.bin_hz - first
    assert np.mean((offset > -1) & (offset < count)) > 0.995


@pytest.mark.parametrize("region", REGIONS)
def test_templates_lead_back_to_their_sources(region):
    plan, band = make_plan(stamps(1e6), 100, region)
    rng = np.random.default_rng(2)
    sources = Sources.draw(rng, 200, band, region, 1, plan.motion.ref_time_gps)
    true = plan.motion.templates(sources.freq_hz, sources.alpha_rad, sources.delta_rad, sources.f1dot_hz_s)
    shifted = true + rng.uniform(-1, 1, (200, 4)) @ plan.stencil.cell
    found = nearest_sources(plan, shifted, [band] * 200)

    def mismatch(offset):
        return np.einsum("ij,jk,ik->i", offset, plan.fine, offset)

    assert np.mean(mismatch(plan.motion.templates(*found.T) - shifted) <= mismatch(true - shifted) + 0.01) > 0.97
    for values, (low, high) in zip(found.T[[0, 2, 3]], (band, region.delta_rad, region.f1dot_hz_s), strict=True):
        assert low <= values.min() and values.max() <= high


def test_too_many_tracks_are_refused(monkeypatch):
    monkeypatch.setattr("cw_dnn.geometry.bank.MAX_TRACKS", 500)
    with pytest.raises(InputError, match="Split --f1dot"):
        make_plan(stamps(1e6), 100)


def test_a_series_holds_every_band_of_its_rung():
    plan, _ = make_plan(stamps(1e5), 1000)
    for low in np.linspace(*rung_of(plan.typical_band), 50):
        band = Band(low, low + 0.05)
        needed, first = plan.sweep.bins(band), plan.first_bin(band)
        assert first <= needed.start and needed.stop <= first + plan.timeline.sampling.bins
