"""Read the files of a plain window, with no ledger."""

from collections.abc import Callable, Generator
from contextlib import closing

from dirscand.clock import SYSTEM_CLOCK
from dirscand.dating.window import Window
from dirscand.deliver.messages import Parcel, ReadJob, ReadOptions, shape_for
from dirscand.deliver.pipeline import Pipeline
from dirscand.deliver.stats import RunStats
from dirscand.identity.terms import Terms
from dirscand.ledger.worklist import Owed
from dirscand.pools import Pool
from dirscand.readers.choosing import handlers_of
from dirscand.records.decisions import Decisions
from dirscand.sinks.base import Packing
from dirscand.state.fresh import FreshIndex


def read_window(
    fresh: FreshIndex,
    window: Window,
    packing: Packing,
    stats: RunStats,
    takes: Callable[[bytes], bool] = bool,
) -> Generator[Parcel, None, None]:
    source = fresh.source
    parts = fresh.read(lambda index: index.files(window, with_stamps=True))
    jobs = (ReadJob(Owed(*found)) for part in parts for found in part if takes(found[1]))
    files, size = fresh.get(lambda index: index.volume(window))
    terms = Terms(fresh.storage, SYSTEM_CLOCK, handlers_of(source))
    options = ReadOptions(terms, packing, shape_for(source, packing), Decisions())
    stats.names_leftovers_at_once = True
    with closing(Pool(source.workers, source.scheduler, may_fork=not packing.gives_objects)) as pool:
        for parcel in Pipeline(options, pool, files, size).read(jobs):
            stats.add(parcel.updates)
            stats.rescued.update(parcel.rescued)
            for look in parcel.second_looks:
                stats.add_vanished(look.owed.path)
            fresh.progress.update("reading, files", stats.files, files)
            yield parcel
    fresh.progress.clear()
