"""Entries are stored in compressed blocks of neighbours by path, which takes a fifth of the room of rows.

Paths here are as they are stored: relative to the root, unless they lie outside it.
"""

import sqlite3
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from dirscand.database import insert_rows
from dirscand.ledger import keys
from dirscand.ledger.model import Entry, EntryState

_MAX_ENTRIES = 96
_CACHED_BLOCKS = 256
_AT_ONCE = 900  # SQLite before 3.32 takes 999 parameters
_PRESENT, _DEPARTED = b"p", b"d"
_END = b"\xff" * 4097  # above every name


class Outline(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The first fields of an Entry, which are much cheaper to decode."""

    path: bytes
    stamp: bytes
    state: int


_HAS_DEPARTED = EntryState.DEPARTED  # looking a member up in its enum takes as long as a call
_state_of = attrgetter("state")
_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_outlines = msgspec.msgpack.Decoder(tuple[list[bytes], list[Outline]]).decode
_decode_block = msgspec.msgpack.Decoder(tuple[list[bytes], list[msgspec.Raw]]).decode
_decode_whole = msgspec.msgpack.Decoder(tuple[msgspec.Raw, list[Entry]]).decode


@cache
def zstd() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def present_slot(path: bytes) -> bytes:
    """Slots sort by folder and then by name, as the index's blocks do."""
    folder, slash, name = path.rpartition(b"/")
    return b"%s%s%s\0%s" % (_PRESENT, folder, slash, name)


def slot_of(entry: Entry) -> bytes:
    """Departed entries sort by when they departed, as several may have had one path."""
    if entry.state is not _HAS_DEPARTED:
        return present_slot(entry.path)
    return _departed_slot(entry.since) + b"%x %s" % (entry.stream, entry.path)


def _departed_slot(since: float) -> bytes:
    return _DEPARTED + b"%012x" % int(since * 1000)


class Blocks:
    """Only a consumer's own run writes, so blocks can be cached. Writing needs an open transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute = connection.execute
        self._cache: dict[int, dict[bytes, msgspec.Raw]] = {}

    def drop_cache(self) -> None:
        self._cache = {}

    def is_empty(self) -> bool:
        return not self._execute("select 1 from blocks limit 1").fetchone()

    def _data(self, block: int) -> bytes:
        (data,) = self._execute("select data from blocks where id = ?", (block,)).fetchone()
        return bytes(zstd().decompress(data))

    def _slots(self, block: int) -> dict[bytes, msgspec.Raw]:
        if block not in self._cache:
            if len(self._cache) >= _CACHED_BLOCKS:
                self._cache = {}
            self._cache[block] = dict(zip(*_decode_block(self._data(block))))
        return self._cache[block]

    def _holding(self, slot: bytes) -> tuple[int, bytes] | None:
        query = "select id, first from blocks where first <= ? order by first desc limit 1"
        found: tuple[int, bytes] | None = self._execute(query, (slot,)).fetchone()
        return found

    def get(self, slot: bytes) -> Entry | None:
        found = self._holding(slot)
        raw = self._slots(found[0]).get(slot) if found else None
        return None if raw is None else _decode_entry(raw)

    def _between(self, start: bytes, end: bytes) -> list[int]:
        query = (
            "select id from blocks where first < ?2"
            " and first >= ifnull((select max(first) from blocks where first <= ?1), x'') order by first"
        )
        return [block for (block,) in self._execute(query, (start, end))]

    def outlines(self, prefix: bytes, first: bytes, following: bytes | None) -> Iterator[Outline]:
        """For the names from `first` up to `following` in one folder."""
        start, end = present_slot(prefix + first), present_slot(prefix + (following or _END))
        for block in self._between(start, end):
            slots, outlines = _decode_outlines(self._data(block))
            yield from outlines[bisect_left(slots, start) : bisect_left(slots, end)]

    def folders(self) -> Iterator[bytes]:
        """Each folder that has present entries, with its slash."""
        last = None
        for block in self._between(_PRESENT, _PRESENT + _END):
            for folder in dict.fromkeys(slot.partition(b"\0")[0] for slot in self._slots(block)):
                if folder != last and folder.startswith(_PRESENT):
                    yield (last := folder)[1:]

    def _entries(self, blocks: Iterable[int]) -> Iterator[Entry]:
        for block in blocks:
            yield from _decode_whole(self._data(block))[1]

    def all(self) -> Iterator[list[Entry]]:
        """A block at a time. The caller may write in between, and may then meet an entry twice."""
        first = None
        query = "select id, first from blocks where ?1 is null or first > ?1 order by first limit 1"
        while row := self._execute(query, (first,)).fetchone():
            first = row[1]
            yield list(self._entries([row[0]]))

    def departed_before(self, moment: float, limit: int) -> list[Entry]:
        blocks = self._between(_DEPARTED, _departed_slot(max(0.0, moment)) + _END)[:limit]
        return [e for e in self._entries(blocks) if e.state is EntryState.DEPARTED and e.since <= moment]

    def in_states(self, states: Collection[EntryState]) -> Iterator[Entry]:
        query = f"select distinct block from states where state in ({','.join('?' * len(states))})"
        for (block,) in self._execute(query, list(states)).fetchall():
            yield from (entry for entry in self._entries([block]) if entry.state in states)

    def state_counts(self) -> Counter[EntryState]:
        rows = self._execute("select state, sum(files) from states group by state")
        return Counter({EntryState(state): files for state, files in rows})

    def known_keys(self, wanted: Sequence[int]) -> set[int]:
        found: set[int] = set()
        for at in range(0, len(wanted), _AT_ONCE):
            part = wanted[at : at + _AT_ONCE]
            query = f"select distinct key from keys where key in ({','.join('?' * len(part))})"
            found.update(key for (key,) in self._execute(query, part))
        return found

    def _having(self, key: int, max_blocks: int) -> list[int]:
        query = "select block from keys where key = ? order by block desc limit ?"
        return [block for (block,) in self._execute(query, (key, max_blocks))]

    def with_key(self, key: int, max_blocks: int) -> list[Entry]:
        return [
            entry for entry in self._entries(self._having(key, max_blocks)) if key in keys.of_entry(entry)
        ]

    def outlines_near(self, key: int, max_blocks: int) -> Iterator[Outline]:
        """Of all entries in the blocks that have this key."""
        for block in self._having(key, max_blocks):
            yield from _decode_outlines(self._data(block))[1]

    def write(self, changes: Mapping[bytes, Entry | None]) -> None:
        """Store each entry in its slot, and empty the slots that have None."""
        slots, at = sorted(changes), 0
        new_keys: list[tuple[int, int]] = []
        while at < len(slots):
            block, first = self._holding(slots[at]) or (None, slots[at])
            following = self._execute("select min(first) from blocks where first > ?", (first,)).fetchone()[0]
            end = len(slots) if following is None else bisect_left(slots, following, at)
            new_keys += self._rewrite(block, first, {slot: changes[slot] for slot in slots[at:end]})
            at = end
        new_keys.sort(key=itemgetter(0))
        insert_rows(self._connection, "insert or ignore into keys", 2, new_keys)

    def _rewrite(
        self, block: int | None, first: bytes, changes: dict[bytes, Entry | None]
    ) -> list[tuple[int, int]]:
        """Returns the rows that the table of keys has to gain."""
        before = self._slots(block) if block else {}
        self._cache.pop(block or 0, None)
        contents: dict[bytes, Entry | msgspec.Raw | None] = {**before, **changes}
        slots = sorted(slot for slot, entry in contents.items() if entry is not None)
        # Parts leave room to grow, unless there are so many that this is a bulk load.
        step = _MAX_ENTRIES if not _MAX_ENTRIES < len(slots) < 2 * _MAX_ENTRIES else len(slots) // 2 + 1
        parts = [slots[at : at + step] for at in range(0, len(slots), step)]
        replaced = {slot: _decode_entry(before[slot]) for slot in changes if slot in before}

        def decoded(slot: bytes) -> Entry:
            return changes.get(slot) or _decode_entry(before[slot])

        def keys_in(part: Iterable[bytes]) -> set[int]:
            return {key for slot in part for key in keys.of_entry(decoded(slot))}

        rows: list[tuple[int, int]] = []
        states = Counter(dict(self._execute("select state, files from states where block = ?", (block,))))
        if block:
            staying = parts.pop(0) if parts else []
            moved = [slot for part in parts for slot in part if slot in before and slot not in changes]
            leaving = [*replaced.values(), *map(decoded, moved)]
            arriving = [entry for slot in staying if (entry := changes.get(slot))]
            gained = {key for entry in arriving for key in keys.of_entry(entry)}
            if lost := {key for entry in leaving for key in keys.of_entry(entry)} - gained:
                unused = [(key, block) for key in lost - keys_in(staying)]
                self._connection.executemany("delete from keys where key = ? and block = ?", unused)
            rows += [(key, block) for key in gained]
            states.subtract(entry.state for entry in leaving)
            states.update(entry.state for entry in arriving)
            self._store_states(block, states)
            if staying:
                self._execute("update blocks set data = ? where id = ?", (_packed(staying, contents), block))
            else:
                self._execute("delete from blocks where id = ?", (block,))
        for part in parts:
            values = (part[0], _packed(part, contents))
            new = self._execute("insert into blocks (first, data) values (?, ?)", values).lastrowid or 0
            entries = [changes.get(slot) or _decode_entry(before[slot]) for slot in part]
            rows += zip(keys.of_all(entries), repeat(new))
            self._store_states(new, Counter(map(_state_of, entries)))
        return rows

    def _store_states(self, block: int, states: Counter[int]) -> None:
        self._execute("delete from states where block = ?", (block,))
        rows = [(state, block, n) for state, n in states.items() if n > 0 and state != EntryState.DELIVERED]
        self._connection.executemany("insert into states values (?, ?, ?)", rows)


def _packed(slots: list[bytes], contents: Mapping[bytes, object]) -> bytes:
    return bytes(zstd().compress(_encode((slots, list(map(contents.__getitem__, slots)))), 1))
