"""cwdnn_MakeSFTs, against lalpulsar_MakeSFTs on frames from lalpulsar_Makefakedata_v5."""

import shutil

import h5py
import lalframe
import numpy as np
import pytest
from gwpy.io.cache import write_cache
from gwpy.spectrogram import Spectrogram
from gwpy.timeseries import TimeSeries, TimeSeriesDict
from helpers import START, changed, lal_program, loudest_of

import cw_dnn.gwpy  # noqa: F401
from cw_dnn.cli.makesfts import main
from cw_dnn.data.errors import InputError
from cw_dnn.datasets.framelist import find_frames
from cw_dnn.datasets.frames import Frames
from cw_dnn.io.lal.sfts import SFTFiles

CHANNEL, RATE = "H1:TEST_STRAIN", 256
POINT = "Alpha=2.1", "Delta=0.6", "Freq=50.02", f"refTime={START}"


@pytest.fixture(scope="module")
def strain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    options = f"--IFOs=H1 --sqrtSX=1e-23 --randSeed=1 --startTime={START} --duration=14400 --fmin=0 --Band={RATE // 2}"
    source = "--injectionSources={" + ";".join(POINT) + ";h0=5e-24;cosi=0.8}"
    lal_program(
        "lalpulsar_Makefakedata_v5", *options.split(), source, f"--outFrameDir={folder}", f"--outFrChannels={CHANNEL}"
    )
    series = TimeSeries.read(str(next(folder.iterdir())), CHANNEL)
    assert series.sample_rate.value == RATE
    return series + 1e-18 * np.sin(2 * np.pi * 3.3 * np.arange(len(series)) / RATE) * series.unit  # the ground's motion


def write_frames(folder, series, spans):
    folder.mkdir(exist_ok=True)
    for start, end in spans:
        series[start * RATE : end * RATE].write(str(folder / f"H-H1_T-{START + start}-{end - start}.gwf"))
    return f"{folder}/*.gwf"


def convert(frames, folder, *options):
    assert main([f"--frame-files={frames}", f"--channel={CHANNEL}", "--freq=49/2", f"-o{folder}", "-q", *options]) == 0
    return SFTFiles.open(f"{folder}/*.sft")


def starts(files):
    return (files.timestamps.start_ns // 10**9 - START).tolist()


def two_f(folder):
    return loudest_of(f"{folder}/*.sft", *(f"--{word}" for word in POINT))["twoF"]


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.long)])
def test_the_sfts_match_lals_across_a_hole(strain, tmp_path, dtype):
    frames = write_frames(tmp_path / "my frames", strain.astype(dtype), [(0, 1000), (1000, 5400), (7000, 14400)])
    rows = ((path, *path.stem.split("-")[2:]) for path in sorted((tmp_path / "my frames").iterdir()))
    (tmp_path / "lal").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "my frames")
    (tmp_path / "a.lcf").write_text(
        "".join(f"H H1_T {t} {d} file://localhost{tmp_path}/link/{p.name}\n" for p, t, d in rows)
    )
    common = (
        f"-C {tmp_path}/a.lcf -N {CHANNEL} -f 30 -w tukey -r 0.001 -F 49 -B 2 -O 0 -X lal -p {tmp_path}/lal".split()
    )
    for start, end in ((0, 5400), (7000, 14200)):
        lal_program("lalpulsar_MakeSFTs", *common, f"-s{START + start}", f"-e{START + end}")
    ours, theirs = convert(frames, tmp_path / "ours"), SFTFiles.open(f"{tmp_path}/lal/*.sft")
    assert starts(ours) == starts(theirs) == [0, 1800, 3600, 7000, 8800, 10600, 12400]
    assert (
        ours.paths[0].name == f"H-7_H1_1800SFT_cwdnn-{START}-14200.sft" and ours.windows.kinds == theirs.windows.kinds
    )
    lal_program("lalpulsar_SFTvalidate", *ours.paths)
    assert (
        two_f(tmp_path / "ours") == pytest.approx(two_f(tmp_path / "lal"), rel=0.01) and two_f(tmp_path / "lal") > 100
    )
    mine, reference = (each.read(ours.covered[0]).bins * 1e21 for each in (ours, theirs))
    assert (
        np.linalg.norm(mine - reference)
        < 0.01 * np.linalg.norm(reference)
        < 0.01 * np.linalg.norm(mine - reference[::-1])
    )
    assert (Spectrogram.read(theirs.paths[::-1]).times.value - START).tolist() == starts(theirs)
    assert (Spectrogram.read(theirs.paths[::-1]).value == theirs.read(theirs.covered[0]).bins).all()
    assert convert(tmp_path / "a.lcf", tmp_path / "cached").digest == ours.digest


def test_a_loud_glitch_is_gated(strain, tmp_path, capsys):
    clean = convert(write_frames(tmp_path / "a", strain, [(0, 3600)]), tmp_path / "clean")
    assert "with 0 gates" in capsys.readouterr().out
    glitchy, time_s = strain.copy(), np.arange(-RATE, RATE) / RATE
    glitchy.value[2000 * RATE : 2002 * RATE] += (
        1000 * 1.1e-22 * np.exp(-((time_s / 0.03) ** 2)) * np.cos(2 * np.pi * 50 * time_s)
    )
    frames = write_frames(tmp_path / "b", glitchy, [(0, 3600)])
    gated, ungated = convert(frames, tmp_path / "gated"), convert(frames, tmp_path / "raw", "--gate-threshold=0")
    clean, gated, ungated = (each.read(each.covered[0]).bins[1] * 1e21 for each in (clean, gated, ungated))
    assert np.linalg.norm(gated - clean) < 0.06 * np.linalg.norm(clean) < 0.02 * np.linalg.norm(ungated - clean)


def test_gwosc_files_with_nan_flags_and_segments(strain, tmp_path):
    values, mask = strain.value.copy(), np.full(14400, 127, np.uint32)
    values[2000 * RATE : 2100 * RATE - 5], values[9000 * RATE : 9002 * RATE], mask[4000:4500] = np.nan, 0, 1
    with h5py.File(tmp_path / "H-H1_GWOSC.hdf5", "w") as file:
        file["meta/Detector"], file["strain/Strain"], file["quality/simple/DQmask"] = "H1", values, mask
        file["quality/simple/DQDescriptions"] = [b"data present", b"passes CAT1"]
        for name, step in (("strain/Strain", 1 / RATE), ("quality/simple/DQmask", 1)):
            file[name].attrs.update(Xstart=START, Xspacing=step, Xunits="second", Yunits="")
    quality = TimeSeries(mask, t0=START, sample_rate=1, name="H1:TEST_DQMASK")
    both = {CHANNEL: TimeSeries(values, t0=START, sample_rate=RATE, name=CHANNEL), quality.name: quality}
    TimeSeriesDict(both).write(str(tmp_path / "any name.gwf"))
    (tmp_path / "segments").write_text(f"start,end\n{START},{START + 12000}\n")
    hdf5, gwf = (
        convert(tmp_path / f"*.{kind}", tmp_path / kind, f"--segment-list={tmp_path}/segments")
        for kind in ("hdf5", "gwf")
    )
    assert starts(hdf5) == [0, 2100, 4500, 6300, 9002] and hdf5.digest == gwf.digest
    assert starts(convert(tmp_path / "*.hdf5", tmp_path / "all", "--ignore-quality"))[:3] == [0, 2100, 3900]

    spectrogram = Spectrogram.read(str(hdf5.paths[0]))
    assert (spectrogram.times.value - START).tolist() == starts(hdf5) and spectrogram.f0.value == 49
    assert np.median(np.abs(spectrogram.value) ** 2) / np.log(2) == pytest.approx(900e-46, rel=0.05, abs=0)
    assert Spectrogram.read(gwf.paths[0], format="sft", start=START + 4000, freq=(50, 50.1)).shape == (
        3,
        180,
    )


def test_a_second_run_never_mixes_with_the_first(strain, tmp_path, capsys):
    frames = write_frames(tmp_path / "frames", strain, [(0, 3600)])
    first = convert(frames, tmp_path / "out")
    assert main([f"--frame-files={frames}", f"--channel={CHANNEL}", "--freq=40/1", f"-o{tmp_path}/out"]) == 1
    assert "--overwrite" in capsys.readouterr().err and list((tmp_path / "out").iterdir()) == first.paths
    second = convert(frames, tmp_path / "out", "--overwrite", "--sft-timebase=900")
    assert list((tmp_path / "out").iterdir()) == second.paths != first.paths


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--channel=H1:OTHER", f"They hold: {CHANNEL}"),
        ("--freq=100/50", "sampled at 256 Hz"),
        ("--freq=100", "--freq"),
        ("--sft-timebase=3600", "No SFT fits"),
        ("--sft-timebase=0.5", "--sft-timebase"),
        ("--frame-files=nothing*", "no file matches"),
        ("--frame-files=cut.gwf", "cut.gwf is damaged"),
        ("--frame-files=text.hdf5", "text.hdf5 is damaged"),
        ("--gate-threshold=1", "--gate-threshold"),
    ],
)
def test_bad_input(strain, tmp_path, monkeypatch, capfd, option, message):
    monkeypatch.chdir(tmp_path)
    frames = write_frames(tmp_path / "frames", strain, [(0, 2000)])
    (tmp_path / "cut.gwf").write_bytes(next((tmp_path / "frames").iterdir()).read_bytes()[:100_000])
    (tmp_path / "text.hdf5").write_text("text")
    assert main(changed([f"--frame-files={frames}", f"--channel={CHANNEL}", "--freq=49/2", "-oout"], option)) == 1
    assert message in capfd.readouterr().err and not list(tmp_path.glob("out/*"))


def write_channels(path, start, **channels):
    """Write 8 s of channels, by their samples. `H1_A` is named H1:A, and `__` stands for a hyphen."""
    names = {key: key.replace("__", "-").replace("_", ":", 1) for key in channels}
    series = {
        names[key]: TimeSeries(values, t0=START + start, sample_rate=len(values) / 8, name=names[key])
        for key, values in channels.items()
    }
    TimeSeriesDict(series).write(str(path))
    return str(path)


def seconds(segments, origin=START):
    return [[start - origin, end - origin] for start, end in segments]


@pytest.mark.parametrize(
    "name", ["H-H1_LOSC_4_V2-1126259446-32.gwf", "H-H1_LOSC_4_V2-1126259446-32.hdf5", "L-L1_GWOSC_4KHZ_R1*"]
)
def test_gwoscs_4_khz_strain_is_refused_where_it_is_filtered(data, tmp_path, capsys, name):
    pattern, channel = f"{data}/gwosc/{name}", f"{name[2:4]}:LOSC-STRAIN"
    words = [f"--frame-files={pattern}", f"--channel={channel}", "--sft-timebase=60", f"-o{tmp_path}", "-q"]
    assert main([*words, "--freq=1600,1701"]) == 1 and "16 kHz files" in capsys.readouterr().err
    assert main([*words, "--freq=1600,1700"]) == 1 and "No SFT fits" in capsys.readouterr().err  # 32 s are too few
    frames = Frames(pattern, channel)
    assert abs(frames.available) == 32 and not frames.unchecked


def test_other_4_khz_strain_is_valid_up_to_half_its_rate(tmp_path):
    frames = Frames(write_channels(tmp_path / "a.gwf", 0, H1_SIMULATED=np.ones(8 * 4096)), "H1:SIMULATED")
    frames.require_valid(2048)
    with pytest.raises(InputError, match="sampled at 4096 Hz"):
        frames.require_valid(2049)


@pytest.mark.parametrize(("last_name", "good"), [("CW_CAT1", [[0, 20], [24, 32]]), ("OTHER", [[0, 4], [8, 32]])])
def test_the_bits_of_an_hdf5_mask_are_found_by_name(data, tmp_path, last_name, good):
    path = shutil.copyfile(data / "gwosc/H-H1_LOSC_4_V2-1126259446-32.hdf5", tmp_path / "a.hdf5")
    mask = np.full(32, 511)
    mask[4:8] -= 1 << 1
    mask[20:24] -= 1 << 8
    with h5py.File(path, "r+") as file:
        names = [*file["quality/simple"].pop("DQShortnames").asstr(), "STOCH_CAT1", last_name]
        file["quality/simple/DQShortnames"] = np.array(names, "S")
        file["quality/simple/DQmask"][:] = mask
    assert seconds(Frames(str(path), "H1").available, 1126259446) == good


@pytest.mark.parametrize(("bit", "good_s"), [(8, 0), (6, 32)])
def test_the_bits_of_a_gwf_mask_are_found_by_name(data, tmp_path, bit, good_s):
    """The real mask is 127 throughout, so a CW_CAT1 in bit 8 fails everywhere."""
    real = lalframe.FrameUFrFileOpen(f"{data}/gwosc/H-H1_LOSC_4_V2-1126259446-32.gwf", "r")
    strain, mask = (lalframe.FrameUFrChanRead(real, f"H1:LOSC-{name}", 0) for name in ("STRAIN", "DQMASK"))
    lalframe.FrameUFrChanVectorSetUnitY(mask, f"0:DATA 1:CBC_CAT1 {bit}:CW_CAT1 ")
    frame = lalframe.FrameNew(1126259446, 32, "test", 0, 0, 0)
    for channel in (strain, mask):
        lalframe.FrameUFrameHFrChanAdd(frame, channel)
    lalframe.FrameWrite(frame, f"{tmp_path}/a.gwf")
    assert abs(Frames(f"{tmp_path}/a.gwf", "H1:LOSC-STRAIN").available) == good_s


@pytest.mark.parametrize(
    ("strain_name", "vectors"),
    [
        ("H1_GDS__CALIB_STRAIN_CLEAN", {"H1_GDS__CALIB_STATE_VECTOR": np.uint32([3, 7, 1, 2, 3, 3, 0, 3])}),
        (
            "L1_DCS__CALIB_STRAIN_CLEAN_C02",
            {
                "L1_DCS__CALIB_STATE_VECTOR_C01": np.zeros(8, np.uint32),
                "L1_DCS__CALIB_STATE_VECTOR_C02": np.uint32([3, 7, 1, 2, 3, 3, 0, 3]).repeat(16),
            },
        ),
        (
            "V1_Hrec_hoft_16384Hz",
            {"V1_DQ_ANALYSIS_STATE_VECTOR": np.float32([1027, 4095, 3, 1025, 1027, 1027, np.nan, 1027])},
        ),
    ],
)
def test_a_detectors_own_state_vector_is_used(tmp_path, strain_name, vectors):
    path = write_channels(tmp_path / "a.gwf", 0, **{strain_name: np.ones(64)}, **vectors)
    channel = strain_name.replace("__", "-").replace("_", ":", 1)
    frames, ignoring = Frames(path, channel), Frames(path, channel, use_quality=False)
    assert seconds(frames.available) == [[0, 2], [4, 6], [7, 8]] and not frames.unchecked
    assert seconds(ignoring.available) == seconds(ignoring.unchecked) == [[0, 8]]


def test_the_summary_says_when_no_cut_was_made(strain, tmp_path, capsys):
    frames = write_frames(tmp_path / "frames", strain, [(0, 100)])
    options = "--sft-timebase=100", "--gate-threshold=0"
    convert(frames, tmp_path / "a", *options)
    assert "No data-quality cut was made on 100 s" in capsys.readouterr().out
    (tmp_path / "segments").write_text(f"{START} {START + 100}")
    convert(frames, tmp_path / "b", *options, f"--segment-list={tmp_path}/segments")
    assert "cut" not in capsys.readouterr().out.partition("Wrote")[0]


def test_a_frame_without_the_channel_is_refused_if_its_time_would_be_lost(tmp_path):
    write_channels(tmp_path / "a.gwf", 0, V1_STRAIN=np.ones(64))
    write_channels(tmp_path / "same time.gwf", 0, V1_OTHER=np.ones(64))
    write_channels(tmp_path / "other detector.gwf", 8, H1_STRAIN=np.ones(64))
    assert seconds(Frames(f"{tmp_path}/*.gwf", "V1:STRAIN").available) == [[0, 8]]
    write_channels(tmp_path / "b.gwf", 8, V1_RENAMED=np.ones(64))
    with pytest.raises(InputError, match=r"b\.gwf has no V1:STRAIN.*V1:RENAMED"):
        Frames(f"{tmp_path}/*.gwf", "V1:STRAIN")


def test_caches_of_every_form_name_the_same_frames(tmp_path):
    paths = [tmp_path.resolve() / f"V-V1_T-{START + start}-8.gwf" for start in (0, 8)]
    for path in paths:
        path.touch()
    for form in ("lal", "ffl"):
        write_cache(list(map(str, paths)), str(tmp_path / form), format=form)
    texts = {
        "outer.ffl": f"{tmp_path}/ffl {START} 16\n",
        "outermost.ffl": f"# nested twice\nouter.ffl {START} 16 0 0\n",
        "dashes.lcf": f"- - - - file://localhost{paths[0]}\nV - {START + 8} 8 file:{paths[1]}\n",
        "plain.txt": "".join(f"{path.name}\n" for path in paths),
        "loop.ffl": f"loop.ffl {START} 16\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for name in ("lal", "ffl", "outer.ffl", "outermost.ffl", "dashes.lcf", "plain.txt"):
        assert find_frames(f"list:{tmp_path / name}") == paths
    with pytest.raises(InputError, match="lists itself"):
        find_frames(f"{tmp_path}/loop.ffl")


def test_a_real_frame_reads(data):
    path = next((data / "frames").glob("*.gwf"))
    for channel in ("H1:LDAS-STRAIN", "V1:h_16384Hz"):
        frames, out = Frames(str(path), channel), np.empty(16384)
        frames.read_into(out, 968654552)
        assert (
            list(frames.available[0]) == [968654552, 968654553]
            and (out == TimeSeries.read(str(path), channel).value).all()
        )
