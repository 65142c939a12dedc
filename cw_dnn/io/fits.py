"""What the result files share: a header of plain values, and named tables."""

import warnings
from pathlib import Path

from astropy.io import fits
from astropy.table import Table

from cw_dnn.io.atomic import atomic_write

Header = dict[str, str | int | float]

_STRUCTURE = "SIMPLE", "BITPIX", "NAXIS", "EXTEND", "CHECKSUM", "DATASUM"


def printable(text: str) -> str:
    """FITS holds only printable ASCII, so other characters are spelled as Python does."""
    return "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in text)


def write_fits(path: Path, header: Header, tables: dict[str, Table]) -> None:
    """Replace any file at `path` only once the new one is complete."""
    primary = fits.PrimaryHDU()
    for key, value in header.items():
        if isinstance(value, str):  # astropy misreads long ones with '
            value = printable(value).replace("'", r"\x27")
        primary.header[key if len(key) <= 8 and " " not in key else f"HIERARCH {key}"] = value
    hdus = fits.HDUList([primary])
    for name, table in tables.items():
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "It is strongly recommended that column names"
            )  # a user's stay as they are
            hdus.append(fits.table_to_hdu(table, character_as_bytes=True))
        hdus[-1].header["EXTNAME"] = name  # `name=` would put it in capitals, unlike Weave's
    with atomic_write(path) as file:
        hdus.writeto(file, checksum=True)


def header_in(hdus: fits.HDUList, version_key: str) -> Header:
    return {key: value for key, value in hdus[0].header.items() if key not in (*_STRUCTURE, version_key)}
