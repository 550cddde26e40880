"""Make files owed again, or write them off: `marks skip`, `marks reset`, `rejects retry` and replays."""

import os
from collections.abc import Container
from contextlib import closing
from itertools import islice

from msgspec.structs import replace

from dirscand.dating.window import Window
from dirscand.ledger import schema
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import NOT_READ, WRITTEN_OFF, Entry, EntryState, Reason
from dirscand.state.folder import State
from dirscand.text import storable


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
    ledger.revise(lambda e: _owed_whole(e) if e.batch > after_batch or e.stream in lost else e)


def owe_window(ledger: Ledger, window: Window, paths: Container[bytes]) -> None:
    """For a replay of `paths`, and of the window's files that no index holds."""

    def revised(entry: Entry) -> Entry:
        unindexed = not entry.indexed or entry.state is EntryState.DEPARTED
        if entry.path in paths or (unindexed and window.start <= entry.time <= window.end):
            return _owed_whole(entry)
        return entry

    ledger.revise(revised)


def withdraw_rewritten(ledger: Ledger, paths: Container[bytes]) -> None:
    """Have the rows go that earlier versions of these files have left. Those of a truncated log stay."""
    with ledger.writing():
        for old in [e for e in ledger.entries() if e.rewritten and not e.grown]:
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
