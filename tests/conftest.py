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
    monkeypatch.setattr("cw_dnn.calibration.importance._NOISE_CPU_S", 0.1)
    monkeypatch.setattr("cw_dnn.calibration.importance._INJECTIONS", 250)
    monkeypatch.setattr("cw_dnn.calibration.survivors._CPU_S", 0.0)
    monkeypatch.setattr("cw_dnn.calibration.survivors._COPIES", 2000)
    monkeypatch.setattr("cw_dnn.papers.yamamoto2022.statistic._NOISE_VECTORS", 400)
    monkeypatch.setattr("cw_dnn.band.statistic._NOISE_BANDS", 60)
    monkeypatch.setattr("cw_dnn.band.statistic._FITTED", 20)
    monkeypatch.setattr("cw_dnn.statistics.mean2f._MOST_RUNS", 3)


@pytest.fixture(scope="session")
def data():
    if "CWDNN_TEST_DATA" not in os.environ:
        pytest.skip("CWDNN_TEST_DATA does not name the folder of real data; see docs/development.md")
    return Path(os.environ["CWDNN_TEST_DATA"])


_COMPILE = """
from helpers import SQRT_SN, bins_around, make_scan, source, stamps
from cw_dnn.io.lal.fakedata import simulate

times = stamps(2e5)
scan, band = make_scan("cascade", times, 20)
scan.search(simulate(times, bins_around(20.02, times, 0.1), source(20.02, 2, times.middle_gps), SQRT_SN), band)
"""


def pytest_sessionstart(session):
    """Fill Numba's cache first. A kernel rounds differently in the process that compiles it, and that moves the
    fits of faint candidates, which some tests compare between processes.
    """
    if not hasattr(session.config, "workerinput"):
        subprocess.run([sys.executable, "-c", _COMPILE], cwd=Path(__file__).parent, check=True)


def pytest_collection_modifyitems(items):
    """Start the long files first, so that the workers finish together."""
    long = "tests", "search", "statistics", "band", "calibration", "benchmark", "training"
    items.sort(key=lambda item: item.path.parent.name not in long)
