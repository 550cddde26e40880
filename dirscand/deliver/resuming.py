"""Read what one open file holds beyond its entry, in steps that each leave the entry true."""

from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from dirscand.dating.window import DAY
from dirscand.deliver.messages import ReadJob, ReadOptions, SecondLook, Step
from dirscand.deliver.states import finished_state, has_grown
from dirscand.errors import reason
from dirscand.identity import compare
from dirscand.ledger.model import FINISHED, Entry, EntryState, Erasure, Reason, Update
from dirscand.ledger.worklist import Claim, Owed
from dirscand.readers.chunk import Chunk, numbered
from dirscand.readers.content import BLOCK, Content
from dirscand.readers.file import RecordFile
from dirscand.readers.lines import SettleState
from dirscand.readers.position import SAMPLE, START
from dirscand.readers.reader import Reader
from dirscand.readers.records import Held, Unreadable
from dirscand.storage.base import OpenFile, Truncated

_HOLE_SECONDS = 600.0  # how long NUL bytes in the middle of a file get to be filled in
_RECORD_SECONDS = 30.0  # how long a record of several lines waits for more, while its writer is there
_BUFFER = 4096  # C's stdio, and most other writers, flush whole multiples of this


class _NotItsContent(Exception):
    """The file does not go on from its entry, so its group has to be decided."""


def second_look(owed: Owed, stamp: bytes | None) -> SecondLook:
    """`stamp` is that of what is at the path now, if anything is."""
    return SecondLook(
        replace(owed, stamp=stamp or owed.stamp, claim=owed.claim if stamp else Claim.VANISHED, suspect=True)
    )


def failed(entry: Entry, owed: Owed, state: EntryState, error: OSError | None, now: float) -> Step:
    """For a file that was not opened."""
    stamp = entry.stamp if entry.has_content else owed.stamp
    return Update(replace(entry, stamp=stamp, state=state, note=error and reason(error), since=now)), None


class FileRead:
    def __init__(self, job: ReadJob, file: OpenFile, reader: Reader, options: ReadOptions) -> None:
        assert job.entry
        self._job, self._file, self._reader, self._options = job, file, reader, options
        self._before = self._entry = job.entry
        self._now = options.terms.clock.now()
        self._ages = options.terms.ages(file.stat, job.entry, self._now)
        self._erasures = [Erasure(stream, is_correction=True) for stream in job.entry.withdraws]
        self._had_news = False
        self._is_plain = True

    def steps(self) -> Iterator[Step | SecondLook]:
        """The last step's entry says how the file ended. Errors end up there too."""
        last: Step | None = None
        after: SecondLook | None = None
        try:
            for step in map(self._step, self._chunks()):
                if last:
                    yield last
                last = step
            if not self._job.until:
                self._finish()
        except (_NotItsContent, Truncated):
            yield from [last] if last else []
            yield second_look(
                replace(self._job.owed, known=self._job.owed.known or bool(last)), self._file.stat.stamp
            )
            return
        except Held as held:
            after = self._hold(str(held), waits=held.settles)
        except Unreadable as error:
            if error.may_be_unfinished and self._ages.quiet < self._options.terms.settle:
                after = self._hold(str(error), waits=True)
            else:
                # No index would tell us that a half-written file outside the root has been finished.
                lasts = error.lasting and (self._job.owed.in_index or not error.may_be_unfinished)
                self._stop(EntryState.FAILED if lasts else EntryState.UNREADABLE, str(error))
        except OSError as error:
            self._stop(EntryState.UNREADABLE, reason(error))
        update, chunk = last or (Update(self._entry), None)
        # An empty file counts too, the first time.
        is_news = (self._had_news and not self._job.until) or (
            self._entry.state in FINISHED and self._before.state is EntryState.PARTIAL and not self._file.size
        )
        erasures = (*update.erasures, *self._erasures)
        if last or erasures or is_news or self._entry != self._before:
            entry = replace(self._entry, withdraws=())
            yield replace(update, entry=entry, completes=is_news, erasures=erasures), chunk
        yield from [after] if after else []

    def _hold(self, note: str, *, waits: bool) -> SecondLook | None:
        # A hole stays the same hole while the file grows beyond it.
        before = self._before
        same_hole = not waits and before.note == note and before.position == self._entry.position
        self._stop(EntryState.HELD, note, before.since if same_hole else self._ages.since)
        owed = replace(self._job.owed, stamp=self._file.stat.stamp, known=True, suspect=False)
        return SecondLook(owed, max(0.01, self._options.terms.settle - self._ages.quiet)) if waits else None

    def _stop(self, state: EntryState, note: str, since: float | None = None) -> None:
        stamp = self._file.stat.stamp
        watched = stamp if stamp != self._entry.stamp else None
        self._entry = replace(self._entry, state=state, note=note, since=since or self._now, watched=watched)

    def _finish(self) -> None:
        entry, position = self._entry, self._entry.position
        if entry.stale_rows:  # the readers' options may number the records otherwise than before
            self._erasures.append(Erasure(entry.stream, position.records))
        at_line_end = bool(position.lines) and not (position.tail or position.by_count)
        at_line_end |= (
            bool(position.tail) and self._is_plain and self._file.read(position.extent - 1, 1) == b"\n"
        )
        entry = replace(entry, redo_from=None, stale_rows=0, ended_at_line_end=at_line_end)
        self._entry = finished_state(entry, self._ages)

    def _settle_state(self) -> SettleState:
        if not self._options.tracked:
            return SettleState()
        quiet, before = self._ages.quiet, self._before
        held_for = self._now - before.since if before.state is EntryState.HELD else 0.0
        settled = quiet >= self._options.terms.settle
        return SettleState(settled, max(quiet, held_for) >= _HOLE_SECONDS, self._sign_of_writer)

    def _sign_of_writer(self, has_line_end: bool) -> str | None:
        """Why a last record may be half of one, although the file has been quiet for `settle`."""
        entry = self._before
        if has_line_end:  # a logger writes a whole stack trace at once, and then keeps its file open
            is_due = self._ages.quiet >= _RECORD_SECONDS or not self._is_plain
            return "the file is open for writing" if not is_due and self._file.has_writer() else None
        if entry.copy_of:
            return "this is a copy that was cut off there"
        if self._ages.quiet >= DAY or not self._is_plain:
            return None
        if self._file.has_writer():
            return "the file is open for writing"
        if entry.origin or entry.state is EntryState.DEPARTED:  # it was rotated
            return None
        if self._file.size % _BUFFER == 0:
            return "the file's size is that of a writer's full buffers"
        return "the file's earlier lines were all ended" if entry.ended_at_line_end else None

    def _chunks(self) -> Iterator[Chunk]:
        before, stat, terms = self._before, self._file.stat, self._options.terms
        stamp, generation = stat.stamp, stat.inode_generation
        if before.state is EntryState.UNINDEXED and stamp == before.stamp and before.sampled_since is None:
            return
        first_read = SAMPLE if before.position.offset > BLOCK else BLOCK
        content = Content(self._file.read, self._file.size, self._reader.handler, first_read)
        self._is_plain = content.plain
        with closing(RecordFile(self._reader, content, self._settle_state())) as file:
            if self._job.until and not (content.plain and file.has_lines(before.position)):
                return
            is_due = before.redo_from is not None or bool(self._job.retry)
            is_unchanged = not is_due and compare.has_nothing_new(file, self._file.stat, before)
            sampled_since = None
            if before.has_content and not is_unchanged:
                reborn = (
                    None not in (generation, before.inode_generation)
                    and generation != before.inode_generation
                )
                found = not reborn and compare.continues(
                    file, self._file.stat, before, terms.thoroughness, self._now
                )
                if not (found and found.continues):
                    raise _NotItsContent
                sampled_since = found.sampled_since
            elif before.reason in (Reason.REWRITTEN, Reason.NEXT_GENERATION) and content.head.startswith(
                b"\0"
            ):
                # After copytruncate, a writer that does not append leaves a hole.
                file.settle = file.settle._replace(holes_stay=True)
            self._entry = replace(
                before,
                stamp=stamp,
                state=EntryState.PARTIAL,
                time=self._job.owed.time,
                device=stat.device,
                inode_generation=generation,
                target=stat.target,
                since=self._ages.since,
                watched=None,
                sampled_since=sampled_since,
                grown=has_grown(before, stamp, content.plain),
                indexed=bool(self._job.owed.in_index),
            )
            if before.copy_of:
                yield from self._from_a_copy(file)
            elif not is_unchanged:
                yield from self._unread(file)

    def _unread(self, file: RecordFile) -> Iterator[Chunk]:
        end, redo_from, retry = self._entry.position, self._entry.redo_from, self._job.retry
        delivered = end.records
        # Where every record was rejected, the fix may well be one that numbers them differently.
        if redo_from == 0 or (retry and retry.issuperset(range(delivered))):
            stale_rows = max(delivered, self._entry.stale_rows)
            self._entry = replace(self._entry, position=START, redo_from=None, stale_rows=stale_rows)
            if end.tail:  # it was released once
                file.settle = SettleState() if file.ends_at(end) else file.settle
        elif redo_from is not None or retry:
            for chunk in file.read_again(end):
                for at, number in enumerate(chunk.numbers):
                    if number in retry and (redo_from is None or number < redo_from):
                        yield numbered(
                            number, chunk.records[at : at + 1], [chunk.lines[at]], end, chunk.reader
                        )
                yield from self._redone(chunk)
            self._entry = replace(self._entry, redo_from=None)
        yield from file.read(self._entry.position, self._job.until or None)

    def _redone(self, chunk: Chunk) -> Iterator[Chunk]:
        """What is owed again of a chunk that was read before. Each record takes its own old row's place."""
        redo_from = self._entry.redo_from
        if redo_from is not None and chunk.records and chunk.numbers[-1] >= redo_from:
            skip, end = max(0, redo_from - chunk.numbers[0]), chunk.numbers[-1] + 1
            self._entry = replace(self._entry, redo_from=end)
            self._erasures.append(Erasure(self._entry.stream, chunk.numbers[skip], end))
            yield numbered(
                chunk.numbers[skip],
                chunk.records[skip:],
                chunk.lines[skip:],
                self._entry.position,
                chunk.reader,
            )

    def _from_a_copy(self, file: RecordFile) -> Iterator[Chunk]:
        """The stream's own file is gone, and its records are owed again.

        The rows beyond the copy's end stay.
        """
        try:
            for chunk in file.read(START) if self._entry.redo_from is not None else ():
                yield from self._redone(chunk)
        except Held:
            return

    def _step(self, chunk: Chunk) -> Step:
        before, count = self._entry, len(chunk.records)
        first = chunk.numbers[0] if count else 0
        if chunk.replaces:
            self._erasures.append(Erasure(before.stream, first))
        elif count and first < before.stale_rows:
            self._erasures.append(Erasure(before.stream, first, first + count))
        founding = before.founding or (count > 0 and self._options.terms.history_until is None)
        self._entry = replace(before, position=chunk.position, founding=founding, withdraws=())
        self._had_news |= bool(count)
        size = abs(chunk.position.extent - before.position.extent) or 256 * count
        chunk.reader = chunk.reader or self._reader
        erasures, self._erasures = tuple(self._erasures), []
        update = Update(self._entry, count, size, first, first + count, False, (), erasures)
        return update, chunk if chunk.records else None
