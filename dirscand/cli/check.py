"""`dirscand check`"""

import os

from dirscand.cli.options import Setup, Sources, with_setup
from dirscand.cli.output import say
from dirscand.config.source import Source
from dirscand.dating.window import UNDATED, timestamp_text
from dirscand.errors import ConfigError, DirscandError, require_program
from dirscand.readers.reader import choose_handler, handlers_of, require_readers
from dirscand.report.preview import samples
from dirscand.sinks.destinations import try_destination


@with_setup()
def check(setup: Setup, sources: Sources = None) -> None:
    """Validate the configuration, and try it on real names and destinations.

    Example: dirscand check --config /etc/dirscand/dirscand.toml
    """
    configuration, problems, unreachable = setup.configuration, [], []
    for source in setup.sources(sources):
        try:
            source.storage().require_root()
            require_readers(source)
            _preview(source, configuration.state.outputs())
            for step in (step for handler in source.handlers for step in handler.filters):
                require_program("filters", step.command[0])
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


def _preview(source: Source, outputs: tuple[bytes, ...]) -> None:
    say(f"source {source.name}: {os.fsdecode(source.root)}", bold=True)
    say(f"  window: {'auto, ' * source.auto}{source.window().describe(source.zone)}")
    for handler in source.handlers:
        if handler.filters:
            order = " | ".join(os.path.basename(step.command[0]) for step in reversed(handler.filters))
            say(f"  filters run in this order: {order} | {handler.type}")
    handlers, found = handlers_of(source), list(samples(source, outputs))
    for path, derived, how in found:
        chosen = choose_handler(handlers, path)
        say(f"  {os.fsdecode(os.path.relpath(path, source.root))}")
        when = f"time: {how}" if derived == UNDATED else f"{timestamp_text(derived, source.zone)} from {how}"
        reader = "no handler" if chosen is None else handlers[chosen].type
        say(f"    {when}; {reader}", "yellow" if derived == UNDATED or chosen is None else None)
    if not found:
        say("  no selected file in the first directories looked at", "yellow")
