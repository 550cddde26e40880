"""A directory on a mounted file system, open for listing."""

import errno
import os
import stat
import struct
from collections.abc import Iterable
from itertools import compress, starmap
from operator import attrgetter

from dirscand.storage import links
from dirscand.storage.base import Contents, Found, OpenDirectory
from dirscand.storage.inodes import revalidate
from dirscand.storage.mounts import is_network
from dirscand.storage.stamps import FILE_STAMP, pack_directory, pack_stat, pack_unknown

_stamp_fields = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
_name = attrgetter("name")


class MountedDirectory(OpenDirectory):
    __slots__ = ("_descriptor", "_files", "_outputs", "_path", "_revalidates", "_root", "network", "stamp")

    def __init__(
        self, root: bytes, outputs: tuple[bytes, ...], path: bytes, is_symlink: bool, revalidates: bool
    ) -> None:
        self._root, self._outputs, self._path = root, outputs, path
        self._files: list[os.DirEntry[str]] = []
        follow = is_symlink or path == root
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | (0 if follow else os.O_NOFOLLOW))
        try:
            found = os.fstat(self._descriptor)
            self._revalidates = revalidates and is_network(found.st_dev)
            if self._revalidates:
                revalidate(b"", self._descriptor)
                found = os.fstat(self._descriptor)
            if is_symlink and not os.path.samestat(found, links.checked_route(root, path).found):
                raise OSError(errno.EAGAIN, "its symlink was changed while it was opened")
        except OSError:
            self.close()
            raise
        self.stamp, self.network = pack_directory(found), is_network(found.st_dev)

    def contents(self) -> Contents:
        with os.scandir(self._descriptor) as scan:
            entries = list(scan)
        self._files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        directories, symlinks = [], []
        if len(self._files) < len(entries):
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(os.fsencode(entry.name))
                elif entry.is_symlink():
                    symlinks.append(os.fsencode(entry.name))
        return Contents(os.fsencode("\0".join(map(_name, self._files))), directories, symlinks, not entries)

    def stamps(self, wanted: Iterable[bool] | None, *, stat: bool) -> list[bytes]:
        files = self._files if wanted is None else compress(self._files, wanted)
        self._files = []
        if not stat:
            return list(map(pack_unknown, map(os.DirEntry.inode, files)))
        if self._revalidates:
            files = list(files)
            for entry in files:
                revalidate(os.fsencode(entry.name), self._descriptor)
        try:
            return list(starmap(FILE_STAMP.pack, map(_stamp_fields, map(os.DirEntry.stat, files))))
        except struct.error:
            raise OSError(errno.EOVERFLOW, "a file's mtime is out of range") from None

    def look_up(self, name: bytes) -> Found | None:
        if self._revalidates:
            revalidate(name, self._descriptor)
        try:
            own = os.lstat(name, dir_fd=self._descriptor)
        except FileNotFoundError:
            return None
        is_symlink = stat.S_ISLNK(own.st_mode)
        found = links.follow(self._root, os.path.join(self._path, name), self._outputs) if is_symlink else own
        if found and ((is_directory := stat.S_ISDIR(found.st_mode)) or stat.S_ISREG(found.st_mode)):
            return Found(pack_stat(found), is_directory, is_symlink, found.st_nlink > 1)
        return None

    def is_symlink(self, name: bytes) -> bool:
        return os.path.islink(os.path.join(self._path, name))

    def close(self) -> None:
        os.close(self._descriptor)
