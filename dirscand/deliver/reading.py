"""Read files that are new, or that go on from their entries. This runs on workers."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.deliver.messages import Parcel, ReadJob, ReadOptions, SecondLook
from dirscand.deliver.resuming import FileRead, Step, failed, second_look, shaped
from dirscand.ledger.model import Entry, EntryState, Update, stream_ids
from dirscand.ledger.worklist import Owed
from dirscand.readers.batch import Batch
from dirscand.readers.position import SAMPLE
from dirscand.readers.reader import Reader, reader_for
from dirscand.readers.records import Unreadable
from dirscand.sinks.base import as_json_lines
from dirscand.storage.base import OpenFile
from dirscand.storage.stamps import Stamp, same_inode

PARCEL_BYTES = 2**20  # of input; parsed, it takes several times that


def read_files(jobs: Iterable[ReadJob], options: ReadOptions) -> Iterator[Parcel]:
    with closing(_Reading(options)) as reading:
        yield from in_parcels((step for job in jobs for step in reading.steps(job)), options)


def read_files_up_to(jobs: list[ReadJob], options: ReadOptions, limit: int) -> list[Parcel] | None:
    """The task for workers. None: these files hold more than `limit`, as compressed ones may."""
    done = []
    for parcel in read_files(jobs, options):
        done.append(parcel)
        if (limit := limit - parcel.size) < 0:
            return None
    return done


def in_parcels(steps: Iterable[Step | SecondLook], options: ReadOptions) -> Iterator[Parcel]:
    batches: list[Batch] = []
    parcel = Parcel(None, [], [])
    for step in steps:
        if isinstance(step, SecondLook):
            parcel.second_looks.append(step)
            continue
        update, batch = step
        parcel.updates.append(update)
        parcel.size += update.size
        if batch:
            batches.append(batch)
        if parcel.size >= PARCEL_BYTES:
            parcel.payload = options.encode(batches)
            yield parcel
            batches, parcel = [], Parcel(None, [], [])
    if parcel.updates or parcel.second_looks:
        parcel.payload = options.encode(batches)
        yield parcel


class _Reading:
    def __init__(self, options: ReadOptions) -> None:
        self._options, self._terms = options, options.terms
        self._opener = options.terms.storage.opener()
        self._ids = stream_ids()
        self._founding = options.terms.history_until is None
        self._now = options.terms.clock.now()
        self._readers: dict[bytes, Reader] = {}  # by the end of a name
        self._longest_extension = max(
            (len(e.encode()) for h in self._terms.handlers for e in h.extension), default=1
        )

    def close(self) -> None:
        self._opener.close()

    def steps(self, job: ReadJob) -> Iterable[Step | SecondLook]:
        owed, entry, _ = job
        if not (reader := self._reader_for(owed.path, entry)):
            return [failed(entry or self._blank(owed), owed, EntryState.UNHANDLED, None, self._now)]
        try:
            file = self._opener.open(owed.path)
        except (FileNotFoundError, NotADirectoryError):
            return [second_look(owed, None)]
        except OSError as error:
            return [failed(entry or self._blank(owed), owed, EntryState.UNREADABLE, error, self._now)]
        try:
            stamp = file.stat.stamp
            if self._options.tracked and stamp != owed.stamp and self._is_another_file(owed, file):
                file.close()
                return [second_look(owed, stamp)]
            if not entry and file.size <= SAMPLE and (step := self._whole(owed, file, reader)):
                file.close()
                return [step]
        except (OSError, Unreadable):
            pass  # it is met again, and noted, on the longer way
        return self._in_steps(job._replace(entry=entry or self._blank(owed)), file, reader)

    def _in_steps(self, job: ReadJob, file: OpenFile, reader: Reader) -> Iterator[Step | SecondLook]:
        with closing(file):
            yield from FileRead(job, file, reader, self._options).steps()

    @staticmethod
    def _is_another_file(owed: Owed, file: OpenFile) -> bool:
        """Than the one that was judged. An empty file may have turned into a copy of any other."""
        was_empty = Stamp.unpack(owed.stamp).size == 0
        return not same_inode(file.stat.stamp, owed.stamp) or (was_empty and file.size > 0)

    def _blank(self, owed: Owed) -> Entry:
        stream = next(self._ids)
        return Entry(
            owed.path,
            owed.stamp,
            EntryState.PARTIAL,
            stream,
            owed.time,
            founding=self._founding,
            indexed=bool(owed.in_index),
        )

    def _reader_for(self, path: bytes, entry: Entry | None) -> Reader | None:
        ending = path[-self._longest_extension :]
        if reader := self._readers.get(ending):
            return reader
        if not (handler := self._terms.handler_for(path, entry)):
            return None
        reader = reader_for(handler, self._options.encode is as_json_lines)
        if len(self._terms.handlers) == 1 > len(handler.extension) or ending.decode("latin-1").endswith(
            handler.extension
        ):
            self._readers[ending] = reader
        return reader

    def _whole(self, owed: Owed, file: OpenFile, reader: Reader) -> Step | None:
        """A small new file in one step, which costs a third of what FileRead does."""
        if not (batch := reader.read_whole(file.read(0, file.size))):
            return None
        stamp, device, generation, target = stat = file.stat
        is_recent = self._terms.ages(stat, None, self._now).stamp < RACY_SECONDS
        state, since = (EntryState.RECENT, self._now) if is_recent else (EntryState.DELIVERED, 0.0)
        entry = Entry(
            owed.path, stamp, state, next(self._ids), owed.time, batch.position, device, generation, since, 0, True,
            self._founding, target=target,
        )  # fmt: skip
        end, rejects = len(batch.records), shaped(batch, reader, entry)
        update = Update(entry, len(batch.records), file.size, 0, end, True, rejects)
        return update, batch if batch.records else None
