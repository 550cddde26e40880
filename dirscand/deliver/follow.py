"""Keep delivering as files change."""

import logging
import threading
from collections.abc import Generator
from contextlib import closing

from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.dating.window import DAY, Window
from dirscand.deliver.kept import KeptFiles
from dirscand.deliver.run import REVISITED, ConsumerRun, open_target
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.ledger.model import Entry, EntryState
from dirscand.watch.service import IndexService

log = logging.getLogger(__name__)
_LOOK_EVERY = 0.03  # at the index's sequence number, which costs microseconds
_SYNC_EVERY = 1.0  # with its service; this also gives held files another look
_REVISIT_EVERY = 0.2  # entries that may change unseen
_RETRY_AFTER = 30.0  # a file that could not be read
_REPORT_EVERY = 60.0


class Follower:
    """Each call of `catch_up` delivers what has changed since the last."""

    def __init__(self, run: ConsumerRun, target: Target, stop: threading.Event) -> None:
        self.stats = RunStats(names_leftovers_at_once=True)
        self._run, self._target, self._stop = run, target, stop
        self._kept = KeptFiles(run.ledger, run.read_options(target, follows=True).terms)
        self._revisited = self._revisited_all = -float("inf")
        if not target.whole_files:
            self._kept.keep(list(run.ledger.entries_in(*REVISITED)))

    def close(self) -> None:
        self._kept.close()

    def catch_up(self, window: Window) -> None:
        run, target, stats, now = self._run, self._target, self.stats, self._run.clock.monotonic()
        stats.start_over()
        states: tuple[EntryState, ...] = (EntryState.PARTIAL,)
        everything = now - self._revisited_all >= min(_REPORT_EVERY, run.consumer.source.sweep_interval / 2)
        if everything or now - self._revisited >= _REVISIT_EVERY:
            self._revisited, self._revisited_all = now, now if everything else self._revisited_all
            states = tuple(state for state in REVISITED if everything or state is not EntryState.SAMPLED)
            run.work(self._drained(), stats, self._stop.is_set)
        scope = run.scope(window)._replace(
            revisits=states, is_due=lambda entry: self._is_due(entry, everything), after=run.progress
        )
        run.work(run.deliver(target, scope, stats, self._kept), stats, self._stop.is_set)
        if not self._stop.is_set():
            target.flush_if_due(final=False)

    def _drained(self) -> Generator[None, None, None]:
        for parcel in self._kept.drain(self._run.read_options(self._target, follows=True)):
            yield from self._target.add(parcel, self.stats)
        yield from self._target.flush(self.stats)

    def _is_due(self, entry: Entry, everything: bool) -> bool:
        now = self._run.clock.now()
        if entry.state is EntryState.SAMPLED:
            return not 0 <= now - (entry.sampled_since or 0) < self._run.consumer.source.sweep_interval
        if entry.state is EntryState.UNINDEXED:
            return everything or now - entry.since < DAY
        pause = {EntryState.RECENT: RACY_SECONDS, EntryState.UNREADABLE: _RETRY_AFTER}.get(entry.state, 0)
        return not 0 <= now - entry.since < pause


def follow(
    run: ConsumerRun, stop: threading.Event, *, own_service: bool, separator: bytes = b"\n"
) -> RunStats:
    """Until `stop` is set. With `own_service`, watch the tree ourselves whenever no daemon does."""
    consumer, source, fresh = run.consumer, run.consumer.source, run.fresh
    service: IndexService | None = None
    seen = None
    next_sync = next_report = 0.0
    reported = 0
    with (
        closing(open_target(run, separator=separator)) as target,
        closing(Follower(run, target, stop)) as follower,
    ):
        stats = follower.stats
        try:
            while not stop.is_set():
                now, window = run.clock.monotonic(), source.window()
                if due := now >= next_sync:
                    if (
                        own_service
                        and not fresh.freshness.served
                        and not (service and service.thread.is_alive())
                    ):
                        service = IndexService(source, fresh.state, temporary=True)
                        service.tried.wait()
                    before = fresh.freshness.problems
                    for problem in set(fresh.update(window, changes=True).problems).difference(before):
                        log.warning(problem)
                    # Without a service each update is a whole crawl.
                    next_sync = run.clock.monotonic() + (
                        _SYNC_EVERY if fresh.freshness.served else min(source.poll_interval, 5.0)
                    )
                sequence = fresh.get(lambda index: index.sequence)
                if due or sequence != seen:
                    seen = sequence
                    follower.catch_up(window)
                if now >= next_report and stats.files > reported:
                    log.info(
                        "%s: %s so far", consumer.name, stats.summary(records=not consumer.hands_over_files)
                    )
                    next_report, reported = now + _REPORT_EVERY, stats.files
                stop.wait(_LOOK_EVERY)
            target.flush_if_due(final=True)
        finally:
            if service:
                service.stop()
    return stats
