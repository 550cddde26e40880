"""Make files owed again, or write them off: `marks skip`, `marks reset`, `rejects retry` and replays."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import closing
from functools import lru_cache
from itertools import islice

import msgspec
from msgspec.structs import replace

from dirscand.config.source import Selection
from dirscand.crawl.rules import Rules
from dirscand.dating.window import Window
from dirscand.ledger import schema
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import NOT_READ, WRITTEN_OFF, Entry, EntryState, Reason
from dirscand.state.folder import State
from dirscand.text import storable

_has_a_logs_name = re.compile(rb"(?i)(?:[._-](?:log|out|err)|/[^/.]+)\Z").search


class Reload(msgspec.Struct, frozen=True):
    """A request to make the destination equal to some files."""

    start: int
    end: int
    paths: tuple[bytes, ...] = ()  # of files or folders; all, if there are none
    narrowed: tuple[bytes, str] | None = None  # the root, and what flags such as --file-pattern leave of it

    def takes(self, path: bytes) -> bool:
        if self.narrowed and not _rules_of(*self.narrowed).indexes_path(path):
            return False
        return not self.paths or any(path == own or path.startswith(own + b"/") for own in self.paths)


@lru_cache(maxsize=1)
def _rules_of(root: bytes, narrowing: str) -> Rules:
    return Rules(Selection.narrowed(root, narrowing), ())


def is_correction(old: Entry, *, by_stat: bool, named: Container[bytes] | None = ()) -> bool:
    """Whether what has replaced `old` corrects it. What follows in a log that was emptied does not.

    A file that is dated by its name or directory stands for its period. Of any other, we go by whether it
    grew, and by its name unless the user has `named` it. None names all files.
    """
    if not by_stat or old.grown:
        return not by_stat
    is_named = named is None or old.first_path in named
    return is_named or not (old.succeeds_a_log or _has_a_logs_name(old.first_path))


def template_name(root: bytes) -> str:
    """The ledger of a `marks skip` that came before any consumer. Each new one starts as its copy."""
    return f"floor of {storable(root)}"


def inherit_floor(ledger: Ledger, state: State, root: bytes) -> None:
    path = schema.ledger_path(state, template_name(root))
    if not ledger.meta.name and ledger.meta.floor is None and os.path.exists(path):
        with closing(Ledger(schema.connect(path))) as template, template.snapshot(), ledger.writing():
            ledger.set_root(root)
            entries = template.entries()
            while part := list(islice(entries, 20_000)):
                ledger.store(part)
            ledger.meta.floor, ledger.meta.floor_applied = template.meta.floor, template.meta.floor_applied


def as_a_run_would_find_it(state: State, consumer: str, root: bytes) -> Ledger:
    """To look at. A consumer that never ran gets the floor that it would inherit."""
    exists = os.path.exists(schema.ledger_path(state, consumer))
    return Ledger.peek(state, consumer if exists else template_name(root))


def obey_requests(ledger: Ledger, readers: str) -> None:
    """`marks reset` and `rejects retry` leave a request, so that they work beside a running consumer."""
    meta = ledger.meta
    if meta.reset:
        reset(ledger)
    if meta.retry or meta.readers != readers:
        with ledger.writing():
            failed = ledger.entries_in(*NOT_READ)
            ledger.store([_owed(entry) for entry in failed])
            if streams := ledger.rejects.wanted_again():
                ledger.revise(lambda entry: _owed(entry) if entry.stream in streams else entry)
            meta.retry, meta.readers = 0, readers


def _owed(entry: Entry) -> Entry:
    return entry if entry.state is EntryState.DEPARTED else replace(entry, state=EntryState.PARTIAL)


def _owed_whole(entry: Entry) -> Entry:
    """The stream keeps its id, so that its rows are replaced and not doubled."""
    if entry.reason is Reason.WITHDRAWN or not entry.has_content:
        return entry
    return replace(_owed(entry), redo_from=0)


def owe_again(ledger: Ledger, after_batch: int) -> None:
    """Owe again, whole, each stream that had a part in a later batch."""
    copied = {entry.stream for entry in ledger.entries() if entry.copy_of}
    lost = {e.stream for e in ledger.entries() if e.stream in copied and e.batch > after_batch}
    # A backup from before a correction has the rows that it withdrew.
    withdrawn: dict[bytes, set[int]] = defaultdict(set)
    for entry in ledger.entries() if after_batch > 0 else ():
        if entry.reason is Reason.WITHDRAWN and entry.copy_of:
            withdrawn[entry.copy_of].add(entry.stream)

    def revised(entry: Entry) -> Entry:
        if entry.batch <= after_batch and entry.stream not in lost:
            return entry
        streams = withdrawn.get(entry.path, set()) if not entry.copy_of else set()
        return replace(
            _owed_whole(entry), withdraws=(*entry.withdraws, *streams - {entry.stream, *entry.withdraws})
        )

    ledger.revise(revised)


def owe_window(
    ledger: Ledger, window: Window, paths: Container[bytes], rules: Rules, reload: Reload | None
) -> None:
    """For a replay of `paths`, and of the window's files that no index holds."""

    def revised(entry: Entry) -> Entry:
        unindexed = not entry.indexed or entry.state is EntryState.DEPARTED
        is_wanted = entry.path in paths or (unindexed and window.start <= entry.time <= window.end)
        # To a run with --file-pattern, the other files look as if they had vanished.
        is_selected = is_wanted and (not entry.indexed or rules.indexes_path(entry.path))
        return _owed_whole(entry) if is_selected and (not reload or reload.takes(entry.path)) else entry

    ledger.revise(revised)


def owed_again(ledger: Ledger) -> set[int]:
    """The streams of which something that was delivered is owed once more."""
    return {entry.stream for entry in ledger.entries() if entry.redo_from is not None}


def end_replay(ledger: Ledger, still_owed: Container[int]) -> None:
    """A file that the replay did not find, and that comes back later, is not replayed then."""
    missed = (e for e in ledger.entries_in(EntryState.DEPARTED) if e.redo_from is not None)
    ledger.store([replace(e, redo_from=None) for e in missed if e.stream not in still_owed])


def withdraw_rewritten(
    ledger: Ledger, paths: Container[bytes], loaded: Iterable[Entry], corrects: Callable[[Entry], bool]
) -> None:
    """Have the rows go that earlier versions of these files have left. Those of a truncated log stay.

    The destination has rows of the `loaded` entries, some of which the ledger may have forgotten.
    """
    with ledger.writing():
        olds = [entry for entry in ledger.entries() if entry.rewritten]
        suspects = {e.stream: e for e in loaded if e.path in paths and not e.origin}
        for entry in ledger.entries() if suspects else ():
            if entry.reason is not Reason.WITHDRAWN:
                suspects.pop(entry.stream, None)
        for old in suspects.values():
            if (new := ledger.entry(old.path)) and (old.rewritten or not new.succeeds_a_log):
                olds.append(replace(old, state=EntryState.DEPARTED))
        for old in list(filter(corrects, olds)):
            path = old.path if old.state is EntryState.DEPARTED else old.first_path  # else it is a backup
            if path in paths and (new := ledger.entry(path)) and not new.copy_of:
                withdrawn = replace(
                    old, reason=Reason.WITHDRAWN, copy_of=path, rewritten=False, redo_from=None
                )
                ledger.store([withdrawn, replace(new, withdraws=(*new.withdraws, old.stream))])


def reset(ledger: Ledger) -> None:
    def revised(entry: Entry) -> Entry | None:
        if entry.has_content or entry.copy_of:
            return _owed_whole(entry)
        return None if entry.state in (*WRITTEN_OFF, *NOT_READ) else entry

    with ledger.writing():
        ledger.revise(revised)
        meta = ledger.meta
        meta.mark = meta.newest = meta.floor = meta.floor_applied = None
        meta.reset, meta.adopt = 0, 1
        if meta.kind != "stored":
            meta.columns = b""
