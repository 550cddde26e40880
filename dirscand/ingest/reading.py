"""Read one file for a job: find what is new in it, and describe each step for the ledger."""

import os
import stat
from collections.abc import Generator, Iterator
from copy import copy
from itertools import compress

from msgspec.structs import replace

from dirscand.crawl.links import may_read
from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.dating.window import DAY
from dirscand.errors import reason
from dirscand.index.blocks import NANO, Stamp, pack_stat
from dirscand.ingest.births import birth
from dirscand.ingest.entries import (
    FAILED,
    HELD,
    MUST_INHERIT,
    PARTIAL,
    RECENT,
    ROTATED,
    UNREADABLE,
    VANISHED,
    Entry,
    Reject,
    Stream,
    Update,
)
from dirscand.ingest.identity import COPY_SECONDS, Identity
from dirscand.ingest.jobs import Job, Reading
from dirscand.readers.file import OpenFile
from dirscand.readers.lines import Patience, Piece
from dirscand.readers.position import START
from dirscand.readers.reader import reader_for
from dirscand.readers.records import Bad, Held, Unreadable
from dirscand.sinks.base import Run, as_json_lines

_HEADER_BYTES = 1024
_HOLE_SECONDS = 600.0  # how long NUL bytes in the middle of a file get to be filled in

Step = tuple[Update, Run | None]


class FileJob:
    def __init__(self, job: Job, reading: Reading) -> None:
        self._job, self._reading = job, reading
        self._reader = reader_for(reading.handlers[job.handler], reading.encode is as_json_lines)
        self._stamp = job.stamp
        self._stream: Stream | None = None
        self._superseded: int | None = None
        self._erase = self._delivered = False
        self._quiet = self._age = 0.0

    def steps(self) -> Iterator[Step]:
        """The last step's entry says how the file ended. Errors end up there too."""
        last: Step | None = None
        note = wait = None
        try:
            descriptor = os.open(self._job.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                pieces = self._pieces(descriptor)
                while True:
                    step = self._step(next(pieces))
                    if last:
                        yield last
                    last = step
            finally:
                os.close(descriptor)
        except StopIteration as end:
            if end.value:
                yield end.value, None
                return
            state = self._delivered_state()
        except Held as held:
            state, note, wait = HELD, str(held), self._wait() if held.settles else None
        except Unreadable as error:
            state, note = FAILED if error.lasting else UNREADABLE, str(error)
            if self._quiet < self._reading.settle and error.may_be_unfinished:
                state, wait = HELD, self._wait()
        except OSError as error:
            state, note = UNREADABLE, VANISHED if isinstance(error, FileNotFoundError) else reason(error)
        update, run = last or (self._update(), None)
        assert update.entry
        update.entry.state, update.entry.note, update.wait = state, note, wait
        update.counts = self._delivered
        if update.stream and state in (None, RECENT, ROTATED):
            update.counts |= update.stream.id == self._job.new_stream  # an empty file is scanned too
            update.stream.redo_from = None
            update.stream.finished = self._age >= RACY_SECONDS
        yield update, run

    def _wait(self) -> float:
        return min(self._reading.settle - self._quiet, self._reading.settle)

    def _delivered_state(self) -> str | None:
        if self._job.not_before is not None and self._quiet < DAY:
            return ROTATED
        return RECENT if self._age < RACY_SECONDS else None

    def _pieces(self, descriptor: int) -> Generator[Piece, None, Update | None]:
        """Returns an update only where the file is not to be read now."""
        job, reading = self._job, self._reading
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode):
            raise OSError("not a regular file")
        self._stamp = pack_stat(found)
        # The crawler vouched for the links on the way to the inode that it saw, and no other.
        vouched = self._stamp[-8:] == job.stamp[-8:] and job.not_before is None and not job.restamped
        if not vouched and not may_read(reading.root, job.path):
            raise OSError("it is behind a symlink that leaves the root")
        if not reading.tracked:
            self._stream = Stream(0, job.path, job.path, 0, None, self._stamp)
            with OpenFile(self._reader, descriptor, found.st_size, Patience()) as file:
                yield from file.read()
            return None

        if self._stamp[-8:] != job.stamp[-8:] and not job.restamped:
            return Update(job.path, None, other_inode=self._stamp)
        stamp, born = Stamp.unpack(self._stamp), birth(descriptor)
        watched = job.quiet if job.entry and job.entry.stamp == self._stamp else 0.0
        self._quiet = max(reading.clocks.quiet(found), watched)
        self._age = max(reading.clocks.age(found, stamp.ctime), watched)
        identity = Identity(job, stamp, found.st_dev, born)
        own, stream = identity.own, identity.unchanged()
        must_search = own is not None and not job.searched
        if own and must_search and stream is not own and not identity.same_inode(own):
            return Update(job.path, None, displaced=True)
        if stream and stream.redo_from is None and stream.id not in job.retry:
            self._adopt(stream, found.st_dev, born)
            return None
        if (
            job.not_before not in (None, MUST_INHERIT)
            and stamp.mtime < (job.not_before or 0) - COPY_SECONDS * NANO
        ):
            return self._not_ours()

        held_for = job.quiet if job.entry and job.entry.state == HELD else 0.0
        patience = Patience(self._quiet >= reading.settle, max(self._quiet, held_for) >= _HOLE_SECONDS)
        resume_at = own.position.offset if own else 0
        with OpenFile(self._reader, descriptor, found.st_size, patience, resume_at) as file:
            if stream := identity.live_original(file):
                return Update(job.path, Entry(stream.id, self._stamp, job.time, not_before=job.not_before))
            stream = identity.continued(file)
            if own and must_search and self._may_have_moved(own, stream is own):
                return Update(job.path, None, displaced=True)
            if not stream and (stream := identity.outrun(file)):
                stream = self._rewound(stream, file)
            if not stream and job.not_before is not None and stamp.mtime < job.not_before:
                return self._not_ours()
            if not stream:
                stream = self._new_stream(own)
                # After copytruncate, a writer that does not append leaves a hole.
                if job.entry and file.starts_with_hole:
                    file.patience = patience._replace(holes_stay=True)
            yield from self._unread(file, self._adopt(stream, found.st_dev, born))
        return None

    def _may_have_moved(self, own: Stream, continued: bool) -> bool:
        if own.position.extent and not continued:
            return True
        # A file with no more than a header looks the same after copytruncate. A follower would have seen it.
        return own.position.extent < _HEADER_BYTES and own.stamp != self._stamp and not self._reading.follow

    @staticmethod
    def _rewound(stream: Stream, file: OpenFile) -> Stream:
        """The stream as far as this shorter copy goes, which is all that is left of it on disk."""
        rewound = replace(stream, position=START)
        for piece in file.read():
            rewound.position = piece.position
        file.continues(rewound.position, sampled=True)
        return rewound

    def _not_ours(self) -> Update:
        """A rotated name that holds history from before our time. An entry of it need not be revisited."""
        job, entry = self._job, self._job.entry
        if entry is None or (entry.stamp == self._stamp and entry.state is None):
            return Update(job.path, None)
        return Update(job.path, Entry(None, self._stamp, job.time, not_before=job.not_before))

    def _new_stream(self, own: Stream | None) -> Stream:
        if own and not own.position.extent:
            return own
        if own and self._reading.replace_rewritten:
            self._superseded = own.id
        return Stream(self._job.new_stream, self._job.path, b"", 0, None, b"")

    def _adopt(self, known: Stream, device: int, born: bytes | None) -> Stream:
        path = self._job.path
        self._stream = Stream(
            known.id, known.origin, path, device, born, self._stamp, False, known.redo_from, known.position
        )
        return self._stream

    def _unread(self, file: OpenFile, stream: Stream) -> Iterator[Piece]:
        end, redo_from = stream.position, stream.redo_from
        retry = self._job.retry.get(stream.id, set())
        # Where every record was rejected, the fix may well be one that numbers them differently.
        if redo_from == 0 or (retry and retry.issuperset(range(end.count + bool(end.tail)))):
            self._erase = end.extent > 0
            stream.position, stream.redo_from = START, None
        elif redo_from is not None or retry:
            self._erase = redo_from is not None
            for parsed, first in file.read_again(end):
                for at, (item, line) in enumerate(zip(parsed.items, parsed.lines), first):
                    if at in retry and (redo_from is None or at < redo_from):
                        yield Piece(at, [item], [line], end)
                if redo_from is not None and (skip := max(0, redo_from - first)) < len(parsed.items):
                    stream.redo_from = first + len(parsed.items)
                    yield Piece(first + skip, parsed.items[skip:], parsed.lines[skip:], end)
            stream.redo_from = None
        yield from file.read(stream.position)

    def _update(self) -> Update:
        job, stream = self._job, self._stream
        named = stream.id if stream else job.entry.stream if job.entry else None
        entry = Entry(named, self._stamp, job.time, PARTIAL, not_before=job.not_before)
        update = Update(job.path, entry, copy(stream), superseded=self._superseded, erase=self._erase)
        self._superseded, self._erase = None, False
        return update

    def _step(self, piece: Piece) -> Step:
        assert self._stream
        size = abs(piece.position.extent - self._stream.position.extent)
        self._stream.position = piece.position
        self._erase |= piece.replaces
        update = self._update()
        items = self._reader.shape(piece.items)
        numbers = range(piece.first, piece.first + len(items))
        update.first, update.end, update.size = numbers.start, numbers.stop, size or 256 * len(items)
        run = Run(items, numbers, self._stream.origin, self._stream.id)
        if Bad in set(map(type, items)):
            good = [type(item) is not Bad for item in items]
            update.rejects = [
                Reject(number, line, item.reason)
                for number, line, item in zip(numbers, piece.lines, items)
                if type(item) is Bad
            ]
            run = run._replace(records=list(compress(items, good)), numbers=list(compress(numbers, good)))
        update.records = len(run.records)
        self._delivered |= bool(items)
        return update, run if run.records else None
