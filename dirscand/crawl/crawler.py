"""Schedule the requests of passes on a pool, and hand what they find to the reconciler."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue

from dirscand.config.source import Source
from dirscand.crawl.flight import Flight, Job
from dirscand.crawl.passes import Pass
from dirscand.crawl.reconcile import Reconciler, is_replaced
from dirscand.crawl.rules import note_misread, rules_for
from dirscand.crawl.scan import (
    ALWAYS,
    ENOUGH,
    IF_CHANGED,
    NEVER,
    NOTHING,
    SAME_NAMES,
    Failure,
    Listing,
    ScanRequest,
    ScanResult,
    scan_directories,
)
from dirscand.dating.window import DAY
from dirscand.index.directories import ROOT, Directory, Subdirectory
from dirscand.index.queries import Index
from dirscand.index.writer import Writer
from dirscand.pools import Pool, Task
from dirscand.storage.base import Storage
from dirscand.storage.stamps import NANO, NEVER_STATTED, DirectoryStamp
from dirscand.waits import waiting_for

_MAX_JOB = 900  # SQLite before 3.32 takes 999 parameters
HUNG = "the file system does not answer"
_PLENTY_OF_CALLS = 15_000  # this much work hints that there is enough more to pay for processes


class Observer:
    """Told what the crawler does. A change feed is one."""

    def before_listing(self, directories: Sequence[Directory]) -> None:
        pass

    def on_network(self, directory: int) -> None:
        pass

    def on_hard_link(self, directory: int, name: bytes, inode: int) -> None:
        pass

    def on_removed(self, directories: list[int]) -> None:
        pass

    def on_task_done(self) -> None:
        pass


class Crawler:
    def __init__(
        self,
        source: Source,
        storage: Storage,
        connection: sqlite3.Connection,
        outputs: tuple[bytes, ...],
        pool: Pool,
        observer: Observer | None = None,
        patience: float = float("inf"),
    ) -> None:
        """A directory that has not answered within `patience` is noted as hung, and its pass goes on
        without it.
        """
        self.writer = Writer(connection, source.selection.dated_by_stat)
        self.calls = 0
        self.met_network = False
        self.late = Pass(full=True)  # what is left to do where a hung directory has answered after all
        self._index = Index(connection)
        self._source = source
        self._storage = storage
        self._pool = pool
        self._observer = observer or Observer()
        self._reconciler = Reconciler(self.writer, self._observer.on_removed)
        self._outputs = tuple(path for path in outputs if path.startswith(source.root.rstrip(b"/") + b"/"))
        self._finished: SimpleQueue[tuple[Job, Task[ScanResult]]] = SimpleQueue()
        self._flight, self._patience = Flight(), patience if storage.can.may_hang else float("inf")
        self._not_before = 0.0
        self._network = False
        self._clocks: dict[int, int] | None = None
        self._prepare()

    def _prepare(self) -> None:
        root = self._source.root
        self.writer.begin()
        period, span = rules_for(self._source.selection, self._outputs).place(root, {})
        if not self.writer.directories.load([ROOT]):
            network = self._storage.root_is_network()
            self.writer.directories.add_root(Subdirectory(root, False, span, period), network)
            self.writer.meta.set("name", os.fsencode(self._source.name))
            self.writer.meta.set("root", root)
        if self.writer.meta.get("options") is None:
            self.writer.meta.set("options", os.fsencode(self._source.selection.describe()))
        if self.writer.meta.get("outputs", b"") != (listed := b"\0".join(self._outputs)):
            self.writer.meta.set("outputs", listed)
            for output in self._outputs:
                self.writer.directories.distrust_path(os.path.dirname(output))
        self.writer.commit()

    @property
    def chunk(self) -> int:
        """How many files one task stats in one directory."""
        limit = 64 if self._pool.kind == "threads" or self._network else 900
        return min(limit, max(1, (self._source.max_ops_per_second or 10**6) // 10))

    @property
    def _stat_limit(self) -> int:
        """Up to so many files, a directory's listing and its stats are one task.

        That saves naming each twice.
        """
        return self.chunk * 5 if self.chunk == _MAX_JOB else self.chunk

    def run(self, work: Pass, on_progress: Callable[[int], None]) -> None:
        """Do one pass to its end. What is committed on the way survives an interruption."""
        committed = time.monotonic()
        while not work.done:
            with waiting_for(self._what_is_awaited):
                while (delay := self.step([work])) and not self._collect(min(delay, 0.5)) and work.in_flight:
                    pass
            if time.monotonic() - committed > 1:
                self.writer.commit()
                committed = time.monotonic()
            on_progress(work.visited)
        self.writer.commit()

    def _what_is_awaited(self) -> str:
        return f"the file system to answer for {os.fsdecode(self._flight.oldest_path() or self._source.root)}"

    def step(self, passes: Sequence[Pass]) -> float:
        """Start and finish what can be, earlier passes first. Returns how long there is nothing to do."""
        plenty = self.calls > _PLENTY_OF_CALLS and any(len(p.directories) + len(p.named) > 16 for p in passes)
        self._pool.widen(network=self._network, plenty=plenty)
        now, delay = time.monotonic(), float("inf")
        for directory in self._flight.give_up_on(now - self._patience):
            self.writer.begin()
            self.writer.directories.record_error(directory, HUNG)
        for work in passes:
            if (wait := max(work.not_before, self._not_before) - now) > 0 and not work.done:
                delay = min(delay, wait)
                continue
            rate = min(work.rate or 10**9, self._source.max_ops_per_second or 10**9)
            while len(self._flight) < min(self._pool.capacity, 1 + rate // 1000) and self._start(work):
                delay = 0
        return 0 if self._collect(0) else delay

    def _start(self, work: Pass) -> bool:
        """Take some of a pass's work; False if there is none that can start now."""
        share = max(1, min(work.job_size, (len(work.named) or len(work.directories)) // self._pool.width))
        if work.rate or self._source.max_ops_per_second:
            share = min(share, max(1, self.chunk // 64))
        share = 1 if self._flight.suspects or self._storage.can.versions else share
        job = self._take_names(work, share) or self._take_directories(work, share)
        if job and job.directories:
            self._submit(job)
        return job is not None

    def _take_names(self, work: Pass, share: int) -> Job | None:
        taken: dict[int, tuple[list[bytes], bool]] = {}
        for _ in range(min(len(work.named), share + len(self._flight))):
            directory, names, outside = entry = work.named.popleft()
            if directory in taken or len(taken) == share:
                work.named.appendleft(entry)
                break
            if self._flight.is_hung(directory):
                continue  # it is in error, so it is listed whole once it answers
            if self._flight.must_wait(directory, alone=outside):
                work.named.append(entry)
            else:
                taken[directory] = names, outside
        if not taken:
            return None
        directories = self.writer.directories.load(list(taken))
        work.directories += [directory.id for directory in directories if directory.stamp is None]
        directories = [directory for directory in directories if directory.stamp is not None]
        return Job(work, directories, [taken[directory.id] for directory in directories])

    def _take_directories(self, work: Pass, share: int) -> Job | None:
        # Names first: they are what a listing left to do, and piling up more would take memory.
        if not work.directories or len(work.named) > 4 * self._pool.capacity:
            return None
        ids = work.directories[-share:]
        del work.directories[-share:]
        if not (ids := [directory for directory in ids if not self._flight.is_hung(directory)]):
            return Job(work, [], None)
        if waiting := [directory for directory in ids if self._flight.must_wait(directory, alone=True)]:
            work.directories[:0] = waiting
            ids = [directory for directory in ids if directory not in waiting]
            if not ids:
                return None
        directories = self.writer.directories.load(ids)
        directories = [own for own in directories if work.enters(own.path)] if work.enters else directories
        if old := {d.id for d in directories if d.reach_end < work.horizon and d.stamp and not d.error}:
            work.skipped += len(old)
            work.directories += self.writer.directories.children_in(list(old), work.window) * work.descends
            directories = [directory for directory in directories if directory.id not in old]
        self._observer.before_listing(directories)
        return Job(work, directories, None)

    def _is_full(self, work: Pass, directory: Directory) -> bool:
        return (work.full and directory.id not in (work.first_seen or ())) or directory.error is not None

    def _request(self, work: Pass, directory: Directory) -> ScanRequest:
        _, path, link, _, stamp, trusted, digest, *_ = directory
        full = self._is_full(work, directory)
        stats = NEVER if not work.stats else ALWAYS if full or stamp is None else IF_CHANGED
        stats = NEVER if stats == IF_CHANGED and self._source.immutable else stats
        proves = NOTHING if not trusted else SAME_NAMES if full else ENOUGH
        return path, link, stamp, proves, digest, stats, None

    def _submit(self, job: Job) -> None:
        work, directories, names = job
        if names is None:
            requests = [self._request(work, directory) for directory in directories]
        else:
            requests = [
                (d.path, d.link, None, NOTHING, None, ALWAYS, own) for d, (own, _) in zip(directories, names)
            ]
        self._network |= any(
            d.network or (d.stamp is None and self._storage.is_network_mount(d.path)) for d in directories
        )
        self.met_network |= self._network
        self._pool.widen(network=self._network, plenty=False)
        storage = self._storage.uncached() if work.revalidates else self._storage
        seconds = {"inline": 0.01, "cluster": 1.0}.get(self._pool.kind, 0.05)
        self._flight.start(job, time.monotonic())
        task = self._pool.submit(
            scan_directories,
            storage,
            self._source.selection,
            self._outputs,
            requests,
            self._stat_limit,
            seconds,
        )

        def on_done(done: Task[ScanResult]) -> None:  # naming `task` here would keep its result in a cycle
            self._finished.put((job, done))
            self._observer.on_task_done()

        task.add_done_callback(on_done)

    def _collect(self, timeout: float) -> bool:
        try:
            finished = [self._finished.get(timeout=timeout)]
        except Empty:
            return False
        finished += [self._finished.get() for _ in range(self._finished.qsize())]
        self.writer.begin()
        for job, task in finished:
            if current := self._flight.finish(job, self.late):
                self._apply(current, self._pool.result(task))
        return True

    def _apply(self, job: Job, report: ScanResult) -> None:
        work, directories, names = job
        self._account(work, report, len(directories))
        if names is None or any(outside for _, outside in names):  # else the listing has counted them
            for kind, (count, example) in report.misreads.items():
                note_misread(work.misreads, kind, example, count)
        removed = self._reconciler.removed
        entered: list[int] = []
        for at, directory in enumerate(directories):
            if directory.id in removed:
                continue
            if at >= len(report.results):
                if names is None:
                    work.directories.append(directory.id)
                else:
                    work.named.appendleft((directory.id, *names[at]))
            elif isinstance(result := report.results[at], Failure):
                self._failed(work, directory, result)
            elif names is not None:
                assert result
                self._looked_at_names(work, directory, *names[at], result)
            elif self._listed(work, directory, result):
                entered.append(directory.id)
        if entered:
            work.directories += self.writer.directories.children_in(entered, work.window)
        if not self._flight:
            removed.clear()

    def _account(self, work: Pass, report: ScanResult, asked: int) -> None:
        self.calls += report.calls
        made = len(report.results)
        if made < asked or asked == work.job_size:
            work.job_size = min(2 * made, _MAX_JOB) if made == asked else made
        now = time.monotonic()
        if work.rate:
            work.not_before = max(work.not_before, now) + report.calls / work.rate
        if self._source.max_ops_per_second:
            self._not_before = max(self._not_before, now) + report.calls / self._source.max_ops_per_second

    def _failed(self, work: Pass, directory: Directory, failure: Failure) -> None:
        self._reconciler.failure(directory, failure)
        # Only its parent can say that it is gone. Asking once per failure keeps this from looping.
        parent = self.writer.directories.parent(directory.id)
        if parent and failure.missing and directory.error != failure.reason:
            work.look_at(parent, [os.path.basename(directory.path)], 1, outside=True)

    def _looked_at_names(
        self, work: Pass, directory: Directory, names: list[bytes], outside: bool, listing: Listing
    ) -> None:
        if is_replaced(directory, listing):
            if outside or not directory.error:  # else it is an outage, which we would meet again for ever
                work.directories.append(directory.id)
            return
        change = self._reconciler.names(directory, names, listing, outside)
        work.directories += change.added + change.found
        for name, inode in listing.hard_links.items() if outside else ():
            self._observer.on_hard_link(directory.id, name, inode)

    def _listed(self, work: Pass, directory: Directory, listing: Listing | None) -> bool:
        """Apply a listing, or the news that there was no change; say whether to enter its subdirectories."""
        work.visited += 1
        full = self._is_full(work, directory)
        if listing is None:
            if work.stats and not full and directory.active >= (since := self._active_since(directory)):
                self._stat_files(work, directory, since)
            return work.descends
        if not (change := self._reconciler.listing(directory, listing)):
            return False
        if work.first_seen is not None and directory.stamp is None:
            work.first_seen.add(directory.id)
        if listing.network:
            self._network = self.met_network = True
            self._observer.on_network(directory.id)
        if work.stats and not listing.statted:
            everything = full or change.replaced
            self._stat_files(work, directory, -NEVER_STATTED if everything else self._active_since(directory))
        if work.descends or change.replaced:
            return True
        work.directories += change.added
        return False

    def _stat_files(self, work: Pass, directory: Directory, active_since: int) -> None:
        names = self.writer.names_active_since(directory.id, active_since)
        work.look_at(directory.id, names, self.chunk, outside=False)

    def _active_since(self, directory: Directory) -> int:
        """The mtime from which a file counts as recently active."""
        if self._source.immutable:
            return NEVER_STATTED
        if not directory.network:
            return time.time_ns() - DAY * NANO
        if self._clocks is None:
            self._clocks = self._index.server_clocks()
        device = DirectoryStamp.unpack(directory.stamp).device if directory.stamp else 0
        return self._clocks.get(device, 0) - DAY * NANO

    @property
    def has_hung_tasks(self) -> bool:
        return self._flight.has_hung_jobs

    def release_workers(self) -> None:
        """Between passes: give up the workers, and what was learnt about the storage."""
        if not (self._flight or self._flight.has_hung_jobs):
            self._pool.close()
            self._network, self._clocks = False, None
