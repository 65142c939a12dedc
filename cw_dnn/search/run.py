"""The whole search, from a file pattern to a result."""

import time
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cw_dnn.band.status import Status
from cw_dnn.calibration.distribution import NoiseDistribution
from cw_dnn.compute.cluster import KeyFile, open_cluster
from cw_dnn.compute.threads import CPUClock, thread_pool
from cw_dnn.data.errors import InputError
from cw_dnn.data.records import columns_of, records
from cw_dnn.data.region import as_range, split_bands
from cw_dnn.data.targets import Range
from cw_dnn.io.checkpoint import Arrays
from cw_dnn.io.fits import Header
from cw_dnn.io.lal.given import SFTInput, as_files, named_files
from cw_dnn.search.choices import Paths, chosen_names
from cw_dnn.search.cost import announce_cost
from cw_dnn.search.header import header_of
from cw_dnn.search.job import Job
from cw_dnn.search.parts import EDGES, TOPLIST, joined
from cw_dnn.search.request import Request, data_options
from cw_dnn.search.result import SearchResult
from cw_dnn.search.runner import CALIBRATION, Runner, Task, checked_workers, open_checkpoint
from cw_dnn.search.tables import as_result
from cw_dnn.search.tracks import SHOWN, track_table

_MEASURED_BANDS = 20  # in one task
_LOOSE_PARTS = 20


def _range(name: str, value: float | Range | None) -> Range | None:
    return None if value is None else as_range(name, value)


def _number(value: float | None) -> float | None:
    return None if value is None else float(value)


def make_request(
    sft_files: SFTInput,
    freq: float | Range | None = None,
    *,
    f1dot: float | Range | None = None,
    f2dot: float | Range | None = None,
    age: float | None = None,
    braking_index: float | Range | None = None,
    par_file: str | PathLike[str] | None = None,
    narrow_band: float | None = None,
    orbitasini: float | Range | None = None,
    orbitPeriod: float | Range | None = None,
    orbitTasc: float | Range | None = None,
    orbitEcc: float | None = None,
    orbitArgp: float | None = None,
    transient_start: float | Range | None = None,
    transient_duration: float | Range | None = None,
    transient_window: str | None = None,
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
    distance: float = 1.0,
    device: str = "cpu",
) -> Request:
    bands = None if freq is None else split_bands(freq)
    return Request(
        freq=(bands[0].low_hz, bands[-1].high_hz) if bands else None,
        alpha=_range("alpha", alpha),
        delta=_range("delta", delta),
        f1dot=_range("f1dot", f1dot),
        f2dot=_range("f2dot", f2dot),
        age=_number(age),
        braking_index=_range("braking_index", braking_index),
        par_file=None if par_file is None else str(Path(par_file).expanduser().absolute()),
        narrow_band=_number(narrow_band),
        orbitasini=_range("orbitasini", orbitasini),
        orbitPeriod=_range("orbitPeriod", orbitPeriod),
        orbitTasc=_range("orbitTasc", orbitTasc),
        orbitEcc=_number(orbitEcc),
        orbitArgp=_number(orbitArgp),
        transient_start=_range("transient_start", transient_start),
        transient_duration=_range("transient_duration", transient_duration),
        transient_window=transient_window and transient_window.strip().lower(),
        ref_time=_number(ref_time),
        statistics=chosen_names(statistics, model),
        toplist_limit=int(toplist_limit),
        max_coherence=_number(max_coherence),
        semi_max_mismatch=_number(semi_max_mismatch),
        confidence=_number(confidence),
        distance=float(distance),
        **data_options(
            time_range=time_range,
            sft_window=sft_window,
            false_alarm=false_alarm,
            effort=effort,
            model=model,
            known_lines=known_lines,
            injections=injections,
            device=device,
        ),
        sft_files=[str(path.absolute()) for path in named_files(sft_files)],
    )


def _search_pieces(job: Job, runner: Runner) -> dict[int, Arrays]:
    """Return, for each band that is cut up, what its pieces found."""
    done: dict[int, dict[int, Arrays]] = defaultdict(dict)
    pieces: list[tuple[Task, Arrays]] = [(task, {}) for index in range(len(job.bands)) for task in job.pieces(index)]
    for task, each in tqdm(runner(pieces), "pieces of bands", len(pieces), disable=not (runner.progress and pieces)):
        done[task.first][task.piece] = each
    return {
        index: {"found": np.concatenate([each[piece]["found"] for piece in sorted(each)])}
        if all(each.values())
        else {"failed": np.array(True)}
        for index, each in done.items()
    }


def _search_bands(job: Job, runner: Runner) -> tuple[Arrays, dict[int, Arrays]]:
    """Return the joined parts, and each block's calibration by its first band."""
    found, parts, calibrations = _search_pieces(job, runner), [], {}
    work = ((task, found.get(task.first, {}) if task.kind == "bands" else {}) for task in job.tasks())
    with tqdm(desc="searching", total=len(job.bands), unit="band", disable=not runner.progress) as bar:
        for task, done in runner(work):
            if task.kind == CALIBRATION:
                calibrations[task.first] = done
                continue
            parts.append(done)
            if len(parts) > _LOOSE_PARTS:
                parts = [joined(parts, job.request.toplist_limit)]
            bar.update(task.count)
    return joined(parts, job.request.toplist_limit), calibrations


def _fill_pvalues(job: Job, whole: Arrays, name: str, noise: list[NoiseDistribution]) -> None:
    """Give its block's p-value to every score of a statistic that has none of its own."""
    edges = [(rows, "pvalue") for key, rows in whole.items() if key.startswith(EDGES) and name in columns_of(rows)]
    for block, distribution in zip(job.blocks, noise, strict=True):
        low, high = job.bands[block.start].low_hz, job.bands[block[-1]].low_hz
        for rows, column in [(whole["BANDS"], f"{name}_pvalue"), (whole[name + TOPLIST], "pvalue"), *edges]:
            chosen = np.isnan(rows[column]) & (low <= rows["freq_min"]) & (rows["freq_min"] <= high)
            rows[column][chosen] = distribution.pvalue(rows[name][chosen])


def _measured(runner: Runner, candidates: NDArray, table: int) -> dict[str, NDArray]:
    """Return LALSuite's columns for the rows of a table, whose number keeps its tasks apart from another's."""
    batch = np.unique(candidates["freq_min"], return_inverse=True)[1] // _MEASURED_BANDS
    batches = range(batch.max(initial=0) + 1)
    work = [(Task("measure", i, piece=table), {"candidates": candidates[batch == i]}) for i in batches]
    done = {task.first: each["measured"] for task, each in runner(work)}
    measured = np.empty(len(candidates), done[0].dtype)
    for index, rows in done.items():
        measured[batch == index] = rows
    return columns_of(measured)


def _finished(job: Job, runner: Runner) -> tuple[Header, Arrays]:
    whole, calibrations = _search_bands(job, runner)
    if (whole["BANDS"]["status"] == Status.BAD_SFTS).all():
        raise InputError(
            "`sft_files`: half or more of the SFTs hold NaN or zeros at these frequencies. "
            "Check how they were made, or select only the good ones."
        )
    header, first = header_of(job), job.statistics[0].name
    whole["TRACKS"] = track_table(whole[first + TOPLIST][:SHOWN], first, job.data, job.setup)
    thresholds = {"freq_min": np.array([job.bands[block.start].low_hz for block in job.blocks])}
    for table, statistic in enumerate(job.statistics, 1):
        name, toplist = statistic.name, whole[statistic.name + TOPLIST]
        noise = [NoiseDistribution(*calibrations[block.start][name]) for block in job.blocks]
        _fill_pvalues(job, whole, name, noise)
        more = _measured(runner, toplist, table) if statistic.reports_2f else {}
        whole[name + TOPLIST] = records(**columns_of(toplist, "freq_min"), **more)
        header[name.upper()] = " ".join(sorted({str(each[f"{name} identity"]) for each in calibrations.values()}))
        thresholds[name] = np.array([each.threshold(job.request.false_alarm) for each in noise])
    whole["UNEXPLAINED"] = records(**columns_of(whole["UNEXPLAINED"]), **_measured(runner, whole["UNEXPLAINED"], 0))
    whole["THRESHOLDS"] = records(**thresholds)
    return header | {"CPU TOTAL": runner.cpu_s + runner.clock.lap()}, whole


def search(
    sft_files: SFTInput,
    freq: float | Range | None = None,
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

    `sft_files` may also be paths, LAL's SFT vectors or gwpy's spectrograms.
    `make_request` lists the other options. With `confidence`, each band also gets an upper limit.
    `security` is a `distributed.Security`, such as a cluster's own, in place of the three TLS files.
    Raises `InputError`, with the cause and the cure, for files or values that cannot be used.
    """
    started, clock = time.perf_counter(), CPUClock()
    threads, security = checked_workers(threads, workers, scheduler, security, tls_ca_file, tls_cert, tls_key)
    with as_files(sft_files) as (files, label):
        job = Job(make_request(files, freq, **options))
        checkpoint = open_checkpoint(Path(ckpt_output_file), job) if ckpt_output_file else None
        announce_cost(job)
        with open_cluster(workers, scheduler, threads, security) as cluster, thread_pool(threads) as pool:
            header, whole = _finished(job, Runner(job, pool, threads, cluster, checkpoint, progress, clock))
    return as_result(header | {"SFTFILES": label, "WALL TOTAL": time.perf_counter() - started}, whole)
