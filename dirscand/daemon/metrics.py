"""The status report as Prometheus metrics, in a text file or on a loopback port."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dirscand.errors import ConfigError, DirscandError, reason
from dirscand.report.status import Report
from dirscand.text import printable

log = logging.getLogger(__name__)
_WRITE_EVERY = 15.0
# For each kind of entry in the report: metric, key in the entry, and help.
_GAUGES = {
    "source": (
        ("files", "files", "Files in the index."),
        ("watched_directories", "watched", "Directories with a watch."),
        ("polled_directories", "polled", "Directories that are polled."),
        ("queue_overflows", "overflows", "Overflows of the kernel's event queue."),
        ("newest_timestamp_seconds", "newest", "The newest derived time."),
        ("as_of_timestamp_seconds", "as_of", "When the index was last known to be complete."),
        ("problems", "problems", "Things that need attention."),
    ),
    "group": (
        ("files", "files", "Files of this group."),
        ("newest_timestamp_seconds", "newest", "When this group was last heard from."),
        ("silent", "silent", "1 if that is longer ago than expect_every."),
    ),
    "consumer": (
        ("backlog_files", "backlog_files", "Files that are owed."),
        ("backlog_bytes", "backlog_bytes", "The whole size of those files."),
        ("mark_timestamp_seconds", "mark", "The newest derived time that was delivered."),
        ("rejects", "rejects", "Records that were set aside."),
        ("failed_files", "failed_files", "Files that could not be delivered."),
        ("held_files", "held_files", "Files whose end may still be being written."),
        ("unhandled_files", "unhandled_files", "Files that no reader takes."),
        ("possible_gaps", "possible_gaps", "Logs that were replaced, and whose content was found nowhere."),
        ("lag_seconds", "lag_seconds", "The age of the backlog."),
        ("last_attempt_timestamp_seconds", "last_attempt", "When a run last began."),
        ("last_success_timestamp_seconds", "last_success", "When all that was owed was last delivered."),
        ("last_error_timestamp_seconds", "last_error_time", "When a run last failed."),
        ("problems", "problems", "Things that need attention."),
    ),
}


def _number(value: Any) -> float:
    if isinstance(value, str):
        return float(value[1:]) if value.startswith("@") else datetime.fromisoformat(value).timestamp()
    return len(value) if isinstance(value, list) else float(value)


class _StatusCollector(Collector):
    def __init__(self, report: Callable[[], Report]) -> None:
        self._report = report

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = self._report()
        yield GaugeMetricFamily("dirscand_ok", "1 if nothing needs attention.", value=report["ok"])
        labelled = {
            "source": [([entry["name"]], entry) for entry in report["sources"]],
            "group": [
                ([s["name"], entry["name"]], entry) for s in report["sources"] for entry in s["groups"]
            ],
            "consumer": [([entry["name"]], entry) for entry in report["consumers"]],
        }
        for kind, gauges in _GAUGES.items():
            for metric, key, text in gauges:
                labels = ["source", "group"] if kind == "group" else [kind]
                family = GaugeMetricFamily(f"dirscand_{kind}_{metric}", text, labels=labels)
                for names, entry in labelled[kind]:
                    if entry[key] is not None:
                        family.add_metric([printable(name or "") for name in names], _number(entry[key]))
                yield family


class Metrics:
    def __init__(self, options: dict[str, Any], report: Callable[[], Report]) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_StatusCollector(report))
        self._stopping = threading.Event()
        self._server = None
        if "port" in options:
            try:
                self._server, _ = start_http_server(options["port"], "127.0.0.1", self._registry)
            except OSError as error:
                raise ConfigError(f"metrics.port: {options['port']}: {reason(error)}") from None
        if "textfile" in options:
            threading.Thread(target=self._write, args=[options["textfile"]], daemon=True).start()

    def _write(self, path: str) -> None:
        pause = 1.0
        while not self._stopping.wait(pause):
            try:
                write_to_textfile(path, self._registry)
                os.chmod(path, 0o644)  # the exporter runs as another user
            except (OSError, sqlite3.Error, DirscandError) as error:
                log.warning("cannot write metrics to %s: %s", path, reason(error))
            pause = min(2 * pause, _WRITE_EVERY)

    def close(self) -> None:
        self._stopping.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
