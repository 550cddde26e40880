"""Which handler takes a file."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from dirscand.config.handlers import BUILT_IN, Handler
from dirscand.config.source import Source
from dirscand.dating.patterns import compiled
from dirscand.identity.names import Kind, live_names

DEFAULT_HANDLERS = (
    Handler("jsonfile", extension=(".json", ".jsonl", ".ndjson")),
    Handler("csvfile", extension=(".csv", ".tsv", ".psv")),
    Handler("textfile", extension=(".log", ".txt", ".out", ".err")),
    Handler("parquetfile", extension=(".parquet",)),
    Handler("excelfile", extension=(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")),
)
_ARCHIVE = Handler("zipfile")
_is_marker = re.compile(
    rb"(?is)_(?:success|manifest\.json|metadata|common_metadata|(?:started|committed)_\d+)|readme.*"
).fullmatch


def handlers_of(source: Source) -> tuple[Handler, ...]:
    return source.handlers or DEFAULT_HANDLERS


def is_marker(path: bytes) -> bool:
    """Files such as _SUCCESS and README.txt say something about the data beside them, and are none."""
    return path.endswith(b".crc") or bool(_is_marker(path, path.rfind(b"/") + 1))


def choose_handler(handlers: Sequence[Handler], path: bytes) -> Handler | None:
    """The first whose pattern and extension fit the file, or its live name. One with neither takes any."""
    folder, slash, name = path.rpartition(b"/")
    names = [name]
    # An editor's backup is read only where it is known to continue a file.
    names += [live for live, kind, token in live_names(name) if kind is not Kind.BACKUP or b"bak" in token]
    holds_data = not is_marker(name)
    able = [handler for handler in handlers if handler.pattern or holds_data]
    choosy = [handler for handler in able if handler.pattern or handler.extension]
    found = next(
        (handler for own in names for handler in choosy if _takes(handler, folder + slash + own)), None
    )
    rest = next((handler for handler in able if not (handler.pattern or handler.extension)), None)
    found = found or rest
    is_archive = name.lower().endswith(b".zip") and holds_data
    if not is_archive or (found and (found.filters or found.type not in BUILT_IN)):
        return found
    # Where a pattern has chosen by the archive's own path, that choice holds for all members.
    members = (
        (replace(found, pattern=None),) if found and found.pattern and found.type != "zipfile" else handlers
    )
    # One that is named for what it holds, such as app.log.1.zip, is only that file, compressed.
    is_named = found and b"." in name[:-4] and found.type not in ("parquetfile", "excelfile")
    return replace(found if found and is_named else _ARCHIVE, members=tuple(members))


def _takes(handler: Handler, path: bytes) -> bool:
    if handler.extension and not os.fsdecode(path).lower().endswith(handler.extension):
        return False
    return not handler.pattern or bool(compiled(handler.pattern).search(path))
