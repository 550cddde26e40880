"""A folder of JSON-lines files, each of which appears whole.

Batches are appended to a hidden staging file. A small marker file, replaced atomically, is the
commit: it holds the batch's number and how much of the staging file counts.
"""

import hashlib
import os
import time
from contextlib import suppress
from typing import Any

import msgspec

from dirscand.config.consumer import Consumer
from dirscand.errors import DirscandError
from dirscand.ledger.model import Erasure
from dirscand.sinks.base import Refusal, Sink


class Marker(msgspec.Struct):
    """Stored beside users' data: add new fields with defaults."""

    batch: int = 0
    serial: int = 1  # of the staging file; those before it are complete
    size: int = 0
    started: float = 0.0
    kinds: dict[str, str] = {}


class FolderSink(Sink):
    suffix = ".jsonl"

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._folder = consumer.to.target
        self._id = hashlib.sha256(consumer.name.encode()).hexdigest()[:8]
        self._marker_path = os.path.join(self._folder, f".dirscand-{self._id}")
        os.makedirs(self._folder, exist_ok=True)
        self.marker = self._stored_marker()
        self._publish(self.marker.serial - 1)

    def _stored_marker(self) -> Marker:
        try:
            with open(self._marker_path, "rb") as file:
                return msgspec.json.decode(file.read(), type=Marker)
        except FileNotFoundError:
            return Marker()
        except msgspec.DecodeError:
            raise DirscandError(f"{self._marker_path} is damaged", "restore it from a backup") from None

    def _staging(self, serial: int) -> str:
        return f"{self._marker_path}-{serial}.staged"

    def last_batch(self) -> int:
        return self.marker.batch

    def write(self, payloads: list[Any], erasures: list[Erasure]) -> list[Refusal]:
        marker = self.marker
        with open(self._staging(marker.serial), "ab") as file:
            if file.tell() < marker.size or self._stored_marker().batch != marker.batch:
                raise DirscandError(f"hidden files of dirscand in {self._folder} were changed or removed")
            file.truncate(marker.size)  # drops what a killed run wrote and did not commit
            file.writelines(payloads)
            file.flush()
            os.fsync(file.fileno())
            marker.started = marker.started if marker.size else time.time()
            marker.size = os.fstat(file.fileno()).st_size
        return []

    def commit(self, number: int) -> None:
        self.marker.batch = number
        self._store_marker()
        self.flush_if_due(final=False)

    def flush_if_due(self, *, final: bool) -> None:
        marker, consumer = self.marker, self._consumer
        due = marker.size >= consumer.roll_size or abs(time.time() - marker.started) >= consumer.roll_age
        if marker.size and (final or due):
            os.truncate(self._staging(marker.serial), marker.size)
            marker.serial, marker.size = marker.serial + 1, 0
            self._store_marker()
            self._publish(marker.serial - 1)

    def _store_marker(self) -> None:
        with open(self._marker_path + ".new", "wb") as file:
            file.write(msgspec.json.encode(self.marker))
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self._marker_path)
        sync(self._folder)

    def _publish(self, serial: int) -> None:
        """Safe to repeat, wherever the last attempt was cut off."""
        ready = self.finish(self._staging(serial))
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        with suppress(FileNotFoundError):
            os.rename(ready, os.path.join(self._folder, f"part-{serial:08}-{moment}-{self._id}{self.suffix}"))
            sync(self._folder)

    def finish(self, staged: str) -> str:
        """Turn a staging file, if it is still there, into the hidden file to publish."""
        return staged


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
