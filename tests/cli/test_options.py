"""How the commands read options, and what they refuse to overwrite."""

import lal
import numpy as np
import pytest
from helpers import changed

from cw_dnn.cli import concat, report, search, train, upperlimit
from cw_dnn.cli.optionfile import read_settings
from cw_dnn.data.errors import InputError
from cw_dnn.report.canvas import new_figure, save


def read(*words):
    return search.build_parser().read(words)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        'sft-files = "my data/*.sft;b.sft"\nfreq = 100/0.5\nf1dot = -1e-9,0\nquiet = TRUE\n',
        "\ufeff# a search\r\n\r\n--sft-files='my data/*.sft;b.sft' \\\r\n"
        "--freq 100,100.5\r\n--f1dot -1e-9,0\r\n--quiet\r\n",
        "SFT_Files\t=\tmy data/*.sft;b.sft\nFreq: 100.25~0.25  % Hz\nf1dot = -1e-9, 0;\nquiet\n",
        "sft-files=my data/*.sft;b.sft;freq=100/0.5# it's narrow \\\nf1dot=-1e-9,0; quiet%\n",
        'sft-files = "my data/*.sft;\\\nb.sft"; freq = \\\n  100/0.5;;f1dot = -1e-9,\\\n0\nquiet\n',
    ],
)
def test_option_files_read_alike(folder, text):
    (folder / "options").write_text(text + "threads = 3\n", newline="")
    options = read("--threads=2", "@options", "-o", "out.fits")
    assert (options.sft_files, options.freq, options.f1dot) == ("my data/*.sft;b.sft", (100, 100.5), (-1e-9, 0))
    assert options.quiet and options.threads == 2


def test_settings_are_read_as_lal_reads_them(tmp_path):
    text = 'a = "x#1;%2"; b=2# c = 9\nc : {a=1;b=2}; d = one\\\ntwo%\n\te\t5;\n'
    (tmp_path / "options").write_text(text)
    parsed = lal.ParseDataFile(str(tmp_path / "options"))
    theirs = {name: lal.ReadConfigSTRINGVariable(parsed, None, name)[0] for name in "abcde"}
    assert dict(read_settings(tmp_path / "options", "abcde")) == theirs and theirs["d"] == "onetwo"
    (tmp_path / "options").write_text(text.replace("\\\n", " \\\n"))
    assert dict(read_settings(tmp_path / "options", "abcde")) != theirs  # control


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quiet\nfreq = 1; frq = 2", "'frq = 2' on line 2"),
        ('freq = "1\nquiet', "close any quotes"),
        ("freq = 1; freq = 2", "sets --freq twice"),
        ("effort = 2", "options and more set --effort twice"),
    ],
)
def test_a_bad_option_file_is_refused(folder, text, message):
    (folder / "options").write_text(text)
    (folder / "more").write_text("effort = 3")
    with pytest.raises(InputError, match=message):
        read("@options", "@more")


def test_only_repeatable_options_may_be_repeated(folder):
    (folder / "options").write_text("freq = 1\nknown-lines = a\nknown-lines = b")
    options = read("-Ix", "@options", "-f2", "--known-lines=c")
    assert options.freq == (2, 2) and [path.name for path in options.known_lines] == ["a", "b", "c"]
    for words in (["-f2", "--freq=3"], ["@options", "-f2", "-f", "3"]):
        with pytest.raises(InputError, match="--freq is given more than once"):
            read("-Ix", *words)


def test_lals_angles_and_times():
    words = "-I x -o y -f 100 --alpha=12:00:00 --delta -30:00:00 --ref-time=58574.5MJD"
    options = read(*words.split())
    assert (options.alpha[0], options.delta[1]) == pytest.approx((np.pi, -np.pi / 6))
    assert options.ref_time == pytest.approx(1238155148.816, abs=1e-3)


SEARCH = ["--sft-files=*.sft", "--freq=20/0.05", "--output-file=out"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (search, changed(SEARCH, "--output-file=a.sft")),
        (search, changed(SEARCH, "@a.opts", "--output-file=a.opts")),
        (search, changed(SEARCH, "@a.opts", "--cff-file=a")),
        (search, changed(SEARCH, "--sft-files=list:list", "--ckpt-output-file=list")),
        (search, changed(SEARCH, "--injections=*.cff", "--cff-file=a.cff")),
        (search, changed(SEARCH, "--injections={Freq=1;h0=1},b.cff, a.cff", "--cff-file=a.cff")),
        (search, changed(SEARCH, "--injections=list:list", "--cff-file=a.cff")),
        (search, changed(SEARCH, "--injections=b.cff,list:list", "--cff-file=list")),
        (upperlimit, changed(SEARCH, "--known-lines=list", "--plot-file=list")),
        (concat, ["-ilist:list", "-olist"]),
        (concat, ["a.sft", "@a.opts", "-oa.opts"]),
        (report, ["-ia.sft", "@a.opts", "-oa.opts"]),
        (train, ["--recipe=a.toml", "-oa.toml"]),
        (train, ["--recipe=cascade", "@a.opts", "-oa.opts"]),
        (train, ["--recipe=cascade", "--model=list", "-olist"]),
        (train, ["--recipe=cascade", "--states-file=list", "-olist"]),
        (train, ["--recipe=cascade", "--noise-sfts=*.sft", "-oa.sft"]),
    ],
)
def test_no_input_is_overwritten(folder, capsys, command, words):
    texts = {"a.sft": "", "a.cff": "", "a.opts": "# none", "list": "a.sft\na.cff\n", "a.toml": "[cascade]\n[training]"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    assert command.main(words) == 1
    assert "one of the input files" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in folder.iterdir()} == texts


@pytest.mark.parametrize(("name", "start"), [("a.PDF", b"%PDF"), ("a.svg", b"<?xml"), ("a", b"\x89PNG")])
def test_a_plot_has_the_format_of_its_name(tmp_path, name, start):
    save(new_figure(1, 1), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_an_unknown_format_of_plot_is_refused_before_the_search(folder, capsys):
    assert upperlimit.main([*SEARCH, "--plot-file=a.docx"]) == 1
    assert "names no format" in capsys.readouterr().err and not list(folder.iterdir())
