"""Tables as NumPy records, so that every column has a name."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

DOPPLER = ("freq", "alpha", "delta", "f1dot")  # a source's parameters, as LALSuite's toplists name them

Doppler = NDArray[np.void]  # records with at least those fields. The frequency holds at the reference time


def records(**columns: ArrayLike) -> NDArray:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    table = np.empty(len(next(iter(arrays.values()))), [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
    for name, values in arrays.items():
        table[name] = values
    return table


def columns_of(table: NDArray, *without: str) -> dict[str, NDArray]:
    return {name: table[name] for name in table.dtype.names or () if name not in without}


def doppler_of(table: Any) -> Doppler:
    """Return those columns of records or of an astropy Table."""
    return records(**{name: table[name] for name in DOPPLER})


def unlocated(freq_hz: ArrayLike) -> Doppler:
    """Return sources of which only the frequency is known."""
    freq_hz = np.atleast_1d(freq_hz).astype(float)
    return records(**dict.fromkeys(DOPPLER, np.full(len(freq_hz), np.nan)) | {"freq": freq_hz})
