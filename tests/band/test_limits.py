from dataclasses import replace

import numpy as np
import pytest
from helpers import SQRT_SN, make_sfts, source, stamps

from cw_dnn.band.injector import Injector
from cw_dnn.cli.upperlimit import main
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.search import SearchResult, search
from cw_dnn.search.job import Job
from cw_dnn.search.run import make_request


@pytest.mark.parametrize("window", ["rectangular", "hann"])
def test_the_injections_are_lals(tmp_path, window):
    timestamps = stamps(detectors=("H1", "L1"), gaps=True)
    job = Job(make_request(make_sfts(tmp_path, timestamps, 50, window=window), (50, 50.05)), 1)
    scan, (band,) = job.scans(0)["cascade"], job.bands
    (raw,) = job.data.read([scan.bins(band)])
    injector, one = Injector(scan, scan.search(raw, band)), source(50.02, 1, timestamps.middle_gps)
    bins = range(raw.first_bin, raw.first_bin + raw.bins.shape[1])
    theirs = simulate(timestamps, bins, replace(one, h0=np.array([injector.sqrt_sn])), window=window).bins * 1e20
    unit = replace(one, h0=np.ones(1))
    assert np.linalg.norm(injector.strain(unit) * 1e20 - theirs) < 0.1 * np.linalg.norm(theirs)
    assert (
        np.linalg.norm(injector.strain(replace(unit, psi_rad=np.ones(1))) * 1e20 - theirs) > np.linalg.norm(theirs) / 2
    )
    recovered = np.linalg.norm(theirs) * 1e-20 * 2 / SQRT_SN / 1800**0.5 * (np.sqrt(2 / 3) if window == "hann" else 1)
    assert injector.snr(unit)[0] == pytest.approx(recovered, rel=0.03)


@pytest.mark.parametrize("statistic", ["cascade", "tracknet"])
def test_the_command(tmp_path, capsys, rough_calibration, statistic):
    timestamps = stamps()
    pattern = make_sfts(tmp_path, timestamps, 20, source(20.0995, 0.5, timestamps.middle_gps))
    assert main([f"-I{pattern}", "--freq=20/0.15", f"--statistics={statistic}", f"-o{tmp_path}/ul.fits", "-q"]) == 0
    bands = SearchResult.read(tmp_path / "ul.fits").bands
    assert 10 < bands["depth"][0] < 16 and bands["h0_limit"][1] > SQRT_SN / 0.5 and bands["depth"][2] < 16
    assert 0.003 < bands["h0_limit_error"][0] / bands["h0_limit"][0] < 0.06
    assert bands["h0_limit"] * bands["depth"] / SQRT_SN == pytest.approx(1, rel=0.15)
    assert "in 3 of 3 bands" in capsys.readouterr().out and (tmp_path / "ul.fits.png").exists()
    stricter = search(pattern, (20, 20.05), statistics=statistic, confidence=0.95).bands["h0_limit"][0]
    assert 1.04 < stricter / bands["h0_limit"][0] < 1.25


@pytest.mark.parametrize(
    ("option", "message"), [("--confidence=90", "0.5 to 0.99"), ("--statistics=resnet", "Choose cascade")]
)
def test_bad_options(tmp_path, capsys, option, message):
    assert main([f"-I{make_sfts(tmp_path, stamps(), 20)}", "--freq=20/0.05", f"-o{tmp_path}/ul.fits", option]) == 1
    assert message in capsys.readouterr().err
