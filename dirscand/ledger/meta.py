"""The facts that a ledger holds about its consumer, each with its type."""

import sqlite3
from typing import Generic, TypeVar

from dirscand.database import Meta

T = TypeVar("T")


class _Fact(Generic[T]):
    """Read from the database each time, as other commands leave requests there beside a run."""

    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = name

    def __get__(self, facts: "LedgerMeta", owner: type) -> T:
        found: T = facts.table.get(self._key, self._default)
        return found

    def __set__(self, facts: "LedgerMeta", value: T) -> None:
        assert value is None or isinstance(value, str | bytes | int | float)
        if facts.table.get(self._key, self._default) != value:
            facts.table.set(self._key, value)


class LedgerMeta:
    name = _Fact[str | None](None)  # set by the first run
    source = _Fact(b"")
    root = _Fact[bytes | None](None)
    server = _Fact[str | None](None)  # that a bucket was read from; empty for Amazon's
    target = _Fact[str | None](None)
    kind = _Fact[str | None](None)  # "files", "records" or "stored"
    readers = _Fact[str | None](None)  # a digest of the handlers
    columns = _Fact(b"")  # the packed Decisions

    source_columns = _Fact(b"")  # the same before a transform
    transforms = _Fact(0)  # the destination holds what a Python function has made of the records
    handlers = _Fact(b"")  # as JSON, without filters and plug-ins' options, which may hold secrets
    options = _Fact("")  # the packed LastOptions
    key = _Fact("")  # its fields, joined by NUL

    index = _Fact[str | None](None)  # the id of the index that `mark` counts in
    mark = _Fact[int | None](None)  # up to this change sequence, nothing needs comparing again
    newest = _Fact[int | None](None)  # the newest derived time that was delivered
    # On the storage's clock. Unselected rotations up to this mtime are from before the consumer's time.
    history_until = _Fact[int | None](None)

    batch = _Fact(0)  # the number of the last one that is known to be committed
    token = _Fact("")  # of that batch
    pending_token = _Fact("")
    pending = _Fact[bytes | None](None)  # the updates of the batch that is on its way

    floor = _Fact[int | None](None)  # `marks skip` writes off the files dated before this
    floor_applied = _Fact[int | None](None)
    tidied = _Fact(0.0)
    owes_after = _Fact(0)  # something was committed since `after` last succeeded
    owes_manifest = _Fact(0)  # the root has moved
    strays = _Fact(b"")  # see `Ledger.note_strays`
    handouts = _Fact(0)  # how often a Python caller has committed

    # Requests, which the consumer's run carries out.
    reset = _Fact(0)
    retry = _Fact(0)
    reload = _Fact[bytes | None](None)  # a packed Reload
    adopt = _Fact(0)  # take the destination as it is, whatever its number

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.table = Meta(connection)
