"""A source's files as a plain SQLite table, for sqlite-utils or Datasette."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from datetime import tzinfo

from sqlite_utils import Database

from dirscand.dating.window import UNDATED, timestamp_text
from dirscand.errors import DirscandError
from dirscand.index.queries import Found
from dirscand.report.loaded import AllProgress
from dirscand.storage.stamps import size_of
from dirscand.text import storable

_FIRST = {"path": str, "last_modified": str, "size": int, "source": str}


def write_files(
    path: str, source: str, zone: tzinfo, parts: Iterable[list[Found]], progress: AllProgress
) -> int:
    """Replaces the table `files` that an earlier call has made. Returns the number of rows."""
    columns, total = dict(_FIRST), 0
    for name in progress.consumers:
        name += "_" * (name.lower() in map(str.lower, columns))
        columns |= {name: str, f"{name}_records": int}
    try:
        with closing(sqlite3.connect(os.path.expanduser(path), isolation_level=None)) as connection:
            db = Database(connection, execute_plugins=False)
            table = db.table("files")
            if table.exists() and list(table.columns_dict)[: len(_FIRST)] != list(_FIRST):
                raise DirscandError(f"{path} has a table named files that is not ours", "choose another file")
            with db.atomic():
                table.drop(ignore=True)
                table.create(columns)
                for part in parts:
                    rows = [_row(found, source, zone, progress) for found in part]
                    connection.executemany(
                        f"insert into files values ({', '.join('?' * len(columns))})", rows
                    )
                    total += len(rows)
                table.create_index(["last_modified"])
    except sqlite3.Error as error:
        raise DirscandError(f"{path}: {error}") from None
    return total


def _row(found: Found, source: str, zone: tzinfo, progress: AllProgress) -> list[object]:
    time, path, size = found
    stat = progress.stat(path) if progress.consumers or size < 0 else None
    size = size_of(stat.stamp) if stat else size
    states = [own.of(path, stat) if stat else ("gone", 0) for own in progress.consumers.values()]
    first = (
        storable(path),
        None if time == UNDATED else timestamp_text(time, zone),
        size if size >= 0 else None,
    )
    return [*first, storable(os.fsencode(source)), *(value for state in states for value in state)]
