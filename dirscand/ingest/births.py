"""Tell an inode from a later file with the same number, without opening either."""

import ctypes

_AT_FDCWD, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = -100, 0x400, 0x1000
_MAX_HANDLE = 128
_Buffer = ctypes.c_char * (8 + _MAX_HANDLE)
_EMPTY = _MAX_HANDLE.to_bytes(4, "little").ljust(8 + _MAX_HANDLE, b"\0")
_name_to_handle_at = getattr(ctypes.CDLL(None), "name_to_handle_at", None)


def birth(file: int | bytes) -> bytes | None:
    """The kernel's handle for a file, which holds its inode's generation; None where there is none."""
    handle, mount = _Buffer.from_buffer_copy(_EMPTY), ctypes.c_int()
    at, path, flags = (
        (file, b"", _AT_EMPTY_PATH) if isinstance(file, int) else (_AT_FDCWD, file, _AT_SYMLINK_FOLLOW)
    )
    if not _name_to_handle_at or _name_to_handle_at(at, path, handle, ctypes.byref(mount), flags):
        return None
    raw = handle.raw
    return raw[8 : 8 + raw[0]]
