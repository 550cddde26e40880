"""A consumer's ledger: what it has been given. Unlike the index, this is the user's data."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from zlib import crc32

import msgspec

from dirscand.config.state import Lock, State
from dirscand.database import Meta, transaction
from dirscand.dating.window import UNDATED
from dirscand.errors import DirscandError
from dirscand.ingest import rotation, schema
from dirscand.ingest.entries import (
    ABSENT,
    FAILED,
    LATE,
    PARTIAL,
    SKIPPED,
    UNHANDLED,
    Entry,
    Stream,
    Update,
    place_of,
    split_path,
)

_ENTRY = "stream, stamp, time, state, note, since, not_before"
_MAX_CANDIDATES = 64
_NUMBERS = 1024  # more than a rotation suffix can count to
_pack = msgspec.msgpack.Encoder().encode
_unpack_stream = msgspec.msgpack.Decoder(Stream).decode


class LedgerBusy(DirscandError):
    """Another run holds this consumer."""


class RejectRow(NamedTuple):
    path: bytes
    line: int
    number: int
    reason: str

    @property
    def place(self) -> str:
        return place_of(self.line, self.number)


def _inode_key(stamp: bytes) -> int:
    return int.from_bytes(stamp[-8:], "little", signed=True)


def _family_key(path: bytes) -> int:
    stem, number = rotation.family(path)
    return crc32(stem) * _NUMBERS + number + 1


class Ledger:
    def __init__(self, connection: sqlite3.Connection, lock: Lock | None = None) -> None:
        self.connection = connection
        self.meta = Meta(connection)
        self._execute = connection.execute
        self._lock = lock

    @classmethod
    def own(cls, state: State, consumer: str) -> "Ledger":
        """For the one run that may deliver to this consumer."""
        path = schema.ledger_path(state, consumer)
        lock = Lock(path.removesuffix(".db") + ".lock")
        if not lock.acquire(f"process {os.getpid()} on {os.uname().nodename}"):
            raise LedgerBusy(f"consumer {consumer} is being run by {lock.holder()}", "wait for it to finish")
        return cls(schema.connect(path), lock)

    @classmethod
    def peek(cls, state: State, consumer: str) -> "Ledger":
        """To look, beside any run. A consumer that never ran gets an empty one, which is not kept."""
        path = schema.ledger_path(state, consumer)
        return cls(schema.connect(path if os.path.exists(path) else ""))

    @classmethod
    def all(cls, state: State) -> Iterator["Ledger"]:
        for name in sorted(os.listdir(state.path("ledger"))):
            if name.endswith(".db"):
                ledger = cls(schema.connect(state.path("ledger", name)))
                try:
                    if ledger.meta.get("name"):
                        yield ledger
                finally:
                    ledger.close()

    @contextmanager
    def beside_a_run(self) -> Iterator[None]:
        """For a short change by another command. A Python caller may hold the ledger for hours."""
        self._execute("pragma busy_timeout = 5000")
        try:
            with transaction(self.connection):
                yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            message = f"a Python program has consumer {self.meta.get('name')} open, and has not committed"
            raise LedgerBusy(message, "try again when it has") from None

    def copy(self, path: str = "") -> "Ledger":
        """With no `path`, a private copy, on which a run moves no mark."""
        connection = sqlite3.connect(path, isolation_level=None)
        self.connection.backup(connection)
        return Ledger(connection)

    def close(self) -> None:
        self.connection.close()
        if self._lock:
            self._lock.release()

    def entry(self, path: bytes) -> Entry | None:
        row = self._execute(
            f"select {_ENTRY} from entries where prefix = ? and name = ?", split_path(path)
        ).fetchone()
        return Entry(*row) if row else None

    def stamps(self, prefix: bytes, first: bytes, following: bytes | None) -> dict[bytes, bytes]:
        """By name, for a range of names in one directory. Absent files have none."""
        return dict(
            self._execute(
                "select name, stamp from entries where prefix = ? and name >= ? and name < ?"
                " and state is not ?",
                (prefix, first, following or b"\xff" * 4096, ABSENT),
            )
        )

    def entries_in(
        self, *states: str, since: float = 0.0, before: float = float("inf")
    ) -> list[tuple[bytes, Entry]]:
        rows = self._execute(
            f"select prefix, name, {_ENTRY} from entries"
            f" where state in ({','.join('?' * len(states))}) and since between ? and ?",
            (*states, since, before),
        )
        return [(prefix + name, Entry(*row)) for prefix, name, *row in rows]

    def state_counts(self) -> dict[str, int]:
        return dict(
            self._execute("select state, count(*) from entries where state is not null group by state")
        )

    def prefixes(self) -> Iterator[bytes]:
        prefix = b""
        while prefix := self._execute(
            "select min(prefix) from entries where prefix > ?", (prefix,)
        ).fetchone()[0]:
            yield prefix

    def is_empty(self) -> bool:
        return not self._execute("select 1 from entries limit 1").fetchone()

    def candidates(self, stream: int | None, stamp: bytes) -> list[Stream]:
        """This stream, and those last seen on this inode."""
        rows = self._execute(
            "select data, redo_from from streams where id = ?1 or inode = ?2"
            f" order by id = ?1 desc, batch desc limit {_MAX_CANDIDATES}",
            (stream, _inode_key(stamp)),
        )
        return [_stream_from(*row) for row in rows]

    def relatives(self, path: bytes, formers: Sequence[bytes]) -> list[Stream]:
        """Streams at these former names, and at the nearest lower numbers of this path's family."""
        own = _family_key(path)
        spans = {(key, key) for key in map(_family_key, formers)} | {(own - own % _NUMBERS, own)}
        query = (
            "select data, redo_from from streams where family between ? and ?"
            f" order by family desc, batch desc limit {_MAX_CANDIDATES}"
        )
        return [_stream_from(*row) for span in spans for row in self._execute(query, span)]

    def stream(self, stream: int | None) -> Stream | None:
        row = self._execute("select data, redo_from from streams where id = ?", (stream,)).fetchone()
        return _stream_from(*row) if row else None

    @property
    def batch(self) -> int:
        """The number of the last batch that is known to be committed."""
        return int(self.meta.get("batch", 0))

    def note(self, updates: list[Update]) -> int:
        """Remember a batch before its destination commits it. Returns its number."""
        self.meta.set("pending", _pack(updates))
        return self.batch + 1

    def pending(self) -> list[Update] | None:
        packed = self.meta.get("pending")
        return msgspec.msgpack.decode(packed, type=list[Update]) if packed else None

    def apply(self, updates: Sequence[Update], batch: int | None = None) -> None:
        """`batch` is the number under which the destination has committed these, if it had a part in them."""
        with transaction(self.connection):
            if batch is not None:
                self.meta.set("batch", batch)
                self.meta.set("pending", None)
            self.connection.executemany(
                "insert or replace into entries values (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(*split_path(u.path), *msgspec.structs.astuple(u.entry)) for u in updates if u.entry],
            )
            # A stream keeps the number of the last batch that gave the destination some of it.
            self.connection.executemany(
                "insert into streams values (?1, ?2, ?3, ifnull(?4, 0), null, ?5, ?6)"
                " on conflict (id) do update"
                " set inode = ?2, family = ?3, batch = ifnull(?4, batch), unused_since = null,"
                " redo_from = ?5, data = ?6",
                [
                    (
                        s.id,
                        _inode_key(s.stamp),
                        _family_key(s.path),
                        batch if u.records else None,
                        s.redo_from,
                        _pack(s),
                    )
                    for u in updates
                    if (s := u.stream)
                ],
            )
            self._apply_rejects(updates)
            self._drop_streams([u.superseded for u in updates if u.superseded])
            times = [u.entry.time for u in updates if u.entry and u.records]
            if max(times, default=UNDATED) > self.meta.get("newest", UNDATED):
                self.meta.set("newest", max(times))

    def _apply_rejects(self, updates: Sequence[Update]) -> None:
        any_before = self._execute("select 1 from rejects limit 1").fetchone()
        for update in updates:
            if update.stream and any_before and (update.end > update.first or update.erase):
                self._execute(
                    "delete from rejects where stream = ? and number >= ? and number < ?",
                    (update.stream.id, update.first, 2**62 if update.erase else update.end),
                )
            if update.stream and update.rejects:
                self.connection.executemany(
                    "insert or replace into rejects values (?, ?, ?, ?, ?, 0)",
                    [(update.stream.id, r.number, update.path, r.line, r.reason) for r in update.rejects],
                )

    def _drop_streams(self, ids: Sequence[int]) -> None:
        for query in ("delete from streams where id = ?", "delete from rejects where stream = ?"):
            self.connection.executemany(query, [(stream,) for stream in ids])

    def reject_count(self) -> int:
        return int(self._execute("select count(*) from rejects").fetchone()[0])

    def rejects(self) -> Iterator[RejectRow]:
        query = "select path, line, number, reason from rejects order by path, stream, number"
        return map(RejectRow._make, self._execute(query))

    def clear_rejects(self) -> int:
        with self.beside_a_run():
            return self._execute("delete from rejects").rowcount

    def request_retry(self) -> None:
        """Safe beside a run, which acts on it when it next plans."""
        with self.beside_a_run():
            self._execute("update rejects set retry = 1")
            self.meta.set("retry", 1)

    def retries(self) -> dict[int, set[int]]:
        """For each stream, the numbers of the rejects to read again."""
        wanted: dict[int, set[int]] = {}
        for stream, number in self._execute("select stream, number from rejects where retry"):
            wanted.setdefault(stream, set()).add(number)
        return wanted

    def reopen_failures(self) -> None:
        self._execute("update entries set state = ? where state in (?, ?)", (PARTIAL, FAILED, UNHANDLED))
        self._execute(
            "update entries set state = ? where stream in (select stream from rejects where retry)"
            " and state is not ?",
            (PARTIAL, ABSENT),
        )

    def owe_again(self, after_batch: int) -> None:
        """Owe again, whole, each stream that had a part in a later batch."""
        with transaction(self.connection):
            self._execute("update streams set redo_from = 0 where batch > ?", (after_batch,))
            self._execute(
                "update entries set state = ? where stream in (select id from streams where redo_from = 0)"
                " and state is not ?",
                (PARTIAL, ABSENT),
            )

    def reset(self) -> None:
        """Streams keep their ids, so that their rows are replaced and not doubled."""
        with transaction(self.connection):
            self.owe_again(-1)
            self._execute(
                "delete from entries where state in (?, ?, ?, ?)", (SKIPPED, LATE, FAILED, UNHANDLED)
            )
            for key in ("mark", "newest", "floor", "floor_applied", "reset"):
                self.meta.set(key, None)
            self.meta.set("adopt", 1)

    def forget(self, paths: Sequence[bytes], retention: float) -> None:
        """Drop these entries, and the streams that no entry has named for `retention`."""
        now, keys = time.time(), [split_path(path) for path in paths]
        with transaction(self.connection):
            self.connection.executemany(
                "update streams set unused_since = 0"
                " where id = (select stream from entries where prefix = ? and name = ?)",
                keys,
            )
            self.connection.executemany("delete from entries where prefix = ? and name = ?", keys)
            self._execute(
                "with used as (select stream from entries where stream is not null)"
                " update streams set unused_since = case when id in used then null else ? end"
                " where (id in used) = (unused_since is not null)",
                (now,),
            )
            expired = self._execute("select id from streams where unused_since <= ?", (now - retention,))
            self._drop_streams([row[0] for row in expired])
            self.meta.set("tidied", now)


def _stream_from(data: bytes, redo_from: int | None) -> Stream:
    stream = _unpack_stream(data)
    stream.redo_from = redo_from
    return stream
