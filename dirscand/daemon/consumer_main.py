"""The process in which the daemon runs one consumer.

It reads the consumer from standard input, stops when that is closed, and writes why it failed to
the descriptor named by its argument.
"""

import os
import pickle
import signal
import sqlite3
import sys
from contextlib import closing

from dirscand.deliver.follow import follow
from dirscand.deliver.run import ConsumerRun, keep_output_out
from dirscand.errors import DirscandError, reason
from dirscand.imports import keep_pandas_out
from dirscand.logs import log_to_stderr
from dirscand.state.fresh import FreshIndex
from dirscand.stopping import stop_on_signals


def main() -> None:
    keep_pandas_out()
    consumer, state = pickle.load(sys.stdin.buffer)
    log_to_stderr(service=True)
    signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        keep_output_out(consumer, state)
        with closing(FreshIndex(consumer.source, state)) as fresh, ConsumerRun(consumer, fresh) as run:
            follow(run, stop_on_signals(run.health.close, also=0), own_service=False)
    except (DirscandError, OSError, sqlite3.Error) as error:
        os.write(int(sys.argv[1]), reason(error).encode(errors="replace")[:1000])
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
