"""A thread that owns one index: it takes the writer's lock, serves the socket, and survives faults."""

import logging
import os
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

from dirscand.config.source import Source
from dirscand.database import is_damage
from dirscand.dating.window import Window
from dirscand.errors import DirscandError, reason
from dirscand.index import schema
from dirscand.index.expiry import note_use
from dirscand.state.folder import State
from dirscand.state.locks import Lock
from dirscand.watch import control
from dirscand.watch.control import SERVICE, Message, lock_path, socket_path
from dirscand.watch.loop import Habits, Request, SyncLoop
from dirscand.watch.schedule import Demand, Timer
from dirscand.watch.wakeup import Wakeup

log = logging.getLogger(__name__)
STALL_SECONDS = 10.0
_RETRY_SECONDS = 2.0
_NOTE_EVERY = 600.0  # that the index is in use, in case we are killed


class IndexService:
    """A `temporary` service works for `ingest --follow`, and gives way to a daemon."""

    def __init__(
        self,
        source: Source,
        state: State,
        *,
        temporary: bool = False,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.source = source
        self.habits = Habits(on_change=on_change)
        self.root_now = source.root
        self._state = state
        self._temporary = temporary
        self._path = schema.index_path(state, source.selection)
        self._files = self._path, lock_path(state, source), socket_path(state, source)
        self._wake = Wakeup()
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._stopping = threading.Event()
        self._loop: SyncLoop | None = None
        self._damaged = False
        self._fault: str | None = None
        self._started_at = time.monotonic()
        self.tried = threading.Event()  # it is serving, or has found that it cannot yet
        self.thread = threading.Thread(target=self._run, name=f"index of {source.name}", daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._submit(Request(Demand(Window(0, 0))))  # wakes the loop, which then asks whether to end

    def _submit(self, request: Request) -> None:
        self._requests.put(request)
        self._wake.set()

    @property
    def sequence(self) -> int | None:
        """The index's latest place in the change sequence; None while it is not kept."""
        return loop.sequence if (loop := self._loop) else None

    def status(self) -> Message:
        loop = self._loop
        status: Message = loop.status() if loop else {"starting": True, "as_of": None}
        return status | {"fault": self._fault or self._stall()}

    def _stall(self) -> str | None:
        loop = self._loop
        quiet = time.monotonic() - (loop.progress_at if loop else self._started_at)
        return "the file system does not answer" if quiet > STALL_SECONDS else None

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._started_at = time.monotonic()
            try:
                self._keep()
            except Exception as error:
                self._damaged = is_damage(error)
                if not self._damaged:
                    self._fault = f"cannot keep the index: {reason(error)}"
                    bug = not isinstance(error, OSError | sqlite3.Error | DirscandError)
                    log.warning("%s: %s", self.source.name, self._fault, exc_info=bug)
                    self.tried.set()
                    self._stopping.wait(_RETRY_SECONDS)

    def _keep(self) -> None:
        self._state.prepare()
        lock = Lock(lock_path(self._state, self.source))
        if not lock.acquire(f"{SERVICE} {socket.gethostname()}"):
            if self._temporary and lock.holder().startswith(SERVICE):
                self._stopping.set()
            elif not self._temporary:
                with suppress(control.NotListening, control.NotAnswering):
                    control.ask(socket_path(self._state, self.source), {"op": "give way"})
            self.tried.set()
            self._stopping.wait(0.1)
            return
        with ExitStack() as stack:
            stack.callback(lock.release)
            stack.enter_context(closing(control.Server(socket_path(self._state, self.source), self._handle)))
            stack.callback(self._end_loop)
            self.tried.set()
            if self._damaged:
                log.warning("%s: the index is damaged; rebuilding it", self.source.name)
                schema.discard(self._path)
                self._damaged = False
            connection = stack.enter_context(closing(schema.connect(self._path)))
            self._state.add_to_list("roots", self.source.root)
            before = self._footing()
            loop = SyncLoop(self.source, connection, self._state.outputs(), self._wake, self.habits)
            self._loop = stack.enter_context(closing(loop))

            key, next_note = schema.index_key(self.source.selection), Timer(_NOTE_EVERY, 0.0)
            stack.callback(note_use, self._state, key, self.source)

            def should_end() -> bool:
                if next_note.fires(time.monotonic()):
                    note_use(self._state, key, self.source)
                if self._fault and loop.status()["as_of"] and not loop.status()["starting"]:
                    self._fault = None
                if os.fsencode(self.source.path) != self.source.root:  # a link, which may lead elsewhere now
                    self.root_now = os.fsencode(os.path.realpath(self.source.path))
                return self._stopping.is_set() or self._damaged or self._footing() != before

            loop.run(self._take_requests, should_end)

    def _footing(self) -> object:
        """If any of this changes, the loop is working on the wrong file or by old rules."""
        inodes = [os.stat(path).st_ino if os.path.exists(path) else None for path in self._files]
        return inodes, [path for path in self._state.outputs() if path.startswith(self.source.root)]

    def _end_loop(self) -> None:
        self._loop = None
        for request in self._take_requests():
            request.answered.set()

    def _take_requests(self) -> list[Request]:
        return [self._requests.get() for _ in range(self._requests.qsize())]

    def _handle(self, message: Message) -> Iterator[Message]:
        if message.get("op") == "give way":
            if self._temporary:
                self.stop()
            yield {}
            return
        self._damaged |= bool(message.get("damaged"))
        request = Request(
            Demand(Window(*message["window"]), *(bool(message.get(key)) for key in Demand._fields[1:])),
            list(map(os.fsencode, message.get("hints", ()))),
        )
        self._submit(request)
        while not request.answered.wait(0.5):
            if stall := self._stall():
                yield self.status() | {"fault": stall}
                return
            yield {"waiting": self.status().get("visited", 0)}
        if request.reply is not None:  # else the loop ended, and the caller tries again
            yield request.reply
