"""What Linux knows about an inode beyond stat: its generation, its writers, and its server's word."""

import ctypes
import errno
import fcntl
import signal
from zlib import crc32

_AT_FDCWD, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = -100, 0x400, 0x1000
_MAX_HANDLE = 128
_AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, _STATX_SIZE = 0x2000, 0x7FF, 256
_libc = ctypes.CDLL(None)
_name_to_handle_at, _statx = (getattr(_libc, name, None) for name in ("name_to_handle_at", "statx"))


class Generations:
    """A checksum of the kernel's handle for a file, which holds its inode's generation. For one thread."""

    def __init__(self) -> None:
        self._bytes = bytearray(8 + _MAX_HANDLE)  # struct file_handle: length, type, and the handle
        self._handle = (ctypes.c_char * len(self._bytes)).from_buffer(self._bytes)
        self._mount = ctypes.byref(ctypes.c_int())

    def of_descriptor(self, descriptor: int) -> int | None:
        return self._ask(descriptor, b"", _AT_EMPTY_PATH)

    def of_path(self, path: bytes) -> int | None:
        return self._ask(_AT_FDCWD, path, _AT_SYMLINK_FOLLOW)

    def _ask(self, at: int, path: bytes, flags: int) -> int | None:
        raw = self._bytes
        raw[0] = _MAX_HANDLE
        if not _name_to_handle_at or _name_to_handle_at(at, path, self._handle, self._mount, flags):
            return None
        return crc32(raw[8 : 8 + raw[0]])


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
