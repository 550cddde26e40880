"""The state in which a read leaves an entry."""

from msgspec.structs import replace

from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.identity.terms import Ages
from dirscand.ledger.model import Entry, EntryState
from dirscand.storage.stamps import Stamp


def finished_state(entry: Entry, ages: Ages) -> Entry:
    """All that the file held is delivered. What is left to say is why it may need another look."""
    if ages.stamp < RACY_SECONDS:
        state = EntryState.RECENT
    elif not entry.indexed:
        state = EntryState.UNINDEXED
    elif entry.sampled_since is not None:
        state = EntryState.SAMPLED
    else:
        return replace(entry, state=EntryState.DELIVERED, since=0.0, note=None)
    return replace(entry, state=state, since=ages.since, note=None)


def has_grown(entry: Entry, stamp: bytes, comparable: bool) -> bool:
    """For a file that continues the entry. Sizes are `comparable` unless it was compressed or unpacked."""
    longer = comparable and Stamp.unpack(stamp).size > Stamp.unpack(entry.stamp).size
    return entry.grown or (longer and entry.position.count > 0)
