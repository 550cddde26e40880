"""One field of many records.

Its values are a list, or an Arrow array if native code made them. Only a large job loads pyarrow. An array
of the kind "json" holds JSON text.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from dirscand.records.kinds import ABSENT, BY_TYPE, TIMES, decimal_size, integer_kind, kind_of, wider

MAX_COLUMNS = 1000
_MOST_CELLS = 4_000_000  # of one batch, the empty ones included
JSON = msgspec.json.Encoder(decimal_format="number", enc_hook=float)


class Column(NamedTuple):
    field: str
    kind: str
    values: Any
    has_nulls: bool = True  # False only if it is known to have neither null nor ABSENT
    has_absent: bool = False

    @classmethod
    def of(cls, field: str, values: list[Any]) -> "Column":
        """With the narrowest kind that holds these values."""
        types, kind = set(map(type, values)), "null"
        for found in types:
            own: Any = (
                values if len(types) == 1 or found in BY_TYPE else [v for v in values if type(v) is found]
            )
            if found is int:
                kind = wider(kind, integer_kind(min(own), max(own)))
            else:
                kind = wider(kind, BY_TYPE.get(found) or reduce(wider, set(map(kind_of, own))))
        has_absent = type(ABSENT) in types
        return cls(field, kind, values, has_absent or type(None) in types, has_absent)

    @property
    def is_native(self) -> bool:
        return type(self.values) is not list

    def listed(self) -> list[Any]:
        """The values as Python objects, with ABSENT where a record lacks the field."""
        values: list[Any] = self.values.to_pylist() if self.is_native else self.values
        if self.kind == "json" and self.is_native:
            values = msgspec.json.decode(f"[{','.join([text or 'null' for text in values])}]")
        return values

    def filled(self) -> list[Any]:
        """The same with None for ABSENT."""
        return [None if v is ABSENT else v for v in self.values] if self.has_absent else self.listed()

    def part(self, start: int, end: int) -> "Column":
        return self._replace(values=self.values[start:end])

    def take(self, rows: Sequence[int]) -> "Column":
        if self.is_native:
            from dirscand.records import arrow

            return self._replace(values=self.values.take(arrow.integers(rows)))
        return self._replace(values=list(map(self.values.__getitem__, rows)))

    def texts(self) -> list[str | None]:
        """Strings stay as they are, and so do nulls. Times are ISO 8601, and all else is JSON."""
        if self.is_native and self.kind in (*TIMES, "json"):
            from dirscand.records import arrow

            return list(arrow.texts(self).to_pylist())
        values = self.filled()
        if self.kind in ("string", "null") or not values:
            return values
        if self.kind == "text" or self.kind in TIMES or decimal_size(self.kind):
            return [value if value is None or type(value) is str else text_of(value) for value in values]
        texts: list[Any] = JSON.encode_lines(values).decode().split("\n")[:-1]
        return [None if v is None else text for v, text in zip(values, texts)] if self.has_nulls else texts

    def distinct(self) -> "Distinct":
        """For work that is done once for each value, such as looking up a user agent."""
        if self.is_native and self.kind != "json":
            from dirscand.records import arrow

            return arrow.distinct(self)
        own = self.listed()
        if self.kind != "string":  # 1, 1.0 and True are equal keys, and a list is none
            rows = [row for row, value in enumerate(own) if value is not None and value is not ABSENT]

            def spread_by_row(field: str, results: list[Any]) -> Column:
                return Column.of(field, list(map(dict(zip(rows, results)).get, range(len(own)), own)))

            return Distinct([own[row] for row in rows], spread_by_row)
        values = list(set(own) - {None, ABSENT})

        def spread(field: str, results: list[Any]) -> Column:
            return Column.of(field, list(map(dict(zip(values, results)).get, own, own)))

        return Distinct(values, spread)


class Distinct(NamedTuple):
    values: list[Any]  # without nulls
    spread: Callable[[str, list[Any]], Column]  # from a result for each value, to one for each row


def text_of(value: Any) -> str:
    if type(value) in (date, datetime):
        return str(value.isoformat())
    return f"{value:f}" if type(value) is Decimal else JSON.encode(value).decode()


def tabulate(records: list[dict[str, Any]]) -> Iterator[tuple[int, list[Column]]]:
    """Runs of the records: how many, and their columns. Records with few fields in common are split up."""
    if not records:
        return
    fields = list(records[0])
    if set(map(len, records)) == {len(fields)}:
        with suppress(KeyError):  # the usual case: all have the same fields
            yield len(records), [Column.of(field, list(map(itemgetter(field), records))) for field in fields]
            return
    fields, half = list(dict.fromkeys(chain.from_iterable(records))), len(records) // 2
    is_sparse = len(fields) > max(64, 16 * max(map(len, records)))
    # Where all records draw on the same fields, each half would have as many columns as the whole.
    halves = records[:half], records[half:]
    if half and (
        len(fields) > MAX_COLUMNS
        or len(fields) * len(records) > _MOST_CELLS
        or (is_sparse and min(map(_count_fields, halves)) < 0.7 * len(fields))
    ):
        yield from chain.from_iterable(map(tabulate, halves))
    elif 4 * sum(map(len, records)) < len(fields) * len(records):
        yield len(records), _scattered(records, fields)
    else:
        absent = repeat(ABSENT)
        yield len(records), [Column.of(f, list(map(dict.get, records, repeat(f), absent))) for f in fields]


def _count_fields(records: list[dict[str, Any]]) -> int:
    return len(set(chain.from_iterable(records)))


def _scattered(records: list[dict[str, Any]], fields: list[str]) -> list[Column]:
    """For records that lack most fields: the work goes by their values, and not by the cells."""
    by_row: dict[str, dict[int, Any]] = {field: {} for field in fields}
    for row, record in enumerate(records):
        for field, value in record.items():
            by_row[field][row] = value
    columns = []
    for field, own in by_row.items():
        column, values = Column.of(field, list(own.values())), [ABSENT] * len(records)
        for row, value in own.items():
            values[row] = value
        has_absent = len(own) < len(records)
        columns.append(Column(field, column.kind, values, column.has_nulls or has_absent, has_absent))
    return columns
