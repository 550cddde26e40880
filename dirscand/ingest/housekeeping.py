"""Ledger work that opens no file: requests from other commands, write-offs, absences and retention."""

import os
import time
from collections.abc import Iterable, Iterator

from dirscand.config.source import Source
from dirscand.database import transaction
from dirscand.ingest.entries import ABSENT, LATE, SKIPPED, Entry, Update
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.plan import Owed, is_written_off
from dirscand.text import storable

_TIDY_EVERY = 86400.0
_BATCH = 20_000


def obey_requests(ledger: Ledger, readers: str) -> None:
    """`marks reset` and `rejects retry` leave a request, so that they work beside a running consumer."""
    meta = ledger.meta
    if meta.get("reset"):
        ledger.reset()
    if meta.get("retry") or meta.get("readers") != readers:
        with transaction(ledger.connection):
            ledger.reopen_failures()
            meta.set("retry", None)
            meta.set("readers", readers)


def template_name(source: Source) -> str:
    """The ledger of a `marks skip` that came before any consumer. Each new one starts as its copy."""
    return f"floor of {storable(source.root)}"


def write_off(ledger: Ledger, files: Iterable[Owed]) -> int:
    """Note the files below the floor of `marks skip`, and return how many there were."""
    floor = ledger.meta.get("floor")
    if floor is None:
        return 0
    state = LATE if ledger.meta.get("floor_applied") == floor else SKIPPED
    updates: list[Update] = []
    count = 0
    for owed in files:
        if owed.time >= floor:
            break
        if is_written_off(ledger, owed, floor):
            entry = ledger.entry(owed.path)
            own = entry.state if entry and entry.state in (SKIPPED, LATE) else state
            updates.append(Update(owed.path, Entry(None, owed.stamp, owed.time, own, None, time.time())))
            count += 1
        if len(updates) == _BATCH:
            ledger.apply(updates)
            updates = []
    ledger.apply(updates)
    if state == SKIPPED:
        ledger.meta.set("floor_applied", floor)
    return count


def is_absent(path: bytes, device: int | None) -> bool:
    """Whether a file is gone for certain, as opposed to unreadable or unmounted."""
    above = path
    while True:
        try:
            found = os.stat(above)
            if above == path:
                return False
            with os.scandir(above) as entries:
                return found.st_dev == device or device is None or next(entries, None) is not None
        except (FileNotFoundError, NotADirectoryError):
            above = os.path.dirname(above)
        except OSError:
            return False


def _confirmed_absent(ledger: Ledger, path: bytes, entry: Entry) -> bool:
    stream = ledger.stream(entry.stream)
    return is_absent(path, stream.device if stream else None)


def absences(ledger: Ledger, paths: Iterable[bytes]) -> Iterator[tuple[bytes, Entry]]:
    """A file that the patterns now leave out is not absent, and keeps its entry."""
    for path in dict.fromkeys(paths):
        entry = ledger.entry(path)
        if entry and entry.state != ABSENT and _confirmed_absent(ledger, path, entry):
            yield path, entry


def marked_absent(path: bytes, entry: Entry) -> Update:
    return Update(path, Entry(entry.stream, entry.stamp, entry.time, ABSENT, None, time.time()))


def expire(ledger: Ledger, source: Source) -> None:
    now = time.time()
    if abs(now - ledger.meta.get("tidied", 0)) >= min(source.retention, _TIDY_EVERY):
        old = ledger.entries_in(ABSENT, before=now - source.retention)
        ledger.forget(
            [path for path, entry in old if _confirmed_absent(ledger, path, entry)], source.retention
        )
