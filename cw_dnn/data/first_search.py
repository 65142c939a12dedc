"""What is known of the search that gave some candidates."""

import msgspec

from cw_dnn.data.targets import Range


class FirstSearch(msgspec.Struct, frozen=True):
    """Whatever its file does not record is empty."""

    program: str = "a table"
    ref_time_gps: float | None = None
    detectors: tuple[str, ...] = ()
    times_gps: tuple[Range, ...] = ()  # its segments, or the whole span of its data
    coherence_s: float | None = None
    segments: int | None = None
    sfts: int | None = None
    mismatch: float = 0.0  # the greatest of its bank
    ranges: dict[str, Range] = {}  # by parameter. That of `freq` is the band for which false alarms are counted
    steps: dict[str, float] = {}  # of its grid, if it did not follow the metric

    @property
    def span_gps(self) -> Range | None:
        return (min(self.times_gps)[0], max(self.times_gps)[1]) if self.times_gps else None

    def is_fixed(self, *names: str) -> bool:
        return all(name in self.ranges and self.ranges[name][0] == self.ranges[name][1] for name in names)
