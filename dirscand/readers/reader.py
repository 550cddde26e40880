"""A handler made ready for use: its format, and the ways in which its records may be parsed."""

import io
import json
from collections.abc import Callable, Iterator
from datetime import tzinfo
from functools import lru_cache
from importlib import import_module
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, Any

from dirscand.config.handlers import BINARY, BUILT_IN, PLUGIN_GROUP, Handler
from dirscand.config.source import Source
from dirscand.errors import ConfigError
from dirscand.imports import let_pandas_in
from dirscand.readers.chunk import Chunk
from dirscand.readers.compression import compression_of
from dirscand.readers.formats import AS_DICTS, LineFormat, Parsing
from dirscand.readers.jsonlines import JsonLines
from dirscand.readers.lines import is_clean
from dirscand.readers.position import whole_position
from dirscand.records.batch import Batch

if TYPE_CHECKING:
    from dirscand.readers.schema import Schema

# By a handler's type: the module and its class.
_LINE_FORMATS = {
    "jsonfile": ("jsonlines", "JsonLines"),
    "csvfile": ("csvfile", "CsvLines"),
    "textfile": ("textfile", "TextLines"),
    "webserverlog": ("weblog", "WebLog"),
    "syslog": ("syslog", "Syslog"),
    "logfmt": ("logfmt", "Logfmt"),
    "cri": ("cri", "Cri"),
}


def require_readers(source: Source) -> None:
    """Find a bad schema, log format or plug-in before any file is opened."""
    for handler in source.handlers:
        reader_for(handler)


class Reader:
    def __init__(self, handler: Handler, allowed: Parsing = AS_DICTS) -> None:
        self.handler, self.allowed = handler, allowed
        self.plugin = None if handler.type in BUILT_IN else _load_plugin(handler)
        self.is_binary = handler.type in BINARY
        self.has_header = handler.type in ("csvfile", "excelfile")
        self.schema = _load_schema(handler)
        self.derive = _derivation(handler)
        module, name = _LINE_FORMATS.get(handler.type, _LINE_FORMATS["jsonfile"])
        self._format: type[LineFormat] = getattr(import_module(f"dirscand.readers.{module}"), name)

        self.chooses_fields = bool(handler.field_names) and not handler.record_passthrough
        has_paths = self.chooses_fields and any("." in name for name in handler.field_names)
        self.needs_dicts = bool(self.schema or handler.flatten or (has_paths and handler.type == "jsonfile"))
        self.converts = bool(handler.types or handler.null_values or self.derive)
        is_json = handler.type == "jsonfile"
        exact = is_json and (allowed.exact or any(own.startswith("decimal") for _, own in handler.types))
        self.as_dicts = Parsing(exact=exact)
        self.parsing = Parsing(
            exact=exact,
            verbatim=allowed.verbatim
            and is_json
            and not (self.needs_dicts or self.converts or self.chooses_fields),
            as_rows=is_json and not (self.needs_dicts or exact) and (allowed.as_rows or self.converts),
            native=allowed.native
            and not self.needs_dicts
            and (not is_json or (allowed.stays_native and not exact)),
        )
        is_special = self.plugin or self.is_binary or handler.members or handler.filters or handler.records
        self._reads_plain_lines = handler.encoding == "utf-8" and not (is_special or handler.record_separator)
        self._json = JsonLines(handler, None, self.parsing) if is_json else None
        self.joins_files = is_json and self._reads_plain_lines

    def line_format(
        self, context: Any, parsing: Parsing, from_the_top: Callable[[], Iterator[str]]
    ) -> LineFormat:
        return self._format(self.handler, context, parsing, from_the_top)

    def read_joined(self, files: list[bytes]) -> list[Chunk] | None:
        """`read_whole` for many tiny files in one call, if it `joins_files`. Each ends with a line end."""
        data, json_lines = b"".join(files), JsonLines(self.handler, None, self.parsing._replace(native=False))
        if not (is_clean(data) and isinstance(records := json_lines.objects(data), list)):
            return None
        counts = list(map(bytes.count, files, repeat(b"\n")))
        ends = list(accumulate(counts))
        parts = map(records.__getitem__, map(slice, [0, *ends], ends))
        lines = map(range, repeat(1), [count + 1 for count in counts])
        positions = map(whole_position, files, counts, counts, repeat(None))
        return list(map(Chunk, parts, map(range, counts), lines, positions, repeat(False), repeat(self)))

    def read_whole(self, data: bytes) -> Chunk | None:
        """A shortcut for the small, regular file that `data` is all of. None: it needs a RecordFile."""
        if not (self._reads_plain_lines and data.endswith(b"\n") and is_clean(data)):
            return None
        if self._json:  # a document has lines too, but they are no records
            if not (records := self._json.objects(data)):
                return None
            count = len(records)
            return Chunk(
                records,
                range(count),
                range(1, count + 1),
                whole_position(data, count, count, None),
                False,
                self,
            )
        if compression_of(data) or data.startswith(b"PK"):
            return None

        def line_format() -> LineFormat:
            return self.line_format(None, self.parsing, lambda: io.StringIO(data.decode(), newline=""))

        if (run := (own := line_format()).run(data, 0, len(data), 1)) and run.end == len(data):
            parsed, lines = run.parsed, run.lines
        else:
            parsed, lines = (own := line_format()).parse(data.split(b"\n")[:-1], 1, False), data.count(b"\n")
        count = len(parsed.items)
        position = whole_position(data, count, lines, own.context)
        return None if parsed.left else Chunk(parsed.items, range(count), parsed.lines, position, False, self)


def _load_schema(handler: Handler) -> "Schema | None":
    if not handler.record_schema_path:
        return None
    from dirscand.readers.schema import Schema

    return Schema(handler.record_schema_path, handler.type == "csvfile")


def _derivation(handler: Handler) -> Callable[[Batch, tzinfo, float], Batch] | None:
    """What adds the fields that are looked up from others."""
    if handler.type == "syslog":
        from dirscand.readers.syslog import with_stamps

        return with_stamps
    if handler.type != "webserverlog":
        return None
    from dirscand.readers.logformats import as_apache_format, log_format
    from dirscand.readers.visitors import Visitors

    if handler.log_format:
        log_format(as_apache_format(handler.log_format))
    return Visitors(handler)


def _load_plugin(handler: Handler) -> Callable[[Any], Any]:
    from importlib.metadata import entry_points

    let_pandas_in()
    try:
        read = entry_points(group=PLUGIN_GROUP)[handler.type].load()
    except Exception as error:
        raise ConfigError(f"the reader plug-in {handler.type!r} cannot be loaded: {error!r}") from None
    return lambda stream: read(stream, json.loads(handler.plugin_options))


reader_for = lru_cache(maxsize=64)(Reader)
