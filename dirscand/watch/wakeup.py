"""Wake a loop that waits in poll(), from any thread."""

import os
from contextlib import suppress


class Wakeup:
    def __init__(self) -> None:
        self._descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def fileno(self) -> int:
        return self._descriptor

    def set(self) -> None:
        os.eventfd_write(self._descriptor, 1)

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._descriptor)

    def __del__(self) -> None:
        # Not sooner: a worker that hung may still call `set` after its service has gone.
        os.close(self._descriptor)
