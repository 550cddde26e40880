"""Where tasks run: here, on threads, on processes or on a Dask cluster. All take the same tasks."""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from dirscand import waits
from dirscand.errors import ConfigError, DirscandError
from dirscand.imports import import_extra, let_pandas_in

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
THREADS = 96  # calls in flight on slow storage
MAX_PROCESSES = 8  # one writer cannot keep up with more


class Task(Protocol[T_co]):
    def done(self) -> bool: ...
    def result(self) -> T_co: ...
    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...


class Finished(Generic[T]):
    """A task that ran on the spot. Unlike a Future, it needs no import."""

    def __init__(self, value: T) -> None:
        self._value = value

    def done(self) -> bool:
        return True

    def result(self) -> T:
        return self._value

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None:
        callback(self)


class Pool:
    """Starts with no workers, so that small jobs pay for none, and widens when told what it faces."""

    def __init__(self, cap: int | None, scheduler: str | None = None, *, may_fork: bool = True) -> None:
        self.kind = "inline"
        self.width = 1
        self._cap = cap
        self._may_fork = may_fork
        self._executor: Executor | None = None
        self._client: Any = None
        self._waited = self._worked = 0.0
        if scheduler:
            self._join_cluster(scheduler)

    @property
    def capacity(self) -> int:
        """How many tasks may be in flight."""
        return self.width if self.kind in ("inline", "threads") else 2 * self.width

    def submit(self, function: Callable[..., T], *arguments: Any) -> Task[T]:
        if self._executor:
            return self._executor.submit(function, *arguments)
        wall, cpu = time.perf_counter(), time.thread_time()
        value = function(*arguments)
        worked = time.thread_time() - cpu
        self._worked += worked
        self._waited += time.perf_counter() - wall - worked
        return Finished(value)

    def widen(self, *, network: bool, plenty: bool) -> None:
        """Threads hide the wait for slow storage; processes pay off only with `plenty` left to do."""
        if self.kind != "inline" or self._cap == 1:
            return
        if network or self._waited > max(0.03, 3 * self._worked):
            from concurrent.futures import ThreadPoolExecutor

            self.kind, self.width = "threads", self._cap or THREADS
            self._executor = ThreadPoolExecutor(self.width)
        # Forking is unsafe beside other threads, and spawning would run the caller's script again.
        elif plenty and self._may_fork and _is_only_thread():
            cores = len(os.sched_getaffinity(0))
            if (width := min(self._cap or MAX_PROCESSES, cores)) > 1:
                from dirscand.workers import Workers

                self.kind, self.width, self._executor = "processes", width, Workers(width)
                # The threads that feed the workers get the interpreter only this often while we commit.
                sys.setswitchinterval(min(sys.getswitchinterval(), 0.0005))

    def _join_cluster(self, address: str) -> None:
        let_pandas_in()
        distributed = import_extra("distributed", "dask")
        place = {"scheduler_file" if os.path.isfile(address) else "address": address}
        try:
            with waits.waiting_for(f"the scheduler at {address}"):
                self._client = distributed.Client(**place, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConfigError(f"scheduler: cannot reach {address}: {error}") from None
        self.kind, self.width = "cluster", self._cap or max(2, sum(self._client.nthreads().values()))
        self._executor = self._client.get_executor(pure=False)

    def result(self, task: Task[T]) -> T:
        try:
            return task.result()
        except Exception as error:
            if type(error).__name__ in ("KilledWorker", "CancelledError"):
                raise DirscandError("a worker was lost", "nothing is lost: run the command again") from error
            raise

    def close(self) -> None:
        """Back to no workers. Threads are not waited for: one may hang on a dead mount."""
        if self._executor and not self._client:
            self._executor.shutdown(wait=False, cancel_futures=True)
        if self._client:
            self._client.close()
        self.kind, self.width, self._executor, self._client = "inline", 1, None, None
        self._waited = self._worked = 0.0


def _is_only_thread() -> bool:
    """But for the one that announces waits, which holds no lock that a worker needs."""
    return sum(thread.name != waits.THREAD_NAME for thread in threading.enumerate()) == 1
