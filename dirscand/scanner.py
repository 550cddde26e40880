"""The Python interface."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct

from dirscand.config.configuration import Configuration
from dirscand.dating.window import UNDATED, Window, to_datetime
from dirscand.index.blocks import Stamp
from dirscand.ingest.tally import Tally
from dirscand.sinks.base import Run, as_runs
from dirscand.text import storable
from dirscand.watch.view import Freshness, View

if TYPE_CHECKING:
    from dirscand.ingest.handout import Handout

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
        **options: Any,
    ) -> None:
        file, state, schemas = (os.fspath(path) if path else None for path in (config, state_dir, schema_dir))
        configuration = Configuration(file, defines=variables, state_dir=state, schema_dir=schemas)
        self._source = configuration.source(
            source if isinstance(source, Mapping) else os.fspath(source), options
        )
        self._view = View(self._source, configuration.state)
        if not cached and not os.path.isdir(self._source.root):
            self._source.require_root()
        self._consumer = consumer
        self._freshness: Freshness = "cached" if cached else "fresh"
        self._handout: Handout | None = None
        self._reading: Generator[list[Run], None, None] | None = None
        self._tally = Tally()

    @property
    def files_scanned(self) -> int:
        """Files read so far by the current or last iteration, empty ones included."""
        return self._tally.files

    @property
    def records_parsed(self) -> int:
        return self._tally.records

    @property
    def problems(self) -> list[str]:
        """What was unreadable or rejected; the first few of each kind."""
        return [*self._view.problems, *self._tally.problems]

    def __iter__(self) -> Iterator[Record]:
        for runs in self._runs():
            records = chain.from_iterable(run.records for run in runs)
            yield from self._counted(records) if self._handout else records

    def items(self) -> Iterator[tuple[str, Record]]:
        """Records with keys such as "/logs/a.json[0]"."""
        for runs in self._runs():
            pairs = (
                (f"{path}[{number}]", record)
                for run in runs
                for path in [os.fsdecode(run.file)]
                for number, record in zip(run.numbers, run.records)
            )
            yield from self._counted(pairs) if self._handout else pairs

    def batches(self) -> Iterator[list[Record]]:
        """Lists of records, each from about a mebibyte of input."""
        for runs in self._runs():
            batch = list(chain.from_iterable(run.records for run in runs))
            if self._handout:
                self._handout.handed = len(batch)
            yield batch

    def files(self) -> list[File]:
        """Oldest first. With `auto`, the files that are owed; listing them marks nothing."""
        window = self._update()
        if self._source.auto:
            found = [(o.time, o.path, Stamp.unpack(o.stamp).size) for o in self._auto().owed(window)]
        else:
            found = [file for part in self._view.read(lambda index: index.files(window)) for file in part]
        if not found:
            return []
        times, paths, sizes = zip(*found)
        names = os.fsdecode(b"\0".join(paths)).split("\0")
        stamps = [None if time == UNDATED else time for time in times] if times[0] == UNDATED else times
        return list(map(File, names, stamps, sizes if self._view.has_sizes else [-1] * len(names)))

    def to_arrow(self) -> Any:
        """All records as one `pyarrow.Table`. Nested values, and columns of mixed types, are JSON text."""
        from dirscand.sinks import arrow
        from dirscand.sinks.columns import widen

        kinds: dict[str, str] = {}
        tables = []
        for runs in self._runs():
            for table, own in arrow.to_tables(runs):
                tables.append(table)
                widen(kinds, own.items())
        return arrow.joined(tables, arrow.schema_of(kinds))

    def files_to_arrow(self) -> Any:
        """`files()` as a `pyarrow.Table` of path, last_modified and size."""
        from dirscand.sinks.arrow import pa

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
        if self._handout:
            self._handout.commit()

    def close(self) -> None:
        """What was handed out since the last `commit()` stays owed."""
        self._stop_reading()
        if self._handout:
            self._handout.close()
            self._handout = None
        self._view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with closing(self):
            if error is None:
                self.commit()

    def _update(self) -> Window:
        self._stop_reading()
        window = self._source.window()
        self._view.update(window, self._freshness, changes=self._source.auto)
        for problem in self._view.problems:
            log.warning(problem)
        for note in self._view.notes:
            log.info(note)
        return window

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading.close()
            self._reading = None

    def _auto(self) -> "Handout":
        from dirscand.config.consumer import Consumer
        from dirscand.ingest.handout import Handout

        self._handout = self._handout or Handout(Consumer(self._source, self._consumer), self._view)
        return self._handout

    def _counted(self, items: Iterable[T]) -> Iterator[T]:
        handout, reading = self._auto(), self._reading
        for handout.handed, item in enumerate(items, 1):
            yield item
            if reading is not self._reading:  # a later call has taken over, and this one ends
                return

    def _runs(self) -> Iterator[list[Run]]:
        from dirscand.ingest.jobs import require_readers
        from dirscand.ingest.plain import read_window

        require_readers(self._source)
        window, self._tally = self._update(), Tally()
        if self._source.auto:
            self._reading = self._auto().runs(window, self._tally)
        else:
            bundles = read_window(self._view, window, as_runs, self._tally)
            self._reading = (bundle.payload for bundle in bundles if bundle.payload)
        return self._reading
