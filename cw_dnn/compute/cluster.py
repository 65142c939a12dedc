"""Running tasks on Dask's workers."""

import gc
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from cw_dnn.data.errors import InputError

T = TypeVar("T")
KeyFile = str | PathLike[str] | None
MAX_WORKERS = 1024
_CONNECT_S = 15
_LOOPBACK = "127.0.0.1"
_QUIET = {  # Dask's watch over itself otherwise takes a few percent of a core in each process
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


def check_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise InputError("`workers` starts a cluster, and `scheduler` joins one. Give one of them.")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"`workers` is {workers}. Give a number from 1 to {MAX_WORKERS}.")


def tls_security(ca_file: KeyFile, cert: KeyFile, key: KeyFile) -> Any:
    """Return Dask's `Security` for a client with these PEM files, or None if there are none."""
    files = {"`tls_ca_file`": ca_file, "`tls_cert`": cert, "`tls_key`": key}
    if not any(files.values()):
        return None
    if not (ca_file and cert):
        raise InputError("`tls_ca_file` and `tls_cert` go together. Give both, and `tls_key` if the key is apart.")
    for option, path in files.items():
        if path and not Path(path).is_file():
            raise InputError(f"{option}: {path} is not a file. Check the path.")
    from distributed import Security

    security = Security(
        require_encryption=True,
        tls_ca_file=fspath(ca_file),
        tls_client_cert=fspath(cert),
        tls_client_key=fspath(key) if key else None,
    )
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(
            f"`tls_ca_file`, `tls_cert` and `tls_key` cannot be used ({error}). Give readable PEM files, with the key "
            "that belongs to the certificate."
        ) from error
    return security


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str | None]:
    """Return bad input as a message, since a worker would log the exception with its traceback."""
    try:
        return function(*arguments), None
    except InputError as error:
        return None, str(error)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client

    def run(self, function: Callable[..., Any], jobs: Iterable[tuple[T, tuple]]) -> Iterator[tuple[T, Any]]:
        """Yield each job's label with its result, as they finish. Those of a worker that dies are run again.

        Jobs start in order, and few wait, so a worker meets each block once and results do not pile up on it.
        """
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            for label, (result, refusal) in self._finished(function, jobs):
                if refusal is not None:
                    raise InputError(refusal)
                yield label, result
        except KilledWorker as error:
            raise InputError(
                "Several workers died on one task, most likely for lack of memory. Give them more, or use fewer "
                "of them."
            ) from error
        except (OSError, CancelledError, ClosedClientError) as error:
            raise InputError(f"The Dask cluster failed ({error}). Check it, and run the same command.") from error

    def _finished(self, function: Callable[..., Any], jobs: Iterable[tuple[T, tuple]]) -> Iterator[tuple[T, Any]]:
        from distributed import as_completed

        waiting = enumerate(jobs)
        running = as_completed(loop=self.client.loop)
        labels: dict[str, T] = {}
        while True:
            room = 2 * max(sum(self.client.nthreads().values()), 1) - len(labels)
            for index, (label, arguments) in itertools.islice(waiting, max(room, 0)):
                future = self.client.submit(_attempt, function, *arguments, pure=False, priority=-index)
                labels[future.key] = label
                running.add(future)
            if not labels:
                return
            for future in running.next_batch():
                yield labels.pop(future.key), future.result()


@contextmanager
def open_cluster(
    workers: int | None, scheduler: str | None, threads: int, security: Any = None
) -> Iterator[Cluster | None]:
    """Start that many workers with `threads` each, or join a scheduler, or with neither yield None.

    `security` holds the scheduler's TLS keys. By default they come from Dask's own configuration.
    """
    if security is not None and scheduler is None:
        raise InputError("TLS keys are for `scheduler`, and `workers` makes its own. Leave them out.")
    if workers is None and scheduler is None:
        yield None
        return
    import dask
    from distributed import Client, LocalCluster
    from distributed.utils import silence_logging_cmgr

    gc.collect()  # a client that failed to connect deadlocks Dask if it is collected while another starts
    with ExitStack() as stack:
        if workers is not None:
            stack.enter_context(dask.config.set(_QUIET))
            # A worker runs whatever it is sent, so even on loopback it wants this run's own TLS key.
            local = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads,
                host=_LOOPBACK,
                security=True,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0", "dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            client = Client(stack.enter_context(local), set_as_default=False)
        else:
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # it logs a lost scheduler with tracebacks
            try:
                client = Client(scheduler, timeout=_CONNECT_S, security=security, set_as_default=False)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise InputError(
                    f"`scheduler`: nothing answers at '{scheduler}' ({error}). Give the address that 'dask "
                    "scheduler' prints. A tls:// address, and no other, takes `tls_ca_file`, `tls_cert` and `tls_key`."
                ) from error
        yield Cluster(stack.enter_context(client))
