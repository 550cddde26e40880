"""Storage on mounted file systems, local or network."""

import errno
import os
import stat
from copy import copy

from dirscand.storage import links, mounts
from dirscand.storage.base import Abilities, FileStat, OpenDirectory, Opener, OpenFile, Storage, as_directory
from dirscand.storage.directories import MountedDirectory
from dirscand.storage.inodes import Generations, has_writer, revalidate
from dirscand.storage.stamps import pack_directory, pack_stat

_READ = os.O_RDONLY | os.O_NONBLOCK  # a FIFO that took a file's name must not hang us
_OPEN_DIRECTORIES = 4  # for each opener, of which there may be a hundred


class Mounted(Storage):
    can = Abilities(appends=True, renames=True, directory_stamps=True)

    def __init__(self, root: bytes, outputs: tuple[bytes, ...] = ()) -> None:
        """No symlink is followed into `outputs`."""
        self.root, self._outputs = root, outputs
        self._revalidates = False

    def uncached(self) -> Storage:
        storage = copy(self)
        storage._revalidates = True
        return storage

    def open_directory(self, path: bytes, *, is_symlink: bool) -> OpenDirectory:
        return MountedDirectory(self.root, self._outputs, path, is_symlink, self._revalidates)

    def directory_stamp(self, path: bytes) -> bytes:
        if self._revalidates:
            revalidate(path)
        return pack_directory(os.stat(path))

    def stat(self, path: bytes) -> FileStat:
        found, target = os.lstat(path), None
        if (is_symlink := stat.S_ISLNK(found.st_mode)) or _has_links(os.path.dirname(path)):
            real, found, _ = links.checked_route(self.root, path)
            target = real if is_symlink else None
        if not stat.S_ISREG(found.st_mode):
            raise _not_regular()
        return FileStat(pack_stat(found), found.st_dev, self.generations().of_path(path), target)

    def generations(self) -> Generations:
        return Generations()

    def opener(self) -> Opener:
        return _Opener(self.root, self.generations())

    def attach(self, descriptor: int, target: bytes | None) -> OpenFile:
        return _File(descriptor, self.generations(), target)

    def is_absent(self, path: bytes, device: int | None) -> bool:
        above = path
        while True:
            try:
                found = os.stat(above)
                if above == path:
                    return not stat.S_ISREG(found.st_mode)
                if device in (None, found.st_dev):
                    return True
                with os.scandir(above) as entries:  # an empty folder on another device is a bare mount point
                    return next(entries, None) is not None
            except (FileNotFoundError, NotADirectoryError):
                above = os.path.dirname(above)
            except OSError:
                return False

    def is_network(self, device: int) -> bool:
        return mounts.is_network(device)

    def is_network_mount(self, path: bytes) -> bool:
        return path in mounts.network_mount_points()

    def may_follow(self, link: bytes, to: bytes) -> bool:
        try:
            owners = {os.lstat(link).st_uid}
            return links.within(to, self.root) or links.owners_may_lead_to(owners, os.lstat(to))
        except OSError:
            return False


def _not_regular() -> OSError:
    return FileNotFoundError(errno.ENOENT, "not a regular file")


def _has_links(path: bytes) -> bool:
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        return _real_path(descriptor) != path
    finally:
        os.close(descriptor)


def _real_path(descriptor: int) -> bytes:
    return os.readlink(b"/proc/self/fd/%d" % descriptor)


class _Opener(Opener):
    """A file is opened in a directory whose own way is known to be allowed, and as no symlink."""

    def __init__(self, root: bytes, generations: Generations) -> None:
        self._root, self._generations = root, generations
        self._directories: dict[bytes, int] = {}

    def open(self, path: bytes) -> OpenFile:
        folder, _, name = path.rpartition(b"/")
        directory = self._directories.get(folder)
        if directory is None:
            directory = self._enter(folder)
        try:
            descriptor, target = os.open(name, _READ | os.O_NOFOLLOW, dir_fd=directory), None
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
            descriptor, target = self._open_through_links(path, _READ)
        return _File(descriptor, self._generations, target)

    def _enter(self, folder: bytes) -> int:
        if len(self._directories) >= _OPEN_DIRECTORIES:
            self.close()
        path = as_directory(folder)
        descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
        if _real_path(descriptor) != path:
            os.close(descriptor)
            descriptor, _ = self._open_through_links(path, os.O_PATH | os.O_DIRECTORY)
        self._directories[folder] = descriptor
        return descriptor

    def _open_through_links(self, path: bytes, flags: int) -> tuple[int, bytes]:
        route = links.checked_route(self._root, path)
        descriptor = os.open(route.path, flags)
        if not os.path.samestat(os.fstat(descriptor), route.found):
            os.close(descriptor)
            raise FileNotFoundError(errno.ENOENT, "it was replaced while it was opened")
        return descriptor, route.path

    def close(self) -> None:
        while self._directories:
            os.close(self._directories.popitem()[1])


class _File(OpenFile):
    __slots__ = ("_descriptor", "size", "stat")

    def __init__(self, descriptor: int, generations: Generations, target: bytes | None) -> None:
        self._descriptor = descriptor
        try:
            if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
                raise _not_regular()
        except OSError:
            os.close(descriptor)
            raise
        generation = generations.of_descriptor(descriptor, found)
        self.size, self.stat = found.st_size, FileStat(pack_stat(found), found.st_dev, generation, target)

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)

    def refresh(self) -> None:
        found, before = os.fstat(self._descriptor), self.stat
        self.size = found.st_size
        self.stat = FileStat(pack_stat(found), found.st_dev, before.inode_generation, before.target)

    def detach(self) -> int:
        return self._descriptor

    def has_writer(self) -> bool:
        return not mounts.is_network(self.stat.device) and has_writer(self._descriptor)

    def is_deleted(self) -> bool:
        return not os.fstat(self._descriptor).st_nlink

    def close(self) -> None:
        os.close(self._descriptor)
