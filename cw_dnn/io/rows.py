"""The numbers that start each line of a user's table, apart from its titles, headers and comments."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from cw_dnn.data.errors import InputError
from cw_dnn.io.text import read_text

_DASH = r"(?:-|\ -\ |\ ?to\ ?|\ ?\u2013\ ?)(?=\d)"  # between the ends of a range
_FIELD = re.compile(
    rf"""(?: (?<=[\dz])(?P<dash>{_DASH}) | (?P<gap>[\s,;|"']*) )
        (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) (?P<unit>\ ?hz\b)? (?=[\s,;|"']|$|{_DASH})""",
    re.IGNORECASE | re.VERBOSE,
)
_DELIMITER = re.compile(r"[,;|\t]")
_WORD = re.compile(r"[^\s,;|\"']+")
_COMMENT = re.compile(r'^[\s"]*[#%].*|(?:#|(?<!\d)%).*')
_SPREADSHEET_ERROR = re.compile(r'[\s",;]*(#(?:VALUE!|REF!|NUM!|DIV/0!|NAME\?|N/A))')  # not a comment
_QUOTED_WORDS = re.compile(r'(?<=[\s,;])"[^",;]*[a-df-z][^"]*"', re.IGNORECASE)
# What stands above the numbers is a title, unless only its first cell keeps it from being a row of them.
_DAMAGED = re.compile(r"\s*((nan|inf|n/a)\b|[~<>]\s*\d|[^,;\t]+[,;\t]\s*(\d*\.\d|\d+\s*[,;\t]\s*\d))", re.IGNORECASE)


class Row(NamedTuple):
    place: str  # the start of a message about it
    text: str
    fields: list[re.Match[str]]  # the numbers that it starts with

    @property
    def words(self) -> list[str]:
        """What follows the numbers."""
        return _WORD.findall(self.text, self.fields[-1].end())

    @property
    def in_cells(self) -> bool:
        """Whether more than spaces separate its numbers."""
        return any(_DELIMITER.search(field["gap"] or "") for field in self.fields[1:])

    @property
    def sure_columns(self) -> int:
        """How many of the numbers cannot be the start of a comment, as the 60 of '30.2,60 Hz sideband' can."""
        last = self.fields[-1]
        if len(self.fields) == 1 or not re.match(" *" + _WORD.pattern, self.text[last.end() :]):
            return len(self.fields)
        if self.in_cells:
            return max(index for index, field in enumerate(self.fields) if _DELIMITER.search(field["gap"] or ""))
        if last["unit"] and not last["dash"] and not self.fields[-2]["unit"]:
            return len(self.fields) - 1
        return len(self.fields)

    def values(self, columns: int) -> list[float]:
        """Return the first numbers, if their cells are sound."""
        fields = self.fields[:columns]
        gaps = [field["gap"] or "" for field in fields[1:] if not (field["dash"] and "." in field["number"])]
        # A comma between digits is a decimal one if it is within quotes, or if something else separates the columns.
        other_separator = any("," not in gap for gap in gaps) or re.match(r"[;\t]\s*\w", self.text[fields[-1].end() :])
        if "," in gaps and (other_separator or re.search(r'"[\d.]+,\d[^,"]*"', self.text[: fields[-1].end() + 1])):
            raise InputError(f"{self.place} Write numbers with a decimal point, and no comma within them.")
        if any(len(re.findall("[,;]", gap)) > 1 for gap in gaps):
            raise InputError(f"{self.place} It has an empty cell. Fill it in.")
        return [float(field["number"]) for field in fields]


def not_a_number(place: str, word: str) -> InputError:
    return InputError(f"{place} '{word}' is not a number. Correct it, or put # before it.")


def _fields(text: str) -> list[re.Match[str]]:
    fields: list[re.Match[str]] = []
    while field := _FIELD.match(text, fields[-1].end() if fields else 0):
        fields.append(field)
    return fields


def read_rows(path: Path, option: str) -> tuple[list[str], list[Row]]:
    """Return the lines above the first row of numbers, and the rows."""
    above: list[str] = []
    rows: list[Row] = []
    indents = set()  # the empty cells before a row's first number
    for number, line in enumerate(read_text(path, option).splitlines(), 1):
        text = _COMMENT.sub("", _QUOTED_WORDS.sub(",text", unicodedata.normalize("NFKC", line)))
        place = f"{option}: line {number} of {path} is '{line.strip()}'."
        if failed := _SPREADSHEET_ERROR.match(line):
            raise InputError(f"{place} '{failed[1]}' is a spreadsheet's error. Correct it, or delete the row.")
        if fields := _fields(text):
            rows.append(Row(place, text, fields))
            indents.add(len(re.findall("[,;]", fields[0]["gap"])))
            if len(indents) > 1:
                raise InputError(f"{place} This line or the one before it has an empty cell. Fill it in.")
        elif not rows and not _DAMAGED.match(text):
            above.append(line)
        elif word := _WORD.search(text):
            raise not_a_number(place, word[0])
    return above, rows
