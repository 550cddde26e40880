"""`dirscand ingest`"""

from contextlib import closing
from typing import Annotated

import typer

from dirscand.cli.options import (
    Cached,
    ConsumerName,
    Null,
    OptionalSource,
    Refresh,
    Setup,
    effort,
    with_setup,
)
from dirscand.cli.output import exit_if, on_terminal, print_paths, summarise
from dirscand.config.consumer import Consumer
from dirscand.deliver.run import ConsumerRun, keep_output_out
from dirscand.deliver.stats import RunStats
from dirscand.errors import ConfigError
from dirscand.ledger.backlog import Scope
from dirscand.logs import log_to_stderr
from dirscand.report.consumers import backlog_of
from dirscand.state.fresh import FreshIndex
from dirscand.text import byte_size, counted


@with_setup(consumer_flags=True)
def ingest(
    setup: Setup,
    source: OptionalSource = None,
    null: Null = False,
    consumer: ConsumerName = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the files that the ledger says are owed.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Keep delivering as files change.")] = False,
    replay: Annotated[bool, typer.Option("--replay", help="Deliver the window again.")] = False,
    cached: Cached = False,
    refresh: Refresh = False,
) -> None:
    """Deliver what is owed, and move the mark.

    Example: dirscand ingest /var/log/app --to logs.db --table events
    """
    if follow and (dry_run or replay or cached):
        raise ConfigError("--follow does not go with --dry-run, --replay or --cached")
    chosen = setup.configuration.consumer(source, consumer, setup.flags, setup.consumer_flags)
    window, separator = chosen.source.window(), b"\0" if null else b"\n"
    with closing(setup.view(chosen.source)) as view:
        if dry_run:
            view.update(window, effort(cached, refresh), changes=True)
            return _list_owed(chosen, view, Scope(window, replay=replay), null)
        previews = chosen.to.kind == "stdout" and not chosen.exec and on_terminal()
        keep_output_out(chosen, view.state)
        with ConsumerRun(chosen, view, moves_mark=not previews) as run:
            if follow:
                stats = _follow(run, separator)
            else:
                view.update(window, effort(cached, refresh), changes=True)
                stats = run.once(window, replay=replay, separator=separator)
        notes = ["printed to a terminal, so no mark was moved"] * previews
        summarise(
            view, stats.summary(records=not chosen.hands_over_files), None if follow else stats.window, *notes
        )
    return exit_if(not follow and (view.freshness.problems or stats.incomplete))


def _list_owed(consumer: Consumer, view: FreshIndex, scope: Scope, null: bool) -> None:
    with backlog_of(view, consumer.name, scope) as backlog:
        for owed in backlog.owed():
            print_paths([owed.path], null)
        size = "" if backlog.size is None else f" ({byte_size(backlog.size)})"
        window = backlog.shown_window() if consumer.source.auto else scope.window
        summarise(view, f"{counted(backlog.files, 'file')}{size} owed to {consumer.target}", window)
    exit_if(view.freshness.problems)


def _follow(run: ConsumerRun, separator: bytes) -> RunStats:
    from dirscand.deliver.follow import follow
    from dirscand.stopping import stop_on_signals

    run.fresh.storage.require_root()
    log_to_stderr(service=True)
    return follow(run, stop_on_signals(run.health.close), separator)
