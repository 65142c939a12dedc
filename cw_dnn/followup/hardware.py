"""Naming the hardware injections that some fits are, or are near."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.records import DOPPLER, Doppler, columns_of, records
from cw_dnn.data.region import unit_vectors
from cw_dnn.followup.regions import in_middle
from cw_dnn.io.lal.parfile import ParFile
from cw_dnn.io.lal.patterns import find_files
from cw_dnn.io.toplists.toplist import read_toplist
from cw_dnn.signal.sweep import MOST_DOPPLER

_OPTION = "`hardware_injections`"
_SIGMAS, _SAME_HZ, _SAME_RAD = 5.0, 1e-5, 0.01  # within which a fit is an injection: its errors, and this much more


def _in_file(path: Path, gps: float) -> Doppler:
    if path.suffix.lower() == ".par":
        par = ParFile(path)
        (freq_hz, f1dot), (alpha, delta) = par.spin(gps), par.place(gps)
        return records(freq=[freq_hz], alpha=[alpha], delta=[delta], f1dot=[f1dot])
    toplist = read_toplist(path, None, None)
    return records(**{name: in_middle(toplist.sources, gps - toplist.ref_time_gps)[name] for name in DOPPLER})


def read_injections(patterns: Sequence[str], gps: float) -> list[tuple[str, NDArray]]:
    """Return the name of each, and its record at some time."""
    found = []
    for path in (path for pattern in patterns for path in find_files(pattern, _OPTION, "*.par")):
        try:
            sources = _in_file(path, gps)
        except InputError as error:
            raise InputError(str(error).replace("`par_file`", _OPTION).replace("`candidates`", _OPTION)) from error
        found += [(path.stem + f" {index + 1}" * (len(sources) > 1), each) for index, each in enumerate(sources)]
    return found


def named(groups: NDArray, injections: list[tuple[str, NDArray]], lead_s: float) -> NDArray[np.str_]:
    """Return for each fit the name of its injection, or 'near' that of one whose Doppler range it shares."""
    names, index = [""], np.zeros(len(groups), int)
    if injections:
        freq_hz = in_middle(
            records(**{n: c for n, c in columns_of(groups).items() if n in (*DOPPLER, "f2dot")}), lead_s
        )["freq"]
    for name, source in injections:
        apart_hz, direction = np.abs(freq_hz - source["freq"]), unit_vectors(source["alpha"], source["delta"])
        apart_rad = np.linalg.norm(unit_vectors(groups["alpha"], groups["delta"]) - direction, axis=1)
        is_same = apart_hz < _SAME_HZ + _SIGMAS * (groups["freq_error"] + groups["f1dot_error"] * abs(lead_s))
        is_same &= apart_rad < _SAME_RAD + _SIGMAS * np.hypot(groups["alpha_error"], groups["delta_error"])
        index[(apart_hz < 2 * MOST_DOPPLER * source["freq"]) & (index == 0)] = len(names)
        index[is_same] = len(names) + 1
        names += [f"near {name}", name]
    return np.array(names)[index]
