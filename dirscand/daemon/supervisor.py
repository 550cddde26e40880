"""Give each consumer a process while it has work, so that none can hold up the index or another."""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dirscand.backoff import Backoff
from dirscand.clock import SYSTEM_CLOCK, Clock
from dirscand.config.consumer import Consumer
from dirscand.daemon import channel
from dirscand.daemon.lookout import Signs
from dirscand.ledger.schema import ledger_path
from dirscand.programs import describe_exit
from dirscand.state.folder import State
from dirscand.state.locks import Lock
from dirscand.watch.control import Message

if TYPE_CHECKING:
    from dirscand.deliver.resting import Rest

log = logging.getLogger(__name__)
_LONGEST_PAUSE = 300.0
_HEALTHY_AFTER = 10.0
_NO_WORD: tuple[str, Any, list[int]] = "", None, []
_BETWEEN_DOUBTS = 60.0  # another program may write to the same database all day


class Nursery:
    """The daemon's end of `nursery.py`, which runs only while some consumer does."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def fork(self, theirs: socket.socket) -> None:
        if self._running and self._running[0].poll() is not None:
            self.close()
        if not self._running:
            ours, orders = channel.pair()
            with orders:
                # -P keeps the working directory, which anyone may have written to, off the module path.
                command = [sys.executable, "-P", "-m", "dirscand.daemon.nursery", str(orders.fileno())]
                self._running = (
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[orders.fileno()]),
                    ours,
                )
        channel.send(self._running[1], "fork", [theirs.fileno()])

    def close(self) -> None:
        if self._running:
            (process, orders), self._running = self._running, None
            orders.close()
            process.kill()
            process.wait()


@dataclass
class Resting:
    """In place of its process, the daemon holds a consumer's lock, and the logs that it had open."""

    rest: "Rest"
    said: dict[str, Any]
    destination: Signs
    descriptors: list[int]
    due: float
    is_called: bool = False
    has_doubts: bool = False  # about its destination

    def has_grown(self) -> bool:
        """One that was moved out of the root shows in no index."""
        with suppress(OSError):
            return any(
                os.fstat(own).st_size != kept.size for own, kept in zip(self.descriptors, self.rest.kept)
            )
        return False


class Supervised:
    def __init__(
        self, consumer: Consumer, state: State, nursery: Nursery, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.consumer, self.state, self._nursery, self._clock = consumer, state, nursery, clock
        self.ledger_path = ledger_path(state, consumer.name)
        self.channel: socket.socket | None = None  # while it has a process
        self.resting: Resting | None = None
        self._lock = Lock(self.ledger_path.removesuffix(".db") + ".lock")
        self._pid: int | None = None
        self._started = self._next_start = self._next_doubt = 0.0
        self._backoff = Backoff(_LONGEST_PAUSE)
        self._error: str | None = None
        self._outcome: tuple[str, Any, list[int]] | None = None

    def status(self) -> Message:
        return {
            "running": bool(self.channel or self.resting),
            "idle": bool(self.resting),
            "error": self._error,
        }

    def has_news(self, sequence: int | None) -> bool:
        """`sequence` is that of its index now."""
        resting = self.resting
        return bool(resting and (resting.is_called or sequence not in (None, resting.rest.sequence)))

    def is_due(self) -> bool:
        """For a start that is in no hurry."""
        now, resting = self._clock.monotonic(), self.resting
        if resting:
            return now >= resting.due or (resting.has_doubts and now >= self._next_doubt)
        return not self.channel and now >= self._next_start

    def start(self) -> None:
        resting, self._started = self.resting, self._clock.monotonic()
        if resting and resting.has_doubts:
            self._next_doubt = self._started + _BETWEEN_DOUBTS
        self._lock.release()
        self.channel, theirs = channel.pair()
        with theirs, suppress(OSError):  # then the channel is closed, which `tend` reports
            order = self.consumer, self.state, resting and resting.rest, resting.said if resting else {}
            channel.send(self.channel, order, resting.descriptors if resting else ())
            self._nursery.fork(theirs)
        self._end_rest()

    def _end_rest(self) -> None:
        resting, self.resting = self.resting, None
        for descriptor in resting.descriptors if resting else ():
            os.close(descriptor)

    def tend(self, seconds: float = 0) -> None:
        """Take in what its process has said. Waits up to `seconds` for each message."""
        while self.channel and _is_readable(self.channel, seconds):
            try:
                message, descriptors = channel.receive(self.channel)
            except ConnectionError:
                message, descriptors = None, []
            word, value = message or ("ended", None)
            if word == "started":
                self._pid = value
            elif word == "ended":
                self._ended(value)
            else:
                self._outcome = word, value, descriptors
        if self.channel and self._clock.monotonic() - self._started > _HEALTHY_AFTER:
            self._error = None

    def _ended(self, status: int | None) -> None:
        assert self.channel
        self.channel.close()
        (word, value, descriptors), now = self._outcome or _NO_WORD, self._clock.monotonic()
        self.channel = self._pid = self._outcome = None
        if word == "rests":
            rest, said, destination = value
            self.resting = Resting(rest, said, destination, descriptors, now + rest.seconds)
            self._error, self._backoff = None, Backoff(_LONGEST_PAUSE)
            with suppress(OSError):
                self._lock.acquire(f"process {os.getpid()} on {os.uname().nodename}")
        elif self._next_start < float("inf"):
            self._error = value or f"its process {'was lost' if status is None else describe_exit(status)}"
            log.error("consumer %s: %s; it will be tried again", self.consumer.name, self._error)
            self._next_start = now + self._backoff.after_failure(now - self._started)

    def stop(self) -> None:
        self._next_start = float("inf")
        if self.channel:
            with suppress(OSError):
                self.channel.shutdown(socket.SHUT_WR)

    def wait(self, seconds: float, heir: "Supervised | None") -> None:
        """After `stop`. The `heir` has the same name and a new configuration, and gets the open logs."""
        self.tend(seconds)
        if self.channel and self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            self.tend(0.1)
        if self.channel:
            self._ended(None)
        if (resting := self.resting) and heir and heir.consumer.source.root == self.consumer.source.root:
            rest = resting.rest._replace(was_empty=True)  # it may be another table
            heir.resting, self.resting = replace(resting, rest=rest, is_called=True), None
        self._end_rest()
        self._lock.release()


def _is_readable(own: socket.socket, seconds: float) -> bool:
    poller = select.poll()
    poller.register(own, select.POLLIN)
    return bool(poller.poll(seconds * 1000))
