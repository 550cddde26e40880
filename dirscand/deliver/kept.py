"""The files that a follower keeps open, so that it can read them to their end wherever they go."""

import resource
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from dirscand.dating.window import DAY
from dirscand.deliver.messages import Parcel, ReadJob, ReadOptions, SecondLook, Step
from dirscand.deliver.parcels import in_parcels
from dirscand.deliver.resting import Parked
from dirscand.deliver.resuming import FileRead
from dirscand.identity.names import live_names
from dirscand.identity.terms import Terms
from dirscand.index.queries import Index
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState, Reason, Update
from dirscand.ledger.worklist import Owed
from dirscand.readers.reader import reader_for
from dirscand.storage.base import FileStat, OpenFile, split_path
from dirscand.storage.stamps import NANO, inode_of, same_inode

MAX_KEPT = 250  # one message between processes carries no more
_LOOKED_UP = 5000  # of the files that were written last, for those that are logs
_YOUNG = 3600.0  # a file that has not been seen to grow may yet, if it was written this recently


@dataclass
class _Kept:
    file: OpenFile
    grown: bool
    read_up_to: bytes  # its stamp at the last read
    changed_at: float
    # Once the file has left its path: the inode by which the ledger has its stream, which may be its copy's.
    stream_on: int | None = None


class KeptFiles:
    def __init__(self, ledger: Ledger, terms: Terms) -> None:
        self._ledger, self._terms = ledger, terms
        self._most = min(MAX_KEPT, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self._kept: dict[int, _Kept] = {}  # by stream, the one that changed longest ago first

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].file.close()

    def __contains__(self, stream: object) -> bool:
        return stream in self._kept

    def holds_deleted(self) -> bool:
        return any(kept.file.is_deleted() for kept in self._kept.values())

    def park(self) -> tuple[list[Parked], list[int]]:
        """Give up the files, as descriptors that are still open."""
        kept, self._kept = self._kept, {}
        parked = [
            Parked(
                stream,
                own.file.size,
                own.file.stat.target,
                own.grown,
                own.read_up_to,
                own.changed_at,
                own.stream_on,
            )
            for stream, own in kept.items()
        ]
        return parked, [own.file.detach() for own in kept.values()]

    def take_over(self, parked: list[Parked], descriptors: list[int]) -> None:
        for own, descriptor in zip(parked, descriptors):
            with suppress(OSError):
                file = self._terms.storage.attach(descriptor, own.target)
                self._kept[own.stream] = _Kept(file, own.grown, own.read_up_to, own.changed_at, own.stream_on)

    def keep(self, entries: list[Entry]) -> None:
        now = self._terms.clock.now()
        for entry in entries if self._kept else ():
            if (kept := self._kept.get(entry.stream)) and not entry.copy_of:
                is_there = entry.state is not EntryState.DEPARTED and same_inode(
                    kept.file.stat.stamp, entry.stamp
                )
                kept.stream_on = None if is_there else inode_of(entry.stamp)
        with closing(self._terms.storage.opener()) as opener:
            for entry in [entry for entry in entries if self._may_grow(entry, now)][-self._most :]:
                kept = self._kept.pop(entry.stream, None)
                if kept and not same_inode(kept.file.stat.stamp, entry.stamp):
                    # Its copy holds the stream now. But a deleted log's writer may not have reopened it yet.
                    if kept.file.is_deleted():
                        self._kept[entry.stream] = kept
                        continue
                    kept.file.close()
                    kept = None
                with suppress(OSError):
                    file = kept.file if kept else opener.open(entry.path)
                    if same_inode(file.stat.stamp, entry.stamp):
                        self._kept[entry.stream] = _Kept(file, entry.grown, entry.stamp, now)
                    else:
                        file.close()
        for stream in sorted(self._kept, key=lambda stream: self._kept[stream].grown)[: -self._most]:
            self._kept.pop(stream).file.close()

    def keep_live_logs(self, index: Index) -> None:
        """At the start: those that an earlier run has read, and that have not changed since."""
        paths = index.written_since(int((self._terms.clock.now() - DAY) * NANO), _LOOKED_UP)
        entries = filter(None, map(self._ledger.entry, paths))
        self.keep([entry for entry in entries if entry.stream not in self._kept])

    def _may_grow(self, entry: Entry, now: float) -> bool:
        if entry.copy_of or entry.position.by_count or entry.state >= EntryState.FAILED:
            return False
        if not entry.has_content and live_names(split_path(entry.path)[1]):
            return False  # an empty app.log.1 is about to become a copy
        quiet = self._terms.ages(FileStat(entry.stamp, entry.device, None), None, now).quiet
        return quiet < (DAY if entry.grown else _YOUNG)

    def review(self, updates: list[Update]) -> list[Update]:
        """Keep the files that these are about. A stream whose file is still whole in our hands has no gap."""
        reviewed = [replace(u, gap=False) if u.gap and self._is_whole(u.entry) else u for u in updates]
        self.keep([update.entry for update in updates if not update.forget])
        return reviewed

    def _is_whole(self, entry: Entry) -> bool:
        kept = self._kept.get(entry.stream)
        return bool(
            kept and not self._is_at(entry.path, kept.file) and kept.file.size >= entry.position.extent
        )

    def _is_at(self, path: bytes, file: OpenFile) -> bool:
        try:
            return same_inode(self._terms.storage.stat(path).stamp, file.stat.stamp)
        except OSError:
            return False

    def drain(self, options: ReadOptions) -> Iterator[Parcel]:
        """What has been written to files that are no longer where the ledger has them."""
        return in_parcels(self._steps(options), options)

    def _steps(self, options: ReadOptions) -> Iterator[Step | SecondLook]:
        now = self._terms.clock.now()
        for stream, kept in list(self._kept.items()):
            try:
                kept.file.refresh()
                quiet = now - kept.changed_at
                if kept.file.stat.stamp != kept.read_up_to:
                    kept.read_up_to, kept.changed_at = kept.file.stat.stamp, now
                    yield from self._read(stream, kept, options)
                    continue
                is_over = quiet > self._terms.settle and kept.file.is_deleted() and not kept.file.has_writer()
                if is_over:  # a last line without a line end can be released only now
                    yield from self._read(
                        stream, kept, options._replace(terms=options.terms._replace(settle=0))
                    )
            except OSError:
                is_over = True
            if is_over or quiet > DAY:
                self._kept.pop(stream).file.close()

    def note_strays(self) -> None:
        """Of the files that only we still know, those that have a writer. See `Ledger.give_up_strays`."""
        strays = []
        for stream, kept in self._kept.items():
            with suppress(OSError):
                if kept.stream_on is not None and kept.file.has_writer():
                    strays.append((stream, kept.stream_on))
        self._ledger.note_strays(strays)

    def _read(self, stream: int, kept: _Kept, options: ReadOptions) -> Iterator[Step]:
        file, inode = kept.file, inode_of(kept.file.stat.stamp)
        entry = self._ledger.entry_on(inode, stream) or self._ledger.entry_on(kept.stream_on or inode, stream)
        if not entry or entry.reason is Reason.WITHDRAWN or file.size <= entry.position.extent:
            return
        handler = self._terms.handler_for(entry.path, entry)
        if not handler or (entry.state is not EntryState.DEPARTED and self._is_at(entry.path, file)):
            return
        demotion: list[Step] = []
        if inode_of(entry.stamp) != inode:
            demotion, entry = self._outgrown(entry, file)
        owed = Owed(entry.time, entry.path, file.stat.stamp, known=True, in_index=entry.indexed)
        reader = reader_for(handler, options.parsing)
        moved = replace(entry, state=EntryState.DEPARTED)
        for step in FileRead(ReadJob(owed, moved), file, reader, options).steps():
            if not isinstance(step, SecondLook):
                # Only the position moves. Where the file went is for its group to decide.
                update, chunk = step
                if demotion and update.entry.position == entry.position:
                    continue
                yield from demotion
                demotion, kept.stream_on = [], kept.stream_on and inode
                place = {
                    "state": entry.state,
                    "since": entry.since,
                    "note": entry.note,
                    "target": entry.target,
                }
                yield replace(update, entry=replace(update.entry, **place)), chunk

    def _outgrown(self, entry: Entry, file: OpenFile) -> tuple[list[Step], Entry]:
        """logrotate has made app.log.1.gz, and its writer has gone on in the deleted app.log.1.

        The stream goes back to the deleted file, and app.log.1.gz is a shorter copy of it from now on.
        """
        copy = replace(entry, copy_of=entry.first_path, origin=entry.first_path, reason=Reason.SHORTER_COPY)
        stream = replace(
            entry,
            path=entry.first_path,
            origin=None,
            stamp=file.stat.stamp,
            device=file.stat.device,
            inode_generation=file.stat.inode_generation,
            state=EntryState.DEPARTED,
            since=self._terms.clock.now(),
        )
        is_gone = entry.state is EntryState.DEPARTED
        return [(Update(entry, forget=True) if is_gone else Update(copy), None)], stream
