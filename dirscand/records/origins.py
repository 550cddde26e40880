"""Columns that say where records came from: `file_columns`, and the fields of `path_fields`."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter
from typing import Any
from urllib.parse import unquote

from dirscand.dating.patterns import compiled
from dirscand.dating.window import UNDATED, to_datetime
from dirscand.records.batch import Batch
from dirscand.records.column import Column
from dirscand.records.kinds import ABSENT
from dirscand.text import storable

# A path may name several files over time, which the stream tells apart.
ORIGIN_COLUMNS = {"_file": "string", "_record": "long", "_stream": "long"}
FILE_COLUMNS = ORIGIN_COLUMNS | {"_file_time": "instant", "_loaded_at": "instant"}
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONG_SPAN = 50  # rows; for shorter ones, a call into Arrow costs more than it saves


def _repeated(column: Column, batch: Batch, native: bool) -> Column:
    """From a value for each span, to one for each row."""
    if len(batch.spans) == batch.rows:
        return column
    counts = [len(span.numbers) for span in batch.spans]
    if native and not column.has_absent and batch.rows >= _LONG_SPAN * len(counts):
        import pyarrow as pa

        from dirscand.records.arrow import as_array

        parts = list(map(pa.repeat, as_array(column), counts))
        return column._replace(values=pa.concat_arrays(parts) if parts[1:] else parts[0])
    return column._replace(values=list(chain.from_iterable(map(repeat, column.values, counts))))


def _numbers(batch: Batch, native: bool) -> Any:
    numbers = list(map(attrgetter("numbers"), batch.spans))
    if native and batch.rows >= _LONG_SPAN * len(numbers):
        import pyarrow as pa

        from dirscand.records.arrow import integers

        return pa.concat_arrays(
            [pa.arange(n.start, n.stop) if type(n) is range else integers(n) for n in numbers]
        )
    return list(chain.from_iterable(numbers))


def file_columns(batch: Batch, names: Sequence[str], now: float, *, native: bool) -> list[Column]:
    def of_each_span(name: str) -> list[Any]:
        if name == "_file":
            return storable(b"\0".join([span.file for span in batch.spans])).split("\0")
        if name == "_stream":
            return [span.stream for span in batch.spans]
        if name == "_file_time":
            return [None if span.time == UNDATED else to_datetime(span.time) for span in batch.spans]
        return [datetime.fromtimestamp(now, UTC)] * len(batch.spans)

    return [
        Column(name, "long", _numbers(batch, native), False)
        if name == "_record"
        else _repeated(
            Column(name, FILE_COLUMNS[name], of_each_span(name), name == "_file_time"), batch, native
        )
        for name in names
    ]


@lru_cache(maxsize=1024)
def _hive_fields(folder: bytes) -> dict[str, str | None]:
    pairs = (storable(name).partition("=") for name in folder.split(b"/"))
    return {
        unquote(key): None if value == HIVE_NULL else unquote(value)
        for key, is_pair, value in pairs
        if key and is_pair
    }


def _fields_of(path: bytes, path_fields: str) -> dict[str, str | None]:
    if path_fields == "hive":
        return _hive_fields(os.path.dirname(path))
    pattern = compiled(path_fields)
    found = pattern.search(path)
    texts = {name: found and found[number] for name, number in pattern.group_names.items()}
    return {name: None if text is None else storable(bytes(text)) for name, text in texts.items()}


def with_path_fields(batch: Batch, path_fields: str, *, native: bool) -> list[Column]:
    """The batch's columns and those from its files' paths. A record's own value comes first."""
    found = [_fields_of(span.file, path_fields) for span in batch.spans]
    columns = {column.field: column for column in batch.columns}
    for field in dict.fromkeys(chain.from_iterable(found)):
        column = _repeated(Column.of(field, [fields.get(field, ABSENT) for fields in found]), batch, native)
        if field in columns:
            pairs = zip(columns[field].listed(), column.listed())
            column = Column.of(
                field,
                [path if own in (None, "", ABSENT) and path is not ABSENT else own for own, path in pairs],
            )
        columns[field] = column
    return list(columns.values())
