"""Read files that are new, or that go on from their entries. This runs on workers."""

import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.deliver.messages import Parcel, ReadJob, ReadOptions, SecondLook, Step
from dirscand.deliver.parcels import in_parcels
from dirscand.deliver.resuming import FileRead, failed, second_look
from dirscand.identity.names import COMPRESSED_SUFFIXES
from dirscand.ledger.model import Entry, EntryState, Update, stream_ids
from dirscand.ledger.worklist import Owed
from dirscand.readers.choosing import is_marker
from dirscand.readers.chunk import Chunk
from dirscand.readers.position import SAMPLE
from dirscand.readers.reader import Reader, reader_for
from dirscand.readers.records import Unreadable
from dirscand.storage.base import FileStat, OpenFile
from dirscand.storage.stamps import NANO, ctime_of, is_unknown, same_inode, size_of

_TINY, _JOINED = 2048, 256  # so many files of up to so many bytes are parsed in one call
_is_json_lines = re.compile(rb'\{".*\}\n', re.S).fullmatch


class _Tiny(Struct, gc=False):
    job: ReadJob
    stat: FileStat
    data: bytes
    reader: Reader


def read_files(jobs: Iterable[ReadJob], options: ReadOptions) -> Generator[Parcel, None, None]:
    with closing(Reading(options)) as reading:
        yield from in_parcels(reading.steps(jobs), options)


def read_files_up_to(jobs: list[ReadJob], options: ReadOptions, limit: int) -> list[Parcel] | None:
    """The task for workers. None: these files hold more than `limit`, as compressed ones may."""
    done = []
    for parcel in read_files(jobs, options):
        done.append(parcel)
        if (limit := limit - parcel.size) < 0:
            return None
    return done


class Reading:
    def __init__(self, options: ReadOptions) -> None:
        self._options, self._terms = options, options.terms
        self._opener = options.terms.storage.opener()
        self._ids = stream_ids()
        self._founding = options.terms.history_until is None
        self._now = options.terms.clock.now()
        self._recent_from: dict[int, float] = {}  # by device
        self._readers: dict[bytes, Reader] = {}  # by extension
        handlers = self._terms.handlers
        # Else a name's last extension does not settle its reader.
        self._goes_by_extension = not any(
            h.pattern or any(e.count(".") > 1 for e in h.extension) for h in handlers
        )

    def close(self) -> None:
        self._opener.close()

    def steps(self, jobs: Iterable[ReadJob]) -> Iterator[Step | SecondLook]:
        tiny: list[_Tiny] = []
        for job in jobs:
            if type(found := self._open(job, joins=True)) is _Tiny:
                if tiny and (len(tiny) == _JOINED or found.reader is not tiny[0].reader):
                    yield from self._joined(tiny)
                    tiny = []
                tiny.append(found)
            else:
                yield from self._joined(tiny) if tiny else ()
                yield from found  # type: ignore[misc]
                tiny = []
        yield from self._joined(tiny) if tiny else ()

    def _joined(self, tiny: list[_Tiny]) -> Iterable[Step | SecondLook]:
        if chunks := tiny[0].reader.read_joined([own.data for own in tiny]):
            return [self._whole(own.job.owed, own.stat, chunk) for own, chunk in zip(tiny, chunks)]
        return (step for own in tiny for step in self._open(own.job, joins=False))  # type: ignore[union-attr]

    def _open(self, job: ReadJob, *, joins: bool) -> Iterable[Step | SecondLook] | _Tiny:
        owed, entry = job.owed, job.entry
        if not (reader := self._reader_for(owed.path, entry)):
            state = EntryState.MARKER if is_marker(owed.path) else EntryState.UNHANDLED
            return [failed(entry or self.blank(owed), owed, state, None, self._now)]
        try:
            file = self._opener.open(owed.path)
        except (FileNotFoundError, NotADirectoryError):
            return [second_look(owed, None)]
        except OSError as error:
            return [failed(entry or self.blank(owed), owed, EntryState.UNREADABLE, error, self._now)]
        try:
            stamp = file.stat.stamp
            if self._options.tracked and stamp != owed.stamp and self._is_another_file(owed, file):
                file.close()
                return [second_look(owed, stamp)]
            if not entry and file.size <= SAMPLE:
                data = file.read(0, file.size)
                if joins and reader.joins_files and len(data) <= _TINY and _is_json_lines(data):
                    file.close()
                    return _Tiny(job, file.stat, data, reader)
                if chunk := reader.read_whole(data):
                    file.close()
                    return [self._whole(owed, file.stat, chunk)]
        except (OSError, Unreadable):
            pass  # it is met again, and noted, on the longer way
        return self._in_steps(replace(job, entry=entry or self.blank(owed)), file, reader)

    def _in_steps(self, job: ReadJob, file: OpenFile, reader: Reader) -> Iterator[Step | SecondLook]:
        with closing(file):
            yield from FileRead(job, file, reader, self._options).steps()

    @staticmethod
    def _is_another_file(owed: Owed, file: OpenFile) -> bool:
        """Than the one that was judged. One that showed no content may have become a copy."""
        if owed.judged or not same_inode(file.stat.stamp, owed.stamp):
            return True
        return not is_unknown(owed.stamp) and (
            not size_of(owed.stamp) or owed.path.endswith(COMPRESSED_SUFFIXES)
        )

    def blank(self, owed: Owed) -> Entry:
        stream = next(self._ids)
        return Entry(
            owed.path,
            owed.stamp,
            EntryState.PARTIAL,
            stream,
            owed.time,
            indexed=bool(owed.in_index),
        )

    def _reader_for(self, path: bytes, entry: Entry | None) -> Reader | None:
        extension = path[path.rfind(b".") :]
        if (reader := self._readers.get(extension)) and not is_marker(path):
            return reader
        if not (handler := self._terms.handler_for(path, entry)):
            return None
        reader = reader_for(handler, self._options.parsing)
        takes_all = len(self._terms.handlers) == 1 and not handler.extension
        if self._goes_by_extension and (takes_all or os.fsdecode(extension) in handler.extension):
            self._readers[extension] = reader
        return reader

    def _whole(self, owed: Owed, stat: FileStat, chunk: Chunk) -> Step:
        """A small new file in one step, which costs a third of what FileRead does."""
        if stat.device not in self._recent_from:
            their_now = self._terms.storage_time(stat.device, self._now)
            self._recent_from[stat.device] = (their_now - RACY_SECONDS) * NANO
        is_recent = ctime_of(stat.stamp) > self._recent_from[stat.device]
        state, since = (EntryState.RECENT, self._now) if is_recent else (EntryState.DELIVERED, 0.0)
        count = len(chunk.numbers)
        entry = Entry(
            owed.path, stat.stamp, state, next(self._ids), owed.time, chunk.position, stat.device,
            stat.inode_generation, since, 0, True, self._founding and count > 0, target=stat.target,
        )  # fmt: skip
        return Update(entry, count, chunk.position.offset, 0, count, True), chunk if count else None
