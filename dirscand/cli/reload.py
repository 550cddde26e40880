"""`dirscand reload`"""

import logging
import os
import time
from collections import deque
from contextlib import closing

import msgspec

from dirscand.cli.day_two import Day, DryRun, Paths, chosen_consumer, chosen_files, require_same_shaping
from dirscand.cli.options import ConsumerName, OptionalSource, Setup, with_setup
from dirscand.cli.output import exit_if, print_paths, summarise
from dirscand.config.consumer import Consumer
from dirscand.dating.window import Window
from dirscand.deliver.plain import read_window
from dirscand.deliver.run import ConsumerRun
from dirscand.deliver.stats import RunStats
from dirscand.errors import ConfigError, DirscandError
from dirscand.ledger.backlog import Scope
from dirscand.ledger.health import health_of
from dirscand.ledger.ledger import Ledger, LedgerBusy
from dirscand.ledger.requests import Reload, is_correction
from dirscand.report.consumers import backlog_of
from dirscand.report.verify import require_exact
from dirscand.sinks.base import Packing
from dirscand.sinks.destinations import inspected
from dirscand.state.fresh import FreshIndex
from dirscand.text import counted
from dirscand.waits import waiting_for

log = logging.getLogger(__name__)


@with_setup(consumer_flags=True)
def reload(
    setup: Setup,
    source: OptionalSource = None,
    paths: Paths = None,
    consumer: ConsumerName = None,
    day: Day = None,
    dry_run: DryRun = False,
) -> None:
    """Make the destination equal to the files of a window, a day or some paths.

    Example: dirscand reload --consumer warehouse --day 2027-01-01
    """
    chosen, paths = chosen_consumer(setup, source, paths, consumer)
    if not (day or paths or {"last_modified_start", "last_modified_end"} & set(setup.flags)):
        raise ConfigError("say what to reload", "pass --day, --start or paths; `--start none` is everything")
    request, stored = chosen_files(setup, chosen, day, paths), chosen.as_stored(setup.configuration.state)
    require_exact(stored, "reload")
    require_same_shaping(setup, chosen)
    window = Window(request.start, request.end)
    with closing(setup.view(chosen.source)) as view:
        view.update(window, "refresh", changes=True)
        with backlog_of(view, chosen.name, Scope(window, replay=True, reload=request)) as backlog:
            files = [owed.path for owed in backlog.owed() if request.takes(owed.path)]
        if missing := [own for own in request.paths if not any(map(Reload(0, 0, (own,)).takes, files))]:
            raise ConfigError(
                f"{os.fsdecode(missing[0])} is no file of source {chosen.source.name} in this window",
                "see `dirscand explain`",
            )
        _require_traced(stored, view, files)
        _require_readable(view, window, request)
        _announce_withdrawals(stored, view, request)
        if dry_run:
            print_paths(files, False)
            return summarise(
                view, f"{counted(len(files), 'file')} would be reloaded into {chosen.target}", window
            )
        stats = _reload(chosen, view, request)
        summarise(
            view,
            stats.summary() if stats else f"{counted(len(files), 'file')} reloaded by the running consumer",
            window,
        )
    return exit_if(view.freshness.problems or (stats and stats.incomplete))


def _require_traced(consumer: Consumer, view: FreshIndex, files: list[bytes]) -> None:
    with inspected(consumer) as seen, closing(Ledger.peek(view.state, consumer.name)) as ledger:
        untraced = seen.untraced(consumer.name)
        is_unlisted = not consumer.to.has_tables and ledger.meta.batch and os.path.isdir(consumer.to.target)
        is_unlisted = is_unlisted and not next(seen.files(consumer.name), None)
        entries = filter(None, map(ledger.entry, files))
        if old := next((e for e in entries if e.has_content and (is_unlisted or e.stream in untraced)), None):
            raise DirscandError(
                f"reload cannot be exact: {os.fsdecode(old.path)} was loaded"
                f" before {consumer.target} kept a manifest",
                "nothing was changed; move the folder away, and it is filled again",
            )


def _require_readable(view: FreshIndex, window: Window, request: Reload) -> None:
    """Else a damaged file would take the place of its good rows."""
    stats = RunStats()
    with closing(read_window(view, window, Packing(), stats, request.takes)) as parcels:
        deque(parcels, maxlen=0)
    if stats.failed:
        raise DirscandError(
            f"{counted(stats.failed, 'file')} cannot be read again",
            "nothing was changed; mend them, or name only the others",
        )


def _announce_withdrawals(consumer: Consumer, view: FreshIndex, request: Reload) -> None:
    by_stat = consumer.source.selection.dated_by_stat
    with closing(Ledger.peek(view.state, consumer.name)) as ledger:
        for old in ledger.entries():
            goes = old.rewritten and is_correction(old, by_stat=by_stat, named=request.paths)
            new = goes and request.takes(old.path) and ledger.entry(old.path)
            if new and request.start <= new.time <= request.end:
                rows = counted(old.position.records, "row")
                log.warning("%s: reload removes %s from before it was rewritten", os.fsdecode(old.path), rows)


def _reload(consumer: Consumer, view: FreshIndex, request: Reload) -> RunStats | None:
    """None if a run that holds the consumer has done it."""
    packed, is_asked, started = msgspec.msgpack.encode(request), False, time.time()
    with (
        closing(Ledger.peek(view.state, consumer.name)) as ledger,
        waiting_for(f"consumer {consumer.name} to reload", is_trouble=False),
    ):
        while not (is_asked and ledger.meta.reload != packed):
            try:
                run = ConsumerRun(consumer, view)
            except LedgerBusy:
                with ledger.beside_a_run():
                    if not (is_asked or ledger.meta.reload):
                        ledger.meta.reload, is_asked = packed, True
                health = health_of(view.state, consumer.name)
                if health.is_failing and (health.last_error_time or 0) > started:
                    raise DirscandError(
                        f"consumer {consumer.name} fails: {health.last_error}", "it reloads once it can"
                    ) from None
                time.sleep(0.1)
                continue
            break
        else:
            return None
    with run:
        return run.reload(request)
