"""Threads and devices."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from cw_dnn.data.errors import InputError

T = TypeVar("T")
MAX_THREADS = 1024


def thread_count(threads: int | None, processes: int = 1) -> int:
    """Check a user's choice; by default, share out the cores that this process may use."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(1, cores // processes)
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"`threads` is {threads}. Give a number from 1 to {MAX_THREADS}.")
    return threads


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Give each thread whole bands, and keep the libraries from starting threads of their own."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        with threadpool_limits(1, "blas"):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


@cache
def _limit_blas() -> None:
    threadpool_limits(1, "blas")


def single_threaded() -> None:
    """Do for good, on a worker's thread, what `thread_pool` does for its own."""
    torch.set_num_threads(1)
    _limit_blas()


class Latest:
    """Holds one large value, for threads that ask for the same key at about the same time."""

    def __init__(self) -> None:
        self._lock, self._key = threading.Lock(), object()
        self._value: Future = Future()

    def get(self, key: object, make: Callable[[], T]) -> T:
        """The first thread to ask makes the value, and the others wait for it."""
        with self._lock:
            if is_new := key != self._key:
                self._key, self._value = key, Future()
            value = self._value
        if is_new:
            try:
                value.set_result(make())
            except BaseException as error:
                value.set_exception(error)
        return value.result()


class CPUClock:
    """Counts the CPU time of this process and of the programs that it has run."""

    def __init__(self) -> None:
        self._lock, self._counted_s = threading.Lock(), 0.0
        self.lap()

    def lap(self) -> float:
        """Return the time since the last call."""
        with self._lock:
            spent, before = os.times(), self._counted_s
            self._counted_s = time.process_time() + spent.children_user + spent.children_system
            return self._counted_s - before


def find_device(name: str) -> torch.device:
    """Return a device that has the double precision that phases need."""
    try:
        torch.ones(1, dtype=torch.float64, device=name).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"`device`: torch cannot use '{name}' here ({reason}). Use `device=cpu`.") from error
    return torch.device(name)
