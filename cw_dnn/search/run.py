"""The whole search, from a file pattern to a result."""

import itertools
import time
from collections.abc import Sequence
from importlib.metadata import version
from os import PathLike, fspath

import numpy as np
from tqdm import tqdm

from cw_dnn import __version__
from cw_dnn.core.compute import cpu_seconds, find_device, thread_count, thread_pool
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band, Range, Region, as_range, split_bands
from cw_dnn.geometry.plan import require_narrow, rung_of
from cw_dnn.lalio.parse import VERSIONS, utc
from cw_dnn.lalio.sfts import SFTFiles
from cw_dnn.search.choose import Choices, Paths, chosen_names
from cw_dnn.search.cost import announce_cost
from cw_dnn.search.data import SearchData
from cw_dnn.search.doublefft import COLUMNS
from cw_dnn.search.followup import CascadeTally, add_measurements
from cw_dnn.search.scan import RungScan, in_order
from cw_dnn.search.scorer import Setup, Statistic
from cw_dnn.search.tables import OK, Tally, band_table
from cw_dnn.store.handover import WEAVE_KEYS, weave_toplist
from cw_dnn.store.results import SearchResult

GPS_LIMITS = (1.0, 2.0**31 - 1)


def _check(
    false_alarm: float, toplist_limit: int, mismatch: float | None, times: dict[str, float | Range | None]
) -> None:
    if mismatch is not None and not 0.001 <= mismatch <= 10:
        raise InputError(f"--semi-max-mismatch is {mismatch:g}. Give a number from 0.001 to 10, such as 0.2.")
    if not 0 < false_alarm < 1:
        raise InputError(f"--false-alarm is {false_alarm:g}. Give a probability between 0 and 1, such as 0.01.")
    if toplist_limit < 0:
        raise InputError(f"--toplist-limit is {toplist_limit}. Give a number of rows, or 0 for all.")
    for name, value in times.items():
        if value is not None and not all(GPS_LIMITS[0] <= end <= GPS_LIMITS[1] for end in as_range(name, value)):
            raise InputError(f"--{name} is {value}. Give GPS seconds, from 1 to {GPS_LIMITS[1]:.0f}.")


def _describe(setup: Setup, bands: list[Band]) -> dict[str, str | int | float]:
    """Return the header keys that say what was searched, under Weave's names where it has them."""
    timestamps, region = setup.timestamps, setup.region
    header: dict[str, str | int | float] = {
        "DATE-OBS": utc(setup.ref_time_gps),
        "DATE-OBS GPS": setup.ref_time_gps,
        **{f"DETECT{i}": name for i, name in enumerate(timestamps.detectors, 1)},
        "NSPINS": 1,
        "NSFTS": len(timestamps),
        "SFT TIMEBASE": timestamps.timebase_s,
        "START GPS": timestamps.first_gps,
        "END GPS": timestamps.first_gps + timestamps.span_s,
    }
    box = {
        "FREQ": (bands[0].low_hz, bands[-1].high_hz),
        "ALPHA": region.alpha_rad,
        "DELTA": region.delta_rad,
        "F1DOT": region.f1dot_hz_s,
    }
    for name, (low, high) in box.items():
        header |= {f"SEMIPARAM MIN{name}": low, f"SEMIPARAM MAX{name}": high}
    versions = {
        "cw_dnn": __version__,
        **VERSIONS,
        **{name: version(name) for name in ("numba", "numpy", "torch")},
    }
    return header | {f"{name.upper()} VERSION": number for name, number in versions.items()}


def _scan(
    data: SearchData, statistics: list[Statistic], bands: list[Band], tallies: list[Tally], threads: int, progress: bool
) -> None:
    total = len(bands) * len(statistics)
    with (
        thread_pool(threads) as pool,
        tqdm(desc="searching", total=total, unit="band", disable=not progress) as bar,
    ):

        def prepare(members: list[Band]) -> list[RungScan]:
            weight = data.weights(rung_of(members[0]))
            return [RungScan(data, statistic, members, weight, pool, threads, progress) for statistic in statistics]

        groups = itertools.groupby(bands, lambda band: (rung_of(band), band.width_hz))
        # Each rung's geometry is built while the one before it is searched.
        for scans in in_order(pool, prepare, ((list(group),) for _, group in groups), 1):
            for scan, tally in zip(scans, tallies, strict=True):
                for outcome in scan:
                    tally.add(outcome)
                    bar.update()
                tally.place(scan.scorer, scan.bands[-1] == bands[-1])


def search(
    sft_files: str | PathLike[str],
    freq: float | Range,
    *,
    f1dot: float | Range = (-1e-10, 0.0),
    alpha: float | Range | None = None,
    delta: float | Range | None = None,
    ref_time: float | None = None,
    time_range: Range | None = None,
    statistics: str | Sequence[str] | None = None,
    false_alarm: float = 0.01,
    toplist_limit: int = 1000,
    effort: float = 1.0,
    model: Paths = (),
    semi_max_mismatch: float | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> SearchResult:
    """Score SFTs in 50 mHz bands. The arguments are `cwdnn_Search`'s options; a range is (low, high).

    Raises `InputError`, with the cause and the cure, for files or values that cannot be used.
    """
    started_wall, started_cpu = time.perf_counter(), cpu_seconds()
    bands, region, threads = split_bands(freq), Region.checked(alpha, delta, f1dot), thread_count(threads)
    names = chosen_names(statistics, model)
    _check(false_alarm, toplist_limit, semi_max_mismatch, {"ref-time": ref_time, "time-range": time_range})
    choices = Choices(
        Choices.load(model, names), find_device(device), toplist_limit, semi_max_mismatch, effort, threads
    )

    files = SFTFiles.open(fspath(sft_files), time_range)
    for name in names:
        files.timestamps.require_supported(name)
    setup = Setup(files.timestamps, region, files.timestamps.middle_gps if ref_time is None else ref_time)
    require_narrow(setup.sweep, bands[-1])
    chosen = [choices.build(name, setup, bands[0]) for name in names]
    data = SearchData.covering(files, chosen, bands)
    for statistic in chosen:
        announce_cost(statistic, bands)

    tallies = [
        CascadeTally(setup, toplist_limit)
        if name == "cascade"
        else Tally(name, len(files.timestamps), toplist_limit, COLUMNS if name == "doublefft" else None)
        for name in names
    ]
    _scan(data, chosen, bands, tallies, threads, progress)
    table = band_table(bands, tallies, false_alarm)
    if not (table["status"] == OK).any():
        raise InputError(
            "--sft-files: half or more of the SFTs hold NaN or zeros at these frequencies. "
            "Check how they were made, or select only the good ones."
        )
    toplists = {tally.name: tally.toplist() for tally in tallies}
    if "cascade" in toplists:
        add_measurements(toplists["cascade"], data, setup, bands)
    if source := next((name for name in ("mean2F", "cascade") if name in toplists), None):
        toplists["mean2F"] = weave_toplist(toplists[source])
    run: dict[str, str | int | float] = {
        **(WEAVE_KEYS if source else {}),
        "SFTS LEFT OUT": int(np.any([tally.left_out for tally in tallies], 0).sum()),
        "STATS": ",".join(names),
        "FALSE ALARM": false_alarm,
        "TOPLIMIT": toplist_limit,
        **{tally.name.upper(): " ".join(sorted(tally.identities)) for tally in tallies},
        "SFTFILES": fspath(sft_files),
        "WALL TOTAL": time.perf_counter() - started_wall,
        "CPU TOTAL": cpu_seconds() - started_cpu,
    }
    return SearchResult(_describe(setup, bands) | run, table, toplists)
