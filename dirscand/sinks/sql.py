"""Load records into a table, and commit each batch together with its number and its manifest."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Entry, Erasure
from dirscand.records.fitting import RESCUED
from dirscand.records.kinds import wider
from dirscand.records.origins import FILE_COLUMNS, ORIGIN_COLUMNS
from dirscand.sinks import bookkeeping, withdrawn
from dirscand.sinks.base import Packing, Refusal, Sink
from dirscand.sinks.bookkeeping import BATCHES, FIELDS, FILES, VERSIONS, WITHDRAWN
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.loading import Rows
from dirscand.sinks.manifest import FileFacts, Inspection
from dirscand.sinks.sql_manifest import SqlInspection, SqlManifest
from dirscand.sinks.sql_rows import RowWriter
from dirscand.sinks.tables import Table
from dirscand.sinks.versions import Versions
from dirscand.waits import waiting_for

log = logging.getLogger(__name__)
_WHERE_OURS = "where consumer = \0 and table_name = \0"


class SqlSink(Sink):
    def __init__(self, connect: Callable[[], Dialect], consumer: Consumer) -> None:
        self._unseen = dict(consumer.columns)  # until the first batch shows whether one is mistyped
        self._connect, self._consumer = connect, consumer
        self._place = consumer.to.label
        self._ours = [consumer.name, consumer.table]
        self._head = Head()
        self._has_rows: bool | None = None  # when last looked at
        self._emptied = False
        with waiting_for(f"{self._place} to accept a connection"):
            self._db = connect()
        try:
            with self.explained():
                self._open_tables()
                self._prepare()
                if bookkeeping.exists(self._db, WITHDRAWN):
                    withdrawn.expire(self._db, consumer.table, time.time() - consumer.source.retention)
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        table, mapped = self._table, dict(self._consumer.columns).values()
        self.packing = Packing(
            table.loading().__call__,
            as_columns=True,
            keeps_types=table.is_ours,
            file_columns=tuple(name for name in FILE_COLUMNS if name in (*table.file_columns, *mapped)),
            takes_arrow=self._db.takes_arrow,
            exact=table.has_decimals,
        )
        self.replaces = self.can_withdraw = bool(table.key) or set(ORIGIN_COLUMNS) <= set(table.file_columns)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            with waiting_for(f"{self._place}, which is slow, or locked by another program"):
                yield
        except self._db.errors as error:
            cause = str(error.args[-1] if error.args else error).splitlines() or ["the connection was lost"]
            raise DestinationError(f"{self._place}: {cause[0]}", "what is not committed stays owed") from None

    def _open_tables(self) -> None:
        bookkeeping.require(self._db, BATCHES, FIELDS, FILES, *[VERSIONS] * bool(self._consumer.key))
        self._table = Table(self._db, self._consumer)
        self._manifest = SqlManifest(self._db, self._consumer.table)

    def _reconnect_if_lost(self) -> None:
        if not self._db.is_usable():
            self._db.close()
            self._db, existed = self._connect(), bool(self._table.columns)
            self._open_tables()
            if existed and not self._table.columns:  # dropped meanwhile, so its batch number must go too
                self._settled_head()

    def _stored_head(self, locking: str = "") -> Head | None:
        rows = self._db.execute(
            f"select batch, token from {self._db.ours(BATCHES)} {_WHERE_OURS}{locking}", self._ours
        )
        return Head(rows[0][0], rows[0][1] or "") if rows else None

    def head(self) -> Head:
        with self.explained():
            self._reconnect_if_lost()
            db, exists = self._db, bool(self._db.columns(self._table.name))
            is_known = self._has_rows is not None and exists == bool(self._table.columns)
            if not (is_known and bookkeeping.exists(db, BATCHES) and self._stored_head() == self._head):
                self._open_tables()
                self._head = self._settled_head()
                self._prepare()
            self._look_at_rows()
        return self._head

    def _settled_head(self) -> Head:
        db, table = self._db, self._consumer.table
        db.execute(db.begin)
        # The lock waits for a commit that a killed run left on its way.
        if not (head := self._stored_head(db.for_update)):
            db.execute(
                f"insert into {db.ours(BATCHES)} (consumer, table_name, batch) values (\0, \0, 0)", self._ours
            )
        if not db.columns(table):  # if it was dropped, then for all of its consumers
            db.execute(
                f"update {db.ours(BATCHES)} set batch = 0, token = null where table_name = \0", [table]
            )
            self._manifest.clear()
            if bookkeeping.exists(db, VERSIONS):
                db.execute(
                    f"delete from {db.ours(VERSIONS)} where owner >= \0 and owner < \0",
                    Versions.owners(table),
                )
            head = None
        db.commit()
        return head or Head()

    def _holds_rows(self) -> bool:
        return bool(
            self._table.columns
            and self._db.execute(f"select 1 from {self._db.quote_table(self._table.name)} limit 1")
        )

    def _look_at_rows(self) -> None:
        had_rows, self._has_rows = self._has_rows, self._holds_rows()
        if self._head.number and not self._has_rows and had_rows is not False:
            log.warning("table %s is empty; `dirscand reload --start none` loads it again", self._table.name)
            self._emptied = bool(had_rows)

    def kinds(self) -> dict[str, str] | None:
        with self.explained():
            return self._table.kinds() if self._table.is_ours else None

    def is_empty(self) -> bool:
        return not self._has_rows

    def was_emptied(self) -> bool:
        emptied, self._emptied = self._emptied, False
        return emptied

    @contextmanager
    def inspection(self) -> Iterator[Inspection]:
        with self.explained():
            yield SqlInspection(self._db, self._consumer)

    def has_manifest(self) -> bool:
        with self.explained():
            return self._manifest.has_files(self._consumer.name)

    def inherit(self, parts: Iterable[Sequence[FileFacts]]) -> None:
        with self.explained():
            self._db.execute(self._db.begin)
            for files in parts:
                self._manifest.write(self._consumer.name, files)
            self._db.commit()

    def _changed(self) -> DestinationError:
        return DestinationError(f"{self._place} was replaced or changed under this run", "run it again")

    def _fit_table(self, groups: list[Rows]) -> None:
        kinds: dict[str, str] = {}
        ours: dict[str, str] = {}
        for rows in groups:
            ours |= rows.added
            if len(rows.kinds) <= self._db.max_columns:  # one such record must not use up all columns
                kinds |= {field: wider(kinds.get(field, "null"), kind) for field, kind in rows.kinds.items()}
        if self._table.is_ours and len(kinds) > self._db.max_texts:
            ours[RESCUED] = "json"
        if groups:
            self._table.fit(kinds, ours)
            for column in [column for column in self._unseen if column not in kinds]:
                log.warning("columns: no record so far has %s, for %s", self._unseen[column], column)
            self._unseen = {}

    def write(
        self, payloads: list[Any], erasures: list[Erasure], entries: Mapping[int, Entry]
    ) -> list[Refusal]:
        with self.explained():
            self._reconnect_if_lost()
            db, table = self._db, self._table
            groups: list[Rows] = [rows for payload in payloads for batch in payload for rows in batch]
            self._look_at_rows()
            self._fit_table(groups)
            erasures = erasures if table.columns else []
            if any(erasure.is_correction for erasure in erasures):
                bookkeeping.require(db, WITHDRAWN)
                withdrawn.expire(db, table.name, time.time() - self._consumer.source.retention)
            if erasures and not table.key:  # made only now, so that plain loading does not pay for it
                table.require_index(["_stream", "_record"], unique=False)
            db.begin_batch(table.name)
            if self._stored_head(db.for_update) != self._head:
                raise self._changed()
            if not (groups or erasures):
                return []
            writer = RowWriter(
                db, table, lambda stream: entries.get(stream) or self._manifest.entry_of(stream), time.time()
            )
            return (writer.upsert if table.key else writer.append)(groups, erasures)

    def commit(self, head: Head, files: Sequence[FileFacts]) -> None:
        db = self._db
        with self.explained():
            self._manifest.write(self._consumer.name, files)
            db.execute(
                f"update {db.ours(BATCHES)} set batch = \0, token = \0 {_WHERE_OURS}", [*head, *self._ours]
            )
            self._has_rows = self._holds_rows()
            if not db.is_in_place():
                raise self._changed()
            db.commit()
        self._head = head

    def close(self) -> None:
        self._db.close()
