"""Load records into a table, and commit each batch together with its number."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dirscand.config.consumer import Consumer
from dirscand.errors import DestinationError
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Erasure
from dirscand.records.fitting import RESCUED
from dirscand.records.kinds import wider
from dirscand.records.origins import ORIGIN_COLUMNS
from dirscand.sinks.base import Packing, Refusal, Sink
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.rows import Rows, to_rows
from dirscand.sinks.tables import FIELDS_TABLE, Table
from dirscand.waits import waiting_for

log = logging.getLogger(__name__)
BATCHES_TABLE = "_dirscand_batches"
_WHERE_OURS = "where consumer = \0 and table_name = \0"


class SqlSink(Sink):
    def __init__(self, connect: Callable[[], Dialect], consumer: Consumer) -> None:
        self._connect, self._consumer = connect, consumer
        self._place = consumer.to.label
        self._ours = [consumer.name, consumer.table]
        self._head = Head()
        self._has_rows: bool | None = None  # when last looked at
        self._emptied = False
        with waiting_for(f"{self._place} to accept a connection"):
            self._db = connect()
        with self._explained():
            self._open_tables()
        self._file_columns = self._table.file_columns(consumer.file_columns)
        self._with_origin = set(ORIGIN_COLUMNS) <= set(self._file_columns)
        self.packing = Packing(
            partial(to_rows, self._db.encode),
            as_columns=True,
            keeps_types=self._table.is_ours,
            file_columns=self._file_columns,
        )
        self.replaces = self._with_origin or bool(consumer.key)
        self.can_withdraw = self._with_origin

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with waiting_for(f"{self._place}, which is slow, or locked by another program"):
                yield
        except self._db.errors as error:
            cause = str(error.args[-1] if error.args else error).splitlines() or ["the connection was lost"]
            raise DestinationError(f"{self._place}: {cause[0]}", "what is not committed stays owed") from None

    def _open_tables(self) -> None:
        db, text, key = self._db, self._db.type_of("text"), self._db.type_of("key")
        definitions = {
            BATCHES_TABLE: (
                f"consumer {key}, table_name {key}, batch bigint, token {text}, unique (consumer, table_name)"
            ),
            FIELDS_TABLE: f"table_name {text}, field {text}, column_name {text}, kind {text}",
        }
        if not (db.columns(FIELDS_TABLE) and "token" in db.columns(BATCHES_TABLE)):
            db.lock_definitions()
            for name, definition in definitions.items():
                db.execute(f"create table if not exists {name} ({definition}){db.table_options}")
            if "token" not in db.columns(BATCHES_TABLE):  # as release 0.1 made it
                db.execute(f"alter table {BATCHES_TABLE} add column token {text}")
            db.unlock_definitions()
        self._table = Table(db, self._consumer.table, self._consumer.key)

    def _reconnect_if_lost(self) -> None:
        if not self._db.is_usable():
            self._db.close()
            self._db, existed = self._connect(), bool(self._table.columns)
            self._open_tables()
            if existed and not self._table.columns:  # dropped meanwhile, so its batch number must go too
                self._settled_head()

    def _stored_head(self, locking: str = "") -> Head | None:
        rows = self._db.execute(
            f"select batch, token from {BATCHES_TABLE} {_WHERE_OURS}{locking}", self._ours
        )
        return Head(rows[0][0], rows[0][1] or "") if rows else None

    def head(self) -> Head:
        with self._explained():
            self._reconnect_if_lost()
            db, exists = self._db, bool(self._db.columns(self._table.name))
            is_known = self._has_rows is not None and exists == bool(self._table.columns)
            if not (is_known and db.columns(BATCHES_TABLE) and self._stored_head() == self._head):
                self._open_tables()
                self._head = self._settled_head()
            self._look_at_rows()
        return self._head

    def _settled_head(self) -> Head:
        db = self._db
        db.execute(db.begin)
        head = self._stored_head(
            db.for_update
        )  # the lock waits for a commit that a killed run left on its way
        if not head:
            db.execute(
                f"insert into {BATCHES_TABLE} (consumer, table_name, batch) values (\0, \0, 0)", self._ours
            )
        if not db.columns(self._table.name):  # if it was dropped, then for all of its consumers
            db.execute(
                f"update {BATCHES_TABLE} set batch = 0, token = null where table_name = \0", self._ours[1:]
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
            log.warning("table %s is empty; `dirscand ingest --replay` loads it again", self._table.name)
            self._emptied = bool(had_rows)

    def kinds(self) -> dict[str, str] | None:
        return self._table.kinds() if self._table.is_ours else None

    def was_emptied(self) -> bool:
        emptied, self._emptied = self._emptied, False
        return emptied

    def _changed(self) -> DestinationError:
        return DestinationError(f"{self._place} was replaced or changed under this run", "run it again")

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        with self._explained():
            self._reconnect_if_lost()
        db, table = self._db, self._table
        groups: list[Rows] = [rows for payload in payloads for rows in payload]
        kinds: dict[str, str] = {}
        ours: dict[str, str] = {}
        for rows in groups:
            ours |= rows.added
            if len(rows.kinds) <= db.max_columns:  # one such record must not use up all columns
                kinds |= {field: wider(kinds.get(field, "null"), kind) for field, kind in rows.kinds.items()}
        with self._explained():
            self._look_at_rows()
            if groups:
                table.fit(kinds, ours)
            erasures = erasures if self._with_origin and table.columns else []
            if erasures:  # made only now, so that plain loading does not pay for it
                table.require_index(["_stream", "_record"], unique=False)
            db.execute(db.begin)
            if self._stored_head(db.for_update) != self._head:
                raise self._changed()
            for erasure in erasures:
                db.execute(
                    (
                        f"delete from {db.quote_table(table.name)} where"
                        " _stream = \0 and _record >= \0 and _record < \0"
                    ),
                    (erasure.stream, erasure.first, erasure.end),
                )
            return [refusal for rows in groups for refusal in self._refusals(rows)]

    def _refusals(self, rows: Rows) -> list[Refusal]:
        causes = list(self._insert(rows))
        places = [(stream, n) for stream, numbers in rows.places for n in numbers] if causes else []
        return [Refusal(*places[at], cause) for at, cause in causes]

    def _insert(self, rows: Rows) -> Iterator[tuple[int, str]]:
        """Insert rows, and yield the place of each that is refused, with the reason."""
        db, table = self._db, self._table
        fields = list(rows.kinds)
        names = [*map(table.column, fields), *map(table.own_column, rows.added)]
        columns = [name for name in names if name]
        if (
            columns == names
            and not table.key
            and self._attempt(lambda: db.load(table.name, columns, rows.data)) is None
        ):
            return
        keys = [fields.index(field) if field in fields else None for field in table.key]
        fit: list[tuple[int, Sequence[Any]]] = []
        for at, row in enumerate(db.rows(rows.data, len(names))):
            if any(key is None or row[key] is None for key in keys):
                yield at, f"no value for the key ({', '.join(table.key)})"
            elif columns == names:
                fit.append((at, row))
            elif any(value is not None for name, value in zip(names, row) if not name):
                yield at, f"a field's name holds a NUL, or the table would pass {db.max_columns} columns"
            else:
                fit.append((at, [value for name, value in zip(names, row) if name]))
        listed, marks = ", ".join(map(db.quote, columns)), ", ".join("\0" * len(columns))
        statement = f"insert into {db.quote_table(table.name)} ({listed}) values ({marks})"
        if table.key:
            key = [str(table.column(field)) for field in table.key]
            rescued = [name for name in [table.own_column(RESCUED)] if name in table.columns]
            others = [*table.data_columns, *self._file_columns, *rescued]
            statement += db.on_conflict(key, [name for name in others if name not in key])
        yield from self._insert_each(db.bind(statement), fit)

    def _insert_each(
        self, statement: str, rows: list[tuple[int, Sequence[Any]]]
    ) -> Iterator[tuple[int, str]]:
        """Halve the rows until those that the table refuses stand alone."""
        values = [row for _, row in rows]
        if rows and (
            cause := self._attempt(lambda: self._db.connection.cursor().executemany(statement, values))
        ):
            if len(rows) == 1:
                yield rows[0][0], f"the table refused it: {cause}"
            else:
                yield from self._insert_each(statement, rows[: len(rows) // 2])
                yield from self._insert_each(statement, rows[len(rows) // 2 :])

    def _attempt(self, insert: Any) -> str | None:
        """Insert all or nothing; returns why not."""
        self._db.execute("savepoint attempt")
        try:
            cause = "no bulk path" if insert() is False else None
        except self._db.errors as error:
            if not (cause := self._db.refusal(error)):
                raise
        if cause:
            self._db.execute("rollback to savepoint attempt")
        self._db.execute("release savepoint attempt")
        return cause

    def commit(self, head: Head) -> None:
        with self._explained():
            self._db.execute(
                f"update {BATCHES_TABLE} set batch = \0, token = \0 {_WHERE_OURS}", [*head, *self._ours]
            )
            self._has_rows = self._holds_rows()
            if not self._db.is_in_place():
                raise self._changed()
            self._db.commit()
        self._head = head

    def close(self) -> None:
        self._db.close()
