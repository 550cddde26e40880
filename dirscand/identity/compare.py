"""Compare a file's bytes with a stream's, or with another file's."""

from typing import NamedTuple

from dirscand.identity.model import Match, Overlap
from dirscand.ledger.model import FINISHED, Entry, EntryState
from dirscand.readers.content import Content
from dirscand.readers.file import RecordFile, can_sample
from dirscand.readers.position import HEADS, Fingerprint, Position
from dirscand.readers.records import Held
from dirscand.storage.base import FileStat
from dirscand.storage.stamps import Stamp, same_inode, same_size_and_mtime

FULL_COMPARISON = 64 * 2**20  # a one-off run compares every changed file up to this size in full


class Thoroughness(NamedTuple):
    """A large log cannot be read again for each line that it gains.

    So that an edit is not missed, it is later.
    """

    full_up_to: int
    sweep_interval: float

    def may_sample(self, entry: Entry, stat: FileStat, now: float) -> bool:
        before, size = Stamp.unpack(entry.stamp), Stamp.unpack(stat.stamp).size
        if entry.sampled_since is not None and not 0 <= now - entry.sampled_since < self.sweep_interval:
            return False
        if stat.stamp == entry.stamp and entry.state is not EntryState.RECENT and entry.sampled_since is None:
            return True  # it was compared at this very stamp
        appended = stat.stamp == entry.stamp or (size > before.size and same_inode(stat.stamp, entry.stamp))
        return appended and size > self.full_up_to


class Comparison(NamedTuple):
    continues: bool
    sampled_since: float | None = None  # for the entry


def continues(file: RecordFile, stat: FileStat, entry: Entry, how: Thoroughness, now: float) -> Comparison:
    """If the file starts with what `entry` has had, it is then ready to read on from there."""
    sampled = how.may_sample(entry, stat, now) and can_sample(file.content, entry.position)
    if not file.starts_with(entry.position, sampled=sampled):
        return Comparison(False)
    proved = stat.stamp == entry.stamp and entry.state is not EntryState.RECENT
    return Comparison(True, (entry.sampled_since or (None if proved else now)) if sampled else None)


def has_nothing_new(file: RecordFile, stat: FileStat, entry: Entry) -> bool:
    """For records that are known by their count: the bytes that they were made from are unchanged."""
    if not entry.position.by_count or entry.state not in FINISHED:
        return False
    if entry.position.source is None:  # as format 1 left it
        return same_size_and_mtime(stat.stamp, entry.stamp) and entry.state is not EntryState.RECENT
    return file.is_source_of(entry.position)


def with_stream(
    file: RecordFile, stat: FileStat, entry: Entry, how: Thoroughness, now: float
) -> tuple[Match, float | None]:
    """Also returns the entry's `sampled_since`."""
    position, content = entry.position, file.content
    if has_nothing_new(file, stat, entry):
        return Match.SAME, None
    try:
        found = continues(file, stat, entry, how, now)
    except Held:
        return Match.MAYBE_SHORTER, None
    if found.continues:
        return Match.SAME if not position.by_count and file.ends_at(
            position
        ) else Match.LONGER, found.sampled_since
    bytes_read = position.source or position
    if not file.heads_agree(position) or (position.by_count and not position.source and content.size):
        return Match.DIFFERENT, None
    size = content.size if content.plain else sum(map(len, content.intact_blocks()))
    if size >= bytes_read.extent and size:
        return Match.DIFFERENT, None
    is_older = Stamp.unpack(stat.stamp).mtime <= Stamp.unpack(entry.stamp).mtime
    return Match.MAYBE_SHORTER if position.by_count else _as_shorter_copy(
        content, size, position, is_older
    ), None


def _as_shorter_copy(content: Content, size: int, position: Position, is_older: bool) -> Match:
    """The stream's own bytes are gone.

    What is left are checksums: of its head, and where earlier reads ended.
    """
    proved = max((head for head in HEADS[: len(position.heads)] if head <= size), default=0)
    if earlier := [step for step in position.trail if step[0] <= size]:
        offset, checksum = earlier[-1]
        if Fingerprint.of(content.blocks(0, offset)).checksum != checksum:
            return Match.DIFFERENT
        return Match.SHORTER
    # A header proves nothing, as every generation has it.
    header_lines = position.lines - position.count if position.context else 0
    has_a_record = content.head[:proved].count(b"\n") > header_lines or proved >= HEADS[-2]
    # Less than a line will do for a file that is too old to be a later generation.
    return (
        Match.SHORTER if has_a_record or (proved and is_older and not header_lines) else Match.MAYBE_SHORTER
    )


def with_file(own: Content, other: Content) -> Overlap:
    is_array = own.head[:200].lstrip().startswith(b"[")
    ours, theirs = own.intact_blocks(), other.intact_blocks()
    mine = yours = b""
    length = 0
    while True:
        mine, yours = mine or next(ours, b""), yours or next(theirs, b"")
        if not (mine and yours):
            return Overlap(Match.LONGER if mine else Match.SHORTER if yours else Match.SAME, length)
        shared = min(len(mine), len(yours))
        if mine[:shared] != yours[:shared]:
            # A JSON array that has gained elements starts with its older self, all but the closing bracket.
            body = (
                mine.rstrip().removesuffix(b"]").rstrip()
                if is_array and mine.rstrip().endswith(b"]")
                else mine
            )
            if yours.startswith(body) and yours[len(body) :].lstrip()[:1] == b"," and not next(ours, b""):
                return Overlap(Match.SHORTER, length + len(mine))
            return Overlap(Match.DIFFERENT, 0)
        mine, yours, length = mine[shared:], yours[shared:], length + shared
