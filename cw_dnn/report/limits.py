"""What limits on h0 say of a star at some distance."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from cw_dnn.data.targets import YEAR_S
from cw_dnn.io.results import SearchFile
from cw_dnn.report.text import ranges_in
from cw_dnn.signal.ellipticity import REACHED_ELLIPTICITY, ellipticity, require_distance, spin_down_h0

Result = TypeVar("Result", bound=SearchFile)


def at_distance(result: Result, distance_kpc: float | None = None) -> Result:
    """Return it with those columns, by default at its own distance. A known age or spin-down gives a limit too."""
    header, bands = result.header, result.bands.copy()
    require_distance(distance_kpc := float(header.get("DISTANCE", 1.0)) if distance_kpc is None else distance_kpc)
    freq_hz, h0 = np.array(bands["freq_min"] + bands["freq_max"]) / 2, np.array(bands["h0_limit"])
    bands["ellipticity_limit"] = ellipticity(h0, freq_hz, distance_kpc)
    bands["distance_reached"] = REACHED_ELLIPTICITY / ellipticity(h0, freq_hz, 1.0)
    bands["distance_reached"].unit = "kpc"
    low, high = ranges_in(header)["f1dot"]
    if "AGE" in header:  # as if waves alone had slowed it, with a braking index of 5
        rate = np.full(len(bands), 1 / (4 * YEAR_S * float(header["AGE"])))
    else:
        rate = -(low + high) / 2 / freq_hz * ("PAR FILE" in header or low == high)
    if (rate > 0).all():
        bands["spin_down_limit"] = spin_down_h0(rate, distance_kpc)
        bands["spin_down_ratio"] = h0 / bands["spin_down_limit"]
    return replace(result, header=header | {"DISTANCE": distance_kpc}, bands=bands)
