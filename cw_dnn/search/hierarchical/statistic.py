"""The engine made ready for a search: its schedule for each frequency block, its levels and its p-values."""

import copy
import math
import threading
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from cw_dnn.calibration import hierarchical as calibration
from cw_dnn.calibration.stored import search_key, stored_tails
from cw_dnn.calibration.tail import Tail
from cw_dnn.core.compute import Latest
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.core.series import BandSeries, Sampling, Spectra, fast_length
from cw_dnn.engine.atoms import sampling_for
from cw_dnn.engine.hierarchy import Levels
from cw_dnn.engine.schedule import Choice, Planner, Schedule, Tuning
from cw_dnn.engine.scout import scout_schedule
from cw_dnn.engine.splitting import measure_levels
from cw_dnn.features.rebuild import Rebuilder
from cw_dnn.features.whiten import noise_window
from cw_dnn.geometry.plan import middle_of, top_of
from cw_dnn.networks.cascade import Cascade
from cw_dnn.networks.weights import digest
from cw_dnn.search.scorer import Setup
from cw_dnn.signal.phase import IsolatedStar
from cw_dnn.signal.waveform import SFTWaveform
from cw_dnn.store.cache import cached

MOST_BINS = 2**27  # in all SFTs, for one band. A search needs about 150 bytes for each
CONDITIONING_S = 2e-7  # CPU time for each of those
_SCOUTED_HZ = 0.1  # the furthest beyond a band that loud sources are sought
_SPARE_BINS = 8  # of the series, beyond the band's reach and its leakage
_PLANNED_HZ = 104.0  # one of the frequencies at which costs are counted


class HierarchicalScorer:
    """For the bands of one width in one frequency block, with fixed noise weights. Threads may share one."""

    def __init__(self, search: "HierarchicalSearch", band: Band, weight: NDArray) -> None:
        self.search, self.setup, self.typical = search, search.setup, middle_of(band)
        self.head, self.identity = search.network.head, search.identity
        planner = search.planner(band, weight)
        self.schedule = Schedule.build(*search.choose(planner), search.max_coherence_s)
        self.scouted_hz = min(self.setup.sweep.reach(planner.band).width_hz - band.width_hz, _SCOUTED_HZ)
        self.scout = scout_schedule(planner, self.schedule, self.scouted_hz)
        self._rebuild, self._lock = Rebuilder(planner.sampling), threading.Lock()
        self._usual = self
        self._levels: Levels | None = None

    @property
    def sampling(self) -> Sampling:
        return self._rebuild.sampling

    @property
    def weight(self) -> NDArray:
        return self.sampling.weight

    def reweighted(self, weight: NDArray) -> "HierarchicalScorer":
        """The stages and their levels stay."""
        other = copy.copy(self)
        other._rebuild = self._rebuild.reweighted(weight)
        other.schedule, other.scout = (each.reweighted(other.sampling) for each in (self.schedule, self.scout))
        return other

    def bins(self, band: Band) -> range:
        needed = self.setup.sweep.bins(band)
        first = (needed.start + needed.stop - self.sampling.bins) // 2
        return range(first, first + self.sampling.bins)

    def series(self, white: Spectra, band: Band) -> BandSeries:
        return self._rebuild(white, self.bins(band).start)

    @property
    def _heterodyne_hz(self) -> float:
        return self.bins(self.typical).start / self.setup.timestamps.timebase_s

    @property
    def _searched(self) -> tuple:
        return self.identity, self.setup.region, self.typical, self.setup.ref_time_gps, self._usual.weight.tobytes()

    @property
    def levels(self) -> Levels:
        usual = self._usual

        def measure() -> dict[str, NDArray]:
            levels = measure_levels(usual.schedule, usual.typical, usual._heterodyne_hz)
            return {"levels": np.r_[levels.climb, levels.passing]}

        with self._lock:
            if usual._levels is None:
                key = search_key(self._searched, self.setup.timestamps, usual.weight)
                climb, *passing = cached("levels", key, measure)["levels"]
                usual._levels = Levels(float(climb), np.array(passing))
            return usual._levels

    def tails(self, pool: Executor, progress: bool) -> list[Tail]:
        """Return the tail of the score, then that of the score without the head."""

        def measure() -> list[Tail]:
            pool.map(int, [])  # a dry run's pool refuses here, before the levels are measured
            self.search.latest = Latest()  # each run takes a band's memory
            search = self.schedule, self.levels, self.head, self.typical, self._heterodyne_hz
            return calibration.measure_tails(*search, pool, progress)

        return stored_tails(self._searched, self.setup.timestamps, self.weight, measure)

    def tail(self, pool: Executor, progress: bool) -> Tail:
        return self.tails(pool, progress)[0]

    def calibration_s(self, band_s: float) -> float:
        return calibration.calibration_s(self.schedule)

    def locate(self, coordinates: NDArray, bands: list[Band]) -> NDArray:
        return coordinates[:, :4]


@dataclass(eq=False)
class HierarchicalSearch:
    setup: Setup
    network: Cascade
    effort: float = 1.0
    max_coherence_s: float = math.inf
    name: str = "cascade"

    def __post_init__(self) -> None:
        self.latest = Latest()  # the band whose pieces are being searched
        self._block_cpu_s = lru_cache(None)(self._predict_cpu_s)

    @cached_property
    def identity(self) -> str:
        coherence = f", coherence {self.max_coherence_s:g} s" * (self.max_coherence_s < self.setup.timestamps.span_s)
        return f"{digest(self.network)}, effort {self.effort:g}{coherence}"

    @cached_property
    def model(self) -> IsolatedStar:
        setup = self.setup
        return IsolatedStar(setup.motion.states, setup.timestamps.middle_gps, setup.ref_time_gps, setup.region)

    @cached_property
    def waveform(self) -> SFTWaveform:
        return SFTWaveform(self.model, self.setup.timestamps)

    def needs(self, band: Band) -> range:
        bins, timestamps = self.setup.sweep.bins(band), self.setup.timestamps
        if len(noise_window(bins, timestamps.timebase_s)) * len(timestamps) > MOST_BINS:
            raise InputError(
                f"At {band.low_hz:g} Hz one band's signals spread over {len(bins) / timestamps.timebase_s:.2f} Hz, and "
                f"with this much data the limit is {MOST_BINS / len(timestamps) / timestamps.timebase_s:.2f} Hz. "
                "Split --f1dot over several searches, move --ref-time nearer to the data, or use longer SFTs."
            )
        return bins

    def planner(self, band: Band, weight: NDArray) -> Planner:
        timestamps, top = self.setup.timestamps, top_of(band)
        bins = fast_length(len(self.setup.sweep.bins(top)) + _SPARE_BINS)
        return Planner(self.model, sampling_for(timestamps, weight, bins), top, Tuning())

    def choose(self, planner: Planner) -> Choice:
        """The ladder needs room for one stage above the first."""
        return planner.choose(self.effort, self.max_coherence_s / 2)

    def _predict_cpu_s(self, typical: Band) -> float:
        planner = self.planner(typical, np.ones(len(self.setup.timestamps)))
        return self.choose(planner).cpu_s + CONDITIONING_S * planner.sampling.bins * len(self.setup.timestamps)

    def cpu_s(self, band: Band) -> float:
        """Planning takes a second, so it is done an octave apart, and the cost between is taken to be a power law."""
        octaves = math.log2(middle_of(band).low_hz / _PLANNED_HZ)
        low, high = (
            self._block_cpu_s(middle_of(Band(f, f + band.width_hz)))
            for f in _PLANNED_HZ * 2.0 ** (math.floor(octaves) + np.arange(2))
        )
        return low * (high / low) ** (octaves % 1)

    def scorer(self, band: Band, weight: NDArray) -> HierarchicalScorer:
        return HierarchicalScorer(self, band, weight)
