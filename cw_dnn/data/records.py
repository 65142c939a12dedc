"""Tables as NumPy records, so that every column has a name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

DOPPLER = ("freq", "alpha", "delta", "f1dot")  # a source's parameters, as LALSuite's toplists name them
ORBIT = ("orbitasini", "orbitPeriod", "orbitTasc", "orbitEcc", "orbitArgp")
TRANSIENT = ("transient_start", "transient_duration")
PARAMETERS = (*DOPPLER, "f2dot", *ORBIT, *TRANSIENT)  # a search has the further ones only if it is asked for them
_PERIODS = {"alpha": 2 * np.pi, "psi": np.pi / 2, "phi0": 2 * np.pi}

Doppler = NDArray[np.void]  # records with at least those fields. The frequency holds at the reference time


def records(**columns: ArrayLike) -> NDArray:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    table = np.empty(len(next(iter(arrays.values()))), [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
    for name, values in arrays.items():
        table[name] = values
    return table


def columns_of(table: NDArray, *without: str) -> dict[str, NDArray]:
    return {name: table[name] for name in table.dtype.names or () if name not in without}


def as_dicts(table: NDArray) -> list[dict[str, Any]]:
    return [dict(zip(table.dtype.names or (), row, strict=True)) for row in table.tolist()]


def doppler_of(table: Any) -> Doppler:
    """Return the parameters among the columns of records or of an astropy Table."""
    return records(**{name: table[name] for name in PARAMETERS if name in table.dtype.names})


def with_parameters(sources: Doppler, names: Sequence[str]) -> Doppler:
    """Return just those parameters. Any that the sources lack are NaN."""
    known = columns_of(sources)
    return records(**{name: known.get(name, np.full(len(sources), np.nan)) for name in names})


def offsets(name: str, values: ArrayLike, origin: float) -> NDArray[np.float64]:
    """Return how far some values of a parameter are from one. An angle's are within half of its period."""
    period, apart = _PERIODS.get(name), np.array(values, float) - origin
    return (apart + period / 2) % period - period / 2 if period else apart


def unlocated(freq_hz: ArrayLike) -> Doppler:
    """Return sources of which only the frequency is known."""
    return with_parameters(records(freq=np.atleast_1d(freq_hz).astype(float)), DOPPLER)
