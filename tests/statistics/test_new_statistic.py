"""The statistic that docs/architecture.md adds in one file is run by the search."""

import re

import pytest
from helpers import REPOSITORY, make_sfts, source, stamps

from cw_dnn import statistics
from cw_dnn.cli.search import main
from cw_dnn.search import InputError, SearchResult, search


def test_one_file_adds_a_statistic(tmp_path, monkeypatch, rough_calibration):
    timestamps = stamps()
    pattern = make_sfts(tmp_path, timestamps, 20, source(20.07, 3, timestamps.middle_gps))
    with pytest.raises(InputError, match="names 'power'"):
        search(pattern, (20, 20.1), statistics="power")

    (code,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "architecture.md").read_text(), re.DOTALL)
    (tmp_path / "power.py").write_text(code)
    monkeypatch.setattr(statistics, "__path__", [*statistics.__path__, str(tmp_path)])
    assert main([f"-I{pattern}", "--freq=20/0.1", "--statistics=power", f"-o{tmp_path}/out.fits", "-q"]) == 0
    result = SearchResult.read(tmp_path / "out.fits")
    assert list(result.bands["power_detected"]) == [False, True]
    assert result.toplists["power"]["freq"][0] == pytest.approx(20.07, abs=3e-3)
