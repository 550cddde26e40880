"""What is owed: where the index shows a file otherwise than the ledger does."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from dirscand.database import transaction
from dirscand.dating.window import EVERYTHING, UNDATED, Window
from dirscand.index.blocks import Stamp, is_unknown, numbers, split_names, split_stamps
from dirscand.index.queries import Index
from dirscand.ingest.entries import (
    ABSENT,
    RECENT,
    REVISITED,
    UNFINISHED,
    UNREADABLE,
    split_path,
)
from dirscand.ingest.ledger import Ledger
from dirscand.watch.view import View

# How long a follower leaves an entry alone that has not changed. One-off runs look at all.
_FOLLOW_PAUSE = {RECENT: 3.0, UNREADABLE: 30.0}
_FOLLOW_REVISIT = 0.2  # how often it looks at delivered files that may change unseen


class Owed(NamedTuple):
    time: int
    path: bytes
    stamp: bytes
    not_before: int | None = None  # see Entry


class Plan:
    """Kept in a scratch database, as a first run may owe more files than memory holds."""

    def __init__(
        self,
        index: Index,
        ledger: Ledger,
        window: Window,
        *,
        replay: bool = False,
        after: "Plan | None" = None,
    ) -> None:
        """A follower plans many times a second, each time `after` its last plan that was carried out."""
        self.vanished: list[bytes] = []  # in the ledger, and no longer in the index
        self.rechecks: list[Owed] = []  # delivered as far as we know, but worth another look
        self._ledger, self._window = ledger, window
        self._scratch = sqlite3.connect("")
        self._scratch.execute("create table owed (time, path, stamp, not_before, size)")
        with transaction(index.connection, "deferred"):
            self._index_id, self._sequence = index.meta.get("id"), index.sequence
            mark = ledger.meta.get("mark", 0)
            # The mark only shortens the comparison. It never passed undated files, nor what a replay wants.
            valid = ledger.meta.get("index") == self._index_id and mark <= self._sequence
            whole = replay or (window == EVERYTHING and index.undated())
            self._mark = mark if valid and not whole else 0
            self._compared: int = self._sequence  # up to here, only what is too old for the window is left
            if after and valid and after._index_id == self._index_id:
                self._mark = after._compared
                self._sequence = self._sequence if after._sequence == after._compared else after._sequence
            self._revisited: float = after._revisited if after else 0.0
            self._add(self._changed(index, replay))
            self._add(self._unfinished(index, after is not None))
            if not self._mark or index.meta.get("removal", 0) > self._mark:
                gone = [prefix for prefix in ledger.prefixes() if not index.has_directory(prefix)]
                self.vanished += [
                    prefix + name for prefix in gone for name in ledger.stamps(prefix, b"", None)
                ]
        self.files, self.size, self.oldest = self._scratch.execute(
            "select count(*), total(size), min(time) from (select time, max(size, 0) as size"
            " from owed group by time, path)"
        ).fetchone()

    def _add(self, files: Iterator[Owed]) -> None:
        rows = ((*owed, Stamp.unpack(owed.stamp).size) for owed in files)
        self._scratch.executemany("insert into owed values (?, ?, ?, ?, ?)", rows)

    def _changed(self, index: Index, replay: bool) -> Iterator[Owed]:
        start, end = self._window
        for block in index.changed_since(self._mark, self._window):
            known = self._ledger.stamps(block.prefix, block.first, block.following)
            names = split_names(block.names)
            if not replay and list(known) == names and b"".join(known.values()) == block.stamps:
                continue
            for name, derived, stamp in zip(names, numbers(block.times), split_stamps(block.stamps)):
                had = known.pop(name, None)
                if not replay and had and (had[-8:] == stamp[-8:] if is_unknown(stamp) else had == stamp):
                    continue
                if block.reached and start <= derived <= end:
                    yield Owed(derived, block.prefix + name, stamp)
                elif derived != UNDATED:  # it stays owed, so the mark must stay behind it
                    self._sequence = min(self._sequence, block.sequence - 1)
                    if derived >= start:
                        self._compared = min(self._compared, block.sequence - 1)
            self.vanished += [block.prefix + name for name in known]

    def _unfinished(self, index: Index, follow: bool) -> Iterator[Owed]:
        now, states = time.time(), UNFINISHED
        if abs(now - self._revisited) >= _FOLLOW_REVISIT:
            self._revisited, states = now, REVISITED
        for path, entry in self._ledger.entries_in(*states):
            if follow and 0 <= now - entry.since < _FOLLOW_PAUSE.get(str(entry.state), 0):
                continue
            if found := index.lookup(*split_path(path)):
                owed = Owed(found[0], path, found[1])
                if not self._window.start <= owed.time <= self._window.end:
                    continue
            elif entry.not_before is not None:
                owed = Owed(entry.time, path, entry.stamp, entry.not_before)
            else:
                self.vanished.append(path)
                continue
            if entry.state in UNFINISHED:
                yield owed
            elif owed.stamp == entry.stamp:
                self.rechecks.append(owed)

    def __iter__(self) -> Iterator[Owed]:
        """Oldest first."""
        query = "select time, path, stamp, not_before from owed group by time, path order by time, path"
        return map(Owed._make, self._scratch.execute(query))

    def shown_window(self) -> Window:
        """`auto`, resolved."""
        return self._window if self.oldest in (None, UNDATED) else Window(self.oldest, self._window.end)

    def move_mark(self) -> None:
        """Call once each owed file is delivered, or has an entry that says why not."""
        meta = self._ledger.meta
        if (meta.get("index"), meta.get("mark")) != (self._index_id, self._sequence):
            with transaction(self._ledger.connection):
                meta.set("index", self._index_id)
                meta.set("mark", self._sequence)

    def close(self) -> None:
        self._scratch.close()


def is_written_off(ledger: Ledger, owed: Owed, floor: int | None) -> bool:
    """Whether `marks skip` keeps a file from being delivered. Those already begun go on, also if moved."""
    if floor is None or not UNDATED < owed.time < floor:
        return False
    entry = ledger.entry(owed.path)
    return not ledger.candidates(entry.stream if entry and entry.state != ABSENT else None, owed.stamp)


def owed_files(view: View, ledger: Ledger, window: Window, *, replay: bool = False) -> Iterator[Owed]:
    """What a run would deliver, without changing the ledger."""
    floor = None if replay else ledger.meta.get("floor")
    everything = replay or bool(ledger.meta.get("reset"))
    with closing(view.get(lambda index: Plan(index, ledger, window, replay=everything))) as plan:
        for owed in plan:
            if not is_written_off(ledger, owed, floor):
                yield owed
