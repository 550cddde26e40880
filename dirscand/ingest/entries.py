"""What the ledger holds: a stream for each file's content, and an entry for each path."""

import os
from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from dirscand.readers.position import START, Position

# An entry's state. None means delivered.
PARTIAL = "partial"  # stopped midway
HELD = "held"  # its end may be unfinished
UNREADABLE = "unreadable"  # failed for a reason that may pass
RECENT = "recent"  # delivered, but so fresh that another write could share its stamp
ROTATED = "rotated"  # delivered under a name that the index leaves out; its writer may still add to it
FAILED = "failed"  # tried again when it changes
UNHANDLED = "unhandled"
SKIPPED = "skipped"  # written off by `marks skip`
LATE = "late"  # arrived below that floor afterwards
ABSENT = "absent"
UNFINISHED: tuple[str, ...] = (PARTIAL, HELD, UNREADABLE)
REVISITED = (*UNFINISHED, RECENT, ROTATED)
VANISHED = "it went away before it could be read"  # a note, and no fault of ours
MUST_INHERIT = 2**63 - 1  # as `not_before`: only its inode links this name to a file of ours


class Stream(Struct, array_like=True, gc=False):
    """One run of content, which keeps its identity through renames, copies and compression."""

    id: int
    origin: bytes  # its first path, by which its records are known
    path: bytes  # where it was last read
    device: int
    birth: bytes | None  # tells its inode from a later use of the same number
    stamp: bytes
    finished: bool = False  # all that a file with this stamp holds is delivered
    redo_from: int | None = None  # records from this number on are owed again
    position: Position = START


class Entry(Struct, array_like=True, gc=False):
    stream: int | None
    stamp: bytes
    time: int  # the file's derived time
    state: str | None = None
    note: str | None = None
    since: float = 0.0  # when this stamp or state was first seen, on our clock
    not_before: int | None = None  # set on a rotated name that only its predecessor led us to


class Reject(Struct, array_like=True, gc=False):
    number: int
    line: int  # 0 if unknown
    reason: str


class Update(Struct, array_like=True, gc=False):
    """One step of progress on one path. It is stored while its batch is on its way."""

    path: bytes
    entry: Entry | None  # None: there is nothing to remember
    stream: Stream | None = None
    records: int = 0
    size: int = 0
    first: int = 0  # records from `first` up to `end` were read
    end: int = 0
    rejects: list[Reject] = []
    erase: bool = False  # rows of this stream from `first` on make way
    superseded: int | None = None  # a stream that was rewritten, whose rows go
    displaced: bool = False  # the path's old content has gone elsewhere: look there first
    other_inode: bytes | None = None  # the stamp of what is at the path now: ask the ledger about that
    wait: float | None = None  # seconds until it has settled
    counts: bool = False  # the last update of a file that had something new


def stream_ids() -> Iterator[int]:
    """From a random start, so that ids stay apart between consumers of one table, and after a restore."""
    return count(int.from_bytes(os.urandom(8)) >> 2)


def place_of(line: int, number: int) -> str:
    return f"line {line}" if line else f"record {number}"


def split_path(path: bytes) -> tuple[bytes, bytes]:
    """A directory's path with its slash, and a name."""
    cut = path.rindex(b"/") + 1
    return path[:cut], path[cut:]
