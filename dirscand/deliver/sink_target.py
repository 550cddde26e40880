"""Deliver to a table, a folder or a pipe, by a protocol that is exact across a crash at any point.

A batch is written to the destination, noted in the ledger, committed by the destination with its
number and token, and marked done. After a crash, those of the destination's last batch say whether it got
that far.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dirscand.clock import Clock
from dirscand.config.consumer import Consumer
from dirscand.deliver.manifesting import all_facts, entries_of, facts_after, has_moved
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.errors import DirscandError
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head, Relation
from dirscand.ledger.model import Entry, Erasure, Reject, Update
from dirscand.ledger.requests import owe_again
from dirscand.sinks.base import Refusal
from dirscand.sinks.destinations import open_sink
from dirscand.state.folder import State
from dirscand.text import counted

if TYPE_CHECKING:
    from dirscand.deliver.messages import Parcel

log = logging.getLogger(__name__)
_BATCH_BYTES = 8 * 2**20
_BATCH_FILES = 12_000
_BATCH_SECONDS = 1.0


def _moving() -> Any:
    """A run with nothing owed loads no reader."""
    return import_module("dirscand.deliver.moving")


class SinkTarget(Target):
    def __init__(
        self, consumer: Consumer, ledger: Ledger, state: State, clock: Clock, *, replay: bool
    ) -> None:
        super().__init__(ledger)
        self._consumer, self._state, self._clock = consumer, state, clock
        self._stored = consumer.as_stored(state)
        self._sink = open_sink(self._stored)
        self._payloads: list[object] = []
        self._updates: list[Update] = []
        self._size = 0
        self._started = 0.0
        self._token = os.urandom(8).hex()
        try:
            self._counts_batches = self._recover(self._sink.head(), replay)
        except BaseException:
            self.close()
            raise

    @property
    def can_withdraw(self) -> bool:  # type: ignore[override]
        is_asked = self.is_reloading or self._consumer.on_rewrite == "replace"
        return self._sink.can_withdraw and (self._sink.withdraws_unasked or is_asked)

    def _recover(self, theirs: Head | None, replay: bool) -> bool:
        """Settle a batch that was on its way, and notice a destination that is not as we left it.

        Returns whether the destination can be asked what it has.
        """
        ledger, meta, self.packing = self.ledger, self.ledger.meta, self._sink.packing
        if replay and self._consumer.to.has_tables and not self._sink.replaces and theirs and theirs.number:
            raise DirscandError(
                f"a replay would double rows: table {self._consumer.table} has no _file, _record and _stream",
                "pass --key, or drop the table",
            )
        is_new = not meta.batch
        with ledger.writing():
            if (pending := ledger.pending()) is not None:
                if theirs == Head(meta.batch + 1, meta.pending_token):
                    ledger.apply(pending, theirs)
                    if meta.adopt:  # `marks reset` came in between, and holds for this batch too
                        owe_again(ledger, -1)
                meta.pending = None
            if theirs is not None and (relation := ledger.lineage.relation_of(theirs)) is not Relation.SAME:
                self._reconcile(theirs, relation, accept=replay or bool(meta.adopt))
            if theirs == Head() and not meta.adopt and is_new:
                with self._sink.inspection() as seen:
                    if seen.loaders():
                        _moving().require_other_files(self._consumer, seen, self._state)
            if theirs and theirs.number and (meta.owes_manifest or not self._sink.has_manifest()):
                self._sink.inherit(all_facts(ledger, ledger.entries(), self._clock.now()))
            meta.owes_manifest = 0
            if (kinds := self._sink.kinds()) is not None:
                self.decisions.reset(kinds, only_kinds=bool(kinds))
                self.save_decisions()
            meta.adopt = 0
        return theirs is not None

    def _reconcile(self, theirs: Head, relation: Relation, *, accept: bool) -> None:
        ours, target = self.ledger.meta.batch, self._consumer.target
        if relation is Relation.STRANGER:
            has_manifest = self._sink.has_manifest()
            if has_manifest and accept:  # so that what is delivered again takes its own rows' place
                with self._sink.inspection() as seen:
                    is_reset = bool(self.ledger.meta.adopt)
                    _moving().rebuild(self.ledger, seen.files(self._stored.name), theirs, self._clock.now())
                _moving().follow_root(self.ledger, self._consumer.source, self._state)
                if is_reset:
                    owe_again(self.ledger, -1)
                return
            if not accept:
                known = f"{ours} others" if 0 < theirs.number <= ours else str(ours)
                raise DirscandError(
                    (
                        f"{target} has {counted(theirs.number, 'load')} from"
                        f" this consumer, and the ledger knows of {known}"
                    ),
                    "use the state folder that made them; or "
                    + (
                        "run `dirscand marks rebuild`, with this command's source and options"
                        if has_manifest
                        else "pass --replay, and accept repeats"
                    ),
                )
            self.ledger.lineage.move_to(theirs, shared_until=0)
            return
        shared = theirs.number if relation is Relation.EARLIER else 0
        what = (
            "was restored from a backup"
            if shared
            else "missed loads that went elsewhere"
            if theirs.number
            else "is new or was emptied"
        )
        if theirs.number and not self._sink.replaces and not accept:
            raise DirscandError(
                f"{target} {what}, and cannot take records again without repeats",
                f"{'drop the table' if self._consumer.to.has_tables else 'move the folder away'};"
                " or pass --replay, and accept repeats",
            )
        log.warning("%s %s; what it lacks is delivered again, from the files that still exist", target, what)
        owe_again(self.ledger, shared)
        self.ledger.lineage.move_to(theirs, shared_until=shared)

    def verify(self) -> None:
        if self._counts_batches and (theirs := self._sink.head()) != self.ledger.lineage.head:
            self._recover(theirs, replay=False)

    def loaded_entries(self) -> Iterator[Entry]:
        with self._sink.inspection() as seen:
            found = [facts.entry for facts in seen.files(self._stored.name) if facts.records]
        return iter(found)

    def has_unpublished(self) -> bool:
        return self._sink.has_unpublished()

    def is_empty(self) -> bool:
        return self._sink.is_empty()

    def was_emptied(self) -> bool:
        return self._sink.was_emptied()

    def add(self, parcel: "Parcel", stats: RunStats) -> Iterator[None]:
        now = self._clock.monotonic()
        self._started = self._started if self._updates else now
        self._updates += parcel.updates
        if any(update.records for update in parcel.updates):
            self._payloads.append(parcel.payload)
        self._size += parcel.size
        stats.rescued.update(parcel.rescued)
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
        erasures = [
            own for update in updates if update.erasures for own in _erasures_of(update)
        ] * self.can_withdraw
        if (
            payloads
            or erasures
            or (self._counts_batches and ledger.meta.batch and any(map(_changes_manifest, updates)))
        ):
            entries = entries_of(updates) if self._counts_batches else {}
            _note_refusals(updates, self._sink.write(payloads, erasures, entries))
            head, files = (
                Head(ledger.meta.batch + 1, self._token),
                facts_after(ledger, updates, entries, self._clock.now()),
            )
            with ledger.writing():
                self.save_decisions()
                ledger.meta.owes_after |= bool(self._consumer.after and (payloads or erasures))
                if self._counts_batches:
                    ledger.note(updates, self._token)
            self._sink.commit(head, files)
            ledger.apply(updates, head)
        elif updates:
            ledger.apply(updates)
        stats.add(updates)

    def flush_if_due(self, *, final: bool) -> None:
        self._sink.flush_if_due(final=final)

    def close(self) -> None:
        self._sink.close()


def _changes_manifest(update: Update) -> bool:
    """Without bringing a record."""
    return bool(update.size) or has_moved(update)


def _erasures_of(update: Update) -> Iterator[Erasure]:
    """A replay leaves the row of a record that it cannot read this time."""
    for erasure in update.erasures:
        is_replay = erasure.stream == update.entry.stream and erasure.end == update.end
        faults = sorted(reject.number for reject in update.rejects if reject.is_fault and is_replay)
        ranges = zip([erasure.first, *(number + 1 for number in faults)], [*faults, erasure.end])
        yield from (replace(erasure, first=first, end=end) for first, end in ranges if first < end)


def _note_refusals(updates: list[Update], refusals: list[Refusal]) -> None:
    places: dict[int, list[int]] = defaultdict(list)
    for at, update in enumerate(updates) if refusals else ():
        places[update.entry.stream].append(at)
    refused: dict[int, list[Reject]] = defaultdict(list)
    for stream, number, line, reason in refusals:
        at = next(at for at in places[stream] if updates[at].first <= number < updates[at].end)
        refused[at].append(Reject(number, line, reason))
    for at, rejects in refused.items():
        update = updates[at]
        updates[at] = replace(
            update, rejects=(*update.rejects, *rejects), records=update.records - len(rejects)
        )
