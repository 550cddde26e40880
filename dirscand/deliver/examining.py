"""Find which files are ready to be handed over whole. They are statted, and never opened."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from dirscand.deliver.messages import Parcel, ReadJob, SecondLook
from dirscand.deliver.resuming import failed, second_look
from dirscand.identity.terms import Terms
from dirscand.ledger.model import Entry, EntryState, Update, stream_ids
from dirscand.readers.position import HANDED_OVER, START
from dirscand.storage.stamps import same_inode, same_size_and_mtime


def examine_files(jobs: Iterable[ReadJob], terms: Terms) -> Iterator[Parcel]:
    """One parcel for each file, and only when it is asked for: the program before it may run for hours.

    An update that has a record stands for a file to hand over.
    """
    ids = stream_ids()
    for job in jobs:
        owed, known, now = job.owed, job.entry, terms.clock.now()
        before = known or Entry(owed.path, owed.stamp, EntryState.PARTIAL, next(ids), owed.time)
        try:
            stat = terms.storage.stat(owed.path)
        except (FileNotFoundError, NotADirectoryError):
            yield Parcel(None, [], [second_look(owed, None)])
            continue
        except OSError as error:
            yield Parcel(None, [failed(before, owed, EntryState.UNREADABLE, error, now)[0]], [])
            continue
        if not same_inode(stat.stamp, owed.stamp):
            yield Parcel(None, [], [second_look(owed, stat.stamp)])
            continue
        generations = {before.inode_generation, stat.inode_generation} - {None}
        is_same = same_size_and_mtime(before.stamp, stat.stamp) and len(generations) < 2
        entry = replace(
            before,
            stamp=stat.stamp,
            state=EntryState.DELIVERED,
            time=owed.time,
            position=HANDED_OVER,
            device=stat.device,
            inode_generation=stat.inode_generation,
            since=0.0,
            note=None,
            watched=None,
            redo_from=None,
        )
        ages = terms.ages(stat, known, now)
        if before.has_content and is_same and before.redo_from is None:
            yield Parcel(None, [Update(entry)] * (entry != before), [])
        elif ages.quiet >= terms.settle:
            yield Parcel(None, [Update(entry, records=1, completes=True)], [])
        else:
            note = "it may still be being written"
            held = replace(entry, state=EntryState.HELD, position=START, note=note, since=ages.since)
            again = SecondLook(replace(owed, stamp=stat.stamp, known=True), terms.settle - ages.quiet)
            yield Parcel(None, [Update(held)] * (held != before), [again])
