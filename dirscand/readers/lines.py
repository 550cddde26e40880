"""Read a line format from a position onwards, holding back what may be unfinished."""

from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from dirscand.readers.chunk import Chunk, numbered
from dirscand.readers.formats import LineFormat
from dirscand.readers.position import Fingerprint, Position
from dirscand.readers.records import MAX_RECORD, TOO_LARGE, Bad, Held, Parsed, Unreadable

_MAX_SKIPPED = 8 * MAX_RECORD  # past this, looking for an oversized record's end is given up
_STEP = 256  # bytes that go record by record where a run has ended
_LONG_RUN = 64  # lines
_BEING_FILLED = "NUL bytes show a write in progress"


def is_clean(data: bytes) -> bool:
    """Whether it is UTF-8 with nothing to take out: no NUL, and no BOM."""
    if data.isascii() or 0 in data:
        return 0 not in data
    try:
        return "\ufeff" not in data.decode()
    except UnicodeDecodeError:
        return False


class SettleState(NamedTuple):
    """What the file's quietness proves."""

    settled: bool = True  # nothing has been written for `settle`
    holes_stay: bool = True  # NUL bytes in its middle will not be filled in
    sign_of_writer: Callable[[bool], str | None] = lambda _: None  # asked only of an unfinished end

    def require_finished(self, *, has_line_end: bool = False) -> None:
        """A record of several lines may go on although its last one `has_line_end`."""
        if sign := self.sign_of_writer(has_line_end):
            raise Held(f"its last record may be unfinished, as {sign}", settles=False)
        if not self.settled:
            raise Held("its last record may be unfinished")


class LineReader:
    def __init__(
        self,
        make: Callable[[Any], LineFormat],
        separator: bytes,
        encoding: str,
        start: Position,
        fingerprint: Fingerprint,
        tail: bytes,
    ) -> None:
        """`fingerprint` is that of the content before `start`, and `tail` what was delivered after it."""
        self._make = make
        self._format = make(start.context)
        self._separator = separator
        self._encoding = encoding
        self._start = start
        self._fingerprint = fingerprint
        self._count, self._lines = start.count, start.lines
        self._tail = tail
        self._from_tail = self._parse_tail(tail).items if tail else []

    def read(self, blocks: Iterable[bytes], settle: SettleState | None, sparse: bool) -> Iterator[Chunk]:
        """With no `settle`, the file goes on beyond the blocks, and what is unfinished there is left."""
        separator, buffer, skipped = self._separator, b"", 0
        for block in blocks:
            if skipped:
                end = block.find(separator)
                skipped += len(block)
                if end < 0 and skipped > _MAX_SKIPPED:
                    break
                self._fingerprint.add(block if end < 0 else block[: end + len(separator)])
                if end < 0:
                    continue
                yield self._advance(Parsed([Bad(TOO_LARGE)], [self._lines + 1]), b"", 1)
                block, skipped = block[end + len(separator) :], 0
            buffer += block
            if b"\0" in buffer and b"\0" not in separator:
                if not (settle and settle.holes_stay) and (hole := buffer.find(b"\0\0")) >= 0:
                    yield from self._whole_lines(buffer[:hole])
                    raise Held(_BEING_FILLED, settles=False)
                if sparse and not buffer.strip(b"\0"):  # a hole can be longer than any record
                    self._fingerprint.add(buffer[:-1])
                    buffer = b"\0"
            if separator in block or len(separator) > 1:
                buffer = yield from self._whole_lines(buffer)
            if len(buffer) > MAX_RECORD:
                self._fingerprint.add(buffer)
                buffer, skipped = b"", len(buffer)
        if not settle:
            return
        if skipped:
            raise Unreadable(f"line {self._lines + 1}: {TOO_LARGE}")
        if buffer:
            yield from self._last_line(buffer, settle)

    def _whole_lines(self, buffer: bytes) -> Generator[Chunk, None, bytes]:
        """Deliver the whole records in `buffer`, and return the rest."""
        if self._format.skips_blank_lines and not self._from_tail and buffer.isspace():
            blank, separator, rest = buffer.rpartition(self._separator)
            if separator:
                yield self._advance(Parsed([], []), blank + separator, blank.count(separator) + 1)
            return rest
        at, end, step = 0, buffer.rfind(b"\n") + 1, _STEP
        has_runs = any(self._format.parsing) and (self._separator, self._encoding) == (b"\n", "utf-8")
        if not (has_runs and is_clean(buffer[:end])):
            return (yield from self._record_by_record(buffer))
        while at < end:
            run = self._format.run(buffer, at, end, self._lines + 1)
            if run and (run.lines >= _LONG_RUN or not at or run.end == end):
                yield self._advance(run.parsed, buffer[at : run.end], run.lines)
                at, step = run.end, _STEP
            else:  # where runs are short, looking for them costs more than it saves
                step = 4 * step + (run.end - at if run else 0)
            if (stop := buffer.find(b"\n", at + step, end) + 1 or end) > at:
                at = stop - len((yield from self._record_by_record(buffer[at:stop])))
            if stop == end:
                break
        return buffer[at:]

    def _record_by_record(self, buffer: bytes) -> Generator[Chunk, None, bytes]:
        lines = buffer.split(self._separator)
        rest = lines.pop()
        if not lines:
            return rest
        parsed = self._parse(self._format, buffer, lines, False)
        if parsed.left:
            rest = self._separator.join([*lines[-parsed.left :], rest])
        if used := len(lines) - parsed.left:
            yield self._advance(parsed, buffer[: len(buffer) - len(rest)], used)
        return rest

    def _last_line(self, rest: bytes, settle: SettleState) -> Iterator[Chunk]:
        if rest.endswith(b"\0"):
            raise Held(_BEING_FILLED, settles=False)
        if rest == self._tail:
            return
        if self._format.is_complete(rest.removeprefix(BOM_UTF8)):
            yield self._advance(self._parse(self._format, rest, [rest], True), rest, 0)
        else:
            settle.require_finished(has_line_end=rest.endswith(self._separator))
            # The offset stays before it: it may yet grow, and is then delivered under the same number.
            self._tail = rest
            yield self._chunk(self._count, self._parse_tail(rest), is_tail=True)

    def _parse_tail(self, tail: bytes) -> Parsed:
        lines = tail.removesuffix(self._separator).split(self._separator)
        return self._parse(self._make(self._format.context), tail, lines, True)

    def _parse(self, line_format: LineFormat, data: bytes, lines: list[bytes], final: bool) -> Parsed:
        if b"\0" in data or (b"\xef" in data and BOM_UTF8 in data):  # joined files have a BOM each
            lines = [line.lstrip(b"\0").removeprefix(BOM_UTF8) for line in lines]
        if self._encoding != "utf-8":
            lines = [
                line.decode(self._encoding, "surrogateescape").encode(errors="surrogatepass")
                for line in lines
            ]
        return line_format.parse(lines, self._lines + 1, final)

    def _advance(self, parsed: Parsed, data: bytes, lines: int) -> Chunk:
        first = self._count
        self._fingerprint.add(data)
        self._count += len(parsed.items)
        self._lines += lines
        self._tail = self._tail[len(data) :]
        return self._chunk(first, parsed)

    def _chunk(self, first: int, parsed: Parsed, *, is_tail: bool = False) -> Chunk:
        position = self._fingerprint.position(
            self._start, self._count, self._lines, self._format.context, self._tail
        )
        if not self._from_tail:
            chunk = numbered(first, parsed.items, parsed.lines, position)
        else:  # most often only the separator was added, and there is nothing to deliver again
            pairs = list(zip(self._from_tail, parsed.items))
            same = next((at for at, (old, new) in enumerate(pairs) if old != new), len(pairs))
            self._from_tail = self._from_tail[same:] if same == len(parsed.items) else []
            chunk = numbered(first + same, parsed.items[same:], parsed.lines[same:], position)
            chunk.replaces = same < len(pairs)
        if self._tail:
            chunk.position = replace(position, in_tail=len(parsed.items if is_tail else self._from_tail))
        return chunk
