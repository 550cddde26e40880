"""A file's content as blocks of bytes: decompressed, and in an encoding in which lines can be split."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from dirscand.config.handlers import Handler
from dirscand.errors import reason
from dirscand.readers.records import Unreadable, wrong_encoding

BLOCK = 2**20
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
COMPRESSED_SUFFIXES = (b".gz", b".bz2", b".xz", b".zst", b".zstd")


class BlockStream(io.RawIOBase):
    """Blocks as a file, for libraries that want one."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = iter(blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._blocks), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def sliced(blocks: Iterable[bytes], start: int, end: int | None) -> Iterator[bytes]:
    at = 0
    for block in blocks:
        if at + len(block) > start:
            yield block[max(0, start - at) : None if end is None else end - at]
        at += len(block)
        if end is not None and at >= end:
            return


class Content:
    """Ends at `size`, so that a file which keeps growing is not read for ever."""

    def __init__(self, descriptor: int, size: int, handler: Handler, resume_at: int = 0) -> None:
        self.size = size
        self._descriptor = descriptor
        self._handler = handler
        # When only the end is new, a little of the start is enough to know the file by.
        self._start = os.pread(descriptor, min(size, BLOCK // 16 if resume_at > BLOCK else BLOCK), 0)
        magic = _MAGIC.match(self._start)
        self._compression = magic.lastgroup if magic else None
        self.transcoded = handler.encoding != "utf-8" and "\n".encode(handler.encoding) != b"\n"
        self.plain = not (self._compression or self.transcoded)
        self.head = self._start if self.plain else next(self.blocks(), b"")

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        if self.plain:
            return self._stored(start, self.size if end is None else min(end, self.size))
        blocks = self._decompressed() if self._compression else self._stored(0, self.size)
        return sliced(self.as_utf8(blocks) if self.transcoded else blocks, start, end)

    def _stored(self, at: int, end: int) -> Iterator[bytes]:
        while at < end:
            block = self._start[at:end] or os.pread(self._descriptor, min(BLOCK, end - at), at)
            if not block:
                return
            at += len(block)
            yield block

    def _decompressed(self) -> Iterator[bytes]:
        import importlib

        module = importlib.import_module(_ZSTD if self._compression == "zstd" else str(self._compression))
        try:
            with module.open(io.BufferedReader(BlockStream(self._stored(0, self.size)))) as stream:
                while block := stream.read(BLOCK):
                    yield block
        except Exception as error:  # each of the four libraries has errors of its own
            if getattr(error, "errno", None):
                raise
            raise Unreadable(
                f"corrupt {self._compression} data: {reason(error)}", may_be_unfinished=True
            ) from None

    def as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(blocks, self._handler.encoding):
                yield text.encode()
        except UnicodeError:
            raise Unreadable(wrong_encoding(self._handler), may_be_unfinished=True) from None
