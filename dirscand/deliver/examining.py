"""Find which files are ready to be handed over whole. They are statted, and never opened."""

import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from dirscand.deliver.companions import Companions
from dirscand.deliver.messages import Parcel, ReadJob, SecondLook
from dirscand.deliver.resuming import failed, second_look
from dirscand.deliver.target import Handing
from dirscand.identity.terms import Terms
from dirscand.ledger.model import Entry, EntryState, Reason, Update, stream_ids
from dirscand.readers.position import HANDED_OVER, START
from dirscand.storage.stamps import same_inode, same_size_and_mtime

_PASSED_OVER = "it has changed since it was handed over, which it is only once"
_LONGEST_WAIT = 60.0  # of a single run, for a file that has companions; a live archive never settles


def examine_files(jobs: Iterable[ReadJob], terms: Terms, handing: Handing) -> Iterator[Parcel]:
    """One parcel for each file, and only when it is asked for: the program before it may run for hours.

    An update that has a record stands for a file to hand over. Its companions are the payload.
    """
    ids, companions = stream_ids(), Companions(handing.companions, terms)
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
        is_same = same_inode(before.stamp, stat.stamp) if terms.storage.can.versions else is_same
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
        if before.has_content and is_same and before.redo_from is None:
            entry = replace(entry, note=before.note if before.note == _PASSED_OVER else None)
            yield Parcel(None, [Update(entry)] * (entry != before), [])
            continue
        is_rewrite = before.reason is Reason.REWRITTEN and before.state is EntryState.PARTIAL
        if handing.once and before.redo_from is None and (before.has_content or is_rewrite):
            yield Parcel(None, [Update(replace(entry, note=_PASSED_OVER), is_passed_over=True)], [])
            continue
        ages, beside = terms.ages(stat, known, now), companions.of(owed.path, now)
        wait = terms.settle - min(ages.quiet, beside.quiet)
        if wait <= 0 and not beside.missing:
            yield Parcel(beside.paths, [Update(entry, records=1, completes=True)], [])
            continue
        note = (
            f"its companion {beside.missing} is missing"
            if beside.missing
            else "it may still be being written"
        )
        # While a companion is being written, the file has not been waiting in vain.
        since = math.floor(now / 60) * 60.0 if beside.quiet < terms.settle <= ages.quiet else ages.since
        held = replace(
            entry,
            state=EntryState.HELD,
            position=START,
            note=note,
            since=since,
            reason=Reason.UNKNOWN_CONTENT,
        )
        waits = not beside.missing and (not handing.companions or wait <= _LONGEST_WAIT)
        again = SecondLook(replace(owed, stamp=stat.stamp, known=True), wait)
        yield Parcel(None, [Update(held)] * (held != before), [again] * waits)
