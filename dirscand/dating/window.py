"""Spans of time, in whole seconds since the epoch."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

DAY = 86400
EARLIEST, LATEST = -(2**61), 2**61
UNDATED = -(2**62)  # the time of a file that has none: below every window but EVERYTHING


class Window(NamedTuple):
    """Both ends are included."""

    start: int = EARLIEST
    end: int = LATEST

    def overlaps(self, other: "Window") -> bool:
        return self.start <= other.end and other.start <= self.end

    def narrowed(self, other: "Window") -> "Window":
        return Window(max(self.start, other.start), min(self.end, other.end))

    def describe(self, zone: tzinfo) -> str:
        start = timestamp_text(self.start, zone) if self.start > EARLIEST else None
        end = timestamp_text(self.end, zone) if self.end < LATEST else None
        if start and end:
            return f"{start} to {end}"
        return f"from {start}" if start else f"up to {end}" if end else "any time"


ANY_TIME = Window()
EVERYTHING = Window(UNDATED, LATEST)  # no window at all, so undated files are in it


def to_datetime(seconds: int, zone: tzinfo = UTC) -> datetime:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(zone)


def timestamp_text(seconds: float, zone: tzinfo = UTC) -> str:
    try:
        return to_datetime(int(seconds), zone).isoformat().replace("+00:00", "Z")
    except (OverflowError, ValueError):
        return f"@{int(seconds)}"
