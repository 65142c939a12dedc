import numpy as np
import pytest
from helpers import START, lal_sfts, make_sfts, stamps

from cw_dnn.cli.simulate import main
from cw_dnn.data.errors import InputError
from cw_dnn.data.window import Windows
from cw_dnn.io.lal.injections import Injections
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.io.lal.source_files import source_items
from cw_dnn.search import search


def inline(freq, rest="h0=1e-23;cosi=0.3"):
    return f"{{Alpha=1;Delta=0.5;Freq={freq};refTime={START};{rest}}}"


def parameters(*values):
    return Injections(source_items(values), stamps(), Windows(), None).parameters


def read(pattern):
    files = SFTFiles.open(str(pattern))
    return files.read(files.covered[0]).bins.astype(complex)


def test_thirteen_sources_in_lals_forms_give_lals_signal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [inline(29.9 + index / 50) for index in range(13)]
    for index in range(4):
        (tmp_path / f"{index}.cff").write_text(sources[index].strip("{}").replace(";", "\n"))
    (tmp_path / "names").write_text("2.cff  # the third\n3.cff\n")
    value = ",".join(["[01].cff", "list:names", *sources[4:]])
    noise = make_sfts(tmp_path / "noise", stamps(1e4, 1000), 30)
    options = "--IFOs=H1", "--duration=1e4", "--sqrtSX=0", f"--injectionSources={value}"
    expected = read(lal_sfts(tmp_path / "lal", "rectangular", *options))

    def error(name, *values):
        assert main([f"-I{noise}", f"-o{name}", *(f"--injections={each}" for each in values)]) == 0
        return np.linalg.norm(read(f"{name}/*.sft") - read(noise) - expected) / np.linalg.norm(expected)

    assert error("list", value) < 0.08 and error("each", *sources) < 0.08
    assert error("twelve", *sources[1:]) > 0.2  # control


def test_a_file_reads_as_people_save_it(tmp_path):
    path = tmp_path / "run 1, loud" / "a [1].cff"
    path.parent.mkdir()
    lines = ["[TS0]", *inline(50).strip("{}").split(";"), "% für Müller"]
    path.write_text("\ufeff" + "\r\n".join(lines), encoding="utf-8", newline="")
    assert parameters(str(path)) == parameters(f"{path.parent}/*.cff") == parameters(inline(50))
    assert parameters(inline(50)) != parameters(inline(51))
    path.write_text("# nothing yet\n")
    with pytest.raises(InputError, match="holds no source"):
        parameters(str(path))


def test_a_source_of_zero_amplitude_changes_nothing(tmp_path):
    pattern = make_sfts(tmp_path / "own", stamps(2e4), 50)
    assert main([f"-I{pattern}", f"-o{tmp_path}/copy", f"--injections={inline(50, 'h0=0;cosi=0.3')}"]) == 0
    assert np.array_equal(read(tmp_path / "copy" / "*.sft"), read(pattern))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([inline(50.02), inline(100.04)], r"source 2, at 100.04 Hz, needs 100.0294 to 100.0506 Hz"),
        ([inline(50, "h0=1e-23;cosi=0;f1dot=1e-5")], r"needs 49.9947 to 50.9955 Hz.* 49.7000 to 50.3000 Hz"),
    ],
)
def test_a_source_that_leaves_the_sfts_is_refused(tmp_path, capsys, sources, message):
    pattern = make_sfts(tmp_path / "own", stamps(), 50)
    with pytest.raises(InputError, match=message):
        search(pattern, (50, 50.05), injections=sources)
    assert main([f"-I{pattern}", f"-o{tmp_path}/copy", f"--injections={','.join(sources)}"]) == 1
    assert "leaves the SFTs'" in capsys.readouterr().err and not list(tmp_path.glob("copy/*"))


def test_a_transient_needs_only_the_band_that_it_crosses(tmp_path):
    pattern = make_sfts(tmp_path / "own", stamps(), 50)
    brief = f"h0=1e-22;cosi=0;f1dot=1e-5;transientWindowType=rect;transientStartTime={START};transientTau=9000"
    assert main([f"-I{pattern}", f"-o{tmp_path}/copy", f"--injections={inline(50, brief)}"]) == 0
    power = (np.abs(read(tmp_path / "copy" / "*.sft") - read(pattern)) ** 2).sum(1)
    assert (power > 1e-3 * power.max()).tolist() == [True] * 5 + [False] * 50


def test_copies_cut_by_frequency_join_up_to_the_whole(tmp_path):
    pattern = make_sfts(tmp_path / "own", stamps(2e4), 50)
    words = [f"-I{pattern}", f"--injections={inline(49.8)},{inline(50)},{inline(50.2)}"]
    for name, freq in {"whole": "49.7,50.3", "low": "49.7,50", "high": "50,50.3"}.items():
        assert main([*words, f"-o{tmp_path / name}", f"--freq={freq}"]) == 0
    assert np.array_equal(read(f"{tmp_path}/low/*;{tmp_path}/high/*"), read(tmp_path / "whole" / "*"))
    assert not np.array_equal(read(tmp_path / "whole" / "*"), read(pattern))
