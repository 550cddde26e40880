"""An index that is as current as its caller asked for: by way of its keeper, or by crawling."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Literal, TypeVar
from weakref import WeakSet

from dirscand.config.source import Source
from dirscand.config.state import Lock, State
from dirscand.database import is_damage
from dirscand.dating.window import ANY_TIME, EVERYTHING, Window, timestamp_text
from dirscand.errors import DirscandError
from dirscand.index import schema
from dirscand.index.queries import Index
from dirscand.progress import Progress
from dirscand.text import counted
from dirscand.watch import control

log = logging.getLogger(__name__)
T = TypeVar("T")
KEEPER = "keeper"  # how a lock's holder says that it will not finish
# cached: as it stands. fresh: the default. refresh: poll what is polled. quick, full: that pass.
Freshness = Literal["cached", "fresh", "refresh", "quick", "full"]


def lock_path(state: State, source: Source) -> str:
    return state.path("run", f"{schema.index_key(source.selection)}.lock")


def socket_path(state: State, source: Source) -> str:
    return state.path("run", f"{schema.index_key(source.selection)}.sock")


class View:
    def __init__(self, source: Source, state: State, progress: Progress | None = None) -> None:
        self.source = source
        self.state = state
        self.progress = progress or Progress()
        self.problems: list[str] = []  # what could not be looked at
        self.notes: list[str] = []  # how the answer may be less than current
        self.kept = False  # whether a keeper answered
        self.has_sizes = False  # whether the sizes in the index are as current as its names
        self._path = schema.index_path(state, source.selection)
        self._index: Index | None = None
        self._asked: tuple[Window, Freshness, bool] = EVERYTHING, "fresh", False
        self._readers: WeakSet[Generator[Any, None, None]] = WeakSet()
        state.prepare()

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

    def update(self, window: Window, freshness: Freshness = "fresh", *, changes: bool = False) -> None:
        """Bring up to date what `window` needs. With `changes`, files' stamps count, not only names."""
        self._asked = window, freshness, changes
        try:
            self._update(damaged=False)
        except sqlite3.DatabaseError as error:
            self._rebuild_after(error)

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
        window, freshness, _ = self._asked
        self.close()
        self.problems, self.notes = [], []
        if freshness == "cached" and not damaged and self._covers(window):
            self._note_age("from the index as it stands", self.index.meta.get("as_of"))
            self.has_sizes = True
        else:
            self.close()
            self._refresh(damaged)
        self.progress.clear()
        self.problems += [
            f"cannot read {os.fsdecode(path)}: {error}" for path, error in self.index.errors(window)
        ]

    def _covers(self, window: Window) -> bool:
        return self.index.covers(window, self.source.selection.dated_by_stat)

    def _note_age(self, what: str, as_of: float | None) -> None:
        self.notes.append(what + (f", as of {timestamp_text(as_of, self.source.zone)}" if as_of else ""))

    def _refresh(self, damaged: bool) -> None:
        lock = Lock(lock_path(self.state, self.source))
        deadline = time.monotonic() + control.PATIENCE
        while True:
            try:
                return self._ask_keeper(damaged)
            except control.NotListening:
                self.kept = False
            except control.NotAnswering:
                break
            if lock.acquire():
                try:
                    if damaged:
                        schema.discard(self._path)
                    return self._crawl()
                finally:
                    lock.release()
            if not lock.holder().startswith(KEEPER):
                deadline = time.monotonic() + control.PATIENCE
                self.progress.update("waiting for another scan of this source", 0)
            elif time.monotonic() > deadline:
                break
            time.sleep(0.02)
        log.warning("the daemon is stuck or on another host, so %s is crawled afresh", self.source.name)
        self.kept = False
        self._index = Index(schema.connect(""))
        return self._crawl()

    def _ask_keeper(self, damaged: bool) -> None:
        window, freshness, _ = self._asked
        reply = control.ask(
            socket_path(self.state, self.source),
            {
                "window": window,
                "refresh": freshness in ("refresh", "quick"),
                "full": freshness == "full",
                "damaged": damaged,
            },
            lambda waiting: self.progress.update("the daemon is crawling, directories", waiting["waiting"]),
        )
        self.kept = self.has_sizes = True
        if reply.get("fault"):
            if not self._covers(window):
                raise DirscandError(f"{self.source.name} is not indexed yet, and {reply['fault']}")
            self.problems.append(f"{self.source.name}: {reply['fault']}")
        if not reply["exact"]:
            why = "the daemon is catching up" if reply["starting"] else "polled"
            why = "stalled" if reply.get("fault") else why
            self._note_age(why, reply["as_of"])

    def _crawl(self) -> None:
        from dirscand.crawl.crawler import Crawler
        from dirscand.crawl.passes import Pass, routine_horizon
        from dirscand.index.directories import ROOT
        from dirscand.pools import Pool

        source, (window, freshness, changes) = self.source, self._asked
        source.require_root()
        self.state.add_to_list("roots", source.root)
        stats = changes or source.selection.dated_by_stat or freshness in ("refresh", "full")
        work = Pass(window, stats=stats, directories=[ROOT])
        work.full = freshness == "full" or (stats and freshness != "quick" and not source.immutable)
        if freshness != "full":
            work.horizon = routine_horizon(source)
        started = time.time()
        with closing(Pool(source.workers, source.scheduler)) as pool:
            crawler = Crawler(source, self.index.connection, self.state.outputs(), pool)
            crawler.run(work, lambda visited: self.progress.update("scanning, directories", visited))
        pruned = "directory" in source.selection.last_modified_methods and window not in (
            EVERYTHING,
            ANY_TIME,
        )
        if not (pruned or work.skipped):
            self.index.meta.set("as_of", started)
        self.has_sizes = stats
        for warning in work.take_warnings():
            log.warning(warning)
        if work.skipped:
            self.notes.append(f"{counted(work.skipped, 'directory')} older than lookback left to scan --full")
