import numpy as np
import pytest
from astropy.table import Table

from cw_dnn.data.errors import InputError
from cw_dnn.io.spreadsheet import write_csv
from cw_dnn.io.toplists.toplist import read_toplist

ROWS = [(1000.125, 1.5, -0.25, -2e-11), (100.5, 3.0, 0.5, 0.0)]
PLAIN = "freq,alpha,delta,f1dot\n1000.125,1.5,-0.25,-2e-11\n100.5,3,0.5,0\n"
SAVED = {
    "plain": PLAIN,
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("1000,", "1.000,"),
    "tabs, a title and empty rows": "Outliers of freq, 2019\t\t\r\n\t\t\t\r\n"
    + PLAIN.replace(",", "\t").replace("\n", "\r\n\r\n"),
    "quotes": '"Freq","Alpha","Delta","F1"\n"1,000.125","1.5","\u22120.25","-2E-11"\n100.5,3,0.5,0',
    "spaces and units": "# freq (Hz) RA [rad] Dec f1dot (Hz/s)\n1000.125 1.5 -0.25 -2e-11\n% x\n100.5 3 .5 0\n",
    "labels like comments": "id,freq,alpha,delta,f1dot\n#1,1000.125,1.5,-0.25,-2e-11\n# a note\n#2,100.5,3,0.5,0\n",
    "a row of units": PLAIN.replace("\n", "\nHz,rad,[rad],\n", 1).replace("-0.25", "(0.25)"),
    "empty columns": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "degrees": "freq,ra (deg),dec_deg,f1dot\n1000.125,85.943669269623,-14.323944878271,-2e-11\n"
    "100.5,171.88733853925,28.647889756541,0",
    "sexagesimal": "freq,ra,dec,f1dot\n1000.125,5:43:46.480625,-14:19:26.201562,-2e-11\n100.5,3,0.5,0",
    "sections": "Alpha = 1.5\nDelta=-0.25 # S\nFreq = 1000.125\nf1dot=-2e-11\n[TS1]\nAlpha=3; Delta=0.5; Freq=100.5\n",
}


def read(tmp_path, text, ref_time=1e9):
    (tmp_path / "rows").write_text(text, "utf-8-sig", newline="")
    return read_toplist(tmp_path / "rows", ref_time, None)


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_as_it_is_saved(tmp_path, name):
    np.testing.assert_allclose(read(tmp_path, SAVED[name]).sources.tolist(), ROWS, rtol=1e-9)


def test_the_reference_time_comes_from_a_column_or_a_title(tmp_path):
    assert read(tmp_path, f"# refTime = 1238166018\n{PLAIN}", None).first.ref_time_gps == 1238166018
    toplist = read(tmp_path, 'freq,alpha,delta,tref\n100,1,1,"1,238,166,018"\n100,1,1,58574.5MJD\n', None)
    assert toplist.ref_time_gps.tolist() == pytest.approx([1238166018, 1238155148.816], abs=1e-3)


def test_a_damaged_row_stays_and_has_no_place(tmp_path):
    for damaged in ("#N/A,1,1,0", "100,5,1,1,0", "100,,1,0", "100,1,1,inf"):
        sources = read(tmp_path, f"{PLAIN}{damaged}\n").sources
        assert len(sources) == 3 and sources[:2].tolist() == ROWS and np.isnan(sources[2].tolist()).any()
    assert np.isnan(
        read(tmp_path, "freq alpha delta f1dot 2F\n100 1 0 50\n100 1 1 0 50\n").sources["freq"]
    ).tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no candidates"),
        ("freq,alpha,delta\n", "holds no candidates"),
        ("100,1,1\n", "no line names the columns"),
        ("freq,alpha,delta\n100,350.8,58.8\n", "not in radians.*deg"),
        ("freq (kHz),alpha,delta\n0.1,1,1\n", "is in kHz"),
        ("freq,freq,alpha,delta\n100,101,1,1\n", "two columns are named freq"),
        ("freq,alpha,delta,asini\n100,1,1,1\n", "orbitPeriod"),
        ('freq,alpha,delta,note\n100,1,1,"open\n101,1,1,lost\n', "stray quote"),
        ("SIMPLE  =                    T", "truncated"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    (tmp_path / "rows").write_text(text)
    with pytest.raises(InputError, match=message):
        read_toplist(tmp_path / "rows", 1e9, None)


def test_csv_keeps_numbers_whole_and_text_as_text(tmp_path):
    table = Table({"freq": [100.00000000001, np.nan], "=name": ["@SUM(A1)", 'a,"b"'], "f1dot": [-1e-10, 0]})
    table["freq"].unit = "Hz"
    write_csv(tmp_path / "a", table)
    assert (tmp_path / "a").read_text().splitlines() == [
        "freq (Hz),'=name,f1dot",
        "100.00000000001,'@SUM(A1),-1e-10",
        ',"a,""b""",0.0',
    ]
