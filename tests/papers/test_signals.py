from dataclasses import replace

import numpy as np
import pytest
from helpers import SQRT_SN, bins_around, stamps

from cw_dnn.conditioning.rebuild import Rebuilder
from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Sampling, Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.papers.dreissigacker2019.signals import SignalGenerator
from cw_dnn.search.data import setup_for


def mismatch(ours, theirs):
    """Nothing is maximised over: the phase must be right too."""
    ours, theirs = ours.astype(complex), theirs.astype(complex)
    return 1 - np.vdot(ours, theirs).real / np.linalg.norm(ours) / np.linalg.norm(theirs)


@pytest.mark.parametrize("freq", [20, 1000])
@pytest.mark.parametrize("start", [931_000_000, 1_400_000_000])
def test_the_generator_agrees_with_lal(freq, start):
    timestamps = stamps(1e6, detectors=("H1", "V1"), start=start, gaps=True)
    bins = bins_around(freq, timestamps, 0.4)
    sampling = Sampling(timestamps, np.ones(len(timestamps)), len(bins), round(1.01e6 / 1800 * len(bins)))
    sources = Sources.draw(
        np.random.default_rng(start), 2, Band(freq, freq + 0.01), Region(), SQRT_SN, timestamps.middle_gps
    )
    model, heterodyne_hz = setup_for(timestamps, None, sources.ref_time_gps).model, bins.start / 1800
    ours = SignalGenerator(model, sampling)(sources, heterodyne_hz).numpy() * sampling.sample_weight / SQRT_SN
    for index in range(len(sources)):
        theirs = simulate(timestamps, bins, sources.take([index])).bins / SQRT_SN
        theirs = Rebuilder(sampling)(Spectra(theirs, bins.start), bins.start).samples * 2 * np.sqrt(len(bins)) / 1800
        assert mismatch(ours[index], theirs) < 1e-3
        assert np.linalg.norm(ours[index]) == pytest.approx(np.linalg.norm(theirs), rel=2e-3)

    # Controls: the opposite sign of psi, and no Einstein delay.
    flipped = SignalGenerator(model, sampling)(replace(sources, psi_rad=-sources.psi_rad), heterodyne_hz)
    no_clock = SignalGenerator(
        replace(model, states=replace(model.states, clock_s=0 * model.states.clock_s)), sampling
    )(sources, heterodyne_hz)
    for wrong in (flipped, no_clock) if freq == 1000 else (flipped,):
        assert mismatch(wrong[-1].numpy() * sampling.sample_weight / SQRT_SN, theirs) > 1e-2
