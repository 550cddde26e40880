"""Turn a plan into bundles of records, keeping apart the files that may be one another's copies."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from dirscand.errors import reason
from dirscand.index.blocks import Stamp
from dirscand.index.queries import Index
from dirscand.ingest import housekeeping
from dirscand.ingest.entries import (
    HELD,
    MUST_INHERIT,
    PARTIAL,
    RECENT,
    REVISITED,
    ROTATED,
    UNHANDLED,
    UNREADABLE,
    Entry,
    Stream,
    Update,
    split_path,
    stream_ids,
)
from dirscand.ingest.jobs import Job, handler_for
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.pipeline import Bundle, Pipeline
from dirscand.ingest.plan import Owed, Plan, is_written_off
from dirscand.ingest.rotation import family, former_names, is_renumbered
from dirscand.ingest.successors import Successors

_ROUND = 20_000


def _identity(stamp: bytes) -> bytes:
    """Size, mtime and inode: what a rename leaves alone."""
    return stamp[:16] + stamp[24:]


def _is_numbered(owed: Owed) -> bool:
    """Whether the index has it under a rotation number."""
    return owed.not_before is None and family(owed.path)[1] >= 0


class Delivery:
    """Yields bundles, and None wherever all earlier ones must be in the ledger before it goes on."""

    def __init__(self, plan: Plan, ledger: Ledger, index: Index, pipeline: Pipeline, *, replay: bool) -> None:
        self._plan, self._ledger, self._index, self._pipeline = plan, ledger, index, pipeline
        self._replay = replay
        self._floor = None if replay else ledger.meta.get("floor")
        self._retries = ledger.retries()
        self._ids = stream_ids()
        self._replayed: set[int] = set()
        self._searched: set[bytes] = set()
        self._restamped: set[bytes] = set()  # stamps that came from an open file, and not from the index
        self._arrived: set[bytes] = set()  # of the owed files that have a rotation number
        self._unsettled: dict[bytes, tuple[Owed, float]] = {}
        self._entries: dict[bytes, tuple[Owed, Entry | None]] = {}  # of this round's jobs

    def __iter__(self) -> Iterator[Bundle | None]:
        gone = sorted(
            housekeeping.absences(self._ledger, self._plan.vanished), key=lambda pair: split_path(pair[0])
        )
        moved, failures = self._successors(gone)
        yield from self._rounds(moved)
        yield from self._noted(
            [housekeeping.marked_absent(*pair) for pair in gone if pair[0] not in failures]
        )
        yield from self._noted(list(failures.values()))
        files = chain(self._plan.rechecks, self._plan)
        while part := list(islice(files, _ROUND)):
            yield from self._rounds(part)
            self._arrived.clear()
        if self._unsettled and not self._pipeline.reading.follow:
            time.sleep(max(0.0, max(due for _, due in self._unsettled.values()) - time.monotonic()))
            yield from self._rounds([owed for owed, _ in self._unsettled.values()])

    @staticmethod
    def _noted(updates: list[Update]) -> Iterator[Bundle | None]:
        if updates:
            yield Bundle(None, updates)
            yield None

    def _rounds(self, files: list[Owed]) -> Iterator[Bundle | None]:
        while files:
            later: list[Owed] = []
            notes: list[Update] = []
            displaced: list[Owed] = []
            again: list[Owed] = []
            self._entries = {}
            self._arrived |= {_identity(owed.stamp) for owed in files if _is_numbered(owed)}
            for bundle in self._pipeline.run(self._jobs(files, later, notes)):
                for update in bundle.updates:
                    self._review(update, displaced, again)
                yield bundle
            yield None
            displaced.sort(key=lambda owed: split_path(owed.path))
            moved, failures = self._successors(
                [(owed.path, self._entries[owed.path][1]) for owed in displaced]
            )
            yield from self._noted([*notes, *failures.values()])
            self._searched.update(owed.path for owed in displaced)
            files = [*again, *moved, *(owed for owed in displaced if owed.path not in failures), *later]

    def _successors(
        self, files: Iterable[tuple[bytes, Entry | None]]
    ) -> tuple[list[Owed], dict[bytes, Update]]:
        """Where these files' contents may have gone; and, for those whose directory cannot be listed, why."""
        successors, failures = Successors(), {}
        found: dict[bytes, Owed] = {}
        for path, entry in files:
            assert entry
            stream = self._ledger.stream(entry.stream)
            try:
                for owed in successors.of(path, entry, Stamp.unpack(stream.stamp if stream else entry.stamp)):
                    found[owed.path] = min(owed, found.get(owed.path, owed), key=lambda o: o.not_before or 0)
            except OSError as error:
                failures[path] = Update(
                    path, replace(entry, state=UNREADABLE, note=reason(error), since=time.time())
                )
        return list(found.values()), failures

    def _jobs(self, files: list[Owed], later: list[Owed], notes: list[Update]) -> Iterator[Job]:
        """A file that may share a stream with an earlier one is left for the next round."""
        claimed: set[object] = set()
        ledger_is_empty = self._ledger.is_empty()
        for owed in files:
            formers = former_names(owed.path)
            own: list[object] = [owed.path, owed.stamp[-8:]]
            if owed.not_before is not None or owed.path in self._searched:  # these go strictly in order
                own.append(("family", family(owed.path)[0]))
            if claimed.isdisjoint(own) and claimed.isdisjoint(formers):
                if not (job := self._job(owed, formers, ledger_is_empty, notes)):
                    continue
                own += [stream.id for stream in job.candidates]
                if claimed.isdisjoint(own):
                    claimed.update(own)
                    self._entries[owed.path] = owed, job.entry
                    yield job
                    continue
            later.append(owed)

    def _job(
        self, owed: Owed, formers: list[bytes], ledger_is_empty: bool, notes: list[Update]
    ) -> Job | None:
        derived, path, stamp, not_before = owed
        entry = None if ledger_is_empty else self._ledger.entry(path)
        replay = self._replay and not_before is None
        if not_before is not None and (indexed := self._index.lookup(*split_path(path))):
            derived = indexed[0]
        if entry and entry.stamp == stamp and entry.state is None and not replay:
            return None  # an earlier round has seen to it
        if not_before is None and is_written_off(self._ledger, owed, self._floor):
            return None
        named = entry.stream if entry else None
        candidates = [] if ledger_is_empty else self._candidates(owed, named, formers)
        handlers = self._pipeline.reading.handlers
        handler = handler_for(handlers, path)
        for stream in candidates if handler is None else ():
            if stream.id == named or not_before == MUST_INHERIT:  # it keeps the reader of its first name
                handler = handler_for(handlers, stream.origin)
        if handler is None:
            if not_before is None:
                notes.append(Update(path, Entry(named, stamp, derived, UNHANDLED, None, time.time())))
            return None
        for stream in candidates if replay else ():
            if stream.id not in self._replayed:
                stream.redo_from = 0
        retry = {stream.id: self._retries[stream.id] for stream in candidates if stream.id in self._retries}
        quiet = max(0.0, time.time() - entry.since) if entry else 0.0
        return Job(
            path,
            derived,
            stamp,
            handler,
            next(self._ids),
            entry,
            quiet,
            candidates,
            retry,
            path in self._searched,
            not_before,
            stamp in self._restamped,
        )

    def _candidates(self, owed: Owed, named: int | None, formers: list[bytes]) -> list[Stream]:
        """The streams that a file might continue. The fewer, the more files can share a round."""
        streams = self._ledger.candidates(named, owed.stamp)
        if _is_numbered(owed) and (
            same := [s for s in streams if _identity(s.stamp) == _identity(owed.stamp)]
        ):
            # Renamed and no more. If its predecessor here was too, that needs no looking for either.
            return same + [s for s in streams if s not in same and _identity(s.stamp) not in self._arrived]
        found = {stream.id: stream for stream in streams}
        for stream in self._ledger.relatives(owed.path, formers):
            if stream.path in formers or (is_renumbered(stream.path, owed.path) and not self._stays(stream)):
                found.setdefault(stream.id, stream)
        return list(found.values())

    def _stays(self, stream: Stream) -> bool:
        indexed = self._index.lookup(*split_path(stream.path))
        return indexed is not None and _identity(indexed[1]) == _identity(stream.stamp)

    def _review(self, update: Update, displaced: list[Owed], again: list[Owed]) -> None:
        owed, before = self._entries[update.path]
        if update.displaced:
            displaced.append(owed)
        if update.other_inode:
            self._restamped.add(update.other_inode)
            again.append(owed._replace(stamp=update.other_inode))
        if update.stream:
            self._retries.pop(update.stream.id, None)
            if self._replay and owed.not_before is None:
                self._replayed.add(update.stream.id)
        if entry := update.entry:
            if entry.not_before is not None and self._index.lookup(*split_path(update.path)):
                # The index has this name after all, so it needs no looking after, and is no mere history.
                if entry.stream is None and entry.state is None:
                    entry.state = PARTIAL
                entry.not_before, entry.state = None, RECENT if entry.state == ROTATED else entry.state
            unchanged = before and before.stamp == entry.stamp and entry.state != UNREADABLE
            # A hole stays the same hole while the file grows beyond it.
            same_hole = (
                before and before.state == entry.state == HELD and update.wait is None and not update.size
            )
            entry.since = before.since if before and (unchanged or same_hole) else time.time()
            if entry == before and entry.state in REVISITED and not (update.size or update.erase):
                update.entry = update.stream = None
        if update.wait is not None:
            self._unsettled[update.path] = owed, time.monotonic() + update.wait + 0.05
