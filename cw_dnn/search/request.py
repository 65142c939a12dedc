"""What is asked of a search, as plain values that can be sent to a worker."""

import msgspec

from cw_dnn.data.errors import InputError
from cw_dnn.data.region import Band, Range, Region, as_range, split_bands
from cw_dnn.registry import statistics

GPS_LIMITS = (1.0, 2.0**31 - 1)
SHORTEST_COHERENCE_S = 7200.0
CONFIDENCE_LIMITS = (0.5, 0.99)


def _able(ability: str) -> list[str]:
    return [name for name, kind in statistics().items() if getattr(kind, ability)]


class Request(msgspec.Struct, frozen=True):
    """The fields are the parameters of `search`. Paths are absolute."""

    sft_files: list[str]
    freq: Range
    alpha: Range
    delta: Range
    f1dot: Range
    ref_time: float | None
    time_range: Range | None
    sft_window: str | None
    statistics: list[str]
    false_alarm: float
    toplist_limit: int
    effort: float
    max_coherence: float | None
    model: list[str]
    semi_max_mismatch: float | None
    known_lines: list[Range]
    injections: list[str]
    confidence: float | None
    device: str

    def __post_init__(self) -> None:
        mismatch, confidence = self.semi_max_mismatch, self.confidence
        if mismatch is not None and not 0.001 <= mismatch <= 10:
            raise InputError(f"`semi_max_mismatch` is {mismatch:g}. Give a number from 0.001 to 10, such as 0.2.")
        if not 0 < self.false_alarm < 1:
            raise InputError(
                f"`false_alarm` is {self.false_alarm:g}. Give a probability between 0 and 1, such as 0.01."
            )
        if self.max_coherence is not None and not self.max_coherence >= SHORTEST_COHERENCE_S:
            raise InputError(
                f"`max_coherence` is {self.max_coherence:g}. Give seconds, from {SHORTEST_COHERENCE_S:g} on, "
                "such as 864000 for ten days."
            )
        if self.max_coherence is not None and not set(self.statistics) <= set(able := _able("stops_early")):
            raise InputError(
                f"`max_coherence` is for {', '.join(able)} alone. Choose that in `statistics`, or leave it out."
            )
        if self.toplist_limit < 0:
            raise InputError(f"`toplist_limit` is {self.toplist_limit}. Give a number of rows, or 0 for all.")
        for name, value in {"ref_time": self.ref_time, "time_range": self.time_range}.items():
            if value is not None and not all(GPS_LIMITS[0] <= end <= GPS_LIMITS[1] for end in as_range(name, value)):
                raise InputError(f"`{name}` is {value}. Give GPS seconds, from 1 to {GPS_LIMITS[1]:.0f}.")
        if confidence is not None and not CONFIDENCE_LIMITS[0] <= confidence <= CONFIDENCE_LIMITS[1]:
            raise InputError(f"`confidence` is {confidence:g}. Give a probability from 0.5 to 0.99, such as 0.9.")
        if confidence is not None and (len(self.statistics) > 1 or self.statistics[0] not in _able("sets_limits")):
            raise InputError(
                f"`statistics`: an upper limit comes from one statistic. Choose {', '.join(_able('sets_limits'))}."
            )

    @property
    def bands(self) -> list[Band]:
        return split_bands(self.freq)

    @property
    def region(self) -> Region:
        return Region(self.alpha, self.delta, self.f1dot)
