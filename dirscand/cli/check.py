"""`dirscand check`"""

import os
import shutil
import textwrap

from dirscand.cli.options import Setup, Sources, with_setup
from dirscand.cli.output import on_terminal, say
from dirscand.config.source import Source
from dirscand.dating.window import UNDATED, timestamp_text
from dirscand.errors import ConfigError, DirscandError, require_program
from dirscand.readers.choosing import choose_handler, handlers_of, is_marker
from dirscand.readers.reader import require_readers
from dirscand.records.column import JSON
from dirscand.records.decisions import Decisions
from dirscand.report.consumers import hands_over_files
from dirscand.report.preview import Preview, preview, samples
from dirscand.sinks.destinations import try_destination
from dirscand.text import printable


@with_setup()
def check(setup: Setup, sources: Sources = None) -> None:
    """Validate the configuration, and try it on real files and destinations.

    Example: dirscand check --config /etc/dirscand/dirscand.toml
    """
    configuration, problems, unreachable = setup.configuration, [], []
    for source in setup.sources(sources):
        try:
            source.storage().require_root()
            require_readers(source)
            for step in (step for handler in source.handlers for step in handler.filters):
                require_program("filters", step.command[0])
            tables = configuration.consumer_tables
            names = [
                name
                for name, own in tables.items()
                if isinstance(own, dict) and own.get("source") == source.name
            ]
            has_readers = not (names and all(hands_over_files(configuration, name) for name in names))
            _preview(source, configuration.state.outputs(), has_readers)
        except ConfigError as error:
            problems.append(f"source {source.name}: {error}")
    for name, table in configuration.consumer_tables.items():
        if sources and not (isinstance(table, dict) and table.get("source") in sources):
            continue
        try:
            consumer = configuration.consumer(None, name, setup.flags, {})
            if consumer.exec:
                require_program(f"consumers.{name}.exec", consumer.exec[0])
            try_destination(consumer)
            say(f"consumer {name}: {consumer.source.name} to {consumer.target}", bold=True)
        except ConfigError as error:
            problems.append(str(error))
        except DirscandError as error:
            unreachable.append(f"consumer {name}: {error}")
    if problems or unreachable:
        raise (ConfigError if problems else DirscandError)("\n".join(problems + unreachable))
    say("the configuration is valid", "green")


def _preview(source: Source, outputs: tuple[bytes, ...], has_readers: bool) -> None:
    say(f"source {source.name}: {os.fsdecode(source.root)}", bold=True)
    say(f"  window: {'auto, ' * source.auto}{source.window().describe(source.zone)}")
    for handler in source.handlers:
        if handler.filters:
            order = " | ".join(os.path.basename(step.command[0]) for step in reversed(handler.filters))
            say(f"  filters run in this order: {order} | {handler.type}")
    found, decisions = list(samples(source, outputs)), Decisions()
    for sample in found:
        path, _, derived, how = sample
        chosen = choose_handler(handlers_of(source), path)
        say(f"  {os.fsdecode(os.path.relpath(path, source.root))}")
        when = f"time: {how}" if derived == UNDATED else f"{timestamp_text(derived, source.zone)} from {how}"
        reader = chosen.type if chosen else "a marker, not read" if is_marker(path) else "no handler"
        say(f"    {when}; {reader}", "yellow" if derived == UNDATED or reader == "no handler" else None)
        if chosen and has_readers:
            _show_records(preview(source, outputs, sample, decisions))
    if not found:
        say("  no selected file in the first directories looked at", "yellow")


def _show_records(found: Preview) -> None:
    width = shutil.get_terminal_size().columns if on_terminal() else 200
    columns = ", ".join(f"{field} ({kind})" for field, kind in list(found.types.items())[:100])
    for line in textwrap.wrap(
        f"columns: {columns}" if columns else "no records", width - 6, subsequent_indent="  "
    ):
        say(f"    {line}")
    for record in found.rows:
        text = printable(JSON.encode(record).decode())
        say(f"    {text if len(text) <= width - 4 else text[: width - 7] + '...'}")
    for remark in found.remarks:
        say(f"    {remark}", "yellow")
