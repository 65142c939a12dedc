"""Writing a table as CSV."""

import csv
import io
from pathlib import Path

import numpy as np
from astropy.table import Column, Table

from cw_dnn.io.atomic import atomic_write

_BATCH = 20_000  # rows


def _as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text


def _cells(column: Column) -> list[str]:
    if column.dtype.kind in "SUO":
        return [
            _as_text(each.decode(errors="replace") if isinstance(each, bytes) else str(each))
            for each in np.ma.filled(column, "").tolist()
        ]
    values = np.asarray(column)
    return np.where(np.ma.getmaskarray(column) | (values != values), "", values.astype(str)).tolist()


def write_csv(path: Path, table: Table) -> None:
    """Units go in the headings, and what is not known is an empty cell. Columns of arrays are left out."""
    columns = [column for column in table.itercols() if column.ndim == 1]
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(_as_text(each.name) + f" ({each.unit})" * bool(each.unit) for each in columns)
        for first in range(0, len(table), _BATCH):
            writer.writerows(zip(*(_cells(column[first : first + _BATCH]) for column in columns), strict=True))
        text.detach()
