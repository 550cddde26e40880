"""Keep delivering as files change."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TypeVar

from dirscand.backoff import Backoff
from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.dating.window import DAY, Window
from dirscand.deliver.kept import KeptFiles
from dirscand.deliver.resting import LINGER, Parked, Rest, seconds_of_rest
from dirscand.deliver.run import REVISITED, ConsumerRun, open_target
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.errors import DestinationError
from dirscand.ledger.model import Entry, EntryState
from dirscand.watch.service import IndexService

log = logging.getLogger(__name__)
T = TypeVar("T")
_LOOK_EVERY = 0.03  # at the index's sequence number, which costs microseconds
_SYNC_EVERY = 1.0  # with its service; this also gives held files another look
_REVISIT_EVERY = 0.2  # entries that may change unseen
_VERIFY_EVERY = 2.0  # that the destination is still as we left it
_LONGEST_PAUSE = 30.0
_RETRY_AFTER = 30.0  # a file that could not be read
_REPORT_EVERY = 60.0


class Follower:
    """Each call of `catch_up` delivers what has changed since the last."""

    def __init__(
        self,
        run: ConsumerRun,
        target: Target,
        stop: threading.Event,
        stats: RunStats,
        parked: tuple[list[Parked], list[int]] | None = None,
    ) -> None:
        self.stats = stats
        self._run, self._target, self._stop = run, target, stop
        self._kept = KeptFiles(run.ledger, run.read_options(target, follows=True).terms)
        self._revisited = self._revisited_all = self._verified = self._next_after = -float("inf")
        self.sequence = 0  # of the index, when the last round began
        self._after_backoff, self._after_fails = Backoff(_LONGEST_PAUSE), False
        self._knows_live_logs = bool(parked or target.whole_files)
        if parked:
            self._kept.take_over(*parked)
        if not target.whole_files:
            self._kept.keep(list(run.ledger.entries_in(*REVISITED)))

    def close(self) -> None:
        self._kept.close()

    def may_rest(self) -> bool:
        run = self._run
        owes_after = run.consumer.after and run.ledger.meta.owes_after
        return run.fresh.freshness.served and not (owes_after or self._target.has_unpublished())

    def rest(self, before: Rest | None, *, has_caught_up: bool = True) -> tuple[Rest, list[int]]:
        """Also gives the descriptors of the files that it had open."""
        run, stats = self._run, self.stats
        seconds = seconds_of_rest(run, self.sequence, before, self._kept.holds_deleted())
        seconds *= has_caught_up
        parked, descriptors = self._kept.park()
        if has_caught_up:
            run.health.succeeded(run.clock.now())
        return Rest(
            self.sequence, seconds, parked, self._target.is_empty(), stats.files, stats.records
        ), descriptors

    def catch_up(self, window: Window) -> None:
        self._run.work(self.steps(window), self.stats, self._stop.is_set)

    def steps(self, window: Window) -> Generator[None, None, None]:
        run, target, stats, now = self._run, self._target, self.stats, self._run.clock.monotonic()
        stats.start_over()
        self.sequence = run.fresh.get(lambda index: index.sequence)
        if not self._knows_live_logs:
            run.fresh.get(self._kept.keep_live_logs)
            self._knows_live_logs = True
        started, before = run.clock.now(), (stats.files, stats.records)
        if now - self._verified >= _VERIFY_EVERY:  # each commit checks for itself too
            self._verified = now
            target.verify()
        states: tuple[EntryState, ...] = (EntryState.PARTIAL,)
        everything = now - self._revisited_all >= min(_REPORT_EVERY, run.consumer.source.sweep_interval / 2)
        if everything or now - self._revisited >= _REVISIT_EVERY:
            self._revisited, self._revisited_all = now, now if everything else self._revisited_all
            states = tuple(state for state in REVISITED if everything or state is not EntryState.SAMPLED)
            yield from self._drained()
        scope = run.scope(window)._replace(
            revisits=states, is_due=lambda entry: self._is_due(entry, everything), after=run.progress
        )
        yield from run.deliver(target, scope, stats, self._kept)
        self._kept.note_strays()
        target.flush_if_due(final=False)
        if (
            before == (stats.files, stats.records)
            and not target.has_unpublished()
            and now >= self._next_after
        ):
            self._after_fails = not run.run_after(stats)
            self._next_after = (
                run.clock.monotonic() + self._after_backoff.after_failure(0) if self._after_fails else now
            )
        if not self._after_fails:
            self._after_backoff = Backoff(_LONGEST_PAUSE)
            run.health.succeeded(started, at_once=False)
        if target.was_emptied():
            run.health.note_emptied(f"table {run.consumer.table}")

    def _drained(self) -> Generator[None, None, None]:
        for parcel in self._kept.drain(self._run.read_options(self._target, follows=True)):
            self._target.reading[1].adopt(parcel.reliance)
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


def follow(run: ConsumerRun, stop: threading.Event, separator: bytes = b"\n") -> RunStats:
    """Until `stop` is set. We watch the tree ourselves whenever no daemon does."""
    stats = RunStats(names_leftovers_at_once=True)

    def keep_up(target: Target, watching: Watching) -> None:
        with closing(Follower(run, target, stop, stats)) as follower:
            deque(_rounds(run, follower, watching, stop), maxlen=0)

    _through_failures(run, stop, keep_up, Watching(run, own_service=True), separator)
    return stats


def follow_until_idle(
    run: ConsumerRun, stop: threading.Event, before: Rest | None, descriptors: list[int]
) -> tuple[Rest | None, list[int]]:
    """For the daemon, which has kept `descriptors` open since the last rest.

    A stop ends in a Rest too, as the consumer may start again with a new configuration.
    """
    stats, clock = RunStats(names_leftovers_at_once=True), run.clock
    stats.files, stats.records = (before.files, before.records) if before else (0, 0)
    parked = [(before.kept, descriptors)] if before else []

    def keep_up(target: Target, watching: Watching) -> tuple[Rest, list[int]]:
        if before and parked and not before.was_empty and target.is_empty() and run.ledger.meta.batch:
            run.health.note_emptied(f"table {run.consumer.table}")
        sequence, busy_until = before and before.sequence, 0.0
        with closing(Follower(run, target, stop, stats, parked.pop() if parked else None)) as follower:
            for _ in _rounds(run, follower, watching, stop):
                if sequence is not None and sequence != follower.sequence:
                    busy_until = clock.monotonic() + LINGER
                sequence = follower.sequence
                if clock.monotonic() >= busy_until and not stop.is_set() and follower.may_rest():
                    return follower.rest(before)
            return follower.rest(before, has_caught_up=False)

    return _through_failures(run, stop, keep_up, Watching(run, own_service=False), b"\n") or (None, [])


def _through_failures(
    run: ConsumerRun,
    stop: threading.Event,
    keep_up: "Callable[[Target, Watching], T]",
    watching: "Watching",
    separator: bytes,
) -> T | None:
    """A destination that fails is opened again, after longer and longer pauses.

    One that cannot be opened at the start is more likely a mistake, and ends the run.
    """
    backoff = Backoff(_LONGEST_PAUSE)
    target: Target | None = open_target(run, separator=separator)
    with closing(watching):
        while target or not stop.is_set():
            started = run.clock.monotonic()
            try:
                with closing(target or open_target(run, separator=separator)) as opened:
                    result = keep_up(opened, watching)
                    opened.flush_if_due(final=True)
                    return result
            except DestinationError as error:
                run.note_failure(error)
                log.warning("%s: %s; it will be tried again", run.consumer.name, error.message)
                stop.wait(backoff.after_failure(run.clock.monotonic() - started))
            target, run.progress = None, None
    return None


class Watching:
    """Keeps the follower's index fresh."""

    def __init__(self, run: ConsumerRun, own_service: bool) -> None:
        self._fresh, self._own_service = run.fresh, own_service
        self._service: IndexService | None = None

    def sync(self, window: Window) -> float:
        """Returns the seconds until the next time."""
        fresh, before = self._fresh, self._fresh.freshness
        if (
            self._own_service
            and not before.served
            and not fresh.has_service()
            and not (self._service and self._service.thread.is_alive())
        ):
            self._service = IndexService(fresh.source, fresh.state, temporary=True)
            self._service.tried.wait()
        after = fresh.update(window, changes=True)
        for problem in set(after.problems).difference(before.problems):
            log.warning(problem)
        # Without a service each update is a whole crawl.
        return _SYNC_EVERY if after.served else min(fresh.source.poll_interval, 5.0)

    def close(self) -> None:
        if self._service:
            self._service.stop()


def changes(run: ConsumerRun, watching: Watching, stop: threading.Event) -> Iterator[Window]:
    """Yields the window whenever something may be owed."""
    seen, next_sync = None, 0.0
    while not stop.is_set():
        now, window = run.clock.monotonic(), run.consumer.source.window()
        if due := now >= next_sync:
            run.ledger.require_in_place()
            next_sync = watching.sync(window) + run.clock.monotonic()
        sequence = run.fresh.get(lambda index: index.sequence)
        if due or sequence != seen:
            seen = sequence
            yield window
        stop.wait(_LOOK_EVERY)


def _rounds(
    run: ConsumerRun, follower: Follower, watching: Watching, stop: threading.Event
) -> Iterator[None]:
    consumer, stats = run.consumer, follower.stats
    reported, next_report = stats.files, 0.0
    for window in changes(run, watching, stop):
        follower.catch_up(window)
        if (now := run.clock.monotonic()) >= next_report and stats.files > reported:
            log.info("%s: %s so far", consumer.name, stats.summary(records=not consumer.hands_over_files))
            next_report, reported = now + _REPORT_EVERY, stats.files
        yield
