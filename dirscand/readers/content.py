"""A file's content as blocks of bytes: decompressed, and in an encoding in which lines can be split."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from typing import IO, Any

from dirscand.config.handlers import BINARY, Handler
from dirscand.readers.compression import compression_of, decompressed
from dirscand.readers.records import Unreadable, wrong_encoding
from dirscand.storage.base import Truncated

BLOCK = 2**20
_GUARD = 4096
ZIP_MAGIC = (b"PK\3\4", b"PK\5\6")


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


class _Seekable(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._at, min(len(buffer), self._size - self._at)) if self._at < self._size else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def encoding_of(start: bytes, stated: str) -> str:
    """A BOM outranks the stated encoding."""
    if start[:1] < b"\xef" or stated.startswith("utf-32"):  # whose BOM starts as UTF-16's does
        return stated
    import webencodings

    found: str = webencodings.decode(start[:3], webencodings.Encoding(stated, codecs.lookup(stated)))[1].name
    # "utf-16" takes the BOM off. A stated byte order that agrees leaves it on, as ledgers have counted it.
    return (
        stated
        if found.replace("-", "") == stated.replace("-", "")
        else found.removesuffix("le").removesuffix("be")
    )


def sliced(blocks: Iterable[bytes], start: int, end: int | None) -> Iterator[bytes]:
    if end is not None and end <= start:
        return
    at = 0
    for block in blocks:
        if at + len(block) > start:
            yield block[max(0, start - at) : None if end is None else end - at]
        at += len(block)
        if end is not None and at >= end:
            return


class Content:
    """Ends at `size`, so that a file which keeps growing is not read for ever."""

    def __init__(
        self, read: Callable[[int, int], bytes], size: int, handler: Handler, first_read: int = BLOCK
    ) -> None:
        """`read` takes an offset and a length. A small `first_read` is enough to know the file by."""
        self.size = size
        self._read = read
        self._start = read(0, min(size, first_read))
        if len(self._start) < min(size, first_read):
            self.size = len(self._start)
        self._compression = compression_of(self._start)
        if handler.members and handler.type != "zipfile" and self._start.startswith(ZIP_MAGIC):
            from dirscand.readers.archive import is_one_file

            self._compression = "zip" if is_one_file(self.as_file()) else None  # such as app.log.1.zip
        self._end: int | None = None
        self._verifies = self.transcoded = False
        self.plain = not self._compression
        self._head = self._start if self.plain else None
        self.encoding = "utf-8" if handler.type in BINARY else encoding_of(self.head, handler.encoding)
        if self.encoding != "utf-8" and "\n".encode(self.encoding) != b"\n":
            self.transcoded, self.plain, self._head = True, False, None

    @property
    def head(self) -> bytes:
        """The first block. Of a damaged file, what comes before the damage."""
        if self._head is None:
            try:
                self._head = next(self.blocks(), b"")
            except Unreadable:
                self._head = b""
        return self._head

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self._end if end is None else end
        if self.plain:
            return self._stored(start, self.size if end is None else min(end, self.size))
        stored, kind = partial(self._stored, 0, self.size), self._compression
        if kind == "zip":
            from dirscand.readers.archive import only_member

            blocks = only_member(self.as_file(), verified=self._verifies)
        else:
            blocks = decompressed(stored, kind, BLOCK, verified=self._verifies) if kind else stored()
        return sliced(self.as_utf8(blocks) if self.transcoded else blocks, start, end)

    def as_file(self) -> IO[bytes]:
        """The bytes as they are stored, for libraries that seek."""
        return io.BufferedReader(_Seekable(self._read, self.size))

    def verified(self) -> "Content":
        """The same content, to deliver. Comparing needs no such care, and often only the start."""
        verified = copy(self)
        verified._verifies, verified._head = True, self.head
        return verified

    def first_bytes(self, length: int) -> "Content":
        """The same content, as it was when it had this length."""
        shorter = copy(self)
        shorter._end, shorter._head = length, self.head[:length]
        shorter.size = length if self.plain else self.size
        return shorter

    def intact_blocks(self) -> Iterator[bytes]:
        """Up to any damage, such as the missing end of a gzip file that is still being written."""
        try:
            yield from self.blocks()
        except Unreadable:
            return

    def require_same_start(self) -> None:
        """After copytruncate, a busy log may be as long as before, with other lines at the same offsets."""
        if self._read(0, min(len(self._start), _GUARD)) != self._start[:_GUARD]:
            raise Truncated

    def _stored(self, at: int, end: int) -> Iterator[bytes]:
        while at < end:
            if not (block := self._start[at:end]):
                block = self._read(at, min(BLOCK, end - at))
                self.require_same_start()
                if not block:
                    raise Truncated
            at += len(block)
            yield block

    def as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(blocks, self.encoding):
                yield text.encode()
        except UnicodeError:
            raise Unreadable(wrong_encoding(self.encoding), may_be_unfinished=True) from None
