"""The manifest in a database: `_dirscand_files`."""

import base64
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from dirscand.config.consumer import Consumer
from dirscand.dating.window import UNDATED, to_datetime
from dirscand.ledger.model import Entry
from dirscand.records.origins import ORIGIN_COLUMNS
from dirscand.sinks import bookkeeping
from dirscand.sinks.bookkeeping import AT_ONCE, FILES, VERSIONS, marks
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.inserting import insert_ours
from dirscand.sinks.manifest import FileFacts, Inspection, Loader
from dirscand.sinks.tables import Table
from dirscand.sinks.versions import Versions
from dirscand.text import storable

_PAGE = 20_000
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(FileFacts).decode


class SqlManifest:
    def __init__(self, db: Dialect, table: str) -> None:
        self._db, self._table = db, table
        self._from = f"from {db.ours(FILES)} where table_name = \0"

    def write(self, consumer: str, files: Sequence[FileFacts]) -> None:
        entries, count = [facts.entry for facts in files], len(files)
        streams = [entry.stream for entry in entries]
        for part in (streams[at : at + AT_ONCE] for at in range(0, count, AT_ONCE)):
            self._db.execute(f"delete {self._from} and stream in ({marks(len(part))})", [self._table, *part])
        read = [entry.position.source or entry.position for entry in entries]
        moments = {own: datetime.fromtimestamp(own, UTC) for own in {facts.loaded_at for facts in files}}
        values: list[list[object]] = [
            *([consumer] * count, [self._table] * count, [*streams]),  # type: ignore[list-item]
            [storable(entry.path) for entry in entries],
            [None if entry.time == UNDATED else to_datetime(entry.time) for entry in entries],
            [position.extent for position in read],
            [f"crc32:{position.checksum:08x}" for position in read],
            [facts.records for facts in files],
            [moments[facts.loaded_at] for facts in files],
            [base64.b64encode(_encode(facts)).decode() for facts in files],
        ]
        insert_ours(self._db, FILES, values)

    def has_files(self, consumer: str) -> bool:
        return bool(
            self._db.execute(f"select 1 {self._from} and consumer = \0 limit 1", [self._table, consumer])
        )

    def files(self, consumer: str) -> Iterator[FileFacts]:
        query = f"select stream, entry {self._from} and consumer = \0 and stream > \0"
        query += f" order by stream limit {_PAGE}"
        last = -1
        while page := self._db.execute(query, [self._table, consumer, last]):
            yield from (_decode(base64.b64decode(entry)) for _, entry in page)
            last = page[-1][0]

    def entry_of(self, stream: int) -> Entry | None:
        found = self._db.execute(f"select entry {self._from} and stream = \0", [self._table, stream])
        return _decode(base64.b64decode(found[0][0])).entry if found else None

    def clear(self) -> None:
        self._db.execute(f"delete {self._from}", [self._table])


class SqlInspection(Inspection):
    def __init__(self, db: Dialect, consumer: Consumer) -> None:
        self._db, self._consumer = db, consumer
        self._table, self._manifest = Table(db, consumer), SqlManifest(db, consumer.table)

    def loaders(self) -> list[Loader]:
        heads = bookkeeping.heads(self._db, self._table.name)
        # A table that was dropped has left its bookkeeping behind.
        return [Loader(*pair) for pair in heads.items() if pair[1].number and self._table.columns]

    def files(self, consumer: str) -> Iterator[FileFacts]:
        is_there = self._table.columns and bookkeeping.exists(self._db, FILES)
        return self._manifest.files(consumer) if is_there else iter(())

    def why_not_exact(self) -> str | None:
        if self._consumer.key or set(ORIGIN_COLUMNS) <= set(self._table.file_columns):
            return None
        return f"table {self._table.name} has no _file, _record and _stream, and the consumer has no key"

    def rows(self, consumer: str, is_wanted: Callable[[int], bool]) -> dict[int, int]:
        db, table = self._db, self._table
        if not table.columns:
            return {}
        if not (self._consumer.key and bookkeeping.exists(db, VERSIONS)):
            has_streams = "_stream" in table.columns
            return (
                dict(
                    db.execute(f"select _stream, count(*) from {db.quote_table(table.name)} group by _stream")
                )
                if has_streams
                else {}
            )
        versions = Versions(db, table.name, table.key_columns, self._manifest.entry_of)
        missing = versions.missing_rows(is_wanted)
        return {stream: count - missing.get(stream, 0) for stream, count in versions.counts().items()}
