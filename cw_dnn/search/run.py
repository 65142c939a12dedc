"""The whole search, from a file pattern to a result."""

import time
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.calibration.tail import Tail
from cw_dnn.core.cluster import KeyFile, check_cluster, open_cluster, tls_security
from cw_dnn.core.compute import thread_count, thread_pool
from cw_dnn.core.errors import InputError
from cw_dnn.core.lists import read_lines
from cw_dnn.core.region import Range, Region, as_range, split_bands
from cw_dnn.lalio.patterns import find_files
from cw_dnn.lalio.source_files import source_items
from cw_dnn.lalio.windows import parse_window
from cw_dnn.networks.weights import find_weights
from cw_dnn.search.choose import Paths, as_paths, chosen_names
from cw_dnn.search.cost import announce_cost
from cw_dnn.search.header import describe
from cw_dnn.search.job import Job, Task
from cw_dnn.search.parts import TOPLIST, joined, records
from cw_dnn.search.request import Request
from cw_dnn.search.runner import Runner, open_checkpoint
from cw_dnn.search.status import Status
from cw_dnn.search.tables import as_result
from cw_dnn.search.tracks import track_table
from cw_dnn.store.checkpoint import Arrays
from cw_dnn.store.results import Header, SearchResult

_MEASURED_BANDS = 20  # in one task
_LOOSE_PARTS = 20


def make_request(
    sft_files: str | PathLike[str],
    freq: float | Range,
    *,
    f1dot: float | Range = (-1e-10, 0.0),
    alpha: float | Range | None = None,
    delta: float | Range | None = None,
    ref_time: float | None = None,
    time_range: Range | None = None,
    sft_window: str | None = None,
    statistics: str | Sequence[str] | None = None,
    false_alarm: float = 0.01,
    toplist_limit: int = 1000,
    effort: float = 1.0,
    max_coherence: float | None = None,
    model: Paths = (),
    semi_max_mismatch: float | None = None,
    known_lines: Paths = (),
    injections: Paths = (),
    confidence: float | None = None,
    device: str = "cpu",
) -> Request:
    bands, region = split_bands(freq), Region.checked(alpha, delta, f1dot)
    return Request(
        freq=(bands[0].low_hz, bands[-1].high_hz),
        alpha=region.alpha_rad,
        delta=region.delta_rad,
        f1dot=region.f1dot_hz_s,
        ref_time=None if ref_time is None else float(ref_time),
        time_range=None if time_range is None else as_range("time-range", time_range),
        sft_window=None if sft_window is None else str(parse_window(sft_window)),
        statistics=chosen_names(statistics, model),
        false_alarm=float(false_alarm),
        toplist_limit=int(toplist_limit),
        effort=float(effort),
        max_coherence=None if max_coherence is None else float(max_coherence),
        model=[str(find_weights(Path(path)).absolute()) for path in as_paths(model)],
        semi_max_mismatch=semi_max_mismatch,
        known_lines=[row for path in as_paths(known_lines) for row in read_lines(Path(path), "--known-lines").tolist()],
        injections=source_items(as_paths(injections)),
        confidence=confidence,
        device=str(device),
        sft_files=[str(path.absolute()) for path in find_files(fspath(sft_files))],
    )


def _search_pieces(runner: Runner) -> dict[int, Arrays]:
    """Return, for each band that is cut up, what its pieces found. If any failed, that has no columns."""
    job = runner.job
    found: dict[int, dict[int, NDArray | None]] = defaultdict(dict)
    pieces: list[tuple[Task, Arrays]] = [(task, {}) for index in range(len(job.bands)) for task in job.pieces(index)]
    for task, done in tqdm(runner(pieces), "pieces of bands", len(pieces), disable=not (runner.progress and pieces)):
        found[task.first][task.piece] = done.get("found")
    whole = {}
    for index, by_piece in found.items():
        rows = [each for _, each in sorted(by_piece.items()) if each is not None]
        whole[index] = {"found": np.concatenate(rows) if len(rows) == len(by_piece) else np.empty(0)}
    return whole


def _search_bands(runner: Runner) -> tuple[Arrays, dict[int, Arrays]]:
    """Return the joined parts, and each rung's calibration by its first band."""
    job, found, parts, tails = runner.job, _search_pieces(runner), [], {}
    work = ((task, found.get(task.first, {}) if task.kind == "bands" else {}) for task in job.tasks())
    with tqdm(desc="searching", total=len(job.bands), unit="band", disable=not runner.progress) as bar:
        for task, done in runner(work):
            if task.kind == "tail":
                tails[task.first] = done
                continue
            parts.append(done)
            if len(parts) > _LOOSE_PARTS:
                parts = [joined(parts, job.request.toplist_limit)]
            bar.update(task.count)
    return joined(parts, job.request.toplist_limit), tails


def _fill_pvalues(job: Job, whole: Arrays, tails: dict[int, Arrays]) -> None:
    """Give the rung's p-value to every score that has none of its own."""
    for rung in job.rungs:
        low, high = job.bands[rung.start].low_hz, job.bands[rung[-1]].low_hz
        for name in job.request.statistics:
            places = [(whole["BANDS"], f"{name}_pvalue"), (whole[name + TOPLIST], "pvalue")]
            for rows, column in places + ([(whole["EDGES"], "pvalue")] if name == "cascade" else []):
                chosen = np.isnan(rows[column]) & (low <= rows["freq_min"]) & (rows["freq_min"] <= high)
                rows[column][chosen] = Tail(*tails[rung.start][name]).pvalue(rows[name][chosen])


def _columns(rows: NDArray) -> dict[str, NDArray]:
    return {name: rows[name] for name in rows.dtype.names or () if name != "freq_min"}


def _measured(runner: Runner, candidates: NDArray, table: int) -> dict[str, NDArray]:
    """Return LALSuite's columns for the rows of a table, whose number keeps its tasks apart from another's."""
    batch = np.unique(candidates["freq_min"], return_inverse=True)[1] // _MEASURED_BANDS
    batches = range(batch.max(initial=0) + 1)
    work = [(Task("measure", i, piece=table), {"candidates": candidates[batch == i]}) for i in batches]
    done = {task.first: each["measured"] for task, each in runner(work)}
    measured = np.empty(len(candidates), done[0].dtype)
    for index, rows in done.items():
        measured[batch == index] = rows
    return _columns(measured)


def _finished(runner: Runner) -> tuple[Header, Arrays]:
    job, (whole, tails) = runner.job, _search_bands(runner)
    if (whole["BANDS"]["status"] == Status.BAD_SFTS).all():
        raise InputError(
            "--sft-files: half or more of the SFTs hold NaN or zeros at these frequencies. "
            "Check how they were made, or select only the good ones."
        )
    _fill_pvalues(job, whole, tails)
    header, names = describe(job), job.request.statistics
    whole["TRACKS"] = track_table(whole[names[0] + TOPLIST], names[0], job.data, job.setup)
    thresholds = {"freq_min": np.array([job.bands[rung.start].low_hz for rung in job.rungs])}
    for name in names:
        toplist = whole[name + TOPLIST]
        more = _measured(runner, toplist, 0) if name == "cascade" else {}
        whole[name + TOPLIST] = records(**_columns(toplist), **more)
        header[name.upper()] = " ".join(sorted({str(tail[f"{name} identity"]) for tail in tails.values()}))
        thresholds[name] = np.array(
            [Tail(*tails[rung.start][name]).threshold(job.request.false_alarm) for rung in job.rungs]
        )
    loud = whole["UNEXPLAINED"]
    whole["UNEXPLAINED"] = records(freq_min=loud["freq_min"], **_columns(loud), **_measured(runner, loud, 1))
    whole["THRESHOLDS"] = records(**thresholds)
    return header | {"CPU TOTAL": runner.cpu_s + job.spent()}, whole


def search(
    sft_files: str | PathLike[str],
    freq: float | Range,
    *,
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
) -> SearchResult:
    """Score SFTs in 50 mHz bands. The arguments are `cwdnn_Search`'s options; a range is (low, high).

    `make_request` lists the other options. With `confidence`, each band also gets an upper limit.
    `security` is a `distributed.Security`, such as a cluster's own, in place of the three TLS files.
    Raises `InputError`, with the cause and the cure, for files or values that cannot be used.
    """
    started = time.perf_counter()
    check_cluster(workers, scheduler)
    if security is not None and (tls_ca_file or tls_cert or tls_key):
        raise InputError("security and the TLS files both give the scheduler's keys. Give one or the other.")
    security = security or tls_security(tls_ca_file, tls_cert, tls_key)
    threads = thread_count(threads, workers or 1)
    job = Job(make_request(sft_files, freq, **options), threads)
    checkpoint = open_checkpoint(Path(ckpt_output_file), job) if ckpt_output_file else None
    announce_cost(job)
    with open_cluster(workers, scheduler, threads, security) as cluster, thread_pool(threads) as pool:
        header, whole = _finished(Runner(job, pool, cluster, checkpoint, progress))
    return as_result(header | {"SFTFILES": fspath(sft_files), "WALL TOTAL": time.perf_counter() - started}, whole)
