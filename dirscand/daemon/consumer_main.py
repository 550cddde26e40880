"""The process in which the daemon runs one consumer.

It reads the consumer from standard input, stops when that is closed, and writes why it failed to
the descriptor named by its argument.
"""

import os
import pickle
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing

from dirscand.errors import DirscandError, reason
from dirscand.ingest.follow import follow
from dirscand.ingest.run import Ingest
from dirscand.logs import log_to_stderr
from dirscand.watch.view import View

GRACE_SECONDS = 3.0


def _stop_with_daemon(stop: threading.Event) -> None:
    while os.read(0, 1):
        pass
    stop.set()
    time.sleep(GRACE_SECONDS)  # it may hang on a dead mount, and being killed loses nothing
    os._exit(1)


def main() -> None:
    consumer, state = pickle.load(sys.stdin.buffer)
    log_to_stderr(service=True)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    signal.signal(signal.SIGHUP, lambda *_: None)
    threading.Thread(target=_stop_with_daemon, args=[stop], daemon=True).start()
    try:
        with closing(View(consumer.source, state)) as view, closing(Ingest(consumer, view)) as ingest:
            ingest.start(replay=False)
            follow(ingest, consumer, view, stop, own_keeper=False)
            ingest.rest(final=True)
    except (DirscandError, OSError, sqlite3.Error) as error:
        os.write(int(sys.argv[1]), reason(error).encode(errors="replace")[:1000])
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
