"""A search's result, and its FITS file."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from astropy.io import fits
from astropy.table import Table
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError, require_readable
from cw_dnn.io.fits import Header, header_in, write_fits

FORMAT_VERSION = 2  # which added UNEXPLAINED
_VERSION_KEY = "CWDNN FORMAT"
_ALWAYS = "THRESHOLDS", "SFTS", "TRACKS"  # from 0.2.0 on


@dataclass(frozen=True, eq=False)
class SearchFile:
    header: Header
    bands: Table
    toplists: dict[str, Table]  # by statistic; and Weave's, if any has LALSuite's 2F
    extras: dict[str, Table] = field(default_factory=dict)  # UNEXPLAINED, and what cwdnn_Report and cwdnn_Concat need

    @property
    def detectors(self) -> list[str]:
        return [str(value) for key, value in self.header.items() if key.startswith("DETECT")]

    @property
    def statistics(self) -> list[str]:
        return str(self.header["STATS"]).split(",")

    @property
    def statuses(self) -> NDArray[np.str_]:
        return np.array(self.bands["status"]).astype(str)

    @property
    def unexplained(self) -> Table:
        """What is loud, and neither a candidate nor shown to be instrumental, with the greatest 2F first."""
        table = self.extras.get("UNEXPLAINED", Table({"mean2F": []}))
        return table[np.argsort(-table["mean2F"], kind="stable")]

    def write(self, path: str | PathLike[str]) -> None:
        """Write the FITS file, replacing any file at `path` only once it is complete."""
        tables = {
            "BANDS": self.bands,
            **{f"{s}_toplist": t for s, t in self.toplists.items()},
            **dict(sorted(self.extras.items(), key=lambda item: (item[0] != "UNEXPLAINED", item[0] == _ALWAYS[-1]))),
        }
        write_fits(Path(path), {_VERSION_KEY: FORMAT_VERSION, **self.header}, tables)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        try:
            with fits.open(path, memmap=False) as hdus:
                version = hdus[0].header.get(_VERSION_KEY)
                if version is None:
                    raise InputError(f"{path} was not written by cwdnn_Search. Choose another file.")
                require_readable(path, version, FORMAT_VERSION)
                header = header_in(hdus, _VERSION_KEY)
                names = str(header["STATS"]).split(",") + ["mean2F"] * ("TOPLISTS" in header)
                toplists = {name: Table.read(hdus[f"{name}_toplist"]) for name in names}
                others = (hdu.name for hdu in hdus[2:] if not hdu.name.upper().endswith("_TOPLIST"))
                extras = {name: Table.read(hdus[name], mask_invalid=False) for name in others}
                if "SFT TIMES" in header and not extras.keys() >= set(_ALWAYS):
                    raise KeyError("its last tables are missing")
                return cls(header, Table.read(hdus["BANDS"], mask_invalid=False), toplists, extras)
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is missing, truncated or not FITS ({error}). Check the file.") from error
