import numpy as np
import pytest

from cw_dnn.data.errors import InputError
from cw_dnn.io.segments import pack_sfts, read_segments

CLEAN = [[1238166018, 1238170549], [1238172987, 1238196793]]


@pytest.mark.parametrize(
    "text",
    [
        "1238166018 1238170549 4531\n1238172987 1238196793 23806\n",
        "\ufeffO3 segments\r\nstart,end\r\n\r\n1238166018,1238170549\r\n,\r\n1238172987,1238196793\r\n",
        '# seg start stop duration\n0\t1238166018\t1238170549\t4531\n"1";"1238172987";"1238196793";"23806" # long\n',
        "1238180000 1238196793\n1238166018.0 1238170549.0\n1238172987 1238181000\n",
    ],
)
def test_lists_read_alike_however_they_are_saved(tmp_path, text):
    (tmp_path / "list").write_text(text, newline="")
    assert read_segments(tmp_path / "list", "--segment-list").tolist() == CLEAN


@pytest.mark.parametrize("line", ["1238196793 1238172987", "1238172987 0", "1238172987 oops", "1238172987"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "list").write_text(f"1238166018 1238170549\n{line}\n")
    with pytest.raises(InputError, match="line 2"):
        read_segments(tmp_path / "list", "--segment-list")


def test_sfts_fit_inside_their_segments():
    assert pack_sfts(np.array([[0, 3600], [4000.5, 5900], [6000, 6100]]), 1800).tolist() == [0, 1800, 4001]
