import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["CWDNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def _rough_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("rough-cache")


@pytest.fixture
def rough_calibration(monkeypatch, _rough_cache):
    """Calibrate in a second or two, for tests that need p-values only to a factor of a few."""
    monkeypatch.setenv("CWDNN_CACHE", str(_rough_cache))
    monkeypatch.setattr("cw_dnn.calibration.tracknet._FEWEST_RUNS", 30)
    monkeypatch.setattr("cw_dnn.calibration.tracknet._MOST_RUNS", 30)
    monkeypatch.setattr("cw_dnn.calibration.cascade._NOISE_CPU_S", 0.3)
    monkeypatch.setattr("cw_dnn.calibration.cascade.INJECTIONS", 500)
    monkeypatch.setattr("cw_dnn.calibration.hierarchical.NOISE_CPU_S", 0.0)
    monkeypatch.setattr("cw_dnn.calibration.hierarchical.COPIES", 2000)
    monkeypatch.setattr("cw_dnn.calibration.doublefft.CELLS", 16)
    monkeypatch.setattr("cw_dnn.calibration.doublefft.NOISE_VECTORS", 400)
    monkeypatch.setattr("cw_dnn.papers.dreissigacker2019.statistic.NOISE_RUNS", 60)
    monkeypatch.setattr("cw_dnn.papers.dreissigacker2019.statistic.FITTED", 20)
    monkeypatch.setattr("cw_dnn.statistics.mean2f._MOST_RUNS", 3)


@pytest.fixture(scope="session")
def data():
    if "CWDNN_TEST_DATA" not in os.environ:
        pytest.skip("CWDNN_TEST_DATA does not name the folder of real data; see docs/development.md")
    return Path(os.environ["CWDNN_TEST_DATA"])


_COMPILE = """
import numpy as np
from helpers import SQRT_SN, bins_around, source, stamps
from cw_dnn.data.region import Band, Region
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.search.choose import Choices
from cw_dnn.search.scan import RungScan
from cw_dnn.search.scorer import Setup

times, band = stamps(2e5), Band(20.0, 20.05)
setup = Setup(times, Region(), times.middle_gps)
raw = simulate(times, bins_around(20.02, times, 0.1), source(20.02, 2, times.middle_gps), SQRT_SN)
for name in ("cascade", "tracknet"):
    RungScan(setup, Choices({}, "cpu").build(name, setup, band), band, np.ones(len(times)))(raw, band)
"""


def pytest_sessionstart(session):
    """Fill Numba's cache first. A kernel rounds differently in the process that compiles it, and that moves the
    fits of faint candidates, which some tests compare between processes.
    """
    if not hasattr(session.config, "workerinput"):
        subprocess.run([sys.executable, "-c", _COMPILE], cwd=Path(__file__).parent, check=True)


def pytest_collection_modifyitems(items):
    """Start the long files first, so that the workers finish together."""
    items.sort(
        key=lambda item: item.path.parent.name not in ("tests", "search", "calibration", "benchmark", "training")
    )
