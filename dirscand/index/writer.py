"""Make the index's files and directories agree with what was seen. There is one writer at a time."""

import sqlite3
import time
from bisect import bisect_left
from collections.abc import Collection, Iterator

from dirscand.database import Meta
from dirscand.index.blocks import (
    MAX_FILES,
    Block,
    merged,
    numbers,
    split_names,
)
from dirscand.index.directories import Directories, Subdirectory
from dirscand.storage.stamps import inodes, is_unknown, mtimes, stamp_range

_BLOCK = ", ".join(Block._fields)
_Stored = tuple[int, bytes, bytes | None, Block]  # id, first name, the next block's first name, contents


class Writer:
    def __init__(self, connection: sqlite3.Connection, by_stat: bool) -> None:
        self.meta = Meta(connection)
        self.directories = Directories(connection)
        self._connection = connection
        self._execute = connection.execute
        self._by_stat = by_stat
        self._sequence = 0
        self.committed: int = self.meta.get("sequence", 0)  # the latest place in the change sequence
        # Ids are not reused while we run: queues and watches may still name a removed directory.
        self._last_id = max(self._execute("select max(id) from directories").fetchone()[0] or 0, 1)

    def begin(self) -> None:
        if not self._connection.in_transaction:
            self._execute("begin immediate")

    def commit(self) -> None:
        self._connection.commit()
        self.committed, self._sequence = self._sequence or self.committed, 0

    @property
    def sequence(self) -> int:
        """This transaction's place in the change sequence.

        It keeps up with the clock, so an index that lost its last commits does not reuse numbers.
        """
        if not self._sequence:
            self._sequence = max(self.meta.get("sequence", 0) + 1, time.time_ns() // 1000)
            self.meta.set("sequence", self._sequence)
        return self._sequence

    def add_directory(self, parent: int, child: Subdirectory, network: bool) -> int:
        self._last_id += 1
        self.directories.add(self._last_id, parent, child, network)
        return self._last_id

    def remove_tree(self, top: int) -> list[int]:
        removed = [top]
        for directory in removed:
            removed += self.directories.children(directory).values()
            for block, _, _, old in self._stored(directory, b"", None):
                self._delete(block, old)
            self._execute("delete from directories where id = ?", (directory,))
        self.meta.set("removal", self.sequence)
        return removed

    def add_files(self, directory: int, seen: Block) -> None:
        """The first files of a directory."""
        if seen.files:
            self._insert(directory, b"", seen)

    def replace_files(self, directory: int, seen: Block, keep: Collection[bytes]) -> bool:
        """`seen` is all there is, apart from the names to `keep`, which could not be looked at."""
        names = split_names(seen.names)
        stored = list(self._stored(directory, b"", None))
        if not stored:
            self.add_files(directory, seen)
            return self._finish(directory, bool(names))
        changed = [self._merge(directory, block, seen, names, None, keep) for block in stored]
        return self._finish(directory, any(changed))

    def update_files(self, directory: int, seen: Block, gone: Collection[bytes]) -> bool:
        """Only the names in `seen` and `gone` were looked at."""
        names = split_names(seen.names)
        touched = sorted([*names, *gone])
        changed, at = False, 0
        while at < len(touched):
            stored = next(self._stored(directory, touched[at], 1), None)
            if stored is None:
                self.add_files(directory, seen)
                return self._finish(directory, bool(names))
            end = len(touched) if stored[2] is None else bisect_left(touched, stored[2], at)
            changed |= self._merge(directory, stored, seen, names, set(touched[at:end]), ())
            at = end
        return self._finish(directory, changed)

    def names_active_since(self, directory: int, mtime: int) -> list[bytes]:
        rows = self._execute(
            "select names, stamps from blocks where directory = ? and active >= ? order by first",
            (directory, mtime),
        )
        return [
            name
            for names, stamps in rows
            for name, modified in zip(split_names(names), mtimes(stamps))
            if modified >= mtime
        ]

    def _stored(self, directory: int, name: bytes, limit: int | None) -> Iterator[_Stored]:
        """The block whose range holds `name`, and those after it."""
        rows = self._execute(
            "select id, first, (select min(first) from blocks where directory = ?1"
            f" and first > b.first), {_BLOCK}"
            " from blocks b where directory = ?1"
            " and first >= (select max(first) from blocks where directory = ?1 and first <= ?2)"
            " order by first limit ?3",
            (directory, name, limit or -1),
        )
        return ((row[0], row[1], row[2], Block._make(row[3:])) for row in rows.fetchall())

    def _merge(
        self,
        directory: int,
        stored: _Stored,
        seen: Block,
        names: list[bytes],
        looked_at: set[bytes] | None,
        keep: Collection[bytes],
    ) -> bool:
        block, first, following, old = stored
        start = bisect_left(names, first)
        end = len(names) if following is None else bisect_left(names, following, start)
        own, times = names[start:end], numbers(seen.times)[start:end]
        stamps = stamp_range(seen.stamps, start, end)
        same_names = b"\0".join(own) == old.names
        if same_names and stamps == old.stamps:
            return False
        if same_names and is_unknown(stamps) and inodes(stamps) == inodes(old.stamps):
            return False
        if same_names and not is_unknown(stamps):  # a scan stats all of its files or none
            new = Block.of(own, times, stamps)
        else:
            gone = (set(split_names(old.names)) if looked_at is None else looked_at).difference(own, keep)
            new = merged(old, own, times, stamps, gone, self._by_stat)
        if new == old:
            return False
        self._delete(block, old)
        if new.files or not first:
            self._insert(directory, first, new)
        else:  # the block before takes over its range, and must show that something there changed
            self._execute(
                "update blocks set sequence = ?3 where directory = ?1"
                " and first = (select max(first) from blocks where directory = ?1 and first < ?2)",
                (directory, first, self.sequence),
            )
        return True

    def _finish(self, directory: int, changed: bool) -> bool:
        if changed:
            self._execute(
                "update directories set digest = null,"
                " active = (select max(active) from blocks where directory = ?1) where id = ?1",
                (directory,),
            )
        return changed

    def _insert(self, directory: int, first: bytes, block: Block) -> None:
        if block.files > MAX_FILES:
            for number, (name, part) in enumerate(block.parts()):
                self._insert(directory, name if number else first, part)
            return
        block_id = self._execute(
            f"insert into blocks (directory, first, sequence, {_BLOCK}) values (?, ?, ?, ?, ?, ?, ?,"
            " ?, ?, ?)",
            (directory, first, self.sequence, *block),
        ).lastrowid
        days = [(day, block_id, files) for day, files in block.days().items()]
        self._connection.executemany("insert into days values (?, ?, ?)", days)

    def _delete(self, block_id: int, block: Block) -> None:
        days = [(day, block_id) for day in block.days()]
        self._connection.executemany("delete from days where day = ? and block = ?", days)
        self._execute("delete from blocks where id = ?", (block_id,))
