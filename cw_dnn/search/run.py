"""The whole search, from a file pattern to a result."""

import itertools
import time
from collections.abc import Sequence
from importlib.metadata import version
from os import PathLike, fspath
from pathlib import Path

from tqdm import tqdm

from cw_dnn import __version__
from cw_dnn.core.compute import find_device, thread_count, thread_pool
from cw_dnn.core.errors import InputError
from cw_dnn.core.region import Band, Range, Region, as_range, split_bands
from cw_dnn.geometry.plan import rung_of
from cw_dnn.lalio.parse import VERSIONS, utc
from cw_dnn.lalio.sfts import SFTFiles
from cw_dnn.networks.tracknet import SHIPPED, TrackNet
from cw_dnn.search.data import SearchData
from cw_dnn.search.scan import RungScan
from cw_dnn.search.tables import OK, Tables
from cw_dnn.store.results import SearchResult

STATISTICS = ("tracknet",)
GPS_LIMITS = (1.0, 2.0**31 - 1)


def _check(statistics: Sequence[str], false_alarm: float, toplist_limit: int, times: dict[str, float | Range | None]) -> None:
    if unknown := [name for name in statistics or [""] if name not in STATISTICS]:
        raise InputError(f"--statistics names '{unknown[0]}'. Choose from: {', '.join(STATISTICS)}.")
    if not 0 < false_alarm < 1:
        raise InputError(f"--false-alarm is {false_alarm:g}. Give a probability between 0 and 1, such as 0.01.")
    if toplist_limit < 0:
        raise InputError(f"--toplist-limit is {toplist_limit}. Give a number of rows, or 0 for all.")
    for name, value in times.items():
        if value is not None and not all(GPS_LIMITS[0] <= end <= GPS_LIMITS[1] for end in as_range(name, value)):
            raise InputError(f"--{name} is {value}. Give GPS seconds, from 1 to {GPS_LIMITS[1]:.0f}.")


def _describe(data: SearchData, bands: list[Band]) -> dict[str, str | int | float]:
    """Return the header keys that say what was searched, under Weave's names where it has them."""
    timestamps, region = data.files.timestamps, data.region
    header: dict[str, str | int | float] = {
        "DATE-OBS": utc(data.motion.ref_time_gps),
        "DATE-OBS GPS": data.motion.ref_time_gps,
        **{f"DETECT{i}": name for i, name in enumerate(timestamps.detectors, 1)},
        "NSPINS": 1,
        "NSFTS": len(timestamps),
        "SFT TIMEBASE": timestamps.timebase_s,
        "START GPS": timestamps.first_gps,
        "END GPS": timestamps.first_gps + timestamps.span_s,
    }
    box = {"FREQ": (bands[0].low_hz, bands[-1].high_hz), "ALPHA": region.alpha_rad, "DELTA": region.delta_rad, "F1DOT": region.f1dot_hz_s}
    for name, (low, high) in box.items():
        header |= {f"SEMIPARAM MIN{name}": low, f"SEMIPARAM MAX{name}": high}
    versions = {"cw_dnn": __version__, **VERSIONS, **{name: version(name) for name in ("numba", "numpy", "torch")}}
    return header | {f"{name.upper()} VERSION": number for name, number in versions.items()}


def search(
    sft_files: str | PathLike[str],
    freq: float | Range,
    *,
    f1dot: float | Range = (-1e-10, 0.0),
    alpha: float | Range | None = None,
    delta: float | Range | None = None,
    ref_time: float | None = None,
    time_range: Range | None = None,
    statistics: Sequence[str] = STATISTICS,
    false_alarm: float = 0.01,
    toplist_limit: int = 1000,
    model: str | PathLike[str] | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> SearchResult:
    """Score SFTs in 50 mHz bands. The arguments are `cwdnn_Search`'s options; a range is (low, high).

    Raises `InputError`, with the cause and the cure, for files or values that cannot be used.
    """
    started_wall, started_cpu = time.perf_counter(), time.process_time()
    bands, region, threads = split_bands(freq), Region.checked(alpha, delta, f1dot), thread_count(threads)
    statistics = [statistics] if isinstance(statistics, str) else statistics
    _check(statistics, false_alarm, toplist_limit, {"ref-time": ref_time, "time-range": time_range})
    network = TrackNet.load(Path(model or SHIPPED)).to(find_device(device))
    data = SearchData.open(SFTFiles.open(fspath(sft_files), time_range), region, bands, ref_time)

    tables = Tables("tracknet", len(data.files.timestamps), false_alarm, toplist_limit)
    with thread_pool(threads) as pool, tqdm(desc="searching", total=len(bands), unit="band", disable=not progress) as bar:
        for _, group in itertools.groupby(bands, lambda band: (rung_of(band), band.width_hz)):
            scan = RungScan(data, network, list(group), pool, threads, progress)
            for outcome in scan:
                tables.add(outcome)
                bar.update()
            tables.place(scan.scorer.plan)
    band_table = tables.bands()
    if not (band_table["status"] == OK).any():
        raise InputError(
            "--sft-files: half or more of the SFTs hold NaN or zeros at these frequencies. "
            "Check how they were made, or select only the good ones."
        )
    header = _describe(data, bands) | {
        "SFTS LEFT OUT": int(tables.left_out.sum()),
        "STATS": "tracknet",
        "FALSE ALARM": false_alarm,
        "TOPLIMIT": toplist_limit,
        "TRACKNET": network.digest(),
        "SFTFILES": fspath(sft_files),
        "WALL TOTAL": time.perf_counter() - started_wall,
        "CPU TOTAL": time.process_time() - started_cpu,
    }
    return SearchResult(header, band_table, {"tracknet": tables.toplist()})
