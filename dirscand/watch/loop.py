"""The loop that keeps one open index equal to the disk: events, polls, sweeps and requests."""

import logging
import os
import select
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from dirscand.clock import SYSTEM_CLOCK, Clock
from dirscand.config.source import Source
from dirscand.crawl.crawler import Crawler
from dirscand.crawl.hints import pass_for
from dirscand.crawl.passes import Pass, routine_horizon
from dirscand.crawl.rules import rules_for
from dirscand.dating.window import EVERYTHING
from dirscand.index.directories import ROOT
from dirscand.index.queries import Index
from dirscand.pools import Pool
from dirscand.text import counted
from dirscand.watch import schedule
from dirscand.watch.control import Message
from dirscand.watch.feed import ChangeFeed
from dirscand.watch.inotify_feed import open_feed
from dirscand.watch.schedule import Demand, Plan, Reach, Situation, Timer
from dirscand.watch.surroundings import Surroundings
from dirscand.watch.wakeup import Wakeup

log = logging.getLogger(__name__)
_TICK = 0.01  # events are applied at most this often, which bounds the cost of a busy file
_PATIENCE = 3.0  # with one directory, before the others go on without it
_SWEEP_RATE = 20_000


@dataclass(eq=False)
class Request:
    demand: Demand
    hints: list[bytes] = field(default_factory=list)  # paths to look at, in place of what the demand needs
    answered: threading.Event = field(default_factory=threading.Event)
    reply: Message | None = None  # stays None if the loop ends first


@dataclass
class Habits:
    """What the daemon tells a loop, at any time."""

    on_change: Callable[[], None]  # is called once a change of the index is committed
    check_every: float = 1.0  # the root, the mounts and the state folder; each request does so too
    stands_in: bool = False  # for consumers that rest, and would else ask each second


@dataclass(eq=False)
class _Planned:
    request: Request
    plan: Plan
    awaited: list[Pass]
    patient_until: float
    hinted: Counter[str] | None = None


def _from_root(work: Pass) -> Pass:
    work.directories.append(ROOT)
    return work


class SyncLoop:
    def __init__(
        self,
        source: Source,
        connection: sqlite3.Connection,
        outputs: tuple[bytes, ...],
        wake: Wakeup,
        habits: Habits,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._source, self._wake, self._clock = source, wake, clock
        self._index = Index(connection)
        self._habits, self._rules = habits, rules_for(source.selection, outputs)
        storage = source.storage(outputs)
        self._may_hang = storage.can.may_hang
        self._feed = open_feed(wake) if storage.can.appends else ChangeFeed(wake)
        self._pool = Pool(source.workers, may_fork=False)
        self._crawler = Crawler(source, storage, connection, outputs, self._pool, self._feed, _PATIENCE)
        self._directories = self._crawler.writer.directories
        self._surroundings = Surroundings(storage)
        self._stats = source.selection.dated_by_stat or not source.immutable

        # What was listed before may have changed in place while nobody watched.
        self._was_listed = bool(self._directories.load([ROOT])[0].stamp)
        catches_up = self._was_listed and not source.immutable
        new: set[int] | None = set() if catches_up else None
        self._first = _from_root(Pass(stats=self._stats, first_seen=new))  # also lays the watches
        self._catch_up = _from_root(Pass(full=True, first_seen=new)) if catches_up else Pass()
        self._events, self._newly_watched = Pass(full=True), Pass(full=True, descends=False)
        self._rescan, self._poll, self._sweep = Pass(), Pass(), Pass()
        self._asked: list[Pass] = []
        self._unflushed: list[Request] = []
        self._flushed: list[_Planned] = []
        self._waiting: list[_Planned] = []

        now = clock.monotonic()
        self._next_flush, self._check = now, Timer(1.0, now + 1)
        self._polls = Timer(source.poll_interval, now + source.poll_interval)
        self._sweeps = Timer(source.sweep_interval, now + source.sweep_interval)
        self._as_of: float | None = self._index.meta.get("as_of")
        self._full_as_of: float | None = self._index.meta.get("full_as_of")
        self._poll_started: float | None = clock.now()
        self._sweep_started = clock.now() if self._stats and (catches_up or not self._was_listed) else None
        self._all_statted = self._sweep_started is not None and not catches_up
        self._errors: set[tuple[bytes, str]] = set()
        self._settled = self._has_unwatchable = False
        self._calls_when_asked = -1
        self.progress_at = now
        self.overflows = 0

    @property
    def sequence(self) -> int:
        return self._crawler.writer.committed

    def status(self) -> Message:
        """Safe to call from any thread."""
        polled, starting = len(self._feed.polled), not (self._first.done and self._catch_up.done)
        return {
            "starting": starting,
            "visited": self._first.visited,
            "watched": self._feed.watched(),
            "polled": polled,
            "as_of": self._as_of if polled or starting else self._clock.now(),
            "full_as_of": self._full_as_of,
            "overflows": self.overflows,
            "limit": self._feed.limit,
        }

    def run(self, take_requests: Callable[[], list[Request]], should_end: Callable[[], bool]) -> None:
        idle, watching = select.poll(), select.poll()
        for poller in (idle, watching):
            poller.register(self._wake, select.POLLIN)
        if (descriptor := self._feed.descriptor()) is not None:
            watching.register(descriptor, select.POLLIN)
        delay = 0.0
        while True:
            # While hints wait for their turn, events wait in the kernel, which merges repeats.
            hinted, now = self._feed.has_hints(), self._clock.monotonic()
            due = min(self._check.due, self._next_flush) if hinted else self._check.due
            timeout = max(0.0, min(delay, max(due - now, 0.002), self._next_timer() - now))
            (idle if hinted else watching).poll(timeout * 1000)
            self._wake.clear()
            # Requests first: all that happened before them is then in the kernel's queue.
            self._unflushed += (arrived := take_requests())
            if (is_due := self._check.fires(self._clock.monotonic())) or arrived:
                if should_end():
                    return
                if is_due:
                    self._stand_in()
                self._events.directories += self._directories.at(self._surroundings.changed_places()).values()
            if not self._feed.gather():
                log.warning("%s: the kernel's event queue overflowed; rescanning", self._source.name)
                self.overflows += 1
                self._rescan.full, self._rescan.directories = True, [ROOT]
            self._flush()
            self._start_timed_passes()
            delay = self._work()

    def _stand_in(self) -> None:
        """A request has symlinks and hard links looked at, which no watch covers."""
        habits, calls = self._habits, self._crawler.calls
        if habits.stands_in and self._first.done and not (self._unflushed or self._flushed or self._waiting):
            if self._has_unwatchable or calls != self._calls_when_asked:
                self._unflushed.append(Request(Demand(EVERYTHING, immutable=self._source.immutable)))
            self._calls_when_asked = calls
        self._check.interval = 1.0 if habits.stands_in and self._has_unwatchable else habits.check_every

    def _next_timer(self) -> float:
        timers = ((self._polls, self._poll), (self._sweeps, self._sweep))
        return min(
            (timer.due for timer, work in timers if work.done and self._first.done), default=float("inf")
        )

    def _flush(self) -> None:
        """Turn hints into work. Requests wait for that work, and later hints wait for the requests."""
        now = self._clock.monotonic()
        if self._flushed or self._events.named or (not self._unflushed and now < self._next_flush):
            return
        names, whole = hints = self._feed.take_hints()
        self._events.directories += whole
        for directory, own in names.items():
            self._events.look_at(directory, sorted(own), self._crawler.chunk, outside=True)
        if any(hints):
            self._next_flush = now + _TICK
        self._flushed, self._unflushed = list(map(self._plan, self._unflushed)), []

    def _situation(self, unwatchable: int = 0) -> Situation:
        return Situation(
            self._first.done,
            not self._catch_up.done,
            self._all_statted,
            self._was_listed,
            len(self._feed.polled),
            unwatchable,
        )

    def _plan(self, request: Request) -> _Planned:
        demand, unwatchable = request.demand, self._directories.unwatchable()
        self._has_unwatchable = 0 < len(unwatchable) <= schedule.CHECKED_PER_REQUEST
        if request.hints:
            work, counts = pass_for(request.hints, self._source, self._rules, self._directories)
            self._asked.append(work)
            return _Planned(request, Plan(Reach.NOTHING, full=False, exact=True), [work], 0.0, counts)
        covered = self._first.done or self._index.covers(demand.window, self._source.selection.dated_by_stat)
        plan = schedule.plan_for(demand, self._situation(len(unwatchable)), covered=covered)
        work = Pass(full=plan.full, stats=self._stats or plan.full, revalidates=demand.exact or demand.full)
        if plan.reach is Reach.EVERYTHING:
            work.window, work.directories = demand.window, [ROOT]
        elif plan.reach is not Reach.NOTHING:
            polled = self._feed.polled if plan.reach is Reach.UNWATCHED else set()
            work.descends, work.directories = False, list(polled.union(unwatchable))
            work.horizon = work.horizon if plan.full else routine_horizon(self._source)
        self._asked.append(work)
        awaited = [work, self._rescan, self._newly_watched]
        awaited += [self._first, self._catch_up] if demand.poll and not plan.full else []
        return _Planned(request, plan, awaited, self._clock.monotonic() + schedule.CATCH_UP_PATIENCE)

    def _start_timed_passes(self) -> None:
        now = self._clock.monotonic()
        if self._first.done and self._poll.done and self._polls.fires(now):
            self._feed.rebalance(self._directories)
            self._follow_hard_links()
            directories = list(self._feed.polled.union(self._directories.unwatchable()))
            horizon = routine_horizon(self._source)
            self._poll = Pass(stats=self._stats, descends=False, horizon=horizon, directories=directories)
            self._poll_started = self._clock.now()
        if self._first.done and self._sweep.done and self._sweeps.fires(now):
            self._sweep = _from_root(Pass(full=True, stats=self._stats, rate=_SWEEP_RATE))
            self._sweep_started = self._clock.now() if self._stats else None

    def _work(self) -> float:
        """One step of the passes; returns how long there is nothing more to do."""
        later = [self._catch_up, self._sweep] if self._first.done else []
        passes = [
            self._events,
            *self._asked,
            self._rescan,
            self._newly_watched,
            self._crawler.late,
            self._first,
            self._poll,
            *later,
        ]
        self._newly_watched.directories += self._feed.take_newly_watched()
        busy = not all(work.done for work in passes)
        calls, delay = self._crawler.calls, float("inf")
        if busy or self._crawler.has_hung_tasks:
            delay = self._crawler.step(passes)
            self._newly_watched.directories += self._feed.take_newly_watched()
        if self._crawler.calls != calls or not (self._may_hang and any(work.in_flight for work in passes)):
            self.progress_at = self._clock.monotonic()
        if self._first.done and self._catch_up.done:
            self._note_finished_passes()
        before = self.sequence
        self._crawler.writer.commit()
        if self.sequence != before:
            self._habits.on_change()
        if busy:
            self._report(passes)
        if all(work.done for work in (*passes, self._catch_up)):
            self._crawler.release_workers()
        queued = len(self._events.named)
        self._answer()
        can_flush = self._unflushed and not (self._flushed or self._events.named)
        if len(self._events.named) > queued or can_flush or self._newly_watched.directories:
            return min(delay, 0.002 * bool(self._newly_watched.directories))
        return min(delay, 0.1) if self._waiting else delay

    def _note_finished_passes(self) -> None:
        meta = self._crawler.writer.meta
        if self._sweep_started and self._sweep.done:
            self._full_as_of, self._sweep_started, self._all_statted = self._sweep_started, None, True
            meta.set("full_as_of", self._full_as_of)
        if not (self._poll_started and self._poll.done):
            return
        self._as_of, self._poll_started = self._poll_started, None
        if self._feed.polled or not self._settled:
            meta.set("as_of", self._as_of)
        if not self._settled:
            self._settled = True
            # What lies below a directory that could not be read has been neither watched nor listed.
            self._feed.polled.update(d for d in self._directories.all() if not self._feed.is_watching(d))
            log.info(
                "%s: up to date with %s; %s watched, %s polled",
                self._source.name,
                counted(self._index.count(), "file"),
                counted(self._feed.watched(), "directory"),
                f"{len(self._feed.polled):,}",
            )

    def _report(self, passes: list[Pass]) -> None:
        for work in passes:
            for warning in work.take_warnings() if work.done else ():
                log.warning("%s: %s", self._source.name, warning)
        if any(work.done and work.visited for work in passes) and self._events.done:
            errors = set(self._index.errors())
            for path, error in sorted(errors - self._errors)[:20]:
                log.warning("%s: cannot read %s: %s", self._source.name, os.fsdecode(path), error)
            if self._errors and not errors:
                log.info("%s: everything can be read again", self._source.name)
            self._errors = errors

    def _follow_hard_links(self) -> None:
        for directory, names in self._feed.take_other_names(self._index).items():
            self._events.look_at(directory, sorted(names), self._crawler.chunk, outside=False)

    def _answer(self) -> None:
        self._asked = [work for work in self._asked if not work.done]
        if self._events.done and self._flushed:
            self._follow_hard_links()
        if self._events.done:
            self._waiting += self._flushed
            self._flushed = []
        for planned in [planned for planned in self._waiting if all(work.done for work in planned.awaited)]:
            request, status = planned.request, self.status()
            behind = schedule.why_behind(request.demand, planned.plan, self._situation())
            if not (behind and status["starting"] and self._clock.monotonic() < planned.patient_until):
                request.reply = status | {
                    "behind": behind,
                    "as_of": self._as_of,
                    "hinted": planned.hinted or {},
                }
                request.answered.set()
                self._waiting.remove(planned)

    def close(self) -> None:
        for request in (*self._unflushed, *(planned.request for planned in (*self._flushed, *self._waiting))):
            request.answered.set()
        self._pool.close()
        self._feed.close()
