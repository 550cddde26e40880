"""A folder of Parquet files. Batches are staged as Arrow streams, and converted when a file is due."""

import glob
import os
from collections.abc import Collection, Iterator
from typing import Any

from dirscand.imports import import_extra
from dirscand.ledger.model import Erasure
from dirscand.readers.batch import Batch
from dirscand.sinks.arrow import joined, pa, schema_of, to_tables
from dirscand.sinks.base import Refusal
from dirscand.sinks.columns import MAX_COLUMNS, widen
from dirscand.sinks.folder import FolderSink, sync

_ROW_GROUP_BYTES = 32 * 2**20
_ROW_GROUP_CELLS = 8_000_000  # nulls take room in memory too


def _as_streams(batches: list[Batch]) -> list[tuple[bytes, dict[str, str]]]:
    streams = []
    for table, kinds in to_tables(batches):
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, table.schema) as writer:
            writer.write_table(table)
        streams.append((buffer.getvalue().to_pybytes(), kinds))
    return streams


class ParquetSink(FolderSink):
    suffix = ".parquet"
    encode = staticmethod(_as_streams)

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        streams = [stream for payload in payloads for stream in payload]
        # Columns only ever widen, so the newest file's schema fits all files before it.
        if not self.marker.size and len(self.marker.kinds) > MAX_COLUMNS:
            self.marker.kinds = {}
        for _, kinds in streams:
            widen(self.marker.kinds, kinds.items())
        return super().write([data for data, _ in streams], erasures)

    def finish(self, staged: str) -> dict[int, str]:
        ready = staged.removesuffix(".staged") + ".ready"
        if os.path.exists(staged):
            parquet = import_extra("pyarrow.parquet", "parquet")
            for place, (fields, start, end) in enumerate(_parts(staged, self.marker.kinds)):
                schema = schema_of({field: self.marker.kinds[field] for field in fields})
                with parquet.ParquetWriter(path := ready + str(place or ""), schema) as writer:
                    for tables in _row_groups(staged, start, end, len(fields)):
                        writer.write_table(joined(tables, schema))
                sync(path)
            os.unlink(staged)
        return {int(path[len(ready) :] or 0): path for path in glob.glob(glob.escape(ready) + "*")}


def _parts(staged: str, kinds: dict[str, str]) -> Iterator[tuple[Collection[str], int, int]]:
    """The columns of each file to write, and its range in the staging file.

    Where field names are ever new, as ids used for keys are, one file with all of them would be mostly nulls.
    """
    if len(kinds) <= MAX_COLUMNS:
        yield kinds, 0, os.path.getsize(staged)
        return
    with pa.OSFile(staged) as file:
        fields: dict[str, None] = {}
        start = 0
        while (at := file.tell()) < file.size():
            own = dict.fromkeys(pa.ipc.open_stream(file).read_all().column_names)
            if fields and len(fields | own) > max(MAX_COLUMNS, len(fields)):
                yield fields, start, at
                fields, start = {}, at
            fields |= own
        yield fields, start, file.size()


def _row_groups(staged: str, start: int, end: int, columns: int) -> Iterator[list[Any]]:
    with pa.OSFile(staged) as file:
        file.seek(start)
        tables, rows = [], 0
        while file.tell() < end:
            tables.append(pa.ipc.open_stream(file).read_all())
            rows += len(tables[-1])
            if (
                file.tell() - start >= _ROW_GROUP_BYTES
                or rows * columns >= _ROW_GROUP_CELLS
                or file.tell() == end
            ):
                yield tables
                tables, rows, start = [], 0, file.tell()
