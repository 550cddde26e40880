"""Put rows into a table so that a row which it refuses costs only itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from dirscand.records.column import Column
from dirscand.sinks.bookkeeping import AT_ONCE, column_kinds, marks
from dirscand.sinks.dialect import Dialect

T = TypeVar("T")
Row = Sequence[Any]


def attempt(db: Dialect, change: Callable[[], object]) -> str | None:
    """Make all of a change or none; returns why not. A `change` that returns False cannot be relied on."""
    db.execute("savepoint attempt")
    try:
        cause = "no bulk path" if change() is False else db.deferred_refusal()
    except db.errors as error:
        if not (cause := db.refusal(error)):
            raise
    if cause:
        db.execute("rollback to savepoint attempt")
    db.execute("release savepoint attempt")
    return cause


def by_halves(
    db: Dialect, change: Callable[[list[Row]], object], rows: list[tuple[T, Row]]
) -> Iterator[tuple[T, str]]:
    """Halve the rows until those that the table refuses stand alone. Yields their labels, with the reason."""
    if rows and (cause := attempt(db, lambda: change([row for _, row in rows]))):
        if len(rows) == 1:
            yield rows[0][0], f"the table refused it: {cause}"
        else:
            yield from by_halves(db, change, rows[: len(rows) // 2])
            yield from by_halves(db, change, rows[len(rows) // 2 :])


def insert_statement(db: Dialect, table: str, columns: Sequence[str]) -> str:
    if not columns:
        return f"insert into {db.quote_table(table)} {db.only_defaults}"
    listed = ", ".join(map(db.quote, columns))
    return f"insert into {db.quote_table(table)} ({listed}){db.overriding} values ({marks(len(columns))})"


def insert_ours(db: Dialect, name: str, values: Sequence[list[Any]]) -> None:
    """Into a table of our bookkeeping, with a list of values for each of its columns."""
    if values and values[0]:
        kinds, table = column_kinds(name), db.schema + name
        data = db.encode(
            [
                Column(column, "string" if kind in ("key", "text") else kind, own)
                for (column, kind), own in zip(kinds.items(), values)
            ]
        )
        if attempt(db, lambda: db.load(table, list(kinds), data)):
            db.execute_many(insert_statement(db, table, list(kinds)), db.rows(data, len(kinds)))


class KeyedRows:
    """A table's rows by their key."""

    def __init__(self, db: Dialect, table: str, key: Sequence[str]) -> None:
        self._db, self._table, self._key = db, table, key
        self._is_row = " and ".join(f"{db.quote(name)} = \0" for name in key)
        self._unique = [set(columns) for columns, is_unique in db.indexes(table) if is_unique]
        self._types = {own.name: own for own in db.types_in(table)}

    def count(self, keys: Sequence[Row]) -> int:
        """How many rows have one of these keys."""
        db, step, found = self._db, max(1, AT_ONCE // 2 // len(self._key)), 0
        for part in (keys[at : at + step] for at in range(0, len(keys), step)):
            where = " or ".join([f"({self._is_row})"] * len(part))
            query = f"select count(*) from {db.quote_table(self._table)} where {where}"
            found += db.execute(query, [value for key in part for value in key])[0][0]
        return found

    def delete(self, keys: Sequence[Row]) -> None:
        self._db.execute_many(f"delete from {self._db.quote_table(self._table)} where {self._is_row}", keys)

    def upsert(self, columns: Sequence[str], others: Sequence[str]) -> Callable[[list[Row]], object]:
        """The `others` are columns that rows may fill. Those that these rows lack get their defaults."""
        db, key = self._db, set(self._key)
        insert = insert_statement(db, self._table, columns)
        changed = [
            name for name in dict.fromkeys((*columns, *others)) if name not in key and name in self._types
        ]
        changed = [
            name for name in changed if not (self._types[name].is_serial or self._types[name].is_generated)
        ]
        serial = {name for name, own in self._types.items() if own.is_serial and name not in columns}
        has_rivals = any(not (own >= key or own & serial) for own in self._unique)
        if key in self._unique and not (has_rivals and db.upserts_by_any_index):
            return lambda rows: db.execute_many(insert + db.on_conflict(self._key, changed), rows)

        places = [columns.index(name) for name in self._key]
        given = [columns.index(name) for name in changed if name in columns]
        settings = ", ".join(
            f"{db.quote(n)} = {chr(0) if n in columns else self._types[n].default or 'null'}" for n in changed
        )

        def without_upsert(rows: list[Row]) -> None:
            keys = [[row[at] for at in places] for row in rows]
            if not self.count(keys):
                db.execute_many(insert, rows)
            elif len(rows) > 1:
                without_upsert(rows[: len(rows) // 2])
                without_upsert(rows[len(rows) // 2 :])
            elif changed:
                update = f"update {db.quote_table(self._table)} set {settings} where {self._is_row}"
                db.execute(update, [*(rows[0][at] for at in given), *keys[0]])

        return without_upsert

    def key_of(self, row: Mapping[str, Any]) -> list[Any]:
        return [row.get(name) for name in self._key]
