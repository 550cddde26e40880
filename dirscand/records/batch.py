"""What readers give and destinations take."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain, repeat
from typing import Any

import msgspec

from dirscand.records.column import JSON, Column, tabulate
from dirscand.records.kinds import ABSENT, TIMES

Record = dict[str, Any]


class Span(msgspec.Struct, gc=False):
    """Where some neighbouring records of a batch came from."""

    numbers: Sequence[int]  # each record's place in its stream
    file: bytes  # the stream's first path
    stream: int
    time: int  # the file's derived time
    step: int  # which step of its parcel read them
    lines: Sequence[int]  # on which each record of that step starts
    first: int  # the number of that step's first record

    def line_of(self, number: int) -> int:
        return self.lines[number - self.first]


class Batch:
    """Records of one or more files, as columns.

    Records that go from JSON to JSON, or to a Python loop, with nothing asked of them, are never turned
    into columns. The batch then holds them as they came: as dicts, or as lines of JSON.
    """

    __slots__ = ("added", "columns", "content", "refused", "rows", "spans")

    def __init__(
        self, spans: list[Span], rows: int, columns: list[Column], content: list[Record] | bytes | None = None
    ) -> None:
        self.spans, self.rows, self.columns, self.content = spans, rows, columns, content
        self.added: list[Column] = []  # ours, such as `_file` and `_rescued`
        self.refused: list[tuple[Span, int, str]] = []  # records that were taken out, with number and reason

    def ranges(self) -> Iterator[tuple[Span, int, int]]:
        """Each span, with the rows that it has."""
        ends = list(accumulate([len(span.numbers) for span in self.spans]))
        return zip(self.spans, [0, *ends], ends)

    def tabulated(self) -> list["Batch"]:
        """As columns; in several batches, if the records have few fields in common."""
        if self.content is None:
            return [self]
        batches, start = [], 0
        for rows, columns in tabulate(self.records()):
            spans = self.spans if rows == self.rows else self._spans_of(range(start, start + rows))
            batches.append(Batch(spans, rows, columns))
            batches[-1].refused = self.refused
            start += rows
        return batches

    def take(self, rows: Sequence[int]) -> "Batch":
        """`rows` are in ascending order."""
        content = None if self.content is None else list(map(self.records().__getitem__, rows))
        taken = Batch(
            self._spans_of(rows), len(rows), [column.take(rows) for column in self.columns], content
        )
        taken.added, taken.refused = [column.take(rows) for column in self.added], self.refused
        return taken

    def _spans_of(self, rows: Sequence[int]) -> list[Span]:
        spans = []
        for span, start, end in self.ranges():
            own = rows[bisect_left(rows, start) : bisect_left(rows, end)]
            if len(own) == end - start:
                spans.append(span)
            elif own:
                spans.append(msgspec.structs.replace(span, numbers=[span.numbers[at - start] for at in own]))
        return spans

    def without(self, reasons: Mapping[int, str]) -> "Batch":
        """Refuse these rows."""
        if not reasons:
            return self
        rows = sorted(reasons)
        places = ((span, number) for span in self._spans_of(rows) for number in span.numbers)
        self.refused += [(span, number, reasons[row]) for row, (span, number) in zip(rows, places)]
        gaps = zip([-1, *rows], [*rows, self.rows])
        return self.take(list(chain.from_iterable(range(before + 1, after) for before, after in gaps)))

    def all_columns(self, ours: Sequence[str] = ()) -> list[Column]:
        """The records' own and ours. A field that has the name of one of ours gets a suffix."""
        names = {*ours, *(column.field for column in self.added)}
        taken = {column.field for column in self.columns}
        own = [c._replace(field=free_name(c.field, taken)) if c.field in names else c for c in self.columns]
        return own + self.added

    def records(self) -> list[Record]:
        if isinstance(self.content, bytes):
            return list(msgspec.json.Decoder().decode_lines(self.content))
        return _as_dicts(self.all_columns(), self.rows) if self.content is None else self.content

    def json_lines(self) -> bytes:
        if self.content is not None:
            return self.content if isinstance(self.content, bytes) else JSON.encode_lines(self.content)
        columns = list(map(_with_times_as_text, self.all_columns()))
        if row := row_type(tuple(column.field for column in columns)):
            return JSON.encode_lines(map(row, *map(Column.listed, columns)))
        return JSON.encode_lines(_as_dicts(columns, self.rows))


def free_name(name: str, taken: set[str]) -> str:
    return next(own for number in range(2, len(taken) + 3) if (own := f"{name}_{number}") not in taken)


def _with_times_as_text(column: Column) -> Column:
    if column.kind not in TIMES:
        return column
    texts = column.texts()
    if column.has_absent:
        texts = [ABSENT if value is ABSENT else text for value, text in zip(column.values, texts)]
    return column._replace(kind="string", values=texts)


def _as_dicts(columns: list[Column], rows: int) -> list[Record]:
    fields = [column.field for column in columns]
    values = zip(*map(Column.listed, columns)) if columns else repeat((), rows)
    if any(column.has_absent for column in columns):
        return [{f: value for f, value in zip(fields, row) if value is not ABSENT} for row in values]
    return list(map(dict, map(zip, repeat(fields), values)))


@lru_cache(maxsize=64)
def row_type(fields: tuple[str, ...], value_type: Any = Any) -> Any:
    """A class for records with these fields, which JSON is read into and written from twice as fast as dicts.

    None if msgspec does not take the names.
    """
    names = {f"f{at}": field for at, field in enumerate(fields)}
    try:
        members = [(name, value_type, ABSENT) for name in names]
        return fields and msgspec.defstruct(
            "Row", members, rename=names, forbid_unknown_fields=True, gc=False
        )
    except ValueError:
        return None
