"""Watches on directories. The only user of watchdog's undocumented inotify layer.

The stock observer walks the tree itself, cannot skip subtrees, hides the watch limit, and never
recovers from an overflow on a large tree. So we drive its InotifyFD from our own loop.
"""

import errno
import os
import select
from collections.abc import Iterator

from watchdog.observers.inotify_c import CallbackId, InotifyEvent, InotifyFD, Mask, WatchDescriptor
from watchdog.observers.inotify_c import InotifyConstants as Flags

_CONTENT = Flags.IN_MODIFY | Flags.IN_ATTRIB | Flags.IN_CLOSE_WRITE  # mmap writes show only on close
_NAMES = Flags.IN_CREATE | Flags.IN_DELETE | Flags.IN_MOVE
_SELF = Flags.IN_DELETE_SELF | Flags.IN_MOVE_SELF
_MASK = Mask(_CONTENT | _NAMES | _SELF | Flags.IN_ONLYDIR | Flags.IN_EXCL_UNLINK)
_READS_AT_ONCE = 128  # more than empties the kernel's default queue, even of the longest names

OVERFLOW = -1  # in place of a directory: events were lost


class LimitReached(Exception):
    """The kernel allows this user no more watches."""


class _Unheard:
    """watchdog wants a callback for each watch, but we read the events ourselves."""

    def on_event(self, event: InotifyEvent) -> None: ...
    def on_watch_deleted(self, wd: WatchDescriptor) -> None: ...
    def on_queue_overflow(self) -> None: ...
    def on_events_lost(self) -> None: ...


class Watches:
    def __init__(self) -> None:
        self._inotify = InotifyFD()
        # Its pipe is for stopping a thread that we never start, and would cost each source two descriptors.
        if self._inotify._poller:
            self._inotify._poller.unregister(self._inotify._kill_r)
        os.close(self._inotify._kill_r)
        os.close(self._inotify._kill_w)
        self._callback = _Unheard()
        self._watch_of: dict[int, tuple[WatchDescriptor, CallbackId]] = {}
        # Symlinks let several directories of the index share an inode, and so a watch.
        self._directories_of: dict[WatchDescriptor, tuple[int, ...]] = {}
        self._calls = 0
        self._ready = select.poll()
        self._ready.register(self.fileno(), select.POLLIN)

    def fileno(self) -> int:
        return self._inotify._inotify_fd

    def __len__(self) -> int:
        return len(self._watch_of)

    def __iter__(self) -> Iterator[int]:
        return iter(list(self._watch_of))

    def __contains__(self, directory: int) -> bool:
        return directory in self._watch_of

    def add(self, directory: int, path: bytes) -> bool:
        """Watch whatever is at `path` now. False if it is missing or unreadable."""
        self._calls += 1
        call = CallbackId(self._calls)
        try:
            descriptor = self._inotify.add_callback(path, _MASK, self._callback, call)
        except OSError as error:
            self.remove(directory)
            if error.errno == errno.ENOSPC:
                raise LimitReached from None
            return False
        self.remove(directory)  # only now, so that a watch on the same inode has no gap
        self._watch_of[directory] = descriptor, call
        self._directories_of[descriptor] = (*self._directories_of.get(descriptor, ()), directory)
        if descriptor == -1:  # how watchdog reports EACCES
            self.remove(directory)
        return descriptor != -1

    def remove(self, directory: int) -> None:
        if watch := self._watch_of.pop(directory, None):
            others = tuple(other for other in self._directories_of.pop(watch[0]) if other != directory)
            if others:
                self._directories_of[watch[0]] = others
            self._inotify.remove_callbacks([watch])

    def read(self) -> Iterator[tuple[int, bytes]]:
        """The queued events as directory and name; no name means the directory itself. Never waits."""
        for _ in range(_READS_AT_ONCE):
            if not self._ready.poll(0):
                return
            for event in self._inotify.read_events():
                if event.mask & Flags.IN_Q_OVERFLOW:
                    yield OVERFLOW, b""
                elif event.mask & Flags.IN_IGNORED:
                    self._inotify.handle_event(event)
                    for directory in self._directories_of.pop(event.wd, ()):
                        del self._watch_of[directory]
                        yield directory, b""
                elif event.mask != Flags.IN_ATTRIB | Flags.IN_ISDIR:  # a directory's own times change no file
                    for directory in self._directories_of.get(event.wd, ()):
                        yield directory, event.name

    def close(self) -> None:
        # InotifyFD.close() leaves the descriptor to that thread.
        os.close(self.fileno())
