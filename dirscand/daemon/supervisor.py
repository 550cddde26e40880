"""Run each consumer in a process of its own, so that none can hold up the index or another."""

import logging
import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress

from dirscand.config.consumer import Consumer
from dirscand.programs import describe_exit
from dirscand.state.folder import State
from dirscand.watch.control import Message

log = logging.getLogger(__name__)
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_HEALTHY_AFTER = 10.0


class Supervised:
    def __init__(self, consumer: Consumer, state: State) -> None:
        self.consumer = consumer
        self._state = state
        self._process: subprocess.Popen[bytes] | None = None
        self._complaints = -1
        self._started = self._next_start = 0.0
        self._pause = _FIRST_PAUSE
        self._error: str | None = None

    def status(self) -> Message:
        return {"running": self._process is not None, "error": self._error}

    def tend(self) -> None:
        now = time.monotonic()
        if self._process is None:
            if now >= self._next_start:
                self._start()
        elif (status := self._process.poll()) is not None:
            complaint = os.read(self._complaints, 4096).decode(errors="replace")
            self._error = complaint or f"its process {describe_exit(status)}"
            log.error("consumer %s: %s; it will be tried again", self.consumer.name, self._error)
            self.wait(0)
            self._next_start, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        elif now - self._started > _HEALTHY_AFTER:
            self._error = None
            self._pause = _FIRST_PAUSE if now - self._started > _LONGEST_PAUSE else self._pause

    def _start(self) -> None:
        self._complaints, theirs = os.pipe()
        # -P keeps the working directory, which anyone may have written to, off the module path.
        command = [sys.executable, "-P", "-m", "dirscand.daemon.consumer_main", str(theirs)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs], bufsize=0)
        os.close(theirs)
        self._started = time.monotonic()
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
