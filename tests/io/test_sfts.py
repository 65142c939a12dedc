import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import START, bins_around, make_sfts, stamps

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.io.lal.fakedata import simulate, write_sfts
from cw_dnn.io.lal.sfts import SFTFiles


@pytest.fixture
def path(tmp_path):
    make_sfts(tmp_path, stamps(), 100)
    return next(tmp_path.glob("*.sft"))


def test_bins_come_back_as_written(tmp_path):
    timestamps = stamps(detectors=("H1", "L1", "V1"), gaps=True)
    spectra = simulate(timestamps, bins_around(100, timestamps), sqrt_sn=1e-23)
    write_sfts(timestamps, spectra, tmp_path)
    files, wanted = SFTFiles.open(f"{tmp_path}/*.sft"), range(179_901, 180_100)
    assert np.array_equal(files.timestamps.start_ns, timestamps.start_ns)
    assert np.array_equal(files.read(wanted).bins, spectra.cut(wanted).bins)


def test_sfts_split_by_frequency_are_joined(tmp_path):
    timestamps = stamps()
    spectra = simulate(timestamps, range(180_000, 180_900), sqrt_sn=1e-23)
    for name, bins in {
        "a": range(180_000, 180_300),
        "b": range(180_300, 180_500),
        "c": range(180_600, 180_900),
    }.items():
        (tmp_path / name).mkdir()
        write_sfts(timestamps, spectra.cut(bins), tmp_path / name)
    files, wanted = SFTFiles.open(";".join(f"{tmp_path}/{name}/*" for name in "abc")), range(180_200, 180_400)
    assert files.covered == [range(180_000, 180_500), range(180_600, 180_900)]
    assert np.array_equal(files.read(wanted).bins, spectra.cut(wanted).bins)


def pieces(folder, *each):
    """Write (bins, seed) pieces, each in a folder of its own, and return the whole of seed 0."""
    timestamps, whole = stamps(2e4, detectors=("H1", "L1")), range(180_000, 180_900)
    for index, (bins, seed) in enumerate(each):
        (folder / str(index)).mkdir()
        write_sfts(timestamps, simulate(timestamps, whole, None, 1e-23, seed).cut(bins), folder / str(index))
    return simulate(timestamps, whole, None, 1e-23, 0)


def test_pieces_may_overlap_in_frequency(tmp_path):
    whole = pieces(tmp_path, (range(180_400, 180_900), 0), (range(180_000, 180_500), 0), (range(180_450, 180_460), 0))
    files = SFTFiles.open(f"{tmp_path}/*/*.sft")
    assert files.covered == [range(180_000, 180_900)]
    for wanted in (files.covered[0], range(180_420, 180_455), range(180_000, 180_100)):
        assert np.array_equal(files.read(wanted).bins, whole.cut(wanted).bins)


def test_pieces_that_disagree_are_refused_only_where_they_overlap(tmp_path):
    whole = pieces(tmp_path, (range(180_000, 180_500), 0), (range(180_400, 180_900), 1))
    files = SFTFiles.open(f"{tmp_path}/*/*.sft")
    assert files.covered == [range(180_000, 180_400), range(180_500, 180_900)]
    assert np.array_equal(files.read(files.covered[0]).bins, whole.cut(files.covered[0]).bins)
    with pytest.raises(InputError, match=r"100.2222 to 100.2778 Hz, and hold different data.*/0/H-.*/1/H-"):
        files.read(range(180_300, 180_410))


def test_a_signal_in_only_one_piece_is_noticed(tmp_path):
    whole = pieces(tmp_path, (range(180_000, 180_500), 0))
    whole.bins[-1, 480] += 1e-20
    write_sfts(stamps(2e4, detectors=("H1", "L1")), whole.cut(range(180_200, 180_900)), tmp_path)
    with pytest.raises(InputError, match=r"L1 SFT.*hold different data"):
        SFTFiles.open(f"{tmp_path}/*.sft;{tmp_path}/0/*.sft").read(range(180_400, 180_600))


def test_folders_may_have_wildcards(tmp_path):
    for name, detector in {"run [a]": "H1", "run b": "L1"}.items():
        make_sfts(tmp_path / name, stamps(2e4, detectors=(detector,)), 100)
    (tmp_path / "run c").mkdir()
    assert SFTFiles.open(f"{tmp_path}/run*/*.sft").timestamps.detectors == ("H1", "L1")
    assert SFTFiles.open(f"{tmp_path}/run [a]/*.sft").timestamps.detectors == ("H1",)


def test_a_list_file_may_have_lals_comments_and_semicolons(tmp_path):
    make_sfts(tmp_path, stamps(2e4, detectors=("H1", "L1", "V1")), 100)
    h1, l1, v1 = sorted(tmp_path.glob("*.sft"))
    v1 = v1.rename(tmp_path / "100% #1.sft")
    (tmp_path / "list").write_text(f"{h1}; file://{l1}  # LIGO\n{v1}\n")
    assert SFTFiles.open(f"list:{tmp_path}/list").timestamps.detectors == ("H1", "L1", "V1")


def test_a_list_file_reads_as_people_save_it(tmp_path, path):
    spaced = shutil.move(path, tmp_path / "my data [1].sft")
    (tmp_path / "list").write_text(f"\ufeff# my SFTs\r\n\r\n file://localhost{spaced} \r\n", newline="")
    assert len(SFTFiles.open(f"list:{tmp_path}/list").timestamps) == 55


def test_a_time_range_selects_sfts(path):
    assert len(SFTFiles.open(str(path), (START + 1800, START + 18000)).timestamps) == 9
    with pytest.raises(InputError, match="no SFT starts"):
        SFTFiles.open(str(path), (START - 9000, START - 10))


@pytest.mark.parametrize("pattern", ["{}/*.nothing", "{}/nothing.sft", "{}/nowhere/*.sft", "{}/*/*.sft"])
def test_no_match(tmp_path, pattern):
    with pytest.raises(InputError, match="no file matches"):
        SFTFiles.open(pattern.format(tmp_path))


@pytest.mark.parametrize("keep", [0, 20, 5000, -8, -4000])
def test_truncated_files(path, keep):
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=re.escape(path.name) + ".*truncated"):
        SFTFiles.open(str(path))


@pytest.mark.parametrize("first_value", [1e-22, np.inf, np.nan])
def test_a_flipped_bit_is_caught(tmp_path, first_value):
    make_sfts(tmp_path, stamps(), 100, edit=lambda bins: bins[0].fill(first_value))
    path = next(tmp_path.glob("*.sft"))
    assert len(SFTFiles.open(str(path)).timestamps) == 55
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        SFTFiles.open(str(path))


def test_duplicates_name_both_files(tmp_path, path):
    shutil.copy(path, tmp_path / "copy.sft")
    with pytest.raises(InputError, match="duplicate") as error:
        SFTFiles.open(f"{tmp_path}/*.sft")
    assert path.name in str(error.value) and "copy.sft" in str(error.value)


def test_overlapping_sfts(tmp_path):
    pattern = make_sfts(tmp_path, Timestamps.from_gps({"H1": START + 900 * np.arange(100)}, 1800.0), 100)
    with pytest.raises(InputError, match=f"GPS {START} overlaps"):
        SFTFiles.open(pattern)


def test_mixed_lengths(tmp_path, path):
    make_sfts(tmp_path, stamps(timebase=900, detectors=("L1",)), 100)
    with pytest.raises(InputError, match=r"one length"):
        SFTFiles.open(f"{tmp_path}/*.sft")


def test_the_formats_own_test_files(data):
    rows = [line.split("\t") for line in (data / "sft-conformance/expected.tsv").read_text().splitlines()[1:]]
    refused = set()
    for name, *_ in rows:
        try:
            SFTFiles.open(str(Path(data, "sft-conformance", name)))
        except InputError as error:
            if "is not a valid SFT file" in str(error):
                refused.add(name)
    assert refused == {name for name, verdict, *_ in rows if verdict == "rejects"}
    assert len(refused) == 14


def test_gwpy_gets_each_files_own_bins_whatever_its_window(tmp_path):
    from gwpy.spectrogram import Spectrogram

    import cw_dnn.gwpy  # noqa: F401

    make_sfts(tmp_path, stamps(2e4), 100, window="hann")
    pattern = make_sfts(tmp_path, stamps(2e4, start=START + 30_000), 100, seed=1)
    paths = sorted(tmp_path.glob("*.sft"))
    sfts = Spectrogram.read(paths, freq=(100, 100.2))
    assert np.array_equal(sfts.value, SFTFiles.open(pattern).read(range(180_000, 180_360)).bins)
    sn = np.abs(sfts.value.reshape(2, -1)) ** 2 * 2 * sfts.df.value
    assert sn.mean(1) == pytest.approx([1e-46, 1e-46], rel=0.06, abs=0)
    with pytest.raises(InputError, match=r"cover 99.7000 to 100.3000 Hz"):
        Spectrogram.read(paths[0], freq=(100, 101))
