"""One open file: recognise what was read of it before, and read on from there."""

import io
import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from dirscand.config.handlers import Handler
from dirscand.readers.content import BlockStream, Content
from dirscand.readers.jsondocument import DocumentReader, is_document
from dirscand.readers.lines import LineReader, Patience, Piece
from dirscand.readers.position import HEADS, SAMPLE, START, Fingerprint, Position, heads_of
from dirscand.readers.reader import Reader
from dirscand.readers.records import Bad, Held, Parsed, Unreadable, wrong_encoding

_canonical = msgspec.json.Encoder(enc_hook=lambda bad: None).encode_lines
_PLUGIN_BATCH = 2000


class OpenFile:
    """Line formats resume at a byte offset. Documents and filtered files resume by count."""

    def __init__(
        self, reader: Reader, descriptor: int, size: int, patience: Patience, resume_at: int = 0
    ) -> None:
        self.patience = patience
        self._reader = reader
        self._handler = reader.handler
        self._content = Content(descriptor, size, reader.handler, resume_at)
        self._filtered: IO[bytes] | None = None
        self._recognised: tuple[Fingerprint, bytes] | None = None

    def __enter__(self) -> "OpenFile":
        return self

    def __exit__(self, *_: object) -> None:
        if self._filtered:
            self._filtered.close()

    @property
    def starts_with_hole(self) -> bool:
        return self._content.head.startswith(b"\0")

    def continues(self, position: Position, *, sampled: bool) -> bool:
        """Whether the file starts with what was read up to `position`. If so, `read` may go on from there."""
        content, offset = self._content, position.offset
        if position.by_count:
            fingerprint, tail = Fingerprint(), b""
            try:
                for parsed, _ in self._counted(0, position.count):
                    fingerprint.add(_canonical(parsed.items))
            except Unreadable as error:
                if not error.lasting or not self.patience.settled or not fingerprint.offset:
                    raise
                return False
        elif not self._heads_agree(position) or (content.plain and content.size < position.extent):
            return False
        else:
            if sampled and content.plain and offset > 2 * SAMPLE:
                ends = (b"".join(content.blocks(at, at + SAMPLE)) for at in (0, offset - SAMPLE))
                fingerprint = Fingerprint(offset, position.checksum, *ends)
            else:
                fingerprint = Fingerprint.of(content.blocks(0, offset))
            tail = b"".join(content.blocks(offset, position.extent)) if position.tail else b""
        self._recognised = fingerprint, tail
        return fingerprint.agrees_with(position, tail)

    def _heads_agree(self, position: Position) -> bool:
        return all(a == b for a, b in zip(heads_of(self._content.head[: HEADS[-1]]), position.heads))

    def may_become(self, position: Position) -> bool:
        """Whether this could be a copy, still being made, of what was read up to `position`."""
        if position.by_count:
            return not self._content.size
        return self._content.plain and self._content.size < position.extent and self._heads_agree(position)

    def is_earlier_copy(self, position: Position) -> bool:
        """Whether the file is what was read up to `position`, as it was one or a few reads earlier."""
        if position.by_count or not position.trail or not self._heads_agree(position):
            return False
        size = sum(map(len, self._content.blocks(0, position.extent)))
        earlier = [step for step in position.trail if step[0] <= size < position.extent]
        if not earlier:
            return False
        offset, checksum = earlier[-1]
        return Fingerprint.of(self._content.blocks(0, offset)).checksum == checksum

    def is_start_of(self, descriptor: int, limit: int) -> bool:
        """Whether all of this file's content is also the start of another's first `limit` bytes."""
        other, head = Content(descriptor, limit, self._handler), self._content.head
        if not head or not other.head.startswith(head[: len(other.head)]):
            return False
        own = Fingerprint.of(self._content.blocks(0, limit + 1))
        theirs = Fingerprint.of(other.blocks(0, own.offset))
        return (own.offset, own.checksum, own.sample(b"")) == (
            theirs.offset,
            theirs.checksum,
            theirs.sample(b""),
        )

    def read(self, start: Position = START) -> Iterator[Piece]:
        """`start` is START, or the position that `continues` has just recognised."""
        fingerprint, tail = self._recognised if start.extent and self._recognised else (Fingerprint(), b"")
        if start.by_count if start.offset else self._resumes_by_count():
            count = start.count
            for parsed, _ in self._counted(count, None):
                fingerprint.add(_canonical(parsed.items))
                first, count = count, count + len(parsed.items)
                yield Piece(
                    first,
                    parsed.items,
                    parsed.lines,
                    fingerprint.position(start, count, 0, None, by_count=True),
                )
        else:
            yield from self._lines(
                self._content, start, fingerprint, tail, None, self.patience, self._reader.verbatim
            )

    def read_again(self, end: Position) -> Iterator[tuple[Parsed, int]]:
        """What was read up to `end`, with the number of each piece's first item."""
        if end.by_count:
            return self._counted(0, end.count)
        return _numbered(self._lines(self._content, START, Fingerprint(), b"", end.extent, Patience()))

    def _resumes_by_count(self) -> bool:
        return bool(self._handler.filters or self._reader.plugin) or self._is_document(self._content)

    def _is_document(self, content: Content) -> bool:
        if self._handler.type != "jsonfile" or self._handler.record_separator not in (None, "\n", "\r\n"):
            return False
        return is_document(content.head[:SAMPLE], content.plain and content.size <= SAMPLE)

    def _encoding_of(self, content: Content) -> str:
        if content.head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and self._handler.encoding == "utf-8":
            raise Unreadable(f"{wrong_encoding(self._handler)} to utf-16")
        return "utf-8" if content.transcoded or content is not self._content else self._handler.encoding

    def _lines(
        self,
        content: Content,
        start: Position,
        fingerprint: Fingerprint,
        tail: bytes,
        end: int | None,
        patience: Patience,
        verbatim: bool = False,
    ) -> Iterator[Piece]:
        separator = (self._handler.record_separator or "\n").encode().replace(b"\r\n", b"\n")
        sample = fingerprint.first if start.lines else content.head[:-1]  # a resumed file keeps its choice
        if separator == b"\n" and b"\r" in sample and b"\n" not in (sample if start.lines else content.head):
            separator = b"\r"  # as old Mac spreadsheets end lines
        reader = LineReader(
            self._reader.line_format, separator, self._encoding_of(content), start, fingerprint, tail
        )
        reader.verbatim = verbatim and separator == b"\n" and self._handler.encoding == "utf-8"
        return reader.read(content.blocks(start.offset, end), patience, content.plain)

    def _counted(self, start: int, end: int | None) -> Iterator[tuple[Parsed, int]]:
        """The items from number `start` up to `end`, found by parsing from the top."""
        at = 0
        for items, lines, _ in self._from_the_top():
            part = slice(max(0, start - at), None if end is None else end - at)
            if items[part]:
                yield Parsed(items[part], lines[part]), max(at, start)
            at += len(items)
            if end is not None and at >= end:
                return

    def _from_the_top(self) -> Iterator[Parsed]:
        if not self._content.head:
            return
        content = self._through_filters() if self._handler.filters else self._content
        if self._reader.plugin:
            yield from self._from_plugin(content)
        elif self._is_document(content):
            yield from DocumentReader(self._handler, content.blocks(), self._encoding_of(content)).read()
        else:
            patience = Patience() if self._handler.filters else self.patience
            for parsed, _ in _numbered(self._lines(content, START, Fingerprint(), b"", None, patience)):
                yield parsed

    def _require_end(self) -> None:
        """A filter or a plug-in would pass on a record that is cut off."""
        content = self._content
        if not self.patience.settled and content.plain:
            last = b"".join(content.blocks(content.size - 1))
            if last not in (b"\n", b"]", b"}"):
                raise Held("its last record may be unfinished")

    def _through_filters(self) -> Content:
        from dirscand.readers.filters import run_filters

        if not self._filtered:
            self._require_end()
            blocks, encoding = self._content.blocks(), self._encoding_of(self._content)
            self._filtered = run_filters(
                blocks if encoding == "utf-8" else self._content.as_utf8(blocks), self._handler.filters
            )
        descriptor = self._filtered.fileno()
        return Content(descriptor, os.fstat(descriptor).st_size, Handler(self._handler.type))

    def _from_plugin(self, content: Content) -> Iterator[Parsed]:
        assert self._reader.plugin
        self._require_end()
        items: list[Any] = []
        try:
            for record in self._reader.plugin(io.BufferedReader(BlockStream(content.blocks()))):
                fit = isinstance(record, dict)
                items.append(msgspec.to_builtins(record, str_keys=True) if fit else Bad(str(record)[:200]))
                if len(items) == _PLUGIN_BATCH:
                    yield Parsed(items, [0] * len(items))
                    items = []
        except (OSError, Unreadable):
            raise
        except Exception as error:
            yield Parsed(items, [0] * len(items))
            raise Unreadable(
                f"the {self._handler.type} reader failed: {error!r}", may_be_unfinished=True
            ) from None
        yield Parsed(items, [0] * len(items))


def _numbered(pieces: Iterator[Piece]) -> Iterator[tuple[Parsed, int]]:
    return ((Parsed(piece.items, piece.lines), piece.first) for piece in pieces)
