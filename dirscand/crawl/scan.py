"""Scan a directory, or some names in it. This runs on workers, and never touches the index."""

import errno
import os
import time
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_digest

from dirscand.config.source import Selection
from dirscand.crawl.rules import Misreads, Rules, rules_for
from dirscand.errors import reason
from dirscand.index.blocks import EMPTY, Block, split_names
from dirscand.index.directories import Subdirectory
from dirscand.storage.base import Found, OpenDirectory, Storage, as_prefix
from dirscand.storage.stamps import Stamp, pack_unknown

# What an equal stamp of the directory proves.
NOTHING, SAME_NAMES, ENOUGH = range(3)
# When to stat the files of a directory that is listed.
NEVER, IF_CHANGED, ALWAYS = range(3)
# Path, whether it is a symlink, its known stamp, what that proves, its known digest, when to stat
# its files, and the names to look up in place of all. A plain tuple, as there is one per directory.
ScanRequest = tuple[bytes, int, bytes | None, int, bytes | None, int, list[bytes] | None]


@dataclass(slots=True)
class Listing:
    stamp: bytes
    network: bool
    seen_at: float
    files: Block | None = EMPTY  # None: as the known digest says
    statted: bool = True
    digest: bytes | None = None
    subdirectories: list[Subdirectory] = field(default_factory=list)
    empty: bool = False  # before any rule was applied
    has_links: bool = False
    failed: dict[bytes, str] = field(default_factory=dict)
    hard_links: dict[bytes, int] = field(default_factory=dict)  # only where names were looked up

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Listing, _listing_fields(self)  # several times faster to pickle than the default


_listing_fields = attrgetter(*Listing.__slots__)


class Failure(NamedTuple):
    reason: str
    missing: bool


class ScanResult(NamedTuple):
    results: list[Listing | Failure | None]  # None: unchanged. Requests past the end were not reached.
    calls: int
    misreads: Misreads


def scan_directories(
    storage: Storage,
    selection: Selection,
    outputs: tuple[bytes, ...],
    requests: list[ScanRequest],
    stat_limit: int,
    seconds: float,
) -> ScanResult:
    """Work for about `seconds`. Directories with more than `stat_limit` files are only listed."""
    scanner = _Scanner(storage, rules_for(selection, outputs), stat_limit)
    results: list[Listing | Failure | None] = []
    deadline = time.monotonic() + seconds
    for request in requests:
        try:
            results.append(scanner.scan(*request))
        except (OSError, ValueError) as error:
            results.append(Failure(reason(error), isinstance(error, FileNotFoundError | NotADirectoryError)))
        if time.monotonic() > deadline:
            break
    return ScanResult(results, scanner.calls + len(results), scanner.misreads)


class _Scanner:
    def __init__(self, storage: Storage, rules: Rules, stat_limit: int) -> None:
        self.calls = 0
        self.misreads: Misreads = {}
        self._storage = storage
        self._rules = rules
        self._stat_limit = stat_limit

    def scan(
        self,
        path: bytes,
        link: int,
        stamp: bytes | None,
        proves: int,
        digest: bytes | None,
        stats: int,
        names: list[bytes] | None,
    ) -> Listing | None:
        proves = proves if self._storage.can.directory_stamps else NOTHING
        if proves == ENOUGH and self._storage.directory_stamp(path) == stamp:
            return None
        directory = self._storage.open_directory(path, is_symlink=bool(link))
        try:
            listing = Listing(directory.stamp, directory.network, time.time())
            if names is None:
                changed = listing.stamp != stamp or not self._storage.can.directory_stamps
                self._list(
                    directory, path, listing, digest, stats == ALWAYS or (stats == IF_CHANGED and changed)
                )
            else:
                self._look_up(directory, path, listing, names)
        finally:
            directory.close()
        return None if listing.files is None and proves and listing.stamp == stamp else listing

    def _list(
        self, directory: OpenDirectory, path: bytes, listing: Listing, digest: bytes | None, stats: bool
    ) -> None:
        joined, directories, symlinks, listing.empty = directory.contents()
        folders = [(name, False) for name in directories]
        linked: dict[bytes, bytes] = {}
        for name in symlinks:
            if found := self._follow(directory, path, name, listing):
                if found.is_directory:
                    folders.append((name, True))
                else:
                    linked[name] = found.stamp
        if (wanted := self._wanted(path, joined)) is not None:
            joined = b"\0".join(compress(split_names(joined), wanted))
        linked = self._only_wanted(path, linked)

        files = joined.count(b"\0") + bool(joined)
        is_free = self._storage.can.versions  # a bucket lists a thousand objects at a time, with their stamps
        listing.statted = is_free or not files or (stats and files <= self._stat_limit)
        self.calls += 1 + files // 1000 if is_free else 2 + listing.statted * files
        try:
            stamps = directory.stamps(wanted, stat=listing.statted)
        except OSError:  # rare, so only now is it worth asking name by name
            self._look_up(directory, path, listing, [*split_names(joined), *linked])
            self._add_folders(path, listing, folders)
            return
        if linked:  # a listing has the stamps of all its files, or of none
            joined = b"\0".join([*split_names(joined), *linked])
            stamps += [s if listing.statted else pack_unknown(Stamp.unpack(s).inode) for s in linked.values()]
        if listing.statted and not listing.failed:
            marked = [name + b"@" * is_symlink for name, is_symlink in folders]
            listing.digest = xxh3_64_digest(b"/".join([joined, *stamps, *marked]))
            if listing.digest == digest:
                listing.files = None
                return
        self._add_files(path, listing, dict(zip(split_names(joined), stamps)))
        self._add_folders(path, listing, folders)

    def _look_up(self, directory: OpenDirectory, path: bytes, listing: Listing, names: list[bytes]) -> None:
        stamps: dict[bytes, bytes] = {}
        folders: list[tuple[bytes, bool]] = []
        for name in names:
            found = self._find(directory, name, listing)
            listing.has_links |= found.is_symlink if found else directory.is_symlink(name)
            if found and found.is_directory:
                folders.append((name, found.is_symlink))
            elif found:
                stamps[name] = found.stamp
                if found.has_other_names:
                    listing.hard_links[name] = Stamp.unpack(found.stamp).inode
        listing.statted = True
        self._add_files(path, listing, self._only_wanted(path, stamps))
        self._add_folders(path, listing, folders)

    def _follow(self, directory: OpenDirectory, path: bytes, name: bytes, listing: Listing) -> Found | None:
        prefix = as_prefix(path)
        if not self._rules.indexes(prefix, name) and self._rules.against_directory(prefix + name):
            return None
        listing.has_links = True
        return self._find(directory, name, listing)

    def _find(self, directory: OpenDirectory, name: bytes, listing: Listing) -> Found | None:
        self.calls += 1
        try:
            return directory.look_up(name)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # no file has such a name
                listing.failed[name] = reason(error)
            return None

    def _wanted(self, path: bytes, joined: bytes) -> list[bool] | None:
        """For each name whether it goes into the index; None if all do."""
        if not self._rules.takes_files_in(path):
            return []
        if self._rules.takes_all(path, joined):
            return None
        prefix, indexes = as_prefix(path), self._rules.indexes
        return [indexes(prefix, name) for name in split_names(joined)]

    def _only_wanted(self, path: bytes, stamps: dict[bytes, bytes]) -> dict[bytes, bytes]:
        wanted = self._wanted(path, b"\0".join(stamps)) if stamps else None
        return stamps if wanted is None else dict(compress(stamps.items(), wanted))

    def _add_files(self, path: bytes, listing: Listing, stamps: dict[bytes, bytes]) -> None:
        names = sorted(stamps)
        packed = b"".join(map(stamps.__getitem__, names))
        listing.files = Block.of(names, self._rules.index_times(path, names, packed, self.misreads), packed)

    def _add_folders(self, path: bytes, listing: Listing, folders: list[tuple[bytes, bool]]) -> None:
        for name, link in sorted(folders):
            if not self._rules.against_directory(child := os.path.join(path, name)):
                period, span = self._rules.place(child, self.misreads)
                listing.subdirectories.append(Subdirectory(child, link, span, period))
