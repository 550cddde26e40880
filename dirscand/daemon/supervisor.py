"""Run each consumer in a process of its own, so that none can hold up the index or another."""

import logging
import os
import pickle
import subprocess
import sys
from contextlib import suppress

from dirscand.backoff import Backoff
from dirscand.clock import SYSTEM_CLOCK, Clock
from dirscand.config.consumer import Consumer
from dirscand.programs import describe_exit
from dirscand.state.folder import State
from dirscand.watch.control import Message

log = logging.getLogger(__name__)
_LONGEST_PAUSE = 300.0
_HEALTHY_AFTER = 10.0


class Supervised:
    def __init__(self, consumer: Consumer, state: State, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.consumer = consumer
        self._state = state
        self._process: subprocess.Popen[bytes] | None = None
        self._complaints = -1
        self._started = self._next_start = 0.0
        self._backoff = Backoff(_LONGEST_PAUSE)
        self._error: str | None = None

    def status(self) -> Message:
        return {"running": self._process is not None, "error": self._error}

    def tend(self) -> None:
        now = self._clock.monotonic()
        if self._process is None:
            if now >= self._next_start:
                self._start()
        elif (status := self._process.poll()) is not None:
            complaint = os.read(self._complaints, 4096).decode(errors="replace")
            self._error = complaint or f"its process {describe_exit(status)}"
            log.error("consumer %s: %s; it will be tried again", self.consumer.name, self._error)
            self.wait(0)
            self._next_start = now + self._backoff.after_failure(now - self._started)
        elif now - self._started > _HEALTHY_AFTER:
            self._error = None

    def _start(self) -> None:
        self._complaints, theirs = os.pipe()
        # -P keeps the working directory, which anyone may have written to, off the module path.
        command = [sys.executable, "-P", "-m", "dirscand.daemon.consumer_main", str(theirs)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs], bufsize=0)
        os.close(theirs)
        self._started = self._clock.monotonic()
        assert self._process.stdin
        with suppress(BrokenPipeError):  # not as arguments, which every user can read
            self._process.stdin.write(pickle.dumps((self.consumer, self._state)))

    def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def wait(self, seconds: float) -> None:
        if self._process:
            self.stop()
            try:
                self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                self._process.kill()
            os.close(self._complaints)
            self._process = None
