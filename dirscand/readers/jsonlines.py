"""JSON values as records, and files with one value a line."""

import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache
from itertools import chain, repeat
from operator import contains, itemgetter
from types import NoneType
from typing import Any

import msgspec

from dirscand.config.handlers import Handler
from dirscand.readers.formats import LineFormat, Run
from dirscand.readers.jsonshapes import shape_of
from dirscand.readers.records import (
    MAX_CONTAINERS,
    MAX_DEPTH,
    TOO_DEEP,
    TOO_MANY,
    Bad,
    Deferred,
    Item,
    Parsed,
    column_names,
    wrong_encoding,
)
from dirscand.readers.rewriting import Rewriting
from dirscand.records.batch import row_type
from dirscand.records.column import JSON, MAX_COLUMNS
from dirscand.records.kinds import read_float

# By whether numbers have to be exact.
_DECODE = {False: msgspec.json.Decoder().decode, True: msgspec.json.Decoder(float_hook=read_float).decode}
DECODE_AT = {False: json.JSONDecoder().raw_decode, True: json.JSONDecoder(parse_float=read_float).raw_decode}
_check_object = msgspec.json.Decoder(msgspec.defstruct("Unbuilt", [], gc=False)).decode
_QUOTE = ord('"')  # an object without one is empty
_RETURN = ord("\r")
_consume = deque[Any](maxlen=0).extend
_SPACE = re.compile(r"[\s\x1e]*")
_is_empty_object = re.compile(rb"\s*\{\s*\}").match
_VALUE: Any = int | float | str | bool | None
for _ in range(4):  # what is nested more deeply is read as a dict, and has its depth checked
    _VALUE = int | float | str | bool | None | list[_VALUE] | dict[str, _VALUE]
_SAFE_LENGTH = 2 * MAX_DEPTH  # a shorter line cannot be nested too deeply


def is_value(text: bytes) -> bool:
    if _has_too_many(text):
        return False
    with suppress(ValueError, RecursionError):
        return bool(_check_object(text))
    try:
        json.loads(text.decode("latin-1"))
    except (ValueError, RecursionError):
        return False
    return True


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in inner if type(item) in (dict, list)]):
            return False
    return True


def checked(value: Any, text: str) -> Any:
    """A value from the standard decoder, or Bad if no destination could take it."""
    if text.count("[") + text.count("{") > MAX_DEPTH and type(value) in (dict, list) and too_deep(value):
        return Bad(TOO_DEEP)
    if "\\ud" in text or "\\uD" in text:
        try:
            JSON.encode(value)
        except UnicodeError:
            return Bad("text holds half of a UTF-16 surrogate pair")
    return value


def holds_records(value: Any) -> bool:
    """Whether a value is several records, as opposed to one object or one row."""
    if type(value) is not list:
        return False
    types = set(map(type, value))
    return types <= {dict, list} or types == {dict, NoneType}


class JsonLines(LineFormat):
    """The context is the names of the columns, where records are rows."""

    skips_blank_lines = True

    @cached_property
    def _rows(self) -> "_Rows":
        return _rows_of(self.handler)

    def run(self, data: bytes, start: int, end: int, first: int) -> Run | None:
        """All of the lines."""
        data = data[start:end]
        if items := self.objects(data):
            return Run(Parsed(items, range(first, first + len(items))), end, len(items))
        lines = data.split(b"\n")[:-1]
        return Run(self._among_bad_lines(lines, first) or self.parse(lines, first, False), end, len(lines))

    def objects(self, data: bytes) -> list[Any] | Deferred | None:
        """The usual case: each line is one object. `data` is UTF-8, and ends with a line end."""
        if self.parsing.native and (found := self._rows.rewritten(data)):
            return found
        if self.parsing.as_rows and (rows := self._rows.of_all_lines(data)):
            return rows
        lines = data.split(b"\n")
        lines.pop()
        if self.parsing.verbatim:
            return lines if _are_records(data, lines) else None
        if (records := _objects(lines, self.parsing.exact)) and self.parsing.as_rows:
            self._rows.learn(records)
        return records

    def _among_bad_lines(self, lines: list[bytes], first: int) -> Parsed | None:
        """So that a bad line costs only itself. None if lines differ from the usual in other ways."""
        check = self.parsing.as_rows and self._rows.reader(lines)
        if not check or max(map(len, lines)) > MAX_CONTAINERS or any(map(_is_empty_object, lines)):
            return None
        items: list[Any] = []
        rest = iter(lines)
        while True:
            try:
                items.extend(map(check, rest))  # what came before an error stays
                return Parsed(items, range(first, first + len(lines)))
            except (ValueError, RecursionError):
                own = copy(self).parse([lines[len(items)]], 0, False).items  # a header would set the context
                if len(own) != 1 or type(own[0]) is not Bad:
                    return None
                items += own

    def parse(self, lines: list[bytes], first: int, final: bool) -> Parsed:
        if values := _objects(lines, self.parsing.exact):
            return Parsed(values, range(first, first + len(lines)))
        items: list[Item] = []
        numbers: list[int] = []
        for number, line in filter(itemgetter(1), enumerate(lines, first)):
            for value in self._values(line):
                for element in value if holds_records(value) else [value]:
                    if (item := self.item_of(element)) is not None:
                        items.append(item)
                        numbers.append(number)
        return Parsed(items, numbers)

    def _values(self, line: bytes) -> Iterator[Any]:
        if _has_too_many(line):
            return iter([Bad(TOO_MANY)])
        try:
            if len(line) <= _SAFE_LENGTH:
                return iter([_DECODE[self.parsing.exact](line)])
        except ValueError:
            pass
        # The standard decoder also takes NaN, which Python itself writes, and says where an error is.
        values = []
        try:
            text, at = line.decode(), 0
            while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
                value, end = DECODE_AT[self.parsing.exact](text, at)
                values.append(checked(value, text[at:end]))
                at = end
        except UnicodeDecodeError:
            return iter([Bad(wrong_encoding(self.handler.encoding))])
        except RecursionError:
            return iter([Bad(TOO_DEEP)])
        except ValueError as error:
            whole = [value for value in values if type(value) is dict]
            return iter([*whole, Bad(syntax_error(error))])
        return iter(values)

    def item_of(self, value: Any) -> Item | None:
        """One value as a record; None for a header and for `{}`."""
        if type(value) in (dict, Bad):
            return value or None
        if type(value) is not list:
            return Bad("not a JSON object or array")
        if not value:
            return None
        wanted = self.handler.field_names
        if self.context is None:
            all_text = all(type(cell) is str for cell in value)
            if self.handler.header_record and all_text:
                names = column_names(value, wanted)
                if not wanted or set(names) & set(wanted):
                    self.context = names
                    return None
            if not wanted:
                return Bad("a row without a header above it; set field_names")
            self.context = list(wanted)
        if len(value) > len(self.context) and not wanted:
            return Bad(f"{len(value)} values under a header of {len(self.context)}")
        return dict.fromkeys(self.context) | dict(zip(self.context, value))

    def is_complete(self, line: bytes) -> bool:
        return line.rstrip().endswith((b"}", b"]")) and is_value(line)


def syntax_error(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return "a number has too many digits"


def _are_records(data: bytes, lines: list[bytes]) -> bool:
    """Whether each line is one good record. Faster than parsing them; says no when in doubt."""
    try:
        _consume(map(_check_object, lines))
    except (ValueError, RecursionError):
        return False
    if len(data) > _SAFE_LENGTH and max(map(len, lines)) > _SAFE_LENGTH:
        long_lines = (line for line in lines if len(line) > _SAFE_LENGTH)
        if max(line.count(b"[") + line.count(b"{") for line in long_lines) > MAX_DEPTH:
            return False
    return _RETURN not in data and all(map(contains, lines, repeat(_QUOTE)))


class _Rows:
    """Reads objects into rows, whose class has all the fields that records have had lately."""

    def __init__(self) -> None:
        self.rewritten = Rewriting(shape_of)
        self._fields: tuple[str, ...] = ()
        self._decoder: Any = None

    def learn(self, records: list[Any]) -> None:
        own = tuple(dict.fromkeys(chain.from_iterable(records)))
        fields = tuple(dict.fromkeys(self._fields + own))
        most = min(MAX_COLUMNS, 16 + 4 * len(records[0]))  # with more, a row would be mostly empty
        if (fields := fields if len(fields) <= most else own) != self._fields:
            row = len(fields) <= most and row_type(fields, _VALUE)
            self._fields, self._decoder = fields, row and msgspec.json.Decoder(row)

    def reader(self, lines: list[bytes]) -> Callable[[bytes], Any] | None:
        if records := _objects(lines[:1]):
            self.learn(records)
        return self._decoder.decode if self._decoder else None

    def of_all_lines(self, data: bytes) -> list[Any] | None:
        if (
            not (decoder := self._decoder)
            or not data.startswith(b'{"')
            or len(data) > 2 * MAX_CONTAINERS + 2**17
        ):
            return None
        lines = io.BytesIO(data).readlines()  # faster than split
        try:
            rows: list[Any] = list(map(decoder.decode, lines))
        except ValueError:
            return None
        return rows if all(map(contains, lines, repeat(_QUOTE))) else None


@lru_cache(maxsize=64)
def _rows_of(_: Handler) -> _Rows:
    return _Rows()


def _has_too_many(line: bytes) -> bool:
    return len(line) > MAX_CONTAINERS and line.count(b"[") + line.count(b"{") > MAX_CONTAINERS


def _objects(lines: list[bytes], exact: bool = False) -> list[Any] | None:
    """The usual case: each line is one object."""
    if not lines or _has_too_many(max(lines, key=len)):
        return None
    try:
        values = list(map(_DECODE[exact], lines))
    except (ValueError, RecursionError):
        return None
    regular = set(map(type, values)) == {dict} and all(values) and not _any_too_deep(lines, values)
    return values if regular else None


def _any_too_deep(lines: list[bytes], values: list[Any]) -> bool:
    return max(map(len, lines)) > _SAFE_LENGTH and any(
        line.count(b"[") + line.count(b"{") > MAX_DEPTH and too_deep(value)
        for line, value in zip(lines, values)
    )
