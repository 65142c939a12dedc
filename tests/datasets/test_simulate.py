import numpy as np
import pytest
from helpers import START, changed, lal_program, make_sfts, stamps

from cw_dnn.cli.simulate import main
from cw_dnn.io.lal.sfts import SFTFiles

BINARY = (
    f"{{Alpha=2;Delta=0.3;Freq=50.02;f1dot=-1e-10;f2dot=1e-15;refTime={START};h0=1e-23;cosi=0.5;"
    f"orbitasini=0.5;orbitPeriod=40000;orbitTp={START}}}"
)


def read(pattern):
    files = SFTFiles.open(str(pattern))
    return files, files.read(files.covered[0]).bins.astype(complex)


def simulated(folder, *options):
    assert main([f"-o{folder}", "--duration=2e5", *options]) == 0
    return read(folder / "*.sft")


def test_the_noise_has_the_colour_and_the_gaps_asked_for(data, tmp_path):
    asd = next((data / "asd").glob("O3-L1*"))
    lists = [f"--segment-list={data}/segments/o3a_{name}_times.dat" for name in ("L1", "H1")]
    files, bins = simulated(
        tmp_path, "--freq=100/10", "--detectors=l1,H1", f"--asd={asd}", "--asd=aligoZeroDetHighPower", *lists
    )
    levels = [
        np.median(np.sqrt(np.mean(np.abs(bins[files.timestamps.detector_index == i]) ** 2, 0) / 900)) for i in (0, 1)
    ]
    assert np.array(levels) * 1e24 == pytest.approx([3.95, 4.76], rel=0.03) and len(bins) < 200
    lal_program("lalpulsar_SFTvalidate", *files.paths)


def test_lines_combs_drift_and_glitches(tmp_path):
    features = "--line=H1:50.1,1", "--line=h1:50.2,1,2e-3", "--comb=H1:0.25,1,0.05"
    power = np.mean(np.abs(simulated(tmp_path / "lines", "--freq=50/0.6", *features)[1]) ** 2, 0) / 900e-46
    assert power[[90, 180, 540, 990]] == pytest.approx(901, rel=0.03)  # h0^2 T / (2 Sn), and the noise
    assert power[360] < 300 and power[340:380].sum() == pytest.approx(940, rel=0.1)
    plain, drifting, glitchy = (
        np.mean(np.abs(simulated(tmp_path / name, "--freq=50/1", option)[1]) ** 2, 1) / 900e-46
        for name, option in (("a", "--seed=1"), ("b", "--drift=0.3"), ("c", "--glitch-rate=1"))
    )
    assert np.log(plain).std() < 0.04 and 0.3 < np.log(drifting).std() < 0.9 and 0.25 < (glitchy > 1.5).mean() < 0.55


@pytest.mark.parametrize("window", ["rectangular", "hann"])
def test_a_binary_goes_whole_into_copies(tmp_path, window):
    pattern = make_sfts(tmp_path / "own", stamps(detectors=("H1", "L1")), 50, window=window)
    before, noise = read(pattern)
    options = f"--IFOs=H1,L1 --startTime={START} --duration=99000 --fmin=49.7 --Band=0.6 --outSFTdir={tmp_path}"
    lal_program(
        "lalpulsar_Makefakedata_v5", *options.split(), f"--injectionSources={BINARY}", f"--SFTWindowType={window}"
    )
    expected = read(tmp_path / "*.sft")[1]

    def error(name, source):
        assert main([f"--sft-files={pattern}", f"-o{tmp_path / name}", f"--injections={source}"]) == 0
        return np.linalg.norm(read(tmp_path / name / "*.sft")[1] - noise - expected) / np.linalg.norm(expected)

    assert error("binary", BINARY) < 0.07
    assert error("isolated", BINARY.partition(";orbit")[0] + "}") > 1  # control
    assert read(pattern)[0].digest == before.digest


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (f"--injections={BINARY.replace(';h0=1e-23;cosi=0.5', '')}", "no amplitude"),
        (f"--injections={BINARY.replace('f2dot', 'glitch')}", "LAL cannot read"),
        (f"--injections={BINARY.replace('50.02', '70')}", "needs 69.9870 to 70.0130 Hz"),
        (f"--injections={BINARY.replace('50.02', '49.902')}", "leaves the SFTs' 49.9000 to 50.1000 Hz"),
        (f"--injections={BINARY[:-1]}", "closing brace"),
        ("--injections=nonesuch.cff", "no file matches"),
        ("--sft-window=hann", "has no window"),
        ("--asd=nonesuch", "aLIGOZeroDetHighPower"),
        ("--asd=-1", "positive"),
        ("--line=L1:50,1", "--line"),
        ("--comb=H1:1e-9,1", "more than"),
        ("--duration=100", "No H1 SFT fits"),
        ("--duration=1e12", "--duration"),
    ],
)
def test_bad_input(tmp_path, capfd, option, message):
    assert main(changed([f"-o{tmp_path}", "--freq=49.9/0.2", "--duration=1e4"], option)) == 1
    assert message in capfd.readouterr().err and not list(tmp_path.iterdir())
