"""Records as Arrow tables."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from dirscand.imports import import_extra
from dirscand.readers.batch import Batch
from dirscand.sinks.columns import as_text, tabulate

pa = import_extra("pyarrow", "parquet")
_TYPES = {"null": pa.null(), "bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(), "float": pa.float64()}

Kinded = tuple[Any, dict[str, str]]  # a table, and the kind of each of its columns


def to_tables(batches: list[Batch]) -> list[Kinded]:
    records = list(chain.from_iterable(batch.records for batch in batches))
    tables = []
    for _, columns in tabulate(records):
        arrays = [
            pa.array(
                column.values if column.kind in _TYPES else as_text(column),
                _TYPES.get(column.kind, pa.string()),
            )
            for column in columns
        ]
        kinds = {column.field: column.kind for column in columns}
        tables.append((pa.table(arrays, names=list(kinds)), kinds))
    return tables


def schema_of(kinds: Mapping[str, str]) -> Any:
    return pa.schema([(field, _TYPES.get(kind, pa.string())) for field, kind in kinds.items()])


def joined(tables: Iterable[Any], schema: Any) -> Any:
    """One table with this schema, which must be at least as wide as each of theirs."""
    fitted, names, types = [], schema.names, schema.types
    for table in tables:
        own = dict(zip(table.column_names, table.columns))
        nulls = {kind: pa.nulls(len(table), kind) for kind in set(types)}
        columns = [own[name] if name in own else nulls[kind] for name, kind in zip(names, types)]
        cast = [column if column.type == kind else column.cast(kind) for column, kind in zip(columns, types)]
        fitted.append(pa.table(cast, schema=schema))
    return pa.concat_tables(fitted) if fitted else schema.empty_table()
