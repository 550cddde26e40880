"""A consumer: where a source's files go, under a ledger of its own."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from dirscand.config import checks
from dirscand.config.checks import Check, Checker
from dirscand.config.handlers import command_words, program_path
from dirscand.config.source import Source
from dirscand.naming import digest_of
from dirscand.state.folder import State
from dirscand.state.names import names_in
from dirscand.storage.places import is_object
from dirscand.text import storable

_SERVERS = {"postgresql": "postgresql", "postgres": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
_FOLDERS = ("jsonl", "parquet")
FILE_COLUMNS = ("_file", "_record", "_stream", "_file_time", "_loaded_at")


@dataclass(frozen=True, repr=False)
class Destination:
    kind: str  # stdout, sqlite, or one of _SERVERS and _FOLDERS
    target: str = ""  # a path, or a URL that may hold a password

    @property
    def path(self) -> str | None:
        return self.target if self.kind in ("sqlite", *_FOLDERS) else None

    @property
    def has_tables(self) -> bool:
        return self.kind not in ("stdout", *_FOLDERS)

    def __repr__(self) -> str:
        return self.label

    @property
    def label(self) -> str:
        """Without user and password."""
        if self.kind not in _SERVERS:
            return {"stdout": "stdout", "sqlite": self.target}.get(self.kind, f"{self.kind}:{self.target}")
        place, _, query = self.target.partition("://")[2].partition("?")
        # A parameter that chooses the server or the database is part of which destination this is.
        kept = re.findall(r"(?:^|&)((?:host|port|dbname|service|unix_socket)=[^&]*)", query)
        return f"{self.kind}://{place.rpartition('@')[2]}" + ("?" + "&".join(kept) if kept else "")


@dataclass(frozen=True)
class Consumer:
    source: Source
    given_name: str | None = None
    to: Destination = Destination("stdout")
    exec: tuple[str, ...] = ()
    files: bool = False
    given_table: str | None = None
    key: tuple[str, ...] = ()
    on_rewrite: str | None = None  # None: by how the file is dated
    jobs: int = 1
    timeout: float | None = None
    roll_size: int = 128 * 2**20
    roll_age: float = 60.0
    in_daemon: bool = True
    max_lag: float | None = None
    file_columns: tuple[str, ...] | None = None  # None: as the destination has them by default
    partition_by: tuple[str, ...] = ()
    columns: tuple[tuple[str, str], ...] = ()  # each with its field
    constants: tuple[tuple[str, Any], ...] = ()
    new_columns: str | None = None  # None: by whose table it is
    newest_by: str | None = None
    after: tuple[str, ...] = ()
    companions: tuple[str, ...] = ()
    once: bool = False

    def as_stored(self, state: State) -> "Consumer":
        """Under the name that it first had, by which its destination knows it."""
        return replace(self, given_name=names_in(state).stored(self.name))

    def after_moves(self, state: State) -> "Consumer":
        """One without a name keeps that which it had at its root's earlier place."""
        for root, name in () if self.given_name else names_in(state).moved.get(self.source.root, ()):
            # The default table is named for the root.
            selection, was_named = (
                replace(self.source.selection, root=root),
                os.fsdecode(os.path.basename(root)),
            )
            for source_name in (self.source.name, was_named):
                before = replace(self, source=replace(self.source, selection=selection, name=source_name))
                if before.name == name:
                    return replace(
                        self, given_name=name, given_table=before.table if self.to.has_tables else None
                    )
        return self

    @property
    def folder_id(self) -> str:
        """Part of the name of each file that it writes into a folder."""
        return hashlib.sha256(self.name.encode()).hexdigest()[:8]

    @property
    def work_folder(self) -> str | None:
        """For a Parquet folder's manifest, and its files until they are whole."""
        above, name = os.path.split(self.to.target)
        return os.path.join(above, f".{name[:100]}.dirscand") if self.to.kind == "parquet" else None

    @property
    def table(self) -> str:
        return self.given_table or re.sub(r"\W+", "_", self.source.name).strip("_") or "records"

    @property
    def hands_over_files(self) -> bool:
        return bool(self.exec) or self.files

    @property
    def target(self) -> str:
        """Where things go, fit for logs: a command's arguments may hold secrets too."""
        if self.exec:
            return f"exec:{os.path.basename(self.exec[0])}"
        return "files" if self.files else self.to.label + (f"#{self.table}" if self.to.has_tables else "")

    @property
    def name(self) -> str:
        if self.given_name:
            return self.given_name
        kind = "exec" if self.exec else "files" if self.files else self.to.kind
        return f"{kind}-{digest_of((storable(self.source.root), self.target, self.exec))[:12]}"


def _destination(value: Any, where: str, checker: Checker) -> Destination:
    text = checks.filled_text(value, where, checker)
    scheme, colon, rest = text.partition(":")
    scheme = scheme.lower()
    if text == "-":
        return Destination("stdout")
    if colon and scheme in _SERVERS and rest.startswith("//"):
        # Unescaped, these would move part of a password into the host, the path or the query.
        if "@" in re.sub(r"^[^/?#@]*@|(?<=[?&])(user|password)=[^&]*", "", rest[2:]):
            raise ValueError("percent-encode any @, /, ? and # in the URL's user and password")
        return Destination(_SERVERS[scheme], f"{_SERVERS[scheme]}:{rest}")
    if rest and scheme in (*_FOLDERS, "sqlite"):
        return Destination(scheme, os.path.realpath(checker.locate(rest)))
    if "://" not in text and text.lower().endswith((".db", ".sqlite", ".sqlite3")):
        return Destination("sqlite", os.path.realpath(checker.locate(text)))
    raise ValueError("expected FILE.db, sqlite:FILE, jsonl:DIR, parquet:DIR, postgresql://... or mysql://...")


def _command(value: Any, where: str, checker: Checker) -> tuple[str, ...]:
    words = command_words(value, where, checker)
    one, several = any("{}" in word for word in words[1:]), words[1:].count("{+}")
    if one + several > 1 or not (one or several or any("{dir}" in word for word in words[1:])):
        raise ValueError(
            "needs a program, then {} (one file), one {+} (many files) or {dir} (a folder of links)"
        )
    return (program_path(words[0], checker), *words[1:])


def _program(value: Any, where: str, checker: Checker) -> tuple[str, ...]:
    if not (words := command_words(value, where, checker)):
        raise ValueError("needs a program")
    return (program_path(words[0], checker), *words[1:])


def _pairs(check: Check) -> Check:
    """A table; or, as a flag, a list of NAME=VALUE."""

    def pairs(value: Any, where: str, checker: Checker) -> tuple[tuple[str, Any], ...]:
        if isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value):
            value = dict(pair.split("=", 1) for item in value for pair in re.split(r",(?=[^,=]+=)", item))
        if not isinstance(value, Mapping):
            raise ValueError(f"expected a table, or COLUMN=VALUE as a flag, got {checks.kind_of(value)}")
        return tuple(
            (name, check(own, where, checker)) for name, own in value.items() if not name.startswith("#")
        )

    return pairs


def _constant(value: Any, where: str, checker: Checker) -> Any:
    if not isinstance(value, str | int | float | date):
        raise ValueError(f"expected text, a number or a date, got {checks.kind_of(value)}")
    return checks.text(value, where, checker) if isinstance(value, str) else value


def _file_columns(value: Any, where: str, checker: Checker) -> tuple[str, ...]:
    names = checks.many(checks.choice(*FILE_COLUMNS), commas=True)(
        () if value in ("", "none") else value, where, checker
    )
    return tuple(name for name in FILE_COLUMNS if name in names)


CONSUMER_CHECKS: dict[str, Check] = {
    "source": checks.filled_text,
    "to": _destination,
    "exec": _command,
    "files": checks.boolean,
    "table": checks.filled_text,
    "key": checks.many(checks.filled_text, commas=True),
    "on_rewrite": checks.choice("append", "replace"),
    "jobs": checks.integer(1, 4096),
    "timeout": checks.interval,
    "roll_size": checks.integer(1, 2**40),
    "roll_age": checks.duration,
    "in_daemon": checks.boolean,
    "max_lag": checks.interval,
    "file_columns": _file_columns,
    "columns": _pairs(checks.filled_text),
    "constants": _pairs(_constant),
    "new_columns": checks.choice("add", "ignore", "refuse"),
    "newest_by": checks.filled_text,
    "after": _program,
    "companions": checks.many(checks.filled_text, commas=True),
    "once": checks.boolean,
    "partition_by": checks.many(checks.filled_text, commas=True),
}


def checked_file_columns(value: Any) -> tuple[str, ...] | None:
    """For `read` and Python, which have no consumer's options."""
    checker = Checker()
    found: tuple[str, ...] | None = checker.table({"file_columns": value}, "", CONSUMER_CHECKS).get(
        "file_columns"
    )
    checker.raise_problems()
    return found


def build_consumer(
    source: Source, name: str | None, options: Mapping[str, Any], where: str, checker: Checker
) -> Consumer:
    found = {key: value for key, value in options.items() if key not in ("source", "table")}
    consumer = Consumer(source, name, given_table=options.get("table"), **found)
    prefix = f"{where}." if where else ""
    if sum(bool(options.get(key)) for key in ("to", "exec", "files")) > 1:
        checker.problems.append(f"{prefix}to: give only one of to, exec and files")
    if not consumer.to.has_tables and not checker.problems:
        for key in ("table", "key", "columns", "constants", "new_columns"):
            if options.get(key):
                checker.problems.append(f"{prefix}{key}: needs a database as the destination")
        if consumer.on_rewrite == "replace" and consumer.to.kind not in _FOLDERS:
            checker.problems.append(f"{prefix}on_rewrite: needs a database or a folder as the destination")
    mistakes = {
        "newest_by: needs key": consumer.newest_by and not consumer.key,
        "companions: needs exec or files": consumer.companions and not consumer.hands_over_files,
        "once: needs exec or files": consumer.once and not consumer.hands_over_files,
        "exec: {group} needs the source's group_by": "{group}" in " ".join(consumer.exec)
        and not source.group_by,
        "exec: {dir} needs a directory as the source": "{dir}" in " ".join(consumer.exec)
        and is_object(source.root),
        "constants: a column is in columns too": dict(consumer.columns).keys() & dict(consumer.constants),
    }
    checker.problems += [prefix + message for message, is_made in mistakes.items() if is_made]
    if consumer.partition_by and consumer.to.kind not in _FOLDERS:
        checker.problems.append(f"{prefix}partition_by: needs a folder as the destination")
    if consumer.file_columns and consumer.hands_over_files:
        checker.problems.append(f"{prefix}file_columns: a program gets whole files, and no records")
    checker.raise_problems()
    return consumer
