"""Read the files of a plain window, with no ledger."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from dirscand.clock import SYSTEM_CLOCK
from dirscand.dating.window import Window
from dirscand.deliver.messages import Parcel, ReadJob, ReadOptions
from dirscand.deliver.pipeline import Pipeline
from dirscand.deliver.stats import RunStats
from dirscand.identity.terms import Terms
from dirscand.ledger.worklist import Owed
from dirscand.pools import Pool
from dirscand.readers.batch import Batch
from dirscand.readers.reader import handlers_of
from dirscand.sinks.base import as_batches
from dirscand.state.fresh import FreshIndex


def read_window(
    fresh: FreshIndex, window: Window, encode: Callable[[list[Batch]], Any], stats: RunStats
) -> Generator[Parcel, None, None]:
    source = fresh.source
    parts = fresh.read(lambda index: index.files(window, with_stamps=True))
    jobs = (ReadJob(Owed(*found)) for part in parts for found in part)
    files, size = fresh.get(lambda index: index.volume(window))
    options = ReadOptions(Terms(fresh.storage, SYSTEM_CLOCK, handlers_of(source)), encode)
    stats.names_leftovers_at_once = True
    # Python objects cost more to send between processes than to parse.
    with closing(Pool(source.workers, source.scheduler, may_fork=encode is not as_batches)) as pool:
        for parcel in Pipeline(options, pool, files, size).read(jobs):
            stats.add(parcel.updates)
            for look in parcel.second_looks:
                stats.add_vanished(look.owed.path)
            fresh.progress.update("reading, files", stats.files, files)
            yield parcel
    fresh.progress.clear()
