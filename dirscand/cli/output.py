"""Printing: tables and colour on a terminal, plain text in a pipe, and the closing summary."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from dirscand.dating.window import Window
from dirscand.errors import EXIT_INCOMPLETE
from dirscand.state.fresh import FreshIndex
from dirscand.text import printable

log = logging.getLogger(__name__)
_NAMED = 20


def on_terminal() -> bool:
    return sys.stdout.isatty()


def say(text: str, colour: str | None = None, *, bold: bool = False) -> None:
    line = printable(text)
    typer.secho(line, fg=colour, bold=bold or None) if colour or bold else typer.echo(line)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_paths(paths: Sequence[bytes], null: bool) -> None:
    """Byte for byte, except where a terminal would obey the bytes."""
    if on_terminal() and not null:
        paths = [printable(path).encode() for path in paths]
    end = b"\0" if null else b"\n"
    sys.stdout.buffer.write(end.join([*paths, b""]))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()
) -> None:
    cells = ([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)
    if not on_terminal():
        for row in (headings, *cells):
            print("\t".join(row))
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(name, justify="right" if name in right else "left", overflow="fold") for name in headings
    ]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


def name_problems(view: FreshIndex) -> None:
    for problem in view.freshness.problems[:_NAMED]:
        log.warning(problem)
    if len(view.freshness.problems) > _NAMED:
        log.warning("and %d more directories cannot be read", len(view.freshness.problems) - _NAMED)


def summarise(view: FreshIndex, what: str, window: Window | None, *notes: str) -> None:
    """One line on what was done. What could not be looked at is named above it."""
    sys.stdout.flush()
    name_problems(view)
    span = [f"window: {window.describe(view.source.zone)}"] if window else []
    log.info(
        "%s: %s", view.source.name, "; ".join([what, *span, *view.freshness.notes(view.source.zone), *notes])
    )


def exit_if(incomplete: object) -> None:
    if incomplete:
        raise typer.Exit(EXIT_INCOMPLETE)
