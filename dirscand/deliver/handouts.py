"""What a Python caller was handed and has not committed.

It is owed again after a crash or a rollback, but under the same streams and numbers. So the caller can tell
which records it has stored already, even if the log was rotated in between.
"""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from dirscand.ledger import schema
from dirscand.ledger.blocks import zstd
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import EntryState, Update
from dirscand.state.folder import State
from dirscand.state.journal import Journal


def as_owed(updates: Iterable[Update], owed_from: dict[int, int]) -> list[Update]:
    """`owed_from` gains the first record of each stream that these have read."""
    found = []
    for update in updates:
        entry = update.entry
        if update.records:
            owed_from.setdefault(entry.stream, update.first)
        if entry.stream in owed_from and not update.forget:
            first = min(owed_from[entry.stream], 2**62 if entry.redo_from is None else entry.redo_from)
            state = entry.state if entry.state is EntryState.DEPARTED else EntryState.PARTIAL
            update = replace(
                update, entry=replace(entry, state=state, redo_from=first), records=0, completes=False
            )
        found.append(update)
    return found


class Handouts:
    def __init__(self, state: State, consumer: str, ledger: Ledger) -> None:
        self._journal = Journal(schema.ledger_path(state, consumer).removesuffix(".db") + ".handouts")
        self._ledger = ledger
        self._waiting: list[Update] = []

    def note(self, updates: list[Update], *, is_urgent: bool) -> None:
        """Updates without records can wait for the next that have some."""
        self._waiting += updates
        if is_urgent or len(self._waiting) > 10_000:
            self._journal.append(
                zstd().compress(msgspec.msgpack.encode((self._ledger.meta.handouts, self._waiting)), 1)
            )
            self._waiting = []

    def commit(self) -> None:
        if self._ledger.connection.in_transaction:
            self._ledger.meta.handouts += next(self._journal.frames(), None) is not None
            self._ledger.commit()
        self._waiting = []
        self._journal.clear()

    def recover(self) -> None:
        ledger, owed_from = self._ledger, dict[int, int]()
        self._waiting = []
        if next(self._journal.frames(), None) is not None:
            with ledger.writing():
                for frame in self._journal.frames():
                    commits, updates = msgspec.msgpack.decode(
                        zstd().decompress(frame), type=tuple[int, list[Update]]
                    )
                    if commits == ledger.meta.handouts:
                        ledger.apply(as_owed(updates, owed_from))
                ledger.meta.handouts += 1
        self._journal.clear()
