"""What a run did, and what it has to say about it."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from dirscand.dating.window import Window
from dirscand.ledger.model import Entry, EntryState, Reject, Update, place_of
from dirscand.problems import Problem
from dirscand.text import counted

log = logging.getLogger(__name__)
_NAMED = 10  # of each kind; the rest are only counted
POSSIBLE_GAP = "possible gap: it was replaced, and lines written just before that may be lost"


@dataclass
class RunStats:
    names_leftovers_at_once: bool = False  # else the run names them at its end, from the ledger
    expected: int = 0  # files in the backlog
    window: Window | None = None  # with `auto` resolved
    files: int = 0
    records: int = 0
    rejects: int = 0
    set_aside: int = 0  # rows of totals and the like
    rescued: Counter[str] = field(default_factory=Counter)  # values that did not fit, by field
    failed: int = 0
    held: int = 0
    unhandled: int = 0
    written_off: int = 0
    passed_over: int = 0
    gaps: int = 0
    rows_left: int = 0
    problems: list[Problem] = field(default_factory=list)
    remarks: list[Problem] = field(default_factory=list)  # on what was set aside
    _named: dict[str, int] = field(default_factory=dict)

    @property
    def incomplete(self) -> bool:
        return bool(self.rejects or self.failed or self.problems)

    def start_over(self) -> None:
        """For a follower's next round: name problems again, and keep only the running totals."""
        self.failed = self.held = self.unhandled = 0
        self.problems, self.remarks, self._named = [], [], {}

    def add(self, updates: Iterable[Update]) -> None:
        for update in updates:
            self.records += update.records
            self.files += update.completes
            if (
                update.rejects
                or update.entry.state >= EntryState.HELD
                or update.rows_left
                or update.is_passed_over
            ):
                self._add_trouble(update)

    def _add_trouble(self, update: Update) -> None:
        entry = update.entry
        faults = [reject for reject in update.rejects if reject.is_fault]
        others = [reject for reject in update.rejects if reject.reason and not reject.is_fault]
        self.rejects += len(faults)
        self.set_aside += len(others)
        self.rows_left += update.rows_left
        self.passed_over += update.is_passed_over
        for reject in faults[:_NAMED]:
            self._say("reject", entry.path, f": rejected: {reject.reason}", reject=reject)
        for reject in others[:_NAMED]:
            self.remarks += self._say(
                "set aside", entry.path, f": {reject.reason}", problem=False, reject=reject
            )
        if update.gap:
            self.gaps += 1
            self._say("gap", entry.path, f": {POSSIBLE_GAP}; if logs go outside the root, set rotated_to")
        # A follower meets unfinished lines all the time.
        if (
            self.names_leftovers_at_once
            and not update.forget
            and (entry.state is not EntryState.HELD or self.window is None)
        ):
            self.add_leftover(entry)

    def add_leftover(self, entry: Entry) -> None:
        """Name a file, if it is not delivered in full."""
        if entry.state in (EntryState.FAILED, EntryState.UNREADABLE):
            self.failed += 1
            self._say("failed", entry.path, f": failed: {entry.note}")
        elif entry.state is EntryState.HELD:
            self.held += 1
            self._say("held", entry.path, f": held: {entry.note}", problem=False)
        elif entry.state is EntryState.UNHANDLED:
            self.unhandled += 1
            advice = ": no handler takes this file; set handler, or exclude it"
            self._say("unhandled", entry.path, advice, problem=False)

    def add_stray(self, path: bytes) -> None:
        self.gaps += 1
        why = "it was moved away or deleted while it had a writer, and then its follower stopped"
        self._say("gap", path, f": possible gap: {why}; if logs go outside the root, set rotated_to")

    def add_vanished(self, path: bytes) -> None:
        self._say("vanished", path, ": it went away before it could be read", problem=False)

    def add_failure(self, reason: str) -> None:
        log.warning(reason)
        self.problems.append(Problem.of(reason, None, reason))

    def _say(
        self, kind: str, path: bytes, words: str, *, problem: bool = True, reject: Reject | None = None
    ) -> list[Problem]:
        self._named[kind] = self._named.get(kind, 0) + 1
        if self._named[kind] > _NAMED:
            return []
        name, place = os.fsdecode(path), f", {place_of(reject.line, reject.number)}" if reject else ""
        reason = reject.reason if reject else words.removeprefix(": ").removeprefix("failed: ")
        line, number = (reject.line or None, reject.number) if reject else (None, None)
        said = Problem.of(name + place + words, name, reason, line, number)
        log.warning(said)
        self.problems += [said] * problem
        return [said]

    def summary(self, *, records: bool = True) -> str:
        text = counted(self.files, "file")
        how = "`ingest --replay --on-rewrite replace` removes them"
        fields = ", ".join(name for name, _ in self.rescued.most_common(3)) + " and others" * (
            len(self.rescued) > 3
        )
        extras = {
            "rejected": self.rejects and counted(self.rejects, "record"),
            "set aside": self.set_aside and counted(self.set_aside, "row"),
            f"rescued, as they did not fit a column for {fields} (see _rescued)": self.rescued
            and counted(self.rescued.total(), "value"),
            "failed": self.failed and counted(self.failed, "file"),
            "changed, and not handed over again": self.passed_over and counted(self.passed_over, "file"),
            "held": self.held and counted(self.held, "file"),
            "without a handler": self.unhandled and counted(self.unhandled, "file"),
            "below the floor of `marks skip`": self.written_off and counted(self.written_off, "file"),
            "with a possible gap": self.gaps and counted(self.gaps, "file"),
            f"of rewritten files kept ({how})": self.rows_left and counted(self.rows_left, "old row"),
        }
        text = f"{counted(self.records, 'record')} from {text}" if records else text
        return "; ".join([text, *(f"{amount} {what}" for what, amount in extras.items() if amount)])
