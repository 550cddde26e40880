"""One open file: recognise what was read of it before, and read on from there."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from dirscand.config.handlers import Handler
from dirscand.readers.chunk import Chunk, numbered
from dirscand.readers.compression import compression_of
from dirscand.readers.content import ZIP_MAGIC, BlockStream, Content
from dirscand.readers.formats import LineFormat, Parsing
from dirscand.readers.jsondocument import DocumentReader, is_document
from dirscand.readers.jsonlines import JsonLines
from dirscand.readers.lines import LineReader, SettleState
from dirscand.readers.position import HEADS, SAMPLE, START, Fingerprint, Position, heads_of
from dirscand.readers.reader import Reader
from dirscand.readers.records import MAX_RECORD, Bad, Parsed, Unreadable, wrong_encoding

_encode_lines = msgspec.json.Encoder(
    enc_hook=lambda own: None if type(own) is Bad else float(own)
).encode_lines
_SHORT_NULS = re.compile(rb"(?<!\0)\0{1,3}(?!\0)").findall
_OPENING = re.compile(rb"\s*\[\s*\{").match
_CLOSING_OF_ARRAY = re.compile(rb"\}\s*\]\s*\Z").search
_PLUGIN_CHUNK = 2000
_FILTERED = Handler("textfile")  # a filter's output is UTF-8
_CLOSING = 16  # a document that gains records changes within this many bytes of its old end


def _canonical(records: Any) -> bytes:
    return _encode_lines(records) if type(records) is list else bytes(records.canonical())


class RecordFile:
    """Line formats resume at a byte offset. Documents, filtered files and plug-ins resume by count."""

    def __init__(self, reader: Reader, content: Content, settle: SettleState) -> None:
        self.settle = settle
        self.content = content
        self._reader = reader
        self._handler = reader.handler
        self._filtered: IO[bytes] | None = None
        self._resume_after: Position | None = None
        self._recognised: tuple[Fingerprint, bytes] | None = None

    def close(self) -> None:
        if self._filtered:
            self._filtered.close()

    def heads_agree(self, position: Position) -> bool:
        return all(a == b for a, b in zip(heads_of(self.content.head[: HEADS[-1]]), position.heads))

    def starts_with(self, position: Position, *, sampled: bool = False) -> bool:
        """Whether the file starts with what was read up to `position`. If so, `read` may go on from there."""
        try:
            return self._has_records(position) if position.by_count else self._has_bytes(position, sampled)
        except Unreadable as error:
            if not error.lasting:
                raise
            return False

    def _has_bytes(self, position: Position, sampled: bool) -> bool:
        content, offset = self.content, position.offset
        if not self.heads_agree(position) or (content.plain and content.size < position.extent):
            return False
        if sampled and can_sample(content, position):
            ends = (b"".join(content.blocks(at, at + SAMPLE)) for at in (0, offset - SAMPLE))
            fingerprint = Fingerprint(offset, position.checksum, *ends)
        else:
            fingerprint = Fingerprint.of(content.blocks(0, offset))
        tail = b"".join(content.blocks(offset, position.extent)) if position.tail else b""
        self._recognised = fingerprint, tail
        return fingerprint.agrees_with(position, tail)

    def ends_at(self, position: Position) -> bool:
        """For a file that starts with `position`: whether it has no more bytes than were read then."""
        if position.by_count:
            return position.source is not None and self.is_source_of(position)
        if self.content.plain:
            return self.content.size == position.extent
        with suppress(Unreadable):
            return not any(self.content.blocks(position.extent))
        return True

    def is_source_of(self, position: Position) -> bool:
        """Whether the file has the very bytes from which these records were made. Runs no filter."""
        source = position.source
        if not source or (self.content.plain and self.content.size != source.offset):
            return False
        return Fingerprint.of(self.content.intact_blocks()).agrees_with(source)

    def _has_records(self, position: Position) -> bool:
        if self._has_elements_of(position):
            self._recognised = Fingerprint(position.offset, position.checksum), b""
            return True
        fingerprint, count = self._first_records(position.count)
        self._recognised = fingerprint, b""
        if _same_records(fingerprint, position) or count < position.count:
            return count == position.count
        # A filter may give other records each time, as one does that adds the time. If it does so
        # even for the old bytes, then the file's records can only be known by their number.
        source = position.source
        if not (source and Fingerprint.of(self.content.blocks(0, source.offset)).agrees_with(source)):
            return False
        with closing(
            RecordFile(self._reader, self.content.first_bytes(source.offset), SettleState())
        ) as file:
            return not _same_records(file._first_records(position.count)[0], position)

    def _has_elements_of(self, position: Position) -> bool:
        """Whether the file starts with the bytes of an array that was read, up to its closing bracket."""
        if not (elements := position.elements) or not self._is_plain_document():
            return False
        found = Fingerprint.of(self.content.blocks(0, elements.offset)).agrees_with(elements)
        self._resume_after = elements if found else None
        return found

    def _is_plain_document(self) -> bool:
        is_special = (
            self._handler.filters
            or self._reader.plugin
            or self._handler.records
            or self.content.encoding != "utf-8"
        )
        return not is_special and self.content.plain and self._is_document(self.content)

    def _elements(self) -> Position | None:
        """If the file is one large array of objects: its bytes up to the end of the last."""
        content = self.content
        if content.size <= SAMPLE or not self._is_plain_document() or not _OPENING(content.head):
            return None
        if not (closing := _CLOSING_OF_ARRAY(end := b"".join(content.blocks(content.size - 200)))):
            return None
        fingerprint, lines = Fingerprint(), 0
        for block in content.blocks(0, content.size - len(end) + closing.start() + 1):
            fingerprint.add(block)
            lines += block.count(b"\n")
        return replace(fingerprint.position(lines=lines), heads=())

    def _records_after(self, start: Position) -> Iterator[Chunk]:
        if not (start.count and self._resume_after):
            yield from self._counted(start.count, None)
            return
        blocks, count = chain([b"["], self.content.blocks(self._resume_after.offset)), start.count
        for items, lines, *_ in DocumentReader(
            JsonLines(self._handler, None, self._reader.as_dicts),
            blocks,
            "utf-8",
            self._resume_after.lines + 1,
        ).read():
            yield numbered(count, items, lines, START)
            count += len(items)

    def _first_records(self, wanted: int) -> tuple[Fingerprint, int]:
        fingerprint, count = Fingerprint(), 0
        for chunk in self._counted(0, wanted):
            fingerprint.add(_canonical(chunk.records))
            count += len(chunk.records)
        return fingerprint, count

    def has_lines(self, start: Position) -> bool:
        """Whether it resumes at a byte offset."""
        return not (start.by_count if start.offset else self._resumes_by_count())

    def read(self, start: Position = START, until: int | None = None) -> Iterator[Chunk]:
        """`start` is START, or the position that `starts_with` has just recognised.

        A file that `has_lines` can be read `until` an offset, as far as records are whole there.
        """
        fingerprint, tail = self._recognised if start.extent and self._recognised else (Fingerprint(), b"")
        if self.has_lines(start):
            # Records are compared with those of a tail, so both have to be dicts.
            parsing, settle = (
                self._reader.as_dicts if tail else self._reader.parsing,
                None if until else self.settle,
            )
            yield from self._lines(self.content, start, fingerprint, tail, until, settle, parsing)
            return
        bytes_read = Fingerprint.of(self.content.intact_blocks())
        heads = heads_of(bytes_read.first[: max(0, bytes_read.offset - _CLOSING)])
        source, count = replace(bytes_read.position(), heads=()), start.count
        position = start
        for chunk in self._records_after(start):
            fingerprint.add(_canonical(chunk.records))
            count += len(chunk.records)
            position = Position(
                fingerprint.offset, count, 0, fingerprint.checksum, b"", heads, by_count=True, source=source
            )
            chunk.position = position
            yield chunk
        if count:  # this also notes the new bytes of a file that has no new records
            yield numbered(
                0, [], [], replace(position, heads=heads, source=source, elements=self._elements())
            )

    def read_again(self, end: Position) -> Iterator[Chunk]:
        """What was read up to `end`."""
        if end.by_count:
            return self._counted(0, end.count)
        return self._lines(self.content, START, Fingerprint(), b"", end.extent, SettleState())

    def _resumes_by_count(self) -> bool:
        is_special = self._handler.filters or self._reader.plugin or self._reader.is_binary
        return bool(is_special) or self._is_archive(self.content) or self._is_document(self.content)

    def _is_archive(self, content: Content) -> bool:
        return self._handler.type == "zipfile" or bool(
            self._handler.members and content.plain and content.head.startswith(ZIP_MAGIC)
        )

    def _is_document(self, content: Content) -> bool:
        if self._handler.type != "jsonfile" or self._handler.record_separator not in (None, "\n", "\r\n"):
            return False
        return bool(self._handler.records) or is_document(
            content.head[:SAMPLE], content.plain and content.size <= SAMPLE
        )

    def _encoding_of(self, content: Content) -> str:
        is_parsed_here = content is not self.content or not (self._handler.filters or self._reader.plugin)
        if is_parsed_here and "\0" not in (self._handler.record_separator or ""):
            _require_text(content.head[:256], self._handler.encoding)
        return "utf-8" if content.transcoded else content.encoding

    def _lines(
        self,
        content: Content,
        start: Position,
        fingerprint: Fingerprint,
        tail: bytes,
        end: int | None,
        settle: SettleState | None,
        parsing: Parsing | None = None,
    ) -> Iterator[Chunk]:
        separator = (self._handler.record_separator or "\n").encode().replace(b"\r\n", b"\n")
        sample = fingerprint.first if start.lines else content.head[:-1]  # a resumed file keeps its choice
        if separator == b"\n" and b"\r" in sample and b"\n" not in (sample if start.lines else content.head):
            separator = b"\r"  # as old Mac spreadsheets end lines
        encoding = self._encoding_of(content)

        def from_the_top() -> Iterator[str]:
            stream = io.BufferedReader(BlockStream(content.intact_blocks()))
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
            return (line.lstrip("\0\ufeff") for line in iter(lambda: text.readline(MAX_RECORD), ""))

        def line_format(context: Any) -> LineFormat:
            return self._reader.line_format(context, parsing or self._reader.as_dicts, from_the_top)

        reader = LineReader(line_format, separator, encoding, start, fingerprint, tail)
        return reader.read(content.verified().blocks(start.offset, end), settle, content.plain)

    def _counted(self, start: int, end: int | None) -> Iterator[Chunk]:
        """The records from number `start` up to `end`, found by parsing from the top."""
        at = 0
        for items, lines, _, reader in self.from_the_top():
            part = slice(max(0, start - at), None if end is None else end - at)
            if items[part]:
                yield numbered(max(at, start), items[part], lines[part], START, reader)
            at += len(items)
            if end is not None and at >= end:
                return

    def from_the_top(self, budget: Any = None) -> Iterator[Parsed]:
        """A member of a zip archive is read within that archive's `budget`."""
        if not (self.content.head or any(self.content.blocks())):
            return
        content = self._through_filters() if self._handler.filters else self.content
        if self._reader.plugin:
            yield from self._from_plugin(content)
        elif self._reader.is_binary or self._is_archive(content):
            from dirscand.readers.binary import read_binary

            yield from read_binary(content, self._reader, self._is_archive(content), budget)
        elif self._is_document(content):
            yield from DocumentReader(
                JsonLines(self._handler, None, self._reader.as_dicts),
                content.verified().blocks(),
                self._encoding_of(content),
            ).read()
        else:
            settle = SettleState() if self._handler.filters else self.settle
            parsing = self._reader.parsing if self._handler.type == "csvfile" else None
            for chunk in self._lines(content, START, Fingerprint(), b"", None, settle, parsing):
                yield Parsed(chunk.records, chunk.lines)

    def _require_end(self) -> None:
        """A filter or a plug-in would pass on a record that is cut off."""
        content = self.content
        if content.plain and b"".join(content.blocks(content.size - 1)) not in (b"\n", b"]", b"}"):
            self.settle.require_finished()

    def _through_filters(self) -> Content:
        from dirscand.readers.filters import run_filters

        if not self._filtered:
            self._require_end()
            blocks, encoding = self.content.blocks(), self._encoding_of(self.content)
            self._filtered = run_filters(
                blocks if encoding == "utf-8" else self.content.as_utf8(blocks), self._handler.filters
            )
        descriptor = self._filtered.fileno()
        return Content(
            lambda at, size: os.pread(descriptor, size, at), os.fstat(descriptor).st_size, _FILTERED
        )

    def _from_plugin(self, content: Content) -> Iterator[Parsed]:
        assert self._reader.plugin
        self._require_end()
        items: list[Any] = []
        try:
            for record in self._reader.plugin(io.BufferedReader(BlockStream(content.verified().blocks()))):
                fit = isinstance(record, dict)
                items.append(msgspec.to_builtins(record, str_keys=True) if fit else Bad(str(record)[:200]))
                if len(items) == _PLUGIN_CHUNK:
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


def can_sample(content: Content, position: Position) -> bool:
    """Whether comparing only the ends of what was read would leave anything out."""
    return content.plain and not position.by_count and position.offset > 2 * SAMPLE


def _require_text(start: bytes, encoding: str) -> None:
    """A write in progress leaves long runs of NUL bytes, which are waited for.

    Many short ones never go away.
    """
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise Unreadable(
            "it is a workbook or a zip archive, and not text; see the handler's type and extension"
        )
    if compression_of(start):
        raise Unreadable("it is compressed twice")
    if 0 in start and len(_SHORT_NULS(start)) > len(start) // 16 + 1:
        raise Unreadable(
            f"it has NUL bytes throughout: it is binary, or {wrong_encoding(encoding)}, such as to utf-16-le"
        )


def _same_records(fingerprint: Fingerprint, position: Position) -> bool:
    return (fingerprint.offset, fingerprint.checksum) == (position.offset, position.checksum)
