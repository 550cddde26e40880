"""What a consumer's runs have done lately. It is a file beside the ledger, which a run may hold for hours."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dirscand import waits
from dirscand.clock import Clock
from dirscand.ledger import schema
from dirscand.state.folder import State, open_shared
from dirscand.state.locks import Lock

DEFAULT_MAX_LAG = 15 * 60.0
_HEARTBEAT = 1.0


class Process(Struct, frozen=True):
    host: str
    pid: int
    started: str  # tells it from a later process with the same id

    @classmethod
    def own(cls) -> "Process":
        return cls(os.uname().nodename, os.getpid(), _status_of(os.getpid())[1])

    def state(self) -> str:
        """One of "running", "suspended" and "gone". One that we cannot see is taken to be running."""
        if self.host != os.uname().nodename:
            return "running"
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return "gone"
        except PermissionError:
            pass
        code, started = _status_of(self.pid)
        return (
            "gone"
            if code == "Z" or started not in ("", self.started)
            else "suspended"
            if code == "T"
            else "running"
        )


def _status_of(pid: int) -> tuple[str, str]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].decode().split()
    except OSError:
        return "", ""
    return fields[0], fields[19]


class Health(Struct, frozen=True, omit_defaults=True):
    """Stored: add new fields with defaults."""

    last_attempt: float | None = None
    last_success: float | None = None  # when the last pass began that delivered all it could
    last_progress: float | None = None
    last_error: str | None = None
    last_error_time: float | None = None
    is_failing: bool = False  # there has been no success since that error
    process: Process | None = None  # of the run that has not ended, or that was killed
    waiting_for: str | None = None
    emptied: str | None = None  # the table that was emptied while the consumer ran
    max_lag: float | None = None


class _Backlog(Struct, frozen=True):
    seen: float


def _path(state: State, consumer: str, suffix: str) -> str:
    return schema.ledger_path(state, consumer).removesuffix(".db") + suffix


def _write(path: str, value: Struct) -> None:
    with suppress(OSError):  # a full disk shows elsewhere, and must not stop a delivery here
        with open(open_shared(draft := f"{path}.{os.getpid()}", os.O_TRUNC), "wb") as file:
            file.write(msgspec.json.encode(value))
        os.replace(draft, path)


def _read(path: str, kind: Any, default: Any) -> Any:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return default


def health_of(state: State, consumer: str) -> Health:
    found: Health = _read(_path(state, consumer, ".health"), Health, Health())
    return found


def _revise(state: State, consumer: str, change: Callable[[Health], Health]) -> None:
    """`rejects clear` writes beside a run. A holder that is suspended must hold up neither for long."""
    lock = Lock(_path(state, consumer, ".health-lock"))
    with suppress(OSError):
        for _ in range(200):
            if lock.acquire():
                break
            time.sleep(0.005)
    try:
        _write(_path(state, consumer, ".health"), change(health_of(state, consumer)))
    finally:
        lock.release()


def acknowledge(state: State, consumer: str) -> None:
    """Stop reporting a run that failed or was killed, and a table that was emptied."""

    def accepted(health: Health) -> Health:
        process = health.process if health.process and health.process.state() != "gone" else None
        return replace(health, is_failing=False, emptied=None, process=process)

    _revise(state, consumer, accepted)


def backlog_first_seen(state: State, consumer: str, last_success: float, now: float) -> float:
    """A log that never stops growing is always new. So whoever sees a backlog notes when, if nobody has."""
    path = _path(state, consumer, ".backlog")
    if (seen := float(_read(path, _Backlog, _Backlog(0.0)).seen)) <= last_success:
        _write(path, _Backlog(seen := now))
    return seen


class HealthRecorder:
    """For the run that holds the ledger."""

    def __init__(
        self, state: State, consumer: str, clock: Clock, max_lag: float | None, *, keeps: bool
    ) -> None:
        """Unless it `keeps` them, as for a run that moves no mark, nothing is recorded."""
        self._state, self._consumer, self._clock, self._keeps = state, consumer, clock, keeps
        self._lock = threading.Lock()
        self._written, self._is_failing = 0.0, True
        now = clock.now()
        # A run by hand, with no --max-lag, must not switch off the limit that a timer's runs have set.
        limit = {} if max_lag is None else {"max_lag": max_lag}
        self._note(last_attempt=now, last_progress=now, process=Process.own(), waiting_for=None, **limit)
        self._stop_listening: Callable[[], None] = waits.listen(lambda what: self._note(waiting_for=what))

    def _note(self, **changes: Any) -> None:
        with self._lock:
            if self._keeps:
                _revise(self._state, self._consumer, partial(replace, **changes))

    def _is_due(self) -> bool:
        if due := abs(self._clock.now() - self._written) >= _HEARTBEAT:
            self._written = self._clock.now()
        return due

    def progressed(self) -> None:
        if self._is_due():
            self._note(last_progress=self._clock.now())

    def succeeded(self, started: float, *, at_once: bool = True) -> None:
        if at_once or self._is_failing or self._is_due():
            self._is_failing = False
            self._note(
                last_attempt=started, last_success=started, last_progress=self._clock.now(), is_failing=False
            )

    def failed(self, why: str) -> None:
        self._is_failing = True
        self._note(last_error=why[:1000], last_error_time=self._clock.now(), is_failing=True)

    def note_emptied(self, table: str | None) -> None:
        self._note(emptied=table)

    def close(self) -> None:
        """Safe to repeat, from any thread."""
        self._note(process=None, waiting_for=None)
        with self._lock:
            self._keeps, stop_listening, self._stop_listening = False, self._stop_listening, lambda: None
        stop_listening()
