"""Deliver to a Python caller, who says when what it was handed counts as delivered."""

from collections.abc import Generator, Iterator
from contextlib import closing
from copy import copy

from dirscand.config.consumer import Consumer
from dirscand.dating.window import Window
from dirscand.ingest.account import Account
from dirscand.ingest.entries import PARTIAL, Update
from dirscand.ingest.plan import Owed, owed_files
from dirscand.ingest.tally import Tally
from dirscand.sinks.base import Run, as_runs
from dirscand.watch.view import View


class Handout:
    """Progress goes into an open transaction of the ledger, which only `commit` ends."""

    def __init__(self, consumer: Consumer, view: View) -> None:
        self.handed = 0  # the caller's count of records from the latest list of runs
        self._account = Account(consumer, view)
        self._ledger = self._account.ledger
        self._updates: list[Update] = []
        self._runs: list[Run] = []

    def owed(self, window: Window) -> Iterator[Owed]:
        self._record()
        self._account.obey_requests()
        return owed_files(self._account.view, self._ledger, window)

    def runs(self, window: Window, tally: Tally) -> Generator[list[Run], None, None]:
        """Asking for the next list says that all of the last one was handed out."""
        self._record()
        self._updates = []
        with closing(self._account.plan(window, tally)) as plan:
            for bundle in self._account.bundles(plan, as_runs):
                if bundle:
                    self._updates, self._runs, self.handed = bundle.updates, bundle.payload or [], 0
                    tally.add(bundle.updates)
                    if self._runs:
                        yield self._runs
                    self.handed = sum(update.records for update in bundle.updates)
                    self._record()
                    self._updates = []
            self._begin()
            self._account.conclude(plan, tally)

    def _begin(self) -> None:
        if not self._ledger.connection.in_transaction:
            self._ledger.connection.execute("begin immediate")

    def _record(self) -> None:
        """Put into the ledger as much of the latest bundle as was handed out."""
        left, runs, done = self.handed, iter(self._runs), []
        for update in self._updates:
            run = next(runs) if update.records else None
            if run and left < update.records:
                done += [_cut_short(update, run.numbers[left])] * (left > 0)
                break
            left -= update.records
            done.append(update)
        if done:
            self._begin()
            self._ledger.apply(done, self._ledger.batch + 1)

    def commit(self) -> None:
        self._record()
        self._ledger.connection.commit()

    def close(self) -> None:
        self._account.close()


def _cut_short(update: Update, first_unseen: int) -> Update:
    short = copy(update)
    short.entry, short.stream = copy(update.entry), copy(update.stream)
    assert short.entry and short.stream
    short.entry.state, short.stream.redo_from, short.stream.finished = PARTIAL, first_unseen, False
    return short
