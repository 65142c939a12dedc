import numpy as np
import pytest
from lalpulsar.lineFileParser import LineFileParser

from cw_dnn.data.errors import InputError
from cw_dnn.io.lists import read_asd, read_lines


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
        "59.9 60.1# mains\n120 0.5 wide\n",
        "60,0.2 mains\n120,0.5 mains\n",
        "59.9 60.1 Hz mains\n119.75 Hz 120.25 Hz mains\n",
        "59.9 , 60.1 , 1Hz comb in H1\n119.75 , 120.25 , 2nd harmonic, 0.5 Hz wide\n",
        "59.9 60.1 mains\n119.75 120.25 60 Hz harmonic\n",
        "60\t0.2\tmains\n120\t0.5\t2 sidebands\n",
        "Frequency,Comment\n59.9-60.1,mains\n119.75-120.25,2\n",
        "Frequency,Width,Note\n60,0.2,1\n120,0.5,2\n",
        "60,0,0,0,0,0.1,0.1,60 Hz\n60,0,0,2,2,0.25,0.25,,1368975618 1368979218\n",
    ],
)
def test_line_lists_read_alike(tmp_path, text):
    assert read_lines(written(tmp_path, text), "x").ravel() == pytest.approx([59.9, 60.1, 119.75, 120.25])


@pytest.mark.parametrize(
    "text",
    [
        "Frequency [Hz], Comments\n30.2,60 Hz sideband\n41,1\n",
        "# Frequency Comments\n30.2 60 Hz sideband\n41 2 peaks\n",
        "30.2,60 Hz sideband\n41,1Hz comb\n",
        "30.2,3 sidebands\n41,unknown\n",
        "30.2 60 Hz sideband\n41\n",
    ],
)
def test_a_comment_that_starts_with_a_number_is_no_column(tmp_path, text):
    assert read_lines(written(tmp_path, text), "x").tolist() == [[30.2, 30.2], [41, 41]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("30.2 60 Hz sideband\n", "line 1 of .*Put # before the comment"),
        ("20\n25 26\n30.2 1 Hz comb\n", "line 3 of .*Put # before the comment"),
        ("20,20.1,bump\n30.2,60 Hz sideband\n", "line 2 of .*Put # before the comment"),
        ("Frequency;Comments\n30,2;unknown\n", "line 2 of .*decimal point"),
        ('Frequency,Comments\n"1,083.7",unknown\n', "line 2 of .*decimal point"),
        ("Frequency,Comments\n~30.2,unknown\n41,unknown\n", "line 2 of .*not a number"),
        ("20 20.1\n60.1 59.9\n", "line 2 of .*lower frequency first"),
        ("20,0.1\n#VALUE!,0.1\n", "line 2 of .*spreadsheet's error"),
        ("20 0.1 mains\n60 0.1x mains\n", "line 2 of .*'0.1x' is not a number"),
    ],
)
def test_a_row_that_the_layout_does_not_settle_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_lines(written(tmp_path, text), "x")


def test_the_o3_notch_list(data):
    path = data / "lines/Official_O3_HL_notchlist.txt"
    assert read_lines(path, "x").tolist() == np.loadtxt(path, delimiter=",", usecols=(0, 1)).tolist()


def lals_ranges(parse, *arguments, **options):
    parser = LineFileParser()
    parse(parser, *arguments, **options)
    return np.column_stack([parser.lines_left_side, parser.lines_right_side])


@pytest.mark.parametrize(
    ("run", "other_run", "more_titles", "more_rows"),
    [("O3", "O4", "", ""), ("O4", "O3", ",Segments", ""), ("O4", "O3", "", "505,3,0,1,1,5,6,violin modes\n")],
)
def test_identified_lines_are_read_as_lalsuite_reads_them(tmp_path, run, other_run, more_titles, more_rows):
    titles = "Frequency or spacing [Hz],Type (0:line; 1:comb),Offset,First,Last,Left,Right,Comments"
    rows = "17.1,0,0,1,1,0.01,0.02,2nd line\n60,0,0.5,1,3,0.1,0.1,60 Hz\n"
    rows += "1,1,0.25,20,24,0.001,0.002,1Hz comb\n9.5,2,0.3,3,6,0.01,0.03,4\n"
    path = written(tmp_path, f"# a\n# b\n# c\n{titles}{more_titles}\n{rows}{more_rows}")
    theirs, control = (
        lals_ranges(LineFileParser.parse_identified_lines_csv, path, epoch, include_type_3=True)
        for epoch in (run, other_run)
    )
    assert read_lines(path, "x") == pytest.approx(theirs, abs=1e-9)
    assert read_lines(path, "x") != pytest.approx(control, abs=1e-3)


def test_unidentified_lines_are_read_as_lalsuite_reads_them(tmp_path):
    rows = "30.2,60 Hz sideband\n41.5,42\n"
    path = written(tmp_path, f"# a\n# b\n# c\nFrequency [Hz], Comments\n{rows}")
    theirs = lals_ranges(LineFileParser.parse_unidentified_lines_csv, path).tolist()
    assert read_lines(path, "x").tolist() == theirs
    assert read_lines(written(tmp_path, "30.2\n41.5,42\n"), "x").tolist() != theirs  # control: no header, so a range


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
