"""Files and bytes per day or hour, and the gaps between them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo
from functools import lru_cache
from typing import NamedTuple

from dirscand.dating.window import Window, to_datetime
from dirscand.index.queries import Index
from dirscand.report.groups import NO_GROUP, grouped

_QUARTER = 900  # every UTC offset in use is a whole number of these
_DRAWABLE = Window(-(2**35), 2**37)  # what datetime can hold, with room to spare


class Slot(NamedTuple):
    """One day or hour with files; or a gap, which may be many long."""

    start: int
    length: int  # in days or hours
    files: int
    size: int | None  # None where some file was never statted


class Scale(NamedTuple):
    hourly: bool
    zone: tzinfo

    def floor(self, seconds: int) -> int:
        moment = to_datetime(seconds, self.zone).replace(minute=0, second=0)
        return int((moment if self.hourly else moment.replace(hour=0, fold=0)).timestamp())

    def following(self, start: int) -> int:
        return start + 3600 if self.hourly else self.floor(start + 36 * 3600)

    def whole_steps(self, window: Window) -> Window:
        """Half a day would look like a gap if its file lies in the other half."""
        start, end = window
        is_inside = range(_DRAWABLE.start, _DRAWABLE.end).__contains__
        return Window(
            self.floor(start) if is_inside(start) else start,
            self.following(self.floor(end)) - 1 if is_inside(end) else end,
        )

    def steps(self, start: int, end: int) -> int:
        return round((end - start) / (3600 if self.hourly else 86400))


def timelines(
    index: Index, window: Window, scale: Scale, group_by: str | None, now: int
) -> dict[str, list[Slot]]:
    """One for each group. All cover the same span, so a group that fell silent ends in a gap.

    The span reaches to the window's end, or to the last step that is over: today is no gap yet.
    """
    floor = lru_cache(maxsize=None)(lambda quarter: scale.floor(quarter * _QUARTER))
    totals: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0, 0]))
    for group, times, sizes, _ in grouped(index, window.narrowed(_DRAWABLE), group_by):
        own = totals[group]
        same_slot = floor(min(times) // _QUARTER) == floor(max(times) // _QUARTER)
        for derived, part in [(times[0], sizes)] if same_slot else zip(times, zip(sizes)):
            total = own[floor(derived // _QUARTER)]
            total[0] += len(part)
            total[1] += sum(part)
            total[2] |= -1 in part
    if not totals and (group_by or not _DRAWABLE.start < window.start < scale.floor(now)):
        return {}
    totals = totals or {NO_GROUP: {}}  # a window with no file at all is one long gap
    starts = [start for own in totals.values() for start in own] or [scale.floor(window.start)]
    first, last = min(starts), max(starts)
    if window.start > _DRAWABLE.start:
        first = scale.floor(window.start)
    last = max(last, scale.floor(max(first, min(window.end, scale.floor(now) - 1))))
    return {
        group: list(_slots(totals[group], first, scale.following(last), scale)) for group in sorted(totals)
    }


def _slots(totals: dict[int, list[int]], at: int, end: int, scale: Scale) -> Iterator[Slot]:
    for start, (files, size, unknown) in sorted(totals.items()):
        if start > at:
            yield Slot(at, scale.steps(at, start), 0, 0)
        yield Slot(start, 1, files, None if unknown else size)
        at = scale.following(start)
    if end > at:
        yield Slot(at, scale.steps(at, end), 0, 0)
