"""How far a file has been read, with a fingerprint by which to know that content again."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from xxhash import xxh3_128_digest
from zlib_ng.zlib_ng import crc32  # ten times as fast as the standard library's

SAMPLE = 64 * 1024
HEADS = (16, 128, 1024, 8192)
DIGEST_BYTES = 8
_TRAIL = 16


class Position(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored in ledgers: add new fields at the end, with defaults."""

    offset: int = 0  # bytes of content; if `by_count`, of the records as JSON
    count: int = 0  # records before the offset, bad ones included
    lines: int = 0
    checksum: int = 0  # of all bytes before the offset
    sample: bytes = b""  # a digest of the first and the last 64 KiB before the offset, and of the tail
    heads: tuple[int, ...] = ()  # short checksums of the file's first bytes, to tell files apart cheaply
    context: Any = None  # the format's own, such as a header
    tail: int = 0  # bytes after the offset that were delivered without their separator
    trail: tuple[tuple[int, int], ...] = ()  # offsets and checksums at which earlier reads ended
    by_count: bool = False
    source: "Position | None" = None  # if `by_count`, all the bytes that the records were made from
    elements: "Position | None" = None  # and those of an array up to its closing bracket, to read on from
    in_tail: int = 1  # records that were made of the tail

    @property
    def records(self) -> int:
        return self.count + self.in_tail * bool(self.tail)

    @property
    def extent(self) -> int:
        return self.offset + self.tail


START = Position()
HANDED_OVER = Position(count=1)  # a file that went to a program whole, and was never opened


def heads_of(start: bytes) -> tuple[int, ...]:
    if len(start) < HEADS[0]:
        return ()
    return tuple([crc32(start[:size]) & 0xFFFF for size in HEADS if size <= len(start)])


def whole_position(data: bytes, count: int, lines: int, context: Any) -> Position:
    """After `data`, which is all of a file of at most SAMPLE bytes."""
    digest = xxh3_128_digest(data)[:DIGEST_BYTES]
    return Position(len(data), count, lines, crc32(data), digest, heads_of(data), context)


class Fingerprint:
    """Follows the bytes as they are read."""

    __slots__ = ("checksum", "first", "last", "offset")

    def __init__(self, offset: int = 0, checksum: int = 0, first: bytes = b"", last: bytes = b"") -> None:
        self.offset, self.checksum, self.first, self.last = offset, checksum, first, last

    @classmethod
    def of(cls, blocks: Iterable[bytes]) -> "Fingerprint":
        fingerprint = cls()
        for block in blocks:
            fingerprint.add(block)
        return fingerprint

    def add(self, data: bytes) -> None:
        self.offset += len(data)
        self.checksum = crc32(data, self.checksum)
        if len(self.first) < SAMPLE:
            self.first += data[: SAMPLE - len(self.first)]
        self.last = data[-SAMPLE:] if len(data) >= SAMPLE else (self.last + data)[-SAMPLE:]

    def sample(self, tail: bytes) -> bytes:
        ends = (self.first if self.offset > SAMPLE else b"") + self.last + tail
        return xxh3_128_digest(ends)[:DIGEST_BYTES]

    def agrees_with(self, position: Position, tail: bytes = b"") -> bool:
        own = (self.offset, self.checksum, self.sample(tail))
        return own == (position.offset, position.checksum, position.sample)

    def position(
        self, start: Position = START, count: int = 0, lines: int = 0, context: Any = None, tail: bytes = b""
    ) -> Position:
        """The position here, for a read that began at `start`."""
        trail = start.trail
        if len(trail) >= _TRAIL:  # thin out the older half, so that it reaches far back
            trail = (*trail[1 : _TRAIL // 2 : 2], *trail[_TRAIL // 2 :])
        trail = (*trail, (start.offset, start.checksum)) if start.count else ()
        heads = heads_of(self.first)
        return Position(
            self.offset, count, lines, self.checksum, self.sample(tail), heads, context, len(tail), trail
        )
