"""Which consumers there are, and how far each has come."""

import os
from contextlib import closing
from typing import Any

from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.dating.window import ANY_TIME, timestamp_text
from dirscand.errors import ConfigError
from dirscand.index.queries import Index
from dirscand.ingest.entries import FAILED, HELD, LATE, SKIPPED, UNHANDLED, UNREADABLE, VANISHED
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.plan import Plan


def consumers_of(configuration: Configuration, source: Source) -> list[str]:
    """Those that are configured for the source, and those that have run on its root."""
    tables = configuration.consumer_tables.items()
    names = [name for name, table in tables if isinstance(table, dict) and table.get("source") == source.name]
    others = set(configuration.source_names) - {source.name}
    for ledger in Ledger.all(configuration.state):
        if ledger.meta.get("root") == source.root and os.fsdecode(ledger.meta.get("source")) not in others:
            names.append(ledger.meta.get("name"))
    return sorted(set(names))


def only_consumer(configuration: Configuration, source: Source) -> str | None:
    names = consumers_of(configuration, source)
    if len(names) > 1:
        raise ConfigError(f"{source.name} has several consumers: {', '.join(names)}", "pass --consumer")
    return names[0] if names else None


def failed_files(ledger: Ledger) -> list[tuple[bytes, str]]:
    entries = ledger.entries_in(FAILED, UNREADABLE)
    return sorted((path, entry.note or "") for path, entry in entries if entry.note != VANISHED)


def describe(ledger: Ledger, index: Index | None) -> dict[str, Any]:
    """The backlog is by `index` as it stands, and unknown without one."""
    meta, states = ledger.meta, ledger.state_counts()
    backlog: tuple[int | None, int | None] = None, None
    if index:
        with closing(Plan(index, ledger, ANY_TIME)) as plan:
            backlog = plan.files, int(plan.size)
    newest, floor = meta.get("newest"), meta.get("floor")
    return {
        "name": meta.get("name"),
        "source": os.fsdecode(meta.get("source", b"")),
        "target": meta.get("target"),
        "mark": None if newest is None else timestamp_text(newest),
        "sequence": meta.get("mark"),
        "backlog_files": backlog[0],
        "backlog_bytes": backlog[1],
        "rejects": ledger.reject_count(),
        "failed_files": len(failed_files(ledger)),
        "held_files": states.get(HELD, 0),
        "unhandled_files": states.get(UNHANDLED, 0),
        "floor": None if floor is None else timestamp_text(floor),
        "skipped_files": states.get(SKIPPED, 0),
        "late_files": states.get(LATE, 0),
    }
