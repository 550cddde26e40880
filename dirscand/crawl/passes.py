"""A pass: how closely to look, and what is left to look at."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from dirscand.config.source import Source
from dirscand.crawl.rules import Misreads
from dirscand.dating.window import EVERYTHING, UNDATED, Window
from dirscand.text import counted


def routine_horizon(source: Source) -> int:
    return int(time.time() - source.lookback) if source.lookback else UNDATED


@dataclass(eq=False)
class Pass:
    window: Window = EVERYTHING
    full: bool = False  # list and stat everything; else only where a directory's stamp has changed
    stats: bool = True  # False where names and listings suffice
    revalidates: bool = False  # on a network mount, ask the server and not the client's cache
    descends: bool = True  # False: enter only subdirectories that are new or replaced
    horizon: int = UNDATED  # dated directories that end before this are left as they are
    # Directories that this pass, or one that shares the set, listed for the first time.
    first_seen: set[int] | None = None
    enters: Callable[[bytes], bool] | None = None  # for a question that is narrower than the index
    rate: int | None = None  # file system calls a second

    directories: list[int] = field(default_factory=list)
    # Directory, names in it, and whether the names come from outside (else from our own listing).
    named: deque[tuple[int, list[bytes], bool]] = field(default_factory=deque)
    in_flight: int = 0
    not_before: float = 0.0
    job_size: int = 16  # directories for one task
    visited: int = 0
    skipped: int = 0
    misreads: Misreads = field(default_factory=dict)

    @property
    def done(self) -> bool:
        return not (self.directories or self.named or self.in_flight)

    def look_at(self, directory: int, names: list[bytes], chunk: int, *, outside: bool) -> None:
        self.named += [(directory, names[at : at + chunk], outside) for at in range(0, len(names), chunk)]

    def take_warnings(self) -> list[str]:
        misreads, self.misreads = self.misreads, {}
        return [
            f"no time for {counted(count, 'name')} whose match {kind}, such as {os.fsdecode(example)}"
            for kind, (count, example) in misreads.items()
        ]
