"""Pulsars' timing solutions, as TEMPO and TEMPO2 write them. LAL reads them, and gives their delays.

LAL passes over any key that it does not know, and takes a mistyped number for zero. So the text is checked first.
"""

import math
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import lal
import lalpulsar
import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy.special import factorial

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DetectorStates
from cw_dnn.io.cache import digest_of
from cw_dnn.io.lal.calls import LALError, capture
from cw_dnn.io.lal.states import STEP_S, ephemerides, time_vector
from cw_dnn.io.text import read_text

_OPTION = "`par_file`"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([ED][-+]?\d+)?"
_ALIASES = {"RAJ": "RA", "DECJ": "DEC", "E": "ECC", "A1DOT": "XDOT"}
_WORDS = {
    "RA": r"\d\d?:\d\d?:\d\d?\.?\d*",
    "DEC": r"[-+]?\d\d?:\d\d?:\d\d?\.?\d*",
    "UNITS": "TDB|TCB",
    "EPHEM": r"DE\d+",
}
_ISOLATED = r"F\d+|PEPOCH|POSEPOCH|PMRA|PMDEC|PX|GL(EP|PH|F0|F1|F2|F0D|TD)_[1-9]|WAVE_OM|WAVEEPOCH|WAVE\d+"
_KEPLER = "A1|PB|T0|ECC|OM|PBDOT|XDOT|OMDOT|EDOT|GAMMA"
_ORBITS = {
    "BT": _KEPLER,
    "DD": f"{_KEPLER}|M2|SINI|DR|DTHETA|A0|B0",
    "DDS": f"{_KEPLER}|M2|SHAPMAX|DR|DTHETA|A0|B0",
    "ELL1": "A1|PB|TASC|EPS1|EPS2|EPS1DOT|EPS2DOT|PBDOT|XDOT|M2|SINI|A0|B0",
}
# Names, amplitudes, what delays radio waves alone, and records of the fit and of its noise.
_HARMLESS = (
    r"PSR[JB]?|NAME|H0|Q22|IOTA|COSIOTA|PSI|PHI0|DIST\w*|DM\w*|FD\d+|NE_SW|SOLARN0|SWM|(DM)?JUMP\w*|START|FINISH|NTOA|TRES|"
    r"CHI2R?|NITS|MODE|EPHVER|CLK|CLOCK|TZR\w+|TIMEEPH|T2CMETHOD|DILATEFREQ|PLANET_SHAPIRO|CORRECT_TROPOSPHERE|INFO|"
    r"(T2|TN)?(EFAC|EQUAD|ECORR)|TN(EF|EQ|RED\w*|DM\w*)|RNAMP|RNIDX|C"
)
_TCB_RATE, _TCB_START_GPS = 1.550519768e-8, -95040019.0  # by which TCB gains on TDB, from 1977 on (IAU 2006, B3)
_NODES_PER_ORBIT, _MOST_NODES = 48, 2 * 10**6
_MOST_SPINS = 30


def _entries(path: Path) -> dict[str, list[str]]:
    """Return the words after each key that bears on the phase."""
    entries: dict[str, list[str]] = {}
    for line in read_text(path, _OPTION).upper().splitlines():
        key, *words = re.findall(r"[^\s=;\"']+", re.sub("[#%].*", "", line).replace("\u2212", "-")) or ["C"]
        if re.fullmatch(_HARMLESS, key := _ALIASES.get(key, key)):
            continue
        if not re.fullmatch(r"[A-Z]\w*", key) or not words:
            raise InputError(
                f"{_OPTION}: '{line.strip()[:60]}' in {path} is not a key and its value. Give a TEMPO par file."
            )
        if entries.setdefault(key, words)[0] != words[0]:
            raise InputError(f"{_OPTION}: {path} gives {key} twice. Keep one of the lines.")
    return entries


def _require_modelled(path: Path, entries: dict[str, list[str]]) -> None:
    kind = entries.get("BINARY", [""])[0]
    if kind and kind not in _ORBITS:
        raise InputError(
            f"{_OPTION}: {path} has BINARY {kind}, which is not modelled. Convert it to {', '.join(_ORBITS)}."
        )
    numbers = "|".join(filter(None, [_ISOLATED, _ORBITS.get(kind)]))
    for key, words in entries.items():
        if key not in (*_WORDS, "BINARY") and not re.fullmatch(numbers, key):
            if not re.fullmatch(r"[-+]?0*\.?0*", words[0]):
                model = f" with BINARY {kind}" if kind else ""
                raise InputError(
                    f"{_OPTION}: {path} has {key}, which is not modelled{model}. Convert the solution, or delete the "
                    "line if it moves no pulse by more than a few hundredths of a turn."
                )
        elif key != "BINARY" and not re.fullmatch(_WORDS.get(key, _NUMBER), words[0]):
            raise InputError(f"{_OPTION}: cannot read {key} = {words[0]} in {path}. Correct it.")
    needed = ["RA", "DEC", "F0", "PEPOCH", *(["A1", "PB", "TASC" if kind == "ELL1" else "T0"] if kind else [])]
    needed += [f"GLEP_{key[-1]}" for key in entries if key.startswith("GL")]
    needed += ["WAVE_OM", "WAVEEPOCH"] * ("WAVE1" in entries)
    if missing := [key for key in needed if key not in entries]:
        raise InputError(f"{_OPTION}: {path} lacks {missing[0]}. Add it.")
    if "UNITS" not in entries:
        raise InputError(
            f"{_OPTION}: {path} lacks UNITS, and the wrong ones lose a signal within days. Add 'UNITS TCB' if it "
            "is from TEMPO2, or 'UNITS TDB' if it is from TEMPO or PINT."
        )


@cache
def _time_corrections(is_tcb: bool) -> Any:
    return capture(lalpulsar.InitTimeCorrections, f"{'te405' if is_tcb else 'tdb'}_2000-2040.dat.gz")[0]


class Spin(NamedTuple):
    """Of the gravitational wave, in the barycentre's time."""

    freq_hz: float
    f1dot_hz_s: float


class ParFile:
    """Its wave is at twice the pulsar's spin."""

    def __init__(self, path: Path) -> None:
        self.path, self._entries = path, _entries(path)
        _require_modelled(path, self._entries)
        words = {key: each[: 2 if re.fullmatch(r"WAVE\d+", key) else 1] for key, each in self._entries.items()}
        self.text = "".join(f"{key} {' '.join(each)}\n" for key, each in words.items())
        if any(int(key[1:]) > _MOST_SPINS for key in words if re.fullmatch(r"F\d+", key)):
            raise InputError(f"{_OPTION}: {path} has spin-downs beyond F{_MOST_SPINS}. Fit fewer.")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy:
            print(self.text, file=copy, flush=True)
            try:
                self._solution = capture(lalpulsar.ReadTEMPOParFile, copy.name)[0]
            except LALError as error:
                raise InputError(f"{_OPTION}: LAL cannot read {path} ({error}). Check it.") from error
        self.is_binary, self._is_tcb = "BINARY" in words, words["UNITS"] == ["TCB"]
        if self.is_binary and not 0 <= 2 * np.pi * self._value("A1") < 0.01 * self._value("PB") * (
            1 - self._eccentricity
        ):
            raise InputError(
                f"{_OPTION}: the orbit in {path} is open, or faster than 1% of light. Check A1, PB and ECC."
            )

    def _value(self, key: str) -> float:
        return lalpulsar.PulsarGetREAL8ParamOrZero(self._solution, key)

    @property
    def _eccentricity(self) -> float:
        return abs(self._value("ECC"))

    @property
    def digest(self) -> str:
        return digest_of(sorted(self.text.splitlines()))

    def place(self, gps: float) -> tuple[float, float]:
        """Return right ascension and declination, with the proper motion."""
        since_s = gps - (self._value("POSEPOCH") or self._value("PEPOCH"))
        delta = self._value("DEC") + since_s * self._value("PMDEC")
        return (self._value("RA") + since_s * self._value("PMRA") / math.cos(delta)) % (2 * math.pi), delta

    def _own_gps(self, gps: float) -> float:
        """Return a time at the barycentre on the solution's own scale."""
        return gps + self._is_tcb * _TCB_RATE * (gps - _TCB_START_GPS)

    def _cycles(self, ref_time_gps: float) -> Polynomial:
        """Return the phase without glitches, in the pulsar's time from a reference time."""
        spins = np.array(lalpulsar.PulsarGetREAL8VectorParam(self._solution, "F").data)
        lead = Polynomial([self._own_gps(ref_time_gps) - self._value("PEPOCH"), 1])
        return Polynomial(2 * spins / factorial(np.arange(len(spins))))(lead).integ()

    def _glitch_cycles(self, gps: NDArray, delay_s: NDArray) -> NDArray[np.float64]:
        if not any(key.startswith("GLEP") for key in self._entries):
            return np.zeros(len(gps))
        found = capture(
            lalpulsar.HeterodynedPulsarGetGlitchPhase, self._solution, time_vector(gps), _vector(delay_s), None
        )
        return 2 * np.array(found[0].data)

    def spin(self, ref_time_gps: float) -> Spin:
        step_s, rate = 1000.0, 1 + self._is_tcb * _TCB_RATE
        ahead_s = step_s * np.arange(3)
        glitches = self._glitch_cycles(np.full(3, self._own_gps(ref_time_gps)), ahead_s)
        cycles = self._cycles(ref_time_gps) + Polynomial.fit(ahead_s, glitches, 2).convert()
        return Spin(float(cycles.deriv()(0)) * rate, float(cycles.deriv(2)(0)) * rate**2)

    def _nodes(self, states: DetectorStates) -> NDArray[np.float64]:
        orbit_s = self._value("PB") * (1 - self._eccentricity) ** 1.5 if self.is_binary else math.inf
        count = math.ceil(np.ptp(states.gps) / min(STEP_S, orbit_s / _NODES_PER_ORBIT))
        if count > _MOST_NODES:
            raise InputError(
                f"{_OPTION}: the orbit in {self.path} is too quick to follow for so long. Use `time_range`."
            )
        return np.unique(np.linspace(states.gps[0], states.gps[-1], count + 1).round())

    def _at_detector(self, detector: str, gps: NDArray, ref_time_gps: float) -> tuple[NDArray, NDArray]:
        solution, times, name = self._solution, time_vector(gps), self._entries.get("EPHEM", ["DE405"])[0]
        scale = lalpulsar.TIMECORRECTION_TCB if self._is_tcb else lalpulsar.TIMECORRECTION_TDB
        tables = ephemerides(name), _time_corrections(self._is_tcb)
        site = lalpulsar.GetSiteInfo(detector)
        to_barycentre = capture(lalpulsar.HeterodynedPulsarGetSSBDelay, solution, times, site, *tables, scale)[0]
        delay_s = np.array(to_barycentre.data)
        if self.is_binary:
            delay_s += capture(lalpulsar.HeterodynedPulsarGetBSBDelay, solution, times, to_barycentre, tables[0])[
                0
            ].data
        cycles = self._cycles(ref_time_gps)(gps - self._own_gps(ref_time_gps) + delay_s)
        if "WAVE1" in self._entries:
            spin_hz = lalpulsar.PulsarGetREAL8VectorParamIndividual(solution, "F0")
            cycles += (
                2
                * capture(lalpulsar.HeterodynedPulsarGetFITWAVESPhase, solution, times, to_barycentre, spin_hz)[0].data
            )
        before = self._glitch_cycles(np.array([self._own_gps(ref_time_gps)]), np.zeros(1))
        return cycles, self._glitch_cycles(gps, delay_s) - before

    def phases(self, states: DetectorStates, ref_time_gps: float) -> tuple[NDArray, NDArray, NDArray]:
        """Return some GPS times, and (detector, time) of the phase without glitches and of the glitches' own."""
        gps = self._nodes(states)
        smooth, glitches = np.transpose(
            [self._at_detector(name, gps, ref_time_gps) for name in states.detectors], (1, 0, 2)
        )
        return gps, smooth, glitches


def _vector(values: NDArray) -> Any:
    vector = lal.CreateREAL8Vector(len(values))
    vector.data = values
    return vector
