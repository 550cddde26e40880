"""Files are stored in blocks: neighbours by name from one directory, packed column by column.

A row for each file would cost more to write than the file costs to stat.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dirscand.dating.window import DAY, UNDATED
from dirscand.storage.stamps import is_unknown, mtimes, same_inode, split_stamps, stamp_range

MAX_FILES = 256
# The time under which the index files an unselected rotation of a selected name, such as app.log.1
# where only app.log is selected. Ingestion needs to see those. No window reaches this far down.
ROTATION_ONLY = UNDATED - DAY


def numbers(packed: bytes) -> "memoryview[int]":
    """A block's derived times."""
    return memoryview(packed).cast("q")


def split_names(packed: bytes) -> list[bytes]:
    return packed.split(b"\0") if packed else []


class Block(NamedTuple):
    names: bytes
    times: bytes
    stamps: bytes
    files: int
    oldest: int
    newest: int
    active: int  # the newest mtime

    @classmethod
    def of(cls, names: Sequence[bytes], times: Sequence[int], stamps: bytes) -> "Block":
        if not names:
            return EMPTY
        packed = array("q", times).tobytes()
        return cls(b"\0".join(names), packed, stamps, len(names), min(times), max(times), max(mtimes(stamps)))

    def days(self) -> dict[int, int]:
        """How many of the files fall on each UTC day."""
        if self.oldest // DAY == self.newest // DAY:
            return {self.oldest // DAY: self.files} if self.files else {}
        return Counter([time // DAY for time in numbers(self.times)])

    def parts(self) -> Iterator[tuple[bytes, "Block"]]:
        """Blocks of a size to store, each with its first name. They leave room to grow."""
        names, times = split_names(self.names), numbers(self.times).tolist()
        step = MAX_FILES if self.files <= MAX_FILES else MAX_FILES // 2
        for at in range(0, self.files, step):
            stamps = stamp_range(self.stamps, at, at + step)
            yield names[at], Block.of(names[at : at + step], times[at : at + step], stamps)


EMPTY = Block(b"", b"", b"", 0, 0, 0, 0)


def merged(
    old: Block, names: list[bytes], times: Sequence[int], stamps: bytes, gone: set[bytes], by_stat: bool
) -> Block:
    """`old` without the names that are `gone`, and with the given files as they were just seen."""
    files = dict(zip(split_names(old.names), zip(numbers(old.times), split_stamps(old.stamps))))
    for name in gone:
        files.pop(name, None)
    for name, time, stamp in zip(names, times, split_stamps(stamps)):
        if is_unknown(stamp) and (known := files.get(name)):
            if same_inode(known[1], stamp):  # what stat said before stands
                continue
            time = known[0] if by_stat else time  # until the stat that follows
        files[name] = time, stamp
    order = sorted(files)
    return Block.of(order, [files[name][0] for name in order], b"".join([files[name][1] for name in order]))
