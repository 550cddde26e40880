"""`dirscand read`"""

import sys
from contextlib import closing

from dirscand.cli.options import Cached, ConsumerName, Refresh, Setup, SourceArgument, freshness, with_setup
from dirscand.cli.output import exit_if, summarise
from dirscand.config.consumer import Consumer
from dirscand.ingest.jobs import require_readers
from dirscand.ingest.plain import read_window
from dirscand.ingest.run import Ingest
from dirscand.ingest.tally import Tally
from dirscand.report.consumers import only_consumer
from dirscand.sinks.base import StreamSink


@with_setup()
def read(
    setup: Setup,
    source: SourceArgument,
    consumer: ConsumerName = None,
    cached: Cached = False,
    refresh: Refresh = False,
) -> None:
    """Print a window's records as JSON lines. Moves no mark.

    Example: dirscand read /var/log/app --start yesterday | jq .user
    """
    chosen, tally = setup.source(source), Tally()
    require_readers(chosen)
    with closing(setup.view(chosen)) as view:
        window = chosen.window()
        view.update(window, freshness(cached, refresh), changes=chosen.auto)
        if chosen.auto:
            reader = Consumer(chosen, consumer or only_consumer(setup.configuration, chosen))
            with closing(Ingest(reader, view, moves_mark=False)) as ingest:
                ingest.start(replay=False)
                window = ingest.deliver(window, tally)
        else:
            sink = StreamSink(sys.stdout.buffer)
            for bundle in read_window(view, window, sink.encode, tally):
                sink.write([bundle.payload], [])
        summarise(view, tally.summary(), window)
    exit_if(view.problems or tally.incomplete)
