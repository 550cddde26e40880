"""SQLite as a destination."""

import math
import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from dirscand.database import journal_mode
from dirscand.errors import DestinationError, reason
from dirscand.sinks.column_types import ColumnType
from dirscand.sinks.dialect import Dialect
from dirscand.sinks.rows import flat_values

_PARAMETERS = 999  # in one statement; many rows at once go in twice as fast as one at a time
_LOCK_PATIENCE = 60  # seconds


def _version(file: os.stat_result) -> tuple[int, int]:
    return file.st_size, file.st_ctime_ns


def _in_rows(values: list[Any], width: int) -> list[list[Any]]:
    return [values[at : at + width] for at in range(0, len(values), width)]


class Sqlite(Dialect):
    errors = sqlite3.Error
    encode = staticmethod(flat_values)
    takes_arrow = False
    placeholder = "?"
    begin = "begin immediate"
    for_update = ""
    max_columns = _PARAMETERS
    max_name_bytes = 1000
    _checked_late: str | None = None  # a table with a deferred foreign key
    _orphans = 0

    def __init__(self, path: str) -> None:
        new = not os.path.exists(path)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self.connection = sqlite3.connect(path, timeout=_LOCK_PATIENCE, isolation_level=None)
            self.connection.execute("pragma synchronous = full")
            self.connection.execute("pragma cache_size = -32000")  # a whole batch
            self.connection.execute("pragma foreign_keys = on")
            if new:  # so that those who read it do not hold up the load
                self.connection.execute("pragma page_size = 16384")
                self.connection.execute(f"pragma journal_mode = {journal_mode(path)}")
            self._path, self._file = path, os.stat(path)
        except (sqlite3.Error, OSError) as error:
            raise DestinationError(f"{path}: {reason(error)}") from None

    def type_of(self, kind: str) -> str:
        """None is declared: with one, SQLite would turn "007" into 7, or the decimal 0.10 into a float."""
        return ""

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(self._file, os.stat(self._path))
        except OSError:
            return False

    def is_usable(self) -> bool:
        """With a WAL, SQLite trusts its cache, and would not see a backup being copied over the file."""
        try:
            return _version(os.stat(self._path)) == _version(self._file) and super().is_usable()
        except OSError:
            return False

    def commit(self) -> None:
        """Empties the WAL, which would lay our batch number over a restored backup that lacks the rows."""
        super().commit()
        self.connection.execute("pragma busy_timeout = 0")  # readers must not hold up the load
        with suppress(sqlite3.OperationalError):
            self.connection.execute("pragma wal_checkpoint(truncate)").fetchall()
        self.connection.execute(f"pragma busy_timeout = {_LOCK_PATIENCE * 1000}")
        with suppress(OSError):
            if os.path.samestat(self._file, found := os.stat(self._path)):
                self._file = found

    def _table(self, name: str) -> Any:
        from sqlite_utils import Database  # slow to load, and not needed when nothing is owed

        return Database(self.connection, execute_plugins=False, recursive_triggers=False).table(name)

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.execute("select name from pragma_table_info(\0)", [table])]

    def _definition(self, table: str) -> str:
        found = self.execute("select sql from sqlite_master where name = \0 collate nocase", [table])
        return str(found[0][0]).lower() if found else ""

    def types_in(self, table: str) -> list[ColumnType]:
        found = self.execute("select name, type, dflt_value, hidden, pk from pragma_table_xinfo(\0)", [table])
        has_one_key = sum(bool(pk) for *_, pk in found) == 1
        return [
            ColumnType(
                name,
                own,
                default,
                hidden > 1,
                bool(pk and has_one_key and own.lower() == "integer"),
                is_lax=True,
            )
            for name, own, default, hidden, pk in found
        ]

    def add_column(self, table: str, name: str, own_type: str) -> None:
        is_strict = "strict" in self._definition(table).rpartition(")")[2]
        super().add_column(table, name, "any" * is_strict)

    def begin_batch(self, table: str) -> None:
        super().begin_batch(table)
        self._checked_late = table if "deferred" in self._definition(table) else None
        self._orphans = self._count_orphans()

    def _count_orphans(self) -> int:
        query = "select count(*) from pragma_foreign_key_check(\0)"
        return self.execute(query, [self._checked_late])[0][0] if self._checked_late else 0

    def deferred_refusal(self) -> str | None:
        return "FOREIGN KEY constraint failed" if self._count_orphans() > self._orphans else None

    def indexes(self, table: str) -> list[tuple[list[str], bool]]:
        found = self._table(table)
        primary = [] if found.use_rowid else [(found.pks, True)]
        return primary + [(index.columns, bool(index.unique)) for index in found.indexes if not index.partial]

    def add_index(self, table: str, name: str, columns: Sequence[str], unique: bool) -> None:
        self._table(table).create_index(columns, name, unique=unique)

    def widen(self, table: str, column: str, new_type: str) -> None:
        """Never needed: all kinds have the same type."""

    def load(self, table: str, columns: Sequence[str], data: bytes) -> bool:
        values = msgspec.msgpack.decode(data)
        if None in values[:: 1 + len(values) // 997]:
            # sqlite3 takes ten times as long to bind None as a float, and SQLite stores NaN as null.
            values = [math.nan if value is None else value for value in values]
        head = f"insert into {self.quote(table)} ({', '.join(map(self.quote, columns))}) values "
        row = f"({','.join('?' * len(columns))})"
        step = _PARAMETERS // len(columns) * len(columns)
        whole = len(values) - len(values) % step
        many = head + ",".join([row] * (step // len(columns)))
        self.connection.executemany(many, (values[at : at + step] for at in range(0, whole, step)))
        self.connection.executemany(head + row, _in_rows(values[whole:], len(columns)))
        return True

    def rows(self, data: bytes, width: int) -> list[list[Any]]:
        return _in_rows(msgspec.msgpack.decode(data), width)

    def refusal(self, error: Exception) -> str | None:
        return str(error) if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) else None
