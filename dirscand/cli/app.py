"""Assemble the commands, and turn every expected failure into a message and an exit code."""

import gc
import importlib
import logging
import os
import sqlite3
from itertools import islice
from typing import Annotated

import typer

from dirscand import __version__
from dirscand.errors import DirscandError, reason
from dirscand.logs import log_to_stderr

log = logging.getLogger(__name__)
# Each has a module, with a function or a `typer.Typer` of the same name.
COMMANDS = (
    *("scan", "query", "read", "ingest", "verify", "reload", "hint", "daemon", "status"),
    *("explain", "timeline", "check", "marks", "rejects", "units"),
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dirscand {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Index huge directory trees by time, and load each record in them exactly once.

    Example: dirscand ingest /var/log/app --to logs.db
    """


def build(only: str | None = None) -> typer.Typer:
    """Building every command would take longer than answering a query, so a run builds `only` its own."""
    app = typer.Typer(
        add_completion=not only, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    app.callback()(_top)
    for name in [only] if only else COMMANDS:
        command = getattr(importlib.import_module(f"dirscand.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _shared_options_last(arguments: list[str]) -> list[str]:
    """People also type --config before the command, or between a command and its subcommand."""
    kept: list[str] = []
    moved: list[str] = []
    words = iter(arguments)
    for word in words:
        if word.partition("=")[0] in ("--config", "--state-dir"):
            moved += [word] if "=" in word else [word, *islice(words, 1)]
        elif word == "--":
            return [*kept, *moved, word, *words]
        else:
            kept.append(word)
    return kept + moved


def _list_by_default(arguments: list[str]) -> list[str]:
    """`rejects SOURCE` is short for `rejects list SOURCE`, and so for `marks`."""
    if arguments[:1] not in (["marks"], ["rejects"]) or "--help" in arguments:
        return arguments
    group = getattr(importlib.import_module(f"dirscand.cli.{arguments[0]}"), arguments[0])
    commands = {command.name or command.callback.__name__ for command in group.registered_commands}
    return arguments if commands.intersection(arguments[1:2]) else [arguments[0], "list", *arguments[1:]]


def run(arguments: list[str]) -> int:
    log_to_stderr()
    arguments = _list_by_default(_shared_options_last(arguments))
    try:
        app = build(arguments[0] if arguments and arguments[0] in COMMANDS else None)
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()
        app(arguments, prog_name="dirscand")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 1
    except DirscandError as error:
        for line in error.message.splitlines():
            log.error(line)
        if error.hint:
            log.info("hint: %s", error.hint)
        return error.exit_code
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        log.error("%s%s", place, reason(error))
    except sqlite3.Error as error:
        log.error("cannot use the state folder: %s", error)
    except MemoryError:
        log.error("out of memory")
    return 1
