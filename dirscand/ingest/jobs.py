"""What a worker is told about a file, and about the run that it is part of."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from dirscand.config.handlers import Handler
from dirscand.config.source import Source
from dirscand.index.blocks import NANO
from dirscand.ingest.entries import Entry, Stream
from dirscand.ingest.rotation import former_names
from dirscand.mounts import is_network
from dirscand.readers.reader import DEFAULT_HANDLERS, choose_handler, reader_for
from dirscand.sinks.base import Run


class Job(Struct, array_like=True, gc=False):
    path: bytes
    time: int
    stamp: bytes  # as the index has it
    handler: int
    new_stream: int = 0  # the id to use if its content is new
    entry: Entry | None = None
    quiet: float = 0.0  # how long the entry has stood
    candidates: list[Stream] = []
    retry: dict[int, set[int]] = {}
    searched: bool = False  # we have already looked for where its former content went
    not_before: int | None = None
    restamped: bool = False


class Clocks(NamedTuple):
    """For each network device, a time that its server's clock has passed."""

    servers: dict[int, int]

    def age(self, found: os.stat_result, stamp_time: int) -> float:
        """At least how many seconds ago one of a file's times was. Never compares two clocks."""
        if not is_network(found.st_dev):
            return time.time() - stamp_time / NANO
        return (self.servers.get(found.st_dev, min(self.servers.values(), default=0)) - stamp_time) / NANO

    def quiet(self, found: os.stat_result) -> float:
        """At least how long nobody has written to a file."""
        return self.age(found, min(found.st_mtime_ns, found.st_ctime_ns))


class Reading(NamedTuple):
    root: bytes
    handlers: tuple[Handler, ...]
    encode: Callable[[list[Run]], Any]
    tracked: bool = False  # False: no ledger, so files are read whole, as they are
    settle: float = 0.0
    clocks: Clocks = Clocks({})
    replace_rewritten: bool = False
    follow: bool = False


def handlers_of(source: Source) -> tuple[Handler, ...]:
    return source.handlers or DEFAULT_HANDLERS


def require_readers(source: Source) -> None:
    """Find a bad schema, log format or plug-in before any file is opened."""
    for handler in source.handlers:
        reader_for(handler)


def handler_for(handlers: tuple[Handler, ...], path: bytes) -> int | None:
    return choose_handler(handlers, path, *former_names(path))
