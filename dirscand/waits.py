"""Say what we are waiting for, once that takes long.

A thread does, as the one that waits may be stuck in a call.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger(__name__)
ANNOUNCE_AFTER = 1.5
_AGAIN_AFTER = 60.0
_LOOK_EVERY = 0.2
THREAD_NAME = "dirscand waits"


@dataclass(eq=False)
class _Wait:
    what: Callable[[], str] | str
    is_trouble: bool
    since: float
    due: float

    def __str__(self) -> str:
        return self.what if isinstance(self.what, str) else self.what()


class _Announcer:
    def __init__(self) -> None:
        self.waits: dict[int, list[_Wait]] = {}  # for each thread, the innermost last
        self.listeners: list[Callable[[str | None], None]] = []
        self._busy = threading.Event()
        self._started_in = 0

    def wake(self) -> None:
        if self._started_in != os.getpid():
            self._started_in, self._busy = os.getpid(), threading.Event()
            threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()
        self._busy.set()

    def _run(self) -> None:
        told = None
        while told or self._busy.wait():
            self._busy.clear()
            time.sleep(_LOOK_EVERY)
            now, trouble = time.monotonic(), None
            for wait in [wait for own in list(self.waits.values()) for wait in own[-1:]]:
                self._busy.set()
                if now >= wait.due:
                    wait.due = now + _AGAIN_AFTER
                    log.info("waiting for %s", wait)
                if wait.is_trouble and now - wait.since >= ANNOUNCE_AFTER:
                    trouble = str(wait)
            if trouble != told:
                told = trouble
                for listener in list(self.listeners):
                    listener(trouble)


_announcer = _Announcer()
os.register_at_fork(after_in_child=_announcer.waits.clear)


@contextmanager
def waiting_for(what: Callable[[], str] | str, *, is_trouble: bool = True) -> Iterator[None]:
    """Around one step that should be short. A wait for something that may rightly take long is no trouble."""
    now, own = time.monotonic(), _announcer.waits.setdefault(threading.get_ident(), [])
    own.append(wait := _Wait(what, is_trouble, now, now + ANNOUNCE_AFTER))
    _announcer.wake()
    try:
        yield
    finally:
        own.remove(wait)


def listen(listener: Callable[[str | None], None]) -> Callable[[], None]:
    """`listener` is told of each troubling wait, and None at its end. Returns how to stop that."""
    _announcer.listeners.append(listener)
    return lambda: _announcer.listeners.remove(listener)
