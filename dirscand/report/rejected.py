"""A rejected record itself, and the value that was refused. Both are read from its file, not stored."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from dirscand.clock import SYSTEM_CLOCK
from dirscand.config.handlers import Handler
from dirscand.errors import DirscandError
from dirscand.identity.terms import Terms
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import Entry, EntryState
from dirscand.ledger.rejects import RejectRow
from dirscand.readers.content import Content
from dirscand.readers.file import RecordFile
from dirscand.readers.lines import SettleState
from dirscand.readers.nested import flattened
from dirscand.readers.reader import reader_for
from dirscand.readers.records import Bad, Deferred, Held, Unreadable
from dirscand.records.batch import Batch
from dirscand.records.column import JSON, text_of
from dirscand.storage.base import Truncated
from dirscand.storage.places import storage_at

_LONGEST = 2000


class Shown(NamedTuple):
    reject: RejectRow
    content: str | None = None  # None: its file is gone, or holds it no more
    value: str | None = None


def shown_rejects(ledger: Ledger, configured: Sequence[Handler]) -> Iterator[Shown]:
    """Without `configured` handlers, those of the last run serve."""
    rejects = list(ledger.rejects.rows())
    streams = {reject.stream for reject in rejects}
    present = (
        [e for e in ledger.entries() if e.stream in streams and e.state is not EntryState.DEPARTED]
        if streams
        else []
    )
    entries = {entry.stream: entry for entry in sorted(present, key=lambda entry: not entry.copy_of)}
    handlers = tuple(configured) or msgspec.json.decode(
        ledger.meta.handlers or b"[]", type=tuple[Handler, ...]
    )
    terms = Terms(storage_at(ledger.meta.root or b"/"), SYSTEM_CLOCK, handlers)
    for stream, group in groupby(rejects, lambda reject: reject.stream):
        own, found = list(group), {}
        with suppress(OSError, Unreadable, Truncated, Held, DirscandError):
            found = _read(entries[stream], own, terms) if stream in entries else {}
        yield from (found.get(reject.number) or Shown(reject) for reject in own)


def _read(entry: Entry, rejects: list[RejectRow], terms: Terms) -> dict[int, Shown]:
    if not (handler := terms.handler_for(entry.path, entry)):
        return {}
    wanted, items = {reject.number: reject for reject in rejects if reject.reason}, dict[int, Any]()
    with closing(terms.storage.opener()) as opener, closing(opener.open(entry.path)) as opened:
        content = Content(opened.read, opened.size, handler)
        with closing(RecordFile(reader_for(handler), content, SettleState())) as file:
            if not file.starts_with(entry.position):
                return {}
            for chunk in file.read_again(entry.position):
                for at in [at for at, number in enumerate(chunk.numbers) if number in wanted]:
                    items[chunk.numbers[at]] = _item(chunk.records[at : at + 1])
                if len(items) == len(wanted):
                    break
        is_text = not (handler.filters or handler.members or reader_for(handler).is_binary)
        lines = _lines(content, {reject.line for reject in rejects}) if is_text else {}
    found = {}
    for number, item in items.items():
        reject, is_record = wanted[number], not isinstance(item, Bad)
        text = (
            JSON.encode(item).decode()
            if is_record and (entry.position.by_count or reject.line not in lines)
            else lines.get(reject.line)
        )
        found[number] = Shown(
            reject, _short(text), _short(_refused_value(item, reject.reason)) if is_record else None
        )
    return found


def _item(records: Any) -> Any:
    if not isinstance(records, Deferred):
        return records[0]
    columns: Any = records.joined([records])
    return Batch([], 1, columns.columns).records()[0]


def _lines(content: Content, numbers: set[int]) -> dict[int, str]:
    found: dict[int, bytes] = {}
    number, start, last = 1, b"", max(numbers)
    encoding = "utf-8" if content.transcoded else content.encoding
    for block in content.intact_blocks():
        *whole, start = (start[: 4 * _LONGEST] + block).split(b"\n")
        found |= {n: line for n, line in enumerate(whole, number) if n in numbers}
        if (number := number + len(whole)) > last:
            break
    found |= {number: start} if number in numbers else {}
    return {
        n: line[: 4 * _LONGEST].decode(encoding, "backslashreplace").strip("\r\ufeff")
        for n, line in found.items()
    }


def _refused_value(record: dict[str, Any], reason: str) -> str | None:
    """That of the field which the reason names first."""
    fields = record | flattened(record)
    reason = re.sub(r"^column .*?, from |^column |^fails the schema: |^the table refused it: ", "", reason)
    places = {name: re.search(rf"(?<!\w){re.escape(name)}(?!\w)", reason, re.I) for name in fields if name}
    named = [(found.start(), -len(name), name) for name, found in places.items() if found]
    if not named:
        return None
    value = fields[min(named)[2]]
    return value if type(value) is str else text_of(value)


def _short(text: str | None) -> str | None:
    return text if text is None or len(text) <= _LONGEST else text[:_LONGEST] + "..."
