"""Deliver files whole, as paths: to a program, or to standard output."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from dirscand.clock import Clock
from dirscand.config.consumer import Consumer
from dirscand.dating.patterns import compiled
from dirscand.deliver.messages import Parcel
from dirscand.deliver.stats import RunStats
from dirscand.deliver.target import Handing, Target
from dirscand.errors import reason
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.lineage import Head
from dirscand.ledger.model import EntryState, Update
from dirscand.programs import kill_group, run_program
from dirscand.readers.position import START
from dirscand.text import printable
from dirscand.waits import waiting_for

_MAX_PATHS, _MAX_BYTES = 1000, 100_000  # for one command
_PLACEHOLDER = re.compile(rb"\{(?:|group|dir)\}")


@dataclass
class _Call:
    updates: list[Update] = field(default_factory=list)
    companions: list[bytes] = field(default_factory=list)
    names: set[bytes] = field(default_factory=set)  # in its folder of links
    length: int = 0


class PathTarget(Target):
    whole_files = True

    def __init__(self, consumer: Consumer, ledger: Ledger, clock: Clock, separator: bytes) -> None:
        super().__init__(ledger)
        self._consumer, self._clock, self._separator = consumer, clock, separator
        self._threads = ThreadPoolExecutor(consumer.jobs)
        self._calls: dict[Future[str | None], list[Update]] = {}
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._notes: list[Update] = []  # about files that are not handed over
        self._ready: dict[bytes, _Call] = {}  # by group
        self.handing = Handing(consumer.companions, consumer.once)
        self._paths_per_call = _MAX_PATHS
        self._failed_before: set[bytes] = set()

    def expect(self, files: int) -> None:
        if self._consumer.exec:
            self._paths_per_call = 1 if self._has("{}") else min(_MAX_PATHS, -(-files // self._consumer.jobs))
            self._failed_before = {entry.path for entry in self.ledger.entries_in(EntryState.UNREADABLE)}

    def add(self, parcel: Parcel, stats: RunStats) -> Iterator[None]:
        for update in parcel.updates:
            path = update.entry.path
            if not update.records:
                self._notes.append(update)
                continue
            if self._has("{group}") and not self._group_of(path):
                self._finish([update], "group_by does not match it, and the program needs {group}", stats)
                continue
            group, companions = self._group_of(path), parcel.payload or []
            names = {os.path.basename(own) for own in (path, *companions)} if self._has("{dir}") else set()
            is_alone = path in self._failed_before  # so that it holds up no others
            if group in self._ready and (is_alone or not names.isdisjoint(self._ready[group].names)):
                yield from self._hand_over(self._ready.pop(group), stats)
            call = self._ready.setdefault(group, _Call())
            call.updates.append(update)
            call.companions += companions
            call.names |= names
            call.length += len(path) + 9
            if is_alone or len(call.updates) >= self._paths_per_call or call.length > _MAX_BYTES:
                yield from self._hand_over(self._ready.pop(group), stats)
        if len(self._notes) >= _MAX_PATHS:
            self._store_notes(stats)
            yield

    def flush(self, stats: RunStats) -> Iterator[None]:
        self._store_notes(stats)
        while self._ready:
            yield from self._hand_over(self._ready.pop(next(iter(self._ready))), stats)
        yield from self._reap(0, stats)

    def _store_notes(self, stats: RunStats) -> None:
        notes, self._notes = self._notes, []
        if notes:
            self.ledger.apply(notes)
            stats.add(notes)

    def _hand_over(self, call: _Call, stats: RunStats) -> Iterator[None]:
        updates, paths = call.updates, [update.entry.path for update in call.updates]
        if self._consumer.exec:
            self._calls[self._threads.submit(self._call, paths, call.companions)] = updates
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

    def _call(self, paths: list[bytes], companions: list[bytes]) -> str | None:
        """Run the program, and return why it failed, if it did."""
        (program, *words), group = map(os.fsencode, self._consumer.exec), self._group_of(paths[0])
        try:
            with (
                tempfile.TemporaryDirectory(prefix="dirscand-")
                if self._has("{dir}")
                else nullcontext("") as folder
            ):
                for path in dict.fromkeys(paths + companions) if folder else ():
                    os.symlink(path, os.path.join(os.fsencode(folder), os.path.basename(path)))
                values = {b"{}": paths[0], b"{group}": group, b"{dir}": os.fsencode(folder)}
                # In one pass, so that a name which holds "{dir}" stays as it is.
                filled = (
                    paths if word == b"{+}" else [_PLACEHOLDER.sub(lambda m: values[m[0]], word)]
                    for word in words
                )
                return run_program(
                    [program, *chain.from_iterable(filled)], self._consumer.timeout, self._processes
                )
        except OSError as error:
            return f"its folder of links cannot be made: {reason(error)}"

    def _has(self, placeholder: str) -> bool:
        return any(placeholder in word for word in self._consumer.exec[1:])

    def _group_of(self, path: bytes) -> bytes:
        """Empty if the program does not ask for it, or the file is in none."""
        if not (self._consumer.source.group_by and self._has("{group}")):
            return b""
        pattern = compiled(self._consumer.source.group_by)
        found = pattern.search(path)
        return bytes((found and found[min(1, pattern.groups)]) or b"")

    def _finish(self, updates: list[Update], failure: str | None, stats: RunStats) -> None:
        if failure:
            owed = {
                "state": EntryState.UNREADABLE,
                "position": START,
                "note": failure,
                "since": self._clock.now(),
            }
            updates = [Update(replace(update.entry, **owed)) for update in updates]
        with self.ledger.writing():
            self.ledger.meta.owes_after |= bool(self._consumer.after and not failure)
            self.ledger.apply(updates, Head(self.ledger.meta.batch + 1))
        stats.add(updates)

    def close(self) -> None:
        for process in list(self._processes):
            kill_group(process)
        self._threads.shutdown(cancel_futures=True)
