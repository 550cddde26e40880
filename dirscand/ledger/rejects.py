"""Records that were set aside.

Those of one read share a compressed row, as a wrong option rejects millions.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from dirscand.ledger.blocks import zstd
from dirscand.ledger.model import Reject, place_of


class RejectRow(NamedTuple):
    path: bytes
    line: int
    number: int
    reason: str
    stream: int

    @property
    def place(self) -> str:
        return place_of(self.line, self.number)


def _packed(rejects: Sequence[Reject]) -> bytes:
    """Numbers and lines as steps from the one before, which repeat where they themselves never do."""
    pairs = zip([Reject(0, 0, ""), *rejects], rejects)
    steps = [(r.number - b.number, r.line - b.line, r.reason, r.records) for b, r in pairs]
    return bytes(zstd().compress(msgspec.msgpack.encode(steps)))


def _unpacked(data: bytes) -> Iterator[Reject]:
    number = line = 0
    for number_step, line_step, *others in msgspec.msgpack.decode(zstd().decompress(data)):
        yield Reject(number := number + number_step, line := line + line_step, *others)


class Rejects:
    """Changes need an open transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def __bool__(self) -> bool:
        return bool(self._execute("select 1 from set_aside limit 1").fetchone())

    def count(self) -> int:
        """Of the faults that are not cleared."""
        return int(self._execute("select total(faults) from set_aside where not cleared").fetchone()[0])

    def streams_with_faults(self, among: Iterable[int] | None = None) -> set[int]:
        if among is None:
            return {
                stream for (stream,) in self._execute("select distinct stream from set_aside where faults")
            }
        query = "select 1 from set_aside where stream = ? and faults limit 1"
        return {stream for stream in among if self._execute(query, (stream,)).fetchone()}

    def left_out(self, stream: int, ranges: Sequence[tuple[int, int]] = ()) -> int:
        """How many of a stream's records are no rows, but for those in the `ranges` of numbers."""
        total = 0
        for row, first, last, count in self._execute(
            "select rowid, first, last, left_out from set_aside where stream = ?", (stream,)
        ).fetchall():
            if own := [(start, end) for start, end in ranges if last >= start and first < end]:
                rejects = _unpacked(
                    self._execute("select data from set_aside where rowid = ?", (row,)).fetchone()[0]
                )
                count = sum(
                    r.records for r in rejects if not any(start <= r.number < end for start, end in own)
                )
            total += count
        return total

    def rows(self, path: bytes | None = None) -> Iterator[RejectRow]:
        query = "select path, stream, data from set_aside where not cleared and (?1 is null or path = ?1)"
        for own, stream, data in self._execute(f"{query} order by path, stream, first", (path,)):
            yield from (
                RejectRow(own, r.line, r.number, r.reason, stream) for r in _unpacked(data) if r.reason
            )

    def add(
        self, stream: int, path: bytes, rejects: Iterable[Reject], retry: bool = False, cleared: bool = False
    ) -> None:
        if ordered := sorted(rejects, key=lambda reject: reject.number):
            counts = (
                len(ordered),
                sum(r.records for r in ordered),
                sum(r.records for r in ordered if r.is_fault),
            )
            self._execute(
                "insert into set_aside"
                " (stream, first, last, records, left_out, faults, retry, cleared, path, data)"
                " values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    stream,
                    ordered[0].number,
                    ordered[-1].number,
                    *counts,
                    retry,
                    cleared,
                    path,
                    _packed(ordered),
                ),
            )

    def remove(self, stream: int, first: int = 0, end: int = 2**62) -> None:
        query = (
            "select rowid, retry, cleared, path, data from set_aside"
            " where stream = ? and last >= ? and first < ?"
        )
        for row, retry, cleared, path, data in self._execute(query, (stream, first, end)).fetchall():
            self._execute("delete from set_aside where rowid = ?", (row,))
            self.add(
                stream, path, (r for r in _unpacked(data) if not first <= r.number < end), retry, cleared
            )

    def clear(self) -> None:
        self._execute("update set_aside set cleared = 1, retry = 0")

    def move(self, change: Callable[[bytes], bytes]) -> None:
        for (path,) in self._execute("select distinct path from set_aside").fetchall():
            self._execute("update set_aside set path = ? where path = ?", (change(path), path))

    def want_all_again(self) -> None:
        self._execute("update set_aside set retry = 1 where not cleared")

    def wanted_again(self) -> dict[int, set[int]]:
        """For each stream, the numbers of the records to read again."""
        wanted: dict[int, set[int]] = {}
        for stream, data in self._execute("select stream, data from set_aside where retry"):
            if numbers := [
                reject.number for reject in _unpacked(data) if reject.reason and reject.records == 1
            ]:
                wanted.setdefault(stream, set()).update(numbers)
        return wanted
