"""What a format that has its records in lines must be able to do.

Each has a way that goes record by record, and defines the result. For large jobs, most also find runs of
regular lines, which native code then parses.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from dirscand.config.handlers import Handler
from dirscand.readers.records import Bad, Columns, Deferred, Item, Parsed, wrong_encoding
from dirscand.records.batch import Batch
from dirscand.records.column import Column


class Parsing(NamedTuple):
    """What records may be, other than dicts."""

    verbatim: bool = False  # lines of JSON, which are only checked
    as_rows: bool = False  # instances of `row_type`, on their way into columns
    native: bool = False  # Deferred
    exact: bool = False  # their numbers may be LongFloat
    stays_native: bool = False  # the destination makes no Python objects of them, so JSON gains too


AS_DICTS = Parsing()


class Run(NamedTuple):
    parsed: Parsed
    end: int  # where in the data it ends
    lines: int


class LineFormat:
    """Parses whole lines. `context` is what it must remember to resume in the middle of a file."""

    skips_blank_lines = False

    def __init__(
        self,
        handler: Handler,
        context: Any = None,
        parsing: Parsing = AS_DICTS,
        from_the_top: Callable[[], Iterator[str]] = lambda: iter(()),
    ) -> None:
        """`from_the_top` gives the file's lines again."""
        self.handler, self.context, self.parsing, self.from_the_top = handler, context, parsing, from_the_top

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        """`lines` are UTF-8, without separators, and numbered from `first`. No more follow if `final`."""
        if not self.skips_blank_lines:
            return Parsed(list(map(self.item, lines)), range(first, first + len(lines)))
        numbers = [number for number, line in enumerate(lines, first) if line.strip()]
        return Parsed([self.item(lines[number - first]) for number in numbers], numbers)

    def item(self, line: bytes) -> Item:
        try:
            return self.record(line.removesuffix(b"\r").decode())
        except UnicodeDecodeError:
            return Bad(wrong_encoding(self.handler.encoding))

    def record(self, line: str) -> Item:
        """For formats in which each line is one record."""
        raise NotImplementedError

    def is_complete(self, line: bytes) -> bool:
        """Whether a last line is whole for certain, though no separator follows it."""
        return False

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        """As many of the lines from `start` as need not go through `parse`. `data` is valid UTF-8."""
        return None

    def run_to(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        """For lines that are one item each, and that `columns` takes."""
        if self.skips_blank_lines:  # a line that starts with a space may be one
            blank = _blank_line(data, start, end)
            end = start if data[start : start + 1].isspace() else blank.start() + 1 if blank else end
        if not (self.parsing.native and (count := data.count(b"\n", start, end))):
            return None
        return Run(Parsed(self.unparsed(data[start:end], count), range(first, first + count)), end, count)

    def unparsed(self, data: bytes, count: int, separator: bytes = b"\n") -> "Unparsed":
        def parse(joined: bytes) -> Columns | list[Item]:
            return self.columns(joined) or list(map(self.item, joined.split(separator)[:-1]))

        return Unparsed(parse, repr(self.context), data, count, separator)

    def columns(self, data: bytes) -> Columns | None:
        """Parse runs with native code. None: they have to go record by record after all."""
        return None

    def patched(self, columns: list[Column], odd: dict[int, Item]) -> Columns | None:
        """Put the records that native code has left out into their rows."""
        import pyarrow as pa

        from dirscand.records import arrow

        good = {row: item for row, item in odd.items() if not isinstance(item, Bad)}
        fields = [column.field for column in columns]
        if any(list(record) != fields for record in good.values()):
            return None
        if good:
            rows = pa.arange(0, len(columns[0].values))
            mask = arrow.compute().is_in(rows, arrow.integers(good))
            for at, column in enumerate(columns):
                own = pa.array([record[column.field] for record in good.values()], pa.string())
                values = arrow.compute().replace_with_mask(column.values.cast(own.type), mask, own)
                columns[at] = Column(column.field, "string", values)
        return Columns(columns, {row: item.reason for row, item in odd.items() if isinstance(item, Bad)})


_blank_line = re.compile(rb"\n\s").search


class Unparsed(Deferred):
    """Whole lines, each of which is one record."""

    __slots__ = ("_count", "_data", "_parse", "_parsed", "_separator", "kin")

    def __init__(
        self,
        parse: Callable[[bytes], Columns | list[Item]],
        kin: Hashable,
        data: bytes,
        count: int,
        separator: bytes = b"\n",
    ) -> None:
        self._parse, self.kin, self._data, self._count, self._separator = parse, kin, data, count, separator
        self._parsed: Columns | list[Item] | None = None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice) -> "Unparsed":
        if part.indices(self._count) == (0, self._count, 1):
            return self
        lines = self._data.split(self._separator)[:-1][part]
        return Unparsed(
            self._parse, self.kin, self._separator.join([*lines, b""]), len(lines), self._separator
        )

    def joined(self, all_parts: list["Unparsed"]) -> Columns | list[Item]:
        parsed, self._parsed = self._parsed, None
        if parsed and len(all_parts) == 1:
            return parsed
        return self._parse(b"".join([part._data for part in all_parts]))

    def canonical(self) -> bytes:
        """For CSV: the records as lines of JSON, by which those in a zip archive are known again."""
        from dirscand.records import arrow

        self._parsed = parsed = self._parse(self._data)
        assert isinstance(parsed, Columns)
        return arrow.strings_as_json(parsed.columns) or Batch([], self._count, parsed.columns).json_lines()
