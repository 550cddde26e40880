"""A handler made ready for use: its format, and what is done to each record after parsing."""

import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from dirscand.config.handlers import BUILT_IN, PLUGIN_GROUP, Handler
from dirscand.config.source import Source
from dirscand.errors import ConfigError
from dirscand.identity.names import Kind, live_names
from dirscand.imports import let_pandas_in
from dirscand.readers.batch import Batch
from dirscand.readers.coercion import CONVERTERS
from dirscand.readers.compression import compression_of
from dirscand.readers.jsonlines import JsonLines
from dirscand.readers.position import whole_position
from dirscand.readers.records import Bad, Item, LineFormat, Record

DEFAULT_HANDLERS = (
    Handler("jsonfile", extension=(".json", ".jsonl", ".ndjson")),
    Handler("csvfile", extension=(".csv", ".tsv", ".psv")),
    Handler("textfile", extension=(".log", ".txt", ".out", ".err")),
)


def choose_handler(handlers: Sequence[Handler], path: bytes) -> int | None:
    """By the extension of the file's name, or else of its live name. One with no extension takes the rest."""
    name = path.rpartition(b"/")[2]
    if (found := _by_extension(handlers, name)) is not None:
        return found
    for live, kind, token in live_names(name):
        # An editor's backup is read only where it is known to continue a file.
        if (kind is not Kind.BACKUP or b"bak" in token) and (
            found := _by_extension(handlers, live)
        ) is not None:
            return found
    return next((number for number, handler in enumerate(handlers) if not handler.extension), None)


def _by_extension(handlers: Sequence[Handler], name: bytes) -> int | None:
    lowered = os.fsdecode(name).lower()
    for number, handler in enumerate(handlers):
        if lowered.endswith(handler.extension):
            return number
    return None


def handlers_of(source: Source) -> tuple[Handler, ...]:
    return source.handlers or DEFAULT_HANDLERS


def require_readers(source: Source) -> None:
    """Find a bad schema, log format or plug-in before any file is opened."""
    for handler in source.handlers:
        reader_for(handler)


class Reader:
    def __init__(self, handler: Handler, to_json: bool = False) -> None:
        self.handler = handler
        self.plugin = None if handler.type in BUILT_IN else _load_plugin(handler)
        self.line_format = _line_format(handler)
        self._steps: list[Callable[[Record], Item]] = []
        if handler.types:
            self._types = {name: (kind, CONVERTERS[kind]) for name, kind in handler.types}
            self._steps.append(self._typed)
        if handler.record_schema_path:
            from dirscand.readers.schema import Schema

            self._steps.append(Schema(handler.record_schema_path, handler.type == "csvfile").check)
        if handler.field_names and not handler.record_passthrough:
            names = handler.field_names
            self._steps.append(lambda record: dict(zip(names, map(record.get, names))))
        # From JSON to JSON with nothing to change, a record need only be checked, not built.
        self.verbatim = to_json and not self._steps
        self._json = JsonLines(handler) if handler.type == "jsonfile" else None
        is_special = self.plugin or handler.filters or handler.record_separator
        self._reads_plain_lines = handler.encoding == "utf-8" and not is_special

    def read_whole(self, data: bytes) -> Batch | None:
        """A shortcut for the small, regular file that `data` is all of. None: it needs a RecordFile."""
        if not (self._reads_plain_lines and data.endswith(b"\n")) or 0 in data or 13 in data:  # NUL, CR
            return None
        if not data.isascii() and (BOM_UTF8 in data or data[0] >= 0xFE or compression_of(data)):
            return None
        lines = data.split(b"\n")
        lines.pop()
        if self._json:  # a document has lines too, but they are no records
            records = self._json.objects(data, lines, self.verbatim)
            count = len(lines)
            return (
                Batch(records, range(count), range(1, count + 1), whole_position(data, count, count, None))
                if records
                else None
            )
        line_format = self.line_format(None)
        records, numbers, left = line_format.parse(lines, 1, False)
        position = whole_position(data, len(records), len(lines), line_format.context)
        return None if left else Batch(records, range(len(records)), numbers, position)

    def shape(self, items: list[Any]) -> list[Any]:
        for step in self._steps:
            items = [item if type(item) is Bad else step(item) for item in items]
        return items

    def _typed(self, record: Record) -> Item:
        if None in self._types:
            return dict(zip(record, map(self._types[None][1], record.values())))
        typed = dict(record)
        for name, (kind, convert) in self._types.items():
            if name and (value := record.get(name)) is not None:
                try:
                    typed[name] = None if value == "" and kind != "string" else convert(value)
                except ValueError:
                    hint = "; write numbers as 1234.5" if re.search(r"\d[, ']\d", str(value)) else ""
                    return Bad(f"{name} is not of type {kind}{hint}")
        return typed


def _line_format(handler: Handler) -> Callable[[Any], LineFormat]:
    if handler.type == "csvfile":
        from dirscand.readers.csvfile import CsvLines

        return partial(CsvLines, handler)
    if handler.type == "webserverlog":
        from dirscand.readers.weblog import WebLog

        shared = WebLog(handler)
        return lambda context: shared
    return partial(JsonLines if handler.type == "jsonfile" else LineFormat, handler)


def _load_plugin(handler: Handler) -> Callable[[Any], Any]:
    from importlib.metadata import entry_points

    let_pandas_in()
    try:
        read = entry_points(group=PLUGIN_GROUP)[handler.type].load()
    except Exception as error:
        raise ConfigError(f"the reader plug-in {handler.type!r} cannot be loaded: {error!r}") from None
    return lambda stream: read(stream, json.loads(handler.plugin_options))


reader_for = lru_cache(maxsize=64)(Reader)
