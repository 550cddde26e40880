"""An open ledger. Paths are absolute here, and are stored relative to the root."""

import os
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dirscand.database import transaction
from dirscand.dating.window import UNDATED
from dirscand.errors import DirscandError
from dirscand.ledger import keys, schema
from dirscand.ledger.blocks import Blocks, Outline, present_slot, slot_of, zstd
from dirscand.ledger.lineage import Head, Lineage
from dirscand.ledger.meta import LedgerMeta
from dirscand.ledger.model import Entry, EntryState, Update
from dirscand.ledger.rejects import Rejects
from dirscand.state.folder import State
from dirscand.state.locks import Lock
from dirscand.storage.base import as_prefix
from dirscand.storage.places import is_absolute
from dirscand.storage.stamps import inode_of

_NO_ROOT = b"\0"  # as a prefix, it is the start of no path


class LedgerBusy(DirscandError):
    """Another run holds this consumer."""


class Gap(NamedTuple):
    path: bytes
    time: float


def _with_paths(entry: Entry, change: Callable[[bytes], bytes], batch: int | None = None) -> Entry:
    entry = replace(entry, path=change(entry.path), batch=batch or entry.batch)
    if not (entry.origin or entry.target or entry.copy_of):
        return entry
    origin, target, copy_of = (path and change(path) for path in (entry.origin, entry.target, entry.copy_of))
    return replace(entry, origin=origin, target=target, copy_of=copy_of)


class Ledger:
    def __init__(self, connection: sqlite3.Connection, lock: Lock | None = None) -> None:
        self.connection = connection
        self.meta = LedgerMeta(connection)
        self.lineage = Lineage(connection, self.meta)
        self.rejects = Rejects(connection)
        self._blocks = Blocks(connection)
        self._execute = connection.execute
        self._lock = lock
        self._prefix = self._root_prefix()

    @classmethod
    def own(cls, state: State, consumer: str) -> "Ledger":
        """For the one run that may deliver to this consumer."""
        path = schema.ledger_path(state, consumer)
        lock = Lock(path.removesuffix(".db") + ".lock")
        if not lock.acquire(we := f"process {os.getpid()} on {os.uname().nodename}"):
            if lock.holder() == we:
                message = f"consumer {consumer} is already open in this program"
                raise LedgerBusy(message, "close the other DirectoryScanner first, or name another consumer")
            raise LedgerBusy(f"consumer {consumer} is being run by {lock.holder()}", "wait for it to finish")
        return cls(schema.connect(path), lock)

    @classmethod
    def peek(cls, state: State, consumer: str) -> "Ledger":
        """To look, beside any run. A consumer that never ran gets an empty one, which is not kept."""
        path = schema.ledger_path(state, consumer)
        return cls(schema.connect(path if os.path.exists(path) else ""))

    @classmethod
    def all(cls, state: State) -> Iterator["Ledger"]:
        for name in sorted(os.listdir(state.path("ledger"))) if os.path.exists(state.path("ledger")) else ():
            if name.endswith(".db"):
                ledger = cls(schema.connect(state.path("ledger", name)))
                try:
                    if ledger.meta.name:
                        yield ledger
                finally:
                    ledger.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Joins a transaction that is already open."""
        try:
            with transaction(self.connection):
                yield
        except BaseException:
            self._blocks.drop_cache()
            raise

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """For reading beside a run, which may split and drop blocks at any time."""
        self._blocks.drop_cache()
        with transaction(self.connection, "deferred"):
            yield

    @contextmanager
    def beside_a_run(self) -> Iterator[None]:
        """For a short change by another command. A Python caller may hold the ledger for hours."""
        self._execute("pragma busy_timeout = 5000")
        try:
            with self.writing():
                yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            message = f"a Python program has consumer {self.meta.name} open, and has not committed"
            raise LedgerBusy(message, "try again when it has") from None

    def begin(self) -> None:
        """Hold all changes back until `commit`."""
        if not self.connection.in_transaction:
            self._execute("begin immediate")

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        self.connection.rollback()
        self._blocks.drop_cache()

    def copy(self, path: str = "") -> "Ledger":
        """With no `path`, a private copy, on which a run moves no mark."""
        connection = sqlite3.connect(path, isolation_level=None)
        self.connection.backup(connection)
        return Ledger(connection)

    def close(self) -> None:
        self.connection.close()
        if self._lock:
            self._lock.release()

    def _root_prefix(self) -> bytes:
        return as_prefix(root) if (root := self.meta.root) else _NO_ROOT

    def stored_path(self, path: bytes) -> bytes:
        return path.removeprefix(self._prefix)

    def stored(self, entry: Entry) -> Entry:
        """With the paths from which its keys are made."""
        return _with_paths(entry, self.stored_path)

    def _absolute(self, path: bytes) -> bytes:
        return path if is_absolute(path) else self._prefix + path

    def _loaded(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return (_with_paths(entry, self._absolute) for entry in entries)

    def set_root(self, root: bytes) -> None:
        """Entries go on naming the same absolute paths.

        Files that have moved along are known by their inodes.
        """
        if root == self.meta.root:
            return
        with self.writing():
            self._execute("create temp table former (data blob)")
            for entries in self._blocks.all():
                data = msgspec.msgpack.encode(list(self._loaded(entries)))
                self._execute("insert into former values (?)", (data,))
            for table in ("blocks", "keys", "states"):
                self._execute(f"delete from {table}")
            self._blocks.drop_cache()
            self.meta.root = root
            self._prefix = self._root_prefix()
            for (data,) in self._execute("select data from former"):
                self.store(msgspec.msgpack.decode(data, type=list[Entry]))
            self._execute("drop table former")

    def move_root(self, root: bytes) -> None:
        """The files have moved or were copied, and are now at the same places under `root`."""
        before = self._prefix
        with self.writing():
            self.meta.root, self.meta.mark, self.meta.owes_manifest = root, None, 1
            self._prefix = self._root_prefix()
            self.rejects.move(lambda path: self._absolute(path.removeprefix(before)))

    def require_in_place(self) -> None:
        """A run that went on with a deleted or replaced ledger would lose all its progress."""
        if self._lock and not self._lock.is_in_place():
            raise DirscandError(f"the ledger of {self.meta.name} was removed under its run", "start it again")

    def is_empty(self) -> bool:
        return self._blocks.is_empty()

    def entry(self, path: bytes) -> Entry | None:
        entry = self._blocks.get(present_slot(self.stored_path(path)))
        return entry and _with_paths(entry, self._absolute)

    def entries(self) -> Iterator[Entry]:
        """All of them, departed ones too."""
        return self._loaded(entry for entries in self._blocks.all() for entry in entries)

    def outlines(self, prefix: bytes, first: bytes, following: bytes | None) -> dict[bytes, Outline]:
        """By name, for the names from `first` up to `following` in one folder."""
        stored = self.stored_path(prefix)
        return {o.path[len(stored) :]: o for o in self._blocks.outlines(stored, first, following)}

    def prefixes(self) -> Iterator[bytes]:
        return map(self._absolute, self._blocks.folders())

    def entries_in(self, *states: EntryState) -> Iterator[Entry]:
        return self._loaded(self._blocks.in_states(states))

    def state_counts(self) -> Counter[EntryState]:
        """Of all but DELIVERED."""
        return self._blocks.state_counts()

    def known_keys(self, wanted: Sequence[int]) -> set[int]:
        return self._blocks.known_keys(wanted)

    def with_key(self, key: int, max_blocks: int) -> list[Entry]:
        """Where more than `max_blocks` blocks have the key, those written last are looked at."""
        return list(self._loaded(self._blocks.with_key(key, max_blocks)))

    def files_named(self, name: bytes, max_blocks: int = sys.maxsize) -> Iterator[tuple[bytes, bytes]]:
        """The path and stamp of each file of this name that there is, or was."""
        for outline in self._blocks.outlines_near(keys.by_name(name), max_blocks):
            if outline.path.endswith(name) and (path := self._absolute(outline.path)).endswith(b"/" + name):
                yield path, outline.stamp

    def store(self, entries: Iterable[Entry]) -> None:
        self.apply(list(map(Update, entries)))

    def note(self, updates: Sequence[Update], token: str = "") -> None:
        """Remember a batch before its destination commits it."""
        with self.writing():
            self.meta.pending, self.meta.pending_token = (
                zstd().compress(msgspec.msgpack.encode(updates), 1),
                token,
            )

    def pending(self) -> list[Update] | None:
        packed = self.meta.pending
        return msgspec.msgpack.decode(zstd().decompress(packed), type=list[Update]) if packed else None

    def apply(self, updates: Sequence[Update], head: Head | None = None) -> None:
        """`head` is what the destination has committed these as, if it had a part in them."""
        with self.writing():
            if head:
                self.lineage.move_to(head, shared_until=head.number)
                self.meta.pending = None
            batch = self.meta.batch
            stored_path = methodcaller("removeprefix", self._prefix)
            entries = [
                _with_paths(u.entry, stored_path, batch * bool(u.records or u.completes)) for u in updates
            ]
            changes = {
                slot: None if update.forget else entry
                for slot, update, entry in zip(map(slot_of, entries), updates, entries)
            }
            self._blocks.write(changes)
            self._apply_rejects(updates)
            self._apply_gaps(updates)
            newest = max((update.entry.time for update in updates if update.records), default=UNDATED)
            if newest > (UNDATED if self.meta.newest is None else self.meta.newest):
                self.meta.newest = newest

    def _apply_rejects(self, updates: Sequence[Update]) -> None:
        for update in updates if self.rejects else [update for update in updates if update.rejects]:
            for erasure in update.erasures:
                self.rejects.remove(erasure.stream, erasure.first, erasure.end)
            if update.end > update.first:
                self.rejects.remove(update.entry.stream, update.first, update.end)
            self.rejects.add(update.entry.stream, update.entry.path, update.rejects)

    def _apply_gaps(self, updates: Sequence[Update]) -> None:
        for update in [update for update in updates if update.gap or update.forget]:
            entry = update.entry
            if update.gap:
                self._execute("replace into gaps values (?, ?, ?)", (entry.stream, entry.path, entry.since))
            elif entry.state is EntryState.DEPARTED:  # its content has turned up after all
                self._execute("delete from gaps where stream = ?", (entry.stream,))

    def expire(self, departed_before: float) -> None:
        """Forget content that departed long ago, with its rejects. Gaps stay until they are cleared."""
        with self.writing():
            while entries := self._blocks.departed_before(departed_before, 200):
                self._blocks.write(dict.fromkeys(map(slot_of, entries)))
                for entry in entries if self.rejects else ():
                    if not entry.copy_of:
                        self.rejects.remove(entry.stream)

    def entry_on(self, inode: int, stream: int) -> Entry | None:
        """The stream's own entry, if that is on this inode."""
        entries = self.with_key(keys.by_inode(inode), 8)
        own = (e for e in entries if e.stream == stream and inode_of(e.stamp) == inode and not e.copy_of)
        return next(own, None)

    def note_strays(self, strays: list[tuple[int, int]]) -> None:
        """Streams, with their inodes, whose files were deleted or moved away, and are still being written.

        Only the follower that has them open can read them.
        """
        self.meta.strays = msgspec.msgpack.encode(sorted(strays)) if strays else b""

    def give_up_strays(self, still_open: Container[int], now: float) -> list[bytes]:
        """Each that an earlier run has let go of is a possible gap. Returns their paths."""
        if not (packed := self.meta.strays):
            return []
        strays, paths = msgspec.msgpack.decode(packed, type=list[tuple[int, int]]), []
        with self.writing():
            for stream, inode in strays:
                if stream not in still_open and (entry := self.entry_on(inode, stream)):
                    self._execute("replace into gaps values (?, ?, ?)", (stream, entry.first_path, now))
                    paths.append(entry.first_path)
            self.note_strays([own for own in strays if own[0] in still_open])
        return paths

    def gaps(self) -> list[Gap]:
        return list(map(Gap._make, self._execute("select path, time from gaps order by time, path")))

    def clear_rejects(self) -> tuple[int, int]:
        """Returns how many rejects and gaps there were."""
        with self.beside_a_run():
            count = self.rejects.count()
            self.rejects.clear()
            return count, self._execute("delete from gaps").rowcount

    def request_retry(self) -> None:
        """Safe beside a run, which acts on it when it next plans."""
        with self.beside_a_run():
            self.rejects.want_all_again()
            self.meta.retry = 1

    def revise(self, change: Callable[[Entry], Entry | None]) -> None:
        """Put what `change` returns in each entry's place; None removes it. It must be safe to repeat."""
        with self.writing():
            for entries in self._blocks.all():
                revised = [(entry, change(entry)) for entry in self._loaded(entries)]
                changes = [(self.stored(old), new and self.stored(new)) for old, new in revised if new != old]
                self._blocks.write({slot_of(old): new for old, new in changes})
