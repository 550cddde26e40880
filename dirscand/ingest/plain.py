"""Read the files of a plain window, with no ledger."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from dirscand.dating.window import Window
from dirscand.ingest.entries import UNHANDLED, Entry
from dirscand.ingest.jobs import Job, Reading, handler_for, handlers_of
from dirscand.ingest.pipeline import Bundle, Pipeline
from dirscand.ingest.tally import Tally
from dirscand.pools import Pool
from dirscand.sinks.base import Run, as_runs
from dirscand.watch.view import View


def read_window(
    view: View, window: Window, encode: Callable[[list[Run]], Any], tally: Tally
) -> Iterator[Bundle]:
    source = view.source
    handlers = handlers_of(source)

    def jobs() -> Iterator[Job]:
        for entries in view.read(lambda index: index.files(window, with_stamps=True)):
            for derived, path, stamp in entries:
                if (handler := handler_for(handlers, path)) is None:
                    tally.add_leftover(path, Entry(None, stamp, derived, UNHANDLED))
                else:
                    yield Job(path, derived, stamp, handler)

    files, size = view.get(lambda index: index.volume(window))
    # Python objects cost more to send between processes than to parse.
    with closing(Pool(source.workers, source.scheduler, may_fork=encode is not as_runs)) as pool:
        for bundle in Pipeline(Reading(source.root, handlers, encode), pool, files, size).run(jobs()):
            tally.add(bundle.updates)
            for update in bundle.updates:
                if update.entry:
                    tally.add_leftover(update.path, update.entry)
            view.progress.update("reading, files", tally.files, files)
            yield bundle
    view.progress.clear()
