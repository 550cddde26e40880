"""Locks on files in the state folder."""

import fcntl
import os
import weakref
from contextlib import suppress

from dirscand.state.folder import open_shared


class Lock:
    """An exclusive lock that ends with its process, however that ends."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    @property
    def held(self) -> bool:
        return self._descriptor is not None

    def acquire(self, holder: str = "") -> bool:
        """Never waits. `holder` is left for those who find the lock taken."""
        descriptor = open_shared(self._path)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        _held.add(self)
        with suppress(OSError):  # a full disk must not keep anyone from the lock
            os.pwrite(descriptor, holder.encode().ljust(64), 0)
        return True

    def is_in_place(self) -> bool:
        """Whether the locked file is still the one at its path."""
        try:
            return self._descriptor is not None and os.path.samestat(
                os.fstat(self._descriptor), os.stat(self._path)
            )
        except FileNotFoundError:
            return False

    def holder(self) -> str:
        with open(self._path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = release


_held: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def _drop_inherited_locks() -> None:
    # A forked worker would otherwise hold its parent's locks after the parent was killed.
    for lock in list(_held):
        lock.release()


os.register_at_fork(after_in_child=_drop_inherited_locks)
