"""The loop that keeps one open index equal to the disk: events, polls, sweeps and requests."""

import logging
import os
import select
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from dirscand.config.source import Source
from dirscand.crawl.crawler import Crawler
from dirscand.crawl.passes import Pass, routine_horizon
from dirscand.dating.window import Window
from dirscand.index.directories import ROOT
from dirscand.index.queries import Index
from dirscand.mounts import MOUNT_TABLE, is_network
from dirscand.pools import Pool
from dirscand.text import counted
from dirscand.watch.control import Message
from dirscand.watch.wakeup import Wakeup
from dirscand.watch.watcher import Watcher

log = logging.getLogger(__name__)
_TICK = 0.01  # events are applied at most this often, which bounds the cost of a busy file
_SWEEP_RATE = 20_000
_CATCH_UP_PATIENCE = 1.0  # after a restart, an answer waits this long for what changed meanwhile
_CHECKED_PER_REQUEST = 200  # so few unwatched local directories are simply looked at


@dataclass(eq=False)
class Request:
    """A caller's wish for an index that is current."""

    window: Window
    refresh: bool
    full: bool
    arrived: float = field(default_factory=time.monotonic)
    awaited: list[Pass] = field(default_factory=list)
    answered: threading.Event = field(default_factory=threading.Event)
    unchecked: bool = False  # there were too many unwatchable directories to look at
    reply: Message | None = None


class Session:
    def __init__(
        self, source: Source, connection: sqlite3.Connection, outputs: tuple[bytes, ...], wake: Wakeup
    ) -> None:
        self._source = source
        self._wake = wake
        self._index = Index(connection)
        self._watcher = Watcher(wake)
        self._pool = Pool(source.workers, may_fork=False)
        self._crawler = Crawler(source, connection, outputs, self._pool, self._watcher)
        self._directories = self._crawler.writer.directories
        self._stats = source.selection.dated_by_stat or not source.immutable
        self._mount_table = open(MOUNT_TABLE, "rb")  # noqa: SIM115
        self._mounts = set(self._mount_table.readlines())
        self._root = self._root_identity()

        self._events = Pass(full=True)
        # What was listed before may have changed in place while nobody watched.
        resumed = bool(self._directories.load([ROOT])[0].stamp) and not source.immutable
        new: set[int] | None = set() if resumed else None
        self._first = self._from_root(Pass(stats=self._stats, first_seen=new))  # also lays the watches
        self._catch_up = self._from_root(Pass(full=True, first_seen=new)) if resumed else Pass()
        self._rescan, self._poll, self._sweep = Pass(), Pass(), Pass()
        self._asked: list[Pass] = []
        self._unflushed: list[Request] = []
        self._flushed: list[Request] = []
        self._waiting: list[Request] = []

        now = time.monotonic()
        self._next_flush, self._next_check = now, now + 1
        self._next_poll, self._next_sweep = now + source.poll_interval, now + source.sweep_interval
        self._as_of: float | None = self._index.meta.get("as_of")
        self._poll_started: float | None = time.time()
        self._errors: set[tuple[bytes, str]] = set()
        self._settled = False
        self.progress_at = now
        self.overflows = 0

    @staticmethod
    def _from_root(work: Pass) -> Pass:
        work.directories.append(ROOT)
        return work

    def status(self) -> Message:
        """Safe to call from any thread."""
        watched, polled = len(self._watcher.watches or ()), len(self._watcher.polled)
        starting = not (self._first.done and self._catch_up.done)
        return {
            "starting": starting,
            "visited": self._first.visited,
            "watched": watched,
            "polled": polled,
            "as_of": self._as_of if polled or starting else time.time(),
            "overflows": self.overflows,
            "limit": self._watcher.limit,
        }

    def run(self, take_requests: Callable[[], list[Request]], should_end: Callable[[], bool]) -> None:
        idle, watching = select.poll(), select.poll()
        for poller in (idle, watching):
            poller.register(self._wake, select.POLLIN)
            poller.register(self._mount_table, select.POLLPRI)
        if self._watcher.watches is not None:
            watching.register(self._watcher.watches, select.POLLIN)
        delay = 0.0
        while True:
            # While hints wait for their turn, events wait in the kernel, which merges repeats.
            hinted = bool(self._watcher.names or self._watcher.whole)
            due = min(self._next_check, self._next_flush) if hinted else self._next_check
            timeout = max(0.0, min(delay, max(due - time.monotonic(), 0.002), self._until_timers()))
            (idle if hinted else watching).poll(timeout * 1000)
            self._wake.clear()
            # Requests first: all that happened before them is then in the kernel's queue.
            self._unflushed += (arrived := take_requests())
            if arrived or time.monotonic() >= self._next_check:
                if should_end():
                    return
                self._check_surroundings()
            self._watcher.gather()
            self._flush()
            self._start_timed_passes()
            delay = self._work()

    def _until_timers(self) -> float:
        timers = ((self._next_poll, self._poll), (self._next_sweep, self._sweep))
        due = [at for at, work in timers if work.done and self._first.done]
        return min(due, default=float("inf")) - time.monotonic()

    def _root_identity(self) -> tuple[int, int] | None:
        try:
            found = os.stat(self._source.root)
        except OSError:
            return None
        return found.st_dev, found.st_ino

    def _check_surroundings(self) -> None:
        """Mounting over a directory, or renaming one above the root, raises no event."""
        self._next_check = time.monotonic() + 1
        self._mount_table.seek(0)
        mounts = set(self._mount_table.readlines())
        points = {
            line.split(b" ")[4].decode("unicode_escape").encode("latin-1") for line in mounts ^ self._mounts
        }
        self._mounts = mounts
        if points:
            is_network.cache_clear()
        self._watcher.whole.update(self._directories.at(list(points)[:900]).values())
        if points or self._root is None or not is_network(self._root[0]):
            before, self._root = self._root, self._root_identity()
            if before != self._root:
                self._watcher.whole.add(ROOT)

    def _flush(self) -> None:
        """Turn hints into work. Requests wait for that work, and later hints wait for the requests."""
        watcher = self._watcher
        if watcher.overflowed:
            log.warning("%s: the kernel's event queue overflowed; rescanning", self._source.name)
            watcher.overflowed = False
            self.overflows += 1
            self._rescan.full, self._rescan.directories = True, [ROOT]
        if self._flushed or self._events.named:
            return
        if not self._unflushed and time.monotonic() < self._next_flush:
            return
        names, whole = watcher.take_hints()
        self._events.directories += whole
        for directory, own in names.items():
            self._events.look_at(directory, sorted(own), self._crawler.chunk, outside=True)
        if names or whole:
            self._next_flush = time.monotonic() + _TICK
        self._flushed, self._unflushed = self._unflushed, []
        for request in self._flushed:
            self._plan(request)

    def _plan(self, request: Request) -> None:
        """Add the pass that a request needs beyond the events."""
        horizon = routine_horizon(self._source)
        unwatched = self._directories.unwatchable()
        covered = self._first.done or self._index.covers(request.window, self._source.selection.dated_by_stat)
        if request.full or not covered or (request.refresh and not self._first.done):
            work = self._from_root(Pass(request.window, full=request.full, stats=self._stats or request.full))
        elif request.refresh:
            polled = list(self._watcher.polled.union(unwatched))
            work = Pass(stats=self._stats, descends=False, horizon=horizon, directories=polled)
        else:
            request.unchecked = len(unwatched) > _CHECKED_PER_REQUEST
            work = Pass(full=True, descends=False, directories=[] if request.unchecked else unwatched)
        self._asked.append(work)
        request.awaited = [work, self._rescan, self._watcher.promoted]
        if request.refresh:
            request.awaited += [self._first, self._catch_up]

    def _start_timed_passes(self) -> None:
        now, source = time.monotonic(), self._source
        if not self._first.done:
            return
        if self._poll.done and now >= self._next_poll:
            self._next_poll = now + source.poll_interval
            self._watcher.rebalance(self._directories)
            self._follow_hard_links()
            directories = list(self._watcher.polled.union(self._directories.unwatchable()))
            self._poll = Pass(
                stats=self._stats, descends=False, horizon=routine_horizon(source), directories=directories
            )
            self._poll_started = time.time()
        if self._sweep.done and now >= self._next_sweep:
            self._next_sweep = now + source.sweep_interval
            self._sweep = self._from_root(Pass(full=True, stats=self._stats, rate=_SWEEP_RATE))

    def _work(self) -> float:
        """One step of the passes; returns how long there is nothing more to do."""
        later = [self._catch_up, self._sweep] if self._first.done else []
        passes = [
            self._events,
            *self._asked,
            self._rescan,
            self._watcher.promoted,
            self._first,
            self._poll,
            *later,
        ]
        busy = not all(work.done for work in passes)
        calls, delay = self._crawler.calls, float("inf")
        if busy:
            delay = self._crawler.step(passes)
        if self._crawler.calls != calls or not any(work.in_flight for work in passes):
            self.progress_at = time.monotonic()
        if self._poll_started and self._first.done and self._catch_up.done and self._poll.done:
            self._finish_poll()
        self._crawler.writer.commit()
        if busy:
            self._report(passes)
        if all(work.done for work in (*passes, self._catch_up)):
            self._crawler.rest()
        queued = len(self._events.named)
        self._answer()
        if len(self._events.named) > queued or (
            self._unflushed and not (self._flushed or self._events.named)
        ):
            return 0
        return min(delay, 0.1) if self._waiting else delay

    def _finish_poll(self) -> None:
        self._as_of, self._poll_started = self._poll_started, None
        if self._watcher.polled or not self._settled:
            self._crawler.writer.meta.set("as_of", self._as_of)
        if not self._settled:
            self._settled = True
            # What lies below a directory that could not be read has been neither watched nor listed.
            self._watcher.polled.update(
                d for d in self._directories.all() if d not in (self._watcher.watches or ())
            )
            status = self.status()
            log.info(
                "%s: up to date with %s; %s watched, %s polled",
                self._source.name,
                counted(self._index.count(), "file"),
                counted(status["watched"], "directory"),
                f"{status['polled']:,}",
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
        for directory, names in self._watcher.hard_links.take(self._index).items():
            self._events.look_at(directory, sorted(names), self._crawler.chunk, outside=False)

    def _answer(self) -> None:
        self._asked = [work for work in self._asked if not work.done]
        if self._events.done and self._flushed:
            self._follow_hard_links()
        if self._events.done:
            self._waiting += self._flushed
            self._flushed = []
        status = self.status()
        for request in list(self._waiting):
            patient = status["starting"] and time.monotonic() - request.arrived < _CATCH_UP_PATIENCE
            if all(work.done for work in request.awaited) and not (patient and not self._is_exact(request)):
                request.reply = status | {"exact": self._is_exact(request), "as_of": self._as_of}
                request.answered.set()
                self._waiting.remove(request)

    def _is_exact(self, request: Request) -> bool:
        """Whether the answer holds all that happened before the request."""
        if request.refresh or request.full:
            return True
        # On a first crawl every listing is new and watched; after a restart some are still old.
        caught_up = self._catch_up.done and (self._first.done or self._as_of is None)
        return caught_up and not (self._watcher.polled or request.unchecked)

    def close(self) -> None:
        for request in (*self._unflushed, *self._flushed, *self._waiting):
            request.answered.set()
        self._pool.close()
        self._watcher.close()
        self._mount_table.close()
