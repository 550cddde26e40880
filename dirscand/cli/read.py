"""`dirscand read`"""

import sys
from contextlib import closing

from dirscand.cli.options import (
    Cached,
    ConsumerName,
    FileColumns,
    Refresh,
    Setup,
    SourceArgument,
    effort,
    with_setup,
)
from dirscand.cli.output import exit_if, summarise
from dirscand.config.consumer import Consumer, checked_file_columns
from dirscand.deliver.plain import read_window
from dirscand.deliver.run import ConsumerRun, keep_output_out
from dirscand.deliver.stats import RunStats
from dirscand.readers.reader import require_readers
from dirscand.report.consumers import only_consumer
from dirscand.sinks.base import StreamSink


@with_setup()
def read(
    setup: Setup,
    source: SourceArgument,
    consumer: ConsumerName = None,
    file_columns: FileColumns = None,
    cached: Cached = False,
    refresh: Refresh = False,
) -> None:
    """Print a window's records as JSON lines. Moves no mark.

    Example: dirscand read /var/log/app --start yesterday | jq .user
    """
    chosen, stats = setup.source(source), RunStats()
    require_readers(chosen)
    columns = checked_file_columns(file_columns)
    with closing(setup.view(chosen)) as view:
        window = chosen.window()
        view.update(window, effort(cached, refresh), changes=chosen.auto)
        if chosen.auto:
            reader = Consumer(
                chosen, consumer or only_consumer(setup.configuration, chosen), file_columns=columns
            )
            keep_output_out(reader, view.state)
            with closing(ConsumerRun(reader, view, moves_mark=False)) as run:
                stats = run.once(window)
        else:
            sink = StreamSink(sys.stdout.buffer, columns)
            for parcel in read_window(view, window, sink.packing, stats):
                sink.write([parcel.payload], [], {})
        summarise(view, stats.summary(), stats.window or window)
    exit_if(view.freshness.problems or stats.incomplete)
