"""The study of hostile noise: no loud source may be left in a band that is ok and quiet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.benchmark.cases import SQRT_SN, Case
from cw_dnn.benchmark.disturbances import DISTURBANCES, SPECTRA, Scene
from cw_dnn.benchmark.false_alarms import NoiseStudy
from cw_dnn.benchmark.figures import FALSE_ALARM
from cw_dnn.benchmark.limits import CONFIDENCE, is_louder
from cw_dnn.benchmark.off_model import DEPARTURES, signal
from cw_dnn.benchmark.trials import Bench
from cw_dnn.core.region import Band, Region
from cw_dnn.core.series import Spectra
from cw_dnn.core.sources import Sources
from cw_dnn.features.whiten import noise_window
from cw_dnn.lalio.fstat import measure
from cw_dnn.search.limits import upper_limit
from cw_dnn.search.request import LIMITED
from cw_dnn.search.scan import BandOutcome, RungScan
from cw_dnn.search.scorer import Setup
from cw_dnn.search.status import Status
from cw_dnn.simulate.glitches import log_uniform
from cw_dnn.simulate.noise import complex_noise

T = TypeVar("T")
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
    """Draws bands of one case and searches them, with a rung's weights that know nothing of their noise."""

    def __init__(
        self, bench: Bench, case: Case, noise: NoiseStudy, statistic: str, measured: Sequence[NDArray]
    ) -> None:
        timestamps, self.band, self.measured = noise.timestamps(), case.band, measured
        self.setup = Setup(timestamps, Region(), timestamps.middle_gps)
        built = bench.choices.build(statistic, self.setup, self.band)
        self.scan = RungScan(self.setup, built, self.band, np.ones(len(timestamps)))
        self.tail = self.scan.scorer.tail(bench.pool, bench.progress)
        self.bins = noise_window(self.scan.scorer.bins(self.band), timestamps.timebase_s)
        self.kinds = [kind for kind in DISTURBANCES if measured or kind != SPECTRA[0]]
        self._seed = round(case.freq_hz), len(timestamps)

    def generator(self, stream: int, index: int) -> np.random.Generator:
        return np.random.default_rng([*_STREAM, *self._seed, stream, index])

    def noise(self, rng: np.random.Generator, kind: str) -> tuple[NDArray, NDArray, NDArray]:
        """Return the noise, then its Gaussian part, then that part's standard deviation."""
        timestamps = self.setup.timestamps
        scene = Scene(rng, timestamps, self.bins, self.setup.sweep.reach(self.band), self.measured)
        size = scene.amplitude(kind) * SQRT_SN * math.sqrt(timestamps.timebase_s / 2)
        gaussian = complex_noise(rng, size.shape)
        return DISTURBANCES[kind](scene, gaussian) * size, gaussian * size, size

    def spectra(self, bins: NDArray) -> Spectra:
        return Spectra(bins.astype(np.complex64), self.bins.start)

    def _two_f(self, bins: NDArray, source: Sources, spread: int) -> float:
        """Return LAL's greatest 2F at the source's sky position and spin-down, and some frequencies around its own."""
        setup, rows = self.setup, source.rows.repeat(spread, 0)
        rows[:, 0] += (np.arange(spread) - spread // 2) / (2 * setup.timestamps.span_s)
        reach = setup.sweep.reach(Band(source.freq_hz[0] - 2e-3, source.freq_hz[0] + 2e-3))
        return float(measure(setup.timestamps, self.spectra(bins), reach, rows, setup.ref_time_gps)[:, 4].max())

    def source(self, rng: np.random.Generator, h0: float = SQRT_SN) -> Sources:
        return Sources.draw(rng, 1, self.band, self.setup.region, h0, self.setup.ref_time_gps)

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

    def is_flagged(self, outcome: BandOutcome) -> bool:
        own = self.scan.own_pvalues(outcome)
        pvalue = np.where(np.isnan(own), self.tail.pvalue(outcome.scores.score), own)
        return bool(outcome.status is Status.OK and pvalue.min(initial=1) <= FALSE_ALARM)

    def data(self, stream: int, index: int) -> tuple[str, Spectra]:
        """The stream is 0 for noise alone, 1 for a source on the model, and 2 for one off it."""
        rng, kind = self.generator(stream, index), self.kinds[index % len(self.kinds)]
        bins, gaussian, size = self.noise(rng, kind)
        if stream:
            departure = list(DEPARTURES)[index // len(self.kinds) % len(DEPARTURES)] if stream == 2 else None
            bins = bins + self.loud_signal(rng, gaussian, size, departure)
        return kind, self.spectra(bins)

    def trial(self, stream: int, index: int) -> Tally:
        kind, spectra = self.data(stream, index)
        outcome = self.scan(spectra, self.band)
        return Tally(kind, outcome.status, self.is_flagged(outcome))

    def at_limit(self, index: int) -> list[bool]:
        """Say which of LAL's signals, at the upper limit of a band with a smooth spectrum, come out louder than it."""
        rng, kinds = self.generator(3, index), [kind for kind in SPECTRA if kind in self.kinds]
        bins = self.noise(rng, kinds[index % len(kinds)])[0]
        outcome = self.scan(self.spectra(bins), self.band)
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
    bench: Bench, case: Case, noise: NoiseStudy, statistic: str, measured: Sequence[NDArray], sources: int, bands: int
) -> dict[str, Any]:
    """Half of the sources are on the model. As many more are put at upper limits."""
    study = HostileBands(bench, case, noise, statistic, measured)

    def run(label: str, trial: Callable[[int], T], count: int) -> list[T]:
        return list(tqdm(bench.pool.map(trial, range(count)), label, count, unit="band", disable=not bench.progress))

    record: dict[str, Any] = {"statistic": statistic, "data": noise.name}
    for stream, (name, count) in enumerate({"noise": bands, "on": sources - sources // 2, "off": sources // 2}.items()):
        record[name] = _counts(run(f"{noise.name}: {name}", partial(study.trial, stream), count), study.kinds)
    limits = run("upper limits", study.at_limit, math.ceil(sources / _AT_LIMIT) if statistic in LIMITED else 0)
    return record | {"at_limit": [sum(map(sum, limits)), sum(map(len, limits))], "no_limit": limits.count([])}
