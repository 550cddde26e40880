"""Files to look at. They are kept in a scratch database, as a first run may owe more than memory holds."""

import sqlite3
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import islice, starmap

from msgspec import Struct
from msgspec.structs import astuple

from dirscand.database import insert_rows
from dirscand.identity.names import shapes_of
from dirscand.storage.stamps import inode_of, inodes, split_stamps

_MAX_SHAPES = 20_000
Flag = bool | int  # SQLite gives one back as a number


class Claim(IntEnum):
    """How a file was found, and so how much of it may be owed."""

    SELECTED = 0  # all that is new
    ROTATION = 1  # left out by a pattern: owed if it is a selected log's, from the consumer's time
    CONTINUATION = 2  # excluded, or below the floor: owed only where it continues a stream
    WITNESS = 3  # nothing: it only shows where content is
    VANISHED = 4  # in the ledger, and no longer where it was


class Owed(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    time: int
    path: bytes
    stamp: bytes
    claim: int = Claim.SELECTED
    known: Flag = False  # the ledger has an entry at this path
    in_index: Flag = True
    recheck: Flag = False  # delivered as far as we know, but worth another look
    suspect: Flag = False  # an earlier look found something else here than the ledger says
    judged: Flag = False  # it was found to be no copy, which holds only while it has this very stamp


_COLUMNS = ", ".join(Owed.__struct_fields__)


class Worklist:
    def __init__(self) -> None:
        self.connection = sqlite3.connect("")
        self._execute = self.connection.execute
        self._execute("pragma journal_mode = off")
        self._execute("pragma cache_size = -8000")
        self._execute(
            "create table owed (path primary key, time, stamp, inode, claim default 0, known default 0,"
            " in_index default 1, recheck default 0, suspect default 0, judged default 0) without rowid"
        )
        self.shapes: set[bytes] | None = set()  # of the files' names; None if there are too many to keep

    def close(self) -> None:
        self.connection.close()

    def add(self, files: Iterable[Owed]) -> None:
        """A path that is there already stays as it is."""
        self._insert("insert or ignore", files)

    def replace(self, files: Iterable[Owed]) -> None:
        self._insert("replace", files)

    def _insert(self, verb: str, files: Iterable[Owed]) -> None:
        query, files = (
            f"{verb} into owed ({_COLUMNS}, inode) values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            iter(files),
        )
        while chunk := list(islice(files, 2000)):  # `files` may itself ask the database
            self._note_shapes(b"\0".join([owed.path.rpartition(b"/")[2] for owed in chunk]))
            rows = [(*astuple(owed), _signed(inode_of(owed.stamp))) for owed in chunk]
            self.connection.executemany(query, rows)

    def add_new(self, prefix: bytes, names: bytes, times: Iterable[int], stamps: bytes) -> None:
        """A whole block of the index, of which the ledger knows nothing."""
        self._note_shapes(names)
        paths = (prefix + names.replace(b"\0", b"\0" + prefix)).split(b"\0")
        # sqlite3 binds a bytearray as it is, but looks for an adapter for each bytes object.
        rows = zip(
            map(bytearray, paths), times, split_stamps(bytearray(stamps)), map(_signed, inodes(stamps))
        )
        insert_rows(self.connection, "insert into owed (path, time, stamp, inode)", 4, rows)

    def _note_shapes(self, names: bytes) -> None:
        if self.shapes is not None:
            self.shapes |= shapes_of(names)
            self.shapes = self.shapes if len(self.shapes) <= _MAX_SHAPES else None

    def remove(self, paths: Iterable[bytes]) -> None:
        self.connection.executemany("delete from owed where path = ?", zip(paths))

    def get(self, path: bytes) -> Owed | None:
        row = self._execute(f"select {_COLUMNS} from owed where path = ?", (path,)).fetchone()
        return Owed(*row) if row else None

    def __contains__(self, path: object) -> bool:
        return bool(self._execute("select 1 from owed where path = ?", (path,)).fetchone())

    def __bool__(self) -> bool:
        return bool(self._execute("select 1 from owed limit 1").fetchone())

    def __len__(self) -> int:
        return int(self._execute("select count(*) from owed").fetchone()[0])

    def oldest_first(self) -> Iterator[Owed]:
        """As the list is now: SQLite sorts it before it gives the first row."""
        return starmap(Owed, self._execute(f"select {_COLUMNS} from owed order by time, path"))

    def in_chunks(self, size: int, *, only_unusual: bool = False) -> Iterator[list[Owed]]:
        """By path. Unusual files are all but the selected ones that are new."""
        last, condition = b"", "and (known or claim or suspect)" * only_unusual
        query = f"select {_COLUMNS} from owed where path > ? {condition} order by path limit {size}"
        while chunk := list(starmap(Owed, self._execute(query, (last,)))):
            yield chunk
            last = chunk[-1].path

    def sharing_inodes(self) -> Iterator[list[bytes]]:
        """The paths of each inode that more than one of the files has, or had."""
        query = "select inode from owed group by inode having count(*) > 1"
        if self._execute(f"{query} limit 1").fetchone():
            self._execute("create index if not exists by_inode on owed (inode)")
            for (inode,) in self._execute(query):
                yield [path for (path,) in self._execute("select path from owed where inode = ?", (inode,))]


def _signed(inode: int) -> int:
    return inode - 2**63  # SQLite's integers are signed
