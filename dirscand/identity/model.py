"""What goes into a decision about a group of files, and what comes out."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from dirscand.identity.names import Kind
from dirscand.ledger.model import Entry, EntryState, Reason
from dirscand.ledger.worklist import Claim, Owed
from dirscand.storage.stamps import Stamp


class LiveFile(NamedTuple):
    """A log that exists, or did, and that a file's name makes it a rotation of."""

    path: bytes
    kind: Kind
    token: bytes
    is_in_a_sibling: bool = False  # folder, as web1/app.log is for web2/app.log.1


class Member(NamedTuple):
    owed: Owed
    live: tuple[LiveFile, ...] = ()  # the nearest first
    searched: bool = False  # every place that its former content could have gone to is in the group


class Group(NamedTuple):
    """Files that might share streams, with all that the ledger has on those streams."""

    members: list[Member]
    entries: list[Entry]

    def present_entries(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.state is not EntryState.DEPARTED]


@dataclass(frozen=True, slots=True)
class File:
    """A member of a group, as it is on disk."""

    path: bytes
    stamp: Stamp
    device: int = 0
    has_inode: bool = True
    inode_generation: int | None = None
    target: bytes | None = None
    claim: Claim = Claim.SELECTED
    live: tuple[LiveFile, ...] = ()
    settled: bool = True
    is_history: bool = False  # last written before the consumer's first run
    has_reader: bool = True
    failure: str | None = None  # why it cannot be read
    failure_may_pass: bool = False


class Match(Enum):
    """A file's content, beside a stream's or another file's."""

    SAME = "the same"
    LONGER = "starts with it"
    SHORTER = "is its start"  # beside a stream: proved up to a point where an earlier read ended
    MAYBE_SHORTER = "is shorter, and agrees as far as can be told"
    DIFFERENT = "differs"


class Overlap(NamedTuple):
    match: Match
    length: int  # of the first file's content, if all of it is in the second


@dataclass
class Matches:
    """Comparisons of bytes that have been made. Streams are known by their place in the list."""

    with_stream: dict[tuple[bytes, int], Match] = field(default_factory=dict)
    with_file: dict[tuple[bytes, bytes], Overlap] = field(default_factory=dict)
    heads: dict[bytes, tuple[int, ...]] = field(default_factory=dict)


@dataclass
class Questions:
    """The keys of `Matches` that a decision needs next."""

    with_stream: set[tuple[bytes, int]] = field(default_factory=set)
    with_file: set[tuple[bytes, bytes]] = field(default_factory=set)
    heads: set[bytes] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.with_stream or self.with_file or self.heads)


class Action(Enum):
    RESUME = "resume"  # deliver what `entry` has not had
    COPY = "copy"  # a mere copy of `entry`'s stream, or of the file `original`
    NEW = "new"
    HOLD = "hold"
    IGNORE = "ignore"


class Verdict(NamedTuple):
    action: Action
    reason: Reason
    entry: int | None = None  # a place in the list of streams
    original: bytes | None = None
    has_more: bool = False  # the file goes on beyond what `entry` has had


class Loss(NamedTuple):
    """A stream whose content is in no file of the group, or only in an editor's backup."""

    entry: int
    rewritten_by: bytes | None = None  # the file with other content that has taken its place
    possible_gap: bool = False


class Decision(NamedTuple):
    verdicts: dict[bytes, Verdict]
    losses: list[Loss]
