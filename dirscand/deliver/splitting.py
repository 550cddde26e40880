"""Split one large file of lines among the workers.

Where a range starts, the number of records before it has to be known. It is guessed from the number of
lines, which takes a tenth of the time of parsing them, and the guess is checked when the range before has
been read. Blank lines and records of several lines make it wrong, and the file is then read in one go.
"""

from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec
from msgspec.structs import replace

from dirscand.deliver.messages import ReadJob, ReadOptions, SecondLook
from dirscand.deliver.reading import Reading
from dirscand.ledger.model import Entry, EntryState
from dirscand.readers.content import BLOCK
from dirscand.readers.position import SAMPLE, Fingerprint
from dirscand.storage.base import OpenFile
from dirscand.storage.stamps import same_inode

_START = 2**17  # bytes that are parsed first, to learn the header


def goes_on_from(guess: Entry, actual: Entry) -> bool:
    one, other = (
        (p.offset, p.count, p.lines, p.checksum, p.context) for p in (guess.position, actual.position)
    )
    return msgspec.msgpack.encode(one) == msgspec.msgpack.encode(other)


def ranges_of(job: ReadJob, options: ReadOptions, size: int) -> Iterator[tuple[ReadJob, int]]:
    """Jobs of about `size` bytes, with their sizes; none if the file cannot be split."""
    entry = job.entry
    if job.retry or (entry and (entry.copy_of or entry.redo_from or entry.position.tail)):
        return
    with closing(Reading(options._replace(shape=options.shape._replace(native=False)))) as reading:
        job = replace(job, entry=entry or reading.blank(job.owed))
        start = entry.position.offset if entry and entry.redo_from is None else 0
        steps = list(reading.steps([replace(job, until=start + _START)]))
    if not steps or any(isinstance(step, SecondLook) for step in steps):
        return
    known = steps[-1][0].entry  # type: ignore[union-attr]
    if known.state is not EntryState.PARTIAL or known.position.offset <= start:
        return
    with (
        suppress(OSError),
        closing(options.terms.storage.opener()) as opener,
        closing(opener.open(job.owed.path)) as file,
    ):
        owed = replace(job.owed, stamp=known.stamp, known=True, judged=False)
        for guess in _guesses(file, known, size) if same_inode(file.stat.stamp, known.stamp) else ():
            yield replace(job, until=(end := guess.position.offset)), end - start
            job, start = ReadJob(owed, guess, is_guess=True), end
    if job.is_guess:
        yield job, size


def _guesses(file: OpenFile, entry: Entry, size: int) -> Iterator[Entry]:
    position = entry.position
    at, lines = position.offset, 0
    ends = file.read(0, min(at, SAMPLE)), file.read(max(0, at - SAMPLE), min(at, SAMPLE))
    fingerprint, due = Fingerprint(at, position.checksum, *ends), at + size
    while due + size // 4 < file.size:
        block = file.read(fingerprint.offset, BLOCK)
        if not (end := block.rfind(b"\n") + 1):
            return
        fingerprint.add(block := block[:end])
        lines += block.count(b"\n")
        if fingerprint.offset >= due:
            due = fingerprint.offset + size
            own = fingerprint.position(
                position, position.count + lines, position.lines + lines, position.context
            )
            yield replace(entry, position=own)
