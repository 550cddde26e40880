"""Whether files hold what their entries say, by their bytes. No stamp is trusted. This runs on workers."""

from collections.abc import Iterable
from contextlib import closing
from enum import Enum
from itertools import islice

from msgspec.structs import replace

from dirscand.config.handlers import Handler
from dirscand.identity.terms import Terms
from dirscand.ledger.model import Entry, EntryState
from dirscand.readers.content import Content
from dirscand.readers.position import HANDED_OVER, Fingerprint
from dirscand.readers.records import Unreadable
from dirscand.storage.base import Opener, Truncated, as_prefix
from dirscand.storage.stamps import size_of

_PLAIN = Handler("textfile")
_SAMPLE, _TRIED = 20, 2000


class Proof(Enum):
    SAME = "it is as it was loaded"
    LONGER = "it has grown since it was loaded"
    DIFFERENT = "it has changed since it was loaded"
    GONE = "it is gone"
    UNREADABLE = "it cannot be read"


def prove(entry: Entry, terms: Terms, opener: Opener) -> Proof:
    """For an entry that has content."""
    position = entry.position.source or entry.position
    try:
        if entry.position == HANDED_OVER or position.by_count:  # no checksum of its bytes is known
            is_same = size_of(terms.storage.stat(entry.path).stamp) == size_of(entry.stamp)
            return Proof.SAME if is_same else Proof.DIFFERENT
        with closing(opener.open(entry.path)) as file:
            content = Content(file.read, file.size, terms.handler_for(entry.path, entry) or _PLAIN)
            fingerprint, rest = Fingerprint(), b""
            for block in content.intact_blocks():
                fingerprint.add(block[: (wanted := position.offset - fingerprint.offset)])
                if len(rest := rest + block[wanted:]) > position.tail:
                    break
    except (FileNotFoundError, NotADirectoryError):
        return Proof.GONE
    except Truncated:
        return Proof.DIFFERENT
    except (OSError, Unreadable):
        return Proof.UNREADABLE
    if not fingerprint.agrees_with(position, rest[: position.tail]):
        return Proof.DIFFERENT
    return Proof.LONGER if len(rest) > position.tail else Proof.SAME


def prove_all(entries: list[Entry], terms: Terms) -> list[Proof]:
    with closing(terms.storage.opener()) as opener:
        return [prove(entry, terms, opener) for entry in entries]


def are_nested(one: bytes, other: bytes) -> bool:
    return as_prefix(one).startswith(as_prefix(other)) or as_prefix(other).startswith(as_prefix(one))


def at_root(entries: Iterable[Entry], old: bytes, new: bytes) -> Iterable[Entry]:
    """The present entries with content, at the paths that they would have if their root had moved."""
    present = (e for e in entries if e.has_content and e.state is not EntryState.DEPARTED and not e.copy_of)
    if are_nested(old, new):
        return (entry for entry in present if entry.path.startswith(as_prefix(new)))
    start = as_prefix(old)
    return (
        replace(e, path=as_prefix(new) + e.path[len(start) :]) for e in present if e.path.startswith(start)
    )


def hold_the_same(entries: Iterable[Entry], terms: Terms) -> bool:
    """Whether most of a sample of the files that exist start with their entries' content."""
    with closing(terms.storage.opener()) as opener:
        proofs = (prove(entry, terms, opener) for entry in islice(entries, _TRIED))
        found = list(islice((own for own in proofs if own not in (Proof.GONE, Proof.UNREADABLE)), _SAMPLE))
    return 2 * found.count(Proof.DIFFERENT) < len(found)
