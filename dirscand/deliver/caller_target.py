"""Deliver to a Python caller, who says when what it was handed counts as delivered."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dirscand.deliver.handouts import Handouts, as_owed
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import Update

if TYPE_CHECKING:
    from dirscand.deliver.messages import Parcel
    from dirscand.records.batch import Batch


class CallerTarget(Target):
    """Progress goes into an open transaction of the ledger, which only `commit` ends."""

    def __init__(self, ledger: Ledger, handouts: Handouts) -> None:
        super().__init__(ledger)
        self.batches: list[Batch] = []  # for the caller, wherever the loop yields
        self.handed = 0  # the caller's count of the records that it has had from those
        self.has_uncommitted = False
        self._handouts = handouts
        self._updates: list[Update] = []

    def add(self, parcel: "Parcel", stats: RunStats) -> Iterator[None]:
        """Going on from the yield says that all of the parcel was handed out."""
        self._updates, self.batches, self.handed = parcel.updates, parcel.payload or [], 0
        self._handouts.note(parcel.updates, is_urgent=bool(self.batches))
        self.has_uncommitted |= bool(self.batches)
        stats.add(parcel.updates)
        stats.rescued.update(parcel.rescued)
        yield
        self.handed = sum(update.records for update in parcel.updates)
        self.set_aside()

    def flush(self, stats: RunStats) -> Iterator[None]:
        self.ledger.begin()  # the mark, too, moves only with the commit
        return iter(())

    def set_aside(self) -> None:
        """Be done with the latest parcel. What the caller has not had of it stays owed."""
        self.record_progress()
        self._updates, self.batches = [], []

    def record_progress(self) -> None:
        """Put the latest parcel into the ledger, with what was not handed out as still owed."""
        left, updates = self.handed, self._updates
        for step, update in enumerate(updates):
            if left < update.records:
                spans = (span for batch in self.batches for span in batch.spans if span.step == step)
                unseen = [number for span in spans for number in span.numbers][left]
                updates = [*updates[:step], *as_owed(updates[step:], {update.entry.stream: unseen})]
                break
            left -= update.records
        if updates:
            self.ledger.begin()
            self.save_decisions()
            self.ledger.apply(updates, Head(self.ledger.meta.batch + 1))

    def commit(self) -> None:
        self.record_progress()
        self._handouts.commit()
        self.has_uncommitted = self.handed < sum(update.records for update in self._updates)

    def rollback(self) -> None:
        self._updates, self.batches, self.has_uncommitted = [], [], False
        self.ledger.rollback()
        self._handouts.recover()
