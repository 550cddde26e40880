"""A process with the delivery code loaded, which forks a process for each consumer that has work.

The daemon has threads, so it cannot fork, and starting Python afresh takes ten times as long. It sends a
channel for each consumer. On that it is told "started", perhaps "rests" or "failed", and then "ended".
"""

import gc
import os
import signal
import socket
import sqlite3
import sys
import traceback
from contextlib import closing, suppress
from importlib import import_module

from dirscand.daemon import channel
from dirscand.daemon.lookout import signs_of
from dirscand.deliver.follow import follow_until_idle
from dirscand.deliver.run import ConsumerRun, keep_output_out
from dirscand.errors import DirscandError, reason
from dirscand.imports import keep_pandas_out
from dirscand.logs import log_to_stderr, said_lately
from dirscand.state.fresh import FreshIndex
from dirscand.stopping import stop_on_signals

_USUALLY_NEEDED = (
    "dirscand.deliver.loop",
    "dirscand.deliver.sink_target",
    "dirscand.deliver.moving",
    "sqlite_utils",
)


def _run_consumer(own: socket.socket) -> None:
    """It stops when the daemon shuts its end of the channel, or dies."""
    (consumer, state, before, said), descriptors = channel.receive(own)
    said_lately.update(said)
    try:
        keep_output_out(consumer, state)
        with closing(FreshIndex(consumer.source, state)) as fresh, ConsumerRun(consumer, fresh) as run:
            stop = stop_on_signals(run.health.close, also=own.fileno())
            rest, descriptors = follow_until_idle(run, stop, before, descriptors)
        if rest:
            recent = dict(list(said_lately.items())[-50:])
            channel.send(own, ("rests", (rest, recent, signs_of(consumer.to.path))), descriptors)
    except (DirscandError, OSError, sqlite3.Error) as error:
        with suppress(OSError):
            channel.send(own, ("failed", reason(error)[:1000]))


def main() -> None:
    keep_pandas_out()
    log_to_stderr(service=True)
    for module in _USUALLY_NEEDED:
        import_module(module)
    gc.freeze()  # keeps our pages shared with the children
    orders, children = socket.socket(fileno=int(sys.argv[1])), dict[int, socket.socket]()

    def reap(*_: object) -> None:
        for pid in list(children):
            with suppress(ChildProcessError):  # this handler may interrupt itself
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    with children.pop(pid) as own, suppress(OSError):
                        channel.send(own, ("ended", os.waitstatus_to_exitcode(ended[1])))

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # it ends with the daemon
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, reap)
    while descriptors := channel.receive(orders)[1]:
        own = socket.socket(fileno=descriptors[0])
        if not (pid := os.fork()):
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for other in (orders, *children.values()):
                    other.close()
                _run_consumer(own)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        with suppress(OSError):
            channel.send(own, ("started", pid))
        children[pid] = own
        reap()


if __name__ == "__main__":
    main()
