"""The index's rows for directories."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from dirscand.dating.window import Window
from dirscand.storage.stamps import DirectoryStamp

ROOT = 1


class Directory(NamedTuple):
    id: int
    path: bytes
    link: int
    network: int
    stamp: bytes | None
    trusted: int
    digest: bytes | None
    active: int
    listed: float
    reach_end: int
    error: str | None


class Subdirectory(NamedTuple):
    path: bytes
    link: bool
    subtree_span: Window
    period: Window | None


def _marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


class Directories:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def load(self, ids: Sequence[int]) -> list[Directory]:
        columns = ", ".join(Directory._fields)
        rows = self._execute(f"select {columns} from directories where id in ({_marks(ids)})", ids)
        return list(map(Directory._make, rows))

    def at(self, paths: Sequence[bytes]) -> dict[bytes, int]:
        """Those of these paths that are directories in the index."""
        return dict(self._execute(f"select path, id from directories where path in ({_marks(paths)})", paths))

    def parent(self, directory: int) -> int | None:
        row = self._execute("select parent from directories where id = ?", (directory,)).fetchone()
        return row[0] if row else None

    def children_in(self, parents: Sequence[int], window: Window) -> list[int]:
        rows = self._execute(
            f"select id from directories where parent in ({_marks(parents)})"
            " and reach_end >= ? and reach_start <= ?",
            (*parents, *window),
        )
        return [row[0] for row in rows]

    def children(self, parent: int) -> dict[bytes, int]:
        return dict(self._execute("select path, id from directories where parent = ?", (parent,)))

    def is_populated(self, directory: int) -> bool:
        query = (
            "select exists (select 1 from directories where parent = :id)"
            " or exists (select 1 from blocks where directory = :id and files)"
        )
        return bool(self._execute(query, {"id": directory}).fetchone()[0])

    def all(self) -> list[int]:
        return [row[0] for row in self._execute("select id from directories")]

    def most_active(self) -> list[int]:
        """Those that could be watched, most recently changed first."""
        query = (
            "select id from directories where not network and error is null order by max(active, ctime) desc"
        )
        return [row[0] for row in self._execute(query)]

    def add_root(self, root: Subdirectory, network: bool) -> None:
        self._execute(
            "insert or ignore into directories (id, path, link, network, reach_start, reach_end,"
            " period_start,"
            " period_end, active, listed, trusted) values (?, ?, 0, ?, ?, ?, ?, ?, 0, 0, 0)",
            (ROOT, root.path, network, *root.subtree_span, *(root.period or (None, None))),
        )

    def add(self, new_id: int, parent: int, child: Subdirectory, network: bool) -> None:
        self._execute(
            "insert into directories (id, parent, path, link, network, reach_start, reach_end, period_start,"
            " period_end, active, listed, trusted)"
            " select ?, id, ?, ?, ?, max(reach_start, ?), min(reach_end, ?), ?, ?, 0, 0, 0"
            " from directories where id = ?",
            (
                new_id,
                child.path,
                child.link,
                network,
                *child.subtree_span,
                *(child.period or (None, None)),
                parent,
            ),
        )

    def set_link(self, directory: int, link: bool) -> None:
        self._execute("update directories set link = ?1 where id = ?2 and link != ?1", (link, directory))

    def record_listing(
        self,
        directory: int,
        stamp: bytes,
        listed: float,
        trusted: bool,
        digest: bytes | None,
        network: bool,
        has_links: bool,
    ) -> None:
        self._execute(
            "update directories set stamp = ?, ctime = ?, listed = ?, trusted = ?, digest = ?, network = ?,"
            " has_links = ?, error = null,"
            " active = (select ifnull(max(active), 0) from blocks where directory = ?8) where id = ?8",
            (
                stamp,
                DirectoryStamp.unpack(stamp).ctime,
                listed,
                trusted,
                digest,
                network,
                has_links,
                directory,
            ),
        )

    def distrust(self, directory: int, has_links: bool) -> None:
        """Its rows no longer come from one listing."""
        self._execute(
            "update directories set trusted = 0, digest = null, has_links = has_links or ?1"
            " where id = ?2 and (trusted or digest is not null or has_links < ?1)",
            (has_links, directory),
        )

    def distrust_path(self, path: bytes) -> None:
        self._execute("update directories set trusted = 0, digest = null where path = ?", (path,))

    def record_error(self, directory: int, error: str) -> None:
        self._execute(
            "update directories set error = ?1, trusted = 0, digest = null where id = ?2 and error is not ?1",
            (error, directory),
        )

    def unwatchable(self) -> list[int]:
        """Local ones that are in error, or are or hold symlinks: no watch covers where a link leads."""
        query = (
            "select id from directories indexed by directories_unwatchable"
            " where (link or has_links or error is not null) and not network"
        )
        return [row[0] for row in self._execute(query)]
