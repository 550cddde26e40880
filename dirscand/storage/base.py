"""What the rest of dirscand may ask of the place where a source's files are."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dirscand.errors import ConfigError, reason
from dirscand.storage.stamps import DirectoryStamp
from dirscand.waits import waiting_for


class Abilities(NamedTuple):
    appends: bool  # a file can be seen half written, and can grow
    renames: bool  # a file has an inode, which it keeps under another name
    directory_stamps: bool  # a directory whose stamp is unchanged has the same names
    versions: bool = False  # a listing gives each file's stamp, whose inode stands for its content
    may_hang: bool = True  # a call has no time limit


class Truncated(Exception):
    """The file was emptied or written anew while it was being read."""


@dataclass(slots=True)
class FileStat:
    stamp: bytes
    device: int
    inode_generation: int | None  # tells the inode from a later one of the same number, where known
    target: bytes | None = None  # where the file really is, if its own name is a symlink


class Found(NamedTuple):
    """What one name in a directory is, after following a symlink."""

    stamp: bytes
    is_directory: bool
    is_symlink: bool
    has_other_names: bool


class Contents(NamedTuple):
    files: bytes  # the names of the regular files, joined by NUL
    directories: list[bytes]
    symlinks: list[bytes]
    is_empty: bool  # it has no names at all, not even those of sockets and the like


class OpenFile(ABC):
    __slots__ = ()
    stat: FileStat  # as of opening
    size: int

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes: ...

    @abstractmethod
    def refresh(self) -> None:
        """Bring `stat` and `size` up to date."""

    def detach(self) -> int:
        """Give up its descriptor, for `Storage.attach` in another process. Only where files can grow."""
        raise NotImplementedError

    @abstractmethod
    def has_writer(self) -> bool:
        """True only if it is known that some process has the file open for writing."""

    @abstractmethod
    def is_deleted(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


class OpenDirectory(ABC):
    __slots__ = ()
    stamp: bytes  # from before any listing, so that a change in between shows next time
    network: bool

    @abstractmethod
    def contents(self) -> Contents: ...

    @abstractmethod
    def stamps(self, wanted: Iterable[bool] | None, *, stat: bool) -> list[bytes]:
        """For the listed files, or for the `wanted` ones. Raises OSError if any cannot be statted."""

    @abstractmethod
    def look_up(self, name: bytes) -> Found | None:
        """None if there is no file or directory of that name, or it is a link that is not followed."""

    @abstractmethod
    def is_symlink(self, name: bytes) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


class Opener(ABC):
    """Opens files for one task on one thread, and may hold their directories open until it is closed."""

    @abstractmethod
    def open(self, path: bytes) -> OpenFile: ...

    @abstractmethod
    def close(self) -> None: ...


class Storage(ABC):
    """Is sent to workers, so it must be picklable. Paths are absolute. Failures are OSErrors."""

    root: bytes
    can: Abilities

    @abstractmethod
    def open_directory(self, path: bytes, *, is_symlink: bool) -> OpenDirectory: ...

    @abstractmethod
    def directory_stamp(self, path: bytes) -> bytes: ...

    @abstractmethod
    def stat(self, path: bytes) -> FileStat:
        """Of a regular file, which is not opened."""

    @abstractmethod
    def opener(self) -> Opener: ...

    @abstractmethod
    def is_absent(self, path: bytes, device: int | None) -> bool:
        """Whether a file that was on `device` is gone for certain, as opposed to unreadable or unmounted."""

    @abstractmethod
    def is_network(self, device: int) -> bool: ...

    def is_network_mount(self, path: bytes) -> bool:
        """Whether a network file system starts here. It makes no call that could hang."""
        return False

    def attach(self, descriptor: int, target: bytes | None) -> OpenFile:
        raise NotImplementedError

    def uncached(self) -> "Storage":
        """The same storage, with every stat answered by its server."""
        return self

    def root_is_network(self) -> bool:
        try:
            return self.is_network(DirectoryStamp.unpack(self.directory_stamp(self.root)).device)
        except OSError:
            return False

    def check_root(self) -> None:
        self.open_directory(self.root, is_symlink=False).close()

    def require_root(self) -> None:
        try:
            with waiting_for(f"the file system of {os.fsdecode(self.root)}"):
                self.check_root()
        except OSError as error:
            message = f"path: {os.fsdecode(self.root)} is not a readable directory: {reason(error)}"
            raise ConfigError(message) from None

    @abstractmethod
    def may_follow(self, link: bytes, to: bytes) -> bool:
        """Whether the symlink `link` would be followed if it led to the file `to`."""


def split_path(path: bytes) -> tuple[bytes, bytes]:
    """A directory's path with its slash, and a name."""
    cut = path.rindex(b"/") + 1
    return path[:cut], path[cut:]


def as_prefix(directory: bytes) -> bytes:
    return directory.rstrip(b"/") + b"/"


def as_directory(prefix: bytes) -> bytes:
    return prefix.rstrip(b"/") or b"/"
