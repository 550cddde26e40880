"""Find where a file went when it was rotated to a name that the index leaves out."""

import os
from collections import defaultdict
from collections.abc import Iterator

from dirscand.index.blocks import Stamp, pack_unknown
from dirscand.ingest.entries import MUST_INHERIT, Entry, split_path
from dirscand.ingest.plan import Owed
from dirscand.ingest.rotation import family, former_names, is_renumbered


class Successors:
    """Lists each directory once, however many of its files were rotated."""

    def __init__(self) -> None:
        self._prefix = b""
        self._by_name: dict[bytes, list[tuple[bytes, int]]] = {}
        self._by_inode: dict[int, bytes] = {}

    def of(self, path: bytes, entry: Entry, last_read: Stamp) -> Iterator[Owed]:
        """Oldest rotation first. `last_read` is the stamp of the content that was at `path`."""
        prefix, name = split_path(path)
        if prefix != self._prefix:
            self._list(prefix)
        related = {*self._by_name.get(name, ()), *self._by_name.get(family(name)[0], ())}
        rotated = {
            new: inode for new, inode in related if name in former_names(new) or is_renumbered(name, new)
        }
        for new in sorted(rotated, key=lambda new: (-family(new)[1], new)):
            yield Owed(
                entry.time, prefix + new, pack_unknown(rotated[new]), min(last_read.mtime, MUST_INHERIT - 1)
            )
        renamed = self._by_inode.get(last_read.inode, name)
        if renamed != name and renamed not in rotated:
            yield Owed(entry.time, prefix + renamed, pack_unknown(last_read.inode), MUST_INHERIT)

    def _list(self, prefix: bytes) -> None:
        self._prefix, self._by_name, self._by_inode = prefix, defaultdict(list), {}
        try:
            with os.scandir(prefix) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        self._by_inode[entry.inode()] = entry.name
                        for former in former_names(entry.name):
                            self._by_name[former].append((entry.name, entry.inode()))
        except (FileNotFoundError, NotADirectoryError):
            pass
