"""Records that were set aside.

Those of one read share a compressed row, as a wrong option rejects millions.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from dirscand.ledger.blocks import zstd
from dirscand.ledger.model import Reject, place_of


class RejectRow(NamedTuple):
    path: bytes
    line: int
    number: int
    reason: str

    @property
    def place(self) -> str:
        return place_of(self.line, self.number)


def _packed(rejects: Sequence[Reject]) -> bytes:
    """Numbers and lines as steps from the one before, which repeat where they themselves never do."""
    steps = [
        (r.number - b.number, r.line - b.line, r.reason)
        for b, r in zip([Reject(0, 0, ""), *rejects], rejects)
    ]
    return bytes(zstd().compress(msgspec.msgpack.encode(steps)))


def _unpacked(data: bytes) -> Iterator[Reject]:
    number = line = 0
    for number_step, line_step, reason in msgspec.msgpack.decode(zstd().decompress(data)):
        yield Reject(number := number + number_step, line := line + line_step, reason)


class Rejects:
    """Changes need an open transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def __bool__(self) -> bool:
        return bool(self._execute("select 1 from set_aside limit 1").fetchone())

    def count(self) -> int:
        """Of those that are faults."""
        return int(self._execute("select total(records) from set_aside").fetchone()[0])

    def rows(self, path: bytes | None = None) -> Iterator[RejectRow]:
        query = "select path, data from set_aside where ?1 is null or path = ?1 order by path, stream, first"
        for own, data in self._execute(query, (path,)):
            yield from (RejectRow(own, r.line, r.number, r.reason) for r in _unpacked(data))

    def add(self, stream: int, path: bytes, rejects: Iterable[Reject], retry: bool = False) -> None:
        if ordered := sorted(rejects, key=lambda reject: reject.number):
            values = (
                stream,
                ordered[0].number,
                ordered[-1].number,
                sum(reject.is_fault for reject in ordered),
                retry,
                path,
                _packed(ordered),
            )
            self._execute("insert into set_aside values (?, ?, ?, ?, ?, ?, ?)", values)

    def remove(self, stream: int, first: int = 0, end: int = 2**62) -> None:
        query = "select rowid, retry, path, data from set_aside where stream = ? and last >= ? and first < ?"
        for row, retry, path, data in self._execute(query, (stream, first, end)).fetchall():
            self._execute("delete from set_aside where rowid = ?", (row,))
            self.add(stream, path, (r for r in _unpacked(data) if not first <= r.number < end), retry)

    def clear(self) -> None:
        self._execute("delete from set_aside")

    def want_all_again(self) -> None:
        self._execute("update set_aside set retry = 1")

    def wanted_again(self) -> dict[int, set[int]]:
        """For each stream, the numbers of the records to read again."""
        wanted: dict[int, set[int]] = {}
        for stream, data in self._execute("select stream, data from set_aside where retry"):
            wanted.setdefault(stream, set()).update(reject.number for reject in _unpacked(data))
        return wanted
