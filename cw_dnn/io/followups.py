"""A follow-up's result, and its FITS file."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from astropy.io import fits
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError, require_readable
from cw_dnn.io.fits import Header, header_in, printable, write_fits

FORMAT_VERSION = 1
VERDICTS = "signal", "unclear", "line", "noise"
_VERSION_KEY = "CWDNN FOLLOWUP"
_TABLES = "CANDIDATES", "GROUPS", "POSTERIOR", "TRACKS"
_SPELLED = "SPELLED"  # in a table's header: the numbers of the columns whose text is escaped


def _escaped(table: Table) -> Table:
    """FITS holds only printable ASCII, so columns with other text are spelled as Python's strings are."""
    table, spelled = table.copy(copy_data=False), []
    for index, name in enumerate(table.colnames):
        if table[name].dtype.kind == "U":
            values, inverse = np.unique(np.ma.filled(table[name], ""), return_inverse=True)
            if not all(text.isascii() and text.isprintable() for text in values.tolist()):
                values = np.strings.encode(values, "unicode_escape")
                spelled.append(str(index))
            table[name] = np.asarray(values).astype(bytes)[inverse]
    table.rename_columns(table.colnames, [printable(name) for name in table.colnames])
    table.meta = {_SPELLED: " ".join(spelled)} if spelled else {}
    return table


def _unescaped(table: Table) -> Table:
    for name in (table.colnames[int(index)] for index in table.meta.pop(_SPELLED, "").split()):
        table[name] = np.strings.decode(np.array(table[name]).astype(bytes), "unicode_escape")
    return table


def is_follow_up(path: Path) -> bool:
    try:
        return _VERSION_KEY in fits.getheader(path)
    except OSError:
        return False


@dataclass(frozen=True, eq=False)
class FollowUpFile:
    header: Header
    candidates: Table  # a row for each that was given
    groups: Table  # a row for each group, with the arrays of its evidence; the most notable first
    posterior: Table
    tracks: Table

    @property
    def detectors(self) -> list[str]:
        return [str(value) for key, value in self.header.items() if key.startswith("DETECT")]

    @property
    def verdicts(self) -> NDArray[np.str_]:
        return np.array(self.candidates["verdict"]).astype(str)

    def samples(self, group: int) -> Table:
        return self.posterior[self.posterior["group"] == group]

    def write(self, path: str | PathLike[str]) -> None:
        """Write the FITS file, replacing any file at `path` only once it is complete."""
        tables = map(_escaped, (self.candidates, self.groups, self.posterior, self.tracks))
        write_fits(Path(path), {_VERSION_KEY: FORMAT_VERSION, **self.header}, dict(zip(_TABLES, tables, strict=True)))

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        try:
            with fits.open(path, memmap=False) as hdus:
                if (version := hdus[0].header.get(_VERSION_KEY)) is None:
                    raise InputError(f"{path} was not written by cwdnn_FollowUp. Choose another file.")
                require_readable(path, version, FORMAT_VERSION)
                tables = (Table.read(hdus[name], mask_invalid=False, unit_parse_strict="silent") for name in _TABLES)
                return cls(header_in(hdus, _VERSION_KEY), *map(_unescaped, tables))
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is missing, truncated or not FITS ({error}). Check the file.") from error
