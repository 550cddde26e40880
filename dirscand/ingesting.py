"""`dirscand.ingest`: what the command does, from Python."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from dirscand.config.configuration import Configuration
from dirscand.config.consumer import CONSUMER_CHECKS
from dirscand.deliver.run import ConsumerRun, keep_output_out
from dirscand.errors import ConfigError
from dirscand.problems import Problem
from dirscand.readers.reader import require_readers
from dirscand.state.fresh import FreshIndex

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    files: int
    records: int
    rejects: int
    rescued: int  # values
    problems: list[Problem]  # the first few of each kind
    is_complete: bool  # False where the command would exit with 3


def ingest(
    source: Mapping[str, Any] | PathLike | None = None,
    *,
    transform: Callable[[Any], Any] | None = None,
    consumer: str | None = None,
    follow: bool = False,
    stop: threading.Event | None = None,
    replay: bool = False,
    config: PathLike | None = None,
    state_dir: PathLike | None = None,
    schema_dir: PathLike | None = None,
    variables: Mapping[str, str] | None = None,
    start: object = None,
    end: object = None,
    **options: Any,
) -> Result:
    """Deliver what is owed, exactly once. `options` are those of a source and of a consumer, such as `to`.

    `transform` takes a `pyarrow.RecordBatch` and returns one. `follow` goes on until `stop` is set.
    """
    file, state, schemas = (os.fspath(path) if path else None for path in (config, state_dir, schema_dir))
    configuration = Configuration(file, defines=variables, state_dir=state, schema_dir=schemas)
    own = {key: options.pop(key) for key in list(options) if key in CONSUMER_CHECKS}
    options = {"last_modified_start": start, "last_modified_end": end} | options
    spec = source if source is None or isinstance(source, Mapping) else os.fspath(source)
    chosen = configuration.consumer(spec, consumer, options, own)
    if transform and chosen.hands_over_files:
        raise ConfigError("transform: a program gets whole files, and no records")
    chosen.source.storage().require_root()
    require_readers(chosen.source)
    with closing(FreshIndex(chosen.source, configuration.state)) as fresh:
        keep_output_out(chosen, fresh.state)
        with ConsumerRun(chosen, fresh, transform=transform) as run:
            if follow:
                from dirscand.deliver import follow as following

                stats = following.follow(run, stop or threading.Event())
            else:
                fresh.update(window := chosen.source.window(), changes=True)
                stats = run.once(window, replay=replay)
        problems = [*map(Problem.of_text, fresh.freshness.problems), *stats.problems, *stats.remarks]
        is_complete = not (stats.incomplete or fresh.freshness.problems)
    return Result(stats.files, stats.records, stats.rejects, stats.rescued.total(), problems, is_complete)
