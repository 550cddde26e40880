"""The Python interface."""

import hashlib
import logging
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct

from dirscand.clock import SYSTEM_CLOCK
from dirscand.config.configuration import Configuration
from dirscand.dating.window import UNDATED, Window, to_datetime
from dirscand.deliver.stats import RunStats
from dirscand.errors import ConfigError, DirscandError
from dirscand.problems import Problem
from dirscand.state.fresh import Effort, FreshIndex
from dirscand.storage.places import is_object
from dirscand.storage.stamps import size_of
from dirscand.text import storable

if TYPE_CHECKING:
    from dirscand.deliver.caller_target import CallerTarget
    from dirscand.deliver.run import ConsumerRun
    from dirscand.records.batch import Batch
    from dirscand.sinks.base import Packing

log = logging.getLogger(__name__)
T = TypeVar("T")
Record = dict[str, Any]
_ROLLED_BACK: Generator[Any, None, None] = (_ for _ in range(0))  # stands for the loop that starts over
PathLike = str | os.PathLike[str]


class File(Struct, frozen=True, gc=False):
    """A selected file."""

    path: str
    timestamp: int | None  # its derived time, in seconds since the epoch
    _size: int

    @property
    def last_modified(self) -> datetime | None:
        """The derived time, in UTC."""
        return None if self.timestamp is None else to_datetime(self.timestamp)

    @property
    def size(self) -> int:
        """In bytes. Where files are dated by name or directory, asking for it may cost a stat."""
        return self._size if self._size >= 0 else os.stat(self.path).st_size

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"File({self.path!r}, last_modified={self.last_modified!s})"


def _checked_file_columns(names: Iterable[str] | None) -> tuple[str, ...]:
    if names is None:
        return ()
    from dirscand.config.consumer import checked_file_columns

    return checked_file_columns(names if isinstance(names, str) else list(names)) or ()


class DirectoryScanner:
    """The files of a source within its window, and their records.

    `source` is a table of source options, a directory, or a name from the configuration. With
    `last_modified_start = "auto"`, what was handed out is marked as delivered by `commit()`, or by
    leaving the `with` block without an exception.
    """

    def __init__(
        self,
        source: Mapping[str, Any] | PathLike,
        *,
        consumer: str | None = None,
        config: PathLike | None = None,
        state_dir: PathLike | None = None,
        schema_dir: PathLike | None = None,
        variables: Mapping[str, str] | None = None,
        cached: bool = False,
        start: object = None,
        end: object = None,
        file_columns: Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        file, state, schemas = (os.fspath(path) if path else None for path in (config, state_dir, schema_dir))
        configuration = Configuration(file, defines=variables, state_dir=state, schema_dir=schemas)
        options = {"last_modified_start": start, "last_modified_end": end} | options
        self._source = configuration.source(
            source if isinstance(source, Mapping) else os.fspath(source), options
        )
        if consumer and self._source.last_modified_start is None:
            self._source = replace(self._source, last_modified_start="auto")
        self._view = FreshIndex(self._source, configuration.state)
        if not cached and not is_object(self._source.root) and not os.path.isdir(self._source.root):
            self._source.storage().require_root()
        self._consumer = consumer
        self._file_columns = _checked_file_columns(file_columns)
        self._clock = SYSTEM_CLOCK
        self._caught_up_at: float | None = None  # when the last loop began that ran to its end
        self._effort: Effort = "cached" if cached else "fresh"
        self._run: ConsumerRun | None = None
        self._target: CallerTarget | None = None
        self._reading: Generator[list[Batch], None, None] | None = None
        self._stats = RunStats()
        self._handed: list[Batch] = []
        self._rolled_back: list[str | None] = []  # the batches since the last commit

    @property
    def files_scanned(self) -> int:
        """Files read so far by the current or last iteration, empty ones included."""
        return self._stats.files

    @property
    def records_parsed(self) -> int:
        return self._stats.records

    @property
    def problems(self) -> list[Problem]:
        """What was unreadable, rejected or set aside; the first few of each kind."""
        return [
            *map(Problem.of_text, self._view.freshness.problems),
            *self._stats.problems,
            *self._stats.remarks,
        ]

    @property
    def batch_id(self) -> str | None:
        """Of the latest batch. With `auto`, the same records have the same id when they come again."""
        spans = [(s.stream, s.numbers[0], s.numbers[-1]) for batch in self._handed for s in batch.spans]
        return hashlib.sha256(repr(spans).encode()).hexdigest()[:32] if spans else None

    def __iter__(self) -> Iterator[Record]:
        return self._records(follow=False)

    def follow(self) -> Iterator[Record]:
        """The records that are owed, and then each new one as it comes. It needs `auto`."""
        return self._records(follow=True)

    def _records(self, *, follow: bool) -> Iterator[Record]:
        for batches in self._batches(follow=follow):
            records = chain.from_iterable(batch.records() for batch in batches)
            yield from self._counted(records) if self._target else records

    def items(self) -> Iterator[tuple[str, Record]]:
        """Records with keys such as "/logs/a.json[0]"."""
        for batches in self._batches():
            keys = (
                f"{path}[{number}]"
                for batch in batches
                for span in batch.spans
                for path in [os.fsdecode(span.file)]
                for number in span.numbers
            )
            pairs = zip(keys, chain.from_iterable(batch.records() for batch in batches))
            yield from self._counted(pairs) if self._target else pairs

    def batches(self, *, follow: bool = False) -> Iterator[list[Record]]:
        """Lists of records, each from about a mebibyte of input."""
        for batches in self._batches(follow=follow):
            records = list(chain.from_iterable(batch.records() for batch in batches))
            if self._target:
                self._target.handed = len(records)
            yield records

    def arrow_batches(self, *, follow: bool = False) -> Iterator[Any]:
        """`pyarrow.RecordBatch`es, whose columns keep their types. With `follow`, it waits for more."""
        from dirscand.records.arrow import as_record_batch

        for batches in self._batches(follow=follow, as_columns=True, keeps_types=True, takes_arrow=True):
            reading = self._reading
            for batch in batches:
                self._handed = [batch]
                if self._target:
                    self._target.handed += batch.rows
                yield as_record_batch(batch).replace_schema_metadata({"batch_id": self.batch_id})
                if not self._goes_on(reading):
                    break

    def files(self) -> list[File]:
        """Oldest first. With `auto`, the files that are owed; listing them marks nothing."""
        # A loop over the records may be under way, and goes on with the index as it found it.
        fresh = FreshIndex(self._source, self._view.state) if self._reading else self._view
        with closing(fresh) if self._reading else nullcontext():
            window = self._update(fresh)
            if self._source.auto:
                found = self._owed(fresh, window)
            else:
                found = [file for part in fresh.read(lambda index: index.files(window)) for file in part]
        if not found:
            return []
        times, paths, sizes = zip(*found)
        names = os.fsdecode(b"\0".join(paths)).split("\0")
        stamps = [None if time == UNDATED else time for time in times] if times[0] == UNDATED else times
        return list(map(File, names, stamps, sizes if fresh.freshness.has_sizes else [-1] * len(names)))

    def to_arrow(self) -> Any:
        """All records as one `pyarrow.Table`. Nested values, and columns of mixed types, are JSON text."""
        from dirscand.records import arrow

        tables = [
            arrow.as_table(batch.all_columns())
            for batches in self._batches(as_columns=True)
            for batch in batches
        ]
        return arrow.joined(tables, arrow.unified((table.schema for table in tables), tables))

    def files_to_arrow(self) -> Any:
        """`files()` as a `pyarrow.Table` of path, last_modified and size."""
        import pyarrow as pa

        files = self.files()
        return pa.table(
            {
                "path": pa.array([storable(os.fsencode(file.path)) for file in files], pa.string()),
                "last_modified": pa.array([file.timestamp for file in files], pa.timestamp("s", "UTC")),
                "size": pa.array([file.size for file in files], pa.int64()),
            }
        )

    def commit(self) -> None:
        """Mark what was handed out so far as delivered. Does nothing without `auto`."""
        if self._target:
            self._target.commit()
            self._rolled_back = []
        if self._run and self._caught_up_at:
            self._run.health.succeeded(self._caught_up_at)
            self._caught_up_at = None

    def rollback(self) -> None:
        """What was handed out since the last `commit()` is owed again. A loop goes on with it."""
        if self._target:
            self._close_reading()
            self._target.rollback()
            self._caught_up_at = None
            self._rolled_back.append(self.batch_id)
            self._reading = _ROLLED_BACK

    def close(self) -> None:
        """What was handed out since the last `commit()` stays owed."""
        self._stop_reading()
        if self._run:
            self._run.close()
            self._run = self._target = None
        self._view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with closing(self):
            if error is None:
                self.commit()
            elif self._run and isinstance(error, Exception):
                self._run.note_failure(error)

    def _update(self, fresh: FreshIndex) -> Window:
        window = self._source.window()
        freshness = fresh.update(window, self._effort, changes=self._source.auto)
        for problem in freshness.problems:
            log.warning(problem)
        for note in freshness.notes(self._source.zone):
            log.info(note)
        return window

    def _close_reading(self) -> None:
        if self._reading:
            self._reading.close()
            self._reading = None

    def _stop_reading(self) -> None:
        self._close_reading()
        if self._target:
            self._target.set_aside()

    def _auto(self) -> "tuple[ConsumerRun, CallerTarget]":
        from dirscand.config.consumer import Consumer
        from dirscand.deliver.caller_target import CallerTarget
        from dirscand.deliver.run import ConsumerRun

        if not (self._run and self._target):
            self._run = ConsumerRun(
                Consumer(self._source, self._consumer).after_moves(self._view.state),
                self._view,
                clock=self._clock,
            )
            self._target = CallerTarget(self._run.ledger, self._run.handouts)
        return self._run, self._target

    def _owed(self, fresh: FreshIndex, window: Window) -> list[tuple[int, bytes, int]]:
        from dirscand.ledger.backlog import Backlog, Scope

        run, target = self._auto()
        target.record_progress()
        with closing(fresh.get(lambda index: Backlog(index, run.ledger, Scope(window)))) as backlog:
            return [(owed.time, owed.path, size_of(owed.stamp)) for owed in backlog.owed()]

    def _counted(self, items: Iterable[T]) -> Iterator[T]:
        _, target = self._auto()
        reading = self._reading
        for target.handed, item in enumerate(items, 1):
            yield item
            if not self._goes_on(reading):
                return

    def _goes_on(self, reading: object) -> bool:
        """False after a rollback."""
        if self._reading not in (reading, _ROLLED_BACK):
            raise DirscandError(
                "this loop cannot go on: the scanner was closed, or a later loop has taken over"
            )
        return self._reading is reading

    def _batches(self, *, follow: bool = False, **packing: Any) -> "Iterator[list[Batch]]":
        from dirscand.readers.reader import require_readers
        from dirscand.sinks.base import Packing

        if follow and not self._source.auto:
            raise ConfigError('follow: needs start="auto", or a consumer')
        require_readers(self._source)
        self._stats, self._rolled_back = RunStats(), []
        while True:
            started = self._clock.now()
            self._stop_reading()
            self._reading = reading = self._read(Packing(file_columns=self._file_columns, **packing), follow)
            for self._handed in reading:
                yield self._handed
                if not self._goes_on(reading):
                    break
                if self._run:
                    self._run.health.progressed()
            else:
                self._caught_up_at = started
                return
            if self._rolled_back.count(self._rolled_back[-1]) > 1:
                if not follow:
                    return log.warning("the same batch was rolled back twice, so it and the rest stay owed")
                self._clock.sleep(1.0)

    def _read(self, packing: "Packing", follow: bool) -> "Generator[list[Batch], None, None]":
        from dirscand.deliver.plain import read_window

        window = self._update(self._view)
        if not self._source.auto:
            with closing(read_window(self._view, window, packing, self._stats)) as parcels:
                yield from (parcel.payload for parcel in parcels if parcel.payload)
            return
        run, target = self._auto()
        target.packing = packing
        with closing(
            self._following(run, target) if follow else run.deliver(target, run.scope(window), self._stats)
        ) as steps:
            yield from (target.batches for _ in steps if target.batches)

    def _following(self, run: "ConsumerRun", target: "CallerTarget") -> Generator[None, None, None]:
        from dirscand.deliver.follow import Follower, Watching, changes

        never, run.progress = threading.Event(), None
        self._stats.names_leftovers_at_once = True
        with (
            closing(Watching(run, own_service=True)) as watching,
            closing(Follower(run, target, never, self._stats)) as follower,
        ):
            for window in changes(run, watching, never):
                yield from follower.steps(window)
                if not target.has_uncommitted:  # so that an idle follower does not hold the ledger
                    target.commit()
