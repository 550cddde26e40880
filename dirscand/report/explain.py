"""Why a file is in or out, where its time came from, and how much of it each consumer has."""

import os
from collections.abc import Iterator
from contextlib import closing

from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.crawl.rules import Misreads, Rules
from dirscand.dating.window import EVERYTHING, UNDATED, timestamp_text
from dirscand.deliver.stats import POSSIBLE_GAP
from dirscand.errors import reason
from dirscand.identity.reasons import WORDS
from dirscand.ledger import keys
from dirscand.ledger.backlog import is_below
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState, Reason
from dirscand.ledger.requests import as_a_run_would_find_it
from dirscand.readers.choosing import choose_handler, handlers_of, is_marker
from dirscand.report.consumers import consumers_of, hands_over_files
from dirscand.storage.base import split_path
from dirscand.storage.places import is_object, is_url, object_below
from dirscand.text import byte_size, counted

Finding = tuple[str, str]  # a subject, and what there is to say about it
_STATES = {
    EntryState.PARTIAL: "stopped midway; the rest is owed",
    EntryState.HELD: "held",
    EntryState.UNREADABLE: "failed, and tried again on each run",
    EntryState.FAILED: "failed, and tried again when it changes",
    EntryState.UNHANDLED: "not read, as no handler took it",
    EntryState.MARKER: "not read, as it is a marker or a README",
    EntryState.SKIPPED: "written off by `marks skip`",
    EntryState.LATE: "written off: it arrived below the floor of `marks skip`",
    EntryState.IGNORED: "not read",
    EntryState.DEPARTED: "gone from this path",
}


def locate(source: Source, given: str) -> bytes:
    """The path as the index spells it. A relative one may start here or at the root."""
    if is_object(source.root) or is_url(given):
        return object_below(source.root, given)
    path = os.path.abspath(os.fsencode(given))
    if not os.path.lexists(path) and os.path.lexists(below := os.path.join(source.root, os.fsencode(given))):
        return os.path.normpath(below)
    parts = path.split(b"/")
    for at in range(1, len(parts)):  # links are resolved only down to the root
        if os.path.realpath(b"/".join(parts[:at]) or b"/") == source.root:
            return os.path.join(source.root, *parts[at:])
    return path


def explain(configuration: Configuration, source: Source, path: bytes) -> Iterator[Finding]:
    outputs, names = configuration.state.outputs(), consumers_of(configuration, source)
    rules, storage, (prefix, name) = (
        Rules(source.selection, outputs),
        source.storage(outputs),
        split_path(path),
    )
    stamp, derived = None, UNDATED
    try:
        stamp = storage.stat(path).stamp
        against = rules.against_folder(prefix) or ((why := rules.against_file(prefix, name)) and f"it {why}")
    except OSError as error:
        against = f"it cannot be looked at: {reason(error)}"
    yield "selected", f"no: {against}" if against else "yes"
    if stamp and not against:
        derived, how = dated(rules, path, stamp)
        yield "time", how if derived == UNDATED else f"{timestamp_text(derived, source.zone)}, from {how}"
        yield "window", _window_finding(source, rules, path, derived)
        if not (names and all(hands_over_files(configuration, consumer) for consumer in names)):
            chosen = choose_handler(handlers_of(source), path)
            why = (
                "none: it is a marker or a README"
                if is_marker(path)
                else "none takes this extension; set handler"
            )
            yield "reader", chosen.type if chosen else why
        try:
            with closing(storage.opener()) as opener:
                opener.open(path).close()
        except OSError as error:
            yield "access", f"this user cannot read it: {reason(error)}"
    for consumer in names:
        with (
            closing(as_a_run_would_find_it(configuration.state, consumer, source.root)) as ledger,
            ledger.snapshot(),
        ):
            yield from (
                (f"consumer {consumer}", line) for line in _delivery(ledger, source, path, stamp, derived)
            )
    if not names:
        yield "consumers", "none has run yet"


def _delivery(
    ledger: Ledger, source: Source, path: bytes, stamp: bytes | None, derived: int
) -> Iterator[str]:
    if entry := ledger.entry(path) or (None if stamp else _last_departed(ledger, path)):
        yield _progress(entry, stamp, whole_files=ledger.meta.kind == "files")
        if entry.has_content or entry.reason is not Reason.UNKNOWN_CONTENT:
            yield WORDS[entry.reason] + (f" ({os.fsdecode(entry.copy_of)})" if entry.copy_of else "")
    elif is_below(ledger.meta.floor, derived):
        yield "nothing: it is below the floor of `marks skip`"
    else:
        yield "nothing delivered yet" + ("; it is owed" if derived != UNDATED else "")
    for gap in [gap for gap in ledger.gaps() if gap.path == path][-5:]:
        yield f"{timestamp_text(gap.time, source.zone)}: {POSSIBLE_GAP}"
    rejects = list(ledger.rejects.rows(path))
    yield from (f"{reject.place} rejected: {reject.reason}" for reject in rejects[:5])
    if len(rejects) > 5:
        yield f"{len(rejects) - 5:,} more rejected; see `dirscand rejects`"


def _last_departed(ledger: Ledger, path: bytes) -> Entry | None:
    entries = ledger.with_key(keys.by_former_path(ledger.stored_path(path)), 4)
    return max(
        (entry for entry in entries if entry.path == path), key=lambda entry: entry.since, default=None
    )


def dated(rules: Rules, path: bytes, stamp: bytes) -> tuple[int, str]:
    """A selected file's derived time, and where it came from or why there is none."""
    folder, name = os.path.split(path)
    selection = rules.selection
    misreads: Misreads = {}
    period = rules.place(folder, misreads).period
    (derived,) = rules.times(folder, [name], stamp, misreads)
    by_directory = "directory" in selection.last_modified_methods
    if by_directory and not (period and "file" in selection.last_modified_methods):
        what, option = "its directory", "layout" if selection.layout else "last_modified_dir_regex"
    elif selection.last_modified_file_regex:
        what, option = "its name", "last_modified_file_regex"
    else:
        return derived, "its mtime"
    if misreads:
        return derived, f"none: the match of {option} in {what} {next(iter(misreads))}"
    return derived, f"none: {what} does not match {option}" if derived == UNDATED else f"{what} ({option})"


def _window_finding(source: Source, rules: Rules, path: bytes, derived: int) -> str:
    window, period = source.window(), rules.place(os.path.dirname(path), {}).period
    if derived == UNDATED:
        return "with no time it is in no window, and not in `auto`; `ingest --start none` delivers it"
    if window == EVERYTHING:
        return "in: the source has no window"
    described = window.describe(source.zone)
    if not window.start <= derived <= window.end:
        return f"out: the window is {described}"
    if period and not period.overlaps(window):
        return f"out: its directory's period lies outside the window, {described}"
    return f"in: {described}"


def _progress(entry: Entry, stamp: bytes | None, *, whole_files: bool) -> str:
    parts, position = [], entry.position
    if entry.has_content and not (whole_files or entry.copy_of):
        amount = counted(position.count + bool(position.tail), "record")
        parts.append(f"{amount} read" + ("" if position.by_count else f" ({byte_size(position.extent)})"))
        if entry.origin:
            parts.append(f"first as {os.fsdecode(entry.origin)}")
    if entry.state in _STATES:
        parts.append(_STATES[entry.state] + (f": {entry.note}" if entry.note else ""))
    if stamp and stamp != (entry.watched or entry.stamp):
        parts.append("it has changed since, and what is new is owed")
    elif entry.state not in _STATES:
        parts.append("delivered in full")
    return "; ".join(parts)
