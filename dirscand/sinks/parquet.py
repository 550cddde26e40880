"""A folder of Parquet files. Batches are staged as Arrow streams, and converted when a file is due."""

import os
from collections.abc import Iterator
from typing import Any

from dirscand.errors import import_extra
from dirscand.ledger.model import Erasure
from dirscand.readers.batch import Batch
from dirscand.sinks.arrow import joined, pa, schema_of, to_tables
from dirscand.sinks.base import Refusal
from dirscand.sinks.columns import MAX_COLUMNS, widen
from dirscand.sinks.folder import FolderSink, sync

_ROW_GROUP_BYTES = 32 * 2**20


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

    def finish(self, staged: str) -> str:
        ready = staged.removesuffix(".staged") + ".ready"
        if os.path.exists(staged):
            schema = schema_of(self.marker.kinds)
            with import_extra("pyarrow.parquet", "parquet").ParquetWriter(ready, schema) as writer:
                for tables in _row_groups(staged):
                    writer.write_table(joined(tables, schema))
            sync(ready)
            os.unlink(staged)
        return ready


def _row_groups(staged: str) -> Iterator[list[Any]]:
    with pa.OSFile(staged) as file:
        tables, start = [], 0
        while file.tell() < file.size():
            tables.append(pa.ipc.open_stream(file).read_all())
            if file.tell() - start >= _ROW_GROUP_BYTES or file.tell() == file.size():
                yield tables
                tables, start = [], file.tell()
