"""The index's tables, and which file a source's index is in."""

import os
import sqlite3
from contextlib import suppress
from typing import TYPE_CHECKING

from dirscand import database
from dirscand.config.source import Selection
from dirscand.dating.zones import machine_zone_checksum
from dirscand.naming import digest_of
from dirscand.state.folder import State
from dirscand.storage.places import server_of
from dirscand.storage.stamps import NEVER_STATTED

if TYPE_CHECKING:
    from sqlite_utils import Database


def first_format(db: "Database") -> None:
    database.Meta.create(db)
    database.Meta(db.conn).set("id", os.urandom(8).hex())
    directories = db.table("directories").create(
        {
            "id": int,
            "parent": int,
            "path": bytes,
            "link": int,  # reached through a symlink
            "network": int,
            "reach_start": int,  # no window outside this span needs the directory
            "reach_end": int,
            "period_start": int,  # what its own name says; null if it says nothing
            "period_end": int,
            "stamp": bytes,  # device, inode, mtime and ctime; null until it is listed
            "ctime": int,
            "listed": float,  # when that stamp was first seen, on our clock
            "trusted": int,  # an equal stamp proves an equal listing
            "digest": bytes,  # of its whole listing, with each file's stamp
            "active": int,  # the newest mtime among its files
            "has_links": int,
            "error": str,
        },
        pk="id",
    )
    directories.create_index(["parent", "reach_start", "reach_end"])
    directories.create_index(["path"], unique=True)
    db.execute(
        "create index directories_unwatchable on directories (id)"
        " where (link or has_links or error is not null) and not network"
    )
    db.execute("create index directories_in_error on directories (id) where error is not null")
    db.execute(
        f"create index directories_unseen on directories (id) where stamp is null or active = {NEVER_STATTED}"
    )
    numbers = dict.fromkeys(("id", "directory", "sequence", "files", "oldest", "newest", "active"), int)
    blocks = db.table("blocks").create(
        numbers | dict.fromkeys(("first", "times", "names", "stamps"), bytes), pk="id"
    )
    blocks.create_index(["directory", "first", "active"])
    blocks.create_index(["sequence"])
    db.execute(
        "create table days (day integer, block integer, files integer, primary key (day,"
        " block)) without rowid"
    )


def with_rotations(db: "Database") -> None:
    """Format 2 also holds the rotations of selected names, which only a new listing can bring."""
    db.execute("update directories set trusted = 0, digest = null")


MIGRATIONS = (first_format, with_rotations)


def index_key(selection: Selection) -> str:
    options = selection.given()  # not those at their defaults, so that a new option orphans no index
    zone = options.pop("timezone", None)
    if selection.reads_names:
        options["timezone"] = zone or machine_zone_checksum()
    if server := server_of(selection.root):
        options["server"] = server
    return digest_of(sorted(options.items()))[:20]


def index_path(state: State, selection: Selection) -> str:
    return state.path("index", f"{index_key(selection)}.db")


def connect(path: str) -> sqlite3.Connection:
    # A cache may lose its last commits to a power cut; Writer.sequence keeps marks safe from that.
    connection = database.connect(path, MIGRATIONS, "normal", ["page_size = 16384"])
    connection.execute("pragma cache_size = -8000")
    return connection


def discard(path: str) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)
