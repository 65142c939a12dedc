"""A search as tasks that any thread or worker can run, in any order."""

import itertools
import logging
import math
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec
import numpy as np

from cw_dnn.band.limits import NO_LIMIT, PASSES, upper_limit
from cw_dnn.band.setup import Setup
from cw_dnn.band.statistic import Options, Outcome, Scan
from cw_dnn.band.status import Status, gravest
from cw_dnn.compute.threads import find_device
from cw_dnn.data.errors import InputError
from cw_dnn.data.records import DOPPLER
from cw_dnn.data.region import Band
from cw_dnn.data.series import Spectra
from cw_dnn.io.cache import digest_of
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.lal.injections import Injections
from cw_dnn.io.lal.sfts import SFTFiles
from cw_dnn.registry import load_networks, statistics
from cw_dnn.search.choices import Choices
from cw_dnn.search.data import SearchData
from cw_dnn.search.measure import measurements
from cw_dnn.search.parts import joined
from cw_dnn.search.request import Request
from cw_dnn.search.runner import CALIBRATION, Task
from cw_dnn.search.tables import band_part

_TASK_S, _MOST_BANDS = 3.0, 50  # a task's rough CPU time: long beside its reading, and little to lose
_PIECE_S, _MOST_PIECES = 60.0, 4096
_FEWEST_TASKS, _SHORTEST_PIECE_S = 16, 1.3
NUMERICAL = ArithmeticError, LookupError, RuntimeError, ValueError
_LOG = logging.getLogger(__name__)


class Block:
    """The statistics made ready for one frequency block, by the first thread that asks."""

    def __init__(self, job: "Job", band: Band) -> None:
        self._job, self._band, self._lock = job, band, threading.Lock()
        self._scans: dict[str, Scan] = {}

    def scans(self) -> dict[str, Scan]:
        with self._lock:
            if not self._scans:
                weight = self._job.data.weights(self._band.block)
                self._scans = {each.name: each.scan(self._band, weight) for each in self._job.statistics}
            return self._scans


class Job:
    """Building one refuses a request that cannot be searched. Threads may share one.

    A task's kind is calibration, piece, bands or measure. The piece is one of `count` of the band `first`.
    """

    def __init__(self, request: Request, validate: bool = True) -> None:
        self.request, self._lock = request, threading.Lock()
        options = Options(
            device=find_device(request.device),
            effort=request.effort,
            max_coherence_s=request.max_coherence or math.inf,
            toplist_limit=request.toplist_limit,
            mismatch=request.semi_max_mismatch,
        )
        self.choices = Choices(load_networks(request.model, request.statistics), options)
        files = SFTFiles.index(list(map(Path, request.sft_files)), request.time_range, validate, request.sft_window)
        timestamps = files.timestamps
        for name in request.statistics:
            timestamps.require_supported(name, statistics()[name].spans_s)
        model, self.bands = request.model_for(timestamps)
        self.setup = Setup(model, files.windows)
        self.statistics = [self.choices.build(name, self.setup) for name in request.statistics]
        ref_time = self.setup.ref_time_gps
        injections = Injections(request.injections, timestamps, files.windows, ref_time) if request.injections else None
        self.data = SearchData.covering(files, self.statistics, self.bands, injections)
        self._lines = np.reshape(request.known_lines, (-1, 2))
        self._block = lru_cache(2)(lambda first: Block(self, self.bands[first]))

    @cached_property
    def blocks(self) -> list[range]:
        """The runs of bands that share their stages and calibration."""
        groups = itertools.groupby(self.bands, lambda band: (band.block, band.width_hz))
        ends = itertools.accumulate((len(list(group)) for _, group in groups), initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    @cached_property
    def is_heavy(self) -> bool:
        return any(statistic.has_parts(self.bands[-1]) for statistic in self.statistics)

    @cached_property
    def identity(self) -> dict[str, str]:
        """All that the tasks' results depend on."""
        options = msgspec.structs.asdict(self.request) | {
            "known_lines": digest_of(self._lines),
            "ref_time": self.setup.ref_time_gps,
            "par_file": self.setup.model.identity,
            **dict(zip(DOPPLER[1:], self.setup.region.limits, strict=True)),
        }
        options["injections"] = self.data.injections and digest_of(self.data.injections.parameters)
        for name in ("sft_files", "time_range", "model", "device", "distance"):
            del options[name]
        named = {name: str(np.array(value).tolist()) for name, value in options.items()}
        weights = [network.digest for network in self.choices.weights(self.request.statistics)]
        return named | {"SFTs": self.data.files.digest, "weights": digest_of(*weights)}

    def scans(self, band_index: int) -> dict[str, Scan]:
        with self._lock:
            block = self._block(next(bands.start for bands in self.blocks if band_index in bands))
        return block.scans()

    def rough_cpu_s(self, band: Band) -> float:
        passes = 1 if self.request.confidence is None else 2 if self.is_heavy else PASSES / 2
        return passes * sum(statistic.cpu_s(band) for statistic in self.statistics)

    def pieces(self, band_index: int) -> list[Task]:
        """Return the pieces into which a long band is cut, if any. A search of few bands needs more of them."""
        (statistic, *others), band = self.statistics, self.bands[band_index]
        if others or not statistic.has_parts(band):
            return []
        cpu_s = statistic.cpu_s(band)
        count = min(math.ceil(cpu_s / _PIECE_S), _MOST_PIECES)
        count = max(count, min(_FEWEST_TASKS // len(self.bands), math.floor(cpu_s / _SHORTEST_PIECE_S)))
        return [Task("piece", band_index, count, piece) for piece in range(count)] if count > 1 else []

    def tasks(self) -> Iterator[Task]:
        """Yield each block's calibration, then its bands in runs of about equal cost."""
        for block in self.blocks:
            yield Task(CALIBRATION, block.start)
            size = int(np.clip(_TASK_S / self.rough_cpu_s(self.bands[block[-1]]), 1, _MOST_BANDS))
            size = 1 if self.pieces(block[-1]) else size
            for run in np.array_split(block, math.ceil(len(block) / size)):
                yield Task("bands", int(run[0]), len(run))

    def _has_known_line(self, band: Band) -> bool:
        low, high = self.setup.sweep.reach(band)
        return bool(((self._lines[:, 0] <= high) & (self._lines[:, 1] >= low)).any())

    def _searched(self, scans: dict[str, Scan], raw: dict[str, Spectra], band: Band, given: Arrays) -> Arrays:
        if "failed" in given:
            raise RuntimeError("a piece of it failed")
        outcomes = {scan: scan.search(raw[name], band, given.get("found")) for name, scan in scans.items()}
        known_line = Status.KNOWN_LINE if self._has_known_line(band) else Status.OK
        status, limit = gravest(known_line, *(each.status for each in outcomes.values())), {}
        if (confidence := self.request.confidence) is not None:
            ((scan, outcome),) = outcomes.items()
            limit = upper_limit(scan, outcome._replace(status=status), confidence)._asdict()
        return band_part(outcomes, status, limit)

    def _band_parts(self, task: Task, given: Arrays) -> Iterator[Arrays]:
        scans, bands = self.scans(task.first), self.bands[task.first : task.first + task.count]
        readers = {name: self.data.read([scan.bins(band) for band in bands]) for name, scan in scans.items()}
        for band in bands:
            raw = {name: next(reader) for name, reader in readers.items()}
            try:
                yield self._searched(scans, raw, band, given)
            except InputError:
                raise
            except NUMERICAL:  # one band's data must not cost the others their results
                _LOG.exception("The band at %.10g Hz is left unsearched. Please report this error.", band.low_hz)
                outcomes = dict.fromkeys(scans.values(), Outcome.unsearched(band, Status.FAILED))
                yield band_part(outcomes, Status.FAILED, NO_LIMIT._asdict() if self.request.confidence else {})

    def _piece(self, task: Task) -> Arrays:
        (scan,), band = self.scans(task.first).values(), self.bands[task.first]
        (raw,) = self.data.read([scan.bins(band)])
        try:
            return {"found": scan.piece(raw, band, slice(task.piece, None, task.count))}
        except InputError:
            raise
        except NUMERICAL:
            _LOG.exception("A piece of the band at %.10g Hz failed.", band.low_hz)
            return {}

    def _calibration(self, task: Task, pool: Executor, progress: bool) -> Arrays:
        done: Arrays = {}
        for name, scan in pool.submit(self.scans, task.first).result().items():
            noise = scan.noise(pool, progress)["score"]
            done |= {name: np.stack([noise.score, noise.log_count]), f"{name} identity": np.array(scan.identity)}
        return done

    def run(self, task: Task, given: Arrays, pool: Executor, progress: bool = False) -> Arrays:
        if task.kind == CALIBRATION:
            return self._calibration(task, pool, progress)
        if task.kind == "piece":
            return self._piece(task)
        if task.kind == "bands":
            return joined(list(self._band_parts(task, given)), self.request.toplist_limit)
        return {"measured": measurements(given["candidates"], self.data, self.setup, self.bands)}
