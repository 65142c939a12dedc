"""The 2019 paper's ten cases: their searches, their frozen sources, and LALSuite's data for them."""

import math
import tomllib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cw_dnn.band.setup import Setup
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import BAND_HZ, Band, Region
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.handover import cff_text
from cw_dnn.io.lal.fakedata import simulate
from cw_dnn.io.lal.weave import Weave
from cw_dnn.io.lal.weave_cost import default_mismatch
from cw_dnn.search.data import setup_for
from cw_dnn.signal.disturbances import bursts, glitches
from cw_dnn.signal.sweep import MOST_DOPPLER

START_GPS = 1238166018
TIMEBASE_S = 2000.0  # it divides both spans exactly
SQRT_SN = 1e-23
POPULATION = 1000
MOST_NOISE_BANDS = 50_000


def bin_size(timestamps: Timestamps) -> float:
    """Return the amplitude of the noise in an SFT's bin."""
    return SQRT_SN * math.sqrt(timestamps.timebase_s / 2)


class Trial(NamedTuple):
    """One simulated band: source number `index` at `depth`, or noise band number `index` if the depth is 0."""

    index: int  # type: ignore[assignment]
    depth: float = 0.0


@dataclass(frozen=True)
class Case:
    """H1 without gaps, in white Gaussian noise; the whole sky, and one 50 mHz band."""

    span: str
    freq_hz: float
    depth: float  # Weave's D90, at which detection probabilities are compared
    paper: dict[str, float] = field(default_factory=dict, compare=False, repr=False)
    region: Region = field(default_factory=Region)
    glitchy: bool = False
    detectors: tuple[str, ...] = ("H1",)
    bursts: bool = False

    @property
    def name(self) -> str:
        network = "" if self.detectors == ("H1",) else "-" + "".join(self.detectors)
        return f"{self.span}s-{self.freq_hz:g}Hz{network}" + "-glitches" * self.glitchy + "-bursts" * self.bursts

    def seen_by(self, detectors: tuple[str, ...]) -> "Case":
        """Return the same sources in equally sensitive detectors, fainter by the root of their number."""
        return replace(self, detectors=tuple(sorted(detectors)), depth=round(self.depth * len(detectors) ** 0.5, 1))

    @property
    def band(self) -> Band:
        return Band(self.freq_hz, self.freq_hz + BAND_HZ)

    @property
    def _seed(self) -> int:
        return 2 * round(self.freq_hz) + (self.span == "1e6")

    @cached_property
    def setup(self) -> Setup:
        starts = START_GPS + np.arange(0, float(self.span), TIMEBASE_S)
        timestamps = Timestamps.from_gps(dict.fromkeys(self.detectors, starts), TIMEBASE_S)
        return setup_for(timestamps, self.region)

    def weave(self, **options: Any) -> Weave:
        return Weave(self.setup.timestamps, self.setup.ref_time_gps, default_mismatch(float(self.span)), **options)

    @cached_property
    def sources(self) -> Sources:
        """The frozen population. No training draws from this stream of random numbers."""
        rng = np.random.default_rng([0xBE7C, self._seed])
        return self.setup.draw(rng, POPULATION, self.band, SQRT_SN / self.depth)

    def _bins(self, margin_hz: float) -> range:
        margin_hz += MOST_DOPPLER * self.freq_hz + max(map(abs, self.region.f1dot_hz_s)) * float(self.span) / 2
        return self.band.widened(margin_hz).bins(TIMEBASE_S)

    def data(self, trial: Trial) -> Spectra:
        """Return a trial's SFTs, wide enough for any statistic. A source meets the same noise at every depth."""
        timestamps, bins = self.setup.timestamps, self._bins(0.07 + 0.5e-4 * self.freq_hz)
        seed = (MOST_NOISE_BANDS + POPULATION) * self._seed + trial.index + (0 if trial.depth else POPULATION)
        spectra = simulate(timestamps, bins, None, SQRT_SN, seed)
        if trial.depth:
            source = replace(self.sources.take([trial.index]), h0=np.array([SQRT_SN / trial.depth]))
            narrow = self._bins(0.015)  # LAL's cost grows with the band
            spectra.cut(narrow).bins[:] += simulate(timestamps, narrow, source).bins
        if self.glitchy:
            spectra.bins[:] += glitches(np.random.default_rng([0xBE7C, seed, 1]), timestamps, len(bins)) * bin_size(
                timestamps
            )
        if self.bursts:
            rng = np.random.default_rng([0xBE7C, seed, 2])
            for row in spectra.bins:
                row += bin_size(timestamps) * bursts(rng, bins, TIMEBASE_S, 1.0, 1000.0)
        return spectra


def _read_cases() -> dict[str, Case]:
    paper = tomllib.loads(Path(__file__).with_name("paper2019.toml").read_text())
    cases = [
        Case(span, freq_hz, paper[span]["weave_d90"][i], {name: row[i] for name, row in paper[span].items()})
        for span in ("1e5", "1e6")
        for i, freq_hz in enumerate(paper["freq_hz"])
    ]
    return {case.name: case for case in cases}


CASES = _read_cases()


def find_cases(text: str) -> list[Case]:
    """Return the cases in a list of names, spans such as `1e5s`, or `all`."""
    found: dict[str, Case] = {}
    for word in text.lower().replace(" ", "").split(","):
        matching = {name: case for name, case in CASES.items() if word in ("all", name.lower(), f"{case.span}s")}
        if not matching:
            raise InputError(f"`cases` names '{word}'. Choose all, 1e5s, 1e6s, or from: {', '.join(CASES)}.")
        found |= matching
    return list(found.values())


def sources_text(sources: Sources) -> str:
    """Return sources in the format of `lalpulsar_Makefakedata_v5 --injectionSources`."""
    columns = {
        "Alpha": sources.alpha_rad, "Delta": sources.delta_rad, "Freq": sources.freq_hz, "f1dot": sources.f1dot_hz_s,
        "refTime": np.full(len(sources), sources.ref_time_gps), "h0": sources.h0, "cosi": sources.cos_iota,
        "psi": sources.psi_rad, "phi0": sources.phi0_rad,
    }  # fmt: skip
    return cff_text(columns, 13)


def population_text(case: Case) -> str:
    title = f"# cw_dnn benchmark case {case.name}: depth {case.depth} in noise of sqrt(Sn) = {SQRT_SN}"
    return f"{title}\n\n{sources_text(case.sources)}"
