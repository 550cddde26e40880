"""Write Parquet files. This runs on workers too."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from msgspec.structs import replace
from pyarrow import parquet

from dirscand.records import arrow
from dirscand.records.batch import Batch, free_name
from dirscand.records.column import MAX_COLUMNS, Column
from dirscand.records.decisions import Decisions
from dirscand.records.fitting import RESCUED
from dirscand.sinks.parts import Piece, Workshop, by_partition, partitioned, runs_of

_OWN_PART_ROWS, _OWN_PART_BYTES = 4000, 2**20
_ROW_GROUP_BYTES = 32 * 2**20
_ROW_GROUP_CELLS = 8_000_000  # nulls take room in memory too
_SAMPLE = 200


def digest(schema: Any) -> str:
    return sha256(repr(list(zip(schema.names, map(str, schema.types)))).encode()).hexdigest()[:12]


def encode_table(fields: Sequence[str], ours: Sequence[str], batch: Batch) -> list[tuple[str, Any]]:
    """A partition's fields are in its folder's name, and so not in its files."""
    found = []
    for partition, own in partitioned(batch, fields):
        columns = [column for column in own.all_columns([*ours, RESCUED]) if column.field not in fields]
        found.append(
            (
                partition,
                (arrow.as_table(columns or [Column(RESCUED, "json", [None] * own.rows)]), runs_of(own)),
            )
        )
    return found


def in_order(schemas: Iterable[Any], ours: Sequence[str]) -> Any:
    """All their columns, ours last. `_rescued` is always there, so that its first use changes no file."""
    schema = arrow.unified([*schemas, pa.schema([(RESCUED, pa.string())])])
    places = {name: at for at, name in enumerate([*ours, RESCUED])}
    return pa.schema(sorted(schema, key=lambda field: places.get(field.name, -1)))


def groups_of(schemas: Iterable[Any]) -> Iterator[list[Any]]:
    """Where field names are ever new, as ids used for keys are, one file with all would be mostly nulls."""
    group, names = list[Any](), set[str]()
    for schema in schemas:
        if group and len(names.union(schema.names)) >= max(MAX_COLUMNS, len(names) + 1):
            yield group
            group, names = [], set()
        group.append(schema)
        names.update(schema.names)
    yield group


def pack_tables(
    workshop: Workshop, fields: Sequence[str], ours: Sequence[str], encoded: list[Any], decisions: Decisions
) -> list[Piece]:
    kinds, pieces = decisions.kinds(), []
    known = [
        (free_name(field, set(kinds)) if field in (*ours, RESCUED) else field, arrow.type_of(kind))
        for field, kind in kinds.items()
        if field not in fields and len(kinds) < MAX_COLUMNS - len(ours) - 1
    ]
    for partition, pairs in by_partition(encoded).items():
        rest = iter(pairs)
        for schemas in groups_of(table.schema for table, _ in pairs):
            tables, runs = zip(*islice(rest, len(schemas)))
            schema = in_order([pa.schema(known), *schemas], ours)
            table = arrow.joined(tables, schema)
            # In a stream, each null takes room. In memory and in Parquet, it takes next to none.
            is_large = len(table) >= _OWN_PART_ROWS or (len(schema) < 200 and table.nbytes >= _OWN_PART_BYTES)
            part = is_large and workshop.write(
                partition, partial(write_part, schema, [table]), digest(schema)
            )
            pieces.append(replace(part or _as_stream(partition, table), runs=b"".join(runs)))
    return pieces


def _as_stream(partition: str, table: Any) -> Piece:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)
    return Piece(partition, buffer.tell(), buffer.getvalue().to_pybytes())


def _repeating(table: Any) -> list[str]:
    """The columns for which a dictionary pays. Trying one on the others takes a third of the time."""
    step = max(1, len(table) // _SAMPLE)
    start = table.slice(0, _SAMPLE)
    return [
        name
        for name, own in zip(start.column_names, start.columns)
        if step == 1
        or (
            (pa.types.is_string(own.type) or own.type == pa.int64())
            and len(set(own.to_pylist())) < 0.9 * _SAMPLE
        )
    ]


def write_part(schema: Any, tables: Iterable[Any], file: IO[bytes]) -> None:
    writer = None
    for table in _row_groups(tables, schema):
        writer = writer or parquet.ParquetWriter(
            file, schema, use_dictionary=_repeating(table), store_schema=False
        )
        writer.write_table(table)
    (writer or parquet.ParquetWriter(file, schema, store_schema=False)).close()


def _row_groups(tables: Iterable[Any], schema: Any) -> Iterator[Any]:
    group, size, rows = [], 0, 0
    for table in tables:
        group.append(table)
        size, rows = size + table.get_total_buffer_size(), rows + len(table)
        if size >= _ROW_GROUP_BYTES or rows * len(schema) >= _ROW_GROUP_CELLS:
            yield arrow.joined(group, schema)
            group, size, rows = [], 0, 0
    if group:
        yield arrow.joined(group, schema)


def tables_in(path: str) -> Iterator[Any]:
    with parquet.ParquetFile(os.fspath(path)) as file:
        yield from (pa.Table.from_batches([rows]) for rows in file.iter_batches(use_threads=False))


def chosen_rows(path: str, wanted: bytes) -> Iterator[Any]:
    """`wanted` has a 1 or a 0 for each row."""
    at = 0
    for table in tables_in(path):
        flags = pa.Array.from_buffers(
            pa.uint8(), len(table), [None, pa.py_buffer(wanted[at : at + len(table)])]
        )
        yield table.filter(flags.cast(pa.bool_()))
        at += len(table)
