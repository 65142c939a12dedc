"""The layouts in which LALSuite's programs read candidates."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.data.records import TRANSIENT, columns_of, doppler_of
from cw_dnn.data.targets import Range, periapsis_gps
from cw_dnn.io.atomic import atomic_write

TWO_F = "mean2F"  # Weave's name for the column, and for its toplist
# What lalpulsar_WeaveConcat and lalpulsar_WeaveCompare look for in the primary header.
WEAVE_KEYS: dict[str, str | int | float] = {
    "SEGMENTS": 1,
    "TOPLISTS": "mean2F",
    "EXTRAS": "none",
    "NCOHRES": 0,
    "NCOHTPL": 0,
    "NSEMITPL": 0,
}
_DOPPLER_NAMES = {"Alpha": "alpha", "Delta": "delta", "Freq": "freq", "f1dot": "f1dot"}
_DOPPLER_NAMES |= {name: name for name in ("f2dot", "orbitasini", "orbitPeriod", "orbitEcc", "orbitArgp")}
_AMPLITUDES = "h0", "cosi", "psi", "phi0"


def weave_toplist(toplist: Table) -> Table:
    """Return the rows that have a `mean2F`, loudest first, with the columns that Weave's programs demand."""
    table = toplist[np.isfinite(toplist["mean2F"])]
    table = table[np.argsort(-table["mean2F"], kind="stable")]
    table["mean2F"] = table["mean2F"].astype(np.float32)
    table["serial"] = np.arange(1, len(table) + 1, dtype=np.int64)
    table.meta["SERIAL"] = len(table)
    return table


def cff_text(columns: Mapping[str, NDArray], digits: int = 17) -> str:
    """Return sources as `--injectionSources` reads them: a section for each, with LAL's names as the keys."""
    return "\n".join(
        f"[TS{i}]\n"
        + "".join(
            f"{name} = {value if isinstance(value, str) else format(value, f'.{digits}g')}\n"
            for name, value in zip(columns, row, strict=True)
        )
        for i, row in enumerate(zip(*columns.values(), strict=True))
    )


def lal_columns(sources: NDArray, transient_window: str | None) -> dict[str, NDArray]:
    """Return the parameters of records under the names that LAL's sources have."""
    known = columns_of(sources)
    columns = {key: known[name] for key, name in _DOPPLER_NAMES.items() if name in known}
    if "orbitTasc" in known:
        columns["orbitTp"] = periapsis_gps(known)
    if transient_window:
        columns["transientWindowType"] = np.full(len(sources), transient_window)
        columns["transientStartTime"], columns["transientTau"] = (np.rint(known[name]) for name in TRANSIENT)
    return columns


def options_path(cff: str | PathLike[str]) -> Path:
    return Path(f"{fspath(cff)}.opts")


def write_cff(
    path: str | PathLike[str],
    toplist: Table,
    ref_time_gps: float,
    time_range: Range | None = None,
    window: str | None = None,
) -> None:
    """Write candidates. An amplitude that LAL could not estimate is written as zero.

    The loudest has no section heading, so that a program given the file as `@FILE` takes it for its options.
    `--injectionSources` refuses any other key, so a time range can only be a comment here.
    """
    columns = lal_columns(doppler_of(toplist), window) | {name: np.nan_to_num(toplist[name]) for name in _AMPLITUDES}
    text = cff_text(columns | {"refTime": np.full(len(toplist), ref_time_gps)}).removeprefix("[TS0]\n")
    if time_range and text:
        start, end = time_range
        text = f"# Found in the SFTs from GPS {start:.17g} to {end:.17g}, which the .opts file selects.\n{text}"
    with atomic_write(Path(path)) as file:
        file.write(text.encode())


def write_options(path: Path, toplist: Table, ref_time_gps: float, time_range: Range | None) -> None:
    """Write the loudest candidate, and the times that were searched, for `lalpulsar_ComputeFstatistic_v2 @FILE`."""
    lines = [
        f"{key} = {value:.17g}\n" for key, each in lal_columns(doppler_of(toplist[:1]), None).items() for value in each
    ]
    times = {"refTime": ref_time_gps}
    if time_range:
        times["minStartTime"], times["maxStartTime"] = time_range
    lines += [f"{key} = {gps:.9f}\n" for key, gps in times.items()]
    with atomic_write(path) as file:
        file.write("".join(lines).encode())
