"""The whole follow-up, from a toplist and SFTs to a result."""

import logging
import math
import time
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from astropy.table import Table
from msgspec.structs import replace
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.compute.cluster import KeyFile, open_cluster
from cw_dnn.compute.threads import CPUClock, thread_pool
from cw_dnn.data.errors import InputError
from cw_dnn.data.first_search import FirstSearch
from cw_dnn.data.records import columns_of, records
from cw_dnn.data.region import BAND_HZ, Region, as_range
from cw_dnn.data.targets import Range
from cw_dnn.followup.hardware import named, read_injections
from cw_dnn.followup.job import Job, Request
from cw_dnn.followup.placing import Placed, place
from cw_dnn.followup.reasons import Reason, codes_of
from cw_dnn.followup.regions import picked_from
from cw_dnn.followup.result import FollowUpResult
from cw_dnn.followup.samples import with_sampled_errors
from cw_dnn.followup.tables import Grouped, candidate_table, group_table, joined
from cw_dnn.io.cache import digest_of
from cw_dnn.io.fits import Header
from cw_dnn.io.lal.given import SFTInput, as_files, named_files
from cw_dnn.io.toplists.toplist import Toplist, read_toplist
from cw_dnn.search.choices import Paths, as_paths
from cw_dnn.search.header import data_keys, range_keys, version_keys
from cw_dnn.search.request import data_options
from cw_dnn.search.runner import Runner, Task, checked_workers, open_checkpoint
from cw_dnn.search.tables import UNITS

MOST_POSTERIORS = 1000
_LESSER_SPAN = 0.7  # of the first search's, below which finding nothing does not show that a candidate is noise
_LOG = logging.getLogger(__name__)


def _as_stated(first: FirstSearch, coherence: float | None, mismatch: float | None, **given: Any) -> FirstSearch:
    """What a user says of the first search stands in place of what its file records."""
    if coherence is not None and not 60 <= coherence < math.inf:
        raise InputError(f"`coherence` is {coherence:g}. Give the length of the first search's segments, in seconds.")
    if mismatch is not None and not 0 <= mismatch <= 100:
        raise InputError(f"`mismatch` is {mismatch:g}. Give the greatest of the first search's bank, from 0 to 100.")
    ranges = {name: as_range(name, value) for name, value in given.items() if value is not None}
    Region.checked(ranges.get("alpha"), ranges.get("delta"), ranges.get("f1dot", 0.0))
    mismatch = first.mismatch if mismatch is None else mismatch
    stated = replace(first, coherence_s=coherence or first.coherence_s, mismatch=mismatch, ranges=first.ranges | ranges)
    return msgspec.convert(msgspec.to_builtins(stated, enc_hook=float), FirstSearch)  # as a worker will get it


def _has_lesser_data(job: Job) -> bool:
    """Warn of that, and ask for what the first search did not record."""
    first, timestamps = job.first, job.timestamps
    if not first.coherence_s:
        _LOG.warning(
            "`candidates` does not record how long its search's segments were, so every length is tried. Give "
            "`coherence` or `setup_file` for a faster follow-up."
        )
    if missing := [f"`{name}`" for name in ("alpha", "delta", "f1dot") if name not in first.ranges]:
        message = "`candidates` does not record the region searched, so the p-values allow for the widest. Give %s."
        _LOG.warning(message, ", ".join(missing))
    lacking = sorted(set(first.detectors) - set(timestamps.detectors))
    is_short = timestamps.span_s < _LESSER_SPAN * np.ptp(first.span_gps or (0, 0))
    if lacking or is_short:
        _LOG.warning(
            "`sft_files` lacks %s, which the first search had. So no row can be shown to be noise.",
            " and ".join(lacking) or "much of the time",
        )
    return bool(lacking or is_short)


def _all(runner: Runner, label: str, kind: str, given: list[dict[str, NDArray]]) -> list[dict[str, NDArray]]:
    work = [(Task(kind, index), each) for index, each in enumerate(given)]
    done = {task.first: each for task, each in tqdm(runner(work), label, len(work), disable=not runner.progress)}
    return [done[index] for index in range(len(work))]


def _sampled(runner: Runner, tasks: list[Placed], grouped: Grouped, count: int) -> tuple[Table, Table]:
    """Return the posterior samples and the spectrograms of the first groups that may be sources."""
    count = min(count, int(np.isin(grouped.group_reason, codes_of("signal", "unclear")).sum()))
    groups, task = records(**columns_of(grouped.groups[:count]), group=np.arange(1, count + 1)), grouped.task[:count]
    given = [tasks[index].given | {"sources": groups[task == index]} for index in np.unique(task)]
    done, tables = _all(runner, "posteriors", f"samples of {count}", given), []
    for name in ("samples", "tracks"):
        rows = np.concatenate([each[name] for each in done if name in each] or [records(group=np.empty(0, int))])
        rows = rows[np.argsort(rows["group"], kind="stable")]
        tables.append(Table(rows, units={column: UNITS.get(column) for column in columns_of(rows)}))
    return tables[0], tables[1]


def _header(job: Job, tasks: list[Placed]) -> Header:
    first, request = job.first, job.request
    header: Header = {
        **data_keys(job.files, job.ref_time_gps),
        "FALSE ALARM": request.false_alarm,
        "EFFORT": request.effort,
        "WEIGHTS": job.identity["weights"],
        "FIRST SEARCH": first.program,
        "FIRST BAND": np.ptp(first.ranges.get("freq", (0.0, BAND_HZ))).item(),
    }
    if first.coherence_s:
        header["FIRST COHERENCE"] = first.coherence_s
    if request.injections:
        header["INJECTIONS"] = job.identity["injections"]
    hulls = np.concatenate([task.given["hull"] for task in tasks])
    hull = {name: (float(ends.min()), float(ends.max())) for name, ends in columns_of(hulls).items()}
    return header | range_keys(picked_from(first, hull).ranges()) | version_keys()


def _followed(runner: Runner, job: Job, toplist: Toplist, hardware: Paths, posteriors: int) -> FollowUpResult:
    injections = read_injections(as_paths(hardware), job.timestamps.middle_gps)
    tasks, reason = place(job, toplist)
    if not tasks:
        cause = list(Reason)[reason[0]].partition(": ")[2]
        raise InputError(f"`candidates`: no row can be followed up. In the first, {cause}.")
    is_lesser = _has_lesser_data(job)
    done = _all(runner, "following up", "rows", [task.given for task in tasks])
    if (empty := next((each["groups"][:0] for each in done if "groups" in each), None)) is None:
        cause = list(Reason)[done[0]["reason"][0]].partition(": ")[2]
        raise InputError(f"`candidates`: no row could be followed up. At {tasks[0].given['band'][0]:.2f} Hz, {cause}.")
    for each in done if is_lesser else ():
        each["reason"] = np.where(each["reason"] == Reason.NOISE.code, Reason.LESSER_DATA.code, each["reason"])
    grouped = joined(tasks, done, reason, empty)
    samples = _sampled(runner, tasks, grouped, posteriors)
    with_sampled_errors(grouped.groups, samples[0].as_array())
    injection = named(grouped.groups, injections, job.timestamps.middle_gps - job.ref_time_gps)
    groups = group_table(grouped, job.timestamps.detectors, injection)
    return FollowUpResult(_header(job, tasks), candidate_table(toplist.table, grouped, groups), groups, *samples)


def follow_up(
    sft_files: SFTInput,
    candidates: str | PathLike[str] | Table,
    *,
    ref_time: float | None = None,
    setup_file: str | PathLike[str] | None = None,
    coherence: float | None = None,
    mismatch: float | None = None,
    freq: float | Range | None = None,
    alpha: float | Range | None = None,
    delta: float | Range | None = None,
    f1dot: float | Range | None = None,
    f2dot: float | Range | None = None,
    hardware_injections: Paths = (),
    posteriors: int = 10,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    security: Any = None,
    tls_ca_file: KeyFile = None,
    tls_cert: KeyFile = None,
    tls_key: KeyFile = None,
    ckpt_output_file: str | PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> FollowUpResult:
    """Give each candidate of another search a verdict. The arguments are `cwdnn_FollowUp`'s options.

    `data_options` lists the others. Raises `InputError`, with the cause and the cure, for what cannot be used.
    """
    started, clock = time.perf_counter(), CPUClock()
    threads, security = checked_workers(threads, workers, scheduler, security, tls_ca_file, tls_cert, tls_key)
    if not 0 <= posteriors <= MOST_POSTERIORS:
        raise InputError(f"`posteriors` is {posteriors}. Give a number from 0 to {MOST_POSTERIORS}.")
    is_named = isinstance(candidates, str | PathLike)
    table = Path(candidates).expanduser() if isinstance(candidates, str | PathLike) else Table(candidates)
    toplist = read_toplist(table, ref_time, Path(setup_file).expanduser() if setup_file else None)
    first = _as_stated(
        toplist.first, coherence, mismatch, freq=freq, alpha=alpha, delta=delta, f1dot=f1dot, f2dot=f2dot
    )
    with as_files(sft_files) as (files, label):
        paths = [str(path.absolute()) for path in named_files(files)]
        rows = digest_of(toplist.sources, toplist.ref_time_gps, toplist.loudness, toplist.unmodelled)
        job = Job(Request(paths, first, rows, **data_options(**options)))
        checkpoint = open_checkpoint(Path(ckpt_output_file), job) if ckpt_output_file else None
        with open_cluster(workers, scheduler, threads, security) as cluster, thread_pool(threads) as pool:
            runner = Runner(job, pool, threads, cluster, checkpoint, progress, clock)
            result = _followed(runner, job, toplist, hardware_injections, posteriors)
    result.header.update({"SFTFILES": label, "CANDIDATES": fspath(candidates) if is_named else "a table"})
    result.header.update({"CPU TOTAL": runner.cpu_s + clock.lap(), "WALL TOTAL": time.perf_counter() - started})
    return result
