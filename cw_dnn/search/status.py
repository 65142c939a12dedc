"""What a band's `status` can say."""

from enum import StrEnum


class Status(StrEnum):
    """Where there are several reasons, the band takes the last of them in this list."""

    OK = "ok"
    EDGE = "vetoed: a source that may be in this band or the next"
    KNOWN_LINE = "vetoed: a known line"
    REJECTED = "vetoed: something loud is unlike the sources sought"
    AMBIGUOUS = "vetoed: a line or a source, which fit about as well"
    LOST_PHASE = "vetoed: something loud loses its phase"
    UNDECIDED = "vetoed: a line or a source, in too wide a search to tell"
    COINCIDENT = "vetoed: several detectors disturbed at one frequency"
    DISTURBED = "vetoed: too many lines"
    FAILED = "unsearched: an error in cw_dnn"
    BAD_SFTS = "unsearched: most SFTs are NaN or zero"

    @property
    def searched(self) -> bool:
        return not self.startswith("unsearched")


def gravest(*statuses: Status) -> Status:
    return max(statuses, key=list(Status).index, default=Status.OK)
