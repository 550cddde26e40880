"""Decide and read many files, on a pool where that pays, and hand the results on in order."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice, starmap
from typing import NamedTuple, TypeVar

from dirscand.deliver import parcels
from dirscand.deliver.messages import Parcel, ReadJob, ReadJobs, ReadOptions
from dirscand.deliver.reading import read_files, read_files_up_to
from dirscand.deliver.splitting import goes_on_from, ranges_of
from dirscand.deliver.verdicts import Outcome, decide_groups
from dirscand.identity.model import Group
from dirscand.identity.names import COMPRESSED_SUFFIXES
from dirscand.ledger.model import Entry, EntryState
from dirscand.pools import Pool, Task
from dirscand.storage.stamps import size_of
from dirscand.waits import waiting_for

T = TypeVar("T")
_MIB = 2**20
_PER_FILE = 1024  # opening a file costs about as much as parsing this many bytes
_LARGE = 16 * _MIB  # more than this is streamed here, and never held whole by a worker
_RANGE = 2 * _MIB  # of a file that is split, at least
_IN_FLIGHT = 16 * _MIB  # of input; as JSON lines, a CSV file takes three times as much
_PLENTY = 8 * _MIB
NATIVE_FROM = 4 * _MIB  # with less to parse, loading pyarrow takes longer than it saves
_SPLIT_TRIES = 3
_MOST_FILES = 5000  # in one task. Each takes some memory until its batch is committed.
_PACKED, _UNPACKS_TO = (*COMPRESSED_SUFFIXES, b".xlsx", b".xlsm", b".ods"), 10  # times the size


def _waiting_for_files(first: bytes) -> AbstractContextManager[None]:
    return waiting_for(lambda: f"{os.fsdecode(first)}, or a file after it, to be read", is_trouble=False)


class _Flight(NamedTuple):
    jobs: list[ReadJob]
    size: int
    task: Task[list[Parcel] | None] | None


class Pipeline:
    def __init__(self, options: ReadOptions, pool: Pool, files: int, size: float) -> None:
        """`files` and `size` say how much work is expected."""
        self.options = options
        self._pool = pool
        self._files, self._size = files, size
        filtered = any(handler.filters for handler in options.terms.handlers)
        self._per_file = parcels.BATCH_BYTES // 2 if filtered else _PER_FILE
        self._weight = int(size) + files * self._per_file
        self._plenty = self._weight > _PLENTY
        self._network = files > 4 and options.terms.storage.root_is_network()
        self._seen = 0
        self._note_size(size)
        self._last: Entry | None = None  # where the latest range of a split file has ended
        self._given_up: bytes | None = None  # a file whose remaining ranges are of no use

    def _note_size(self, size: float) -> None:
        if not self.options.shape.native and (size >= NATIVE_FROM or self.options.packing.needs_arrow):
            self.options = self.options._replace(shape=self.options.shape._replace(native=True))

    def _is_slow(self) -> bool:
        return self._network or self._pool.kind == "threads"

    def _files_per_task(self, usual: int) -> int:
        return min(16, 1 + self._files // 200) if self._is_slow() else usual

    def _task_bytes(self) -> int:
        """Workers that write their own parts get more at a time, but not so much that one ends up alone."""
        share = 0 if self._is_slow() else self._weight // max(16, 4 * self._pool.width)
        return max(parcels.BATCH_BYTES, min(self.options.packing.parcel_bytes, share))

    def decide(self, groups: Iterator[Group]) -> Iterator[Outcome]:
        pool, flight = self._pool, deque[tuple[bytes, Task[Outcome]]]()
        while part := list(islice(groups, self._files_per_task(64))):
            pool.widen(network=self._network, plenty=self._plenty and self._files > 1)
            path = part[0].members[0].owed.path
            with _waiting_for_files(path):
                flight.append((path, pool.submit(decide_groups, part, self.options)))
            while len(flight) >= pool.capacity:
                yield self._result(*flight.popleft())
        yield from starmap(self._result, flight)

    def _result(self, path: bytes, task: Task[T]) -> T:
        with _waiting_for_files(path):
            return self._pool.result(task)

    def read(self, jobs: Iterable[ReadJob], tries: int = _SPLIT_TRIES) -> Iterator[Parcel]:
        pool, flight, weight = self._pool, deque[_Flight](), 0
        for part, size, is_range in self._tasks(jobs, tries):
            task_bytes = self._task_bytes()
            # Threads are many, so each may hold less.
            limit = max(2 * size, _MIB) if pool.kind == "threads" else 2 * max(_LARGE, size)
            as_task = (
                is_range
                or size <= (task_bytes if pool.kind == "inline" else max(_LARGE, task_bytes)) + _PER_FILE
            )
            with _waiting_for_files(part[0].owed.path):
                task = pool.submit(read_files_up_to, part, self.options, limit) if as_task else None
            flight.append(_Flight(part, size, task))
            weight += size
            # Processes get enough to stay busy while a batch is being committed.
            capacity = pool.capacity + 24 * (pool.kind == "processes")
            most = max(_IN_FLIGHT, (pool.capacity + 1) * task_bytes * (pool.kind != "threads"))
            capacity = pool.capacity + 1 if len(part) == _MOST_FILES else capacity
            while flight and (len(flight) >= capacity or weight > most):
                weight -= flight[0].size
                yield from self._finish(flight.popleft(), tries)
        while flight:
            yield from self._finish(flight.popleft(), tries)

    def _finish(self, flight: _Flight, tries: int) -> Iterator[Parcel]:
        job, last = flight.jobs[0], self._last
        if job.is_guess and job.entry and not (last and goes_on_from(job.entry, last)):
            self._given_up, self._last = job.owed.path, None
            if last:
                yield from self.read([ReadJob(job.owed, last)], tries - 1)
                self._given_up, self._last = job.owed.path, None
            return
        done = self._result(job.owed.path, flight.task) if flight.task else None
        if done is not None and not self.options.decisions.allow(parcel.reliance for parcel in done):
            done = None
        rest = read_files(flight.jobs, self.options) if done is None else iter(done)
        self._last = None
        while True:
            with _waiting_for_files(job.owed.path):
                parcel = next(rest, None)
            if not parcel:
                return
            self.options.decisions.adopt(parcel.reliance)
            self._seen += parcel.size
            self._note_size(self._seen)
            if job.until:
                entry = parcel.updates[-1].entry if parcel.updates and not parcel.second_looks else None
                self._last = entry if entry and entry.state is EntryState.PARTIAL else None
            yield parcel

    def _tasks(self, jobs: Iterable[ReadJob], tries: int) -> Iterator[tuple[list[ReadJob], int, bool]]:
        """Each with its size, and whether it is a range of one file."""
        for part, size in self._parts(jobs):
            self._note_size(size - self._per_file * len(part))
            self._pool.widen(
                network=self._network, plenty=self._plenty and (self._files > 1 or size > _PLENTY)
            )
            job, step, is_split = part[0], max(_RANGE, self._task_bytes()), False
            if tries and size > 2 * step and self._pool.kind in ("processes", "cluster"):
                self._given_up = None
                for own, length in ranges_of(job, self.options, step):
                    is_split = True
                    yield [own], length, True
                    if self._given_up == job.owed.path:
                        break
            if not is_split:
                yield part, size, False

    def _parts(self, jobs: Iterable[ReadJob]) -> Iterator[tuple[list[ReadJob], int]]:
        part, size = ReadJobs(), 0
        most_files, most_bytes = self._files_per_task(_MOST_FILES), self._task_bytes()
        for job in jobs:
            own = size_of(job.owed.stamp)
            own = own if own >= 0 else _MIB // 16
            if job.owed.path.endswith(_PACKED):
                own *= _UNPACKS_TO
                self._plenty |= self._size * _UNPACKS_TO > _PLENTY
                self._note_size(self._size * _UNPACKS_TO)
            elif job.entry and job.entry.redo_from is None and not job.entry.position.by_count:
                own = max(0, own - job.entry.position.offset)
            if part and (size + own > most_bytes or len(part) >= most_files):
                yield part, size
                part, size = ReadJobs(), 0
                most_files, most_bytes = self._files_per_task(_MOST_FILES), self._task_bytes()
            part.append(job)
            size += own + self._per_file
        if part:
            yield part, size
