"""A stamp is a file's version, packed. Other packages compare stamps whole, or ask this module."""

import os
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

Packed = TypeVar("Packed", bytes, bytearray)
NANO = 10**9
NEVER_STATTED = 2**63 - 1  # as an mtime it counts as recent, so the next pass stats the file
FILE_STAMP = struct.Struct("<qqqQ")
STAMP_SIZE = FILE_STAMP.size
_fields: Callable[[bytes], tuple[int, ...]] = FILE_STAMP.unpack
_DIRECTORY_STAMP = struct.Struct("<QQqq")
NO_DIRECTORY_STAMP = bytes(_DIRECTORY_STAMP.size)


class Stamp(NamedTuple):
    """What stat said of a file. Times are in nanoseconds, on the file server's clock."""

    size: int
    mtime: int
    ctime: int
    inode: int  # means nothing on a store that has no ids

    @classmethod
    def unpack(cls, packed: bytes) -> "Stamp":
        return cls._make(FILE_STAMP.unpack(packed))


class DirectoryStamp(NamedTuple):
    device: int
    inode: int
    mtime: int
    ctime: int

    @classmethod
    def unpack(cls, packed: bytes) -> "DirectoryStamp":
        return cls._make(_DIRECTORY_STAMP.unpack(packed))


def pack_stat(found: os.stat_result) -> bytes:
    try:
        return FILE_STAMP.pack(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
    except struct.error:  # 64 bits of nanoseconds end in 2262
        mtime = max(-NEVER_STATTED, min(found.st_mtime_ns, NEVER_STATTED - 1))
        return FILE_STAMP.pack(found.st_size, mtime, found.st_ctime_ns, found.st_ino)


def pack_directory(found: os.stat_result) -> bytes:
    return _DIRECTORY_STAMP.pack(found.st_dev, found.st_ino, found.st_mtime_ns % 2**63, found.st_ctime_ns)


def pack_version(size: int, seconds: int, version: bytes) -> bytes:
    """For an object. Two versions may share size and second, so the other fields are made of `version`."""
    from hashlib import blake2b

    number = int.from_bytes(blake2b(version, digest_size=8).digest())
    return FILE_STAMP.pack(size, seconds * NANO, seconds * NANO + number % 10**6, number)


def pack_unknown(inode: int) -> bytes:
    """For a file that was listed and not statted."""
    return FILE_STAMP.pack(-1, NEVER_STATTED, 0, inode)


def is_unknown(stamp: bytes) -> bool:
    return stamp[7] == 0xFF


def same_inode(one: bytes, other: bytes) -> bool:
    return one[24:] == other[24:]


def same_size_and_mtime(one: bytes, other: bytes) -> bool:
    """What a rename or a chmod leaves alone."""
    return one[:16] == other[:16]


def shows_no_change(seen: bytes, known: bytes) -> bool:
    """A listing without a stat can only show that the name leads to the same inode."""
    return seen == known or (is_unknown(seen) and same_inode(seen, known))


def split_stamps(joined: Packed) -> list[Packed]:
    return [joined[at : at + STAMP_SIZE] for at in range(0, len(joined), STAMP_SIZE)]


def stamp_range(joined: bytes, start: int, end: int) -> bytes:
    return joined[start * STAMP_SIZE : end * STAMP_SIZE]


def sizes(joined: bytes) -> Sequence[int]:
    """Negative where a file was never statted."""
    return memoryview(joined).cast("q")[0::4]


def mtimes(joined: bytes) -> Sequence[int]:
    return memoryview(joined).cast("q")[1::4]


def ctimes(joined: bytes) -> Sequence[int]:
    return memoryview(joined).cast("q")[2::4]


def inodes(joined: bytes) -> Sequence[int]:
    return memoryview(joined).cast("Q")[3::4]


def size_of(stamp: bytes) -> int:
    return _fields(stamp)[0]


def ctime_of(stamp: bytes) -> int:
    return _fields(stamp)[2]


def inode_of(stamp: bytes) -> int:
    return _fields(stamp)[3]
