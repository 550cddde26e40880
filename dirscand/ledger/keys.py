"""Short numbers by which entries are found other than by path. They are stored, so they are fixed.

Unrelated things may share a key. That costs a look, as whoever asks checks what comes back.
"""

import re
from itertools import chain
from operator import attrgetter
from zlib import crc32

from dirscand.identity.names import COMPRESSED_SUFFIXES, bare_live_names, uncompressed
from dirscand.ledger.model import Entry, EntryState, Reason
from dirscand.storage.base import split_path
from dirscand.storage.stamps import NANO, Stamp, inode_of, inodes

_HALF = 2**31  # SQLite keeps a signed 32-bit number in four bytes
_traits = attrgetter("target", "copy_of", "reason", "state")
_USUAL = {(None, None, Reason.UNKNOWN_CONTENT, state) for state in (EntryState.DELIVERED, EntryState.RECENT)}
_has_compressed = re.compile(b"(?:%s)/" % b"|".join(map(re.escape, COMPRESSED_SUFFIXES))).search


def by_inode(inode: int) -> int:
    return inode % (2 * _HALF) - _HALF


def by_name(name: bytes) -> int:
    """A file of this name in any folder."""
    return crc32(name) - _HALF


def by_former_path(path: bytes) -> int:
    """Content that was at this path, is a compressed form of it, or was one of its rotations."""
    return crc32(path, 1) - _HALF


def by_former_name(name: bytes) -> int:
    return crc32(name, 2) - _HALF


def by_mtime(mtime: int) -> int:
    return crc32(b"%d" % (mtime // 10**6), 3) - _HALF


def by_name_and_mtime(name: bytes, mtime: int) -> int:
    """In whole seconds, which is all that some compressors keep."""
    return crc32(b"%d/%s" % (mtime // NANO, name), 4) - _HALF


def by_copied_stream(stream: int) -> int:
    return crc32(b"%d" % stream, 5) - _HALF


def by_awaited_log(name: bytes) -> int:
    """An unselected file that was passed over, and would be a rotation if there were a log of this name."""
    return crc32(name, 6) - _HALF


def _of_any(names: list[bytes], entries: list[Entry]) -> list[int]:
    """`by_inode` and `by_name`, written out: a first run makes millions."""
    numbers = inodes(b"".join([entry.stamp for entry in entries]))
    return [inode % (2 * _HALF) - _HALF for inode in numbers] + [own - _HALF for own in map(crc32, names)]


def _of_unusual(name: bytes, entry: Entry) -> list[int]:
    keys = []
    if name.lower().endswith(COMPRESSED_SUFFIXES):
        keys.append(by_former_path(uncompressed(entry.path)))
    if entry.target:
        keys.append(by_former_path(entry.target))
    if entry.copy_of:
        keys.append(by_copied_stream(entry.stream))
    if entry.reason is Reason.UNRELATED:
        keys += map(by_awaited_log, bare_live_names(name))
    if entry.state is EntryState.DEPARTED:
        keys += [*of_family(entry), *of_moved(entry)]
    return keys


def of_all(entries: list[Entry]) -> list[int]:
    """Paths are hashed as the entries have them; the ledger's are relative to the root."""
    names = [entry.path.rpartition(b"/")[2] for entry in entries]
    keys = _of_any(names, entries)
    if set(map(_traits, entries)) - _USUAL or _has_compressed(b"/".join([*names, b""]).lower()):
        keys += chain.from_iterable(map(_of_unusual, names, entries))
    return keys


def of_entry(entry: Entry) -> list[int]:
    name = entry.path.rpartition(b"/")[2]
    return [by_inode(inode_of(entry.stamp)), by_name(name), *_of_unusual(name, entry)]


def of_family(entry: Entry) -> set[int]:
    """What leads from a rotation to content that may have left `entry`'s path."""
    prefix, name = split_path(entry.path) if b"/" in entry.path else (b"", entry.path)
    paths = [entry.path, *(prefix + live for live in bare_live_names(name)), entry.origin, entry.target]
    return {by_former_path(path) for path in paths if path}


def of_moved(entry: Entry) -> list[int]:
    """What leads from anywhere to content that has left `entry`'s path."""
    name, mtime = uncompressed(entry.path.rpartition(b"/")[2]), Stamp.unpack(entry.stamp).mtime
    return [by_former_name(name), by_mtime(mtime), by_name_and_mtime(name, mtime)]
