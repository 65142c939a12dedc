"""The study of hostile noise: no loud source may be left in a band that is ok and quiet."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.band.limits import upper_limit
from cw_dnn.band.statistic import Outcome
from cw_dnn.band.status import Status
from cw_dnn.benchmark.bench import Bench
from cw_dnn.benchmark.cases import SQRT_SN, bin_size
from cw_dnn.benchmark.disturbances import DISTURBANCES, SPECTRA, HostileBand
from cw_dnn.benchmark.figures import CONFIDENCE, FALSE_ALARM
from cw_dnn.benchmark.limits import is_louder
from cw_dnn.benchmark.noise import NoiseStudy
from cw_dnn.benchmark.off_model import DEPARTURES, signal
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.lal.fstat import measure
from cw_dnn.search.data import setup_for
from cw_dnn.signal.disturbances import log_uniform
from cw_dnn.signal.noise import complex_noise

LOUD_TWO_F = 200.0
_SNR_SQUARED = (200.0, 2e4)  # of a source, uniform in its log
_FREQUENCIES = 41  # at which LAL's 2F is tried around a source that is off the model, half a coherent bin apart
_AT_LIMIT = 10  # sources for each upper limit
_STREAM = 0xBE7C, 12


class Tally(NamedTuple):
    kind: str
    status: Status
    flagged: bool


class HostileBands:
    """Draws bands of one case and searches them, with usual weights that know nothing of their noise."""

    def __init__(self, bench: Bench, noise: NoiseStudy, statistic: str, measured: Sequence[NDArray]) -> None:
        self.band, self.measured, self.setup = noise.band, measured, setup_for(noise.timestamps)
        self.scan = bench.scan(statistic, self.setup, self.band)
        self.distribution = self.scan.noise(bench.pool, bench.progress)["score"]
        self.bins = self.scan.window(self.band)
        self.kinds = [kind for kind in DISTURBANCES if measured or kind != SPECTRA[0]]
        self._seed = round(noise.freq_hz), len(noise.timestamps)

    def generator(self, stream: int, index: int) -> np.random.Generator:
        return np.random.default_rng([*_STREAM, *self._seed, stream, index])

    def noise(self, rng: np.random.Generator, kind: str) -> tuple[NDArray, NDArray, NDArray]:
        """Return the noise, then its Gaussian part, then that part's standard deviation."""
        timestamps = self.setup.timestamps
        band = HostileBand(rng, timestamps, self.bins, self.setup.sweep.reach(self.band), self.measured)
        size = band.amplitude(kind) * bin_size(timestamps)
        gaussian = complex_noise(rng, size.shape)
        return DISTURBANCES[kind](band, gaussian) * size, gaussian * size, size

    def spectra(self, bins: NDArray) -> Spectra:
        return Spectra(bins.astype(np.complex64), self.bins.start)

    def _two_f(self, bins: NDArray, source: Sources, spread: int) -> float:
        """Return LAL's greatest 2F at the source's sky position and spin-down, and some frequencies around its own."""
        setup, rows = self.setup, source.doppler.repeat(spread)
        rows["freq"] += (np.arange(spread) - spread // 2) / (2 * setup.timestamps.span_s)
        reach = setup.sweep.reach(Band(source.freq_hz[0] - 2e-3, source.freq_hz[0] + 2e-3))
        return float(measure(setup.timestamps, self.spectra(bins), reach, rows, setup.ref_time_gps)["mean2F"].max())

    def source(self, rng: np.random.Generator, h0: float = SQRT_SN) -> Sources:
        return self.setup.draw(rng, 1, self.band, h0)

    def loud_signal(self, rng: np.random.Generator, gaussian: NDArray, size: NDArray, departure: str | None) -> NDArray:
        """Draw sources until one has a 2F above `LOUD_TWO_F` in the Gaussian part of the noise."""
        make = partial(signal, self.setup.timestamps, self.bins)
        while True:
            source = self.source(rng)
            bins = make(source)
            scale = math.sqrt(log_uniform(rng, _SNR_SQUARED) / (2 * np.abs(bins / size) ** 2).sum())
            if departure:
                if departure == "a steeper spin-down":
                    source = replace(source, f1dot_hz_s=np.array(self.setup.region.f1dot_hz_s[:1]))
                bins = DEPARTURES[departure](rng, self.setup.timestamps, source, make)
            if self._two_f(gaussian + scale * bins, source, _FREQUENCIES if departure else 1) > LOUD_TWO_F:
                return scale * bins

    def is_flagged(self, outcome: Outcome) -> bool:
        own = self.scan.own_pvalues(outcome)
        pvalue = np.where(np.isnan(own), self.distribution.pvalue(outcome.candidates["score"]), own)
        return bool(outcome.status is Status.OK and pvalue.min(initial=1) <= FALSE_ALARM)

    def data(self, stream: int, index: int) -> tuple[str, Spectra]:
        """The stream is 0 for noise alone, 1 for a source on the model, and 2 for one off it."""
        rng = self.generator(stream, index)
        kind = self.kinds[index % len(self.kinds)]
        bins, gaussian, size = self.noise(rng, kind)
        if stream:
            departure = list(DEPARTURES)[index // len(self.kinds) % len(DEPARTURES)] if stream == 2 else None
            bins = bins + self.loud_signal(rng, gaussian, size, departure)
        return kind, self.spectra(bins)

    def trial(self, stream: int, index: int) -> Tally:
        kind, spectra = self.data(stream, index)
        outcome = self.scan.search(spectra, self.band)
        return Tally(kind, outcome.status, self.is_flagged(outcome))

    def at_limit(self, index: int) -> list[bool]:
        """Say which of LAL's signals, at the upper limit of a band with a smooth spectrum, come out louder than it."""
        rng, kinds = self.generator(3, index), [kind for kind in SPECTRA if kind in self.kinds]
        bins = self.noise(rng, kinds[index % len(kinds)])[0]
        outcome = self.scan.search(self.spectra(bins), self.band)
        if math.isnan(h0 := upper_limit(self.scan, outcome, CONFIDENCE).h0_limit):
            return []
        sources = [self.source(rng, h0) for _ in range(_AT_LIMIT)]
        made = (self.spectra(bins + signal(self.setup.timestamps, self.bins, source)) for source in sources)
        return [is_louder(self.scan, outcome, *pair) for pair in zip(made, sources, strict=True)]


def _counts(tallies: list[Tally], kinds: list[str]) -> dict[str, list[int]]:
    """Return, for each kind of noise, how many bands were flagged, vetoed and quiet."""
    fates = [(each.kind, 0 if each.flagged else 1 if each.status is not Status.OK else 2) for each in tallies]
    return {kind: [fates.count((kind, fate)) for fate in range(3)] for kind in kinds}


def measure_hostile(
    bench: Bench, noise: NoiseStudy, statistic: str, measured: Sequence[NDArray], sources: int, bands: int
) -> dict[str, Any]:
    """Half of the sources are on the model. As many more are put at upper limits."""
    study = HostileBands(bench, noise, statistic, measured)

    record: dict[str, Any] = {"statistic": statistic, "data": noise.name}
    for stream, (name, count) in enumerate({"noise": bands, "on": sources - sources // 2, "off": sources // 2}.items()):
        record[name] = _counts(
            bench.map(f"{noise.name}: {name}", partial(study.trial, stream), range(count)), study.kinds
        )
    limits = bench.map("upper limits", study.at_limit, range(math.ceil(sources / _AT_LIMIT)))
    return record | {"at_limit": [sum(map(sum, limits)), sum(map(len, limits))], "no_limit": limits.count([])}
