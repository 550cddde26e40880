"""The daemon's main loop. It touches no source's file system, so no hung mount can stop it."""

import logging
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from dirscand.config.configuration import Configuration
from dirscand.config.consumer import Consumer
from dirscand.config.source import Source
from dirscand.daemon.lookout import Lookout
from dirscand.daemon.notify import Notifier
from dirscand.daemon.supervisor import Nursery, Supervised
from dirscand.errors import ConfigError, DirscandError
from dirscand.index.expiry import expire_indexes
from dirscand.index.schema import index_key
from dirscand.state.locks import Lock
from dirscand.text import counted, printable
from dirscand.watch import control
from dirscand.watch.schedule import Timer
from dirscand.watch.service import IndexService
from dirscand.watch.wakeup import Wakeup

if TYPE_CHECKING:
    from dirscand.daemon.metrics import Metrics

log = logging.getLogger(__name__)
_DESCRIPTORS_PER_INDEX = 7  # a lock, a socket, SQLite's three, inotify, and one to wake its thread
_LOGS_PER_CONSUMER = 250
_SHUTDOWN_SECONDS = 4.0
_STARTS_AT_ONCE = 4  # of consumers that have no news
_NURSERY_STAYS = 2.0  # seconds after the last consumer's process
_SLOWEST_CHECK = 5.0  # with many sources, each looks at its root and its mounts less often


class Duties(NamedTuple):
    configuration: Configuration
    sources: list[Source]
    consumers: list[Consumer]


def _strictest(one: Source, other: Source) -> Source:
    """Sources that share an index share its service, which must be as fresh as either asks."""
    return replace(
        one,
        immutable=one.immutable and other.immutable,
        lookback=one.lookback and other.lookback and max(one.lookback, other.lookback),
        poll_interval=min(one.poll_interval, other.poll_interval),
        sweep_interval=min(one.sweep_interval, other.sweep_interval),
    )


def _require_descriptors(duties: Duties) -> None:
    indexes = len({index_key(source.selection) for source in duties.sources})
    needed = _DESCRIPTORS_PER_INDEX * indexes + 2 * len(duties.consumers) + 64
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard >= 0:
        raise ConfigError(
            f"{counted(indexes, 'source')} need {needed:,} open files, and the limit is {hard:,}",
            "raise it with LimitNOFILE= or ulimit -n",
        )
    # Crawls and questions take more for a while, and consumers that rest leave their open logs with us.
    wanted = max(soft, 4 * needed + _LOGS_PER_CONSUMER * len(duties.consumers))
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


class Service:
    def __init__(self, load: Callable[[], Duties]) -> None:
        self._load = load
        self._duties = load()
        self._state = self._duties.configuration.state
        self._notifier = Notifier()
        self._signals: SimpleQueue[int] = SimpleQueue()
        self._index_services: dict[str, IndexService] = {}
        self._consumers: dict[str, Supervised] = {}
        self._key_of: dict[str, str] = {}  # each consumer's index
        self._wake, self._nursery, self._nursery_until = Wakeup(), Nursery(), 0.0
        self._starting: dict[Supervised, float] = {}
        self._expiries = Timer(3600.0, 0.0)
        self._metrics: Metrics | None = None

    def run(self) -> None:
        _require_descriptors(self._duties)
        self._state.prepare(revoke=True)
        lock = Lock(self._state.path("run", "daemon.lock"))
        if not lock.acquire(f"process {os.getpid()} on {socket.gethostname()}"):
            raise DirscandError(f"a daemon already uses {self._state.folder}: {lock.holder()}")
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        address = control.daemon_socket(self._state)
        with (
            closing(control.Server(address, self._status)),
            closing(Lookout(lambda: list(self._consumers.values()))),
            closing(self._nursery),
        ):
            try:
                self._adopt(self._duties)
                self._notifier.send("READY=1")
                log.info(
                    "ready, with %s and %s",
                    counted(len(self._index_services), "source"),
                    counted(len(self._consumers), "consumer"),
                )
                self._loop()
            finally:
                self._notifier.send("STOPPING=1")
                self._retire(list(self._index_services), list(self._consumers), {})
                with suppress(FileNotFoundError):
                    os.unlink(address)
        log.info("stopped")

    def _on_signal(self, number: int, _: object) -> None:
        self._signals.put(number)
        self._wake.set()

    def _loop(self) -> None:
        said, each_second = "", Timer(min(1.0, (self._notifier.watchdog_seconds or 3) / 3), 0.0)
        while True:
            is_waiting = self._tend_consumers()
            if each_second.fires(now := time.monotonic()):
                self._follow_moved_roots()
                self._expire_indexes(now)
                if said != (line := self._status_line()):
                    self._notifier.send(f"STATUS={(said := line)}")
                if self._notifier.watchdog_seconds:
                    self._notifier.send("WATCHDOG=1")
            poller = select.poll()
            poller.register(self._wake, select.POLLIN)
            for channel in filter(None, (own.channel for own in self._consumers.values())):
                poller.register(channel, select.POLLIN)
            poller.poll(1000 * max(0.0, min(each_second.due - now, 0.05 if is_waiting else 0.5)))
            self._wake.clear()
            while not self._signals.empty():
                if self._signals.get() != signal.SIGHUP:
                    return
                self._reload()

    def _tend_consumers(self) -> bool:
        """Start those that have work. Returns whether some that are in no hurry have to wait their turn."""
        now, due, rest_on = time.monotonic(), [], set[str]()
        for name, own in self._consumers.items():
            own.tend()
            key = self._key_of[name]
            self._index_services[key].habits.stands_in |= bool(
                own.resting
            )  # first, so that no change is missed
            if own.has_news(self._index_services[key].sequence):
                own.start()
            elif own.is_due():
                due.append(own)
            rest_on.update([key] * bool(own.resting))
        self._starting = {
            own: since for own, since in self._starting.items() if own.channel and now < since + 1
        }
        for own in due[: _STARTS_AT_ONCE - len(self._starting)]:
            own.start()
            self._starting[own] = now
        for key, index_service in self._index_services.items():
            index_service.habits.stands_in = key in rest_on
        if any(own.channel for own in self._consumers.values()):
            self._nursery_until = now + _NURSERY_STAYS
        elif now > self._nursery_until:
            self._nursery.close()
        return bool(due)

    def _expire_indexes(self, now: float) -> None:
        if self._expiries.fires(now):
            for source in {(own.root, own.retention): own for own in self._duties.sources}.values():
                expire_indexes(self._state, source, set(self._index_services))

    def _follow_moved_roots(self) -> None:
        moved = {
            k.source.path: k.root_now for k in self._index_services.values() if k.root_now != k.source.root
        }

        def followed(source: Source) -> Source:
            return replace(
                source, selection=replace(source.selection, root=moved.get(source.path, source.root))
            )

        if moved:
            log.info("%s now leads to another directory", ", ".join(moved))
            configuration, sources, consumers = self._duties
            consumers = [replace(consumer, source=followed(consumer.source)) for consumer in consumers]
            self._adopt(Duties(configuration, list(map(followed, sources)), consumers))

    def _reload(self) -> None:
        self._notifier.reloading()
        try:
            duties = self._load()
            if duties.configuration.state.folder != self._state.folder:
                raise DirscandError("state_dir has changed, which needs a restart")
            _require_descriptors(duties)
            duties.configuration.state.prepare(revoke=True)
            self._adopt(duties)
            log.info("reloaded the configuration")
        except Exception as error:  # whatever is wrong with the new one
            for line in str(error).splitlines():
                log.error("keeping the old configuration: %s", line)
        self._notifier.send("READY=1")

    def _adopt(self, duties: Duties) -> None:
        """Start what is new or changed, and leave the rest running."""
        if not self._metrics or duties.configuration.metrics != self._duties.configuration.metrics:
            try:
                self._serve_metrics(duties.configuration)
            except DirscandError:
                if duties is not self._duties:
                    self._serve_metrics(self._duties.configuration)
                raise
        self._duties, self._state = duties, duties.configuration.state
        sources: dict[str, Source] = {}
        for source in duties.sources:
            key = index_key(source.selection)
            sources[key] = _strictest(sources.get(key, source), source)
        consumers = {consumer.name: consumer for consumer in duties.consumers}
        new = {
            name: Supervised(consumer, self._state, self._nursery)
            for name, consumer in consumers.items()
            if name not in self._consumers or self._consumers[name].consumer != consumer
        }
        self._retire(
            [
                key
                for key, index_service in self._index_services.items()
                if index_service.source != sources.get(key)
            ],
            [name for name, running in self._consumers.items() if running.consumer != consumers.get(name)],
            new,
        )
        self._index_services = {
            key: self._index_services.get(key)
            or IndexService(sources[key], self._state, on_change=partial(self._on_change, key))
            for key in sources
        }
        self._consumers = {name: self._consumers.get(name) or new[name] for name in consumers}
        self._key_of = {name: index_key(own.source.selection) for name, own in consumers.items()}
        self._expiries.interval = max(1.0, min([3600.0, *(own.retention / 2 for own in duties.sources)]))
        for index_service in self._index_services.values():
            index_service.habits.check_every = min(_SLOWEST_CHECK, 1 + len(sources) // 20)
            index_service.tried.wait(2)

    def _on_change(self, key: str) -> None:
        if (own := self._index_services.get(key)) and own.habits.stands_in:
            self._wake.set()

    def _serve_metrics(self, configuration: Configuration) -> None:
        if self._metrics:
            self._metrics.close()
            self._metrics = None
        if configuration.metrics:
            from dirscand.daemon.metrics import Metrics
            from dirscand.report.status import gather

            self._metrics = Metrics(
                configuration.metrics,
                lambda: gather(self._duties.configuration, self._duties.sources, everything=True),
            )

    def _retire(self, keys: list[str], names: list[str], heirs: dict[str, Supervised]) -> None:
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for name in names:
            self._consumers[name].stop()
        for name in names:
            self._consumers[name].wait(max(0.0, deadline - time.monotonic()), heirs.get(name))
        for key in keys:
            self._index_services[key].stop()
        deadline = time.monotonic() + 1
        for key in keys:
            self._index_services[key].thread.join(max(0.0, deadline - time.monotonic()))
        self._index_services = {
            key: index_service for key, index_service in self._index_services.items() if key not in keys
        }
        self._consumers = {name: running for name, running in self._consumers.items() if name not in names}

    def _status(self, _: control.Message) -> Iterator[control.Message]:
        yield {
            "pid": os.getpid(),
            "sources": {key: index_service.status() for key, index_service in self._index_services.items()},
            "consumers": {name: consumer.status() for name, consumer in self._consumers.items()},
        }

    def _status_line(self) -> str:
        parts = []
        for index_service in self._index_services.values():
            status = index_service.status()
            if status["fault"]:
                log.warning("%s: %s", index_service.source.name, status["fault"])
            doing = f"{status.get('watched', 0):,} directories watched, {status.get('polled', 0):,} polled"
            doing = (
                f"crawling, {status.get('visited', 0):,} directories so far" if status["starting"] else doing
            )
            parts.append(f"{index_service.source.name}: {status['fault'] or doing}")
        return printable("; ".join(parts))[:1000]
