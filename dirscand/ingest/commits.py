"""The commit protocol, which makes delivery exact across a crash at any point.

A batch is written to the destination, noted in the ledger, committed by the destination with its
number, and marked done. After a crash, the destination's last number says whether it got that far.
"""

import logging
import time

from dirscand.config.consumer import Consumer
from dirscand.database import transaction
from dirscand.errors import DirscandError
from dirscand.ingest.entries import Reject, Update
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.pipeline import Bundle
from dirscand.ingest.tally import Tally
from dirscand.sinks.base import Erasure, Refusal, Sink
from dirscand.text import counted

log = logging.getLogger(__name__)
_BATCH_BYTES = 8 * 2**20
_BATCH_FILES = 10_000
_BATCH_SECONDS = 1.0


class Committer:
    def __init__(self, consumer: Consumer, ledger: Ledger, sink: Sink) -> None:
        self._consumer, self._ledger, self._sink = consumer, ledger, sink
        self._counted = False  # whether the destination can be asked what it has
        self._payloads: list[object] = []
        self._updates: list[Update] = []
        self._size = 0
        self._started = 0.0

    def recover(self, *, replay: bool) -> None:
        """Settle a batch that was on its way, and notice a destination that has lost some."""
        ledger, theirs = self._ledger, self._sink.last_batch()
        self._counted = theirs is not None
        if replay and self._consumer.to.has_tables and not self._sink.replaces and theirs:
            raise DirscandError(
                f"a replay would double rows: table {self._consumer.table} has no _file, _record and _stream",
                "pass --key, or drop the table",
            )
        with transaction(ledger.connection):
            if (pending := ledger.pending()) is not None:
                if theirs == ledger.batch + 1:
                    ledger.apply(pending, theirs)
                ledger.meta.set("pending", None)
            if theirs is not None and theirs != ledger.batch:
                self._reconcile(theirs, accept=replay or bool(ledger.meta.get("adopt")))
            if ledger.meta.get("adopt"):
                ledger.meta.set("adopt", None)

    def _reconcile(self, theirs: int, *, accept: bool) -> None:
        ours, target = self._ledger.batch, self._consumer.target
        if theirs > ours and not accept:
            raise DirscandError(
                f"{target} has {counted(theirs, 'load')} from this consumer, and the ledger knows of {ours}",
                "use the state folder that made them; or pass --replay, and accept repeats",
            )
        if theirs < ours:
            if theirs and not self._sink.replaces and not accept:
                raise DirscandError(
                    f"{target} is back at load {theirs} of {ours},"
                    " and cannot take records again without repeats",
                    "empty it; or pass --replay, and accept repeats",
                )
            what = "was restored from a backup" if theirs else "is new or was emptied"
            log.warning(
                "%s %s; what it lacks is delivered again, from the files that still exist", target, what
            )
            self._ledger.owe_again(theirs)
        self._ledger.meta.set("batch", theirs)

    def add(self, bundle: Bundle, tally: Tally) -> None:
        self._started = self._started if self._updates else time.monotonic()
        self._updates += bundle.updates
        if any(update.records for update in bundle.updates):
            self._payloads.append(bundle.payload)
        self._size += bundle.size
        due = time.monotonic() - self._started > _BATCH_SECONDS
        if due or self._size >= _BATCH_BYTES or len(self._updates) >= _BATCH_FILES:
            self.commit(tally)

    def commit(self, tally: Tally) -> None:
        payloads, updates = self._payloads, [update for update in self._updates if update.entry]
        self._payloads, self._updates, self._size = [], [], 0
        erasures = [Erasure(u.stream.id, u.first) for u in updates if u.erase and u.stream]
        erasures += [Erasure(u.superseded, 0) for u in updates if u.superseded]
        if payloads or (erasures and self._sink.replaces):
            _note_refusals(updates, self._sink.write(payloads, erasures))
            number = self._ledger.note(updates) if self._counted else self._ledger.batch + 1
            self._sink.commit(number)
            self._ledger.apply(updates, number)
        elif updates:
            self._ledger.apply(updates)
        tally.add(updates)


def _note_refusals(updates: list[Update], refusals: list[Refusal]) -> None:
    by_stream: dict[int, list[Update]] = {}
    for update in updates if refusals else ():
        by_stream.setdefault(update.stream.id if update.stream else 0, []).append(update)
    for stream, number, reason in refusals:
        update = next(update for update in by_stream[stream] if update.first <= number < update.end)
        update.rejects.append(Reject(number, 0, reason))
        update.records -= 1
