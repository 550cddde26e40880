"""An index that is as current as its caller asked for: by way of its service, or by crawling."""

import logging
import os
import sqlite3
import time
from collections import Counter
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
from dirscand.index.expiry import expire_indexes, note_use
from dirscand.index.queries import Index
from dirscand.progress import Progress
from dirscand.state.folder import State
from dirscand.state.freshness import Freshness
from dirscand.state.locks import Lock
from dirscand.state.wider import is_served, source_to_ask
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
        self._index: Index | None = None
        self._asked = _Question(EVERYTHING, "fresh", False)
        self._hints: list[bytes] = []
        self._hinted = Counter[str]()
        self._readers: WeakSet[Generator[Any, None, None]] = WeakSet()
        state.prepare()
        # `source`, or the wider one whose index answers for it.
        self._indexed = source_to_ask(self.state, self.source)

    @property
    def storage(self) -> "Storage":
        return self._storage or self.source.storage(self.state.outputs())

    @property
    def _path(self) -> str:
        return schema.index_path(self.state, self._indexed.selection)

    @property
    def index(self) -> Index:
        if self._index is None and self._indexed is not self.source:
            from dirscand.crawl.narrowing import NarrowedIndex

            self._index = NarrowedIndex(schema.connect(self._path), self.source.selection)
        self._index = self._index or Index(schema.connect(self._path))
        return self._index

    def has_service(self) -> bool:
        return is_served(self.state, source_to_ask(self.state, self.source))

    def hint(self, paths: list[bytes]) -> Counter[str]:
        """Have these looked at. Returns how many were, and how many were not, and why."""
        self._hints, self._hinted = paths, Counter()
        try:
            self.update(EVERYTHING)
        finally:
            self._hints = []
        return self._hinted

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
        self._indexed = source_to_ask(self.state, self.source)
        note_use(self.state, schema.index_key(self._indexed.selection), self._indexed)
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
        lock = Lock(lock_path(self.state, self._indexed))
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
        self._indexed, self._index = self.source, Index(schema.connect(""))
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
            socket_path(self.state, self._indexed),
            demand._asdict() | {"damaged": damaged, "hints": list(map(os.fsdecode, self._hints))},
            lambda waiting: self.progress.update("the daemon is crawling, directories", waiting["waiting"]),
        )
        if (fault := reply.get("fault")) and not self._covers(window):
            raise DirscandError(f"{self.source.name} is not indexed yet, and {fault}")
        self._hinted = Counter(reply.get("hinted", {}))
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
        from dirscand.crawl.hints import pass_for
        from dirscand.crawl.passes import Pass, routine_horizon
        from dirscand.crawl.rules import rules_for
        from dirscand.index.directories import ROOT
        from dirscand.pools import Pool

        source, storage, (window, effort, changes) = self._indexed, self.storage, self._asked
        storage.require_root()
        self.state.add_to_list("roots", source.root)
        exact = effort in ("refresh", "full")
        stats = changes or source.selection.dated_by_stat or exact
        work = Pass(window, stats=stats, revalidates=exact, directories=[ROOT])
        work.full = effort == "full" or (stats and effort != "quick" and not source.immutable)
        if not exact:
            work.horizon = routine_horizon(source)
        started, work.enters = time.time(), getattr(self.index, "enters", None)
        with closing(Pool(source.workers, source.scheduler)) as pool:
            crawler = Crawler(source, storage, self.index.connection, self.state.outputs(), pool)
            if self._hints:
                rules = rules_for(source.selection, self.state.outputs())
                work, self._hinted = pass_for(self._hints, source, rules, crawler.writer.directories)
            crawler.run(work, lambda visited: self.progress.update("scanning, directories", visited))
        pruned = "directory" in source.selection.last_modified_methods and window not in (
            EVERYTHING,
            ANY_TIME,
        )
        expire_indexes(self.state, source, {schema.index_key(source.selection)})
        if not (pruned or work.skipped or work.enters or self._hints):
            with transaction(self.index.connection):
                for key in ("as_of", "full_as_of")[: 1 + work.full]:
                    self.index.meta.set(key, started)
        for warning in work.take_warnings():
            log.warning(warning)
        cached = "a network mount may answer from its cache, which --refresh passes by"
        behind = cached if crawler.met_network and not (exact or storage.can.versions) else None
        return Freshness(behind=behind, has_sizes=stats, skipped_directories=work.skipped)
