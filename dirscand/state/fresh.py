"""An index that is as current as its caller asked for: by way of its service, or by crawling."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar
from weakref import WeakSet

from dirscand.config.source import Source
from dirscand.database import is_damage, transaction
from dirscand.dating.window import ANY_TIME, EVERYTHING, Window
from dirscand.errors import DirscandError
from dirscand.index import schema
from dirscand.index.queries import Index
from dirscand.progress import Progress
from dirscand.state.folder import State
from dirscand.state.freshness import Freshness
from dirscand.state.locks import Lock
from dirscand.waits import waiting_for
from dirscand.watch import control
from dirscand.watch.control import SERVICE, lock_path, socket_path
from dirscand.watch.schedule import Demand

if TYPE_CHECKING:
    from dirscand.storage.base import Storage

log = logging.getLogger(__name__)
T = TypeVar("T")
# cached: as it stands. fresh: the default. refresh: exact. quick, full: that pass.
Effort = Literal["cached", "fresh", "refresh", "quick", "full"]


class _Question(NamedTuple):
    window: Window
    effort: Effort
    changes: bool


class FreshIndex:
    def __init__(
        self, source: Source, state: State, progress: Progress | None = None, storage: "Storage | None" = None
    ) -> None:
        self.source = source
        self.state = state
        self.progress = progress or Progress()
        self.freshness = Freshness(behind="not looked at yet")  # of the last update
        self._storage = storage
        self._path = schema.index_path(state, source.selection)
        self._index: Index | None = None
        self._asked = _Question(EVERYTHING, "fresh", False)
        self._readers: WeakSet[Generator[Any, None, None]] = WeakSet()
        state.prepare()

    @property
    def storage(self) -> "Storage":
        return self._storage or self.source.storage(self.state.outputs())

    @property
    def index(self) -> Index:
        if self._index is None:
            self._index = Index(schema.connect(self._path))
        return self._index

    def close(self) -> None:
        for reader in list(self._readers):  # one that was abandoned still holds a transaction
            reader.close()
        if self._index:
            self._index.connection.close()
            self._index = None

    def update(self, window: Window, effort: Effort = "fresh", *, changes: bool = False) -> Freshness:
        """Bring up to date what `window` needs. With `changes`, files' stamps count, not only names."""
        self._asked = _Question(window, effort, changes)
        try:
            self._update(damaged=False)
        except sqlite3.DatabaseError as error:
            self._rebuild_after(error)
        return self.freshness

    def read(self, query: Callable[[Index], Iterator[T]]) -> Iterator[T]:
        """Run a query, on a rebuilt index if this one turns out to be damaged."""
        started = False
        try:
            if isinstance(reader := query(self.index), Generator):
                self._readers.add(reader)
            for item in reader:
                started = True
                yield item
        except sqlite3.DatabaseError as error:
            self._rebuild_after(error)
            if started:
                raise DirscandError("the index was damaged, and is now rebuilt", "run this again") from None
            yield from query(self.index)

    def get(self, query: Callable[[Index], T]) -> T:
        (result,) = self.read(lambda index: iter([query(index)]))
        return result

    def _rebuild_after(self, error: sqlite3.DatabaseError) -> None:
        if not is_damage(error):
            raise error
        log.warning("the index of %s is damaged; rebuilding it", self.source.name)
        self._update(damaged=True)

    def _update(self, damaged: bool) -> None:
        window, effort, _ = self._asked
        self.close()
        if effort == "cached" and not damaged and self._covers(window):
            as_of, full_as_of = self.index.meta.get("as_of"), self.index.meta.get("full_as_of")
            found = Freshness(False, "from the index as it stands", as_of, full_as_of, has_sizes=True)
        else:
            self.close()
            found = self._refresh(damaged)
        self.progress.clear()
        errors = (f"cannot read {os.fsdecode(path)}: {error}" for path, error in self.index.errors(window))
        self.freshness = replace(found, problems=(*found.problems, *errors))

    def _covers(self, window: Window) -> bool:
        return self.index.covers(window, self.source.selection.dated_by_stat)

    def _refresh(self, damaged: bool) -> Freshness:
        self.state.prepare()  # it may have been removed under a follower
        lock = Lock(lock_path(self.state, self.source))
        deadline = time.monotonic() + control.PATIENCE
        holder = "the daemon"
        with waiting_for(lambda: f"{holder}, which is scanning {self.source.name}", is_trouble=False):
            while True:
                try:
                    return self._ask_service(damaged)
                except control.NotListening:
                    pass
                except control.NotAnswering:
                    break
                if lock.acquire(f"process {os.getpid()} on {os.uname().nodename}"):
                    break
                if not lock.holder().startswith(SERVICE):
                    holder, deadline = lock.holder() or "another command", time.monotonic() + control.PATIENCE
                elif time.monotonic() > deadline:
                    break
                time.sleep(0.02)
        if lock.held:
            try:
                if damaged:
                    schema.discard(self._path)
                return self._crawl()
            finally:
                lock.release()
        log.warning("the daemon is stuck or on another host, so %s is crawled afresh", self.source.name)
        self._index = Index(schema.connect(""))
        return self._crawl()

    def _ask_service(self, damaged: bool) -> Freshness:
        window, effort, changes = self._asked
        needs_stamps = changes or effort == "refresh" or self.source.selection.dated_by_stat
        demand = Demand(
            window,
            poll=effort in ("refresh", "quick"),
            exact=effort == "refresh",
            full=effort == "full",
            immutable=self.source.immutable or not needs_stamps,
        )
        reply = control.ask(
            socket_path(self.state, self.source),
            demand._asdict() | {"damaged": damaged},
            lambda waiting: self.progress.update("the daemon is crawling, directories", waiting["waiting"]),
        )
        if (fault := reply.get("fault")) and not self._covers(window):
            raise DirscandError(f"{self.source.name} is not indexed yet, and {fault}")
        return Freshness(
            served=True,
            behind="stalled" if fault else reply["behind"],
            as_of=reply["as_of"],
            full_as_of=reply.get("full_as_of"),
            has_sizes=True,
            problems=(f"{self.source.name}: {fault}",) * bool(fault),
        )

    def _crawl(self) -> Freshness:
        from dirscand.crawl.crawler import Crawler
        from dirscand.crawl.passes import Pass, routine_horizon
        from dirscand.index.directories import ROOT
        from dirscand.pools import Pool

        source, storage, (window, effort, changes) = self.source, self.storage, self._asked
        storage.require_root()
        self.state.add_to_list("roots", source.root)
        exact = effort in ("refresh", "full")
        stats = changes or source.selection.dated_by_stat or exact
        work = Pass(window, stats=stats, revalidates=exact, directories=[ROOT])
        work.full = effort == "full" or (stats and effort != "quick" and not source.immutable)
        if not exact:
            work.horizon = routine_horizon(source)
        started = time.time()
        with closing(Pool(source.workers, source.scheduler)) as pool:
            crawler = Crawler(source, storage, self.index.connection, self.state.outputs(), pool)
            crawler.run(work, lambda visited: self.progress.update("scanning, directories", visited))
        pruned = "directory" in source.selection.last_modified_methods and window not in (
            EVERYTHING,
            ANY_TIME,
        )
        if not (pruned or work.skipped):
            with transaction(self.index.connection):
                for key in ("as_of", "full_as_of")[: 1 + work.full]:
                    self.index.meta.set(key, started)
        for warning in work.take_warnings():
            log.warning(warning)
        cached = "a network mount may answer from its cache, which --refresh passes by"
        behind = cached if crawler.met_network and not exact else None
        return Freshness(behind=behind, has_sizes=stats, skipped_directories=work.skipped)
