"""Files are stored in blocks: neighbours by name from one directory, packed column by column.

A row for each file would cost more to write than the file costs to stat.
"""

import os
import struct
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dirscand.dating.window import DAY

MAX_FILES = 256
NANO = 10**9
NEVER_STATTED = 2**63 - 1  # as an mtime it counts as recent, so the next pass stats the file
STAMP = struct.Struct("<qqqQ")
STAMP_SIZE = STAMP.size


class Stamp(NamedTuple):
    """What stat said of a file. Times are in nanoseconds, on the file server's clock."""

    size: int
    mtime: int
    ctime: int
    inode: int

    @classmethod
    def unpack(cls, packed: bytes) -> "Stamp":
        return cls._make(STAMP.unpack(packed))


def pack_stat(found: os.stat_result) -> bytes:
    mtime = max(-NEVER_STATTED, min(found.st_mtime_ns, NEVER_STATTED - 1))  # 64 bits end in 2262
    return STAMP.pack(found.st_size, mtime, found.st_ctime_ns, found.st_ino)


def pack_unknown(inode: int) -> bytes:
    return STAMP.pack(-1, NEVER_STATTED, 0, inode)


def is_unknown(stamp: bytes) -> bool:
    return stamp[7] == 0xFF


def numbers(packed: bytes) -> "memoryview[int]":
    """Derived times; or, of stamps, [0::4] sizes, [1::4] mtimes, [2::4] ctimes and [3::4] inodes."""
    return memoryview(packed).cast("q")


def split_names(packed: bytes) -> list[bytes]:
    return packed.split(b"\0") if packed else []


def split_stamps(packed: bytes) -> list[bytes]:
    return [packed[at : at + STAMP_SIZE] for at in range(0, len(packed), STAMP_SIZE)]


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
        return cls(
            b"\0".join(names), packed, stamps, len(names), min(times), max(times), max(numbers(stamps)[1::4])
        )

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
            stamps = self.stamps[at * STAMP_SIZE : (at + step) * STAMP_SIZE]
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
            if known[1][-8:] == stamp[-8:]:  # the same inode: what stat said before stands
                continue
            time = known[0] if by_stat else time  # until the stat that follows
        files[name] = time, stamp
    order = sorted(files)
    return Block.of(order, [files[name][0] for name in order], b"".join([files[name][1] for name in order]))
