"""Look at a directory, or at some names in it. This runs on workers, and never touches the index."""

import os
import stat
import struct
import time
from dataclasses import dataclass, field
from itertools import compress, starmap
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_digest

from dirscand.config.source import Selection
from dirscand.crawl import links
from dirscand.crawl.rules import Misreads, Rules, rules_for
from dirscand.errors import reason
from dirscand.index.blocks import EMPTY, STAMP, Block, pack_stat, pack_unknown, split_names
from dirscand.index.directories import DIRECTORY_STAMP, Subdirectory
from dirscand.mounts import is_network

# What an equal stamp of the directory proves.
NOTHING, SAME_NAMES, ENOUGH = range(3)
# When to stat the files of a directory that is listed.
NEVER, IF_CHANGED, ALWAYS = range(3)
# Path, whether it is a symlink, its known stamp, what that proves, its known digest, when to stat
# its files, and the names to look at in place of all. A plain tuple, as there is one per directory.
Visit = tuple[bytes, int, bytes | None, int, bytes | None, int, list[bytes] | None]

_stamp_fields = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
_name = attrgetter("name")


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
    hard_links: dict[bytes, int] = field(default_factory=dict)  # only from a look at names

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Listing, _listing_fields(self)  # several times faster to pickle than the default


_listing_fields = attrgetter(*Listing.__slots__)


class Failure(NamedTuple):
    reason: str
    missing: bool


class Report(NamedTuple):
    results: list[Listing | Failure | None]  # None: unchanged. Visits past the end were not reached.
    calls: int
    misreads: Misreads


def look(
    selection: Selection, outputs: tuple[bytes, ...], visits: list[Visit], stat_limit: int, seconds: float
) -> Report:
    """Make visits for about `seconds`. Directories with more than `stat_limit` files are only listed."""
    looker = _Looker(rules_for(selection, outputs), outputs, stat_limit)
    results: list[Listing | Failure | None] = []
    deadline = time.monotonic() + seconds
    for visit in visits:
        try:
            results.append(looker.visit(*visit))
        except (OSError, ValueError) as error:
            results.append(Failure(reason(error), isinstance(error, FileNotFoundError | NotADirectoryError)))
        if time.monotonic() > deadline:
            break
    return Report(results, looker.calls + len(results), looker.misreads)


def _directory_stamp(found: os.stat_result) -> bytes:
    return DIRECTORY_STAMP.pack(found.st_dev, found.st_ino, found.st_mtime_ns % 2**63, found.st_ctime_ns)


class _Looker:
    def __init__(self, rules: Rules, outputs: tuple[bytes, ...], stat_limit: int) -> None:
        self.calls = 0
        self.misreads: Misreads = {}
        self._rules = rules
        self._outputs = outputs
        self._stat_limit = stat_limit

    def visit(
        self,
        path: bytes,
        link: int,
        stamp: bytes | None,
        proves: int,
        digest: bytes | None,
        stats: int,
        names: list[bytes] | None,
    ) -> Listing | None:
        if proves == ENOUGH and _directory_stamp(os.stat(path)) == stamp:
            return None
        follow = link or path == self._rules.root
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | (0 if follow else os.O_NOFOLLOW))
        try:
            found = os.fstat(descriptor)  # before the listing: a change in between shows next time
            listing = Listing(_directory_stamp(found), is_network(found.st_dev), time.time())
            if names is None:
                self._list(
                    descriptor,
                    path,
                    listing,
                    digest,
                    stats == ALWAYS or (stats == IF_CHANGED and listing.stamp != stamp),
                )
            else:
                self._look_up(descriptor, path, listing, names)
        finally:
            os.close(descriptor)
        return None if listing.files is None and proves and listing.stamp == stamp else listing

    def _list(
        self, descriptor: int, path: bytes, listing: Listing, digest: bytes | None, stats: bool
    ) -> None:
        with os.scandir(descriptor) as scan:
            entries = list(scan)
        listing.empty = not entries
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        folders: list[tuple[bytes, bool]] = []
        if len(files) < len(entries):
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append((os.fsencode(entry.name), False))
                elif entry.is_symlink() and (target := self._target(path, os.fsencode(entry.name), listing)):
                    if stat.S_ISDIR(target.st_mode):
                        folders.append((os.fsencode(entry.name), True))
                    elif stat.S_ISREG(target.st_mode):
                        files.append(entry)
        del entries
        joined = os.fsencode("\0".join(map(_name, files)))
        if (wanted := self._wanted(path, joined)) is not None:
            files = list(compress(files, wanted))
            joined = b"\0".join(compress(split_names(joined), wanted))

        listing.statted = not files or (stats and len(files) <= self._stat_limit)
        self.calls += 2 + listing.statted * len(files)
        try:
            if listing.statted:
                stamps = list(starmap(STAMP.pack, map(_stamp_fields, map(os.DirEntry.stat, files))))
            else:
                stamps = list(map(pack_unknown, map(os.DirEntry.inode, files)))
        except (OSError, struct.error):  # rare, so only now is it worth asking name by name
            self._look_up(descriptor, path, listing, split_names(joined))
            self._add_folders(path, listing, folders)
            return
        del files
        if listing.statted and not listing.failed:
            listing.digest = xxh3_64_digest(b"/".join([joined, *stamps, repr(folders).encode()]))
            if listing.digest == digest:
                listing.files = None
                return
        self._add_files(path, listing, dict(zip(split_names(joined), stamps)))
        self._add_folders(path, listing, folders)

    def _look_up(self, descriptor: int, path: bytes, listing: Listing, names: list[bytes]) -> None:
        stamps: dict[bytes, bytes] = {}
        folders: list[tuple[bytes, bool]] = []
        self.calls += len(names)
        for name in names:
            try:
                found: os.stat_result | None = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            except OSError as error:
                listing.failed[name] = reason(error)
                continue
            if link := bool(found and stat.S_ISLNK(found.st_mode)):
                found = self._target(path, name, listing)
            if found and stat.S_ISREG(found.st_mode):
                stamps[name] = pack_stat(found)
                if found.st_nlink > 1:
                    listing.hard_links[name] = found.st_ino
            elif found and stat.S_ISDIR(found.st_mode):
                folders.append((name, link))
        if (wanted := self._wanted(path, b"\0".join(stamps))) is not None:
            stamps = dict(compress(stamps.items(), wanted))
        listing.statted = True
        self._add_files(path, listing, stamps)
        self._add_folders(path, listing, folders)

    def _target(self, path: bytes, name: bytes, listing: Listing) -> os.stat_result | None:
        whole = os.path.join(path, name)
        if self._rules.against_file(os.path.join(path, b""), name) and self._rules.against_directory(whole):
            return None
        listing.has_links = True
        self.calls += 1
        try:
            return links.follow(self._rules.root, whole, self._outputs)
        except OSError as error:
            listing.failed[name] = reason(error)
            return None

    def _wanted(self, path: bytes, joined: bytes) -> list[bool] | None:
        """For each name whether it is selected; None if all are."""
        if not self._rules.takes_files_in(path):
            return []
        if self._rules.takes_all(path, joined):
            return None
        prefix, against = os.path.join(path, b""), self._rules.against_file
        return [not against(prefix, name) for name in split_names(joined)]

    def _add_files(self, path: bytes, listing: Listing, stamps: dict[bytes, bytes]) -> None:
        names = sorted(stamps)
        packed = b"".join(map(stamps.__getitem__, names))
        listing.files = Block.of(names, self._rules.times(path, names, packed, self.misreads), packed)

    def _add_folders(self, path: bytes, listing: Listing, folders: list[tuple[bytes, bool]]) -> None:
        for name, link in sorted(folders):
            if not self._rules.against_directory(child := os.path.join(path, name)):
                period, reach = self._rules.place(child, self.misreads)
                listing.subdirectories.append(Subdirectory(child, link, reach, period))
