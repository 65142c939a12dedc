"""The fit and the head, on LALSuite's signals."""

import numpy as np
import pytest
from helpers import SQRT_SN, bins_around, make_scan, source, stamps, unjudged

from cw_dnn.data.region import Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.engine.candidates import Candidates
from cw_dnn.engine.hierarchy import Hierarchy
from cw_dnn.engine.network import Cascade
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.signal.phase import FREQ
from cw_dnn.statistics.tracknet import TrackNet

SEARCHES = {
    "all sky": (stamps(4e5, detectors=("H1", "L1"), gaps=True), 50, None),
    "short": (stamps(5.1e4), 100, None),
    "patch": (stamps(1e6, detectors=("V1",)), 1000, Region((2.05, 2.15), (0.55, 0.65))),
}


@pytest.mark.parametrize(("name", "least"), [("cascade", 0.988), ("tracknet", 0.95)])
@pytest.mark.parametrize("search", SEARCHES)
def test_the_fit_collects_the_power_of_a_lal_signal(search, name, least):
    """The noise level is given, so that the engine alone is tested."""
    timestamps, freq, region = SEARCHES[search]
    scan, band = make_scan(name, timestamps, freq, region, effort=0.1)
    truth, stages = source(freq + 0.02, 3, timestamps.middle_gps), scan.engine.stages
    spectra = simulate(timestamps, bins_around(freq, timestamps, 0.35), truth)
    white = Spectra(spectra.bins / np.float32(SQRT_SN * 30), spectra.first_bin)
    fitter, energy = stages.schedule.fitter, (np.abs(white.bins) ** 2).sum()
    atoms = Hierarchy(stages.schedule, stages.rebuild(white, scan.bins(band).start)).atoms[fitter.grid]
    place = scan.setup.model.coordinates(truth.doppler)
    fits = fitter(atoms, Candidates.at(place + np.eye(5)[FREQ] * 0.2 / timestamps.span_s))
    assert least < fits.power[0] / energy < 1
    assert fits.coordinates[0, 0] == pytest.approx(freq + 0.02, abs=5e-5)
    assert fitter.power(atoms, Candidates.at(place * [1, -1, -1, -1, 1])) / energy < 0.5  # control: the opposite sky


@pytest.mark.parametrize(("name", "network"), [("cascade", Cascade), ("tracknet", TrackNet)])
def test_the_untrained_head_gives_the_gaussian_odds(name, network):
    timestamps = stamps()
    raw = simulate(timestamps, bins_around(50, timestamps), source(50.02, 8, timestamps.middle_gps), SQRT_SN)
    untrained, trained = (
        unjudged(scan, raw, band)
        for scan, band in (make_scan(name, timestamps, 50, network=each) for each in (network(), network.load()))
    )
    assert untrained.trained == pytest.approx(untrained.gaussian, abs=1e-3)
    assert trained.trained != pytest.approx(trained.gaussian, abs=0.1)


def test_a_series_holds_every_band_of_its_block():
    scan, band = make_scan("cascade", stamps(), 1000)
    for low in np.linspace(*band.block, 50):
        needed, held = scan.setup.sweep.bins(Band(low, low + 0.05)), scan.bins(Band(low, low + 0.05))
        assert held.start <= needed.start and needed.stop <= held.stop
