"""The options that commands share: where the configuration is, and a flag for each source option."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Annotated, Any

import typer

from dirscand.config.configuration import Configuration
from dirscand.config.source import Source
from dirscand.errors import ConfigError
from dirscand.progress import Progress
from dirscand.state.fresh import Effort, FreshIndex

Command = Callable[..., None]
_SOURCE_HELP = "A name from the configuration, a directory, or a file that holds one source."
SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)]
OptionalSource = Annotated[str | None, typer.Argument(metavar="[SOURCE]", help=_SOURCE_HELP)]
Sources = Annotated[
    list[str] | None, typer.Argument(metavar="[SOURCE]...", help="Default: all that are configured.")
]
ConsumerName = Annotated[str | None, typer.Option("--consumer", metavar="NAME", help="Whose mark to use.")]
Cached = Annotated[bool, typer.Option("--cached", help="Use the index as it stands.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Poll first, where the daemon polls.")]
_FILE_COLUMNS_HELP = "Add any of _file, _record, _stream, _file_time, _loaded_at."
FileColumns = Annotated[str | None, typer.Option(metavar="LIST", help=_FILE_COLUMNS_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Null = Annotated[bool, typer.Option("--null", "-0", help="End each path with NUL.")]

# Option, type, placeholder and help.
_Flag = tuple[str, Any, str | None, str]
_SETUP_FLAGS: tuple[_Flag, ...] = (
    ("config", str, "FILE", "The configuration: TOML, JSON or an XDMoD ETL file."),
    ("state_dir", str, "DIR", "Where indexes and ledgers are kept."),
    ("schema_dir", str, "DIR", "Where relative schema paths start."),
    ("define", list[str], "NAME=VALUE", "Set a variable; may be repeated."),
)
SOURCE_FLAGS: tuple[_Flag, ...] = (
    ("last_modified_start", str, "TIME", "The window's start, 'auto' or 'none'."),
    ("last_modified_end", str, "TIME", "The window's end, included."),
    ("path", str, "DIR", "The root, in place of the source's own."),
    ("file_pattern", str, "REGEX", "Only files whose name has a match."),
    ("directory_pattern", str, "REGEX", "Only files whose directory has a match."),
    ("exclude", list[str], "GLOB", "Leave out, as in .gitignore; may be repeated."),
    ("recursion_depth", int, "N", "0: only the root's own files."),
    ("last_modified_file_regex", str, "REGEX", "Date files by this part of their name."),
    ("last_modified_file_regex_reformat", str, "TEXT", "Rebuild that date from $1, $2, ..."),
    ("last_modified_dir_regex", str, "REGEX", "Date files by this part of their directory."),
    ("last_modified_dir_regex_reformat", str, "TEXT", "Rebuild that date from $1, $2, ..."),
    ("last_modified_methods", str, "LIST", "file, directory, or file,directory."),
    ("last_modified_format", str, "FORMAT", "A strptime format for dates in names."),
    ("layout", list[str], "TEMPLATE", "Date by directory, as in '*/%Y/%m/%d'."),
    ("timezone", str, "ZONE", "For names and times that have none."),
    ("handler", str, "TYPE|JSON", "The reader for all files."),
    ("handlers", str, "JSON", "A list of readers, chosen by extension or pattern."),
    ("path_fields", str, "REGEX", "Named groups in the path become fields; or 'hive'."),
    ("rotated_to", list[str], "DIR", "A folder outside the root that logs are rotated into."),
    ("immutable", bool, None, "Files never change once they are there."),
    ("lookback", str, "DURATION", "Routine passes skip older dated directories."),
    ("max_ops_per_second", int, "N", "Cap the load on the file system."),
    ("group_by", str, "REGEX", "Take a group, such as the host, from the path."),
    ("expect_every", str, "DURATION", "How long a group may be silent."),
    ("poll_interval", str, "DURATION", "Between polls of what cannot be watched."),
    ("sweep_interval", str, "DURATION", "Between the daemon's full passes."),
    ("settle", str, "DURATION", "Quiet time that shows a file to be finished."),
    ("retention", str, "DURATION", "How long ledgers remember absent files."),
    ("workers", int, "N", "Cap on threads or processes."),
    ("scheduler", str, "ADDRESS", "Crawl and parse on this Dask cluster."),
)
CONSUMER_FLAGS: tuple[_Flag, ...] = (
    ("to", str, "DESTINATION", "FILE.db, jsonl:DIR, parquet:DIR, postgresql://... or mysql://..."),
    ("table", str, "NAME", "Default: the source's name."),
    ("key", list[str], "FIELDS", "Keep the newest version of each."),
    ("newest_by", str, "FIELD", "What orders those versions. Default: the file's time."),
    ("columns", list[str], "COLUMN=FIELD", "Which field a column takes; may be repeated."),
    ("constants", list[str], "COLUMN=VALUE", "A fixed value for a column; may be repeated."),
    ("new_columns", str, "add|ignore|refuse", "For fields that the table has no column for."),
    ("on_rewrite", str, "append|replace", "Whether a rewritten file's old rows stay."),
    ("file_columns", str, "LIST", _FILE_COLUMNS_HELP),
    ("partition_by", list[str], "FIELDS", "Give a folder Hive-style subfolders."),
    ("after", str, "COMMAND", "Run this once records have arrived."),
    ("exec", str, "COMMAND", "Hand each file to 'PROGRAM {}', or many to 'PROGRAM {+}'."),
    ("companions", list[str], "SUFFIXES", "Files that must be there, and settled, with each."),
    ("once", bool, None, "Do not hand a file over again when it changes."),
    ("jobs", int, "N", "Programs to run at once."),
    ("timeout", str, "DURATION", "How long a program may run."),
    ("max_lag", str, "DURATION", "Have status report an older backlog."),
    ("files", bool, None, "Print paths, not records."),
)
_SHORT_NAMES = {"last_modified_start": ["--start"], "last_modified_end": ["--end"]}


@dataclass
class Setup:
    """What the shared options said."""

    options: dict[str, Any]
    flags: dict[str, Any]  # of the source
    consumer_flags: dict[str, Any]

    def load(self, *, patient: bool = True) -> Configuration:
        defines = [define.partition("=") for define in self.options["define"] or ()]
        if not all(name and equals for name, equals, _ in defines):
            raise ConfigError("--define: expected NAME=VALUE")
        return Configuration(
            self.options["config"],
            defines={name: value for name, _, value in defines},
            state_dir=self.options["state_dir"],
            schema_dir=self.options["schema_dir"],
            patient=patient,
        )

    @cached_property
    def configuration(self) -> Configuration:
        return self.load()

    def source(self, spec: str) -> Source:
        return self.configuration.source(spec, self.flags)

    def sources(self, specs: list[str] | None) -> list[Source]:
        return self.configuration.sources(named_or_all(self.configuration, specs), self.flags)

    def view(self, source: Source) -> FreshIndex:
        return FreshIndex(source, self.configuration.state, Progress(sys.stderr.isatty()))


def named_or_all(configuration: Configuration, specs: list[str] | None) -> list[str]:
    if not (specs or configuration.source_names):
        raise ConfigError("there is no source", "name a directory, or pass --config")
    return specs or configuration.source_names


def effort(cached: bool, refresh: bool) -> Effort:
    if cached and refresh:
        raise ConfigError("--cached and --refresh exclude each other")
    return "cached" if cached else "refresh" if refresh else "fresh"


def _parameter(name: str, kind: Any, metavar: str | None, text: str) -> inspect.Parameter:
    flag = name.replace("_", "-")
    names = [f"--{flag}/--no-{flag}"] if kind is bool else [*_SHORT_NAMES.get(name, ()), f"--{flag}"]
    option = typer.Option(None, *names, metavar=metavar, help=text, show_default=False)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)


def _parsed(flags: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    given |= {name: ",".join(given[name]) for name in ("key", "partition_by", "companions") if name in given}
    for name in ("handler", "handlers"):
        if given.get(name, "").lstrip().startswith(("{", "[")):
            import json

            try:
                given[name] = json.loads(given[name])
            except (ValueError, RecursionError) as error:
                raise ConfigError(f"--{name}: not valid JSON: {error}") from None
    return given


def with_setup(*, source_flags: bool = True, consumer_flags: bool = False) -> Callable[[Command], Command]:
    """Add the shared options to a command, which gets them as its first argument."""
    tables = CONSUMER_FLAGS * consumer_flags, _SETUP_FLAGS, SOURCE_FLAGS * source_flags

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            of_consumer, options, flags = (
                {flag[0]: arguments.pop(flag[0]) for flag in table} for table in tables
            )
            command(Setup(options, _parsed(flags), _parsed(of_consumer)), **arguments)

        _, *own = inspect.signature(command).parameters.values()
        shared = [_parameter(*flag) for table in tables for flag in table]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return run

    return decorate
