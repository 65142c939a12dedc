"""Simulated data for the tests. Every signal and all SFT noise come from LALSuite."""

import io
import re
import struct
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from cw_dnn.band.data import EngineData
from cw_dnn.band.evidence import Evidence
from cw_dnn.band.lines_over_days import DaysData
from cw_dnn.band.statistic import Options
from cw_dnn.band.subtraction import Residual
from cw_dnn.conditioning.long_glitches import LongGlitches
from cw_dnn.conditioning.whiten import whiten
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Band
from cw_dnn.data.sources import Sources
from cw_dnn.data.window import Windows
from cw_dnn.engine.odds import weigh
from cw_dnn.io.lal.fakedata import simulate, write_sfts
from cw_dnn.io.lal.windows import parse_window
from cw_dnn.search.choices import Choices
from cw_dnn.search.data import setup_for

START = 1238166018
SQRT_SN = 1e-23
REPOSITORY = Path(__file__).parents[1]


def stamps(span=1e5, timebase=1800, detectors=("H1",), start=START, gaps=False):
    """With gaps, a third of the SFTs are missing and the rest are off any common grid."""
    starts = {}
    for index, name in enumerate(detectors):
        times = start + np.arange(0, span - timebase + 1, timebase)
        if gaps:
            stretch = (np.arange(len(times)) * 12) // len(times)
            times = (times + 37 * stretch + 11 * index)[(stretch + index) % 3 != 1]
        starts[name] = times
    return Timestamps.from_gps(starts, float(timebase))


def source(freq, depth, ref_time, alpha=2.1, delta=0.6, f1dot=-4e-11, cos_iota=0.3, psi=0.2):
    values = freq, f1dot, alpha, delta, SQRT_SN / depth, cos_iota, psi, 1.0
    return Sources(*np.array(values)[:, None], ref_time_gps=ref_time)


def bins_around(freq, timestamps, half_width=0.3):
    return range(*(round((freq + sign * half_width) * timestamps.timebase_s) for sign in (-1, 1)))


def make_sfts(folder, timestamps, freq, sources=None, seed=0, half_width=0.3, window="rectangular", edit=None):
    """Write SFT files and return their pattern. `edit` may change the bins in place first."""
    spectra = simulate(timestamps, bins_around(freq, timestamps, half_width), sources, SQRT_SN, seed, window)
    if edit:
        edit(spectra.bins)
    folder.mkdir(exist_ok=True)
    write_sfts(timestamps, spectra, folder, window)
    return f"{folder}/*.sft"


def make_scan(
    name, timestamps, freq, region=None, weight=None, network=None, effort=1.0, width=0.05, window="rectangular"
):
    """Return a statistic made ready for a band, and the band."""
    setup = setup_for(timestamps, region, None, Windows((parse_window(window),)))
    statistic = Choices({name: network}, Options(effort=effort)).build(name, setup)
    band = Band(freq, freq + width)
    return statistic.scan(band, np.ones(len(timestamps)) if weight is None else weight), band


def unjudged(scan, raw, band):
    """Return the engine's odds for data from which no line is removed, with no verdict."""
    data = EngineData(scan.engine, raw, whiten(raw, scan.setup.timestamps), band)
    return weigh(data.hierarchy, scan.engine.head, Residual(data, scan.levels).search().finalists, band)


def without_line_removal(monkeypatch):
    """For controls."""
    monkeypatch.setattr(LongGlitches, "without", lambda _, white, *__: white)
    monkeypatch.setattr(DaysData, "_clean", lambda *_: None)
    monkeypatch.setattr(DaysData, "may_be_line", lambda *_: False)
    monkeypatch.setattr(Evidence, "is_local", lambda *_: False)


def changed(words, *options):
    """Put `--name=value` options in the place of those with the same names, since a command refuses a repeat."""
    names = {option.partition("=")[0] for option in options}
    return [*(word for word in words if word.partition("=")[0] not in names), *options]


def lal_program(name, *options):
    program = Path(sysconfig.get_path("scripts")) / name
    return subprocess.run([program, *options], capture_output=True, text=True, check=True).stdout


def lal_sfts(folder, window, *options):
    """SFTs that lalpulsar_Makefakedata_v5 makes and windows. The options override the usual ones."""
    name, _, parameter = window.partition(":")
    usual = f"--IFOs=H1,L1 --sqrtSX={SQRT_SN} --randSeed=5 --startTime={START} --duration=1e5 --Tsft=1000"
    usual += f" --fmin=29.7 --Band=0.6 --SFTWindowType={name}" + (f" --SFTWindowParam={parameter}" if parameter else "")
    chosen = dict(word.split("=", 1) for word in [*usual.split(), *options])
    chosen["--duration"] = round(float(chosen["--duration"]))
    folder.mkdir(parents=True, exist_ok=True)
    lal_program("lalpulsar_Makefakedata_v5", f"--outSFTdir={folder}", *(f"{key}={chosen[key]}" for key in chosen))
    return f"{folder}/*.sft"


def _crc64(data):
    """The SFT format's checksum: the reflected ISO polynomial, starting from all ones."""
    crc = 2**64 - 1
    for byte in data:
        crc = (crc >> 8) ^ _CRC_TABLE[(crc ^ byte) & 255]
    return crc


def _crc_entry(value):
    for _ in range(8):
        value = (value >> 1) ^ (0xD8 << 56) * (value & 1)
    return value


_CRC_TABLE = list(map(_crc_entry, range(256)))


def unrecord(folder):
    """Rewrite a folder's SFTs in version 2 of the format, whose header has padding in place of the window."""
    layout = struct.Struct("<diidiiQ2sHi")
    for path in folder.glob("*.sft"):
        old, new = io.BytesIO(path.read_bytes()), []
        while header := old.read(layout.size):
            _, *fields, bins, _, detector, _, comment = layout.unpack(header)
            rest = old.read(comment + 8 * bins)
            checksum = _crc64(layout.pack(2, *fields, bins, 0, detector, 0, comment) + rest)
            new += [layout.pack(2, *fields, bins, checksum, detector, 0, comment), rest]
        path.write_bytes(b"".join(new))


def write_unrecorded(timestamps, spectra, folder):
    write_sfts(timestamps, spectra, folder, "unknown")


def loudest_of(pattern, *options):
    """What lalpulsar_ComputeFstatistic_v2 reports of its loudest template."""
    with tempfile.TemporaryDirectory() as folder:
        lal_program("lalpulsar_ComputeFstatistic_v2", *options, f"--DataFiles={pattern}", f"--outputLoudest={folder}/a")
        text = Path(folder, "a").read_text()
    return {key: float(value) for key, value in re.findall(r"^(\w+) *= *([-+.e\d]+);", text, re.MULTILINE)}


def lal_two_f(pattern, row, result, *options):
    names = {"Freq": "freq", "Alpha": "alpha", "Delta": "delta", "f1dot": "f1dot"}
    point = [f"--{key}={float(row[name])!r}" for key, name in names.items()]
    return loudest_of(pattern, *point, f"--refTime={result.header['DATE-OBS GPS']}", *options)


def joined(*sources):
    names = [name for name, value in vars(sources[0]).items() if isinstance(value, np.ndarray)]
    return replace(sources[0], **{name: np.concatenate([vars(each)[name] for each in sources]) for name in names})


PATCH = {"alpha": (2.05, 2.15), "delta": (0.55, 0.65)}
DOMAIN = {
    "60 s SFTs": (stamps(5e4, 60), 100, {}, {"half_width": 0.5}),
    "7200 s SFTs, Hann": (stamps(3e5, 7200), 30, {}, {"window": "hann"}),
    "four detectors with gaps in 2035": (stamps(2e5, 900, ("H1", "K1", "L1", "V1"), 1_750_000_000, True), 60, {}, {}),
    "10 Hz over 2e6 s in 2002": (stamps(2e6, start=700_000_000), 10, {}, {}),
    "a patch at 2000 Hz": (stamps(4e5, detectors=("L1",)), 1999.9, PATCH, {"half_width": 0.5}),
    "a sky point": (stamps(1e6), 500, {"alpha": 2.1, "delta": 0.6, "f1dot": -4e-11}, {}),
    "a patch across zero": (stamps(3e5), 200, {"alpha": (-0.5, 2.2), "delta": (0.5, 0.7)}, {}),
    "a wide spin-down range": (stamps(3e5), 50, {"f1dot": (-5e-9, 5e-9), **PATCH}, {}),
    "a distant reference time": (stamps(3e5), 50, {"ref_time": 1e9}, {}),
}


def assert_same(first, second):
    """Check that two results have the same bands, candidates and columns."""
    assert first.toplists.keys() == second.toplists.keys()
    pairs = [(first.bands, second.bands), *((first.toplists[name], second.toplists[name]) for name in first.toplists)]
    for one, other in [*pairs, (first.extras["TRACKS"], second.extras["TRACKS"])]:
        assert one.colnames == other.colnames and len(one) == len(other)
        for name in one.colnames:
            if name == "status":
                assert list(first.statuses) == list(second.statuses)
            else:
                np.testing.assert_allclose(
                    *(np.ma.filled(np.ma.asarray(t[name], float), np.nan) for t in (one, other)), rtol=1e-6
                )


def real_sfts(data, folder, detectors, *options, pulsar="PULSAR03"):
    series, par = data / "o1-heterodyned", pulsar.replace("Crab", "J0534+2200")
    for name in detectors:
        inputs = (
            f"--series={next(path for path in series.glob(f'*{pulsar}*') if name in path.name)}",
            f"--par={series / par}.par",
        )
        tool = data.parent / "tools" / "o1_sfts.py"
        subprocess.run(
            [sys.executable, tool, *inputs, f"--detector={name}", f"--outdir={folder}", *options], check=True
        )
    return folder
