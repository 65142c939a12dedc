"""Our parameters under LAL's names."""

from collections.abc import Mapping
from typing import Any

import lal

from cw_dnn.data.targets import periapsis_gps

_SPINS = "freq", "f1dot", "f2dot"


def set_doppler(point: Any, source: Mapping[str, float], ref_time_gps: float) -> None:
    """Fill a `PulsarDopplerParams`."""
    point.refTime = lal.LIGOTimeGPS(ref_time_gps)
    point.Alpha, point.Delta = source["alpha"], source["delta"]
    point.fkdot[: len(_SPINS)] = [source.get(name, 0.0) for name in _SPINS]
    if "orbitasini" in source:
        point.asini, point.period = source["orbitasini"], source["orbitPeriod"]
        point.ecc, point.argp = source["orbitEcc"], source["orbitArgp"]
        point.tp = lal.LIGOTimeGPS(periapsis_gps(source))
