"""Files by the group, such as the host, that `group_by` takes from their paths."""

import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from dirscand.config.source import Source
from dirscand.dating.patterns import compiled
from dirscand.dating.window import ANY_TIME, Window
from dirscand.index.blocks import numbers, split_names
from dirscand.index.queries import Index
from dirscand.storage.stamps import sizes as stamp_sizes

NO_GROUP = "(no group)"


class Files(NamedTuple):
    group: str
    times: list[int]
    sizes: list[int]  # -1 where unknown
    period_end: int | None


def grouped(index: Index, window: Window, group_by: str | None) -> Iterator[Files]:
    pattern = compiled(group_by) if group_by else None

    def match(path: bytes) -> tuple[str, int]:
        found: Any = pattern.search(path) if pattern else None
        if not (pattern and found):
            return NO_GROUP, len(path) if pattern else 0
        return os.fsdecode(found[min(1, pattern.groups)] or b""), found.end()

    for prefix, period_end, names, packed_times, stamps in index.blocks(window):
        times, sizes = numbers(packed_times).tolist(), list(stamp_sizes(stamps))
        first, last = match(prefix + names.partition(b"\0")[0]), match(prefix + names.rpartition(b"\0")[2])
        by_directory = first == last and first[1] <= len(prefix)  # the usual case, and far cheaper
        if by_directory and window.start <= min(times) and max(times) <= window.end:
            yield Files(first[0], times, sizes, period_end)
            continue
        for name, derived, size in zip(split_names(names), times, sizes):
            if window.start <= derived <= window.end:
                yield Files(
                    first[0] if by_directory else match(prefix + name)[0], [derived], [size], period_end
                )


def group_activity(index: Index, source: Source) -> dict[str, tuple[int, int]]:
    """For each group, its number of files and when it was last heard from. The future does not count."""
    now = int(time.time())
    whole_periods = source.selection.last_modified_methods == ("directory",)
    activity: dict[str, tuple[int, int]] = {}
    for group, times, _, period_end in grouped(index, Window(ANY_TIME.start, now + 3600), source.group_by):
        newest = period_end if whole_periods and period_end else max(times)
        files, before = activity.get(group, (0, ANY_TIME.start))
        activity[group] = files + len(times), max(before, min(newest, now))
    return activity
