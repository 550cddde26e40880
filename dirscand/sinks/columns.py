"""Records as columns, each of a kind that holds all of its values without loss."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

MAX_COLUMNS = 1000
_EXACT_IN_FLOAT = 2**53
_KINDS = {
    bool: "bool",
    int: "int",
    float: "float",
    str: "text",
    dict: "json",
    list: "json",
    type(None): "null",
}
_encoder = msgspec.json.Encoder()


class Column(NamedTuple):
    field: str
    kind: str  # null, bool, int, long (an int that a float would round), float, json or text
    values: list[Any]
    types: set[type]


def wider(one: str, other: str) -> str:
    kinds = {one, other} - {"null"}
    if len(kinds) < 2:
        return kinds.pop() if kinds else "null"
    return "float" if kinds == {"int", "float"} else "long" if kinds == {"int", "long"} else "text"


def widen(kinds: dict[str, str], more: Iterable[tuple[str, str]]) -> None:
    """Make each field's kind wide enough for `more` too."""
    for field, kind in more:
        kinds[field] = wider(kinds.get(field, "null"), kind)


def tabulate(records: list[dict[str, Any]], start: int = 0) -> Iterator[tuple[slice, list[Column]]]:
    """Slices of the records, as columns. Records with few fields in common are split up."""
    if not records:
        return
    part, fields = slice(start, start + len(records)), list(records[0])
    if set(map(len, records)) == {len(fields)}:
        with suppress(KeyError):  # the usual case: all have the same fields
            columns = [list(map(itemgetter(field), records)) for field in fields]
            yield part, list(map(_column, fields, columns))
            return
    fields = list(dict.fromkeys(chain.from_iterable(records)))
    if len(fields) > max(64, min(MAX_COLUMNS, 16 * max(map(len, records)))):
        half = len(records) // 2
        yield from tabulate(records[:half], start)
        yield from tabulate(records[half:], start + half)
    else:
        yield part, [_column(field, list(map(dict.get, records, repeat(field)))) for field in fields]


def _column(field: str, values: list[Any]) -> Column:
    types = set(map(type, values))
    kind = "null"
    for found in types:
        kind = wider(kind, _integer_kind(values, types) if found is int else _KINDS[found])
    return Column(field, kind, values, types)


def _integer_kind(values: list[Any], types: set[type]) -> str:
    integers = values if len(types) == 1 else [value for value in values if type(value) is int]
    low, high = min(integers), max(integers)
    if low < -(2**63) or high >= 2**63:
        return "text"
    return "int" if max(high, -low) <= _EXACT_IN_FLOAT else "long"


def as_text(column: Column) -> list[Any]:
    """Text stays as it is, and so do nulls; all else is written as JSON."""
    if column.types <= {str, type(None)}:
        return column.values
    if column.types.isdisjoint((str, type(None))):
        return _encoder.encode_lines(column.values).decode().split("\n")[:-1]
    return [value if value is None or type(value) is str else json_text(value) for value in column.values]


def json_text(value: Any) -> str:
    return _encoder.encode(value).decode()
