"""Getting a job's tasks done: from a checkpoint, on this process's threads, or on a cluster."""

import json
import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from cw_dnn.compute.cluster import Cluster, KeyFile, check_cluster, tls_security
from cw_dnn.compute.threads import CPUClock, single_threaded, thread_count
from cw_dnn.data.errors import InputError
from cw_dnn.io.cache import fingerprint
from cw_dnn.io.checkpoint import Arrays, Checkpoint, packed, unpacked

CALIBRATION = "calibration"  # the kind of task that uses the pool itself
_OPENING = threading.Lock()
_LOG = logging.getLogger(__name__)


class Task(NamedTuple):
    kind: str
    first: int
    count: int = 1  # type: ignore[assignment]
    piece: int = 0

    @property
    def name(self) -> str:
        return " ".join(map(str, self))


class Work(Protocol):
    """A search, or a benchmark's trials. A worker builds its own from the request, as `Work(request, False)`."""

    request: Any  # a msgspec.Struct

    @property
    def identity(self) -> dict[str, str]:
        """All that the tasks' results depend on."""

    @property
    def is_heavy(self) -> bool:
        """Whether a process should hold no more tasks than it has threads."""

    def run(self, task: Task, given: Arrays, pool: Executor, progress: bool = False) -> Arrays: ...


def checked_workers(
    threads: int | None, workers: int | None, scheduler: str | None, security: Any, *tls_files: KeyFile
) -> tuple[int, Any]:
    """Return the threads in each process, and the scheduler's keys."""
    check_cluster(workers, scheduler)
    if security is not None and any(tls_files):
        raise InputError("security and the TLS files both give the scheduler's keys. Give one or the other.")
    return thread_count(threads, workers or 1), security or tls_security(*tls_files)


def _signature(job: Work) -> str:
    return fingerprint(json.dumps(job.identity))


def open_checkpoint(path: Path, job: Work) -> Checkpoint:
    """Open or start the job's checkpoint, and tell the user of finished work that cannot be used."""
    checkpoint = Checkpoint(path, job.identity)
    if checkpoint.outdated:
        message = (
            "%s holds %d finished tasks from another version of cw_dnn, whose scores may differ. They are done again."
        )
        _LOG.warning(message, path, len(checkpoint.outdated))
    return checkpoint


@lru_cache(1)
def _open_on_worker(job_type: Any, request_type: type, request: bytes, signature: str) -> tuple[Work, CPUClock]:
    clock = CPUClock()
    job = job_type(msgspec.json.decode(request, type=request_type), False)
    if _signature(job) != signature:
        raise InputError(
            "`scheduler`: a worker sees other SFTs, weights or cw_dnn code than this command does. "
            "Give every machine the same files at the same paths, and the same installation."
        )
    return job, clock


def _run_on_worker(opening: tuple, task: tuple, given: bytes) -> bytes:
    single_threaded()
    with _OPENING:
        job, clock = _open_on_worker(*opening)
    with ThreadPoolExecutor(1, initializer=single_threaded) as pool:
        return packed(job.run(Task(*task), unpacked(given), pool) | {"cpu_s": np.array(clock.lap())})


@dataclass(eq=False)
class Runner:
    job: Work
    pool: Executor
    threads: int
    cluster: Cluster | None
    checkpoint: Checkpoint | None
    progress: bool
    clock: CPUClock = field(default_factory=CPUClock)
    cpu_s: float = 0.0  # of the tasks so far, wherever and whenever they ran

    def _run_here(self, task: Task, given: Arrays) -> tuple[Task, Arrays]:
        done = self.job.run(task, given, self.pool, self.progress) | {"cpu_s": np.array(self.clock.lap())}
        if self.checkpoint:
            self.checkpoint.put(task.name, packed(done))
        return task, done

    def _on_threads(self, work: list[tuple[Task, Arrays]]) -> Iterator[tuple[Task, Arrays]]:
        running: set[Future] = set()
        for task, given in work:
            if task.kind == CALIBRATION:  # its runs go to the pool, so it cannot wait there itself
                yield self._run_here(task, given)
                continue
            if len(running) >= self.threads + (not self.job.is_heavy):
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
            running.add(self.pool.submit(self._run_here, task, given))
        yield from (future.result() for future in as_completed(running))

    def _on_cluster(self, cluster: Cluster, work: list[tuple[Task, Arrays]]) -> Iterator[tuple[Task, Arrays]]:
        request = self.job.request
        opening = type(self.job), type(request), msgspec.json.encode(request), _signature(self.job)
        jobs = ((task, (opening, tuple(task), packed(given))) for task, given in work)
        for task, data in cluster.run(_run_on_worker, jobs):
            if self.checkpoint:
                self.checkpoint.put(task.name, data)
            yield task, unpacked(data)

    def _results(self, work: Iterable[tuple[Task, Arrays]]) -> Iterator[tuple[Task, Arrays]]:
        waiting = []
        for task, given in work:
            if self.checkpoint and task.name in self.checkpoint.names:
                yield task, unpacked(self.checkpoint.get(task.name))
            else:
                waiting.append((task, given))
        yield from self._on_cluster(self.cluster, waiting) if self.cluster else self._on_threads(waiting)

    def __call__(self, work: Iterable[tuple[Task, Arrays]]) -> Iterator[tuple[Task, Arrays]]:
        """Yield each task with its result, in any order."""
        for task, done in self._results(work):
            self.cpu_s += float(done.pop("cpu_s"))
            yield task, done
