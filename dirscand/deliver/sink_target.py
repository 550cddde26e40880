"""Deliver to a table, a folder or a pipe, by a protocol that is exact across a crash at any point.

A batch is written to the destination, noted in the ledger, committed by the destination with its
number, and marked done. After a crash, the destination's last number says whether it got that far.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from dirscand.clock import Clock
from dirscand.config.consumer import Consumer
from dirscand.deliver.messages import Parcel
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.errors import DirscandError
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Reject, Update
from dirscand.ledger.requests import owe_again
from dirscand.sinks.base import Refusal
from dirscand.sinks.destinations import open_sink
from dirscand.text import counted

log = logging.getLogger(__name__)
_BATCH_BYTES = 8 * 2**20
_BATCH_FILES = 12_000
_BATCH_SECONDS = 1.0


class SinkTarget(Target):
    def __init__(self, consumer: Consumer, ledger: Ledger, clock: Clock, *, replay: bool) -> None:
        super().__init__(ledger)
        self._consumer, self._clock = consumer, clock
        self._sink = open_sink(consumer)
        self.encode, self.can_withdraw = self._sink.encode, self._sink.can_withdraw
        self._payloads: list[object] = []
        self._updates: list[Update] = []
        self._size = 0
        self._started = 0.0
        try:
            self._counts_batches = self._recover(replay)
        except BaseException:
            self.close()
            raise

    def _recover(self, replay: bool) -> bool:
        """Settle a batch that was on its way, and notice a destination that has lost some.

        Returns whether the destination can be asked what it has.
        """
        ledger, meta, theirs = self.ledger, self.ledger.meta, self._sink.last_batch()
        if replay and self._consumer.to.has_tables and not self._sink.replaces and theirs:
            raise DirscandError(
                f"a replay would double rows: table {self._consumer.table} has no _file, _record and _stream",
                "pass --key, or drop the table",
            )
        with ledger.writing():
            if (pending := ledger.pending()) is not None:
                if theirs == meta.batch + 1:
                    ledger.apply(pending, theirs)
                    if meta.adopt:  # `marks reset` came in between, and holds for this batch too
                        owe_again(ledger, -1)
                meta.pending = None
            if theirs is not None and theirs != meta.batch:
                self._reconcile(theirs, accept=replay or bool(meta.adopt))
            meta.adopt = 0
        return theirs is not None

    def _reconcile(self, theirs: int, *, accept: bool) -> None:
        ours, target = self.ledger.meta.batch, self._consumer.target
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
            owe_again(self.ledger, theirs)
        self.ledger.meta.batch = theirs

    def add(self, parcel: Parcel, stats: RunStats) -> Iterator[None]:
        now = self._clock.monotonic()
        self._started = self._started if self._updates else now
        self._updates += parcel.updates
        if any(update.records for update in parcel.updates):
            self._payloads.append(parcel.payload)
        self._size += parcel.size
        if (
            now - self._started > _BATCH_SECONDS
            or self._size >= _BATCH_BYTES
            or len(self._updates) >= _BATCH_FILES
        ):
            self._commit(stats)
        yield

    def flush(self, stats: RunStats) -> Iterator[None]:
        self._commit(stats)
        yield

    def _commit(self, stats: RunStats) -> None:
        payloads, updates, ledger = self._payloads, self._updates, self.ledger
        self._payloads, self._updates, self._size = [], [], 0
        erasures = [erasure for update in updates for erasure in update.erasures]
        if payloads or (erasures and self._sink.can_withdraw):
            _note_refusals(updates, self._sink.write(payloads, erasures))
            number = ledger.meta.batch + 1
            if self._counts_batches:
                ledger.note(updates)
            self._sink.commit(number)
            ledger.apply(updates, number)
        elif updates:
            ledger.apply(updates)
        stats.add(updates)

    def flush_if_due(self, *, final: bool) -> None:
        self._sink.flush_if_due(final=final)

    def close(self) -> None:
        self._sink.close()


def _note_refusals(updates: list[Update], refusals: list[Refusal]) -> None:
    places: dict[int, list[int]] = defaultdict(list)
    for at, update in enumerate(updates) if refusals else ():
        places[update.entry.stream].append(at)
    refused: dict[int, list[Reject]] = defaultdict(list)
    for stream, number, reason in refusals:
        at = next(at for at in places[stream] if updates[at].first <= number < updates[at].end)
        refused[at].append(Reject(number, 0, reason))
    for at, rejects in refused.items():
        update = updates[at]
        updates[at] = replace(
            update, rejects=(*update.rejects, *rejects), records=update.records - len(rejects)
        )
