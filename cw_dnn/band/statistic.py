"""What every statistic offers. A new one needs a `Statistic` with a name, and a `Scan` that can `find`."""

import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cw_dnn.band.data import Conditioned, mostly_usable
from cw_dnn.band.setup import Setup
from cw_dnn.band.status import Doubt, Status, gravest
from cw_dnn.band.timing import Timing
from cw_dnn.calibration.distribution import NoiseDistribution, from_maxima
from cw_dnn.calibration.runs import simulate_runs
from cw_dnn.compute.threads import Latest
from cw_dnn.conditioning.outliers import without_outliers
from cw_dnn.conditioning.weights import calibration_weights
from cw_dnn.conditioning.whiten import Whitened, noise_window, whiten
from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DAYS_S
from cw_dnn.data.records import Doppler, columns_of, records, unlocated
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.data.sources import Sources
from cw_dnn.io.cache import cached, fingerprint
from cw_dnn.io.weights import StoredNetwork
from cw_dnn.signal.noise import complex_noise

MOST_BINS = 2**27  # in all SFTs, for one band. A search needs about 150 bytes for each
_NARROW_HZ, _NARROW_HZ_S = 1.5, 1e-8  # see `require_narrow`
_NOISE_BANDS, _FITTED = 2000, 160  # that calibrate a statistic, and the loudest of those, which are fitted
_TIMED_PARTS = 8
_MATCH_HZ = 6e-4  # at the detector: within which a candidate is an injection's


@dataclass(frozen=True, eq=False)
class Options:
    """How a statistic is to be run. Each reads those that apply to it."""

    network: Any = None  # in place of its shipped weights
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    effort: float = 1.0
    max_coherence_s: float = math.inf
    toplist_limit: int = 1
    mismatch: float | None = None


class Outcome(NamedTuple):
    band: Band
    status: Status
    data: Conditioned | None  # without any sources that were subtracted; None if the band could not be searched
    candidates: NDArray  # records of Doppler parameters, the `score` and the statistic's own fields, loudest first
    doubts: Sequence[Doubt] = ()

    @classmethod
    def unsearched(cls, band: Band, status: Status) -> "Outcome":
        return cls(band, status, None, records(**columns_of(unlocated([])), score=np.empty(0)))

    @property
    def loudest(self) -> float:
        return float(self.candidates["score"].max(initial=-np.inf))

    @property
    def trusted_score(self) -> float:
        """A vetoed band detects nothing."""
        return self.loudest if self.status is Status.OK else -np.inf


class Scan:
    """A statistic made ready for the bands of one width in one frequency block. Threads may share one."""

    is_template = False  # whether it tries only one set of parameters

    def __init__(self, statistic: "Statistic", band: Band, weight: NDArray) -> None:
        """`weight` is each SFT's usual one in the block. An SFT of zero weight is left out."""
        self.statistic, self.setup, self.typical, self.weight = statistic, statistic.setup, band.mid_block, weight
        self.identity = statistic.identity
        self._lock = threading.Lock()
        self._others: dict[bytes, NoiseDistribution] = {}

    def bins(self, band: Band) -> range:
        """Return the SFT bins to read, as far as the files have them."""
        return self.statistic.needs(band)

    def window(self, band: Band) -> range:
        """Return those, with the further ones from which their noise is estimated."""
        return noise_window(self.bins(band), self.setup.timestamps.timebase_s)

    def search(self, raw: Spectra, band: Band, found: NDArray | None = None) -> Outcome:
        """Search a band, or finish its search from what its pieces have `found`."""
        prepared = self._prepared(raw, band) if found is None else self._shared(raw, band)
        if prepared is None:
            return Outcome.unsearched(band, Status.BAD_SFTS)
        return self.settle(prepared, self.find(prepared, slice(None)) if found is None else found)

    def condition(self, raw: Spectra, whitened: Whitened, band: Band, crowd: NDArray | None = None) -> Conditioned:
        """Take out what is no source. See `FeatureFinder.strongest` for the `crowd`."""
        return Conditioned(self.setup, raw, without_outliers(whitened, self.setup.windows.spread), band)

    def prepare(self, data: Any) -> Any:
        """Do what all of a band's pieces need."""
        return data

    def find(self, prepared: Any, piece: slice) -> NDArray:
        """Search some of the band's parts, if it has parts. Unless `settle` differs, return `Outcome.candidates`."""
        raise NotImplementedError

    def settle(self, prepared: Any, found: NDArray) -> Outcome:
        doubts = prepared.doubts(lambda _: 0.0)
        status = gravest(prepared.status, *(doubt.status for doubt in doubts))
        return Outcome(prepared.band, status, prepared, found[np.argsort(-found["score"], kind="stable")], doubts)

    def _prepared(self, raw: Spectra, band: Band) -> Any:
        white = whiten(raw, self.setup.timestamps)
        return self.prepare(self.condition(raw, white, band)) if mostly_usable(white.usable) else None

    def _shared(self, raw: Spectra, band: Band) -> Any:
        return self.statistic.latest.get(band, lambda: self._prepared(raw, band))

    def piece(self, raw: Spectra, band: Band, piece: slice) -> NDArray:
        """The results do not depend on how a band is cut into pieces."""
        prepared = self._shared(raw, band)
        return np.empty(0) if prepared is None else self.find(prepared, piece)

    def timed(self, raw: Spectra, band: Band) -> Timing | None:
        """Predict a band's CPU time from a sample of its parts, if the whole would take long."""
        return None

    def timed_by_parts(self, raw: Spectra, band: Band, parts: int, passes: int = 4) -> Timing:
        """Time a few of a band's `parts`. An upper limit is taken to search the band that many more times."""
        started = time.process_time()
        self.piece(raw, band, slice(0))
        prepared, stride = time.process_time(), math.ceil(parts / _TIMED_PARTS)
        self.piece(raw, band, slice(stride // 2, None, stride))
        band_s = prepared - started + (time.process_time() - prepared) * parts / len(range(stride // 2, parts, stride))
        return Timing(band_s, passes * band_s)

    def wins(self, data: Any, sources: Sources, level: float) -> Any:
        """Say which of some injections, which are in the data, come out above a score."""
        outcome = self.settle(data, self.find(data, slice(None)))
        louder = outcome.candidates[(outcome.candidates["score"] > level) & (outcome.status is Status.OK)]
        return self.matches(sources, louder).any(1)

    def matches(self, sources: Sources, found: Doppler) -> NDArray[np.bool_]:
        """Return (source, found): which have the same frequency at the detectors. Each fit has one source at most."""
        model = self.setup.model
        apart_hz = np.abs(model.mean_hz(sources.doppler)[:, None] - model.mean_hz(found))
        return (apart_hz < self.match_hz) & (apart_hz == apart_hz.min(0, initial=np.inf))

    @property
    def match_hz(self) -> float:
        return _MATCH_HZ

    def level_to_beat(self, outcome: Outcome) -> tuple[float, float]:
        """Return the score that an injection must pass, and about the squared signal-to-noise ratio it takes."""
        return outcome.loudest, 2 * max(outcome.loudest, 0) + 60

    def measure_noise(self, pool: Executor, progress: bool) -> dict[str, NoiseDistribution]:
        """Return the distribution of the `score` in Gaussian noise, and those of any baselines."""
        timestamps, bins = self.setup.timestamps, self.bins(self.typical)
        log_level = -np.log(np.where(self.weight > 0, self.weight, np.nan)) + 2 * np.log(self.setup.windows.gain)
        flat = np.zeros((len(timestamps.detectors), len(bins)))

        def loudest(rng: np.random.Generator) -> float:
            noise = Spectra(complex_noise(rng, (len(timestamps), len(bins))), bins.start)
            data = Conditioned(self.setup, noise, Whitened(noise, timestamps, log_level, flat), self.typical)
            return self.find(data, slice(None))["score"].max()

        return {"score": from_maxima(np.array(simulate_runs(loudest, _NOISE_BANDS, pool, progress)), _FITTED)}

    def calibration_s(self, band_s: float) -> float:
        """Predict the CPU time of measuring that, from the time of one band."""
        return _NOISE_BANDS * band_s

    def cache_key(self) -> str:
        setup, timestamps = self.setup, self.setup.timestamps
        search = (
            self.statistic.name,
            self.identity,
            setup.region,
            setup.model.identity,
            self.typical,
            setup.ref_time_gps,
        )
        layout = timestamps.detectors, timestamps.timebase_s
        return fingerprint(
            search, layout, timestamps.detector_index, timestamps.start_ns, self.weight.astype(np.float32)
        )

    def noise(self, pool: Executor, progress: bool = False) -> dict[str, NoiseDistribution]:
        """Return what `measure_noise` does, from the cache if it is there."""

        def measure() -> dict[str, NDArray]:
            self.statistic.latest = Latest()  # each run takes a band's memory
            return {name: np.stack([d.score, d.log_count]) for name, d in self.measure_noise(pool, progress).items()}

        return {name: NoiseDistribution(*rows) for name, rows in cached("noise", self.cache_key(), measure).items()}

    def reweighted(self, weight: NDArray) -> "Scan":
        return self.statistic.scan(self.typical, weight)

    def own_pvalues(self, outcome: Outcome) -> NDArray[np.float64]:
        """Return the candidates' p-values if the band needs its own calibration. NaN stands for the block's."""
        if outcome.data is None or outcome.status is not Status.OK:
            return np.full(len(outcome.candidates), np.nan)
        if (weight := calibration_weights(outcome.data.weight, self.weight, self.setup.timestamps)) is self.weight:
            return np.full(len(outcome.candidates), np.nan)
        with self._lock, ThreadPoolExecutor(1) as pool:
            if (key := weight.tobytes()) not in self._others:
                self._others[key] = self.reweighted(weight).noise(pool)["score"]
        return self._others[key].pvalue(outcome.candidates["score"])


class Statistic:
    """A statistic bound to a search. Building one refuses a search that it cannot do."""

    name: ClassVar[str]
    scan_type: ClassVar[type[Scan]]
    spans_s: ClassVar[tuple[float, float]] = DAYS_S
    networks: ClassVar[tuple[type[StoredNetwork], ...]] = ()  # the kinds of weights that it runs, the usual one first
    columns: ClassVar[dict[str, str | None]] = {}  # further fields of its candidates for the toplist, with their units
    baselines: ClassVar[dict[str, type["Statistic"]]] = {}  # others, beside which the benchmark can run it
    sets_limits: ClassVar[bool] = False
    stops_early: ClassVar[bool] = False  # whether it takes a longest coherence time
    takes_targets: ClassVar[bool] = False  # whether it has f2dot, timing solutions, orbits and transients
    fits_sources: ClassVar[bool] = False  # whether its scores are `Odds`, and its candidates have their `twoF`
    reports_2f: ClassVar[bool] = False  # whether its toplist gets LALSuite's 2F and amplitudes
    most_cpu_s: ClassVar[float] = math.inf  # beyond which a search is refused
    memory_mb: ClassVar[float] = 0.0  # of any other program that a thread runs

    def __init__(self, setup: Setup, options: Options) -> None:
        self.setup, self.options = setup, options
        self.latest = Latest()  # the band whose pieces are being searched

    @classmethod
    def build(cls, setup: Setup, options: Options) -> "Statistic":
        return cls(setup, options)

    @property
    def identity(self) -> str:
        """Changes whenever the scores would, other than by the code."""
        return self.name

    def needs(self, band: Band) -> range:
        """Return the SFT bins without which a band cannot be searched."""
        bins, timestamps = self.setup.sweep.bins(band), self.setup.timestamps
        if len(noise_window(bins, timestamps.timebase_s)) * len(timestamps) > MOST_BINS:
            raise InputError(
                f"At {band.low_hz:g} Hz one band's signals spread over {len(bins) / timestamps.timebase_s:.2f} Hz, and "
                f"with this much data the limit is {MOST_BINS / len(timestamps) / timestamps.timebase_s:.2f} Hz. "
                "Split `f1dot` over several searches, move `ref_time` nearer to the data, or use longer SFTs."
            )
        return bins

    def require_narrow(self, band: Band) -> None:
        """Refuse a search whose signals wander further than a statistic without the engine's economy can follow."""
        if (f1dot := max(map(abs, self.setup.region.f1dot_hz_s))) > _NARROW_HZ_S:
            raise InputError(
                f"`f1dot` reaches {f1dot:g} Hz/s, and {self.name} goes only to {_NARROW_HZ_S:g}. "
                "Narrow the range, or use the default statistic."
            )
        if (width_hz := self.setup.sweep.reach(band).width_hz) > _NARROW_HZ:
            raise InputError(
                f"With this `f1dot` and `ref_time`, one band's signals spread over {width_hz:.2f} Hz; the limit is "
                f"{_NARROW_HZ} Hz. Move `ref_time` nearer to the data, or narrow `f1dot`."
            )

    def cpu_s(self, band: Band) -> float:
        """Guess a band's CPU time to a factor of a few. It is counted and not timed, so that it repeats."""
        return 0.005 + 3e-8 * self.setup.timestamps.span_s

    def has_parts(self, band: Band) -> bool:
        """Say whether `Scan.find` can search a band a piece at a time."""
        return False

    def scan(self, band: Band, weight: NDArray) -> Scan:
        return self.scan_type(self, band, weight)
