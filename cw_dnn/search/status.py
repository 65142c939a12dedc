"""What a band's `status` can say."""

from enum import StrEnum


class Status(StrEnum):
    """Where statistics differ, the band takes the last of theirs in this list."""

    OK = "ok"
    KNOWN_LINE = "vetoed: a known line"
    UNDECIDED = "vetoed: a line or a source, in too wide a search to tell"
    COINCIDENT = "vetoed: several detectors disturbed at one frequency"
    DISTURBED = "vetoed: too many lines"
    BAD_SFTS = "unsearched: most SFTs are NaN or zero"
