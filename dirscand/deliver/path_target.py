"""Deliver files whole, as paths: to a program, or to standard output."""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from msgspec.structs import replace

from dirscand.clock import Clock
from dirscand.config.consumer import Consumer
from dirscand.deliver.messages import Parcel
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Target
from dirscand.errors import reason
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import EntryState, Update
from dirscand.programs import describe_exit, kill_group, pass_on_messages, wait_or_kill
from dirscand.readers.position import START
from dirscand.text import printable
from dirscand.waits import waiting_for

_MAX_PATHS, _MAX_BYTES = 1000, 100_000  # for one command


class PathTarget(Target):
    whole_files = True

    def __init__(self, consumer: Consumer, ledger: Ledger, clock: Clock, separator: bytes) -> None:
        super().__init__(ledger)
        self._consumer, self._clock, self._separator = consumer, clock, separator
        self._threads = ThreadPoolExecutor(consumer.jobs)
        self._calls: dict[Future[str | None], list[Update]] = {}
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._notes: list[Update] = []  # about files that are not handed over
        self._ready: list[Update] = []
        self._length = 0
        self._paths_per_call = _MAX_PATHS
        self._failed_before: set[bytes] = set()

    def expect(self, files: int) -> None:
        if words := self._consumer.exec:
            self._paths_per_call = min(_MAX_PATHS, -(-files // self._consumer.jobs)) if "{+}" in words else 1
            self._failed_before = {entry.path for entry in self.ledger.entries_in(EntryState.UNREADABLE)}

    def add(self, parcel: Parcel, stats: RunStats) -> Iterator[None]:
        for update in parcel.updates:
            if not update.records:
                self._notes.append(update)
            elif update.entry.path in self._failed_before:  # alone, so that it holds up no others
                yield from self._hand_over([update], stats)
            else:
                self._ready.append(update)
                self._length += len(update.entry.path) + 9
        if len(self._ready) >= self._paths_per_call or self._length > _MAX_BYTES:
            yield from self._hand_over_ready(stats)
        if len(self._notes) >= _MAX_PATHS:
            self._store_notes(stats)
            yield

    def flush(self, stats: RunStats) -> Iterator[None]:
        self._store_notes(stats)
        yield from self._hand_over_ready(stats)
        yield from self._reap(0, stats)

    def _store_notes(self, stats: RunStats) -> None:
        notes, self._notes = self._notes, []
        if notes:
            self.ledger.apply(notes)
            stats.add(notes)

    def _hand_over_ready(self, stats: RunStats) -> Iterator[None]:
        ready, self._ready, self._length = self._ready, [], 0
        return self._hand_over(ready, stats) if ready else iter(())

    def _hand_over(self, updates: list[Update], stats: RunStats) -> Iterator[None]:
        paths = [update.entry.path for update in updates]
        if self._consumer.exec:
            self._calls[self._threads.submit(self._call, paths)] = updates
            yield from self._reap(self._consumer.jobs - 1, stats)
            return
        if sys.stdout.isatty():
            paths = [printable(path).encode() for path in paths]
        sys.stdout.buffer.write(self._separator.join(paths) + self._separator)
        sys.stdout.buffer.flush()
        self._finish(updates, None, stats)
        yield

    def _reap(self, leave: int, stats: RunStats) -> Iterator[None]:
        while len(self._calls) > leave:
            with waiting_for(f"{os.path.basename(self._consumer.exec[0])} to finish", is_trouble=False):
                while not (finished := wait(self._calls, 0.25, FIRST_COMPLETED).done):
                    yield
            for done in finished:
                self._finish(self._calls.pop(done), done.result(), stats)
            yield

    def _call(self, paths: list[bytes]) -> str | None:
        """Run the program, and return why it failed, if it did."""
        program, *words = map(os.fsencode, self._consumer.exec)
        arguments = [
            part for word in words for part in (paths if word == b"{+}" else [word.replace(b"{}", paths[0])])
        ]
        name = os.path.basename(self._consumer.exec[0])
        try:
            process = subprocess.Popen(
                [program, *arguments], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, process_group=0
            )
        except OSError as error:
            return f"{name} cannot be run: {reason(error)}"
        self._processes.add(process)
        last_words = pass_on_messages(process)
        status = wait_or_kill(process, self._consumer.timeout)
        self._processes.discard(process)
        return (
            None
            if status == 0
            else ": ".join(filter(None, (f"{name} {describe_exit(status)}", last_words())))
        )

    def _finish(self, updates: list[Update], failure: str | None, stats: RunStats) -> None:
        if failure:
            owed = {
                "state": EntryState.UNREADABLE,
                "position": START,
                "note": failure,
                "since": self._clock.now(),
            }
            updates = [Update(replace(update.entry, **owed)) for update in updates]
        self.ledger.apply(updates, Head(self.ledger.meta.batch + 1))
        stats.add(updates)

    def close(self) -> None:
        for process in list(self._processes):
            kill_group(process)
        self._threads.shutdown(cancel_futures=True)
