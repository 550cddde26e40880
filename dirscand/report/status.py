"""The state of everything, as `status --json` gives it. Looks at no source's file system."""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from dirscand.config import checks
from dirscand.config.checks import Checker
from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.crawl.narrowing import NarrowedIndex, as_it_was_read
from dirscand.dating.window import timestamp_text
from dirscand.errors import DirscandError, reason
from dirscand.index import schema
from dirscand.index.queries import Index
from dirscand.ledger.health import Health, health_of
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.requests import as_a_run_would_find_it
from dirscand.report import consumers
from dirscand.report.groups import NO_GROUP, group_activity
from dirscand.report.health import problems_of
from dirscand.state.folder import State
from dirscand.state.wider import source_to_ask
from dirscand.watch import control

Report = dict[str, Any]
_NAMED = 10
_NOT_WATCHED = "not watched"


def _ask_daemon(state: State) -> tuple[Report, list[str]]:
    try:
        return control.ask(control.daemon_socket(state), {}) | {"running": True}, []
    except control.NotAnswering:
        return {"running": True}, ["the daemon does not answer"]
    except control.NotListening:  # a daemon that is asked to stop removes its socket
        died = os.path.exists(control.daemon_socket(state))
        return {"running": False}, ["the daemon has died, or runs on another host"] * died


def gather(configuration: Configuration, sources: Sequence[Source], *, everything: bool) -> Report:
    """With `everything`, also the daemon's other sources; with no `sources` either, every index there is."""
    state = configuration.state
    state.prepare()
    daemon, problems = _ask_daemon(state)
    services: dict[str, Report] = daemon.pop("sources", {})
    running: dict[str, Report] = daemon.pop("consumers", {})
    wanted: list[tuple[str, Source | None]] = [
        (schema.index_key(source_to_ask(state, s).selection), s) for s in sources
    ]
    if everything:
        stored = [name[:-3] for name in sorted(os.listdir(state.path("index"))) if name.endswith(".db")]
        known = {key for key, _ in wanted}
        wanted += [(key, None) for key in (services if services or sources else stored) if key not in known]

    report: Report = {"daemon": daemon, "sources": [], "consumers": [], "problems": problems}
    with ExitStack() as stack:
        indexes: dict[Index, Report] = {}
        for key, source in wanted:
            entry = _blank_source(source, services.get(key))
            try:
                if os.path.exists(path := state.path("index", f"{key}.db")):
                    index = Index(stack.enter_context(closing(schema.connect(path))))
                    is_wider = source and key != schema.index_key(source.selection)
                    view = NarrowedIndex(index.connection, source.selection) if source and is_wider else index
                    _fill_source(entry, view, source)
                    indexes[index] = entry
                else:
                    entry["problems"].append("not indexed yet")
            except (sqlite3.DatabaseError, DirscandError) as error:
                entry["problems"].append(f"the index cannot be read: {reason(error)}")
            report["sources"].append(entry)
        report["consumers"] = _consumers(configuration, indexes, running, everything)
    _tell_apart(report["sources"])  # last, as consumers find their sources by name
    for entry in (*report["sources"], *report["consumers"]):
        problems += [f"{entry['name']}: {problem}" for problem in entry["problems"]]
    return report | {"ok": not problems}


def _blank_source(source: Source | None, service: Report | None) -> Report:
    entry: Report = {"name": source and source.name, "path": source and os.fsdecode(source.root)}
    entry |= dict.fromkeys(("oldest", "newest", "as_of"))
    entry |= dict.fromkeys(("files", "directories", "undated_files", "watched", "polled", "overflows"), 0)
    entry |= {"options": "", "mode": _NOT_WATCHED, "groups": [], "problems": []}
    if service:
        entry |= {key: service.get(key, 0) for key in ("watched", "polled", "overflows")}
        modes = [mode for mode in ("watched", "polled") if entry[mode]]
        entry["mode"] = "crawling" if service["starting"] else " and ".join(modes)
        entry["as_of"] = service["as_of"] and timestamp_text(service["as_of"])
        entry["problems"] = [problem for problem in (service["fault"], service.get("limit")) if problem]
    return entry


def _fill_source(entry: Report, index: Index, source: Source | None) -> None:
    meta, span = index.meta, index.time_span()
    entry["name"] = entry["name"] or os.fsdecode(meta.get("name", b""))
    entry["options"] = os.fsdecode(meta.get("options", b""))
    entry["path"] = entry["path"] or os.fsdecode(meta.get("root", b""))
    entry |= {
        "files": index.count(),
        "directories": index.directory_count(),
        "undated_files": index.undated(),
    }
    if span:
        entry |= {"oldest": timestamp_text(span.start), "newest": timestamp_text(span.end)}
    if not entry["as_of"] and meta.get("as_of"):
        entry["as_of"] = timestamp_text(meta.get("as_of"))
    errors = index.errors()
    entry["problems"] += [f"cannot read {os.fsdecode(path)}: {error}" for path, error in errors[:_NAMED]]
    if len(errors) > _NAMED:
        entry["problems"].append(f"cannot read {len(errors) - _NAMED:,} more directories")
    if source and (source.group_by or source.expect_every):
        _fill_groups(entry, index, source)


def _fill_groups(entry: Report, index: Index, source: Source) -> None:
    activity = group_activity(index, source)
    if source.expect_every and not activity:
        entry["problems"].append("silent: it has no dated files")
    for name, (files, newest) in sorted(activity.items()):
        silent = bool(source.expect_every and time.time() - newest > source.expect_every)
        silent &= name != NO_GROUP or not source.group_by
        if source.group_by:
            entry["groups"].append(
                {"name": name, "files": files, "newest": timestamp_text(newest), "silent": silent}
            )
        if silent:
            who = f"{name} is " if source.group_by else ""
            entry["problems"].append(f"{who}silent since {timestamp_text(newest)}")


def _consumers(
    configuration: Configuration, indexes: dict[Index, Report], running: Report, everything: bool
) -> list[Report]:
    found: dict[str, Report] = {}
    index_of: dict[str, Index | None] = {}
    for ledger in Ledger.all(configuration.state):
        own = [index for index in indexes if index.meta.get("root") == ledger.meta.root]
        views = {index: as_it_was_read(index, ledger.meta.index) for index in own}
        own.sort(key=lambda index: not views[index])
        if own or everything:
            name = ledger.meta.name or ""
            index_of[name] = own[0] if own else None
            view = views[own[0]] or own[0] if own else None
            found[name] = consumers.describe(configuration.state, ledger, view, name)
    for name in {*running, *configuration.consumer_tables}.difference(found) if everything else ():
        found[name] = _never_run(configuration, name, indexes)
    for name, entry in found.items():
        health, supervised = health_of(configuration.state, name), running.get(name, {})
        process = health.process.state() if health.process else None
        entry["running"] = bool(supervised.get("running")) or process in ("running", "suspended")
        entry["idle"], unseen, now = bool(supervised.get("idle")), 0.0, time.time()
        if entry["idle"] and entry["backlog_files"] == 0 and not health.is_failing:  # the daemon looks for it
            entry["last_success"] = timestamp_text(now)
        index = index_of.get(name)  # none, once nothing has used it for `retention`
        if not (index and indexes[index]["mode"] != _NOT_WATCHED):
            unseen = now - (max(health.last_success or 0, (index and index.meta.get("as_of")) or 0) or now)
        max_lag = _max_lag(configuration, name, health)
        entry["problems"] = list(problems_of(entry, health, process, max_lag, unseen, now))
        if supervised.get("error") and not (health.is_failing or process):
            entry["problems"].append(supervised["error"])  # it failed before it could record that
    return [found[name] for name in sorted(found)]


def _never_run(configuration: Configuration, name: str, indexes: dict[Index, Report]) -> Report:
    """All that its source has is its backlog, so that a timer which was never enabled shows."""
    state, table = configuration.state, configuration.consumer_tables.get(name)
    source = table.get("source") if isinstance(table, dict) else None
    index = next((index for index, entry in indexes.items() if entry["name"] == source), None)
    ledger = (
        as_a_run_would_find_it(state, name, index.meta.get("root")) if index else Ledger.peek(state, name)
    )
    with closing(ledger):
        return consumers.describe(state, ledger, index, name)


def _max_lag(configuration: Configuration, name: str, health: Health) -> float | None:
    """As configured now; else as the consumer's last run was told."""
    table = configuration.consumer_tables.get(name)
    if not isinstance(table, dict) or "max_lag" not in table:
        return health.max_lag
    with suppress(ValueError):  # `check` and the run itself name that mistake
        return checks.interval(table["max_lag"], "", Checker())
    return health.max_lag


def _tell_apart(sources: list[Report]) -> None:
    """Flags that select or date files give one root several indexes, which all start with its name."""
    names = Counter(source["name"] for source in sources)
    taken: Counter[str] = Counter()
    for source in sources:
        if names[source["name"]] > 1 and source["options"]:
            source["name"] += f" ({source['options']})"
        taken[source["name"]] += 1
        source["name"] += f" ({taken[source['name']]})" * (taken[source["name"]] > 1)
