"""What a destination's manifest has to say, from the ledger and from a batch's updates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState, Reason, Update
from dirscand.sinks.manifest import FileFacts

_AT_ONCE = 20_000


def _is_listed(entry: Entry) -> bool:
    """A stream is listed under its own file, and not under copies."""
    return (
        entry.reason is Reason.WITHDRAWN
        if entry.copy_of
        else bool(entry.position.offset or entry.has_content)
    )


def has_moved(update: Update) -> bool:
    entry = update.entry
    return (
        not update.forget and bool(entry.origin or entry.state is EntryState.DEPARTED) and _is_listed(entry)
    )


def entries_of(updates: Sequence[Update]) -> dict[int, Entry]:
    """By stream, as the batch leaves them."""
    return {u.entry.stream: u.entry for u in updates if not u.forget and _is_listed(u.entry)}


def facts_after(
    ledger: Ledger, updates: Sequence[Update], entries: dict[int, Entry], now: float
) -> list[FileFacts]:
    root = ledger.meta.root or b""
    files = [
        FileFacts(entry, root, 0 if entry.copy_of else entry.position.records, now)
        for entry in entries.values()
    ]
    if not (ledger.rejects or any(update.rejects for update in updates)):
        return files
    own: dict[int, list[Update]] = defaultdict(list)
    for update in updates:
        own[update.entry.stream].append(update)
    faulty = ledger.rejects.streams_with_faults(list(entries))
    for at, (stream, entry) in enumerate(entries.items()):
        ranges = [(u.first, u.end) for u in own[stream]]
        ranges += [(e.first, e.end) for u in own[stream] for e in u.erasures if e.stream == stream]
        new = [reject for update in own[stream] for reject in update.rejects]
        left_out = ledger.rejects.left_out(stream, ranges) + sum(reject.records for reject in new)
        if left_out and not entry.copy_of:
            has_faults = stream in faulty or any(reject.is_fault for reject in new)
            files[at] = FileFacts(entry, root, entry.position.records - left_out, now, has_faults)
    return files


def all_facts(ledger: Ledger, among: Iterable[Entry], now: float) -> Iterator[list[FileFacts]]:
    """Of the streams that the destination has had."""
    entries = (entry for entry in among if _is_listed(entry) and entry.redo_from is None)
    while part := {entry.stream: entry for entry in islice(entries, _AT_ONCE)}:
        yield facts_after(ledger, (), part, now)
