"""Lists of known lines, and measured noise spectra."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.errors import InputError
from cw_dnn.core.text import read_text

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A comma between digits, within quotes or on a line whose numbers are set apart by something else.
_DECIMAL_COMMA = re.compile(r'(?=[^a-df-z]*\d,\d)[^a-df-z]*(\d[;\s]+\d|"[\d.]+,\d[^,"]*")', re.IGNORECASE)
_NOT_NUMBERS = re.compile(r'(?<=[\s,;])([#%].*|"[^",;]*[a-df-z][^"]*")', re.IGNORECASE)  # comments, and quoted words
_RANGE_OR_UNIT = re.compile(r"(?<=\d)((-| - | ?to ?| ?\u2013 ?)(?=\d)| ?hz\b)", re.IGNORECASE)
# What stands above the numbers is a title, unless only its first cell keeps it from being a row of them.
_DAMAGED = re.compile(r"\s*(nan\b|inf\b|[^,;\t]+[,;\t]\s*\d*\.\d)", re.IGNORECASE)
_MOST_TEETH = 10**6


class _Row(NamedTuple):
    place: str  # the start of a message about it
    values: list[float]


def _rows(path: Path, option: str) -> Iterator[_Row]:
    """Yield the numbers that start each line. Titles and headers may come first, and words may follow."""
    indent = None  # the empty cells before the first row of numbers
    for number, line in enumerate(read_text(path, option).splitlines(), 1):
        text = (
            _NOT_NUMBERS.sub(" text", unicodedata.normalize("NFKC", line)) if line.strip(' "')[:1] not in "#%" else ""
        )
        words = re.findall(r"[^\s,;|\"']+", _RANGE_OR_UNIT.sub(" ", text))
        values = [float(word) for word in itertools.takewhile(_NUMBER.fullmatch, words)]
        place = f"{option}: line {number} of {path} is '{line.strip()}'."
        if not words or (indent is None and not values and not _DAMAGED.match(text)):
            continue
        if _DECIMAL_COMMA.match(text):
            raise InputError(f"{place} Write numbers with a decimal point, and no comma within them.")
        if not values or any(re.match(r"[-+.]?\d", word) for word in words[len(values) :][:1]):
            raise InputError(f"{place} '{words[len(values)]}' is not a number. Correct it, or put # before the line.")
        empty = len(re.findall("[,;]", re.split(r"\d", text)[0]))
        if indent not in (None, empty) or re.match(r"[^a-df-z]*\d\s*[,;]\s*[,;]\s*\d", text, re.IGNORECASE):
            raise InputError(f"{place} This line or the one before it has an empty cell. Fill it in.")
        indent = empty
        yield _Row(place, values)


def _line_ranges(row: _Row) -> list[tuple[float, float]]:
    match row.values:
        case [low, high] if 0 < low < high:
            return [(low, high)]
        case [freq] if freq > 0:
            return [(freq, freq)]
        case [freq, width] if freq > 0 and width >= 0:
            return [(freq - width / 2, freq + width / 2)] if width < freq else [(freq, freq)]
        case [freq, left, right] | [freq, 0, _, _, _, left, right, *_] if (
            0 <= min(left, right) <= max(left, right) < freq
        ):
            return [(freq - left, freq + right)]
        case [step, 1 | 2 as kind, offset, first, last, left, right, *_] if 0 <= last - first < _MOST_TEETH:
            teeth = ((offset + n * step, n if kind == 2 else 1) for n in range(int(first), int(last) + 1))
            return [(freq - left * scale, freq + right * scale) for freq, scale in teeth]
    raise InputError(
        f"{row.place} Write 'frequency', 'frequency width', 'low high' or 'frequency below above' in Hz, "
        "or the seven columns of GWOSC's line lists."
    )


def read_lines(path: Path, option: str) -> NDArray[np.float64]:
    """Return (line, 2): the least and greatest frequency of each."""
    ranges = [each for row in _rows(path, option) for each in _line_ranges(row)]
    if not ranges:
        raise InputError(f"{option}: {path} lists no frequencies. Write one on each line, or leave the option out.")
    return np.array(ranges)


def read_asd(path: Path, option: str) -> NDArray[np.float64]:
    """Return (point, 2): rising frequencies, and the amplitude spectral density at each."""
    points = []
    for row in _rows(path, option):
        if len(row.values) != 2 or min(row.values) < 0:
            raise InputError(f"{row.place} Write two columns: a frequency in Hz, and the ASD in 1/sqrt(Hz).")
        if 0 < row.values[1] < 1e-30 or row.values[1] > 1e-5:
            raise InputError(f"{row.place} That is no strain ASD. Give the frequency first, and the root of a PSD.")
        points.append(row.values)
    if len(points) < 2:
        raise InputError(f"{option}: {path} holds fewer than two points. Write a frequency and an ASD on each line.")
    return np.array(sorted(points))
