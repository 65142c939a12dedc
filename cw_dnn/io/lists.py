"""Lists of known lines, and measured noise spectra."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.io.rows import Row, not_a_number, read_rows

_MOST_TEETH = 10**6
_WIDEST_SHARE = 0.1  # of its frequency: a line is believed to be wider only where the row can mean nothing else
_IDENTIFIED_COLUMNS = 7  # in LIGO's lists of identified lines, whose second column is one of these types
_LINE, _COMB, _SCALING_COMB, _CROWDED_BAND = range(4)
_HEADER = re.compile(r"\W*(freq|f\b|f_|low|min|start|cent)", re.IGNORECASE)
_COMMENT_TITLE = re.compile(r"\W*(comment|note|cause|description|source|origin|label|name)s?\W*", re.IGNORECASE)


def _header_columns(header: str) -> int | None:
    """Return how many columns stand before the one that the header gives to comments."""
    titles = re.split(r"[,;|\t]", re.sub(r"\(.*?\)|\[.*?\]", "", header).strip(" ,;|\t#%"))
    if len(titles) == 1:
        titles = titles[0].split()
        if len(titles) != 2:  # a title may be several words
            return None
    return next((index for index, title in enumerate(titles) if _COMMENT_TITLE.fullmatch(title)), None)


@dataclass(frozen=True)
class _Layout:
    """What a list's header and its plain rows say about all of its rows."""

    header_columns: int | None
    counts: set[int]  # of numbers, in the rows whose comments do not start with a digit
    has_ranges: bool  # whether a row is 'low high'
    since_o4: bool

    @classmethod
    def of(cls, above: list[str], rows: list[Row]) -> "_Layout":
        header = next((line for line in reversed(above) if _HEADER.match(line)), "")
        plain = [row for row in rows if row.sure_columns == len(row.fields) and not _starts_with_digit(row.words)]
        numbers = [[float(field["number"]) for field in row.fields] for row in rows]
        types = {each[1] for each in numbers if len(each) >= _IDENTIFIED_COLUMNS}
        return cls(
            header_columns=_header_columns(header),
            counts={len(row.fields) for row in plain},
            has_ranges=any(len(each) == 2 and each[0] < each[1] for each in numbers),
            since_o4=_CROWDED_BAND in types or bool(re.search(r"segment|\b3 ?:", header, re.IGNORECASE)),
        )

    def values(self, row: Row) -> list[float]:
        """Return a row's columns, without any number that starts its comment."""
        found = len(row.fields)
        if row.sure_columns >= _IDENTIFIED_COLUMNS:
            return row.values(_IDENTIFIED_COLUMNS)
        if self.header_columns and found >= self.header_columns:
            ranges = sum(bool(field["dash"]) for field in row.fields[: self.header_columns + 1])  # each in one cell
            columns = self.header_columns + ranges
            return row.values(max(columns, row.sure_columns))[:columns]  # so that a decimal comma is noticed
        fitting = self.counts & set(range(row.sure_columns, found + 1))
        if len(fitting) > 1:
            raise _unclear(row)
        if not fitting and row.in_cells and row.fields[-1]["unit"]:
            return row.values(row.sure_columns)
        columns = max(fitting, default=found)
        is_short = columns < max(self.counts, default=0) or (columns == 1 and len(row.words) == 1)
        if columns == found and is_short and _starts_with_digit(row.words):
            raise not_a_number(row.place, row.words[0])
        values = row.values(columns)
        if row.sure_columns < columns < _IDENTIFIED_COLUMNS:
            low, high = _simple_range(row, values)
            if high - low > _WIDEST_SHARE * low:
                raise _unclear(row)
        return values


def _starts_with_digit(words: list[str]) -> bool:
    return bool(words and re.match(r"[-+.]?\d", words[0]))


def _unclear(row: Row) -> InputError:
    return InputError(f"{row.place} Its last number may be a column, or start a comment. Put # before the comment.")


def _no_layout(row: Row) -> InputError:
    return InputError(
        f"{row.place} Write 'frequency', 'frequency width', 'low high' or 'frequency below above' in Hz, "
        "or the seven columns of LIGO's lists of identified lines."
    )


def _simple_range(row: Row, values: list[float]) -> tuple[float, float]:
    match values:
        case [freq] if freq > 0:
            return freq, freq
        case [low, high] if 0 < low <= high:
            return low, high
        case [freq, width] if 0 <= width < freq:
            return freq - width / 2, freq + width / 2
        case [freq, left, right] if 0 <= min(left, right) <= max(left, right) < freq:
            return freq - left, freq + right
    raise _no_layout(row)


def _harmonic_ranges(row: Row, values: list[float], since_o4: bool) -> list[tuple[float, float]]:
    """Expand a row of a list of identified lines, as `lalpulsar.lineFileParser` does."""
    spacing, kind, offset, first, last, left, right = values
    if kind in (_LINE, _CROWDED_BAND) and last == 0:  # no harmonics are given
        first = last = 1
    known = kind in (_LINE, _COMB, _SCALING_COMB, _CROWDED_BAND)
    if not (known and spacing > 0 and 0 <= last - first < _MOST_TEETH and min(left, right) >= 0):
        raise _no_layout(row)
    harmonics = np.arange(first, last + 1)
    centres = offset + harmonics * spacing
    scale: NDArray = np.ones(len(harmonics))
    if kind == _SCALING_COMB:
        if since_o4 and centres[0] <= 0:
            raise _no_layout(row)
        scale = centres / centres[0] if since_o4 else harmonics
    return list(zip(centres - left * scale, centres + right * scale, strict=True))


def _line_ranges(row: Row, layout: _Layout) -> list[tuple[float, float]]:
    values = layout.values(row)
    if len(values) == _IDENTIFIED_COLUMNS:
        return _harmonic_ranges(row, values, layout.since_o4)
    if layout.has_ranges and len(values) == 2 and _WIDEST_SHARE * values[0] < values[1] < values[0]:
        raise InputError(f"{row.place} Other rows are 'low high'. Put the lower frequency first.")
    return [_simple_range(row, values)]


def read_lines(path: Path, option: str) -> NDArray[np.float64]:
    """Return (line, 2): the least and greatest frequency of each."""
    above, rows = read_rows(path, option)
    if not rows:
        raise InputError(f"{option}: {path} lists no frequencies. Write one on each line, or leave the option out.")
    layout = _Layout.of(above, rows)
    return np.array([each for row in rows for each in _line_ranges(row, layout)])


def read_asd(path: Path, option: str) -> NDArray[np.float64]:
    """Return (point, 2): rising frequencies, and the amplitude spectral density at each."""
    points = []
    for row in read_rows(path, option)[1]:
        values = row.values(max(row.sure_columns, 2))
        if len(values) != 2 or min(values) < 0:
            raise InputError(f"{row.place} Write two columns: a frequency in Hz, and the ASD in 1/sqrt(Hz).")
        if 0 < values[1] < 1e-30 or values[1] > 1e-5:
            raise InputError(f"{row.place} That is no strain ASD. Give the frequency first, and the root of a PSD.")
        points.append(values)
    if len(points) < 2:
        raise InputError(f"{option}: {path} holds fewer than two points. Write a frequency and an ASD on each line.")
    return np.array(sorted(points))
