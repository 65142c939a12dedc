import importlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from helpers import REPOSITORY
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
    monkeypatch.setattr("cw_dnn.band.transient_scan._CALIBRATION_S", 1.0)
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


@pytest.fixture
def run_page(tmp_path, monkeypatch, rough_calibration):
    """Runs a page's commands in `tmp_path`. cw_dnn's own run in this process, which has the rough calibration."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")

    def run(name, change=str):
        blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs" / f"{name}.md").read_text(), re.DOTALL)
        for line in change("".join(blocks)).replace("\\\n", "").splitlines():
            if line.startswith("cwdnn_"):
                program, *words = shlex.split(line)
                assert importlib.import_module(f"cw_dnn.cli.{program[6:].lower()}").main(words) == 0
            else:
                subprocess.run(line, shell=True, check=True)
        return words

    return run
