"""The reasons for a row's verdict."""

from enum import StrEnum


class Reason(StrEnum):
    SOURCE = "signal: it leads to a coherent source"
    SIDELOBE = "signal: it is a part of this source, since its power goes when that is subtracted"
    NOISE = "noise: nothing near it is louder than noise gives in a search of this size"
    REMOVED = "line: its power goes when lines and glitches are removed"
    LOCAL = "line: it is in one detector only, or only where it crosses lines"
    KNOWN_LINE = "line: it stays on a known line"
    LOST_PHASE = "unclear: it is loud, but loses its phase"
    UNEVEN = "unclear: it is loud, but the detectors disagree"
    AMBIGUOUS = "unclear: a line and a source fit about as well"
    REJECTED = "unclear: it is loud, but its power is spread unlike a source's"
    ON_KNOWN_LINE = "unclear: it is like a source, but stays on a known line"
    DISTURBED = "unclear: too much is loud at these frequencies"
    LESSER_DATA = "unclear: nothing is found, but these SFTs lack a detector or much of the first search's time"
    UNREADABLE = "unclear: a number in this row is missing, or cannot be read"
    UNMODELLED = "unclear: a third spin-down or a transient's window cannot be followed up"
    UNSUPPORTED = "unclear: its frequency or spin-down is beyond the supported range"
    OUTSIDE = "unclear: the SFTs do not cover its frequencies"
    BAD_SFTS = "unclear: most SFTs are NaN or zero here"
    FAILED = "unclear: an error in cw_dnn"

    @property
    def verdict(self) -> str:
        return self.partition(":")[0]

    @property
    def code(self) -> int:
        """What stands for it in arrays."""
        return list(Reason).index(self)


def codes_of(*verdicts: str) -> list[int]:
    return [reason.code for reason in Reason if reason.verdict in verdicts]
