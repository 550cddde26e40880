"""The one way into the index: make it agree with what a scan of a directory found."""

import os
from collections.abc import Callable
from typing import NamedTuple

from dirscand.crawl.scan import Failure, Listing
from dirscand.index.directories import Directory
from dirscand.index.writer import Writer
from dirscand.storage.stamps import NANO, DirectoryStamp
from dirscand.text import printable

RACY_SECONDS = 3  # a stamp this close to its reading may be shared by the next write
OUTAGE = "empty and on another device than before; is it unmounted?"


class Change(NamedTuple):
    added: list[int]
    found: list[int]  # known subdirectories that were among the names looked at
    replaced: bool  # the path now leads to another directory


def is_replaced(directory: Directory, listing: Listing) -> bool:
    if directory.stamp in (None, listing.stamp):
        return False
    before, now = DirectoryStamp.unpack(directory.stamp or b""), DirectoryStamp.unpack(listing.stamp)
    # Each host numbers network devices in its own way, and workers may be on other hosts.
    same_device = before.device == now.device or (directory.network and listing.network)
    return before.inode != now.inode or not same_device


class Reconciler:
    def __init__(self, writer: Writer, on_removed: Callable[[list[int]], None]) -> None:
        self.removed: set[int] = set()  # scans of these may still be in flight
        self._writer = writer
        self._directories = writer.directories
        self._on_removed = on_removed

    def failure(self, directory: Directory, failure: Failure) -> None:
        """Not seen is not gone: the rows stay."""
        self._directories.record_error(directory.id, failure.reason)

    def listing(self, directory: Directory, listing: Listing) -> Change | None:
        """Apply a whole listing. None: it shows an outage, and nothing was removed."""
        replaced = is_replaced(directory, listing)
        if replaced and listing.empty and self._is_outage(directory, listing):
            self._directories.record_error(directory.id, OUTAGE)
            return None
        added: list[int] = []
        digest = listing.digest
        if listing.files is not None and directory.stamp is None:
            self._writer.add_files(directory.id, listing.files)
            added, _ = self._subdirectories(directory, listing, {})
        elif listing.files is not None:
            changed = self._writer.replace_files(directory.id, listing.files, listing.failed)
            known = self._directories.children(directory.id)
            added, kept = self._subdirectories(directory, listing, known)
            if not (listing.statted or changed or added or len(kept) < len(known)):
                digest = directory.digest

        listed = directory.listed if listing.stamp == directory.stamp else listing.seen_at
        # On a network file system the ctime is from another clock, so only a second listing counts.
        changed_at = (
            listed if listing.network else min(listed, DirectoryStamp.unpack(listing.stamp).ctime / NANO)
        )
        trusted = listing.seen_at - changed_at > RACY_SECONDS and not listing.has_links
        before = (directory.stamp, directory.trusted, directory.digest, directory.error)
        if before != (listing.stamp, trusted, digest, None) or listing.has_links:
            self._directories.record_listing(
                directory.id, listing.stamp, listed, trusted, digest, listing.network, listing.has_links
            )
        self._note_failures(directory, listing)
        return Change(added, [], replaced)

    def names(self, directory: Directory, names: list[bytes], listing: Listing, outside: bool) -> Change:
        """Apply a look-up of some names. Those from `outside` may be directories, or have been."""
        assert listing.files is not None
        gone = set(names).difference(listing.files.names.split(b"\0"), listing.failed)
        self._writer.update_files(directory.id, listing.files, gone)
        added: list[int] = []
        kept: list[int] = []
        if outside:
            prefix = os.path.join(directory.path, b"")
            known = self._directories.at([prefix + name for name in names])
            added, kept = self._subdirectories(directory, listing, known)
            self._directories.distrust(directory.id, listing.has_links)
        self._note_failures(directory, listing)
        return Change(added, kept, False)

    def _is_outage(self, directory: Directory, listing: Listing) -> bool:
        assert directory.stamp
        before, now = DirectoryStamp.unpack(directory.stamp), DirectoryStamp.unpack(listing.stamp)
        return before.device != now.device and self._directories.is_populated(directory.id)

    def _subdirectories(
        self, directory: Directory, listing: Listing, known: dict[bytes, int]
    ) -> tuple[list[int], list[int]]:
        """Add and remove subdirectories; returns those added and those still there."""
        added, kept = [], []
        for child in listing.subdirectories:
            if child.path in known:
                kept.append(known[child.path])
                self._directories.set_link(kept[-1], child.link)
            else:
                added.append(self._writer.add_directory(directory.id, child, listing.network))
        if len(kept) < len(known):
            staying = set(kept)
            for path, child_id in known.items():
                if child_id not in staying and os.path.basename(path) not in listing.failed:
                    self.removed.update(tree := self._writer.remove_tree(child_id))
                    self._on_removed(tree)
        return added, kept

    def _note_failures(self, directory: Directory, listing: Listing) -> None:
        for name, cause in listing.failed.items():
            more = f" (and {len(listing.failed) - 1} more)" if len(listing.failed) > 1 else ""
            self._directories.record_error(directory.id, f"{printable(name)}{more}: {cause}")
            return
