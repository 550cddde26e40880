"""`dirscand rejects`"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import typer

from dirscand.cli.marks import chosen_ledgers
from dirscand.cli.options import AsJson, ConsumerName, OptionalSource, Setup, with_setup
from dirscand.cli.output import on_terminal, print_table, say
from dirscand.deliver.stats import POSSIBLE_GAP
from dirscand.errors import ConfigError
from dirscand.ledger.health import acknowledge, health_of
from dirscand.ledger.ledger import Ledger
from dirscand.ledger.model import place_of
from dirscand.report.consumers import failed_files
from dirscand.text import counted

log = logging.getLogger(__name__)
rejects = typer.Typer(invoke_without_command=True)
_FIELDS = ("consumer", "path", "line", "record", "reason", "value", "content")


@rejects.callback()
@with_setup(source_flags=False)
def _top(
    setup: Setup, context: typer.Context, consumer: ConsumerName = None, as_json: AsJson = False
) -> None:
    """List or retry bad records and failed files.

    Example: dirscand rejects retry --consumer warehouse
    """
    if not context.invoked_subcommand:
        _list(setup, None, consumer, as_json)


@rejects.command("list")
@with_setup(source_flags=False)
def list_rejects(
    setup: Setup, source: OptionalSource = None, consumer: ConsumerName = None, as_json: AsJson = False
) -> None:
    """List bad records and failed files, with reasons.

    Example: dirscand rejects list /var/log/app --json
    """
    _list(setup, source, consumer, as_json)


def _rows(setup: Setup, ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    name, configuration = ledger.meta.name, setup.configuration
    for path, note in failed_files(ledger):
        yield name, os.fsdecode(path), None, None, note, None, None
    for gap in ledger.gaps():
        yield name, os.fsdecode(gap.path), None, None, POSSIBLE_GAP, None, None
    if ledger.rejects:
        from dirscand.report.rejected import shown_rejects

        handlers: tuple[Any, ...] = ()
        with suppress(ConfigError):  # the ledger keeps no filters
            if name in configuration.consumer_tables:
                handlers = configuration.consumer(None, name, {}, {}).source.handlers
        for reject, content, value in shown_rejects(ledger, handlers):
            yield (
                name,
                os.fsdecode(reject.path),
                reject.line or None,
                reject.number,
                reject.reason,
                value,
                content,
            )


def _list(setup: Setup, source: str | None, consumer: str | None, as_json: bool) -> None:
    rows = (row for ledger in chosen_ledgers(setup, source, consumer) for row in _rows(setup, ledger))
    if as_json:
        for row in rows:
            print(json.dumps(dict(zip(_FIELDS, row))))
    elif not on_terminal():
        print_table(_FIELDS, rows)
    else:  # paths, reasons and records are all too long for columns
        for name, path, line, number, reason, value, content in rows:
            say(f"{name}: {path}" + ("" if number is None else f", {place_of(line, number)}"), bold=True)
            for text in (reason, value is not None and f"value: {value}", content and f"record: {content}"):
                if text:
                    say(f"  {text}")


@rejects.command()
@with_setup(source_flags=False)
def retry(setup: Setup, source: OptionalSource = None, consumer: ConsumerName = None) -> None:
    """Have the next ingest read them again.

    Example: dirscand rejects retry /var/log/app
    """
    for ledger in chosen_ledgers(setup, source, consumer):
        ledger.request_retry()
        what = f"{counted(ledger.rejects.count(), 'record')} and {counted(len(failed_files(ledger)), 'file')}"
        log.info("%s: the next ingest tries %s again", ledger.meta.name, what)


@rejects.command()
@with_setup(source_flags=False)
def clear(setup: Setup, source: OptionalSource = None, consumer: ConsumerName = None) -> None:
    """Have status stop reporting bad records, gaps and a failed run.

    Example: dirscand rejects clear --consumer warehouse
    """
    for ledger in chosen_ledgers(setup, source, consumer):
        if health_of(setup.configuration.state, ledger.meta.name or "").is_failing:
            log.info("%s: its failed run is no longer reported; the next one may fail too", ledger.meta.name)
        acknowledge(setup.configuration.state, ledger.meta.name or "")
        records, gaps = ledger.clear_rejects()
        also = f" and {counted(gaps, 'possible gap')}" * bool(gaps)
        log.info("%s: gave up on %s%s", ledger.meta.name, counted(records, "record"), also)
