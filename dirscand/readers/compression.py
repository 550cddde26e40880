"""gzip, bzip2, xz and zstd, recognised by their content."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import chain
from typing import Any

from zlib_ng import zlib_ng

from dirscand.errors import reason
from dirscand.readers.records import Unreadable

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MAX_ZSTD_WINDOW = 31  # as in `zstd --long=31`, the most that the format has: 2 GiB
_STEP = 2**16  # output that is asked for at once, and so the most that damage can take with it
_HELD_BACK = 16 * 2**20

Stored = Callable[[], Iterable[bytes]]  # gives a file's bytes, from the start each time


class _CutShort(Unreadable):
    pass


def compression_of(start: bytes) -> str | None:
    magic = _MAGIC.match(start)
    return magic.lastgroup if magic else None


class _Gzip:
    """zlib-ng's decompressor, with the interface that the other three have."""

    def __init__(self) -> None:
        self._inner = zlib_ng.decompressobj(31)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        inner = self._inner
        output: bytes = inner.decompress(inner.unconsumed_tail + data, max_length)
        self.needs_input, self.eof, self.unused_data = len(output) < max_length, inner.eof, inner.unused_data
        return output


def _decompressor(kind: str) -> Any:
    if kind == "zstd":
        zstd = import_module(_ZSTD)
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW})
    if kind == "gzip":
        return _Gzip()
    return (
        import_module("bz2").BZ2Decompressor() if kind == "bz2" else import_module("lzma").LZMADecompressor()
    )


def decompressed(stored: Stored, kind: str, size: int, *, verified: bool) -> Iterator[bytes]:
    """Blocks of about `size`. What comes before damage is given before the error is raised.

    If they have to be `verified`, nothing is given of a stream that turns out to be damaged. One that is
    only cut short is right as far as it goes.
    """
    parts, length = [], 0
    try:
        for part in _verified(stored, kind) if verified else filter(None, _parts(stored(), kind)):
            parts.append(part)
            if (length := length + len(part)) >= size:
                yield b"".join(parts)
                parts, length = [], 0
    except Unreadable:
        if length:
            yield b"".join(parts)
        raise
    if length:
        yield b"".join(parts)


def _verified(stored: Stored, kind: str) -> Iterator[bytes]:
    """A stream's checksum is at its end. So a short stream is held back, and a long one is read twice."""
    parts, held, length, streams = _parts(stored(), kind), list[bytes](), 0, 0
    try:
        for part in parts:
            if part is None:
                yield from held
                held, length, streams = [], 0, streams + 1
                continue
            held.append(part)
            if (length := length + len(part)) > _HELD_BACK:
                break
        else:
            return
    except _CutShort:
        yield from held
        raise
    sound, damage = 0, None
    try:
        for part in _parts(stored(), kind):
            sound += part is None
    except Unreadable as error:
        damage = None if isinstance(error, _CutShort) else error
    for part in chain(held, parts):
        if damage and streams >= sound:
            raise damage
        streams += part is None
        yield part or b""


def _parts(blocks: Iterable[bytes], kind: str) -> Iterator[bytes | None]:
    """With a None at the end of each stream."""
    # Not the libraries' file objects: those of bz2 and lzma end quietly at a damaged or padded later stream.
    stream: Any = None
    for data in (block[at : at + _STEP] for block in blocks for at in range(0, len(block), _STEP)):
        while stream or (data := data.lstrip(b"\0")):  # zeros between streams are padding
            stream = stream or _decompressor(kind)
            try:
                output = stream.decompress(data, _STEP)
            except Exception as error:  # each of the four libraries has errors of its own
                raise Unreadable(f"corrupt {kind} data: {reason(error)}", may_be_unfinished=True) from None
            yield output
            if stream.eof:
                yield None
                data, stream = stream.unused_data, None
            elif stream.needs_input:
                break
            else:
                data = b""
    if stream:
        raise _CutShort(f"corrupt {kind} data: the file ends too early", may_be_unfinished=True)
