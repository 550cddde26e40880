"""Which batches a ledger has made, so that it can tell its own destination from a backup or a stranger.

Each run draws a random token, and commits it with each batch's number. Two batches that share a number,
as those to two databases do, then never share a token.
"""

import sqlite3
from enum import Enum
from typing import NamedTuple

from dirscand.ledger.meta import LedgerMeta

_REMEMBERED = 100_000  # runs that committed something


class Head(NamedTuple):
    """The last batch that a destination has committed."""

    number: int = 0
    token: str = ""  # empty for no batch at all, and for those of release 0.1


class Relation(Enum):
    SAME = "it has all that the ledger knows of"
    EARLIER = "it has the ledger's batches up to its own number, as a restored backup does"
    BRANCH = "this ledger loaded it once, and has since delivered elsewhere"
    STRANGER = "this ledger never made its last batch"


class Lineage:
    def __init__(self, connection: sqlite3.Connection, meta: LedgerMeta) -> None:
        self._execute, self._meta = connection.execute, meta

    @property
    def head(self) -> Head:
        return Head(self._meta.batch, self._meta.token)

    def relation_of(self, theirs: Head) -> Relation:
        ours = self.head
        if theirs == ours or theirs.number == ours.number == 0:
            return Relation.SAME
        if not theirs.number or (theirs.token == ours.token and theirs.number < ours.number):
            return Relation.EARLIER
        row = self._execute(
            "select valid_until, made_until from tokens where token = ?", (theirs.token,)
        ).fetchone()
        if not row or theirs.number > row[1]:
            return Relation.STRANGER
        return Relation.EARLIER if theirs.number <= row[0] else Relation.BRANCH

    def move_to(self, head: Head, *, shared_until: int) -> None:
        """Of our batches so far, the destination has those up to `shared_until`."""
        ours = self.head
        if head.token != ours.token or head.number < ours.number:
            self._execute(
                "insert into tokens values (?1, ?2, ?2) on conflict (token)"
                " do update set valid_until = ?2, made_until = max(made_until, ?2)",
                (ours.token, ours.number),
            )
            self._execute(
                "delete from tokens where rowid < (select max(rowid) from tokens) - ?", (_REMEMBERED,)
            )
        if shared_until < ours.number:
            self._execute("update tokens set valid_until = ?1 where valid_until > ?1", (shared_until,))
        self._meta.batch, self._meta.token = head
