"""Records as rows, in the form that each database loads fastest. This runs on workers."""

import re
from array import array
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec

from dirscand.readers.batch import Batch
from dirscand.sinks.columns import Column, as_text, json_text, tabulate
from dirscand.text import storable

# Where a row came from. A path may name several files over time, which the stream tells apart.
ORIGIN_COLUMNS = {"_file": "text", "_record": "long", "_stream": "long"}
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_ESCAPE = str.maketrans(_ESCAPES)
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()}


class Rows(NamedTuple):
    fields: list[str]
    kinds: list[str]
    data: Any  # as the database's encoder made it; the origin columns follow the fields, if wanted
    streams: Sequence[int]
    numbers: Sequence[int]


def to_rows(encode: Callable[[list[Column]], Any], with_origin: bool, batches: list[Batch]) -> list[Rows]:
    records = list(chain.from_iterable(batch.records for batch in batches))
    origins: tuple[list[Any], ...] = (
        list(chain.from_iterable(repeat(storable(batch.file), len(batch.records)) for batch in batches)),
        list(chain.from_iterable(batch.numbers for batch in batches)),
        list(chain.from_iterable(repeat(batch.stream, len(batch.records)) for batch in batches)),
    )
    tables = []
    for part, columns in tabulate(records):
        own = [
            Column(name, kind, values[part], {type(values[0])})
            for (name, kind), values in zip(ORIGIN_COLUMNS.items(), origins)
        ]
        data = encode(columns + own if with_origin else columns)
        fields, kinds = [column.field for column in columns], [column.kind for column in columns]
        tables.append(Rows(fields, kinds, data, array("q", own[2].values), array("q", own[1].values)))
    return tables


def flat_values(columns: list[Column]) -> bytes:
    """For SQLite: row after row in one list. A column there holds values of any type."""
    width = len(columns)
    flat: list[Any] = [None] * (width * len(columns[0].values))
    for at, column in enumerate(columns):
        values = column.values
        if column.kind == "json":
            values = as_text(column)
        elif column.kind == "text" and not column.types.isdisjoint((int, dict, list)):
            values = [json_text(value) if _needs_text(value) else value for value in values]
        flat[at::width] = values
    return msgspec.msgpack.encode(flat)  # several times faster between processes than pickle


def _needs_text(value: Any) -> bool:
    return type(value) in (dict, list) or (type(value) is int and not -(2**63) <= value < 2**63)


def tab_separated(columns: list[Column], booleans_as_numbers: bool = False) -> bytes:
    """The text that PostgreSQL's COPY and MySQL's LOAD DATA both take."""
    texts = []
    for column in columns:
        if booleans_as_numbers and column.kind == "bool":
            values = [None if value is None else "01"[value] for value in column.values]
        else:
            values = as_text(column)
        if column.kind in ("text", "json") and any(map("".join(filter(None, values)).__contains__, _ESCAPES)):
            values = [value and value.translate(_ESCAPE) for value in values]
        texts.append(
            ["\\N" if value is None else value for value in values] if type(None) in column.types else values
        )
    return ("\n".join(map("\t".join, zip(*texts))) + "\n").encode()


def from_tab_separated(data: bytes) -> list[list[Any]]:
    def value(text: str) -> str | None:
        return (
            None
            if text == "\\N"
            else re.sub(r"\\.", lambda m: _UNESCAPES[m[0]], text)
            if "\\" in text
            else text
        )

    return [list(map(value, line.split("\t"))) for line in data.decode().split("\n")[:-1]]
