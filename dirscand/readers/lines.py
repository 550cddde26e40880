"""Read a line format from a position onwards, holding back what may be unfinished."""

from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from dirscand.readers.batch import Batch, numbered
from dirscand.readers.position import Fingerprint, Position
from dirscand.readers.records import MAX_RECORD, TOO_LARGE, Bad, Held, LineFormat, Parsed, Unreadable

_MAX_SKIPPED = 8 * MAX_RECORD  # past this, looking for an oversized record's end is given up
_BEING_FILLED = "NUL bytes show a write in progress"


class SettleState(NamedTuple):
    """What the file's quietness proves."""

    settled: bool = True  # nothing has been written for `settle`
    holes_stay: bool = True  # NUL bytes in its middle will not be filled in
    sign_of_writer: Callable[[], str | None] = lambda: None  # asked only of an unfinished end

    def require_finished(self) -> None:
        if sign := self.sign_of_writer():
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
        self.verbatim = False  # whether records that are JSON already may stay bytes
        self._make = make
        self._format = make(start.context)
        self._separator = separator
        self._encoding = encoding
        self._start = start
        self._fingerprint = fingerprint
        self._count, self._lines = start.count, start.lines
        self._tail = tail
        self._from_tail = self._parse_tail(tail).items if tail else []

    def read(self, blocks: Iterable[bytes], settle: SettleState, sparse: bool) -> Iterator[Batch]:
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
                if not settle.holes_stay and (hole := buffer.find(b"\0\0")) >= 0:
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
        if skipped:
            raise Unreadable(f"line {self._lines + 1}: {TOO_LARGE}")
        if buffer:
            yield from self._last_line(buffer, settle)

    def _whole_lines(self, buffer: bytes) -> Generator[Batch, None, bytes]:
        """Deliver the whole records in `buffer`, and return the rest."""
        if self._format.skips_blank_lines and not self._from_tail and buffer.isspace():
            blank, separator, rest = buffer.rpartition(self._separator)
            if separator:
                yield self._advance(Parsed([], []), blank + separator, blank.count(separator) + 1)
            return rest
        lines = buffer.split(self._separator)
        rest = lines.pop()
        if not lines:
            return rest
        if self.verbatim and not self._from_tail and self._format.are_records(buffer, lines):
            parsed = Parsed(lines, range(self._lines + 1, self._lines + 1 + len(lines)))
        else:
            parsed = self._parse(self._format, buffer, lines, False)
        if parsed.left:
            rest = self._separator.join([*lines[-parsed.left :], rest])
        if used := len(lines) - parsed.left:
            yield self._advance(parsed, buffer[: len(buffer) - len(rest)], used)
        return rest

    def _last_line(self, rest: bytes, settle: SettleState) -> Iterator[Batch]:
        if rest.endswith(b"\0"):
            raise Held(_BEING_FILLED, settles=False)
        if rest == self._tail:
            return
        if self._format.is_complete(rest.removeprefix(BOM_UTF8)):
            yield self._advance(self._parse(self._format, rest, [rest], True), rest, 0)
        else:
            settle.require_finished()
            # The offset stays before it: it may yet grow, and is then delivered under the same number.
            self._tail = rest
            yield self._batch(self._count, self._parse_tail(rest))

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

    def _advance(self, parsed: Parsed, data: bytes, lines: int) -> Batch:
        first = self._count
        self._fingerprint.add(data)
        self._count += len(parsed.items)
        self._lines += lines
        self._tail = self._tail[len(data) :]
        return self._batch(first, parsed)

    def _batch(self, first: int, parsed: Parsed) -> Batch:
        position = self._fingerprint.position(
            self._start, self._count, self._lines, self._format.context, self._tail
        )
        if not self._from_tail:
            return numbered(first, parsed.items, parsed.lines, position)
        # Most often only the separator was added, and there is nothing to deliver again.
        pairs = list(zip(self._from_tail, parsed.items))
        same = next((at for at, (old, new) in enumerate(pairs) if old != new), len(pairs))
        self._from_tail = self._from_tail[same:] if same == len(parsed.items) else []
        batch = numbered(first + same, parsed.items[same:], parsed.lines[same:], position)
        batch.replaces = same < len(pairs)
        return batch
