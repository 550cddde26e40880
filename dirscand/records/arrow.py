"""Columns as Arrow arrays. Importing this module loads pyarrow, which takes 0.1 s."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any

import pyarrow as pa

from dirscand.records.batch import Batch
from dirscand.records.column import JSON, Column, Distinct
from dirscand.records.kinds import decimal_size, integer_kind

_TYPES = {
    **{"null": pa.null(), "bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(), "float": pa.float64()},
    **{"date": pa.date32(), "timestamp": pa.timestamp("us"), "instant": pa.timestamp("us", "UTC")},
}
_NEED_NO_ESCAPE = bytes(set(range(32, 256)) - set(b'"\\'))


@cache
def compute() -> Any:
    """Loading it takes half as long again as pyarrow itself, and JSON into Parquet does without."""
    import pyarrow.compute

    return pyarrow.compute


def type_of(kind: str) -> Any:
    size = decimal_size(kind)
    return pa.decimal128(*size) if size else _TYPES.get(kind, pa.string())


def integers(values: Iterable[int]) -> Any:
    packed = array("q", values)
    return pa.Array.from_buffers(pa.int64(), len(packed), [None, pa.py_buffer(packed)])


def as_array(column: Column) -> Any:
    wanted = type_of(column.kind)
    if not column.is_native:
        return pa.array(column.texts() if wanted == pa.string() else column.filled(), wanted)
    return column.values


def as_native(column: Column) -> Column:
    """Arrow cannot tell an absent field from a null."""
    return column if column.has_absent else column._replace(values=as_array(column))


def integer_column(field: str, values: Any) -> Column:
    ends = compute().min_max(values).as_py()
    return Column(field, integer_kind(ends["min"] or 0, ends["max"] or 0), values)


def as_kind(column: Column, kind: str) -> Column:
    """For a native column, and a kind that holds its values."""
    wanted = type_of(kind)
    if column.values.type == wanted and (kind == "json") == (column.kind == "json"):
        return column._replace(kind=kind)
    if wanted == pa.string():  # Arrow spells numbers otherwise than JSON does, and strings without quotes
        return column._replace(kind=kind, values=column.listed())
    return column._replace(kind=kind, values=column.values.cast(wanted))


def texts(column: Column) -> Any:
    """As `Column.texts`, but for the spelling of floats."""
    values, pc = as_array(column), compute()
    if column.kind not in ("timestamp", "instant"):
        return values.cast(pa.string())
    spaced = values.view(pa.timestamp("us")).cast(pa.string())
    iso = pc.replace_substring(pc.binary_replace_slice(spaced, 10, 11, "T"), ".000000", "")
    return pc.binary_join_element_wise(iso, "+00:00", "") if column.kind == "instant" else iso


def distinct(column: Column) -> Distinct:
    encoded = column.values.dictionary_encode()

    def spread(field: str, results: list[Any]) -> Column:
        own = Column.of(field, results)
        if own.kind in ("text", "json"):
            return Column.of(
                field, [None if at is None else results[at] for at in encoded.indices.to_pylist()]
            )
        return Column(field, own.kind, as_array(own).take(encoded.indices))

    return Distinct(encoded.dictionary.to_pylist(), spread)


def rows_where(mask: Any) -> list[int]:
    rows: list[int] = compute().indices_nonzero(mask).to_pylist()
    return rows


def lines_of(data: bytes, separator: str = "\n") -> Any:
    """`data` is UTF-8, and ends with the separator."""
    data = data.replace(b"\r\n", b"\n") if separator == "\n" and b"\r" in data else data
    ends = pa.py_buffer(array("i", [0, len(data) - 1]))
    whole = pa.Array.from_buffers(pa.string(), 1, [None, ends, pa.py_buffer(data)])
    return compute().split_pattern(whole, separator).flatten()


def joined_bytes(values: Any) -> bytes:
    """All strings of an array, one after the other."""
    _, offsets, data = values.buffers()
    ends = memoryview(offsets).cast("B").cast("i")
    return bytes(memoryview(data)[ends[values.offset] : ends[values.offset + len(values)]]) if data else b""


def strings_as_json(columns: Sequence[Column]) -> bytes | None:
    """Native columns of strings, with no nulls, as msgspec writes them. None if a value needs an escape."""
    parts: list[Any] = []
    for column in columns:
        if joined_bytes(column.values).translate(None, _NEED_NO_ESCAPE):
            return None
        parts += [('",' if parts else "{") + JSON.encode(column.field).decode() + ':"', column.values]
    return joined_bytes(compute().binary_join_element_wise(*parts, '"}\n', ""))


def as_table(columns: Sequence[Column]) -> Any:
    return pa.table(list(map(as_array, columns)), names=[column.field for column in columns])


def as_record_batch(batch: Batch) -> Any:
    columns = batch.all_columns()
    return pa.record_batch(list(map(as_array, columns)), names=[column.field for column in columns])


def _is_exact_in_float(name: str, tables: Iterable[Any]) -> bool:
    own = (table[name] for table in tables if name in table.column_names and table[name].type == pa.int64())
    return all(integer_column(name, values).kind == "int" for values in own)


def unified(schemas: Iterable[Any], tables: Sequence[Any] = ()) -> Any:
    """A schema that holds the columns of all. Integers beside floats are text if `tables` show a loss."""
    types: dict[str, Any] = {}
    mixed: set[str] = set()
    for schema in schemas:
        for name, own in zip(schema.names, schema.types):
            both = {own, types.get(name, own)} - {pa.null()}
            is_number = both == {pa.int64(), pa.float64()}
            mixed.update([name] * is_number)
            types[name] = (
                pa.float64() if is_number else pa.string() if len(both) > 1 else next(iter(both), own)
            )
    types |= {name: pa.string() for name in mixed if not _is_exact_in_float(name, tables)}
    return pa.schema(list(types.items()))


def joined(tables: Iterable[Any], schema: Any) -> Any:
    """One table with this schema, which must be at least as wide as each of theirs."""
    fitted, names, types = [], schema.names, schema.types
    # Neighbours that are alike get their nulls together, as each array of them takes a kilobyte.
    for _, alike in groupby(tables, attrgetter("schema")):
        if (table := pa.concat_tables(alike)).schema != schema:
            own = dict(zip(table.column_names, table.columns))
            nulls = {kind: pa.nulls(len(table), kind) for kind in set(types)}
            columns = [own[name] if name in own else nulls[kind] for name, kind in zip(names, types)]
            cast = [
                column if column.type == kind else column.cast(kind) for column, kind in zip(columns, types)
            ]
            table = pa.table(cast, schema=schema)
        fitted.append(table)
    return pa.concat_tables(fitted) if fitted else schema.empty_table()
