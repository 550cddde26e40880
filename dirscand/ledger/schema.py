"""The ledger's tables, and which file a consumer's ledger is in."""

import hashlib
import re
import sqlite3
from typing import TYPE_CHECKING

from dirscand import database
from dirscand.database import Meta
from dirscand.errors import DirscandError
from dirscand.state.folder import State
from dirscand.state.names import names_in

if TYPE_CHECKING:
    from sqlite_utils import Database

# A follower rewrites a few pages for each line. And the room that a batch on its way took is given back.
_LAYOUT = ("page_size = 4096", "auto_vacuum = full")


def first_format(db: "Database") -> None:
    """Only what is left of it: `upgrade` knows its tables `entries`, `streams` and `rejects`."""
    Meta.create(db)


def in_blocks(db: "Database") -> None:
    db.table("blocks").create({"id": int, "first": bytes, "data": bytes}, pk="id").create_index(["first"])
    db.execute("create table keys (key integer, block integer, primary key (key, block)) without rowid")
    db.execute(
        "create table states (state integer, block integer, files integer, primary key (state, block))"
        " without rowid"
    )
    db.execute("create index states_by_block on states (block)")
    columns = dict.fromkeys(("stream", "first", "last", "records", "retry"), int) | {
        "path": bytes,
        "data": bytes,
    }
    db.table("set_aside").create(columns).create_index(["stream", "last"])
    db.table("tokens").create({"token": str, "valid_until": int, "made_until": int}, pk="token")
    db.table("gaps").create({"stream": int, "path": bytes, "time": float}, pk="stream")
    if db.table("entries").exists():
        with_all_rejects(db)
        from dirscand.ledger.upgrade import from_first_format

        from_first_format(db.conn)


def with_all_rejects(db: "Database") -> None:
    """Rejects that were cleared stay, as their files are still not loaded in full."""
    for column in ("left_out", "faults", "cleared"):
        if column not in db.table("set_aside").columns_dict:
            db.execute(f"alter table set_aside add column {column} integer default 0")
    db.execute("update set_aside set left_out = records, faults = records where not left_out")


MIGRATIONS = (first_format, in_blocks, with_all_rejects)


def ledger_path(state: State, consumer: str) -> str:
    consumer = names_in(state).stored(consumer)
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", consumer)[:60]
    digest = hashlib.sha256(consumer.encode(errors="surrogateescape")).hexdigest()[:8]
    return state.path("ledger", f"{readable}.{digest}.db")


def connect(path: str) -> sqlite3.Connection:
    try:
        connection = database.connect(path, MIGRATIONS, "full", _LAYOUT)
        connection.execute("pragma cache_size = -12000")  # a whole batch
        return connection
    except sqlite3.DatabaseError as error:
        if database.is_damage(error):
            raise DirscandError(
                f"the ledger {path} is damaged", "put a copy from `marks backup` in its place"
            ) from None
        raise
