"""LAL's syntax for ranges, angles and times."""

from typing import Any

import lal
import lalpulsar

from cw_dnn.data.errors import InputError
from cw_dnn.data.region import as_range
from cw_dnn.data.targets import Range
from cw_dnn.io.lal.calls import LALError, capture

VERSIONS = {"LAL": lal.__version__, "LALPulsar": lalpulsar.__version__}
_RANGES = "a value, start,end, start/width or middle~half-width"


def _parse(function: Any, text: str, expected: str, *target: Any) -> Any:
    try:
        return capture(function, *target, "".join(text.split()) if "," in text or "/" in text else text.strip())[0]
    except (LALError, TypeError) as error:
        raise InputError(f"cannot read '{text}'. Give {expected}.") from error


def parse_range(text: str) -> Range:
    low, high = _parse(lal.ParseStringValueAsREAL8Range, text, _RANGES)
    return float(low), float(high)


def parse_alpha(text: str) -> Range:
    low, high = _parse(lal.ParseStringValueAsRAJRange, text, f"{_RANGES}, in radians or h:m:s")
    return float(low), float(high)


def parse_delta(text: str) -> Range:
    low, high = _parse(lal.ParseStringValueAsDECJRange, text, f"{_RANGES}, in radians or d:m:s")
    return float(low), float(high)


def parse_time(text: str) -> float:
    gps = lal.LIGOTimeGPS(0)
    _parse(lal.ParseStringValueAsEPOCH, text, "GPS seconds such as 1238166018, or a date such as 58574.5MJD", gps)
    return float(gps)


def parse_times(text: str) -> Range:
    """Read a range of GPS seconds, or of dates such as 58574.5MJD."""
    if "MJD" in text.upper() or "GPS" in text.upper():
        return as_range("time", tuple(map(parse_time, text.upper().split(","))))  # type: ignore[arg-type]
    return parse_range(text)


def utc(gps: float) -> str:
    """Format a GPS time as Weave's DATE-OBS does."""
    time = lal.LIGOTimeGPS(gps)
    year, month, day, hour, minute, second = lal.GPSToUTC(time.gpsSeconds)[:6]
    return f"{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{time.gpsNanoSeconds:09}"
