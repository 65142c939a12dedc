"""Threads and devices."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from cw_dnn.core.errors import InputError

MAX_THREADS = 1024


def thread_count(threads: int | None) -> int:
    """Check a user's choice; by default, count the cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"--threads is {threads}. Give a number from 1 to {MAX_THREADS}.")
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


def cpu_seconds() -> float:
    """Return the CPU time of this process and of the programs that it has run."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def find_device(name: str) -> torch.device:
    """Return a device that has the double precision that phases need."""
    try:
        torch.ones(1, dtype=torch.float64, device=name).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"--device: torch cannot use '{name}' here ({reason}). Use --device=cpu.") from error
    return torch.device(name)
