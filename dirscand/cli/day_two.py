"""What `verify`, `reload`, `marks rebuild` and `query --loaded` share: they work on a consumer that ran."""

import os
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated

import typer

from dirscand.cli.options import Setup
from dirscand.config.configuration import Configuration
from dirscand.config.consumer import Consumer
from dirscand.config.source import NARROWING
from dirscand.dating.expressions import resolve_time
from dirscand.errors import ConfigError, DirscandError
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.options import last_options, options_of
from dirscand.ledger.requests import Reload
from dirscand.report.consumers import only_consumer
from dirscand.sinks.destinations import inspected
from dirscand.storage.places import is_object, is_url, object_below

Day = Annotated[str | None, typer.Option(metavar="DATE", help="Only the files of this day.")]
Paths = Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="Only these files or folders.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]


def _is_path(setup: Setup, word: str, consumer: str | None) -> bool:
    """Whether the first argument lies below the root of a consumer that has run, and so is no SOURCE."""
    if not consumer:
        return False
    with closing(Ledger.peek(setup.configuration.state, consumer)) as ledger:
        root = os.fsdecode(ledger.meta.root or b"")
    path = "" if word in setup.configuration.source_names else _located(word, root)
    return bool(root) and path.startswith(root + "/") and (is_object(path) or os.path.exists(path))


def _located(path: str, root: str) -> str:
    """From the working directory, or else from the root."""
    if is_object(root) or is_url(path):
        return os.fsdecode(object_below(os.fsencode(root), path))
    folder, name = os.path.split(os.path.abspath(path if os.path.lexists(path) else os.path.join(root, path)))
    return os.path.join(os.path.realpath(folder), name)


def _source_of(ledger: Ledger, configuration: Configuration) -> str:
    name, root = os.fsdecode(ledger.meta.source), ledger.meta.root or b""
    is_configured = name in configuration.source_names and configuration.source(name).root == root
    return name if is_configured else os.fsdecode(root)


def chosen_consumer(
    setup: Setup, source: str | None, paths: list[str] | None, name: str | None
) -> tuple[Consumer, list[str]]:
    """What is not said of it is taken from its ledger. Also returns the paths."""
    configuration, flags, paths = setup.configuration, dict(setup.consumer_flags), paths or []
    table = configuration.consumer_tables.get(name or "")
    if source and (
        source != table.get("source") if isinstance(table, dict) else _is_path(setup, source, name)
    ):
        paths = [source, *paths]  # a known consumer needs no SOURCE
        source = None
    if source and not name and "to" not in flags:
        name = only_consumer(configuration, setup.source(source))
    name_now = name or configuration.consumer(source, None, setup.flags, flags).name
    with closing(Ledger.peek(configuration.state, name_now)) as ledger:
        place, _, own_table = (ledger.meta.target or "").rpartition("#")
        source_flags = setup.flags
        if ledger.meta.kind == "stored" and name not in configuration.consumer_tables:
            source = source or _source_of(ledger, configuration)
            if source not in configuration.source_names and not os.path.isfile(source):
                source_flags = last_options(ledger).selecting | source_flags
            flags = {"to": place or own_table} | ({"table": own_table} if place else {}) | flags
            flags["to"] = (
                f"sqlite:{place}"
                if place.startswith("/") and "to" not in setup.consumer_flags
                else flags["to"]
            )
    chosen = configuration.consumer(source, name, source_flags, flags)
    with closing(Ledger.peek(configuration.state, chosen.name)) as ledger:
        key = chosen.key or tuple(filter(None, ledger.meta.key.split("\0")))
    return replace(chosen, key=key), paths


def require_intact(setup: Setup, name: str) -> None:
    """A destination that was removed, or restored from a backup, lacks what its ledger calls delivered."""
    state = setup.configuration.state
    with closing(Ledger.peek(state, name)) as ledger:
        kind, batch = ledger.meta.kind, ledger.meta.batch
    if kind == "stored" and batch:
        stored = chosen_consumer(setup, None, None, name)[0].as_stored(state)
        with inspected(stored) as seen:
            if not any(own == stored.name and head.number >= batch for own, head in seen.loaders()):
                raise DirscandError(
                    f"{stored.target} lacks records that {name} has delivered",
                    f"run its ingest first, or retire it with `dirscand marks forget {name}`",
                )


def narrows(setup: Setup, consumer: Consumer) -> bool:
    """Whether flags such as --file-pattern select other files than the consumer's last run did."""
    with closing(Ledger.peek(setup.configuration.state, consumer.name)) as ledger:
        is_usual = last_options(ledger).selects_as(consumer.source.selection)
    return not (is_usual or setup.flags.keys().isdisjoint(NARROWING))


def require_same_shaping(setup: Setup, consumer: Consumer) -> None:
    """A `reload` without the --handler of its `ingest` would put misread rows in the place of good ones."""
    if consumer.name not in setup.configuration.consumer_tables:
        with closing(Ledger.peek(setup.configuration.state, consumer.name)) as ledger:
            missing = set(last_options(ledger).shaping).difference(options_of(consumer).shaping)
        if flags := sorted("--" + name.replace("_", "-").replace("handlers", "handler") for name in missing):
            raise ConfigError(
                f"consumer {consumer.name} last ran with {' and '.join(flags)}",
                "pass the same here, or run its ingest without first",
            )


def chosen_files(setup: Setup, consumer: Consumer, day: str | None, paths: list[str]) -> Reload:
    source = consumer.source
    start, end = source.window()
    if day:
        try:
            moment = datetime.fromtimestamp(resolve_time(day, source.zone, time.time()), source.zone)
        except ValueError as error:
            raise ConfigError(f"--day: {error}") from None
        midnight = moment.replace(hour=0, minute=0, second=0)
        start, end = int(midnight.timestamp()), int((midnight + timedelta(days=1)).timestamp()) - 1
    located = tuple(os.fsencode(_located(own, os.fsdecode(source.root))) for own in paths)
    narrowed = (source.root, source.selection.narrowing()) if narrows(setup, consumer) else None
    return Reload(start, end, located, narrowed)
