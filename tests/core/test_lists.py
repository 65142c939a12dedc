import pytest

from cw_dnn.core.errors import InputError
from cw_dnn.core.lists import read_asd, read_lines


def written(tmp_path, text):
    (tmp_path / "file").write_text(text, newline="")
    return tmp_path / "file"


@pytest.mark.parametrize(
    "text",
    [
        "59.9 60.1\n119.75 120.25\n",
        '\ufeffKnown lines of O3\r\n\r\nFrequency,Width,Comment\r\n60,0.2,mains\r\n,,\r\n120,0.5,"2nd, strong"\r\n',
        "% f\tleft\tright\n60\t0.1\t0.1 # mains\n1.2E+2;0.25;0.25\n",
        "60,0,0,1,1,0.1,0.1,Power\n120,0,0,1,1,0.25,0.25,Power 2\n",
        "59.9-60.1\n119.75 - 120.25 Hz\n",
    ],
)
def test_line_lists_read_alike(tmp_path, text):
    assert read_lines(written(tmp_path, text), "x").ravel() == pytest.approx([59.9, 60.1, 119.75, 120.25])


def test_combs(tmp_path):
    ranges = read_lines(written(tmp_path, "10,1,0.5,2,3,0.1,0.2,fixed\n10,2,0,2,3,0.1,0.1,scaling\n33.3"), "x")
    assert ranges.ravel() == pytest.approx([20.4, 20.7, 30.4, 30.7, 19.8, 20.2, 29.7, 30.3, 33.3, 33.3])


@pytest.mark.parametrize(
    "bad", ["sixty", "60,5;0,1", "60,5\t0,1", '"60,5","0,1"', "-60", "60 1 2 3", "nan", "60 0.1x", ",0.1", "60,,0.1"]
)
def test_a_bad_line_is_named(tmp_path, bad):
    with pytest.raises(InputError, match="line 3 of"):
        read_lines(written(tmp_path, f"# lines\n50\n{bad}\n"), "x")


@pytest.mark.parametrize(
    "text", ["10 2e-22\n20 1e-23", "\ufeffH1, O3\r\nf (Hz),ASD\r\n20, 1E-23\r\n\r\n10, 2.0e-22,\r\n"]
)
def test_asd_files_read_alike(tmp_path, text):
    assert read_asd(written(tmp_path, text), "x").tolist() == [[10, 2e-22], [20, 1e-23]]


@pytest.mark.parametrize(
    ("bad", "message"), [("30 1e-46", "root of a PSD"), ("30 1e-23 2e-23", "two columns"), ("30", "two columns")]
)
def test_a_bad_asd_is_named(tmp_path, bad, message):
    with pytest.raises(InputError, match=f"line 2 of .*{message}"):
        read_asd(written(tmp_path, f"10 1e-22\n{bad}\n"), "x")
