"""A source: a root, and the options that select, date and read its files."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, date, tzinfo
from typing import TYPE_CHECKING, Any

from dirscand.config import checks
from dirscand.config.checks import Check, Checker
from dirscand.config.handlers import Handler, check_handler
from dirscand.dating.expressions import resolve_time
from dirscand.dating.layout import Layout
from dirscand.dating.patterns import FLAGS, compiled
from dirscand.dating.window import DAY, EARLIEST, EVERYTHING, LATEST, Window
from dirscand.dating.zones import zone_named
from dirscand.errors import ConfigError
from dirscand.storage.places import is_object, is_url, object_path, storage_at

if TYPE_CHECKING:
    from dirscand.storage.base import Storage

WINDOW_VARIABLES = {
    "last_modified_start": "LAST_MODIFIED_START_DATE",
    "last_modified_end": "LAST_MODIFIED_END_DATE",
}

NARROWING = ("file_pattern", "directory_pattern", "exclude", "recursion_depth")


@dataclass(frozen=True)
class Selection:
    """Everything that decides what an index holds, and so which index a source uses."""

    root: bytes
    file_pattern: str | None = None
    directory_pattern: str | None = None
    exclude: tuple[str, ...] = ()
    recursion_depth: int = -1
    last_modified_file_regex: str | None = None
    last_modified_file_regex_reformat: str | None = None
    last_modified_dir_regex: str | None = None
    last_modified_dir_regex_reformat: str | None = None
    last_modified_methods: tuple[str, ...] = ("file",)
    last_modified_format: str | None = None
    layout: tuple[str, ...] = ()
    timezone: str | None = None

    def given(self) -> dict[str, Any]:
        """The root, and the options that are not at their defaults."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    def narrowing(self) -> str:
        """The options that only leave files out, as they are stored."""
        return json.dumps([getattr(self, name) for name in NARROWING])

    @classmethod
    def narrowed(cls, root: bytes, narrowing: str) -> "Selection":
        files, folders, globs, depth = json.loads(narrowing)
        return cls(root, files, folders, tuple(globs), depth)

    def describe(self) -> str:
        values = {key: value for key, value in self.given().items() if key != "root"}
        return ", ".join(f"{key} {' '.join(v) if isinstance(v, tuple) else v}" for key, v in values.items())

    @property
    def dated_by_stat(self) -> bool:
        return "file" in self.last_modified_methods and not self.last_modified_file_regex

    @property
    def reads_names(self) -> bool:
        return "directory" in self.last_modified_methods or not self.dated_by_stat


@dataclass(frozen=True)
class Source:
    name: str
    path: str  # as given; the root is where it led
    selection: Selection
    last_modified_start: str | None = None
    last_modified_end: str | None = None
    handlers: tuple[Handler, ...] = ()
    path_fields: str | None = None
    immutable: bool = False
    lookback: float | None = None
    max_ops_per_second: int | None = None
    rotated_to: tuple[str, ...] = ()
    group_by: str | None = None
    expect_every: float | None = None
    poll_interval: float = 30.0
    sweep_interval: float = 6 * 3600.0
    settle: float = 5.0
    retention: float = 30.0 * DAY
    workers: int | None = None
    scheduler: str | None = None
    is_narrowed: bool = field(default=False, compare=False)  # by flags, and not by its configuration

    @property
    def root(self) -> bytes:
        return self.selection.root

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.selection.timezone)

    @property
    def auto(self) -> bool:
        return self.last_modified_start == "auto"

    def window(self) -> Window:
        """The window as of now. `auto` leaves the start open: the ledger says what is owed."""
        now = time.time()
        start, end = (
            resolve_time(text, self.zone, now) if text and text not in ("auto", "none") else default
            for text, default in ((self.last_modified_start, EARLIEST), (self.last_modified_end, LATEST))
        )
        if start > end:
            raise ConfigError(
                f"last_modified_start is after last_modified_end: {Window(start, end).describe(self.zone)}"
            )
        return EVERYTHING if (start, end) == (EARLIEST, LATEST) and not self.auto else Window(start, end)

    def storage(self, outputs: tuple[bytes, ...] = ()) -> "Storage":
        return storage_at(self.root, outputs)


def _root(value: Any, where: str, checker: Checker) -> str:
    text = checks.filled_text(value, where, checker)
    return object_path(text) if is_url(text) else checker.locate(text, checker.data_dir)


def _name_pattern(text: str) -> None:
    if compiled(text).body.startswith("/"):  # read as a bare pattern, it could match no name
        raise ValueError(f"{text!r} lacks its closing /, or has a flag other than {FLAGS}")


def _path_fields(text: str) -> None:
    if text != "hive" and not compiled(text).group_names:
        raise ValueError("needs named groups, such as (?P<host>[^/]+); or is the word hive")


def _date_regex(text: str) -> None:
    if not compiled(text).may_match_date:
        raise ValueError(f"{text!r} can match no date, as it matches no digit")


def _date_format(text: str) -> None:
    if not re.search("%[Yyc]", text):
        raise ValueError(f"{text!r} has no year (%Y)")


def _glob(text: str) -> None:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([text])
    except re.error as error:
        raise ValueError(f"{text!r} is not a valid glob: {error.msg}") from None


def _time(*words: str) -> Check:
    def check(value: Any, where: str, checker: Checker) -> str | None:
        if isinstance(value, date):  # TOML's and Python's own dates
            return value.isoformat()
        unset = (f"${{{name}}}" for name in WINDOW_VARIABLES.values() if name not in checker.variables)
        if isinstance(value, str) and any(variable in value for variable in unset):
            return None
        text = checks.text(value, where, checker).strip()
        if text.lower() in words:
            return text.lower()
        resolve_time(text, UTC, time.time())
        return text

    return check


# These may also stand at the top of a configuration, for all of its sources.
SHARED_CHECKS: dict[str, Check] = {
    "timezone": checks.text_accepted_by(zone_named),
    "poll_interval": checks.interval,
    "sweep_interval": checks.interval,
    "settle": checks.duration,
    "retention": checks.duration,
    "workers": checks.integer(1, 4096),
    "scheduler": checks.filled_text,
}
SOURCE_CHECKS: dict[str, Check] = {
    "type": checks.choice("directoryscanner"),
    "name": checks.filled_text,
    "path": _root,
    "file_pattern": checks.text_accepted_by(_name_pattern),
    "directory_pattern": checks.text_accepted_by(compiled),
    "exclude": checks.many(checks.text_accepted_by(_glob)),
    "recursion_depth": checks.integer(-1),
    "last_modified_start": _time("auto", "none"),
    "last_modified_end": _time("none"),
    "last_modified_file_regex": checks.text_accepted_by(_date_regex),
    "last_modified_file_regex_reformat": checks.filled_text,
    "last_modified_dir_regex": checks.text_accepted_by(_date_regex),
    "last_modified_dir_regex_reformat": checks.filled_text,
    "last_modified_methods": checks.many(checks.choice("file", "directory"), commas=True),
    "last_modified_format": checks.text_accepted_by(_date_format),
    "layout": checks.many(checks.text_accepted_by(Layout)),
    "rotated_to": checks.many(checks.path),
    "path_fields": checks.text_accepted_by(_path_fields),
    "immutable": checks.boolean,
    "lookback": checks.interval,
    "max_ops_per_second": checks.integer(1),
    "group_by": checks.text_accepted_by(compiled),
    "expect_every": checks.interval,
    "handler": check_handler,
    "handlers": checks.many(check_handler),
    **SHARED_CHECKS,
}


def build_source(
    options: Mapping[str, Any], where: str, checker: Checker, resolve: Callable[[str], str]
) -> Source:
    """Make a source of options that passed SOURCE_CHECKS, or raise every problem found so far."""
    found = dict(options)
    prefix = f"{where}." if where else ""
    by_directory = [key for key in ("last_modified_dir_regex", "layout") if found.get(key)]
    methods = found.get("last_modified_methods") or ["directory" if by_directory else "file"]
    found["last_modified_methods"] = tuple(sorted(set(methods)))
    if len(by_directory) == 2:
        checker.problems.append(f"{prefix}layout: give either this or last_modified_dir_regex")
    if not checker.problems:  # else these two would only echo an option that was refused
        if "path" not in found:
            checker.problems.append(f"{prefix}path: missing; name the directory to scan")
        if is_object(found.get("path", "")) and found.get("rotated_to"):
            checker.problems.append(f"{prefix}rotated_to: needs a directory as the path")
        if "directory" in methods and not by_directory:
            checker.problems.append(
                f"{prefix}last_modified_methods: 'directory' needs last_modified_dir_regex or layout"
            )
    checker.raise_problems()

    if "handler" in found:
        found["handlers"] = (*found.get("handlers", ()), found["handler"])
    found["root"] = os.fsencode(found["path"] if is_object(found["path"]) else resolve(found["path"]))
    found.setdefault("name", os.path.basename(found["path"]) or "root")
    found["selection"] = Selection(**_fields_of(Selection, found))
    source = Source(**_fields_of(Source, found))
    source.window()
    return source


def _fields_of(kind: type, found: Mapping[str, Any]) -> dict[str, Any]:
    return {own.name: found[own.name] for own in fields(kind) if own.name in found}
