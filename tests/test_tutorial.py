import numpy as np
import pytest

from cw_dnn.search import SearchResult


def test_the_tutorials_commands_run(tmp_path, run_page):
    run_page("tutorial")
    result, limits = SearchResult.read("search.fits"), SearchResult.read("limits.fits").bands["h0_limit"]
    assert np.flatnonzero(result.bands["cascade_detected"]).tolist() == [2] and result.header["NSFTS"] == 58
    assert result.toplists["cascade"]["freq"][0] == pytest.approx(25.12, abs=1e-3)
    assert np.isnan(limits[6]) and limits[2] > 1.5e-24 and 0.6e-24 < np.nanmedian(limits) < 1.2e-24
    assert "The lowest is h0" in (tmp_path / "report.html").read_text()
