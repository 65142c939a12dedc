"""Getting a job's tasks done: from a checkpoint, on this process's threads, or on a cluster."""

import json
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cw_dnn.core.cluster import Cluster
from cw_dnn.core.compute import single_threaded
from cw_dnn.core.errors import InputError
from cw_dnn.search.job import Job, Task
from cw_dnn.search.request import Request
from cw_dnn.store.cache import fingerprint
from cw_dnn.store.checkpoint import Arrays, Checkpoint, packed, unpacked

_OPENING = threading.Lock()


def _signature(job: Job) -> str:
    return fingerprint(json.dumps(job.identity))


def open_checkpoint(path: Path, job: Job) -> Checkpoint:
    """Open or start the job's checkpoint, and tell the user of finished work that cannot be used."""
    checkpoint = Checkpoint(path, job.identity)
    if checkpoint.outdated:
        print(
            f"{path} holds {len(checkpoint.outdated)} finished tasks from another version of cw_dnn, whose scores "
            "may differ. They are done again.",
            file=sys.stderr,
            flush=True,
        )
    return checkpoint


@lru_cache(1)
def _open_on_worker(request: str, signature: str) -> Job:
    from distributed import get_worker

    job = Job(Request.from_json(request), get_worker().state.nthreads, validate=False)
    if _signature(job) != signature:
        raise InputError(
            "--scheduler: a worker sees other SFTs, weights or cw_dnn code than this command does. "
            "Give every machine the same files at the same paths, and the same installation."
        )
    return job


def _run_on_worker(request: str, signature: str, task: tuple, given: bytes) -> bytes:
    single_threaded()
    with _OPENING:
        job = _open_on_worker(request, signature)
    with ThreadPoolExecutor(1, initializer=single_threaded) as pool:
        return packed(job.run(Task(*task), unpacked(given), pool))


@dataclass(eq=False)
class Runner:
    job: Job
    pool: Executor
    cluster: Cluster | None
    checkpoint: Checkpoint | None
    progress: bool
    cpu_s: float = 0.0  # of the tasks so far, wherever and whenever they ran

    def _run_here(self, task: Task, given: Arrays) -> tuple[Task, Arrays]:
        done = self.job.run(task, given, self.pool, self.progress)
        if self.checkpoint:
            self.checkpoint.put(task.name, packed(done))
        return task, done

    def _on_threads(self, work: list[tuple[Task, Arrays]]) -> Iterator[tuple[Task, Arrays]]:
        running: set[Future] = set()
        for task, given in work:
            if task.kind == "tail":  # its trials go to the pool, so it cannot wait there itself
                self.pool.submit(self.job.scans, task.first).result()
                yield self._run_here(task, given)
                continue
            if len(running) >= self.job.most_at_once():
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
            running.add(self.pool.submit(self._run_here, task, given))
        yield from (future.result() for future in as_completed(running))

    def _on_cluster(self, cluster: Cluster, work: list[tuple[Task, Arrays]]) -> Iterator[tuple[Task, Arrays]]:
        shared = self.job.request.to_json(), _signature(self.job)
        jobs = ((task, (*shared, tuple(task), packed(given))) for task, given in work)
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
