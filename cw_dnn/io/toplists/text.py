"""Tables of candidates as text: those of LALSuite's programs, of spreadsheets, and `.cff` files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
from astropy.table import Table
from numpy.dtypes import StringDType
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.io.toplists.columns import NEEDED, meanings, number

_DELIMITERS = ",", ";", "\t", "|", None
_MOST_ABOVE, _BATCH = 2000, 20_000  # lines
_MOST_CHARACTERS = 2**28  # in a column, whose rows each take the room of the longest
_COMMENT = re.compile(r"\s*(%|#(?!VALUE!|REF!|NUM!|DIV/0!|NAME\?|N/A|#))|[-=+|:\s]*$|```")
_WORD = re.compile(r'"([^"]*)"|([^\s"]+(?:\s+[(\[][^)\]]*[)\]])?)')
_SETTING = re.compile(r"^[ \t]*(?:\[(?P<section>[^\]\n]*)\]|(?P<key>\w+)[ \t]*=[ \t]*(?P<value>[^\n\[#%]*))", re.M)


class TextTable(NamedTuple):
    table: Table
    above: str  # the text above its headings
    misaligned: NDArray[np.bool_]  # the rows whose cells cannot be matched to the headings


def _cells(lines: Iterable[str], delimiter: str | None, strict: bool = False) -> Iterator[list[str]]:
    if delimiter:
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return (["".join(each) for each in _WORD.findall(line)] if '"' in line else line.split() for line in lines)


def _are_headings(cells: list[str]) -> bool:
    return meanings(cells).keys() >= set(NEEDED)


def _headings(lines: list[str]) -> tuple[int, str | None, list[str]]:
    """Return the line that names the columns, its delimiter, and the names. Programs put it among their comments."""
    for index, line in enumerate(lines[:_MOST_ABOVE]):
        text = re.sub(r"^[#%]+ *", "", line)
        for delimiter in _DELIMITERS:
            names = next(_cells([text], delimiter), []) if delimiter else ["".join(w) for w in _WORD.findall(text)]
            later = _cells((each for each in lines[index + 1 : index + 50] if not _COMMENT.match(each)), delimiter)
            if _are_headings(names) and "=" not in text and not _are_headings(next(later, [])):
                return index, delimiter, [name.strip() for name in names]
    raise InputError(
        "`candidates`: no line names the columns freq, alpha and delta. Put those names above the numbers."
    )


def _typed(cells: NDArray) -> NDArray:
    """Return numbers, if nothing is lost by it, and otherwise the text."""
    cells = np.strings.strip(cells)
    if not (np.strings.startswith(cells, "0") & np.strings.isdigit(cells) & (cells != "0")).any():
        with suppress(ValueError, OverflowError):
            return cells.astype(np.int64)
        if not np.strings.isdigit(cells).all() and (cells != "").any():
            with suppress(ValueError):
                return np.where(cells == "", "nan", cells).astype(float)
    if (longest := int(np.strings.str_len(cells).max(initial=1))) * len(cells) > _MOST_CHARACTERS:
        raise InputError(f"`candidates`: a cell has {longest} characters, too many for so many rows. Shorten it.")
    return cells.astype(f"U{longest}")


def _unique(names: list[str]) -> list[str]:
    return [
        (name or "column") + (f"_{index + 1}" if not name or name in names[:index] else "")
        for index, name in enumerate(names)
    ]


def _rows(lines: list[str], delimiter: str | None, names: list[str]) -> Iterator[list[str]]:
    """In a spreadsheet whose first column is a label, a whole row may start as a comment does."""
    is_labelled = bool(delimiter and not meanings(names[:1]))
    body = (
        each
        for each in lines
        if not _COMMENT.match(each)
        or (is_labelled and each[:1] in "#%" and each.count(delimiter or " ") >= len(names) - 1)
    )
    yield from (row for row in _cells(body, delimiter, True) if "".join(row).strip() and row != names)


def _with_units(names: list[str], rows: Iterator[list[str]]) -> tuple[list[str], Iterator[list[str]]]:
    """A first row without numbers gives the columns' units."""
    first = list(islice(rows, 1))
    if not first or len(first[0]) > len(names) or any(re.match(r"\W*\d", cell) for cell in first[0]):
        return names, chain(first, rows)
    units = (cell.strip(" ()[]-") for cell in first[0])
    return [f"{name} ({unit})" if unit else name for name, unit in zip_longest(names, units)], rows


def read_table(text: str) -> TextTable:
    lines = io.StringIO(text).readlines()
    at, delimiter, names = _headings(lines)
    names, rows = _with_units(names, _rows(lines[at + 1 :], delimiter, names))
    batches: list[NDArray] = [np.empty((0, len(names)), StringDType())]
    counts = []
    while batch := list(islice(rows, _BATCH)):
        for row in batch:
            counts.append(len(row) if "".join(row[len(names) :]).strip() else min(len(row), len(names)))
            row[len(names) - 1 :] = [(delimiter or " ").join(filter(None, row[len(names) - 1 :]))]
            row += [""] * (len(names) - len(row))
        batches.append(np.array(batch, StringDType()))
    columns = [_typed(np.concatenate([each[:, index] for each in batches])) for index in range(len(names))]
    kept = [index for index, name in enumerate(names) if name or (columns[index] != "").any()]
    table = Table([columns[index] for index in kept], names=_unique([names[index] for index in kept]), copy=False)
    if len(set(read := [name for name in names if meanings([name]).keys() - {"loudness"}])) < len(read):
        raise InputError(f"`candidates`: two columns are named {max(read, key=read.count)}. Rename one.")
    # A note in the last column may be missing, or hold the delimiter. Other extra or missing cells move the numbers.
    ends_in_text = columns[-1].dtype.kind == "U" and np.isnan([number(each) for each in columns[-1][:100]]).all()
    count = np.array(counts, int)
    short = count < len(names) - ends_in_text if delimiter is None else np.zeros(len(count), bool)
    return TextTable(table, "".join(lines[:at]), short | ((count > len(names)) & (not ends_in_text or not names[-1])))


def read_sections(text: str) -> TextTable | None:
    """Read sources as `key = value` lines, with a section for each after the first. Return None for other text."""
    rows: list[dict[str, str]] = [{}]
    if re.search(r"^\s*Freq\s*=", text[:100_000].replace(";", "\n"), re.I | re.M):
        for line in _SETTING.finditer(re.sub(r"[#%].*", "", text).replace(";", "\n")):
            if line["key"]:
                rows[-1][line["key"]] = line["value"].strip()
            else:
                rows.append({})
    rows, names = [row for row in rows if row], list(dict.fromkeys(key for row in rows for key in row))
    if not (found := meanings(names)).keys() >= set(NEEDED):
        return None
    zero = {heading: "0" for name, heading in found.items() if name not in (*NEEDED, "ref_time")}  # as LAL has it
    columns = {name: _typed(np.array([(zero | row).get(name, "") for row in rows], StringDType())) for name in names}
    return TextTable(Table(columns), "", np.zeros(len(rows), bool))
