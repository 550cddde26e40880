"""Bring a ledger of format 1 to format 2.

Format 1 had a row for each path (`entries`) and one for each stream (`streams`), with absolute paths.
"""

import sqlite3
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dirscand.ledger.blocks import slot_of
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState, Erasure, Reason, Reject, Update, stream_ids
from dirscand.readers.position import DIGEST_BYTES, HANDED_OVER, START, Position
from dirscand.storage.base import split_path
from dirscand.storage.stamps import Stamp, is_unknown, same_size_and_mtime

_AT_ONCE = 20_000
_STATES = {state.name.lower(): state for state in EntryState} | {"rotated": EntryState.UNINDEXED}
_VANISHED = "it went away before it could be read"


class _Stream(Struct, array_like=True):
    id: int
    origin: bytes
    path: bytes
    device: int
    handle: bytes | None
    stamp: bytes
    finished: bool
    redo_from: int | None
    position: list[Any]


class _Entry(Struct, array_like=True):
    stream: int | None
    stamp: bytes
    time: int
    state: str | None
    note: str | None
    since: float
    found_by_search: int | None


class _Update(Struct, array_like=True):
    path: bytes
    entry: _Entry | None
    stream: _Stream | None
    records: int
    size: int
    first: int
    end: int
    rejects: list[Reject]
    erase: bool
    superseded: int | None


def from_first_format(connection: sqlite3.Connection) -> None:
    ledger = Ledger(connection)
    meta, pending = ledger.meta, ledger.meta.pending
    entries = _converted(connection, meta.kind == "files")
    newest = None
    while part := list(islice(entries, _AT_ONCE)):
        ledger.store(part)
        newest = max(newest or 0, *(Stamp.unpack(entry.stamp).ctime for entry in part))
    meta.history_until = newest if meta.name else None
    if pending:
        ledger.note(_pending_updates(connection, ledger, msgspec.msgpack.decode(pending, type=list[_Update])))
    rows = connection.execute(
        "select stream, path, retry, number, line, reason from rejects order by 1, 2, 3"
    )
    for (stream, path, retry), own in groupby(rows, lambda row: row[:3]):
        while rejects := [Reject(*row[3:]) for row in islice(own, _AT_ONCE)]:
            ledger.rejects.add(stream, path, rejects, retry)
    for table in ("entries", "streams", "rejects"):
        connection.execute(f"drop table {table}")


def _converted(connection: sqlite3.Connection, whole_files: bool) -> Iterator[Entry]:
    ids = stream_ids()
    connection.execute("create temp table if not exists held (stream integer primary key)")
    rows = connection.execute(
        "select prefix, name, batch, redo_from, data, stream, stamp, time, state, note, since, not_before"
        " from entries left join streams on id = stream where state is not 'absent' order by prefix, name"
    )
    for prefix, name, batch, redo_from, data, *fields in rows:
        old, path = _Entry(*fields), prefix + name
        state = _STATES.get(old.state or "delivered", EntryState.PARTIAL)
        state = EntryState.PARTIAL if old.note == _VANISHED else state
        stream = msgspec.msgpack.decode(data, type=_Stream) if data else None
        if not stream:
            entry = Entry(path, old.stamp, state, next(ids), old.time)
            if old.found_by_search is not None and old.state is None:
                continue
        else:
            entry = _of_stream(stream, batch, redo_from, whole_files)
            confirmed = stream.finished and stream.stamp == old.stamp
            if stream.path == path:
                connection.execute("insert into held values (?)", (stream.id,))
                state = EntryState.RECENT if old.state is None and not confirmed else state
            else:  # a copy, whose own fingerprint the next run takes unless it is the same file
                same = same_size_and_mtime(stream.stamp, old.stamp) and not is_unknown(old.stamp)
                entry = replace(entry, path=path, stamp=old.stamp, copy_of=stream.path, reason=Reason.COPY)
                entry = replace(entry, position=entry.position if same else START, inode_generation=None)
                state = EntryState.PARTIAL
        origin = stream.origin if stream and stream.origin != path else None
        indexed = old.found_by_search is None
        state = EntryState.UNINDEXED if state is EntryState.DELIVERED and not indexed else state
        yield replace(
            entry, state=state, time=old.time, note=old.note, since=old.since, origin=origin, indexed=indexed
        )
    # Format 1 did not note when a stream left its path, so all count from the newest entry's time.
    (departure,) = connection.execute("select ifnull(max(since), 0) from entries").fetchone()
    query = "select batch, redo_from, data from streams where id not in held"
    for batch, redo_from, data in connection.execute(query).fetchall():
        entry = _of_stream(msgspec.msgpack.decode(data, type=_Stream), batch, redo_from, whole_files)
        if entry.has_content:
            yield replace(entry, state=EntryState.DEPARTED, since=departure)
    connection.execute("delete from held")


def _of_stream(stream: _Stream, batch: int, redo_from: int | None, whole_files: bool) -> Entry:
    offset, count, lines, by_count, context, tail, checksum, sample, heads, trail = stream.position
    position = Position(
        *(offset, count, lines, checksum, sample[:DIGEST_BYTES]),
        heads=() if by_count else tuple(head & 0xFFFF for head in heads),
        context=context,
        tail=tail,
        trail=tuple(map(tuple, trail)),
        by_count=by_count,
    )
    return Entry(
        *(stream.path, stream.stamp, EntryState.DELIVERED, stream.id, 0),
        position=HANDED_OVER if whole_files else position,
        device=stream.device,
        inode_generation=crc32(stream.handle) if stream.handle else None,
        batch=batch,
        grown=bool(trail),
        origin=stream.origin if stream.origin != stream.path else None,
        redo_from=redo_from,
    )


def _pending_updates(connection: sqlite3.Connection, ledger: Ledger, updates: list[_Update]) -> list[Update]:
    """Apply a half-committed batch to the old tables, and say how their conversion differs then."""
    batch, facts = ledger.meta.batch + 1, []
    for update in updates:
        if update.entry:
            row = (*split_path(update.path), *msgspec.structs.astuple(update.entry))
            connection.execute("insert or replace into entries values (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        if stream := update.stream:
            connection.execute(
                "insert into streams (id, batch, redo_from, data) values (?1, ifnull(?2, 0), ?3, ?4)"
                " on conflict (id) do update set batch = ifnull(?2, batch), redo_from = ?3, data = ?4",
                (
                    stream.id,
                    batch if update.records else None,
                    stream.redo_from,
                    msgspec.msgpack.encode(stream),
                ),
            )
            erasures = [Erasure(stream.id, update.first)] * update.erase
            erasures += [Erasure(update.superseded)] if update.superseded else []
            entry = _of_stream(stream, batch, stream.redo_from, False)
            facts.append(
                Update(entry, 0, 0, update.first, update.end, False, tuple(update.rejects), tuple(erasures))
            )
        connection.execute("delete from streams where id = ?", (update.superseded,))
    # Every entry that the batch could have touched is forgotten, and then stored as it would be.
    streams = {update.stream.id for update in updates if update.stream}
    paths = {update.path for update in updates}
    streams |= {known.stream for path in paths if (known := ledger.entry(path))}

    def touched(entries: Iterator[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.stream in streams or entry.path in paths]

    before, after = touched(ledger.entries()), touched(_converted(connection, False))
    gone = {slot_of(entry): entry for entry in (*before, *(fact.entry for fact in facts))}
    return [*facts, *(Update(entry, forget=True) for entry in gone.values()), *map(Update, after)]
