"""Read many files, on a pool where that pays, and hand their records on in order."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dirscand.index.blocks import Stamp
from dirscand.ingest.entries import Update
from dirscand.ingest.jobs import Job, Reading
from dirscand.ingest.reading import FileJob
from dirscand.mounts import is_network
from dirscand.pools import Pool, Task
from dirscand.readers.content import COMPRESSED_SUFFIXES
from dirscand.sinks.base import Run

_MIB = 2**20
_BUNDLE = _MIB  # of input; parsed, it takes several times that
_PER_FILE = 8192  # opening a file costs about as much as parsing this many bytes
_LARGE = 16 * _MIB  # a larger file is streamed here, and never held whole by a worker
_IN_FLIGHT = 48 * _MIB
_PLENTY = 8 * _MIB


class Bundle(NamedTuple):
    payload: Any  # the records of all updates, encoded for their destination
    updates: list[Update]

    @property
    def size(self) -> int:
        return sum(update.size for update in self.updates)


def bundles(jobs: Iterable[Job], reading: Reading) -> Iterator[Bundle]:
    runs: list[Run] = []
    updates: list[Update] = []
    size = 0
    for job in jobs:
        for update, run in FileJob(job, reading).steps():
            updates.append(update)
            runs += [run] if run else []
            if (size := size + update.size) >= _BUNDLE:
                yield Bundle(reading.encode(runs), updates)
                runs, updates, size = [], [], 0
    if updates:
        yield Bundle(reading.encode(runs), updates)


def read_files(jobs: list[Job], reading: Reading, limit: int) -> list[Bundle] | None:
    """The task for workers. None: these files hold more than `limit`, as compressed ones may."""
    done = []
    for bundle in bundles(jobs, reading):
        done.append(bundle)
        if (limit := limit - bundle.size) < 0:
            return None
    return done


class Pipeline:
    def __init__(self, reading: Reading, pool: Pool, files: int, size: float) -> None:
        """`files` and `size` say how much work is expected."""
        self.reading = reading
        self._pool = pool
        self._files = files
        filtered = any(handler.filters for handler in reading.handlers)
        self._per_file = _BUNDLE // 2 if filtered else _PER_FILE
        self._plenty = files > 1 and size + files * self._per_file > _PLENTY
        try:
            self._network = files > 4 and is_network(os.stat(reading.root).st_dev)
        except OSError:
            self._network = False

    def run(self, jobs: Iterable[Job]) -> Iterator[Bundle]:
        pool = self._pool
        flight: deque[tuple[list[Job], int, Task[list[Bundle] | None] | None]] = deque()
        weight = 0
        for group, size in self._groups(jobs):
            pool.widen(network=self._network, plenty=self._plenty)
            # Threads are many, so each may hold less.
            limit = max(2 * size, _MIB) if pool.kind == "threads" else 2 * _LARGE
            as_task = size <= _LARGE and (pool.kind != "inline" or size <= _BUNDLE)
            flight.append(
                (group, size, pool.submit(read_files, group, self.reading, limit) if as_task else None)
            )
            weight += size
            # Processes get enough to stay busy while a batch is being committed.
            capacity = pool.capacity + 12 * (pool.kind == "processes")
            while flight and (len(flight) >= capacity or weight > _IN_FLIGHT):
                weight -= flight[0][1]
                yield from self._finish(*flight.popleft())
        while flight:
            yield from self._finish(*flight.popleft())

    def _finish(self, group: list[Job], _: int, task: Task[list[Bundle] | None] | None) -> Iterable[Bundle]:
        done = self._pool.result(task) if task else None
        return bundles(group, self.reading) if done is None else done

    def _groups(self, jobs: Iterable[Job]) -> Iterator[tuple[list[Job], int]]:
        group: list[Job] = []
        size = 0
        for job in jobs:
            stored = Stamp.unpack(job.stamp).size
            own = stored if stored >= 0 else _BUNDLE // 16
            # Compressed text is about a tenth of its size.
            own = own * 10 if job.path.endswith(COMPRESSED_SUFFIXES) else own
            if group and size + own > _BUNDLE:
                yield group, size
                group, size = [], 0
            group.append(job)
            size += own + self._per_file
            slow = self._network or self._pool.kind == "threads"
            if slow and len(group) >= min(16, 1 + self._files // 200):
                yield group, size
                group, size = [], 0
        if group:
            yield group, size
