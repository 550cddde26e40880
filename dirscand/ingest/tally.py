"""What a run did, and what it has to say about it."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from dirscand.ingest.entries import FAILED, HELD, UNHANDLED, UNREADABLE, VANISHED, Entry, Update, place_of
from dirscand.text import counted

log = logging.getLogger(__name__)
_NAMED = 10  # of each kind; the rest are only counted


@dataclass
class Tally:
    files: int = 0
    records: int = 0
    rejects: int = 0
    failed: int = 0
    held: int = 0
    unhandled: int = 0
    written_off: int = 0
    problems: list[str] = field(default_factory=list)
    _named: dict[str, int] = field(default_factory=dict)

    @property
    def incomplete(self) -> bool:
        return bool(self.rejects or self.failed or self.problems)

    def start_over(self) -> None:
        """For a follower's next round: name problems again, and keep only the running totals."""
        self.failed = self.held = self.unhandled = 0
        self.problems, self._named = [], {}

    def add(self, updates: Iterable[Update]) -> None:
        for update in updates:
            self.records += update.records
            self.files += update.counts
            self.rejects += len(update.rejects)
            for reject in update.rejects[:_NAMED]:
                place = place_of(reject.line, reject.number)
                self._say("reject", f"{os.fsdecode(update.path)}, {place}: rejected: {reject.reason}")

    def add_leftover(self, path: bytes, entry: Entry) -> None:
        """Name a file that is not delivered in full."""
        name = os.fsdecode(path)
        if entry.note == VANISHED:
            self._say("vanished", f"{name}: {VANISHED}", problem=False)
        elif entry.state in (FAILED, UNREADABLE):
            self.failed += 1
            self._say(FAILED, f"{name}: failed: {entry.note}")
        elif entry.state == HELD:
            self.held += 1
            self._say(HELD, f"{name}: held: {entry.note}", problem=False)
        elif entry.state == UNHANDLED:
            self.unhandled += 1
            self._say(
                UNHANDLED, f"{name}: no handler takes this file; set handler, or exclude it", problem=False
            )

    def _say(self, kind: str, message: str, *, problem: bool = True) -> None:
        self._named[kind] = self._named.get(kind, 0) + 1
        if self._named[kind] <= _NAMED:
            log.warning(message)
            self.problems += [message] * problem

    def summary(self, *, records: bool = True) -> str:
        text = counted(self.files, "file")
        extras = {
            "rejected": self.rejects and counted(self.rejects, "record"),
            "failed": self.failed and counted(self.failed, "file"),
            "held": self.held and counted(self.held, "file"),
            "without a handler": self.unhandled and counted(self.unhandled, "file"),
            "below the floor of `marks skip`": self.written_off and counted(self.written_off, "file"),
        }
        text = f"{counted(self.records, 'record')} from {text}" if records else text
        return "; ".join([text, *(f"{amount} {what}" for what, amount in extras.items() if amount)])
