"""Keep delivering as files change."""

import logging
import threading
import time

from dirscand.config.consumer import Consumer
from dirscand.ingest.run import Ingest
from dirscand.ingest.tally import Tally
from dirscand.watch.keeper import Keeper
from dirscand.watch.view import View

log = logging.getLogger(__name__)
_LOOK_EVERY = 0.03  # at the index's sequence number, which costs microseconds
_SYNC_EVERY = 1.0  # with its keeper; this also gives held files another look
_REPORT_EVERY = 60.0


def follow(
    ingest: Ingest, consumer: Consumer, view: View, stop: threading.Event, *, own_keeper: bool
) -> Tally:
    """Until `stop` is set. With `own_keeper`, watch the tree ourselves whenever no daemon does."""
    source, tally = consumer.source, Tally()
    ingest.should_stop = stop.is_set
    keeper: Keeper | None = None
    seen, since = None, 0.0
    next_sync = next_report = 0.0
    reported = 0
    try:
        while not stop.is_set():
            now, window = time.monotonic(), source.window()
            if due := now >= next_sync:
                if own_keeper and not view.kept and not (keeper and keeper.thread.is_alive()):
                    keeper = Keeper(source, view.state, temporary=True)
                    keeper.tried.wait()
                before = view.problems
                view.update(window, changes=True)
                for problem in set(view.problems).difference(before):
                    log.warning(problem)
                # Without a keeper each update is a whole crawl.
                next_sync = time.monotonic() + (_SYNC_EVERY if view.kept else min(source.poll_interval, 5.0))
            sequence = view.get(lambda index: index.sequence)
            if due or sequence != seen:
                seen, started = sequence, time.time()
                tally.start_over()
                ingest.deliver(window, tally, follow=True, since=since)
                ingest.rest(final=False)
                since = started
            if now >= next_report and tally.files > reported:
                log.info("%s: %s so far", consumer.name, tally.summary(records=not consumer.hands_over_files))
                next_report, reported = now + _REPORT_EVERY, tally.files
            stop.wait(_LOOK_EVERY)
    finally:
        if keeper:
            keeper.stop()
    return tally
