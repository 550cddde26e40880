"""Change a table's rows, within a batch's transaction: erase, then insert or upsert."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dirscand.ledger.model import Entry, Erasure
from dirscand.records.batch import Span
from dirscand.records.column import JSON, Column
from dirscand.records.fitting import RESCUED
from dirscand.sinks import withdrawn
from dirscand.sinks.base import Refusal
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.inserting import Row, attempt, by_halves, insert_statement
from dirscand.sinks.loading import Rows, key_hashes
from dirscand.sinks.tables import Table
from dirscand.sinks.versions import Version, Versions, ranking

Place = tuple[Span, int]  # and a record's number


def _refusal(place: Place, cause: str) -> Refusal:
    span, number = place
    return Refusal(span.stream, number, span.line_of(number), cause)


class RowWriter:
    def __init__(
        self, db: Dialect, table: Table, entry_of: Callable[[int], Entry | None], now: float
    ) -> None:
        self._db, self._table, self._entry_of, self._now = db, table, entry_of, now
        self._refusals: list[Refusal] = []

    def _names(self, rows: Rows) -> list[str | None]:
        return [*map(self._table.column, rows.kinds), *map(self._table.own_column, rows.added)]

    def _fit(self, rows: Rows) -> Iterator[tuple[int, Place, Row]]:
        """The rows that have a column for each of their values, and that the server would take in."""
        db, names = self._db, self._names(rows)
        places = [(span, number) for span in rows.spans for number in span.numbers]
        may_be_long, has_all = len(rows.data) > db.max_row_bytes, all(names)
        for at, (place, row) in enumerate(
            zip(places, db.rows(rows.data, len(names)) if names else [()] * len(places))
        ):
            if not has_all and any(value is not None for name, value in zip(names, row) if not name):
                cause = f"a field's name holds a NUL, or the table would pass {db.max_columns} columns"
                self._refusals.append(_refusal(place, cause))
            elif may_be_long and len(JSON.encode(row)) > db.max_row_bytes:
                self._refusals.append(
                    _refusal(place, "it is larger than the server takes; see max_allowed_packet")
                )
            else:
                yield at, place, row if has_all else [value for name, value in zip(names, row) if name]

    def append(self, groups: list[Rows], erasures: list[Erasure]) -> list[Refusal]:
        db, table = self._db, self._table
        for erasure in [erasure for erasure in erasures if erasure.is_correction]:
            for page in withdrawn.rows_of_stream(db, table.name, table.columns, erasure.stream):
                withdrawn.keep_aside(
                    db, table.name, erasure.stream, [(row["_record"], row) for row in page], self._now
                )
        delete = (
            f"delete from {db.quote_table(table.name)} where _stream = \0 and _record >= \0 and _record < \0"
        )
        db.execute_many(delete, [(own.stream, own.first, own.end) for own in erasures])
        for rows in groups:
            self._insert(rows)
        return self._refusals

    def _insert(self, rows: Rows) -> None:
        db, table, names = self._db, self._table, self._names(rows)
        columns = list(filter(None, names))
        if columns and columns == names and not attempt(db, lambda: db.load(table.name, columns, rows.data)):
            return
        statement = insert_statement(db, table.name, columns)
        fit = [((place, row), row) for _, place, row in self._fit(rows)]
        for (place, row), cause in by_halves(db, lambda part: db.execute_many(statement, part), fit):
            if not ("row is too big" in cause and self._insert_rescued(rows, columns, row)):
                self._refusals.append(_refusal(place, cause))

    def _insert_rescued(self, rows: Rows, columns: Sequence[str], row: Row) -> bool:
        """PostgreSQL cannot fit hundreds of texts into a row. It can fit one long one."""
        db, table, values = self._db, self._table, dict(zip(columns, row))
        if (rescued := table.own_column(RESCUED)) not in table.columns or values.get(rescued):
            return False
        texts = [
            field for field, kind in rows.kinds.items() if kind in ("string", "text") and table.column(field)
        ]
        moved = {field: values.pop(str(table.column(field))) for field in texts[len(texts) // 4 :]}
        values[rescued] = JSON.encode(
            {field: own for field, own in moved.items() if own is not None}
        ).decode()
        return not attempt(
            db, lambda: db.execute(insert_statement(db, table.name, list(values)), [*values.values()])
        )

    def upsert(self, groups: list[Rows], erasures: list[Erasure]) -> list[Refusal]:
        db, table = self._db, self._table
        versions = Versions(db, table.name, table.key_columns, self._entry_of)
        if "_stream" in table.columns and versions.is_empty():
            self._adopt_rows(versions)
        erased: list[Version] = []
        for erasure in erasures:
            erased += (own := versions.erase(erasure))
            if erasure.is_correction:
                withdrawn.keep_aside(
                    db, table.name, erasure.stream, [(v.record, v.row) for v in own], self._now
                )
        new, spans = [], {}
        for rows in groups:
            columns = list(filter(None, self._names(rows)))
            for at, (span, number), row in self._fit(rows):
                new.append(
                    Version(
                        rows.keys[at],
                        ranking(rows.ranks[at], span.time),
                        span.stream,
                        number,
                        dict(zip(columns, row)),
                    )
                )
                spans[span.stream, number] = span
        for version, cause in versions.apply(new, erased, table.filled_columns):
            self._refusals.append(_refusal((spans[version.stream, version.record], version.record), cause))
        return self._refusals

    def _adopt_rows(self, versions: Versions) -> None:
        """Rows from before versions were kept must not give way to an older file."""
        db, table = self._db, self._table
        columns = [name for name in table.columns if name in table.filled_columns]
        for (stream,) in db.execute(
            f"select distinct _stream from {db.quote_table(table.name)} where _stream is not null"
        ):
            entry = self._entry_of(stream)
            for page in withdrawn.rows_of_stream(db, table.name, columns, stream):
                keys = key_hashes(
                    [Column.of(name, [row[name] for row in page]) for name in table.key_columns], {}
                )
                own: Any = ranking("0", entry.time if entry else 0)
                versions.add([Version(key, own, stream, row["_record"], row) for key, row in zip(keys, page)])
