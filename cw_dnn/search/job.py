"""A search as tasks that any thread or worker can run, in any order."""

import itertools
import logging
import math
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import asdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.compute import cpu_seconds, find_device
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band
from cw_dnn.core.series import Spectra
from cw_dnn.features.whiten import noise_window
from cw_dnn.geometry.plan import rung_of
from cw_dnn.lalio.injections import Injections
from cw_dnn.lalio.sfts import SFTFiles
from cw_dnn.networks.weights import digest
from cw_dnn.search.choose import Choices, scan_of
from cw_dnn.search.data import SearchData
from cw_dnn.search.followup import measurements
from cw_dnn.search.hierarchical.statistic import HierarchicalSearch
from cw_dnn.search.limits import NO_LIMIT, PASSES, upper_limit
from cw_dnn.search.parts import TOPLIST, joined
from cw_dnn.search.request import Request
from cw_dnn.search.scan import BandOutcome, Scan
from cw_dnn.search.scorer import Setup
from cw_dnn.search.status import Status, gravest
from cw_dnn.search.tables import band_part, toplist_rows
from cw_dnn.store.cache import digest_of
from cw_dnn.store.checkpoint import Arrays

_TASK_S, _MOST_BANDS = 3.0, 50  # a task's rough CPU time: long beside its reading, and little to lose
_PIECE_S, _MOST_PIECES = 60.0, 4096
_FEWEST_TASKS, _SHORTEST_PIECE_S = 16, 1.3
_BINS_IN_HAND = 2**23  # in all SFTs
_NUMERICAL = ArithmeticError, LookupError, RuntimeError, ValueError
_LOG = logging.getLogger(__name__)


class Task(NamedTuple):
    """`kind` is tail, piece, bands or measure. The piece is one of `count` in the sky of band `first`."""

    kind: str
    first: int
    count: int = 1  # type: ignore[assignment]
    piece: int = 0

    @property
    def name(self) -> str:
        return " ".join(map(str, self))


class Rung:
    """The statistics made ready for one rung, by the first thread that asks."""

    def __init__(self, job: "Job", band: Band) -> None:
        self._job, self._band, self._lock = job, band, threading.Lock()
        self._scans: dict[str, Scan] = {}

    def scans(self) -> dict[str, Scan]:
        with self._lock:
            if not self._scans:
                job = self._job
                weight = job.data.weights(rung_of(self._band))
                self._scans = {each.name: scan_of(job.setup, each, self._band, weight) for each in job.statistics}
            return self._scans


class Job:
    """Building one refuses a request that cannot be searched. Threads may share one."""

    def __init__(self, request: Request, threads: int, validate: bool = True) -> None:
        self._counted_s, self._lock = cpu_seconds(), threading.Lock()
        self.request, self.bands = request, request.bands
        self.choices = Choices(
            Choices.load(request.model, request.statistics),
            find_device(request.device),
            request.toplist_limit,
            request.semi_max_mismatch,
            request.effort,
            threads,
            request.max_coherence,
        )
        files = SFTFiles.index(list(map(Path, request.sft_files)), request.time_range, validate, request.sft_window)
        timestamps = files.timestamps
        for name in request.statistics:
            timestamps.require_supported(name)
        ref_time = timestamps.middle_gps if request.ref_time is None else request.ref_time
        self.setup = Setup(timestamps, request.region, ref_time, files.windows)
        self.statistics = [
            self.choices.build(name, self.setup, self.bands[0], self.bands[-1]) for name in request.statistics
        ]
        self.is_hierarchical = any(isinstance(each, HierarchicalSearch) for each in self.statistics)
        injections = Injections(request.injections, timestamps, files.windows, ref_time) if request.injections else None
        self.data = SearchData.covering(files, self.statistics, self.bands, injections)
        self._lines = np.reshape(request.known_lines, (-1, 2))
        self._rung = lru_cache(2)(lambda first: Rung(self, self.bands[first]))

    @cached_property
    def rungs(self) -> list[range]:
        """The runs of bands that share a plan and a calibration."""
        groups = itertools.groupby(self.bands, lambda band: (rung_of(band), band.width_hz))
        ends = itertools.accumulate((len(list(group)) for _, group in groups), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    @cached_property
    def identity(self) -> dict[str, str]:
        """All that the tasks' results depend on."""
        options = asdict(self.request) | {"known_lines": digest_of(self._lines), "ref_time": self.setup.ref_time_gps}
        options["injections"] = self.data.injections and digest_of(self.data.injections.parameters)
        for name in ("sft_files", "time_range", "model", "device"):
            del options[name]
        named = {"--" + name.replace("_", "-"): str(np.array(value).tolist()) for name, value in options.items()}
        weights = [digest(network) for network in self.choices.weights(self.request.statistics)]
        return named | {"SFTs": self.data.files.digest, "weights": digest_of(*weights)}

    def scans(self, band_index: int) -> dict[str, Scan]:
        with self._lock:
            rung = self._rung(next(bands.start for bands in self.rungs if band_index in bands))
        return rung.scans()

    def rough_cpu_s(self, band: Band) -> float:
        passes = 1 if self.request.confidence is None else 2 if self.is_hierarchical else PASSES / 2
        return passes * sum(statistic.cpu_s(band) for statistic in self.statistics)

    def pieces(self, band_index: int) -> list[Task]:
        """Return the pieces into which a long band is cut, if any."""
        if len(self.statistics) > 1 or not (self.is_hierarchical or self.request.statistics == ["doublefft"]):
            return []
        cpu_s = self.statistics[0].cpu_s(self.bands[band_index])
        count = min(math.ceil(cpu_s / _PIECE_S), _MOST_PIECES)
        if self.is_hierarchical:  # which has no threads of its own, so a search of few bands needs more pieces
            count = max(count, min(_FEWEST_TASKS // len(self.bands), math.floor(cpu_s / _SHORTEST_PIECE_S)))
        return [Task("piece", band_index, count, piece) for piece in range(count)] if count > 1 else []

    def tasks(self) -> Iterator[Task]:
        """Yield each rung's calibration, then its bands in runs of about equal cost."""
        for rung in self.rungs:
            yield Task("tail", rung.start)
            size = int(np.clip(_TASK_S / self.rough_cpu_s(self.bands[rung[-1]]), 1, _MOST_BANDS))
            size = 1 if self.pieces(rung[-1]) else size
            for run in np.array_split(rung, math.ceil(len(rung) / size)):
                yield Task("bands", int(run[0]), len(run))

    def most_at_once(self) -> int:
        """How many tasks one process may hold. doublefft's bands are large, and it shares each among the threads."""
        timestamps = self.setup.timestamps
        if self.is_hierarchical:
            return self.choices.threads
        if "doublefft" not in self.request.statistics:
            return self.choices.threads + 1
        window = noise_window(self.statistics[0].needs(self.bands[-1]), timestamps.timebase_s)
        return min(self.choices.threads, 1 + _BINS_IN_HAND // (len(timestamps) * len(window)))

    def spent(self) -> float:
        """Return this process's CPU time since the last call."""
        with self._lock:
            before, self._counted_s = self._counted_s, cpu_seconds()
            return self._counted_s - before

    def _has_known_line(self, band: Band) -> bool:
        low, high = self.setup.sweep.reach(band)
        return bool(((self._lines[:, 0] <= high) & (self._lines[:, 1] >= low)).any())

    def _searched(self, scans: dict[str, Scan], raw: dict[str, Spectra], band: Band, found: NDArray | None) -> Arrays:
        if found is not None and found.ndim < 2:
            raise RuntimeError("a piece of it failed")
        outcomes = {name: scan.outcome(raw[name], band, found) for name, scan in scans.items()}
        status = gravest(
            *(each.status for each in outcomes.values()), *[Status.KNOWN_LINE] * self._has_known_line(band)
        )
        limit = {}
        if (confidence := self.request.confidence) is not None:
            ((name, outcome),) = outcomes.items()
            limit = upper_limit(scans[name], outcome._replace(status=status), confidence)._asdict()
        with_pvalues = {name: (each, scans[name].own_pvalues(each)) for name, each in outcomes.items()}
        return band_part(self.setup, with_pvalues, status, limit)

    def _failed(self, scans: dict[str, Scan], raw: dict[str, Spectra], band: Band) -> Arrays:
        _LOG.exception("The band at %.10g Hz is left unsearched. Please report this error.", band.low_hz)
        outcomes = {
            name: (BandOutcome(band, Status.FAILED, scan.scorer, raw[name]), np.empty(0))
            for name, scan in scans.items()
        }
        return band_part(self.setup, outcomes, Status.FAILED, NO_LIMIT._asdict() if self.request.confidence else {})

    def _band_parts(self, task: Task, found: NDArray | None) -> Iterator[Arrays]:
        scans, bands = self.scans(task.first), self.bands[task.first : task.first + task.count]
        readers = {name: self.data.read([scan.scorer.bins(band) for band in bands]) for name, scan in scans.items()}
        for band in bands:
            raw = {name: next(reader) for name, reader in readers.items()}
            try:
                part = self._searched(scans, raw, band, found)
            except InputError:
                raise
            except _NUMERICAL:  # one band's data must not cost the others their results
                part = self._failed(scans, raw, band)
            yield part

    def _bands(self, task: Task, found: NDArray | None) -> Arrays:
        parts = list(self._band_parts(task, found))
        for name, scan in self.scans(task.first).items():
            key = name + TOPLIST
            rows = toplist_rows(name, scan.scorer, np.concatenate([part[key] for part in parts]))
            for part in parts:
                part[key], rows = np.split(rows, [len(part[key])])
        return joined(parts, self.request.toplist_limit)

    def _piece(self, task: Task) -> Arrays:
        (scan,), band = self.scans(task.first).values(), self.bands[task.first]
        (raw,) = self.data.read([scan.scorer.bins(band)])
        try:
            return {"found": scan.piece(raw, band, slice(task.piece, None, task.count))}
        except InputError:
            raise
        except _NUMERICAL:
            _LOG.exception("A piece of the band at %.10g Hz failed.", band.low_hz)
            return {}

    def run(self, task: Task, given: Arrays, pool: Executor, progress: bool = False) -> Arrays:
        """Run a task. Only a tail's uses the pool."""
        done: Arrays = {}
        if task.kind == "tail":
            for name, scan in self.scans(task.first).items():
                tail = scan.scorer.tail(pool, progress)
                done |= {
                    name: np.stack([tail.score, tail.log_count]),
                    f"{name} identity": np.array(scan.scorer.identity),
                }
        elif task.kind == "piece":
            done = self._piece(task)
        elif task.kind == "bands":
            done = self._bands(task, given.get("found"))
        else:
            done = {"measured": measurements(given["candidates"], self.data, self.setup, self.bands)}
        return done | {"cpu_s": np.array(self.spent())}
