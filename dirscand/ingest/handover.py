"""Hand owed files over whole, as paths. Their contents are never opened."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from dirscand.config.consumer import Consumer
from dirscand.crawl.links import may_read
from dirscand.errors import reason
from dirscand.index.blocks import Stamp, pack_stat
from dirscand.ingest import housekeeping
from dirscand.ingest.births import birth
from dirscand.ingest.entries import (
    ABSENT,
    HELD,
    PARTIAL,
    UNREADABLE,
    VANISHED,
    Entry,
    Stream,
    Update,
    stream_ids,
)
from dirscand.ingest.jobs import Clocks
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.plan import Owed, Plan, is_written_off
from dirscand.ingest.tally import Tally
from dirscand.programs import describe_exit, kill_group, wait_or_kill
from dirscand.text import printable

_MAX_PATHS, _MAX_BYTES = 1000, 100_000  # for one command


class Handover:
    def __init__(
        self, consumer: Consumer, ledger: Ledger, clocks: Clocks, tally: Tally, *, replay: bool
    ) -> None:
        self._consumer, self._ledger, self._clocks, self._tally = consumer, ledger, clocks, tally
        self._replay = replay
        self._floor = None if replay else ledger.meta.get("floor")
        self._ids = stream_ids()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._on_its_way: set[bytes] = set()  # stamps, which all names of one file share
        self._failed_before: set[bytes] = set()

    def run(self, plan: Plan, separator: bytes, follow: bool, on_progress: Callable[[], None]) -> None:
        gone = housekeeping.absences(self._ledger, plan.vanished)
        self._ledger.apply([housekeeping.marked_absent(*pair) for pair in gone])
        unsettled: list[tuple[Owed, float]] = []
        self._hand_over(self._ready(plan, unsettled), plan.files, separator, on_progress)
        if unsettled and not follow:
            time.sleep(max(0.0, max(due for _, due in unsettled) - time.monotonic()))
            again = [owed for owed, _ in unsettled]
            self._hand_over(self._ready(again, []), len(again), separator, on_progress)

    def _ready(self, files: Iterable[Owed], unsettled: list[tuple[Owed, float]]) -> Iterator[Update]:
        """For each file to hand over, the update that success will bring. Others are noted at once."""
        notes: list[Update] = []
        for owed in files:
            entry = self._ledger.entry(owed.path)
            if is_written_off(self._ledger, owed, self._floor):
                continue
            if entry and entry.state == UNREADABLE:
                self._failed_before.add(owed.path)
            update = self._examine(owed, entry)
            if update.records and update.entry and update.entry.stamp in self._on_its_way:
                unsettled.append((owed, 0.0))  # once its other name is done, it will be known
                notes.append(Update(owed.path, Entry(None, owed.stamp, owed.time, PARTIAL)))
            elif update.records and update.entry:
                self._on_its_way.add(update.entry.stamp)
                yield update
            elif update.entry != entry:
                notes.append(update)
            if update.wait is not None:
                unsettled.append((owed, time.monotonic() + update.wait + 0.05))
            if len(notes) >= _MAX_PATHS:
                self._ledger.apply(notes)
                notes = []
        self._ledger.apply(notes)

    def _examine(self, owed: Owed, entry: Entry | None) -> Update:
        source, path, now = self._consumer.source, owed.path, time.time()
        named = entry.stream if entry else None
        try:
            found = os.stat(path)
            stamp = pack_stat(found)
            if stamp[-8:] != owed.stamp[-8:] and not may_read(source.root, path):
                raise OSError("it is behind a symlink that leaves the root")
        except OSError as error:
            note = VANISHED if isinstance(error, FileNotFoundError) else reason(error)
            return Update(path, Entry(named, owed.stamp, owed.time, UNREADABLE, note, now))
        stream = Stream(next(self._ids), path, path, found.st_dev, birth(path), stamp, finished=True)
        since = entry.since if entry and entry.stamp == stamp and entry.state != ABSENT else now
        for known in self._ledger.candidates(named, stamp):
            if _is_same_file(known, stream, known.id == named):
                stream.id, stream.origin = known.id, known.origin
                if known.redo_from is None and not self._replay:
                    return Update(path, Entry(known.id, stamp, owed.time, since=since), stream)
        quiet = max(self._clocks.quiet(found), now - since)
        if quiet < source.settle:
            held = Entry(named, stamp, owed.time, HELD, "it may still be being written", since)
            return Update(path, held, wait=min(source.settle - quiet, source.settle))
        return Update(path, Entry(stream.id, stamp, owed.time, since=since), stream, records=1, counts=True)

    def _hand_over(
        self, updates: Iterator[Update], expected: int, separator: bytes, on_progress: Callable[[], None]
    ) -> None:
        jobs = self._consumer.jobs
        if not self._consumer.exec:
            for group in self._groups(updates, _MAX_PATHS):
                paths = [update.path for update in group]
                if sys.stdout.isatty():
                    paths = [printable(path).encode() for path in paths]
                sys.stdout.buffer.write(separator.join(paths) + separator)
                sys.stdout.buffer.flush()
                self._finish(group, None)
                on_progress()
            return
        size = min(_MAX_PATHS, -(-expected // jobs)) if "{+}" in self._consumer.exec else 1
        running: dict[Future[str | None], list[Update]] = {}

        def reap(leave: int) -> None:
            while len(running) > leave:
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    self._finish(running.pop(done), done.result())
                on_progress()

        with ThreadPoolExecutor(jobs) as threads:
            try:
                for group in self._groups(updates, size):
                    running[threads.submit(self._call, [update.path for update in group])] = group
                    reap(jobs - 1)
                reap(0)
            finally:
                for process in list(self._running):
                    kill_group(process)

    def _groups(self, updates: Iterator[Update], size: int) -> Iterator[list[Update]]:
        group: list[Update] = []
        length = 0
        for update in updates:
            if self._consumer.exec and update.path in self._failed_before:  # so it holds up no others
                yield [update]
                continue
            group.append(update)
            length += len(update.path) + 9
            if len(group) >= size or length > _MAX_BYTES:
                yield group
                group, length = [], 0
        if group:
            yield group

    def _call(self, paths: list[bytes]) -> str | None:
        """Run the program, and return why it failed, if it did."""
        program, *words = map(os.fsencode, self._consumer.exec)
        arguments = [
            part for word in words for part in (paths if word == b"{+}" else [word.replace(b"{}", paths[0])])
        ]
        name = os.path.basename(self._consumer.exec[0])
        try:
            process = subprocess.Popen([program, *arguments], stdin=subprocess.DEVNULL, process_group=0)
        except OSError as error:
            return f"{name} cannot be run: {reason(error)}"
        self._running.add(process)
        status = wait_or_kill(process, self._consumer.timeout)
        self._running.discard(process)
        return None if status == 0 else f"{name} {describe_exit(status)}"

    def _finish(self, group: list[Update], failure: str | None) -> None:
        self._on_its_way.difference_update(update.entry.stamp for update in group if update.entry)
        if failure:
            group = [
                Update(u.path, Entry(None, u.entry.stamp, u.entry.time, UNREADABLE, failure, time.time()))
                for u in group
                if u.entry
            ]
        self._ledger.apply(group, self._ledger.batch + 1)
        self._tally.add(group)


def _is_same_file(known: Stream, now: Stream, same_path: bool) -> bool:
    before, after = Stamp.unpack(known.stamp), Stamp.unpack(now.stamp)
    same_inode = (known.device, known.birth, before.inode) == (now.device, now.birth, after.inode)
    remounted = same_path and before.ctime == after.ctime
    return before[:2] == after[:2] and (same_inode or remounted)
