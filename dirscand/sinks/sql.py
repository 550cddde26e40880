"""Load records into a table, and commit each batch together with its number."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dirscand.config.consumer import Consumer
from dirscand.errors import DirscandError
from dirscand.ledger.model import Erasure
from dirscand.sinks.base import Refusal, Sink
from dirscand.sinks.columns import widen
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.rows import ORIGIN_COLUMNS, Rows, to_rows
from dirscand.sinks.tables import FIELDS_TABLE, Table

log = logging.getLogger(__name__)
BATCHES_TABLE = "_dirscand_batches"
_WHERE_OURS = "where consumer = \0 and table_name = \0"


class SqlSink(Sink):
    def __init__(self, db: Dialect, consumer: Consumer) -> None:
        self._db = db
        self._place = repr(consumer.to)
        self._ours = [consumer.name, consumer.table]
        self._number = 0
        with self._explained():
            self._create_own_tables()
            self._table = Table(db, consumer.table, consumer.key)
        self._with_origin = self._table.has_origin
        self.encode = partial(to_rows, db.encode, self._with_origin)
        self.replaces = self._with_origin or bool(consumer.key)
        self.can_withdraw = self._with_origin

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._db.errors as error:
            cause = str(error.args[-1] if error.args else error).splitlines() or ["the connection was lost"]
            raise DirscandError(f"{self._place}: {cause[0]}", "what is not committed stays owed") from None

    def _create_own_tables(self) -> None:
        db, text, key = self._db, self._db.types["text"], self._db.types["key"]
        definitions = {
            BATCHES_TABLE: f"consumer {key}, table_name {key}, batch bigint, unique (consumer, table_name)",
            FIELDS_TABLE: f"table_name {text}, field {text}, column_name {text}, kind {text}",
        }
        for name, definition in definitions.items():
            if not db.columns(name):
                db.lock_definitions()
                db.execute(f"create table if not exists {name} ({definition}){db.table_options}")
                db.unlock_definitions()

    def last_batch(self) -> int:
        db = self._db
        with self._explained():
            db.execute(db.begin)
            # The lock waits for a commit that a killed run left on its way.
            rows = db.execute(f"select batch from {BATCHES_TABLE} {_WHERE_OURS}{db.for_update}", self._ours)
            if not rows:
                db.execute(f"insert into {BATCHES_TABLE} values (\0, \0, 0)", self._ours)
            if not db.columns(self._table.name):  # if it was dropped, then for all of its consumers
                db.execute(f"update {BATCHES_TABLE} set batch = 0 where table_name = \0", self._ours[1:])
                rows = []
            elif (
                rows
                and rows[0][0]
                and not db.execute(f"select 1 from {db.quote_table(self._table.name)} limit 1")
            ):
                log.warning("table %s is empty; `dirscand ingest --replay` loads it again", self._table.name)
            db.execute("commit")
        self._number = rows[0][0] if rows else 0
        return self._number

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        db, table = self._db, self._table
        groups: list[Rows] = [rows for payload in payloads for rows in payload]
        kinds: dict[str, str] = {}
        for rows in groups:
            if len(rows.fields) <= db.max_columns:  # one such record must not use up all columns
                widen(kinds, zip(rows.fields, rows.kinds))
        with self._explained():
            table.fit(kinds)
            erasures = erasures if self._with_origin and table.columns else []
            if erasures:  # made only now, so that plain loading does not pay for it
                table.require_index(["_stream", "_record"], unique=False)
            db.execute(db.begin)
            found = db.execute(f"select batch from {BATCHES_TABLE} {_WHERE_OURS}{db.for_update}", self._ours)
            if [row[0] for row in found] != [self._number]:
                raise DirscandError(f"{self._place} changed under this run", "run it again")
            for erasure in erasures:
                db.execute(
                    f"delete from {db.quote_table(table.name)} where _stream = \0 and _record >= \0 and _record < \0",
                    (erasure.stream, erasure.first, erasure.end),
                )
            return [
                Refusal(rows.streams[at], rows.numbers[at], cause)
                for rows in groups
                for at, cause in self._insert(rows)
            ]

    def _insert(self, rows: Rows) -> Iterator[tuple[int, str]]:
        """Insert rows, and yield the place of each that is refused, with the reason."""
        db, table = self._db, self._table
        names = [table.column(field) for field in rows.fields] + [*ORIGIN_COLUMNS] * self._with_origin
        columns = [name for name in names if name]
        if (
            columns == names
            and not table.key
            and self._attempt(lambda: db.load(table.name, columns, rows.data)) is None
        ):
            return
        keys = [rows.fields.index(field) if field in rows.fields else None for field in table.key]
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
            others = [*table.data_columns, *[*ORIGIN_COLUMNS] * self._with_origin]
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

    def commit(self, number: int) -> None:
        with self._explained():
            self._db.execute(f"update {BATCHES_TABLE} set batch = \0 {_WHERE_OURS}", [number, *self._ours])
            self._db.execute("commit")
        self._number = number

    def close(self) -> None:
        self._db.connection.close()
