"""Answers from the index."""

import sqlite3
from collections.abc import Iterator
from heapq import nlargest
from typing import Any, NamedTuple

from dirscand.database import Meta, transaction
from dirscand.dating.window import DAY, EVERYTHING, UNDATED, Window
from dirscand.index.blocks import numbers, split_names
from dirscand.storage.base import as_directory, as_prefix
from dirscand.storage.stamps import (
    NEVER_STATTED,
    DirectoryStamp,
    inodes,
    mtimes,
    sizes,
    split_stamps,
    stamp_range,
)

Found = tuple[int, bytes, Any]  # derived time, path, and either the stamp or the size (-1 if unknown)
# A block: its directory, the end of that one's period, its oldest and newest time, times, names, stamps.
Stored = tuple[bytes, int | None, int, int, bytes, bytes, bytes]
_SORTED_AT_ONCE = 100_000
# A file counts only if the window also reaches its directory.
_REACHED = (
    "(:start = :undated or d.reach_end >= :start and d.reach_start <= :end"
    " and ifnull(d.period_end >= :start and d.period_start <= :end, 1))"
)
_BLOCKS_IN_SPAN = (
    "from blocks b join directories d on d.id = b.directory"
    " where b.id in (select block from days where day between :first_day and :last_day)"
    f" and b.newest >= :from and b.oldest <= :to and {_REACHED}"
)


class Range(NamedTuple):
    """A block as ingestion sees it: the names from `first` up to `following` in one directory."""

    prefix: bytes  # the directory's path, with a slash at the end
    first: bytes
    following: bytes | None
    sequence: int
    reached: bool
    names: bytes
    times: bytes
    stamps: bytes


def _parameters(window: Window, span: Window) -> dict[str, int]:
    days = {"first_day": span.start // DAY, "last_day": span.end // DAY}
    return window._asdict() | days | {"from": span.start, "to": span.end, "undated": UNDATED}


class Index:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.meta = Meta(connection)
        self._execute = connection.execute

    @property
    def id(self) -> str:
        return str(self.meta.get("id"))

    def _stored(self, window: Window, span: Window) -> Iterator[Stored]:
        query = (
            f"select d.path, d.period_end, b.oldest, b.newest, b.times, b.names, b.stamps {_BLOCKS_IN_SPAN}"
        )
        return self._execute(query, _parameters(window, span))

    @property
    def sequence(self) -> int:
        return int(self.meta.get("sequence", 0))

    def files(self, window: Window, *, with_stamps: bool = False) -> Iterator[list[Found]]:
        """The files in a window, oldest first and then by path, a bounded list at a time."""
        with transaction(self.connection, "deferred"):
            found: list[Found] = []
            for span in self._spans(window):
                if found:
                    yield found
                (start, end), found = span, []
                for path, _, oldest, newest, times, names, stamps in self._stored(window, span):
                    prefix = as_prefix(path)
                    extras = split_stamps(stamps) if with_stamps else sizes(stamps)
                    if start <= oldest and newest <= end:
                        paths = (prefix + names.replace(b"\0", b"\0" + prefix)).split(b"\0")
                        found += zip(numbers(times), paths, extras)
                    else:
                        rows = zip(numbers(times), split_names(names), extras)
                        found += [
                            (time, prefix + name, extra) for time, name, extra in rows if start <= time <= end
                        ]
                found.sort()
        yield found  # after the transaction, so that a slow reader of a small answer holds up no writer

    def volume(self, window: Window) -> tuple[int, int]:
        """How many files a window holds, and about how many bytes."""
        files = size = 0
        for _, _, _, times, stamps in self.blocks(window):
            inside = [
                own for time, own in zip(numbers(times), sizes(stamps)) if window.start <= time <= window.end
            ]
            files, size = files + len(inside), size + max(0, sum(inside))
        return files, size

    def _spans(self, window: Window) -> list[Window]:
        spans, start, files = [], window.start, 0
        query = "select day, sum(files) from days where day between ? and ? group by day"
        for day, count in self._execute(query, (window.start // DAY, window.end // DAY)):
            if files >= _SORTED_AT_ONCE:
                spans.append(Window(start, day * DAY - 1))
                start, files = day * DAY, 0
            files += count
        return [*spans, Window(start, window.end)]

    def count(self, window: Window = EVERYTHING) -> int:
        if window == EVERYTHING:
            return int(
                self._execute("select total(files) from days where day >= ?", (UNDATED // DAY,)).fetchone()[0]
            )
        cut = "case when b.oldest < :from or b.newest > :to then b.times end"
        return sum(
            sum(window.start <= time <= window.end for time in numbers(times)) if times else files
            for files, times in self._execute(
                f"select b.files, {cut} {_BLOCKS_IN_SPAN}", _parameters(window, window)
            )
        )

    def blocks(self, window: Window) -> Iterator[tuple[bytes, int | None, bytes, bytes, bytes]]:
        """Prefix, end of the directory's period, names, times and stamps; some times may lie outside."""
        for path, period_end, _, _, times, names, stamps in self._stored(window, window):
            yield as_prefix(path), period_end, names, times, stamps

    def undated(self) -> int:
        return int(
            self._execute("select total(files) from days where day = ?", (UNDATED // DAY,)).fetchone()[0]
        )

    def time_span(self) -> Window | None:
        ends = []
        for pick in (min, max):
            rows = self._execute(
                "select times from blocks where id in (select block from days where day ="
                f" (select {pick.__name__}(day) from days where day > ?))",
                (UNDATED // DAY,),
            )
            ends.append(
                pick((t for (times,) in rows for t in numbers(times) if t > UNDATED), default=UNDATED)
            )
        return Window(*ends) if ends[0] != UNDATED else None

    def changed_since(self, sequence: int, window: Window) -> Iterator[Range]:
        rows = self._execute(
            "select d.path, b.first, (select min(first) from blocks where directory = d.id"
            " and first > b.first),"
            f" b.sequence, {_REACHED}, b.names, b.times, b.stamps"
            " from blocks b join directories d on d.id = b.directory where b.sequence > :sequence",
            _parameters(window, window) | {"sequence": sequence},
        )
        return (Range(as_prefix(path), *rest) for path, *rest in rows)

    def lookup(self, prefix: bytes, name: bytes) -> tuple[int, bytes] | None:
        """One file's derived time and stamp."""
        row = self._execute(
            "select names, times, stamps from blocks where directory = (select id from directories"
            " where path = ?)"
            " and first <= ? order by first desc limit 1",
            (as_directory(prefix), name),
        ).fetchone()
        if not row or name not in (names := split_names(row[0])):
            return None
        at = names.index(name)
        return numbers(row[1])[at], stamp_range(row[2], at, at + 1)

    def names_on(self, wanted: set[int]) -> Iterator[tuple[int, int, bytes]]:
        """Inode, directory and name of each file on one of these inodes. Reads the whole index."""
        for directory, names, stamps in self._execute("select directory, names, stamps from blocks"):
            if not wanted.isdisjoint(own := inodes(stamps)):
                yield from ((n, directory, name) for n, name in zip(own, split_names(names)) if n in wanted)

    def written_since(self, mtime: int, most: int) -> list[bytes]:
        """Up to `most` files that were written since `mtime`: the latest ones, in the order of that."""
        query = (
            "select d.path, b.names, b.stamps from blocks b join directories d on d.id = b.directory"
            " where b.id in (select id from blocks where active >= ? order by active desc limit ?)"
        )
        found = (
            (own, as_prefix(path) + name)
            for path, names, stamps in self._execute(query, (mtime, most))
            for name, own in zip(split_names(names), mtimes(stamps))
            if own >= mtime
        )
        return [path for _, path in reversed(nlargest(most, found))]

    def newest_ctime(self) -> int:
        """Of all directories: a time that the storage's own clock has passed."""
        return int(self._execute("select ifnull(max(ctime), 0) from directories").fetchone()[0])

    def has_symlinks(self, prefix: bytes | None = None) -> bool:
        """In this directory, or in any local one."""
        if prefix:
            query = "select 1 from directories where path = ? and has_links"
            return bool(self._execute(query, (as_directory(prefix),)).fetchone())
        query = (
            "select 1 from directories indexed by directories_unwatchable"
            " where (link or has_links or error is not null) and not network and has_links"
        )
        return bool(self._execute(query).fetchone())

    def shows_no_files(self, prefix: bytes) -> bool:
        """Whether a directory is not in the index, or was listed and never had a file there."""
        query = (
            "select 1 from directories d where path = ?"
            " and (stamp is null or exists (select 1 from blocks where directory = d.id))"
        )
        return not self._execute(query, (as_directory(prefix),)).fetchone()

    def directory_count(self) -> int:
        return int(self._execute("select count(*) from directories").fetchone()[0])

    def errors(self, window: Window = EVERYTHING) -> list[tuple[bytes, str]]:
        return self._execute(
            "select path, error from directories indexed by directories_in_error"
            " where error is not null and reach_end >= ? and reach_start <= ?",
            window,
        ).fetchall()

    def covers(self, window: Window, by_stat: bool) -> bool:
        """Whether every directory that the window needs has been looked at, and its files dated."""
        unseen = self._execute(
            "select 1 from directories indexed by directories_unseen where (stamp is null or active = "
            f"{NEVER_STATTED}) and error is null and (stamp is null or ?) and reach_end >= ?"
            " and reach_start <= ?",
            (by_stat, *window),
        )
        return not unseen.fetchone() and bool(self._execute("select 1 from directories").fetchone())

    def server_clocks(self) -> dict[int, int]:
        """For each network device the newest ctime seen there: its server's clock is at least that far."""
        query = (
            "select stamp, max(ctime) from directories where network and stamp is not null"
            " group by substr(stamp, 1, 8)"
        )
        return {DirectoryStamp.unpack(stamp).device: ctime for stamp, ctime in self._execute(query)}
