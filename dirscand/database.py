"""Open the SQLite files of the state folder, migrated to this release's format."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

from dirscand.errors import DirscandError
from dirscand.state.folder import open_shared
from dirscand.state.locks import Lock
from dirscand.storage.mounts import is_network
from dirscand.waits import waiting_for

if TYPE_CHECKING:
    from sqlite_utils import Database

_ROWS_AT_ONCE = 32
Migration = Callable[["Database"], None]


def connect(
    path: str, migrations: Sequence[Migration], synchronous: str, layout: Sequence[str]
) -> sqlite3.Connection:
    """The format version is the number of migrations.

    An empty `path` is a private scratch file. `layout` are the pragmas that shape a new file.
    """
    if path and not os.path.exists(path):
        with _setup_lock(path):
            if not os.path.exists(path):  # closing a descriptor would drop SQLite's own locks on it
                os.close(open_shared(path))
    connection = sqlite3.connect(path, timeout=600, isolation_level=None, check_same_thread=False)
    try:
        version = connection.execute("pragma user_version").fetchone()[0]
        if version > len(migrations):
            raise DirscandError(
                f"{path} has format {version}, and this dirscand reads up to format {len(migrations)}",
                "upgrade dirscand",
            )
        connection.execute(f"pragma synchronous = {synchronous}")
        connection.execute("pragma journal_size_limit = 16000000")
        if version < len(migrations):
            with _setup_lock(path), waiting_for(f"{path} to be brought to the new format", is_trouble=False):
                _migrate(connection, path, migrations, layout)
            if version:  # give back the room of the old format
                with suppress(sqlite3.OperationalError):
                    connection.execute("vacuum")
    except BaseException:
        connection.close()
        raise
    return connection


def journal_mode(path: str) -> str:
    # WAL needs memory that is shared between all users of the file, and hosts share none.
    return "truncate" if is_network(os.stat(os.path.dirname(path) or ".").st_dev) else "wal"


@contextmanager
def _setup_lock(path: str) -> Iterator[None]:
    lock = Lock(os.path.join(os.path.dirname(path), "setup.lock"))
    with waiting_for(f"another command to finish setting up {os.path.dirname(path)}"):
        while path and not lock.acquire():
            time.sleep(0.01)
    try:
        yield
    finally:
        lock.release()


def _migrate(
    connection: sqlite3.Connection, path: str, steps: Sequence[Migration], layout: Sequence[str]
) -> None:
    # Imported here: it takes longer to load than a query takes to answer.
    from sqlite_utils import Database, Migrations

    for pragma in layout:
        connection.execute(f"pragma {pragma}")
    if path:
        connection.execute(f"pragma journal_mode = {journal_mode(path)}")
    migrations = Migrations("dirscand")
    for step in steps:
        migrations(name=step.__name__)(step)
    with transaction(connection):
        migrations.apply(Database(connection, execute_plugins=False, recursive_triggers=False))
        connection.execute(f"pragma user_version = {len(steps)}")


@contextmanager
def transaction(connection: sqlite3.Connection, mode: str = "immediate") -> Iterator[None]:
    """Joins a transaction that is already open."""
    if connection.in_transaction:
        yield
        return
    with waiting_for("a database in the state folder, which another command has locked"):
        connection.execute(f"begin {mode}")
    try:
        yield
        connection.commit()
    except BaseException:
        connection.rollback()
        raise


def insert_rows(connection: sqlite3.Connection, head: str, width: int, rows: Iterable[Sequence[Any]]) -> None:
    """Many rows in one statement go in twice as fast as one at a time."""
    values, row = list(chain.from_iterable(rows)), f"({','.join('?' * width)})"
    step = _ROWS_AT_ONCE * width
    whole = len(values) - len(values) % step
    many = f"{head} values {','.join([row] * _ROWS_AT_ONCE)}"
    if whole:
        connection.executemany(many, (values[at : at + step] for at in range(0, whole, step)))
    connection.executemany(
        f"{head} values {row}", (values[at : at + width] for at in range(whole, len(values), width))
    )


def is_damage(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


class Meta:
    """The key-value table that the index and the ledger both have."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @staticmethod
    def create(db: "Database") -> None:
        db.table("meta").create({"key": str, "value": bytes}, pk="key")

    def get(self, key: str, default: Any = None) -> Any:
        row = self._connection.execute("select value from meta where key = ?", (key,)).fetchone()
        return default if row is None or row[0] is None else row[0]

    def set(self, key: str, value: str | bytes | float | None) -> None:
        self._connection.execute("insert or replace into meta values (?, ?)", (key, value))
