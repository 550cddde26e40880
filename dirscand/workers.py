"""Forked worker processes that survive each other's death.

The standard library's pool shares one pipe among its workers, and hangs if one is killed while it writes
there. Here each has pipes of its own, so its end shows at once, and its tasks go to the others.
"""

import fcntl
import gc
import os
import pickle
import signal
import struct
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import IO, Any

from dirscand.errors import DirscandError

_LENGTH = struct.Struct("<Q")
_AHEAD = 3  # tasks sent to one worker, so that it has the next at hand
_DEATHS = 3  # a task that so many workers have died of is given up


@dataclass
class _Task:
    call: bytes
    future: "Future[Any]"
    deaths: int = 0


def _send(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(_LENGTH.pack(len(data)))
    pipe.write(data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(_LENGTH.size)
    if len(header) < _LENGTH.size or len(data := pipe.read(length := _LENGTH.unpack(header)[0])) < length:
        raise EOFError
    return data


def _outcome(call: bytes) -> tuple[bool, Any]:
    try:
        function, arguments = pickle.loads(call)
        return True, function(*arguments)
    except Exception as error:
        error.add_note(traceback.format_exc())
        return False, error


def _finish(task: _Task, succeeded: bool, value: Any) -> None:
    task.future.set_result(value) if succeeded else task.future.set_exception(value)


class Workers(Executor):
    def __init__(self, count: int) -> None:
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._pipes: dict[int, tuple[IO[bytes], IO[bytes]]] = {}
        for _ in range(count):  # all before the first thread, as forking beside threads is unsafe
            self._fork()
        self._alive = set(self._pipes)
        self._closing = False
        self._threads = [threading.Thread(target=self._feed, args=[pid], daemon=True) for pid in self._pipes]
        for thread in self._threads:
            thread.start()

    def _fork(self) -> None:
        (their_tasks, tasks), (results, their_results) = os.pipe(), os.pipe()
        for descriptor in (tasks, results):
            with suppress(OSError):  # at the usual 64 KiB, passing results on costs as much as parsing them
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 2**20)
        if not (pid := os.fork()):
            try:
                for descriptor in (
                    tasks,
                    results,
                    *(pipe.fileno() for pair in self._pipes.values() for pipe in pair),
                ):
                    os.close(descriptor)
                _work(open(their_tasks, "rb"), open(their_results, "wb"))  # noqa: SIM115
            finally:
                os._exit(1)
        os.close(their_tasks)
        os.close(their_results)
        self._pipes[pid] = open(tasks, "wb"), open(results, "rb")  # noqa: SIM115

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> "Future[Any]":
        task = _Task(pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL), Future())
        self._tasks.put(task)
        return task.future

    def _feed(self, pid: int) -> None:
        (tasks, results), sent = self._pipes[pid], deque[_Task]()
        try:
            while not self._closing:
                with suppress(Empty):
                    while len(sent) < _AHEAD and (task := self._tasks.get(block=not sent)):
                        sent.append(task)
                        _send(tasks, task.call)
                        if self._tasks.qsize() < len(self._alive):  # leave some for the others
                            break
                if sent:
                    outcome = pickle.loads(_receive(results))
                    _finish(sent.popleft(), *outcome)
        except (OSError, EOFError):
            self._mourn(pid, sent)

    def _mourn(self, pid: int, unfinished: deque[_Task]) -> None:
        """Tasks change nothing, so they can run again. With no worker left, they run on this thread."""
        self._alive.discard(pid)
        for place, task in enumerate(unfinished):
            task.deaths += place == 0
            if task.deaths >= _DEATHS:
                message = "worker processes keep dying of one task; is there enough memory?"
                _finish(task, False, DirscandError(message, "what is not committed stays owed"))
            else:
                self._tasks.put(task)
        while not (self._alive or self._closing):
            if next_task := self._tasks.get():
                _finish(next_task, *_outcome(next_task.call))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closing = True
        for pid in self._pipes:
            self._tasks.put(None)
            os.kill(pid, signal.SIGKILL)
        for thread in self._threads:
            thread.join(1)
        for pid, pair in self._pipes.items():
            for pipe in pair:
                with suppress(OSError):
                    pipe.close()
            _reap(pid)


def _reap(pid: int) -> None:
    """One that hangs on a dead mount is left behind."""
    for _ in range(200):
        with suppress(ChildProcessError):
            if not os.waitpid(pid, os.WNOHANG)[0]:
                time.sleep(0.002)
                continue
        return


def _work(tasks: IO[bytes], results: IO[bytes]) -> None:
    gc.freeze()  # keeps the parent's pages shared
    gc.set_threshold(100_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    calls: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        """So the parent never blocks in sending, and its death is noticed in the middle of a task."""
        with suppress(EOFError, OSError):
            while True:
                calls.put(_receive(tasks))
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        _send(results, pickle.dumps(_outcome(calls.get()), pickle.HIGHEST_PROTOCOL))
        # Native parsing makes too few objects to set the collector off, and a cycle may hold a whole block.
        gc.collect(1)
