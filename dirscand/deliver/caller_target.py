"""Deliver to a Python caller, who says when what it was handed counts as delivered."""

from collections.abc import Iterator

from msgspec.structs import replace

from dirscand.deliver.messages import Parcel
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import EntryState, Update
from dirscand.records.batch import Batch


class CallerTarget(Target):
    """Progress goes into an open transaction of the ledger, which only `commit` ends."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.batches: list[Batch] = []  # for the caller, wherever the loop yields
        self.handed = 0  # the caller's count of the records that it has had from those
        self._updates: list[Update] = []

    def add(self, parcel: Parcel, stats: RunStats) -> Iterator[None]:
        """Going on from the yield says that all of the parcel was handed out."""
        self._updates, self.batches, self.handed = parcel.updates, parcel.payload or [], 0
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
        """Put into the ledger as much of the latest parcel as was handed out."""
        left, done = self.handed, []
        for step, update in enumerate(self._updates):
            if left < update.records:
                spans = (span for batch in self.batches for span in batch.spans if span.step == step)
                numbers = [number for span in spans for number in span.numbers]
                unseen = replace(update.entry, state=EntryState.PARTIAL, redo_from=numbers[left])
                done += [replace(update, entry=unseen)] * (left > 0)
                break
            left -= update.records
            done.append(update)
        if done:
            self.ledger.begin()
            self.save_decisions()
            self.ledger.apply(done, Head(self.ledger.meta.batch + 1))

    def commit(self) -> None:
        self.record_progress()
        self.ledger.commit()
