"""The compiled layers against the plain torch ones, and both against LALSuite."""

import numpy as np
import pytest
import torch
from helpers import SQRT_SN, bins_around, make_plan, source, stamps

from cw_dnn.data.region import Region
from cw_dnn.data.series import Spectra
from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.geometry.plan import BandGeometry
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.engine.network import Cascade
from cw_dnn.engine.likelihood import f_statistic
from cw_dnn.networks.tracknet import TrackNet
from cw_dnn.statistics.cascade import CascadeStatistic
from cw_dnn.statistics.fits import BandAtoms
from cw_dnn.statistics.tracknet import TrackNetStatistic

SEARCHES = {
    "all sky": (stamps(4e5, detectors=("H1", "L1"), gaps=True), 50, None),
    "short": (stamps(5.1e4), 100, None),
    "patch": (stamps(1e6, detectors=("V1",)), 1000, Region((2.05, 2.15), (0.55, 0.65))),
}


def lal_series(plan, band, sources, sqrt_sn):
    """Whiten by the known noise level, so that the layers alone are tested."""
    timestamps = plan.motion.timestamps
    spectra = simulate(timestamps, bins_around(band.low_hz, timestamps, 0.35), sources, sqrt_sn)
    white = Spectra(spectra.bins / np.float32(SQRT_SN * 30), spectra.first_bin)
    return Rebuilder(plan.timeline.sampling)(white, plan.first_bin(band)), white


@pytest.fixture(scope="module", params=SEARCHES)
def search(request):
    timestamps, freq, region = SEARCHES[request.param]
    plan, band = make_plan(timestamps, freq, region)
    return plan, band, source(freq + 0.02, np.sqrt(len(timestamps) * 1800) / 55, timestamps.middle_gps)


@pytest.fixture(scope="module")
def both(search):
    plan, band, sources = search
    series = lal_series(plan, band, sources, SQRT_SN)[0]
    return series, [TrackNetStatistic(TrackNet.load(), plan, plain).open(series, band) for plain in (False, True)]


def test_track_layers_agree(both):
    (tuned, tuned_height), (plain, plain_height) = (run.peaks() for run in both[1])
    heights = {tuple(template): height for template, height in zip(plain, plain_height, strict=True)}
    shared = [height - heights[tuple(t)] for t, height in zip(tuned, tuned_height, strict=True) if tuple(t) in heights]
    assert len(shared) > 0.7 * len(plain) > 5  # the rest differ by rounding to bytes, at the level or in ties
    assert np.abs(shared).max() < 0.15
    assert np.abs(shared).mean() < 0.04


def test_block_layers_agree(both):
    peaks = both[1][0].peaks()[0][:40]
    tuned, plain = (run.refine(peaks) for run in both[1])
    assert tuned.log_likelihood == pytest.approx(plain.log_likelihood, abs=0.01)
    assert tuned.log_volume == pytest.approx(plain.log_volume, abs=0.06)
    assert tuned.template == pytest.approx(plain.template, rel=1e-7, abs=1e-13)
    assert tuned.log_likelihood != pytest.approx(both[1][1].refine(peaks[::-1].copy()).log_likelihood, abs=1)  # control


def test_scores_agree(search, both):
    tuned, plain = (
        TrackNetStatistic(TrackNet.load(), search[0], plain)(both[0], search[1]).score[0] for plain in (False, True)
    )
    assert tuned == pytest.approx(plain, rel=0.01)
    assert tuned > 40


@pytest.mark.parametrize("plain", [False, True])
def test_the_layers_collect_the_power_of_a_lal_signal(search, plain):
    plan, band, sources = search
    series, white = lal_series(plan, band, sources, 0.0)
    energy = (np.abs(white.bins) ** 2).sum()
    run, template = TrackNetStatistic(TrackNet(), plan, plain).open(series, band), plan.templates(sources, band)

    def coherent(template):
        ar, ai, br, bi, aa, bb, ab = run.sums(template).double().sum((0, 1, 2, 3)).tolist()
        return (bb * (ar**2 + ai**2) + aa * (br**2 + bi**2) - 2 * ab * (ar * br + ai * bi)) / (aa * bb - ab**2)

    assert 0.95 < coherent(template) / energy < 1
    assert coherent(template * [1, -1, -1, -1, 1]) / energy < 0.5  # control: the opposite Doppler shift


def test_the_untrained_head_is_the_plain_likelihood(both):
    run = both[1][0]
    evidence = TrackNetStatistic(TrackNet(), run.plan).evidence(run, run.shortlist(run.refine(run.peaks()[0])))
    assert torch.allclose(TrackNet().head(evidence), evidence.log_odds, atol=1e-3)
    assert not torch.allclose(TrackNet.load().head(evidence), evidence.log_odds, atol=0.1)


def test_the_cascade_collects_all_the_power_of_a_lal_signal_and_fits_it(search):
    plan, band, sources = search
    network, weight = Cascade.load(), plan.timeline.sampling.weight
    statistic = CascadeStatistic(
        network, BandGeometry.of(plan.motion, plan.region, band, weight, network.settings), 0.1
    )
    series, white = lal_series(statistic.plan, band, sources, 0.0)
    energy, run = (np.abs(white.bins) ** 2).sum(), statistic.open(series.samples * np.float32(3), band)
    template = statistic.plan.templates(sources, band)
    fits = statistic.recover(run, template)[0]
    assert 0.988 < fits.power[0] / 9 / energy < 1
    assert fits.freq_hz[0] == pytest.approx(sources.freq_hz[0], abs=2e-5)
    coarse = BandAtoms(plan, band, lal_series(plan, band, sources, 0.0)[0].samples).sums(template)
    assert f_statistic(torch.from_numpy(coarse.sum((0, 1, 2)))) / energy < 0.988  # control: tracknet's atoms
