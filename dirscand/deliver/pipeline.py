"""Decide and read many files, on a pool where that pays, and hand the results on in order."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice, starmap
from typing import TypeVar

from dirscand.deliver.messages import Parcel, ReadJob, ReadJobs, ReadOptions
from dirscand.deliver.reading import PARCEL_BYTES, read_files, read_files_up_to
from dirscand.deliver.verdicts import Outcome, decide_groups
from dirscand.identity.model import Group
from dirscand.identity.names import COMPRESSED_SUFFIXES
from dirscand.pools import Pool, Task
from dirscand.storage.stamps import size_of
from dirscand.waits import waiting_for

T = TypeVar("T")
_MIB = 2**20
_PER_FILE = 1024  # opening a file costs about as much as parsing this many bytes
_LARGE = 16 * _MIB  # a larger file is streamed here, and never held whole by a worker
_IN_FLIGHT = 48 * _MIB
_PLENTY = 8 * _MIB


def _waiting_for_files(first: bytes) -> AbstractContextManager[None]:
    return waiting_for(lambda: f"{os.fsdecode(first)}, or a file after it, to be read", is_trouble=False)


class Pipeline:
    def __init__(self, options: ReadOptions, pool: Pool, files: int, size: float) -> None:
        """`files` and `size` say how much work is expected."""
        self.options = options
        self._pool = pool
        self._files = files
        filtered = any(handler.filters for handler in options.terms.handlers)
        self._per_file = PARCEL_BYTES // 2 if filtered else _PER_FILE
        self._plenty = files > 1 and size + files * self._per_file > _PLENTY
        self._network = files > 4 and options.terms.storage.root_is_network()

    def _files_per_task(self, usual: int) -> int:
        slow = self._network or self._pool.kind == "threads"
        return min(16, 1 + self._files // 200) if slow else usual

    def decide(self, groups: Iterator[Group]) -> Iterator[Outcome]:
        pool, flight = self._pool, deque[tuple[bytes, Task[Outcome]]]()
        while part := list(islice(groups, self._files_per_task(64))):
            pool.widen(network=self._network, plenty=self._plenty)
            path = part[0].members[0].owed.path
            with _waiting_for_files(path):
                flight.append((path, pool.submit(decide_groups, part, self.options)))
            while len(flight) >= pool.capacity:
                yield self._result(*flight.popleft())
        yield from starmap(self._result, flight)

    def _result(self, path: bytes, task: Task[T]) -> T:
        with _waiting_for_files(path):
            return self._pool.result(task)

    def read(self, jobs: Iterable[ReadJob]) -> Iterator[Parcel]:
        pool = self._pool
        flight: deque[tuple[list[ReadJob], int, Task[list[Parcel] | None] | None]] = deque()
        weight = 0
        for part, size in self._parts(jobs):
            pool.widen(network=self._network, plenty=self._plenty)
            # Threads are many, so each may hold less.
            limit = max(2 * size, _MIB) if pool.kind == "threads" else 2 * _LARGE
            as_task = size <= _LARGE and (pool.kind != "inline" or size <= PARCEL_BYTES)
            with _waiting_for_files(part[0].owed.path):
                task = pool.submit(read_files_up_to, part, self.options, limit) if as_task else None
            flight.append((part, size, task))
            weight += size
            # Processes get enough to stay busy while a batch is being committed.
            capacity = pool.capacity + 24 * (pool.kind == "processes")
            while flight and (len(flight) >= capacity or weight > _IN_FLIGHT):
                weight -= flight[0][1]
                yield from self._finish(*flight.popleft())
        while flight:
            yield from self._finish(*flight.popleft())

    def _finish(
        self, part: list[ReadJob], _: int, task: Task[list[Parcel] | None] | None
    ) -> Iterable[Parcel]:
        done = self._result(part[0].owed.path, task) if task else None
        parcels = read_files(part, self.options) if done is None else iter(done)
        while True:
            with _waiting_for_files(part[0].owed.path):
                parcel = next(parcels, None)
            if not parcel:
                return
            yield parcel

    def _parts(self, jobs: Iterable[ReadJob]) -> Iterator[tuple[list[ReadJob], int]]:
        part = ReadJobs()
        size, most = 0, self._files_per_task(PARCEL_BYTES)
        for job in jobs:
            own = size_of(job.owed.stamp)
            own = own if own >= 0 else PARCEL_BYTES // 16
            # Compressed text is about a tenth of its size.
            own = own * 10 if job.owed.path.endswith(COMPRESSED_SUFFIXES) else own
            if part and (size + own > PARCEL_BYTES or len(part) >= most):
                yield part, size
                part, size, most = ReadJobs(), 0, self._files_per_task(PARCEL_BYTES)
            part.append(job)
            size += own + self._per_file
        if part:
            yield part, size
