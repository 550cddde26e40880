"""The delivery loop: owed, grouped, decided, read and committed, in that order."""

import os
from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from dirscand.deliver.examining import examine_files
from dirscand.deliver.kept import KeptFiles
from dirscand.deliver.messages import Parcel, ReadJob, SecondLook
from dirscand.deliver.pipeline import Pipeline
from dirscand.deliver.resuming import failed
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.identity.grouping import Grouping
from dirscand.identity.widening import Widening
from dirscand.ledger.model import Entry, EntryState, Update, stream_ids
from dirscand.ledger.worklist import Claim, Owed, Worklist
from dirscand.text import counted, duration
from dirscand.waits import waiting_for

_ROUNDS = 8  # files that are still on the move after so many looks stay owed


class Delivery:
    """Files that turn out otherwise than the index said get a second look, as the next round's worklist."""

    def __init__(
        self,
        target: Target,
        pipeline: Pipeline,
        widening: Widening | None,
        kept: KeptFiles | None,
        stats: RunStats,
    ) -> None:
        """A follower has `kept` files. It waits for nothing, as it comes by again anyway."""
        self._target, self._ledger, self._stats = target, target.ledger, stats
        self._pipeline, self._terms = pipeline, pipeline.options.terms
        self._widening, self._kept = widening, kept
        self._retries = self._ledger.rejects.wanted_again()
        self._again = Worklist()
        self._unsettled = Worklist()
        self._settled_at = 0.0

    def close(self) -> None:
        self._again.close()
        self._unsettled.close()

    def run(self, work: Worklist) -> Iterator[None]:
        yield from self._rounds(work)
        if self._unsettled:  # once, for all of them together
            clock, unsettled, self._unsettled = self._terms.clock, self._unsettled, Worklist()
            with closing(unsettled):
                what = (
                    f"{counted(len(unsettled), 'file')} to be unchanged"
                    f" for {duration(self._terms.settle)} (settle)"
                )
                with waiting_for(what, is_trouble=False):
                    clock.sleep(self._settled_at - clock.monotonic())
                yield from self._rounds(unsettled)

    def _rounds(self, work: Worklist) -> Iterator[None]:
        yield from self._round(work)
        for _ in range(_ROUNDS - 1):
            if not self._again:
                return
            again, self._again = self._again, Worklist()
            with closing(again):
                yield from self._round(again)
        yield from self._take(Parcel(None, list(self._left_owed()), []))
        yield from self._target.flush(self._stats)

    def _round(self, work: Worklist) -> Iterator[None]:
        can = self._terms.storage.can
        grouping = Grouping(
            work, self._ledger, has_inodes=can.renames, by_content=not self._target.whole_files
        )
        if self._widening:
            with waiting_for(
                lambda: f"the file system of {os.fsdecode(self._terms.storage.root)}", is_trouble=False
            ):
                grouping.link(self._widening.links(work))
            yield from self._fail_unsearchable(work, self._widening.failures)
        for outcome in self._pipeline.decide(grouping.groups()):
            work.remove(outcome.decided)
            work.add(outcome.to_read)
            yield from self._take(outcome.parcel)
        yield from self._target.flush(self._stats)

        jobs = (self._job(owed) if owed.known else ReadJob(owed) for owed in work.oldest_first())
        for parcel in (
            examine_files(jobs, self._terms, self._target.handing)
            if self._target.whole_files
            else self._pipeline.read(jobs)
        ):
            yield from self._take(parcel)
        yield from self._target.flush(self._stats)

    def _job(self, owed: Owed) -> ReadJob:
        if not (entry := self._ledger.entry(owed.path)):
            return ReadJob(owed)
        return ReadJob(
            owed, entry, frozenset(self._retries.pop(entry.stream, ()) if not entry.copy_of else ())
        )

    def _take(self, parcel: Parcel) -> Iterator[None]:
        for look in parcel.second_looks:
            self._look_again(look)
        if self._kept:
            parcel.updates = self._kept.review(parcel.updates)
        return self._target.add(parcel, self._stats)

    def _look_again(self, look: SecondLook) -> None:
        if not look.after:
            self._again.replace([look.owed])
        elif not self._kept:
            self._unsettled.replace([look.owed])
            self._settled_at = max(self._settled_at, self._terms.clock.monotonic() + look.after + 0.05)

    def _fail_unsearchable(self, work: Worklist, failures: dict[bytes, OSError]) -> Iterator[None]:
        """Content must not count as lost only because its folder cannot be listed now."""
        updates = []
        for path, error in failures.items():
            if (owed := work.get(path)) and (entry := self._ledger.entry(path)):
                updates.append(failed(entry, owed, EntryState.UNREADABLE, error, self._terms.clock.now())[0])
        work.remove(failures)
        return self._take(Parcel(None, updates, [])) if updates else iter(())

    def _left_owed(self) -> Iterator[Update]:
        ids = stream_ids()
        for owed in self._again.oldest_first():
            if entry := self._ledger.entry(owed.path):
                yield Update(replace(entry, state=EntryState.PARTIAL))
            elif owed.claim < Claim.WITNESS:
                yield Update(
                    Entry(
                        owed.path,
                        owed.stamp,
                        EntryState.PARTIAL,
                        next(ids),
                        owed.time,
                        indexed=bool(owed.in_index),
                    )
                )
        self._again.close()
        self._again = Worklist()
