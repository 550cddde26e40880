"""The Python interface."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct

from dirscand.clock import SYSTEM_CLOCK
from dirscand.config.configuration import Configuration
from dirscand.dating.window import UNDATED, Window, to_datetime
from dirscand.deliver.stats import RunStats
from dirscand.errors import DirscandError
from dirscand.state.fresh import Effort, FreshIndex
from dirscand.storage.stamps import size_of
from dirscand.text import storable

if TYPE_CHECKING:
    from dirscand.deliver.caller_target import CallerTarget
    from dirscand.deliver.run import ConsumerRun
    from dirscand.records.batch import Batch

log = logging.getLogger(__name__)
T = TypeVar("T")
Record = dict[str, Any]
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
        self._view = FreshIndex(self._source, configuration.state)
        if not cached and not os.path.isdir(self._source.root):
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

    @property
    def files_scanned(self) -> int:
        """Files read so far by the current or last iteration, empty ones included."""
        return self._stats.files

    @property
    def records_parsed(self) -> int:
        return self._stats.records

    @property
    def problems(self) -> list[str]:
        """What was unreadable, rejected or set aside; the first few of each kind."""
        return [*self._view.freshness.problems, *self._stats.problems, *self._stats.remarks]

    def __iter__(self) -> Iterator[Record]:
        for batches in self._batches():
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

    def batches(self) -> Iterator[list[Record]]:
        """Lists of records, each from about a mebibyte of input."""
        for batches in self._batches():
            records = list(chain.from_iterable(batch.records() for batch in batches))
            if self._target:
                self._target.handed = len(records)
            yield records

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
        if self._run and self._caught_up_at:
            self._run.health.succeeded(self._caught_up_at)
            self._caught_up_at = None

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

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.close()
            self._reading = None
        if self._target:
            self._target.set_aside()

    def _auto(self) -> "tuple[ConsumerRun, CallerTarget]":
        from dirscand.config.consumer import Consumer
        from dirscand.deliver.caller_target import CallerTarget
        from dirscand.deliver.run import ConsumerRun

        if not (self._run and self._target):
            self._run = ConsumerRun(Consumer(self._source, self._consumer), self._view, clock=self._clock)
            self._target = CallerTarget(self._run.ledger)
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
            self._require_current(reading)

    def _require_current(self, reading: object) -> None:
        if reading is not self._reading:
            raise DirscandError(
                "this loop cannot go on: the scanner was closed, or a later loop has taken over"
            )

    def _batches(self, *, as_columns: bool = False) -> "Iterator[list[Batch]]":
        from dirscand.deliver.plain import read_window
        from dirscand.readers.reader import require_readers
        from dirscand.sinks.base import Packing

        started = self._clock.now()
        require_readers(self._source)
        self._stop_reading()
        window, self._stats = self._update(self._view), RunStats()
        packing = Packing(as_columns=as_columns, file_columns=self._file_columns)
        if self._source.auto:
            run, target = self._auto()
            target.packing = packing
            steps = run.deliver(target, run.scope(window), self._stats)
            self._reading = reading = (target.batches for _ in steps if target.batches)
        else:
            parcels = read_window(self._view, window, packing, self._stats)
            self._reading = reading = (parcel.payload for parcel in parcels if parcel.payload)
        for batches in reading:
            yield batches
            self._require_current(reading)
            if self._run:
                self._run.health.progressed()
        self._caught_up_at = started
