"""`dirscand marks`"""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Annotated

import typer

from dirscand.cli import marks_moving
from dirscand.cli.day_two import narrows
from dirscand.cli.options import AsJson, ConsumerName, OptionalSource, Setup, with_setup
from dirscand.cli.output import exit_if, on_terminal, print_json, print_table, say, summarise
from dirscand.config.source import NARROWING
from dirscand.dating.expressions import resolve_time
from dirscand.dating.window import EARLIEST, Window
from dirscand.errors import ConfigError
from dirscand.ledger import requests, schema
from dirscand.ledger.backlog import Backlog, Scope
from dirscand.ledger.ledger import Ledger, LedgerBusy
from dirscand.report.consumers import consumers_of, describe, only_consumer
from dirscand.state import names
from dirscand.text import counted

log = logging.getLogger(__name__)
marks = typer.Typer(invoke_without_command=True)


def chosen_ledgers(setup: Setup, source: str | None, consumer: str | None) -> Iterator[Ledger]:
    """That consumer's, or all of that source's, or all."""
    configuration = setup.configuration
    configuration.state.prepare()
    wanted = [consumer] if consumer else consumers_of(configuration, setup.source(source)) if source else None
    found = False
    for ledger in Ledger.all(configuration.state):
        if wanted is None or ledger.meta.name in wanted:
            found = True
            yield ledger
    if consumer and not found:
        raise ConfigError(f"--consumer: {consumer!r} has no ledger", "`dirscand marks` lists those that have")


@marks.callback()
@with_setup(source_flags=False)
def _top(setup: Setup, context: typer.Context, as_json: AsJson = False) -> None:
    """List, reset, rename, move, rebuild or back up marks.

    Example: dirscand marks skip /var/log/app --before 2024-01-01
    """
    if not context.invoked_subcommand:
        _list(setup, None, as_json)


@marks.command("list")
@with_setup(source_flags=False)
def list_marks(setup: Setup, source: OptionalSource = None, as_json: AsJson = False) -> None:
    """List consumers and their marks.

    Example: dirscand marks list --json
    """
    _list(setup, source, as_json)


def _list(setup: Setup, source: str | None, as_json: bool) -> None:
    found = [
        describe(setup.configuration.state, ledger, None, ledger.meta.name or "")
        for ledger in chosen_ledgers(setup, source, None)
    ]
    if as_json:
        print_json(found)
    elif on_terminal():  # a target is too long for a column
        for entry in found:
            say(f"{entry['name']}: from {entry['source']}, mark {entry['mark'] or 'none'}", bold=True)
            say(f"  to {entry['target']}")
    else:
        keys = ("name", "source", "target", "mark")
        print_table(("consumer", *keys[1:]), ([entry[key] for key in keys] for entry in found))


@marks.command()
@with_setup(source_flags=False)
def reset(setup: Setup, source: OptionalSource = None, consumer: ConsumerName = None) -> None:
    """Owe everything again, skipped history included.

    Example: dirscand marks reset --consumer warehouse
    """
    state = setup.configuration.state
    state.prepare()
    name = consumer or (source and only_consumer(setup.configuration, setup.source(source)))
    if not name:
        raise ConfigError("name a --consumer, or a SOURCE that has one")
    for ledger in chosen_ledgers(setup, None, name):
        with ledger.beside_a_run():
            ledger.meta.reset = 1
    try:
        with closing(Ledger.own(state, name)) as ledger:
            requests.reset(ledger)
    except LedgerBusy:
        pass  # the run that holds it acts on the request
    log.info("%s is owed everything again", name)


@marks.command()
@with_setup()
def skip(
    setup: Setup,
    before: Annotated[str, typer.Option(metavar="TIME", help="Write off files dated before this.")],
    source: OptionalSource = None,
    consumer: ConsumerName = None,
) -> None:
    """Write off old files without opening them.

    With no consumer yet, the floor holds for each that this source gets later.

    Example: dirscand marks skip /var/log/app --before '-30 days'
    """
    configuration = setup.configuration
    described = configuration.consumer(source, consumer, setup.flags, {})
    chosen = described.source
    name = consumer or only_consumer(configuration, chosen) or requests.template_name(chosen.root)
    if narrows(setup, replace(described, given_name=name)):
        flag = next(own for own in NARROWING if own in setup.flags).replace("_", "-")
        raise ConfigError(f"--{flag}: a floor holds for all of a consumer's files", "leave this flag out")
    try:
        floor = resolve_time(before, chosen.zone, time.time())
    except ValueError as error:
        raise ConfigError(f"--before: {error}") from None
    window = Window(EARLIEST, floor - 1)
    with closing(setup.view(chosen)) as view:
        view.update(window, changes=True)
        with (
            closing(Ledger(schema.connect(schema.ledger_path(view.state, name)))) as ledger,
            ledger.beside_a_run(),
        ):
            ledger.meta.floor = max(floor, ledger.meta.floor or floor)
        try:
            with closing(Ledger.own(view.state, name)) as ledger:
                ledger.set_root(ledger.meta.root or chosen.root)
                with closing(view.get(lambda index: Backlog(index, ledger, Scope(window)))) as backlog:
                    what = f"{counted(backlog.write_off(time.time()), 'file')} written off"
        except LedgerBusy:
            what = "the running consumer will write off its files"
        summarise(view, what, window)
    exit_if(view.freshness.problems)


@marks.command()
@with_setup(source_flags=False)
def backup(
    setup: Setup, folder: Annotated[str, typer.Argument(metavar="DIR")], consumer: ConsumerName = None
) -> None:
    """Copy ledgers into a folder. Safe while they are in use.

    Example: dirscand marks backup /backup/dirscand
    """
    os.makedirs(folder, 0o700, exist_ok=True)
    for ledger in chosen_ledgers(setup, None, consumer):
        original = schema.ledger_path(setup.configuration.state, ledger.meta.name or "")
        target = os.path.join(os.path.realpath(folder), os.path.basename(original))
        if target == original:
            raise ConfigError("DIR is the folder that the ledgers are in")
        os.close(os.open(target + ".part", os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))
        ledger.copy(target + ".part").close()
        os.replace(target + ".part", target)
        log.info("wrote %s", target)
    with suppress(FileNotFoundError):  # which consumers were renamed, and which roots have moved
        shutil.copyfile(
            setup.configuration.state.path("ledger", names.FILE), os.path.join(folder, names.FILE)
        )


for command in (marks_moving.rename, marks_moving.forget, marks_moving.move, marks_moving.rebuild):
    marks.command()(command)
