"""The ledger's tables, and which file a consumer's ledger is in."""

import hashlib
import re
import sqlite3
from typing import TYPE_CHECKING

from dirscand import database
from dirscand.config.state import State
from dirscand.database import Meta
from dirscand.errors import DirscandError

if TYPE_CHECKING:
    from sqlite_utils import Database


def first_format(db: "Database") -> None:
    Meta.create(db)
    db.execute(
        "create table entries (prefix blob, name blob, stream integer, stamp blob, time integer, state text,"
        " note text, since real, not_before integer, primary key (prefix, name)) without rowid"
    )
    db.execute("create index entries_by_state on entries (state, since) where state is not null")
    streams = db.table("streams").create(
        {
            "id": int,
            "inode": int,
            "family": int,
            "batch": int,
            "unused_since": float,
            "redo_from": int,
            "data": bytes,
        },
        pk="id",
    )
    streams.create_index(["inode"])
    streams.create_index(["family"])
    db.table("rejects").create(
        {"stream": int, "number": int, "path": bytes, "line": int, "reason": str, "retry": int},
        pk=("stream", "number"),
    )


MIGRATIONS = (first_format,)


def ledger_path(state: State, consumer: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", consumer)[:60]
    digest = hashlib.sha256(consumer.encode(errors="surrogateescape")).hexdigest()[:8]
    return state.path("ledger", f"{readable}.{digest}.db")


def connect(path: str) -> sqlite3.Connection:
    try:
        return database.connect(path, MIGRATIONS, "full")
    except sqlite3.DatabaseError as error:
        if database.is_damage(error):
            raise DirscandError(
                f"the ledger {path} is damaged", "put a copy from `marks backup` in its place"
            ) from None
        raise
