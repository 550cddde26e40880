"""What a ledger holds: an entry for each file, which says how much of its content was delivered.

These values are stored. Add fields at the end, with defaults, and never give a number another meaning.
"""

import os
from collections.abc import Iterator
from enum import IntEnum
from itertools import count

from msgspec import Struct

from dirscand.readers.position import START, Position
from dirscand.readers.records import SET_ASIDE


class EntryState(IntEnum):
    DELIVERED = 0
    PARTIAL = 1  # the rest is owed
    HELD = 2  # it may still be being written
    UNREADABLE = 3  # failed for a reason that may pass
    RECENT = 4  # delivered, but so fresh that another write could share its stamp
    SAMPLED = 5  # delivered, with only the ends of its older content compared
    UNINDEXED = 6  # delivered under a name that the index leaves out, so we stat it ourselves
    FAILED = 7  # tried again when it changes
    UNHANDLED = 8
    SKIPPED = 9  # written off by `marks skip`
    LATE = 10  # arrived below that floor afterwards
    IGNORED = 11  # not selected, and no part of a selected log
    DEPARTED = 12  # the content is at its path no more. It is remembered for `retention`.
    MARKER = 13  # such as _SUCCESS or a README, which holds no records


UNFINISHED = (EntryState.PARTIAL, EntryState.HELD, EntryState.UNREADABLE)
FINISHED = (EntryState.DELIVERED, EntryState.RECENT, EntryState.SAMPLED, EntryState.UNINDEXED)
NOT_READ = (EntryState.FAILED, EntryState.UNHANDLED, EntryState.MARKER)  # until the readers change
WRITTEN_OFF = (EntryState.SKIPPED, EntryState.LATE)


class Reason(IntEnum):
    """Why a file got its verdict. `identity.reasons` has the words."""

    UNKNOWN_CONTENT = 0
    SAME_PATH = 1
    SAME_INODE = 2
    KEPT_MTIME = 3
    COMPRESSED = 4
    ROTATED = 5
    ROTATED_AGAIN = 6
    OUTLIVED_ORIGINAL = 7
    OUTGREW_ORIGINAL = 8
    SAME_FILE = 9
    COPY = 10
    SHORTER_COPY = 11
    REWRITTEN = 12
    NEXT_GENERATION = 13
    MISSED_GENERATION = 14
    NEVER_GREW = 15
    IN_THE_MAKING = 16
    ORIGINAL_FIRST = 17
    HISTORY = 18
    UNRELATED = 19
    UNREADABLE = 20
    WITHDRAWN = 21


class Entry(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A file, and its stream: a run of content that keeps its id through renames, copies and compression.

    One entry holds each stream. Others may be copies of it, whose `position` describes only themselves.
    """

    path: bytes
    stamp: bytes  # when `position` was last confirmed
    state: EntryState
    stream: int
    time: int  # the file's derived time
    position: Position = START
    device: int = 0
    inode_generation: int | None = None
    since: float = 0.0  # when we first saw the file as it is now, or its departure; on our clock
    batch: int = 0  # the last one that gave the destination some of this stream
    ended_at_line_end: bool = False  # as some read found it, which shows a writer of whole lines
    founding: bool = False  # the consumer's first run read records of this stream
    reason: Reason = Reason.UNKNOWN_CONTENT
    grown: bool = False  # records were added after some had been read
    origin: bytes | None = None  # the stream's first path, by which its rows are known, if it has moved
    target: bytes | None = None  # where the file really is, if `path` is a symlink
    copy_of: bytes | None = None  # where the stream's own file was, if this is a copy
    note: str | None = None
    watched: bytes | None = None  # the stamp that `since` is about, if the file is not what `stamp` says
    sampled_since: float | None = None  # it has grown since then, and has not been compared in full
    redo_from: int | None = None  # records from this number on are owed again
    stale_rows: int = 0  # the destination has rows up to this number that an ongoing replay replaces
    withdraws: tuple[int, ...] = ()  # streams whose rows go when this one's arrive
    rewritten: bool = False  # other content took this stream's place, and its rows have stayed
    indexed: bool = True
    succeeds_a_log: bool = False  # the stream before it at this path grew, or was rotated

    @property
    def has_content(self) -> bool:
        return bool(self.position.count or self.position.extent)

    @property
    def is_a_log(self) -> bool:
        return self.grown or self.succeeds_a_log

    @property
    def first_path(self) -> bytes:
        return self.origin or self.path


class Reject(Struct, frozen=True, array_like=True, gc=False):
    number: int
    line: int  # 0 if unknown
    reason: str  # empty for records that a transform has dropped; a negative count is of those that it added
    records: int = 1

    @property
    def is_fault(self) -> bool:
        """A row of totals is none."""
        return bool(self.reason) and not self.reason.startswith(SET_ASIDE)


class Erasure(Struct, frozen=True, array_like=True, gc=False):
    """Remove a stream's rows from record `first` up to `end`, before the batch's own rows are written."""

    stream: int
    first: int = 0
    end: int = 2**62
    is_correction: bool = False  # and not a replay, so the rows are kept aside


class Update(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One step of progress on one entry. It is stored only while its batch is on its way."""

    entry: Entry
    records: int = 0
    size: int = 0
    first: int = 0  # records from `first` up to `end` were read
    end: int = 0
    completes: bool = False  # the last step of a file that had something new
    rejects: tuple[Reject, ...] = ()
    erasures: tuple[Erasure, ...] = ()
    forget: bool = False  # remove the entry, in place of storing it
    gap: bool = False  # the stream was replaced and is found nowhere, so its end may be lost
    rows_left: int = 0  # of a rewritten file, that nobody has said what to do with
    is_passed_over: bool = False  # the file has changed, and goes to its program only `once`


def stream_ids() -> Iterator[int]:
    """From a random start, so that ids stay apart between workers, between consumers, and after a restore."""
    return count(int.from_bytes(os.urandom(8)) >> 2)


def place_of(line: int, number: int) -> str:
    return f"line {line}" if line else f"record {number}"
