"""The layouts in which LALSuite's programs read candidates."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.store.atomic import atomic_write

# What lalpulsar_WeaveConcat and lalpulsar_WeaveCompare look for in the primary header.
WEAVE_KEYS: dict[str, str | int | float] = {
    "SEGMENTS": 1,
    "TOPLISTS": "mean2F",
    "EXTRAS": "none",
    "NCOHRES": 0,
    "NCOHTPL": 0,
    "NSEMITPL": 0,
}
_CFF_NAMES = {"Alpha": "alpha", "Delta": "delta", "Freq": "freq", "f1dot": "f1dot"}
_CFF_NAMES |= {name: name for name in ("h0", "cosi", "psi", "phi0")}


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
        f"[TS{i}]\n" + "".join(f"{name} = {value:.{digits}g}\n" for name, value in zip(columns, row, strict=True))
        for i, row in enumerate(zip(*columns.values(), strict=True))
    )


def write_cff(path: str | PathLike[str], toplist: Table, ref_time_gps: float) -> None:
    """Write the cascade's candidates. An amplitude that LAL could not estimate is written as zero.

    The loudest has no section heading, so that a program given the file as `@FILE` takes it for its options.
    """
    columns = {key: np.nan_to_num(toplist[name]) for key, name in _CFF_NAMES.items()}
    text = cff_text(columns | {"refTime": np.full(len(toplist), ref_time_gps)})
    with atomic_write(Path(path)) as file:
        file.write(text.removeprefix("[TS0]\n").encode())
