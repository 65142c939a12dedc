"""Detector positions and responses from LAL's ephemerides."""

from functools import cache
from typing import Any

import lal
import lalpulsar
import numpy as np

from cw_dnn.data.errors import InputError
from cw_dnn.data.observation import DetectorStates, Timestamps
from cw_dnn.io.lal.calls import LALError, capture

STEP_S = 1200  # a cubic spline through this grid follows the Earth's rotation to a few nanoseconds
PADDING_S = 30 * STEP_S  # the last segment of a search may reach past the last SFT
_TENSOR = ("d11", "d22", "d33", "d12", "d13", "d23")


@cache
def _ephemerides(name: str) -> Any:
    files = [f"{body}00-40-{name}.dat.gz" for body in ("earth", "sun")]
    try:
        return capture(lalpulsar.InitBarycenter, *files)[0]
    except LALError as error:
        raise InputError(
            f"LAL cannot read its ephemerides, {' and '.join(files)} ({error}). "
            "Install them with: pip install 'lalsuite[lalpulsar]', or name their folder in LAL_DATA_PATH."
        ) from error


def ephemerides(name: str = "DE405") -> Any:
    """By default LAL's own, for the years 2000 to 2040."""
    return _ephemerides(name)


def time_vector(gps: np.ndarray) -> Any:
    times = lalpulsar.CreateTimestampVector(len(gps))
    times.deltaT, entries = STEP_S, times.data
    for i, time in enumerate(gps.tolist()):
        entries[i] = lal.LIGOTimeGPS(time)
    return times


def _barycentre(detector: str, gps: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return position, clock and Sun vector, solved from LAL's delays towards +x, +y, +z and -x.

    `GetDetectorStates` also has a position, but it is 100 light-microseconds off the one behind these
    delays, which is most of a radian at 1 kHz.
    """
    query = lalpulsar.BarycenterInput()
    earth = lalpulsar.EarthState()
    answer = lalpulsar.EmissionTime()
    query.site = lalpulsar.GetSiteInfo(detector)
    query.site.location = query.site.location / lal.C_SI
    query.dInv = 0
    axes = [(0, 0), (np.pi / 2, 0), (0, np.pi / 2), (np.pi, 0)]
    delays, sun = np.empty((len(gps), 4)), np.empty((len(gps), 3))
    for i, time in enumerate(gps):
        query.tgps = lal.LIGOTimeGPS(time)
        lalpulsar.BarycenterEarth(earth, query.tgps, ephemerides())
        sun[i] = earth.se
        for j, (alpha, delta) in enumerate(axes):
            query.alpha, query.delta = alpha, delta
            lalpulsar.Barycenter(answer, query, earth)
            delays[i, j] = answer.deltaT + answer.shapiro
    clock = (delays[:, 0] + delays[:, 3]) / 2
    return delays[:, :3] - clock[:, None], clock, sun


def _response(detector: str, gps: np.ndarray) -> np.ndarray:
    states = lalpulsar.GetDetectorStates(time_vector(gps), lalpulsar.GetSiteInfo(detector), ephemerides(), 0)
    return np.array([[getattr(state.detT, name) for name in _TENSOR] for state in states.data])


def detector_states(detectors: tuple[str, ...], start_gps: float, span_s: float) -> DetectorStates:
    """Tabulate the detectors over a span."""
    gps = np.arange(start_gps - 3 * STEP_S, start_gps + span_s + PADDING_S, STEP_S, dtype=float)
    table = ephemerides()
    first = max(table.ephemE[0].gps, table.ephemS[0].gps)
    last = min(table.ephemE[-1].gps, table.ephemS[-1].gps)
    if gps[0] < first or gps[-1] > last:
        raise InputError(
            f"The data start at GPS {start_gps:.0f}, and LAL's ephemerides cover only GPS {first:.0f} to "
            f"{last:.0f} (2000 to 2040). Use data from within those years."
        )
    position, clock, sun = map(np.stack, zip(*(_barycentre(name, gps) for name in detectors), strict=True))
    tensor = np.stack([_response(name, gps) for name in detectors])
    return DetectorStates(detectors, gps, position, clock, tensor, sun)


def states_for(timestamps: Timestamps) -> DetectorStates:
    return detector_states(timestamps.detectors, timestamps.first_gps, timestamps.span_s)
