"""What a band's `status` can say, and the things for which it is vetoed."""

import math
from enum import StrEnum
from typing import NamedTuple

from cw_dnn.data.records import Doppler


class Status(StrEnum):
    """Where there are several reasons, the band takes the last of them in this list."""

    OK = "ok"
    EDGE = "vetoed: a source that may be in this band or the next"
    KNOWN_LINE = "vetoed: a known line"
    REJECTED = "vetoed: something loud is unlike the sources sought"
    AMBIGUOUS = "vetoed: a line or a source, which fit about as well"
    LOST_PHASE = "vetoed: something loud loses its phase"
    COINCIDENT = "vetoed: several detectors disturbed at one frequency"
    DISTURBED = "vetoed: too many lines"
    FAILED = "unsearched: an error in cw_dnn"
    BAD_SFTS = "unsearched: most SFTs are NaN or zero"

    @property
    def searched(self) -> bool:
        return not self.startswith("unsearched")


def gravest(*statuses: Status) -> Status:
    return max(statuses, key=list(Status).index, default=Status.OK)


class Doubt(NamedTuple):
    """Something loud that is neither accepted as a source nor shown to be instrumental."""

    status: Status
    bins: slice  # of the band's window
    source: Doppler  # one record: the best fit, or without one only the frequency seen
    energy: float = math.inf  # in units of F, if that is known
    coherence_s: float = math.nan  # of the longest segments that keep most of its energy, if that is measured
