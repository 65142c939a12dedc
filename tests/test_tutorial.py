import importlib
import re
import shlex
import subprocess
import sysconfig

import numpy as np
import pytest
from helpers import REPOSITORY

from cw_dnn.search import SearchResult


def test_the_tutorials_commands_run(tmp_path, monkeypatch, rough_calibration):
    """cw_dnn's own commands run in this process, which has the rough calibration."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs" / "tutorial.md").read_text(), re.DOTALL)
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        if line.startswith("cwdnn_"):
            program, *words = shlex.split(line)
            assert importlib.import_module(f"cw_dnn.cli.{program[6:].lower()}").main(words) == 0
        else:
            subprocess.run(line, shell=True, check=True)
    result, limits = SearchResult.read("search.fits"), SearchResult.read("limits.fits").bands["h0_limit"]
    assert np.flatnonzero(result.bands["cascade_detected"]).tolist() == [2] and result.header["NSFTS"] == 58
    assert result.toplists["cascade"]["freq"][0] == pytest.approx(25.12, abs=1e-3)
    assert np.isnan(limits[6]) and limits[2] > 1.5e-24 and 0.6e-24 < np.nanmedian(limits) < 1.2e-24
    assert "The lowest is h0" in (tmp_path / "report.html").read_text()
