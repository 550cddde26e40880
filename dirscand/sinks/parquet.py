"""A folder of Parquet files that all have the same columns, so that any reader opens it as it is.

Nothing here loads pyarrow while workers write all the parts.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import islice
from typing import IO, Any

from msgspec.structs import replace

from dirscand.records.column import MAX_COLUMNS
from dirscand.records.origins import ORIGIN_COLUMNS
from dirscand.sinks.base import Packing
from dirscand.sinks.part_files import PartFiles
from dirscand.sinks.parts import Piece
from dirscand.text import byte_size
from dirscand.waits import waiting_for

log = logging.getLogger(__name__)
MAX_REWRITE = 10 * 2**30


def _on_worker(name: str, *arguments: Any) -> Any:
    return getattr(import_module("dirscand.sinks.parquet_parts"), name)(*arguments)


class ParquetFiles(PartFiles):
    suffix = ".parquet"

    @property
    def _ours(self) -> tuple[str, ...]:
        return tuple(ORIGIN_COLUMNS) if self.consumer.file_columns is None else self.consumer.file_columns

    def make_packing(self) -> Packing:
        fields = self.consumer.partition_by
        return Packing(
            partial(_on_worker, "encode_table", fields, self._ours),
            partial(_on_worker, "pack_tables", self.workshop, fields, self._ours),
            as_columns=True,
            keeps_types=True,
            file_columns=self._ours,
            needs_arrow=True,
            caps_fields=True,
        )

    def work_folder(self) -> str:
        """Beside the folder, where Polars does not look; inside it if no file can be moved from there."""
        beside, probe = self.consumer.work_folder or "", f"{self.prefix}-probe"
        try:
            os.makedirs(beside, exist_ok=True)
            open(os.path.join(beside, probe), "w").close()
            os.rename(os.path.join(beside, probe), os.path.join(self.folder, probe))
            os.unlink(os.path.join(self.folder, probe))
        except OSError:
            with suppress(OSError):
                os.unlink(os.path.join(beside, probe))
            return self.folder
        return beside

    def join(self, partition: str, pieces: Callable[[], Iterator[Piece]]) -> Iterator[Piece]:
        import pyarrow as pa

        from dirscand.sinks.parquet_parts import digest, groups_of, in_order, write_part

        rest, runs = pieces(), list[bytes]()

        def tables(count: int) -> Iterator[Any]:
            runs.clear()
            for piece in islice(rest, count):
                runs.append(piece.runs)
                yield pa.ipc.open_stream(piece.data).read_all()

        for schemas in list(groups_of(pa.ipc.open_stream(piece.data).schema for piece in pieces())):
            schema = in_order(schemas, self._ours)
            fill = partial(write_part, schema, tables(len(schemas)))
            part = self.written(self.workshop.write(partition, fill, digest(schema)))
            yield replace(part, runs=b"".join(runs))

    def copy_rows(self, path: str, wanted: bytes, file: IO[bytes]) -> None:
        from pyarrow import parquet

        from dirscand.sinks.parquet_parts import chosen_rows, write_part

        write_part(parquet.read_schema(path), chosen_rows(path, wanted), file)

    def _published(self) -> list[str]:
        ending = f"-{self.consumer.folder_id}{self.suffix}"
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(self.folder) for name in names)
        return sorted((path for path in paths if path.endswith(ending)), key=os.path.basename)

    def unify(self, parts: list[Piece], published: str) -> str:
        digests = {part.schema for part in parts} | {published} - {""}
        if len(digests) < 2:
            return next(iter(digests), "")
        from pyarrow import ArrowException, parquet

        from dirscand.sinks.parquet_parts import digest, in_order

        new = [os.path.join(self.workshop.folder, part.part) for part in parts]
        schemas, old_size = {}, 0
        for path in (*(old := self._published()), *new):
            with suppress(FileNotFoundError, ArrowException):  # users may take files away
                schemas[path] = parquet.read_schema(path)
                old_size += os.path.getsize(path) * (len(schemas) <= len(old))
        schema = in_order(schemas.values(), self._ours)
        if len(schema) > MAX_COLUMNS:
            return parts[-1].schema
        if old_size > MAX_REWRITE:
            log.warning(
                "%s has a new or wider column, and is too large to rewrite (%s); read it with union_by_name",
                *(self.folder, byte_size(old_size)),
            )
        with waiting_for(f"the files in {self.folder} to get a new or wider column", is_trouble=False):
            for path in schemas if old_size <= MAX_REWRITE else new:
                if not schemas[path].equals(schema):
                    self._rewrite(path, schema)
        return digest(schema)

    def _rewrite(self, path: str, schema: Any) -> None:
        from pyarrow import ArrowInvalid

        from dirscand.sinks.marker import sync
        from dirscand.sinks.parquet_parts import tables_in, write_part

        try:
            part = self.written(self.workshop.write("", partial(write_part, schema, tables_in(path))))
        except (FileNotFoundError, ArrowInvalid):  # it was taken away, or a cast would round a value
            return
        if os.path.exists(path):
            os.replace(os.path.join(self.workshop.folder, part.part), path)
            sync(os.path.dirname(path))
