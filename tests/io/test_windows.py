"""Windows that are recorded, stated and measured."""

import numpy as np
import pytest
from helpers import SQRT_SN, START, lal_sfts, make_sfts, stamps, unrecord, write_unrecorded

from cw_dnn.data.errors import InputError
from cw_dnn.data.series import Spectra
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.io.lal.windows import MIXED_BINS, parse_window, windowed
from cw_dnn.signal.noise import complex_noise


def windows_of(pattern, **options):
    windows = SFTFiles.open(str(pattern), **options).windows
    return [str(windows.kinds[index]) for index in windows.index]


@pytest.mark.parametrize("made", ["hann", "tukey:0.5"])
def test_lals_window_is_measured_in_version_2_sfts(tmp_path, made):
    pattern = lal_sfts(tmp_path, made, "--IFOs=H1", "--duration=6e4")
    assert set(windows_of(pattern)) == {made}
    unrecord(tmp_path)
    assert SFTFiles.open(pattern).unrecorded.all()
    assert set(windows_of(pattern)) == {made}


@pytest.mark.parametrize(
    ("made", "tolerance"),
    [("tukey:0.001", 0.001), ("tukey:0.12", 0.01), ("tukey:0.73", 0.01), ("kaiser:10", 0.03), ("hamming", 0.04)],
)
def test_any_window_gets_its_gain(tmp_path, made, tolerance):
    """One correlation cannot tell Hamming's window from the Tukey window that has it too, whose gain is 3% less."""
    write_unrecorded(stamps(), simulate(stamps(), range(90_000, 91_000), None, SQRT_SN, 0, made), tmp_path)
    assert SFTFiles.open(f"{tmp_path}/*.sft").windows.gain == pytest.approx(parse_window(made).gain, rel=tolerance)


def rough_noise(window, sfts, count, seed=0):
    """A steep spectrum with a forest of lines, a level that changes, glitches in a third of the SFTs, and blanks."""
    rng, k = np.random.default_rng(seed), np.arange(count + 2 * MIXED_BINS)
    bins = complex_noise(rng, (sfts, len(k))) * np.exp(-k / 300 + rng.normal(0, 0.5, (sfts, 1)))
    for centre in rng.uniform(0, len(k), len(k) // 40):
        phase = np.exp(2j * np.pi * rng.random((sfts, 1)))
        bins += rng.uniform(1, 10) * np.exp(-centre / 300) * phase * np.sinc(k - centre) * (-1.0) ** k
    glitchy = rng.random(sfts) < 1 / 3
    bins[glitchy] += 30 * np.exp(-2j * np.pi * k * rng.random((glitchy.sum(), 1)))
    bins = windowed((30 * SQRT_SN * bins).astype(np.complex64), parse_window(window))[:, MIXED_BINS:-MIXED_BINS]
    bins[3], bins[7], bins[:, 20] = np.nan, 0, 0
    return bins


@pytest.mark.parametrize(("count", "tolerance"), [(2000, 0.02), (120, 0.05)])
@pytest.mark.parametrize("window", ["rectangular", "tukey:0.3", "hann"])
def test_the_measurement_withstands_rough_noise(tmp_path, window, count, tolerance):
    write_unrecorded(stamps(), Spectra(rough_noise(window, 55, count), 90_000), tmp_path)
    (measured,) = SFTFiles.open(f"{tmp_path}/*.sft").windows.kinds
    assert measured.gain == pytest.approx(parse_window(window).gain, rel=tolerance)
    assert window.startswith("tukey") or str(measured) == window


@pytest.mark.parametrize("per_file", [1, 20])
def test_files_of_one_detector_are_measured_apart(tmp_path, per_file):
    timestamps, made = stamps(60 * 1800), ["hann"] * 20 + ["rectangular"] * 20 + ["hann"] * 20
    bins = complex_noise(np.random.default_rng(1), (60, 600)) * np.float32(30 * SQRT_SN)
    bins[10] += 1e-19 * (-1) ** np.arange(600)  # a glitch in the middle, which looks like the narrowest window
    bins[30] = np.nan
    for rows in np.arange(60).reshape(-1, per_file):
        spectra = Spectra(windowed(bins[rows], parse_window(made[rows[0]])), 90_000)
        write_unrecorded(timestamps.take(np.isin(np.arange(60), rows)), spectra, tmp_path)
    assert windows_of(tmp_path / "*.sft") == made


def test_a_stated_window_is_for_the_sfts_that_record_none(tmp_path):
    plain = make_sfts(tmp_path / "plain", stamps(3600), 30)
    hann = make_sfts(tmp_path / "hann", stamps(3600, detectors=("L1",)), 30, window="hann")
    assert windows_of(hann, window="Tukey:1") == ["hann"] * 2
    with pytest.raises(InputError, match="`sft_window` is hann, but these SFTs record rectangular"):
        windows_of(f"{plain};{hann}", window="hann")
    unrecord(tmp_path / "hann")
    assert windows_of(f"{plain};{hann}", window="tukey:0.7") == ["rectangular"] * 2 + ["tukey:0.7"] * 2


@pytest.mark.parametrize("text", ["", "han", "tukey", "tukey:2", "tukey:nan", "tukey:x", "hann:0.5", "unknown"])
def test_a_bad_name_is_refused(text):
    with pytest.raises(InputError, match="Give rectangular, hann"):
        parse_window(text)


def test_blank_sfts_need_their_window_stated(tmp_path):
    write_unrecorded(stamps(), Spectra(np.zeros((55, 300), np.complex64), 90_000), tmp_path)
    with pytest.raises(InputError, match="give `sft_window`"):
        windows_of(tmp_path / "*.sft")


def test_pieces_of_one_sft_must_share_a_window(tmp_path):
    low = make_sfts(tmp_path / "low", stamps(3600), 30, window="hann")
    high = make_sfts(tmp_path / "high", stamps(3600), 31)
    with pytest.raises(InputError, match=f"GPS {START} have hann and rectangular windows"):
        windows_of(f"{low};{high}")
