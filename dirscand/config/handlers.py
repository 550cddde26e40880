"""Options of readers ("handlers") and their filters."""

import codecs
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from dirscand.config import checks
from dirscand.config.checks import Check, Checker
from dirscand.dating.patterns import compiled

BINARY = ("parquetfile", "excelfile", "zipfile")
BUILT_IN = ("jsonfile", "csvfile", "textfile", "webserverlog", "syslog", "logfmt", "cri", *BINARY)
PLUGIN_GROUP = "dirscand.readers"
COLUMN_TYPES = ("auto", "string", "integer", "number", "boolean", "date", "timestamp")
_MAX_DIGITS = 38
# Options that only some readers have. XDMoD's own are taken from any, as it does.
_ONLY_FOR = {
    "records": ("jsonfile",),
    **dict.fromkeys(("comment", "skip_footer"), ("csvfile", "excelfile")),
    **dict.fromkeys(("regex", "record_start"), ("textfile",)),
    "sheet": ("excelfile",),
}


@dataclass(frozen=True)
class Filter:
    command: tuple[str, ...]
    timeout: float


@dataclass(frozen=True)
class Handler:
    type: str
    name: str | None = None
    extension: tuple[str, ...] = ()
    record_separator: str | None = None
    field_separator: str | None = None
    header_record: bool = True
    field_names: tuple[str, ...] = ()
    record_schema_path: str | None = None
    record_passthrough: bool = False
    filters: tuple[Filter, ...] = ()
    encoding: str = "utf-8"
    types: tuple[tuple[str | None, str], ...] = ()  # None stands for every column
    quote: str = '"'
    last_field_takes_rest: bool = False
    skip_lines: int | None = None  # None: the header is found
    log_format: str | None = None
    geoip_file: str | None = None
    pattern: str | None = None
    null_values: tuple[str, ...] = ()
    decimal: str = ""  # the decimal mark
    records: str | None = None
    flatten: bool = False
    comment: str | None = None
    skip_footer: int | None = None  # None: totals and footers are found
    regex: str | None = None
    record_start: str | None = None
    sheet: str | int | None = None
    members: tuple["Handler", ...] = ()  # for a zip archive: the handlers to choose from
    plugin_options: str = "{}"  # JSON, so that a handler stays hashable


def _separator(value: Any, where: str, checker: Checker) -> str:
    found = checks.text(value, where, checker)
    if not found:
        raise ValueError("must not be empty")
    return {"\\t": "\t", "tab": "\t", "\\n": "\n", "\\r\\n": "\r\n"}.get(found, found)


def _character(value: Any, where: str, checker: Checker) -> str:
    found = _separator(value, where, checker)
    if len(found) != 1 or found in "\r\n":
        raise ValueError("must be one character")
    return found


def _quote(value: Any, where: str, checker: Checker) -> str:
    return "" if value == "none" else _character(value, where, checker)


def _encoding(value: Any, where: str, checker: Checker) -> str:
    name = checks.filled_text(value, where, checker)
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a known text encoding") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _schema_path(value: Any, where: str, checker: Checker) -> str:
    return checker.locate(checks.filled_text(value, where, checker), checker.schema_dir)


def _types(value: Any, where: str, checker: Checker) -> tuple[tuple[str | None, str], ...]:
    if not isinstance(value, Mapping):
        return ((None, checks.choice("auto")(value, where, checker)),)
    return tuple((column, _type(name, where, checker)) for column, name in value.items())


def _type(value: Any, where: str, checker: Checker) -> str:
    name, colon, written_as = checks.text(value, where, checker).partition(":")
    name = name.replace(" ", "").lower()
    if size := re.fullmatch(r"decimal\((\d{1,3})(?:,(\d{1,3}))?\)", name):
        precision, scale = int(size[1]), int(size[2] or 0)
        if colon or not scale <= precision or not 0 < precision <= _MAX_DIGITS:
            raise ValueError(
                f"in decimal(P,S), P is from 1 to {_MAX_DIGITS} digits, of which S follow the point"
            )
        return f"decimal({precision},{scale})"
    if name not in COLUMN_TYPES:
        raise ValueError(f"{name!r} is not one of {', '.join(COLUMN_TYPES)}, decimal(P,S)")
    if colon and name not in ("date", "timestamp"):
        raise ValueError(f"only date and timestamp take a format, and {name} does not")
    if colon and written_as != "%s":
        moment = datetime(2001, 2, 3, tzinfo=UTC)
        try:
            is_whole = datetime.strptime(moment.strftime(written_as), written_as).year == moment.year
        except (ValueError, re.error):
            is_whole = False
        if not is_whole:
            raise ValueError(f"{written_as!r} is no strptime format with a year, such as %d.%m.%Y")
    return name + colon + written_as


def _field_separator(value: Any, where: str, checker: Checker) -> str:
    if set(found := _separator(value, where, checker)) & set("\r\n\0") or len(found) > 20:
        raise ValueError("must be up to 20 characters, with no line end")
    return found


def _regex_with_names(text: str) -> None:
    if not compiled(text).group_names:
        raise ValueError("needs named groups, such as (?P<level>\\w+)")


def _log_format(value: Any, where: str, checker: Checker) -> str:
    """nginx spells its own variables ${name} too, in lower case."""
    own = {name: f"${{{name}}}" for name in re.findall(r"\$\{([a-z_]\w*)\}", str(value))}
    return checks.filled_text(value, where, replace(checker, variables=own | dict(checker.variables)))


def _sheet(value: Any, where: str, checker: Checker) -> Any:
    return (checks.integer(1) if type(value) is int else checks.filled_text)(value, where, checker)


def command_words(value: Any, where: str, checker: Checker) -> tuple[str, ...]:
    """Split first and substitute afterwards, so that a variable's value stays one argument."""
    return checks.many(checks.text)(shlex.split(value) if isinstance(value, str) else value, where, checker)  # type: ignore[no-any-return]


def program_path(program: str, checker: Checker) -> str:
    return checker.locate(program) if os.sep in program else program


def _filter(value: Any, where: str, checker: Checker) -> Filter:
    known: dict[str, Check] = {"type": checks.choice("external"), "name": checks.text}
    known |= {"path": checks.filled_text, "arguments": command_words, "timeout": checks.interval}
    found = checker.table(value, where, known)
    if isinstance(value, Mapping) and "path" not in value:
        checker.problems.append(f"{where}.path: missing; name the filter's program")
    program = program_path(found.get("path", ""), checker)
    return Filter((program, *found.get("arguments", ())), found.get("timeout", 3600.0))


def _filters(value: Any, where: str, checker: Checker) -> tuple[Filter, ...]:
    if isinstance(value, Mapping) and "path" not in value:  # older XDMoD files key filters by name
        value = [item for key, item in value.items() if not key.startswith("#")]
    return tuple(checks.many(_filter)(value, where, checker))


def _extension(value: Any, where: str, checker: Checker) -> str:
    return "." + checks.filled_text(value, where, checker).lower().removeprefix(".")


HANDLER_CHECKS: dict[str, Check] = {
    "type": checks.filled_text,
    "name": checks.text,
    "extension": checks.many(_extension),
    "record_separator": _separator,
    "field_separator": _field_separator,
    "header_record": checks.boolean,
    "field_names": checks.many(checks.text),
    "record_schema_path": _schema_path,
    "record_passthrough": checks.boolean,
    "filters": _filters,
    "encoding": _encoding,
    "types": _types,
    "quote": _quote,
    "last_field_takes_rest": checks.boolean,
    "skip_lines": checks.integer(0, 1000),
    "log_format": _log_format,
    "geoip_file": checks.path,
    "pattern": checks.text_accepted_by(compiled),
    "null_values": checks.many(checks.text),
    "decimal": checks.choice(".", ","),
    "records": checks.filled_text,
    "flatten": checks.boolean,
    "comment": checks.filled_text,
    "skip_footer": checks.integer(0, 1000),
    "regex": checks.text_accepted_by(_regex_with_names),
    "record_start": checks.text_accepted_by(compiled),
    "sheet": _sheet,
}


def check_handler(value: Any, where: str, checker: Checker) -> Handler:
    raw = {"type": value} if isinstance(value, str) else value
    if not isinstance(raw, Mapping):
        raise ValueError(f"expected a reader's name or a table, got {checks.kind_of(raw)}")
    kind = raw.get("type")
    if not isinstance(kind, str):
        raise ValueError(f"needs a type: one of {', '.join(BUILT_IN)}")
    if kind.lower() in BUILT_IN:
        handler = Handler(**checker.table({**raw, "type": kind.lower()}, where, HANDLER_CHECKS))
        if handler.type in ("csvfile", "excelfile") and not handler.header_record and not handler.field_names:
            raise ValueError("header_record = false needs field_names")
        for key, types in _ONLY_FOR.items():
            if raw.get(key) is not None and handler.type not in types:
                checker.problems.append(f"{where}.{key}: only {' and '.join(types)} can use it")
        return handler
    import json
    from importlib.metadata import entry_points

    plugins = entry_points(group=PLUGIN_GROUP).names
    if kind not in plugins:
        known = [*BUILT_IN, *sorted(plugins)]
        raise ValueError(f"unknown type {kind!r}, not one of {', '.join(known)}{checks.nearest(kind, known)}")
    common = checker.table({key: raw[key] for key in raw if key in HANDLER_CHECKS}, where, HANDLER_CHECKS)
    return Handler(**common, plugin_options=json.dumps(dict(raw), default=str))
