"""Why a file is in or out, where its time came from, and how much of it each consumer has."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing

from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.crawl import links
from dirscand.crawl.rules import Misreads, Rules
from dirscand.dating.window import EVERYTHING, UNDATED, timestamp_text
from dirscand.errors import reason
from dirscand.index.blocks import pack_stat
from dirscand.ingest import entries
from dirscand.ingest.jobs import handler_for, handlers_of
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.plan import Owed, is_written_off
from dirscand.report.consumers import consumers_of
from dirscand.text import byte_size, counted

Finding = tuple[str, str]  # a subject, and what there is to say about it
_STATES = {
    entries.PARTIAL: "stopped midway; the rest is owed",
    entries.HELD: "held",
    entries.UNREADABLE: "failed, and tried again on each run",
    entries.FAILED: "failed, and tried again when it changes",
    entries.UNHANDLED: "not read, as no handler took it",
    entries.SKIPPED: "written off by `marks skip`",
    entries.LATE: "written off: it arrived below the floor of `marks skip`",
    entries.ABSENT: "gone from the disk",
}


def locate(source: Source, given: str) -> bytes:
    """The path as the index spells it. A relative one may start here or at the root."""
    path = os.path.abspath(os.fsencode(given))
    if not os.path.lexists(path) and os.path.lexists(below := os.path.join(source.root, os.fsencode(given))):
        return os.path.normpath(below)
    parts = path.split(b"/")
    for at in range(1, len(parts)):  # links are resolved only down to the root
        if os.path.realpath(b"/".join(parts[:at]) or b"/") == source.root:
            return os.path.join(source.root, *parts[at:])
    return path


def explain(configuration: Configuration, source: Source, path: bytes) -> Iterator[Finding]:
    rules = Rules(source.selection, configuration.state.outputs())
    stamp, derived = b"", UNDATED
    try:
        found = os.stat(path)
        stamp = pack_stat(found)
        against = _against(rules, path) or (
            None if stat.S_ISREG(found.st_mode) else "it is not a regular file"
        )
    except OSError as error:
        against = f"it cannot be looked at: {reason(error)}"
    yield "selected", f"no: {against}" if against else "yes"
    if not against:
        derived, how = dated(rules, path, stamp)
        yield "time", how if derived == UNDATED else f"{timestamp_text(derived, source.zone)}, from {how}"
        yield "window", _window_finding(source, rules, path, derived)
        handlers = handlers_of(source)
        chosen = handler_for(handlers, path)
        yield "reader", "none takes this extension; set handler" if chosen is None else handlers[chosen].type
        if not os.access(path, os.R_OK):
            yield "access", "this user may not read it"
    names = consumers_of(configuration, source)
    for name in names:
        with closing(Ledger.peek(configuration.state, name)) as ledger:
            subject = f"consumer {name}"
            yield subject, _progress(ledger, path, stamp, derived)
            rejects = [reject for reject in ledger.rejects() if reject.path == path]
            for reject in rejects[:5]:
                yield subject, f"{reject.place} rejected: {reject.reason}"
            if len(rejects) > 5:
                yield subject, f"{len(rejects) - 5:,} more rejected; see `dirscand rejects`"
    if not names:
        yield "consumers", "none has run yet"


def _against(rules: Rules, path: bytes) -> str | None:
    prefix, name = entries.split_path(path)
    if not prefix.startswith(os.path.join(rules.root, b"")):
        return f"it is not under {os.fsdecode(rules.root)}"
    folder = rules.root
    for part in filter(None, prefix[len(folder) :].split(b"/")):
        if why := rules.against_directory(folder := os.path.join(folder, part)):
            return f"the directory {os.fsdecode(folder)} {why}"
    if not rules.takes_files_in(folder):
        return "its directory does not match directory_pattern"
    if why := rules.against_file(prefix, name):
        return f"it {why}"
    if not links.may_read(rules.root, path):
        return "it is behind a symlink that loops, or that leaves the root and belongs to another user"
    return None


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


def _progress(ledger: Ledger, path: bytes, stamp: bytes, derived: int) -> str:
    entry = ledger.entry(path)
    if not entry:
        if stamp and is_written_off(ledger, Owed(derived, path, stamp), ledger.meta.get("floor")):
            return "nothing: it is below the floor of `marks skip`"
        return "nothing delivered yet" + ("; it is owed" if derived != UNDATED else "")
    parts = []
    if (stream := ledger.stream(entry.stream)) and ledger.meta.get("kind") != "files":
        position = stream.position
        amount = counted(position.count + bool(position.tail), "record")
        parts.append(f"{amount} read" + ("" if position.by_count else f" ({byte_size(position.extent)})"))
        if stream.origin != path:
            parts.append(f"first as {os.fsdecode(stream.origin)}")
    if entry.state in _STATES:
        parts.append(_STATES[entry.state] + (f": {entry.note}" if entry.note else ""))
    if stamp and stamp != entry.stamp:
        parts.append("it has changed since, and what is new is owed")
    elif entry.state not in _STATES:
        parts.append("delivered in full")
    return "; ".join(parts)
