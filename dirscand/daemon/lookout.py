"""What a resting consumer has to be woken for, other than its index: requests, and its open files' growth.

A thread of its own looks, as these calls may hang on a dead mount.
"""

import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from dirscand.errors import DirscandError

if TYPE_CHECKING:
    from dirscand.daemon.supervisor import Supervised

Signs = tuple[tuple[int, int, int] | None, ...]
_PAUSE, _PAUSE_EACH, _LONGEST_PAUSE = 0.5, 0.025, 3.0  # between looks: longer with each consumer


def _sign(file: str | int) -> tuple[int, int, int] | None:
    """None for an empty file too, as a mere reader of a database leaves an empty WAL."""
    with suppress(OSError):
        if (found := os.stat(file)).st_size:
            return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def signs_of(path: str | None) -> Signs:
    """Of a database or a folder. They differ once it has been written to."""
    return (_sign(path), _sign(f"{path}-wal")) if path else ()


def _inode(signs: Signs) -> int | None:
    return signs[0][0] if signs and signs[0] else None


class Lookout:
    def __init__(self, consumers: "Callable[[], Iterable[Supervised]]") -> None:
        self._consumers = consumers
        self._ledgers: dict[str, Signs] = {}
        self._stopping = threading.Event()
        threading.Thread(target=self._run, name="lookout", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        sharing: dict[str | None, list[Supervised]] = defaultdict(list)
        while not self._stopping.wait(
            min(_LONGEST_PAUSE, _PAUSE + _PAUSE_EACH * sum(map(len, sharing.values())))
        ):
            sharing.clear()
            for own in self._consumers():
                sharing[own.consumer.to.path].append(own)
            for path, consumers in sharing.items():
                self._look_at_destination(path, consumers)
                for own in consumers:
                    if (resting := own.resting) and (resting.has_grown() or self._has_request(own)):
                        resting.is_called = True

    @staticmethod
    def _look_at_destination(path: str | None, consumers: "list[Supervised]") -> None:
        """What our own consumers write to a database that they share is no news to the others."""
        resting = [own.resting for own in consumers if own.resting]
        if path and len(resting) == len(consumers):
            signs = signs_of(path)
            if all(own.destination != signs for own in resting):
                for own in resting:
                    own.has_doubts = True
                    own.is_called |= _inode(own.destination) != _inode(signs)

    def _has_request(self, own: "Supervised") -> bool:
        from dirscand.ledger.ledger import Ledger

        if self._ledgers.get(own.ledger_path) == (signs := signs_of(own.ledger_path)):
            return False
        self._ledgers[own.ledger_path] = signs
        try:
            with closing(Ledger.peek(own.state, own.consumer.name)) as ledger:
                return bool(
                    not ledger.meta.name or ledger.meta.reset or ledger.meta.retry or ledger.meta.reload
                )
        except (OSError, sqlite3.Error, DirscandError):
            return True
