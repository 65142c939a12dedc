"""The region from which the candidates were picked, and the one within which they may be refined."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cw_dnn.data.errors import InputError
from cw_dnn.data.first_search import FirstSearch
from cw_dnn.data.records import ORBIT, Doppler, columns_of
from cw_dnn.data.region import MAX_F1DOT_HZ_S, Region
from cw_dnn.data.targets import Orbit, Range
from cw_dnn.search.target import checked_orbit

_USUAL_F1DOT_HZ_S = 1e-8  # the widest that all-sky searches have had
_MARGIN = 20.0  # cycles of a spin-down, over the span and one segment, by which a source may differ from its row
_FREED_RAD = 0.02  # around a place that was fixed, if the whole sky is too much

Hull = dict[str, Range]  # of some rows' parameters, in the middle of the data


def in_middle(sources: Doppler, lead_s: NDArray | float) -> Doppler:
    """Take the frequency and the spin-down on by some time."""
    moved, f2dot = sources.copy(), columns_of(sources).get("f2dot", 0.0)
    moved["freq"] += (sources["f1dot"] + f2dot * lead_s / 2) * lead_s
    moved["f1dot"] += f2dot * lead_s
    moved["alpha"] %= 2 * np.pi
    moved["delta"] = moved["delta"].clip(-np.pi / 2, np.pi / 2)
    return moved


def _joined(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _orbit(first: FirstSearch, hull: Hull) -> Orbit | None:
    if ORBIT[0] not in hull:
        return None
    if any(np.ptp(hull[name]) > 1e-9 for name in ("alpha", "delta", *ORBIT[3:])):
        raise InputError(
            "`candidates`: orbits are followed up at one place on the sky, with one orbitEcc and orbitArgp. "
            "Give each source a table of its own."
        )
    asini_s, period_s, tasc_gps = (_joined(hull[name], first.ranges.get(name, hull[name])) for name in ORBIT[:3])
    return checked_orbit(Orbit(asini_s, period_s, tasc_gps, hull["orbitEcc"][0], hull["orbitArgp"][0]))


def picked_from(first: FirstSearch, hull: Hull) -> Region:
    """What the first search does not record is taken to be as wide as any has been."""
    sky = {"alpha": Region().alpha_rad, "delta": Region().delta_rad} | first.ranges
    sky |= {name: hull[name] for name in ("alpha", "delta") if ORBIT[0] in hull}
    f1dot = _joined(first.ranges.get("f1dot", (-_USUAL_F1DOT_HZ_S, _USUAL_F1DOT_HZ_S)), hull["f1dot"])
    f2dot = _joined(first.ranges.get("f2dot", (0.0, 0.0)), hull["f2dot"]) if "f2dot" in hull else None
    f1dot = first.ranges["f1dot"] if first.is_fixed("f1dot") else f1dot
    return Region(sky["alpha"], sky["delta"], f1dot, f2dot, orbit=_orbit(first, hull))


def refined_in(first: FirstSearch, hull: Hull, coherence_s: float, span_s: float, freed: bool) -> Region:
    """What the first search held fixed stays so, unless it is `freed`. A patch's source may lie outside it."""

    def spin(name: str, order: int) -> Range:
        margin = _MARGIN * math.factorial(order) / (coherence_s * span_s**order)
        if name in first.ranges and not freed:
            margin = min(margin, np.ptp(first.ranges[name]).item())
        low, high = np.clip(np.add(hull[name], [-margin, margin]), -MAX_F1DOT_HZ_S, MAX_F1DOT_HZ_S).tolist()
        return low, high

    orbit = _orbit(first, hull)
    region = Region(f1dot_hz_s=spin("f1dot", 1), f2dot_hz_s2=spin("f2dot", 2) if "f2dot" in hull else None, orbit=orbit)
    is_point = first.is_fixed("alpha", "delta") and max(np.ptp(hull["alpha"]), np.ptp(hull["delta"])) < 1e-6
    if not orbit and not (is_point and (not freed or region.f2dot_hz_s2)):
        return region
    (alpha, _), (delta, _), size = hull["alpha"], hull["delta"], _FREED_RAD * (freed and not orbit)
    across = min(size / math.cos(delta), math.pi)
    south, north = max(delta - size, -math.pi / 2), min(delta + size, math.pi / 2)
    return replace(region, alpha_rad=(alpha - across, alpha + across), delta_rad=(south, north))
