"""Which consumers there are, and how far each has come."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.dating.window import ANY_TIME, timestamp_text
from dirscand.errors import ConfigError
from dirscand.index.queries import Index
from dirscand.ledger.backlog import Backlog, Scope
from dirscand.ledger.health import backlog_first_seen, health_of
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import EntryState
from dirscand.ledger.requests import as_a_run_would_find_it
from dirscand.state.folder import State
from dirscand.state.fresh import FreshIndex


def consumers_of(configuration: Configuration, source: Source, *, everywhere: bool = False) -> list[str]:
    """Those that are configured for the source, and those that have run on its root.

    `everywhere` adds those of configured sources with the same root, under whatever name.
    """
    tables = configuration.consumer_tables.items()
    names = [name for name, table in tables if isinstance(table, dict) and table.get("source") == source.name]
    others = set(configuration.source_names) - {source.name}
    for ledger in Ledger.all(configuration.state):
        if ledger.meta.root == source.root and os.fsdecode(ledger.meta.source) not in others:
            names.append(ledger.meta.name or "")
    for name in configuration.consumer_tables if everywhere else ():
        with suppress(ConfigError):
            if configuration.consumer(None, name, {}, {}).source.root == source.root:
                names.append(name)
    return sorted(set(names))


def only_consumer(configuration: Configuration, source: Source) -> str | None:
    names = consumers_of(configuration, source)
    if len(names) > 1:
        raise ConfigError(f"{source.name} has several consumers: {', '.join(names)}", "pass --consumer")
    return names[0] if names else None


def hands_over_files(configuration: Configuration, consumer: str) -> bool:
    """Whether a consumer takes paths, and so needs no reader."""
    if isinstance(table := configuration.consumer_tables.get(consumer), dict):
        return bool(table.get("exec") or table.get("files"))
    with closing(Ledger.peek(configuration.state, consumer)) as ledger:
        return ledger.meta.kind == "files"


@contextmanager
def backlog_of(fresh: FreshIndex, consumer: str, scope: Scope) -> Iterator[Backlog]:
    """What a run would deliver. It changes nothing."""
    with (
        closing(as_a_run_would_find_it(fresh.state, consumer, fresh.source.root)) as ledger,
        closing(fresh.get(lambda index: Backlog(index, ledger, scope))) as backlog,
    ):
        yield backlog


def failed_files(ledger: Ledger) -> list[tuple[bytes, str]]:
    with ledger.snapshot():
        entries = ledger.entries_in(EntryState.FAILED, EntryState.UNREADABLE)
        return sorted((entry.path, entry.note or "") for entry in entries)


def describe(state: State, ledger: Ledger, index: Index | None, name: str) -> dict[str, Any]:
    """The backlog is by `index` as it stands, and unknown without one."""
    meta, states = ledger.meta, ledger.state_counts()
    health, now = health_of(state, name), time.time()
    files = size = lag = None
    if index:
        with closing(Backlog(index, ledger, Scope(ANY_TIME))) as backlog:
            files, size, lag = backlog.files, backlog.size, 0.0
            if backlog.unheld:
                caught_up = health.last_success or 0.0
                seen = backlog_first_seen(state, name, caught_up, now)
                lag = max(0.0, now - max(caught_up, min(seen, backlog.changed_at or now)))
    with ledger.snapshot():
        held = min(ledger.entries_in(EntryState.HELD), key=lambda entry: entry.since, default=None)
    times = {key: getattr(health, key) for key in ("last_attempt", "last_success", "last_error_time")}
    return {
        "name": name,
        "source": os.fsdecode(meta.source),
        "target": meta.target,
        "mark": None if meta.newest is None else timestamp_text(meta.newest),
        "sequence": meta.mark,
        "backlog_files": files,
        "backlog_bytes": size,
        "lag_seconds": lag,
        **{key: moment and timestamp_text(moment) for key, moment in times.items()},
        "last_error": health.last_error,
        "longest_held": held
        and {"path": os.fsdecode(held.path), "seconds": now - held.since, "reason": held.note},
        "rejects": ledger.rejects.count(),
        "possible_gaps": [os.fsdecode(gap.path) for gap in ledger.gaps()],
        "failed_files": states[EntryState.FAILED] + states[EntryState.UNREADABLE],
        "held_files": states[EntryState.HELD],
        "unhandled_files": states[EntryState.UNHANDLED],
        "floor": None if meta.floor is None else timestamp_text(meta.floor),
        "skipped_files": states[EntryState.SKIPPED],
        "late_files": states[EntryState.LATE],
    }
