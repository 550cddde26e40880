"""`dirscand ingest`"""

import signal
import threading
from contextlib import closing
from typing import Annotated, Literal

import typer

from dirscand.cli.options import (
    Cached,
    ConsumerName,
    Null,
    OptionalSource,
    Refresh,
    Setup,
    freshness,
    with_setup,
)
from dirscand.cli.output import exit_if, on_terminal, print_paths, summarise
from dirscand.config.consumer import Consumer
from dirscand.dating.window import Window
from dirscand.errors import ConfigError
from dirscand.index.blocks import Stamp
from dirscand.ingest.ledger import Ledger
from dirscand.ingest.plan import owed_files
from dirscand.ingest.run import Ingest
from dirscand.ingest.tally import Tally
from dirscand.logs import log_to_stderr
from dirscand.text import byte_size, counted
from dirscand.watch.view import View

_TO = "FILE.db, jsonl:DIR, parquet:DIR, postgresql://... or mysql://...; default: standard output."


@with_setup()
def ingest(
    setup: Setup,
    source: OptionalSource = None,
    to: Annotated[str | None, typer.Option(metavar="DESTINATION", help=_TO)] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the source's name.")] = None,
    key: Annotated[list[str] | None, typer.Option(metavar="FIELDS", help="Upsert by these fields.")] = None,
    on_rewrite: Annotated[
        Literal["append", "replace"] | None, typer.Option(help="Whether a rewritten file's old rows stay.")
    ] = None,
    program: Annotated[
        str | None,
        typer.Option(
            "--exec", metavar="COMMAND", help="Hand each file to 'PROGRAM {}', or many to 'PROGRAM {+}'."
        ),
    ] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Programs to run at once.")] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long a program may run.")
    ] = None,
    files: Annotated[bool, typer.Option("--files", help="Print paths, not records.")] = False,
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
    flags = {"to": to, "table": table, "key": key and ",".join(key), "on_rewrite": on_rewrite}
    flags_for_files = {"exec": program, "jobs": jobs, "timeout": timeout, "files": files}
    chosen = setup.configuration.consumer(source, consumer, setup.flags, flags | flags_for_files)
    window, tally = chosen.source.window(), Tally()
    with closing(setup.view(chosen.source)) as view:
        if dry_run:
            view.update(window, freshness(cached, refresh), changes=True)
            return _list_owed(chosen, view, window, replay, null)
        previews = chosen.to.kind == "stdout" and not chosen.exec and on_terminal()
        with closing(
            Ingest(chosen, view, moves_mark=not previews, separator=b"\0" if null else b"\n")
        ) as run:
            if follow:
                tally = _follow(run, chosen, view)
            else:
                view.update(window, freshness(cached, refresh), changes=True)
                run.start(replay=replay)
                window = run.deliver(window, tally, replay=replay)
            run.rest(final=True)
        view.notes += ["printed to a terminal, so no mark was moved"] * previews
        what = f"{tally.summary(records=not chosen.hands_over_files)}"
        summarise(view, what, None if follow else window)
    return exit_if(not follow and (view.problems or tally.incomplete))


def _list_owed(consumer: Consumer, view: View, window: Window, replay: bool, null: bool) -> None:
    files = size = 0
    with closing(Ledger.peek(view.state, consumer.name)) as ledger:
        for owed in owed_files(view, ledger, window, replay=replay):
            if not files and consumer.source.auto:
                window = Window(owed.time, window.end)
            files, size = files + 1, size + max(0, Stamp.unpack(owed.stamp).size)
            print_paths([owed.path], null)
    summarise(view, f"{counted(files, 'file')} ({byte_size(size)}) owed to {consumer.target}", window)
    exit_if(view.problems)


def _follow(run: Ingest, consumer: Consumer, view: View) -> Tally:
    from dirscand.ingest.follow import follow

    def on_signal(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which loses nothing

    consumer.source.require_root()
    log_to_stderr(service=True)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    run.start(replay=False)
    return follow(run, consumer, view, stop, own_keeper=True)
