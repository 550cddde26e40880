"""Options of readers ("handlers") and their filters."""

import codecs
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dirscand.config import checks
from dirscand.config.checks import Check, Checker

BUILT_IN = ("jsonfile", "csvfile", "textfile", "webserverlog")
PLUGIN_GROUP = "dirscand.readers"
COLUMN_TYPES = ("auto", "string", "integer", "number", "boolean")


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
    skip_lines: int = 0
    log_format: str | None = None
    geoip_file: str | None = None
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
    kind = checks.choice(*COLUMN_TYPES)
    return tuple((column, kind(name, where, checker)) for column, name in value.items())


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
    "field_separator": _character,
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
    "log_format": checks.filled_text,
    "geoip_file": checks.path,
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
        if handler.type == "csvfile" and not handler.header_record and not handler.field_names:
            raise ValueError("header_record = false needs field_names")
        return handler
    import json
    from importlib.metadata import entry_points

    plugins = entry_points(group=PLUGIN_GROUP).names
    if kind not in plugins:
        known = [*BUILT_IN, *sorted(plugins)]
        raise ValueError(f"unknown type {kind!r}, not one of {', '.join(known)}{checks.nearest(kind, known)}")
    common = checker.table({key: raw[key] for key in raw if key in HANDLER_CHECKS}, where, HANDLER_CHECKS)
    return Handler(**common, plugin_options=json.dumps(dict(raw), default=str))
