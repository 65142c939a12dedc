"""What the whole-run studies search for."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cw_dnn.data.observation import Timestamps
from cw_dnn.data.region import Region
from cw_dnn.data.targets import YEAR_S, Orbit, Remnant, Transient

DAY_S = 86400.0
ALL_SKY = "all-sky"
WHOLE_SKY = Region(f1dot_hz_s=(-2.6e-9, 2.6e-10))  # Einstein@Home's range of spin-down
WANDER_S = 10 * DAY_S  # between the steps of a wandering frequency
TRANSIENT_SPAN_S = 90 * DAY_S


def _point(alpha_rad: float, delta_rad: float) -> Region:
    return Region((alpha_rad, alpha_rad), (delta_rad, delta_rad), (0.0, 0.0))


_CAS_A = replace(_point(6.12377, 1.02646), remnant=Remnant(330 * YEAR_S, (2.0, 7.0)))


def _sco_x1(timestamps: Timestamps, share: float = 1.0) -> Region:
    """It has that `share` of the range of asini."""
    node_gps = round(timestamps.middle_gps)
    orbit = Orbit((3.25 - 1.81 * share, 3.25), (68023.85, 68023.95), (node_gps - 300, node_gps + 300))
    return replace(_point(4.27570, -0.27297), orbit=orbit)


def _transient(timestamps: Timestamps, window: str) -> Region:
    """At the place of the Vela pulsar, whose glitches such searches follow."""
    latest_gps = timestamps.first_gps + max(timestamps.span_s - 20 * DAY_S, 0)
    return replace(
        _point(2.24861, -0.78848), transient=Transient((timestamps.first_gps, latest_gps), (DAY_S, 20 * DAY_S), window)
    )


class Target(NamedTuple):
    name: str
    region: Callable[[Timestamps], Region]
    part: Callable[[Timestamps], Region] | None = None  # for the studies of whole searches, if the whole is too dear
    span_s: float = math.inf
    wander_hz: float = 0.0  # the size of each step
    max_coherence_s: float = math.inf
    depth: float | None = None  # a first guess at D95, for two detectors

    def in_part(self, timestamps: Timestamps) -> Region:
        return (self.part or self.region)(timestamps)


_SCO_X1 = Target("Sco X-1", _sco_x1, lambda timestamps: _sco_x1(timestamps, 0.003), depth=64.0)
TARGETS = {
    ALL_SKY: Target(
        "the whole sky", lambda _: WHOLE_SKY, lambda _: replace(WHOLE_SKY, alpha_rad=(1.0, 1.5), delta_rad=(0.2, 0.7))
    ),
    "cas-a": Target("Cas A", lambda _: _CAS_A, depth=100.0),
    "sco-x1": _SCO_X1,
    "sco-x1-wandering": _SCO_X1._replace(
        name="Sco X-1, wandering", wander_hz=1e-6, max_coherence_s=5 * DAY_S, depth=55.0
    ),
    "transient": Target(
        "a rectangular transient", lambda times: _transient(times, "rect"), span_s=TRANSIENT_SPAN_S, depth=18.0
    ),
    "transient-exp": Target(
        "an exponential transient", lambda times: _transient(times, "exp"), span_s=TRANSIENT_SPAN_S, depth=13.0
    ),
}
