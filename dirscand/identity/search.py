"""Find rotations that the index lacks: outside the root, in folders it leaves out, or just made."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from dirscand.clock import Clock
from dirscand.crawl.reconcile import RACY_SECONDS
from dirscand.crawl.rules import Rules
from dirscand.identity.names import bare_live_names
from dirscand.index.blocks import split_names
from dirscand.ledger.model import Entry
from dirscand.storage.base import Storage, as_directory, as_prefix, split_path
from dirscand.storage.stamps import NANO, DirectoryStamp, Stamp, inodes

MAX_FOLDERS = 200  # of those that the index leaves out, the nearest so many are searched
_KEPT_LISTINGS = 2000


class _Listing(NamedTuple):
    stamp: bytes | None  # None if an equal stamp would not prove an equal listing
    rotations: dict[bytes, list[bytes]]  # by live name
    by_inode: dict[int, bytes]
    folders: list[bytes]


_NOTHING = _Listing(None, {}, {}, [])


class Search:
    """Lists a folder at most once a round, and in later rounds only if it has changed."""

    def __init__(self, storage: Storage, rules: Rules, rotated_to: list[bytes], clock: Clock) -> None:
        self._storage, self._rules, self._clock = storage, rules, clock
        self._rotated_to = list(map(as_prefix, rotated_to))
        self._listings: dict[bytes, _Listing] = {}
        self._current: set[bytes] = set()
        self._left_out: dict[bytes, list[bytes]] = {}

    @property
    def reaches_beyond_the_index(self) -> bool:
        return bool(self._rotated_to) or self._rules.leaves_out_directories

    def start_round(self) -> None:
        self._current, self._left_out = set(), {}

    def successors(self, entry: Entry) -> set[bytes]:
        """Where the entry's content may have gone, and the generations that came after it. Raises OSError."""
        inode, found = Stamp.unpack(entry.stamp).inode, set[bytes]()
        for path in dict.fromkeys(filter(None, (entry.path, entry.origin, entry.target))):
            prefix, name = split_path(path)
            names = [name, *bare_live_names(name)] if path == entry.path and entry.origin else [name]
            names += [split_path(entry.path)[1]] * (path == entry.target)  # app.log leads to app-20270102.log
            for folder in (prefix, *self._beyond_the_index(split_path(entry.path)[0])):
                listing = self._listing(folder, must_succeed=folder == prefix)
                found.update(folder + other for live in names for other in listing.rotations.get(live, ()))
                if self._storage.can.renames and inode in listing.by_inode:
                    found.add(folder + listing.by_inode[inode])
        return found

    def rotations_beyond_the_index(self, path: bytes, target: bytes | None) -> set[bytes]:
        """For a log that has no content in the ledger yet."""
        prefix, name = split_path(path)
        places = [(folder, name) for folder in self._beyond_the_index(prefix)]
        places += [split_path(target)] if target else []
        return {
            folder + other
            for folder, live in places
            for other in self._listing(folder, must_succeed=False).rotations.get(live, ())
        }

    def is_rotated_to(self, path: bytes) -> bool:
        return path.startswith(tuple(self._rotated_to))

    def _beyond_the_index(self, prefix: bytes) -> list[bytes]:
        if prefix not in self._left_out:
            pending, found = deque([*self._rotated_to, *self._left_out_near(prefix)]), list[bytes]()
            while pending and len(found) < MAX_FOLDERS:
                found.append(folder := pending.popleft())
                pending += self._listing(folder, must_succeed=False).folders
            self._left_out[prefix] = found
        return self._left_out[prefix]

    def _left_out_near(self, prefix: bytes) -> Iterator[bytes]:
        """Among the subfolders of the log's own folder, and of each folder above it."""
        rules, root = self._rules, as_prefix(self._rules.root)
        while rules.leaves_out_directories and prefix.startswith(root):
            for folder in self._listing(prefix, must_succeed=False).folders:
                if rules.never_reaches(as_directory(folder)) and not rules.is_output(as_directory(folder)):
                    yield folder
            if prefix == root:
                return
            prefix = as_prefix(os.path.dirname(as_directory(prefix)))

    def _listing(self, prefix: bytes, *, must_succeed: bool) -> _Listing:
        if prefix not in self._current:
            if len(self._listings) >= _KEPT_LISTINGS:
                self._listings, self._current = {}, set()
            try:
                self._listings[prefix] = self._list(prefix, self._listings.get(prefix, _NOTHING))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                self._listings[prefix] = _NOTHING
            except OSError:
                if must_succeed:
                    raise
                return _NOTHING
            self._current.add(prefix)
        return self._listings[prefix]

    def _list(self, prefix: bytes, before: _Listing) -> _Listing:
        storage = self._storage
        with closing(storage.open_directory(as_directory(prefix), is_symlink=True)) as directory:
            if directory.stamp == before.stamp:
                return before
            joined, folders, _, _ = directory.contents()
            names, rotations = split_names(joined), defaultdict(list)
            by_inode = dict(zip(inodes(b"".join(directory.stamps(None, stat=False))), names))
        for name in names:
            for live in bare_live_names(name):
                rotations[live].append(name)
        age = self._clock.now() - DirectoryStamp.unpack(directory.stamp).ctime / NANO
        trusted = storage.can.directory_stamps and not directory.network and age > RACY_SECONDS
        newest_first = [prefix + name + b"/" for name in sorted(folders, reverse=True)]
        return _Listing(directory.stamp if trusted else None, rotations, by_inode, newest_first)
