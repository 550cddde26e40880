"""What Linux knows about an inode beyond stat: its generation, its writers, and its server's word."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import sys
from zlib import crc32

_AT_FDCWD, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = -100, 0x400, 0x1000
_MAX_HANDLE = 128
_AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, _STATX_SIZE = 0x2000, 0x7FF, 256
_STATX_BTIME, _BTIME_FIELD = 0x800, slice(80, 92)
_FS_IOC_GETVERSION = 0x80087601
_INODE_AND_GENERATION = struct.Struct("=I4s")
_libc = ctypes.CDLL(None)
_name_to_handle_at, _statx = (getattr(_libc, name, None) for name in ("name_to_handle_at", "statx"))


class Generations:
    """A checksum of the kernel's handle for a file, which holds its inode's generation. For one thread."""

    def __init__(self) -> None:
        self._bytes = bytearray(8 + _MAX_HANDLE)  # struct file_handle: length, type, and the handle
        self._handle = (ctypes.c_char * len(self._bytes)).from_buffer(self._bytes)
        self._mount = ctypes.byref(ctypes.c_int())
        self._version = bytearray(8)
        self._ioctl_agrees: dict[int, bool] = {}  # by device

    def of_descriptor(self, descriptor: int, found: os.stat_result) -> int | None:
        # ext4's handle is the inode and its generation, which an ioctl gives in a third of ctypes' time.
        quick = None
        if self._ioctl_agrees.get(found.st_dev, True):
            try:
                fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, self._version)
                quick = crc32(_INODE_AND_GENERATION.pack(found.st_ino, self._version[:4]))
            except (OSError, struct.error):
                pass
            if quick is not None and found.st_dev in self._ioctl_agrees:
                return quick
        generation = self._ask(descriptor, b"", _AT_EMPTY_PATH)
        self._ioctl_agrees[found.st_dev] = quick is not None and quick == generation
        return generation

    def of_path(self, path: bytes) -> int | None:
        return self._ask(_AT_FDCWD, path, _AT_SYMLINK_FOLLOW)

    def _ask(self, at: int, path: bytes, flags: int) -> int | None:
        raw = self._bytes
        raw[0] = _MAX_HANDLE
        if not _name_to_handle_at or _name_to_handle_at(at, path, self._handle, self._mount, flags):
            return self._by_birth(at, path, flags & _AT_EMPTY_PATH)
        return crc32(raw[8 : 8 + raw[0]])

    @staticmethod
    def _by_birth(at: int, path: bytes, flags: int) -> int | None:
        """Overlays have no handles, but they know when a file was made."""
        found = ctypes.create_string_buffer(_STATX_SIZE)
        if not _statx or _statx(at, path, flags, _STATX_BTIME, found):
            return None
        has_birth = int.from_bytes(found.raw[:4], sys.byteorder) & _STATX_BTIME
        return crc32(found.raw[_BTIME_FIELD]) if has_birth else None


def revalidate(name: bytes, directory: int = _AT_FDCWD) -> None:
    """NFS and FUSE answer stat from a cache, for up to a minute. After this, that cache is current."""
    if _statx:  # its errors are left for the stat that follows
        flags = _AT_STATX_FORCE_SYNC | _AT_EMPTY_PATH
        _statx(directory, name, flags, _STATX_BASIC_STATS, ctypes.create_string_buffer(_STATX_SIZE))


def has_writer(descriptor: int) -> bool:
    """The kernel refuses a read lease on a file that is open for writing.

    It answers only the file's owner and root, and only for local file systems.
    """
    try:
        # A writer that arrives during the lease raises a signal in us. SIGURG is ignored; SIGIO would kill.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
