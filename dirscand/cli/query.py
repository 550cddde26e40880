"""`dirscand query`"""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dirscand.cli.options import (
    Cached,
    ConsumerName,
    Null,
    Refresh,
    Setup,
    SourceArgument,
    effort,
    with_setup,
)
from dirscand.cli.output import exit_if, on_terminal, print_paths, summarise
from dirscand.dating.window import EVERYTHING, UNDATED, Window, timestamp_text
from dirscand.errors import ConfigError
from dirscand.index.queries import Found
from dirscand.state.fresh import FreshIndex
from dirscand.storage.stamps import size_of
from dirscand.text import byte_size, counted, printable

if TYPE_CHECKING:
    from dirscand.report.loaded import AllProgress

log = logging.getLogger(__name__)
Format = Literal["paths", "jsonl", "csv", "table"]
_FIELDS = ("path", "last_modified", "size")


@with_setup()
def query(
    setup: Setup,
    source: SourceArgument,
    style: Annotated[
        Format | None, typer.Option("--format", help="Default: a table, or paths in a pipe.")
    ] = None,
    null: Null = False,
    count: Annotated[bool, typer.Option("--count", help="Print only how many.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only the oldest N.")] = None,
    loaded: Annotated[bool, typer.Option("--loaded", help="Only files that are safe to delete.")] = False,
    to: Annotated[
        str | None, typer.Option(metavar="FILE.db", help="Write a table, with each consumer's progress.")
    ] = None,
    consumer: ConsumerName = None,
    cached: Cached = False,
    refresh: Refresh = False,
) -> None:
    """List the files in a window, oldest first.

    Example: dirscand query /var/log/app --start 'now - 1 week'
    """
    if null and style not in (None, "paths"):
        raise ConfigError("-0 goes with --format paths")
    chosen = setup.source(source)
    if (loaded or to) and chosen.auto and setup.flags.get("last_modified_start") != "auto":
        chosen = replace(chosen, last_modified_start=None)  # these are about the files that are not owed, too
    with closing(setup.view(chosen)) as view, ExitStack() as stack:
        window = chosen.window()
        view.update(window, effort(cached, refresh), changes=chosen.auto)
        parts = (
            _owed(setup, view, window, consumer)
            if chosen.auto
            else view.read(lambda index: index.files(window))
        )
        if loaded or to:
            progress = stack.enter_context(_progress(setup, view, consumer, needs_one=loaded))
            parts = (
                ([own for own in part if progress.is_safe_to_delete(own[1])] for part in parts)
                if loaded
                else parts
            )
        if to:
            from dirscand.report.file_table import write_files

            total = write_files(to, chosen.name, chosen.zone, _limited(parts, limit), progress)
        elif count and not (chosen.auto or loaded):
            print(
                total := min(
                    view.get(lambda index: index.count(window)), sys.maxsize if limit is None else limit
                )
            )
        else:
            style = style or ("table" if on_terminal() and not null else "paths")
            total, oldest = _show(view, _limited(parts, limit), None if count else style, null)
            window = Window(oldest, window.end) if chosen.auto and oldest is not None else window
        what = (
            counted(total, "file")
            + " owed" * chosen.auto
            + " loaded in full" * loaded
            + f" written to {to}" * bool(to)
        )
        if window != EVERYTHING and (undated := view.get(lambda index: index.undated())):
            what += f"; {counted(undated, 'file')} without a time left out"
        summarise(view, what, window)
    exit_if(view.freshness.problems)


def _owed(setup: Setup, view: FreshIndex, window: Window, consumer: str | None) -> Iterator[list[Found]]:
    from dirscand.ledger.backlog import Scope
    from dirscand.report.consumers import backlog_of, only_consumer

    name = consumer or only_consumer(setup.configuration, view.source) or ""
    with backlog_of(view, name, Scope(window)) as backlog:
        files = backlog.owed()
        while part := [(owed.time, owed.path, size_of(owed.stamp)) for owed in islice(files, 10_000)]:
            yield part


def _progress(
    setup: Setup, view: FreshIndex, consumer: str | None, *, needs_one: bool
) -> "AbstractContextManager[AllProgress]":
    from dirscand.cli.day_two import require_intact
    from dirscand.report.consumers import consumers_of
    from dirscand.report.loaded import progress_of

    names = [consumer] if consumer else consumers_of(setup.configuration, view.source, everywhere=True)
    if needs_one and not names:
        log.warning("%s has no consumer, so none of its files is loaded", view.source.name)
    for name in names if needs_one else ():
        require_intact(setup, name)
    return progress_of(view.state, view.source, names)


def _limited(parts: Iterable[list[Found]], limit: int | None) -> Iterator[list[Found]]:
    for part in parts:
        yield part[:limit]
        if limit is not None and (limit := limit - len(part)) <= 0:
            return


def _show(
    view: FreshIndex, parts: Iterable[list[Found]], style: Format | None, null: bool
) -> tuple[int, int | None]:
    """Print files, or with no `style` their number. Returns that number and the oldest time."""
    total, oldest, zone = 0, None, view.source.zone
    if style == "csv":
        import csv

        sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
        write_rows = csv.writer(sys.stdout, lineterminator="\n").writerows
        write_rows([_FIELDS])
    for part in filter(None, parts):
        total, oldest = total + len(part), part[0][0] if oldest is None else oldest
        rows = (
            (
                os.fsdecode(path),
                None if time == UNDATED else timestamp_text(time, zone),
                size if view.freshness.has_sizes and size >= 0 else None,
            )
            for time, path, size in part
        )
        if style == "paths":
            print_paths([path for _, path, _ in part], null)
        elif style == "jsonl":
            sys.stdout.writelines(json.dumps(dict(zip(_FIELDS, row))) + "\n" for row in rows)
        elif style == "csv":
            write_rows(((printable(row[0]), *row[1:]) for row in rows) if on_terminal() else rows)
        elif style == "table":  # by hand, as there may be millions of rows
            for path, time, size in rows:
                print(f"{time or '-':<20}  {'-' if size is None else byte_size(size):>8}  {printable(path)}")
    if style is None:
        print(total)
    return total, oldest
