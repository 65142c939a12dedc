"""The columns of a table of candidates: what their names mean, and the numbers in them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import ORBIT, TRANSIENT

_SPELLINGS = {
    "freq": "freq frequency f0 f fgw",
    "alpha": "alpha ra raj rightascension",
    "delta": "delta dec decj declination",
    "f1dot": "f1dot f1 fdot spindown",
    "f2dot": "f2dot f2 fddot",
    "f3dot": "f3dot f3",
    "ref_time": "reftime tref referencetime",
    "loudness": "cascade mean2f 2f twof 2fr sum2f",
    "orbitTp": "orbittp tp",
    **{name: name.lower() for name in ORBIT},
    **dict(zip(TRANSIENT, ("transientstart transientstarttime", "transientduration transienttau"), strict=True)),
}
_SPELLINGS |= {"orbitasini": "orbitasini asini", "orbitPeriod": "orbitperiod period"}
NEEDED = "freq", "alpha", "delta"
_UNIT = re.compile(r"\s*[(\[](?P<bracketed>[^)\]]*)[)\]]\s*$|[_ /](?P<added>hz/s|hz|rad|degrees|deg|gps)$", re.I)
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:(?P<mark>[,. '])\d{3})(?:(?P=mark)\d{3})*(?!(?P=mark))(?P<rest>[.,]\d+)?")


def unit_of(heading: str) -> str:
    unit = _UNIT.search(heading.strip())
    return (unit["bracketed"] or unit["added"] or "").strip() if unit else ""


def meanings(headings: Iterable[str]) -> dict[str, str]:
    """Return the heading of each quantity that a table has. Of several spellings, the first above is taken."""
    plain: dict[str, str] = {}
    for heading in headings:
        plain.setdefault(re.sub(r"[\W_]", "", _UNIT.sub("", heading.strip())).lower(), heading)
    found = {
        name: [plain[each] for each in spellings.split() if each in plain] for name, spellings in _SPELLINGS.items()
    }
    return {name: each[0] for name, each in found.items() if each}


def number(cell: str) -> float:
    """Read a number as a spreadsheet may have spelled it. NaN stands for anything else."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # an accountant's minus
    if (grouped := _GROUPED.fullmatch(text)) and (grouped["rest"] or text.count(grouped["mark"]) > 1):
        text = text.replace(grouped["mark"], "")
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return math.nan


def numbers(cells: NDArray) -> NDArray[np.float64]:
    with suppress(ValueError):
        return np.ma.filled(np.ma.asarray(cells).astype(float), np.nan)
    return np.array([number(cell) for cell in np.ma.filled(cells, "").astype(str).tolist()], float)


def scale_of(name: str, heading: str, unit: str) -> float:
    """Return what turns a column's values into the units of LALSuite."""
    usual = {"freq": "hz", "alpha": "rad radian radians", "f1dot": "hz/s hz/s1 hzs-1", "ref_time": "gps s"}
    usual["delta"], spelled = usual["alpha"], re.sub(r"[\s^]", "", unit.lower())
    if name in ("alpha", "delta") and spelled in ("deg", "degree", "degrees", "\u00b0"):
        return math.pi / 180
    if name in usual and spelled and spelled not in usual[name].split():
        raise InputError(f"`candidates`: the column '{heading}' is in {unit}. Give it in {usual[name].split()[0]}.")
    return 1.0
